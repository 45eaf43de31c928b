"""Data that was on the disk survives a power cut, during or after any operation."""

import faults
import filesystems
import numpy as np
import pytest
from peers import read_tensorstore

import pyshard

OLD, NEW = np.random.default_rng(0).integers(1, 256, (2, 32, 16384), "u1")
SHARDED = {"chunks": (1, 16384), "shards": (16, 16384)}
LAYOUTS = {
    "sharded": SHARDED,
    "uncompressed": SHARDED | {"compressors": None},
    "unsharded": {"chunks": (2, 16384), "shards": None},
}


def write_all(array):
    array[...] = NEW
    return NEW


def write_a_little(array):
    expected = OLD.copy()
    for key in (np.s_[3], np.s_[15:17, 5:]):
        array[key] = expected[key] = NEW[key]
    return expected


def compact(array):
    expected = write_a_little(array)
    array.compact()
    return expected


def set_attributes(array):
    array.attrs["unit"] = "m"
    return OLD


def overwrite(array):
    pyshard.create_array(str(array.store), data=NEW, overwrite=True, **SHARDED)
    return NEW


def append(array):
    array.append(NEW[:5])
    array.append(NEW[5:])
    return np.concatenate([OLD, NEW])


def stream(array):
    with array.stream() as out:
        for row in NEW:
            out.write(row)
    return np.concatenate([OLD, NEW])


def resize(array):
    array.resize((13, 16384))
    return OLD[:13]


def move(array):
    pyshard.open_group(str(array.store).removesuffix("/a"), mode="r+").move("a", "b")
    return OLD


OPERATIONS = [write_all, write_a_little, compact, set_attributes]
OPERATIONS += [overwrite, append, stream, resize, move]


@pytest.fixture(scope="module", params=["ext4", "xfs"])
def disk(request):
    with filesystems.or_skip(), filesystems.disk(request.param) as made:
        yield made


@pytest.fixture(scope="module")
def survivors(disk):
    """One cut serves all operations. Gives the folder after it, and what each has written."""
    arrays = {
        (operation, name): pyshard.create_group(
            disk.folder / operation.__name__ / name
        ).create_array("a", data=OLD, **layout)
        for operation in OPERATIONS
        for name, layout in LAYOUTS.items()
    }
    durable = pyshard.create_array(
        disk.folder / "durable", (2, 32, 16384), "u1", chunks=(1, 1, 16384), shards=None
    )
    disk.sync()
    written = {key: key[0](array) for key, array in arrays.items()}
    pyshard.open_array(durable.store, mode="r+", durable=True)[...] = [OLD, NEW]
    (disk.folder / "unsynced").write_bytes(NEW)
    with disk.after_a_power_cut() as folder:
        yield folder, written


def test_the_cut_loses_what_nobody_synced(survivors):
    assert (survivors[0] / "unsynced").read_bytes() != NEW.tobytes()


@pytest.mark.parametrize("operation", OPERATIONS)
def test_every_row_is_old_or_new(survivors, operation):
    folder, written = survivors
    for name in LAYOUTS:
        [document] = (folder / operation.__name__ / name).glob("[ab]/zarr.json")
        found, new = read_tensorstore(document.parent), written[operation, name]
        assert len(found) >= min(len(OLD), len(new)), name
        for number, row in enumerate(found):
            known = [each[number] for each in (OLD, new) if number < len(each)]
            assert any(np.array_equal(row, each) for each in known), (name, number)


def test_a_durable_write_is_there_with_its_folders(survivors):
    assert np.array_equal(read_tensorstore(survivors[0] / "durable"), [OLD, NEW])


# Each array's writer is stopped one system call later than the last one's.
STOPPED_WRITERS = """
import os, sys, pyshard
os.environ.update(FAULT="kill", FAULT_ROUND="1")
for at, path in enumerate(sys.argv[1:], 1):
    array = pyshard.open_array(path, "r+", threads=1)
    if not (child := os.fork()):
        os.environ.update(FAULT_AT=str(at), FAULT_LOG=str(os.open(os.devnull, os.O_WRONLY)))
        array[3:5] = 7
        os._exit(0)
    print(os.waitpid(child, 0)[1])
"""


@pytest.mark.parametrize(("layout", "added"), [("sharded", 1), ("sharded", 2), ("uncompressed", 1)])
def test_a_cut_at_any_step_of_a_small_write(disk, layout, added):
    """The write stores two chunks, of which some were absent."""
    old = OLD[:16].copy()
    old[3 : 3 + added] = 0
    new = old.copy()
    new[3:5] = 7
    names = [f"steps/{layout}-{added}/{step}" for step in range(26)]
    for name in names:
        array = pyshard.create_array(disk.folder / name, data=old, **LAYOUTS[layout])
        array[0] = old[0]  # which aligns the end, as XFS needs
    disk.sync()
    statuses = faults.run(STOPPED_WRITERS, *(disk.folder / name for name in names))
    assert (statuses[0], statuses[-1]) == (9, 0)
    with disk.after_a_power_cut() as folder:
        found = [read_tensorstore(folder / name) for name in names]
    assert all(np.array_equal(each, old) or np.array_equal(each, new) for each in found)
    assert np.array_equal(found[0], old) and np.array_equal(found[-1], new)
