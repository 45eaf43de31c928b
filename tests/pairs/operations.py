"""The operations that are run against each other, and a model of what each may leave.

The group has the array "a" and its downsampled copy "low". All items of a row are equal, so the
model of an array is a tuple with the value of each row, or None if it does not open. Nobody writes
the fill value, 0. A step is a function of the state, which raises Impossible where it must fail.
"""

import functools
from typing import NamedTuple

import numpy as np

import pyshard
from pyshard.nodes import consolidated

ROWS = (1, 2, 3, 4, 5, 6)
LAYOUT = {"chunks": (1, 4), "shards": (4, 4)}
START = {"a": ROWS, "low": ROWS[::2], "marks": frozenset()}
QUIET = {"progress": False, "threads": 1}


class Impossible(Exception):
    pass


class Operation(NamedTuple):
    run: object  # takes the group and "a", both opened beforehand, and returns what it read
    steps: list  # that it takes if it succeeds; if it fails, it may have taken the first few
    leftovers: tuple = ()  # other steps that a failure may amount to


def rows(values):
    return np.repeat(np.array(values, "u1")[:, None], 4, axis=1)


def prepare(store):
    group = pyshard.create_group(store)
    group.create_array("a", data=rows(ROWS), dimension_names=("t", "x"), **LAYOUT)
    group.create_array("low", data=rows(ROWS[::2]), **LAYOUT)
    pyshard.consolidate_metadata(store)


def values_of(array):
    values = array[...]
    assert (values == values[:, :1]).all(), f"a row is torn: {values.tolist()}"
    return tuple(values[:, 0].tolist())


def state_of(store):
    group, state = pyshard.open_group(store), {"marks": frozenset()}
    for name in ("a", "low", "moved 10", "moved 20", "copy 10", "copy 20"):
        try:
            array = group[name]
        except (pyshard.NotFoundError, pyshard.UnsupportedError):
            continue
        state[name] = values_of(array)
        if name == "a" or (name.startswith("moved") and "a" not in state):
            state["marks"] = frozenset(array.attrs)
    return state


def stale_copies(store):
    group = pyshard.open_group(store)
    copies = consolidated.read(group._node.stored)
    found = {name: (each.document["shape"], each.attributes) for name, each in copies.items()}
    true = {name: (list(each.shape), dict(each.attrs)) for name, each in group.members()}
    return None if found == true else (found, true)


def _a(state, least=0):
    if state.get("a") is None or len(state["a"]) < least:
        raise Impossible
    return state["a"]


def _changed(change, least=0):
    return lambda state: state | {"a": change(_a(state, least))}


def _written(start, stop, value):
    return _changed(lambda a: (*a[:start], *[value] * (stop - start), *a[stop:]), stop)


def _added(count, value):
    return _changed(lambda a: (*a, *[value] * count))


def _resized(length):
    def change(a):
        if len(a) > max(length, len(ROWS)):  # rows that its handle has not seen
            raise Impossible
        return (*a, *[0] * length)[:length]

    return _changed(change)


def _without(name):
    def step(state):
        emptied = {"marks": frozenset()} if name == "a" and not _is_moved(state) else {}
        return {key: each for key, each in state.items() if key != name} | emptied

    return step


def _is_moved(state):
    return any(name.startswith("moved") for name in state)


def _copied(name):
    return lambda state: state | {name: _a(state)}


def _downsampled(state):
    return state | {"low": _a(state)[::2]}


def write(me):
    row = me // 10
    return Operation(lambda _, a: a.__setitem__(row, me), [_written(row, row + 1, me)])


def write_last_shard(me):
    return Operation(lambda _, a: a.__setitem__(slice(4, 6), me + 1), [_written(4, 6, me + 1)])


def assign_in_pieces(me):
    def run(_, a):
        a._write_pieces(a._select(slice(4, 6)), pyshard.array(rows([me + 6] * 2)), ())

    return Operation(run, [_written(4, 6, me + 6)])


def append(me):
    return Operation(lambda _, a: a.append(rows([me + 2] * 3)) and None, [_added(3, me + 2)])


def append_to_group(me):
    def run(group, _):
        group.append({"a": rows([me + 7] * 3)}, "t")

    return Operation(run, [_added(3, me + 7)])


def stream(me):
    def run(_, a):
        with a.stream() as out:
            out.write(rows([me + 3]))
            out.flush()
            out.write(rows([me + 3] * 2))

    return Operation(run, [_added(1, me + 3), _added(2, me + 3)])


def grow(me):
    return Operation(lambda _, a: a.resize((8, 4)), [_resized(8)])


def shrink(me):
    return Operation(lambda _, a: a.resize((3, 4)), [_resized(3)])


def set_attribute(me):
    def step(state):
        return _a(state) and state | {"marks": state["marks"] | {str(me)}}

    return Operation(lambda _, a: a.attrs.update({str(me): True}), [step])


def move(me):
    copy = _copied(f"moved {me}")
    return Operation(
        lambda group, _: group.move("a", f"moved {me}"),
        [lambda state: _without("a")(copy(state))],
        ([copy],),
    )


def replace(me):
    def run(group, _):
        group.create_array("a", data=rows([me + 4] * 6), overwrite=True, **LAYOUT)

    def step(state):
        return state | {"a": (me + 4,) * 6, "marks": frozenset()}

    return Operation(run, [step], ([_without("a")],))


def delete(me):
    return Operation(lambda group, _: group.__delitem__("a"), [_without("a")])


def convert(me):
    def run(group, a):
        pyshard.convert(a, group.store.child(f"copy {me}"), shards=(2, 4), **QUIET)

    return Operation(run, [_copied(f"copy {me}")])


def rebuild(me):
    def run(group, a):
        pyshard.downsample(a, group["low"], (2, 1), "stride", **QUIET)

    return Operation(run, [_downsampled], ([_without("low")],))


def map_blocks(me):
    def run(group, a):
        pyshard.map_blocks(abs, a.lazy[::2], group["low"], (2, 4), 1, **QUIET)

    def step(state):
        return state | {"low": _a(state, len(ROWS))[: len(ROWS) : 2]}

    return Operation(run, [step], ([_without("low")],))


def edit_and_refresh(me):
    def run(group, a):
        a[0] = me + 5
        pyshard.downsample(a, group["low"], (2, 1), "stride", np.s_[:1, :], **QUIET)

    def refreshed(state):
        if "low" not in state:
            raise Impossible
        return state | {"low": (_a(state)[0], *state["low"][1:])}

    return Operation(run, [_written(0, 1, me + 5), refreshed])


def compact(me):
    return Operation(lambda _, a: a.compact() and None, [])


def read(me):
    def step(state):
        return state | {f"read {me}": _a(state, len(ROWS))[: len(ROWS)]}

    return Operation(lambda _, a: tuple(a[: len(ROWS), 0].tolist()), [step])


ALL = {
    each.__name__: each
    for each in (
        *(write, write_last_shard, append, stream, grow, shrink, set_attribute, move, replace),
        *(delete, convert, rebuild, edit_and_refresh, compact, read, assign_in_pieces),
        *(map_blocks, append_to_group),
    )
}


def attempt(operation, store):
    """Opens the nodes. Gives a function that tells whether it succeeded, and what it read."""
    group = pyshard.open_group(store, "r+", threads=1)
    array = group["a"]

    def run():
        try:
            return True, operation.run(group, array)
        except pyshard.PyshardError as error:
            return False, repr(error)
        except ValueError as error:  # the levels no longer fit, or the group has other variables
            if not any(
                each in str(error) for each in ("these factors give", "nothing was appended")
            ):
                raise
            return False, repr(error)

    return run


def _orders(one, other):
    if not one or not other:
        return [[*one, *other]]
    return [[one[0], *rest] for rest in _orders(one[1:], other)] + [
        [other[0], *rest] for rest in _orders(one, other[1:])
    ]


def _outcomes(operation, has_succeeded):
    if has_succeeded:
        return [operation.steps]
    return [*(operation.steps[:n] for n in range(len(operation.steps) + 1)), *operation.leftovers]


def check_progress(results):
    """One of the two wins. Only a job whose source the loser has edited fails too."""
    has_won = (has_succeeded or "a job was reading it" in cause for has_succeeded, cause in results)
    assert any(has_won), f"both failed: {results}"


def check(store, first, second, results):
    """Some order of the steps must give what is stored and what was read. Whatever was
    acknowledged has to be part of it."""
    found = state_of(store)
    for me, (has_succeeded, value) in zip((10, 20), results, strict=True):
        if has_succeeded and value:
            found[f"read {me}"] = value
    for one in _outcomes(first, results[0][0]):
        for other in _outcomes(second, results[1][0]):
            for steps in _orders(one, other):
                try:
                    if functools.reduce(lambda state, step: step(state), steps, START) == found:
                        return
                except Impossible:
                    pass
    raise AssertionError(f"no order of the two gives {found}; they ended with {results}")
