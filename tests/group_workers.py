"""What the tests of groups run in other processes. It imports little, so that those start fast."""

import pyshard


def count_in_field(path, field):
    array = pyshard.open_array(path, "r+")
    for count in range(1, 41):
        assert array[field, 0] == count - 1
        array[field] = count


def open_and_mark(path, number):
    pyshard.open_array(path, "a", path="g/x", shape=4, dtype="i4")[number] = 1
    pyshard.group(path).require_group("h").require_array("y", 4, dtype="i4")[number] = 1


def change_own_member(store, number):
    group = pyshard.open_group(store, "r+")
    own = group.create_array(f"sub/own{number}", data=[0])
    for step in range(1, 6):
        own.append([step])
        group["a"].attrs[f"by {number}"] = step
        group.attrs[f"by {number}"] = step
