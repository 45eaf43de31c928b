"""A stream, a rebuild, a refresh, new labels, an update and an overwrite, beside each other."""

import contextlib
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorstore as ts
from failures import at_each_operation, failing, noise

import pyshard
from pyshard import ome
from pyshard.cli import main
from pyshard.engine import claims
from pyshard.ome.writing import changes
from pyshard.stores import Location

FIRST, FRAMES, OTHER = noise(4, 8, 8), noise(2, 8, 8, seed=1), noise(4, 8, 8, seed=2)
SAMPLES = 1  # of the steps at which one action pauses for another
OPTIONS = {"axes": "tyx", "progress": False}


@pytest.fixture(params=["locks", "leases"])
def new_store(request, monkeypatch):
    monkeypatch.setattr(claims, "PATIENCE_SECONDS", 0.01)
    if request.param == "leases":
        monkeypatch.setattr(Location, "has_locks", False)  # as on a bucket
    return pyshard.MemoryStore


def stream(store):
    with ome.open(store, "r+").stream() as out:
        out.write(FRAMES)


def rebuild(store):
    ome.open(store, "r+").build_pyramid(3, method="max", progress=False)


def refresh(store):
    ome.open(store, "r+").build_pyramid(region=np.s_[:2], progress=False)


def label(store):
    ome.open(store, "r+").write_labels("new", FIRST[0])


def relabel(store):
    ome.open(store, "r+").write_labels("old", OTHER[0], overwrite=True)


def update(store):
    ome.open(store, "r+").update(scale=(1, 3, 5))


def overwrite(store):
    ome.write_image(store, OTHER, levels=2, factors=4, method="min", overwrite=True, **OPTIONS)


def assert_consistent(image):
    """Its levels follow from the first as its metadata says, and its labels lie on it."""
    assert not image.pyramid_unfinished
    method = image.attrs["ome"]["multiscales"][0]["type"]
    for (fine, coarse), scales in zip(
        itertools.pairwise(image.levels), itertools.pairwise(image.scales), strict=True
    ):
        factors = [round(b / a) for a, b in zip(*scales, strict=True)]
        assert np.array_equal(
            coarse, ts.downsample(ts.array(fine[...]), factors, method).read().result()
        )
    for each in image.labels.values():
        assert each.scales == tuple(scale[1:] for scale in image.scales)
        assert [level.shape for level in each.levels] == [level.shape[1:] for level in image.levels]
        assert_consistent(each)


def succeeds(action, store):
    try:
        action(store)
    except pyshard.PyshardError:
        return False
    return True


def interleaved(store, slow, quick, step):
    """`quick` runs while `slow` pauses ahead of one operation on the store. Returns those that
    succeeded, or None if `slow` never got that far, and the number of its operations."""
    steps, others, thread = itertools.count(), [], threading.get_ident()

    def pause():
        if threading.get_ident() == thread and next(steps) == step:
            others.append(pool.submit(succeeds, quick, store))
            with contextlib.suppress(TimeoutError):  # it is waiting for its turn
                others[0].result(0.05)

    with ThreadPoolExecutor(1) as pool, at_each_operation(pause):
        done = [slow] * succeeds(slow, store)
    return (done + [quick] * others[0].result(), next(steps)) if others else (None, next(steps))


ACTIONS = [stream, rebuild, refresh, label, relabel, update, overwrite]


@pytest.mark.parametrize("slow", ACTIONS)
def test_each_beside_each_is_whole_or_refused(new_store, slow, rng):
    def start():
        image = ome.write_image(new_store(), FIRST, levels=2, **OPTIONS)
        image.write_labels("old", FIRST[0])
        return image.store

    _, count = interleaved(start(), slow, None, -1)
    for quick in ACTIONS:
        for part in np.array_split(range(count), SAMPLES):
            store, step = start(), rng.choice(part)
            done, _ = interleaved(store, slow, quick, step)
            if done is None:
                continue
            image = ome.open(store)
            assert done, (quick, step)
            assert_consistent(image)
            if overwrite not in done:
                assert np.array_equal(
                    image.levels[0], np.vstack([FIRST, *[FRAMES] * done.count(stream)])
                )
                assert len(image.levels) == 2 + (rebuild in done)
                assert image.scales[0] == ((1, 3, 5) if update in done else (1, 1, 1))
                assert ("new" in image.labels) == (label in done)
                assert np.array_equal(
                    image.labels["old"].levels[0], (OTHER if relabel in done else FIRST)[0]
                )


def test_an_open_stream_excludes_jobs_but_not_labels_and_updates(new_store):
    image = ome.write_image(store := new_store(), FIRST, levels=2, **OPTIONS)
    with image.stream() as out:
        out.write(FRAMES)
        out.flush()
        done = [action for action in ACTIONS if succeeds(action, store)]
        out.write(FRAMES)
    assert done == [label, relabel, update]
    assert len(ome.open(store).levels[1]) == 8
    assert_consistent(ome.open(store))


@pytest.mark.parametrize("job", [rebuild, overwrite])
def test_labels_that_are_planned_but_not_begun_exclude_jobs(path, job, monkeypatch):
    def put(*arguments):
        monkeypatch.setattr(changes, "put", original)
        with ThreadPoolExecutor(1) as pool:
            assert not pool.submit(succeeds, job, store).result()
        original(*arguments)

    original = changes.put
    monkeypatch.setattr(claims, "PATIENCE_SECONDS", 0.01)
    for store in (path, pyshard.MemoryStore()):
        monkeypatch.setattr(Location, "has_locks", store is path)
        ome.write_image(store, FIRST, levels=2, **OPTIONS)
        monkeypatch.setattr(changes, "put", put)
        label(store)
        assert list(ome.open(store).labels) == ["new"]


def test_new_labels_follow_the_updates_that_came_while_they_were_written(new_store):
    class Slow:
        shape, dtype = FIRST[0].shape, FIRST.dtype

        def __getitem__(self, key):
            with ThreadPoolExecutor(3) as pool:
                list(pool.map(lambda n: ome.open(store, "r+").update(scale={"x": n}), (2, 3, 4)))
            return FIRST[0][key]

    image = ome.write_image(store := new_store(), FIRST, levels=2, **OPTIONS)
    image.write_labels("old", FIRST[0])
    image.write_labels("new", Slow())
    assert ome.open(store).scales[0][2] > 1
    assert_consistent(ome.open(store))


def test_open_levels_serve_after_another_handle_has_replaced_them(new_store):
    image = ome.write_image(store := new_store(), FIRST, levels=2, **OPTIONS)
    assert_consistent(image)
    ome.write_image(store, OTHER, levels=2, overwrite=True, **OPTIONS)
    image.build_pyramid(region=np.s_[:1], progress=False)
    with image.stream() as out:
        out.write(FRAMES)
    assert np.array_equal(image.levels[0], np.vstack([OTHER, FRAMES]))
    assert_consistent(image)


@pytest.mark.parametrize("region", [None, np.s_[:1]])
def test_no_level_is_computed_from_a_batch_that_is_not_stored(region):
    image = ome.write_image(pyshard.MemoryStore(), FIRST, levels=2, **OPTIONS)
    with image.levels[0].batch(), pytest.raises(ValueError, match="batch"):
        image.build_pyramid(region=region)
    assert len(ome.open(image.store).levels) == 2


def test_levels_that_a_refresh_has_grown_are_unfinished_until_they_are_filled():
    states = set()
    for step in itertools.count(0, 3):
        image = ome.write_image(store := pyshard.MemoryStore(), FIRST, levels=3, **OPTIONS)
        image.levels[0].append(FRAMES)
        with failing(step, for_good=True):
            if succeeds(refresh, store):
                break
        image = ome.open(store)
        states.add(image.pyramid_unfinished)
        assert image.pyramid_unfinished or all(level[...].all() for level in image.levels)
        assert bool(image.describe()[0].error) == image.pyramid_unfinished
        refresh(store)
        assert_consistent(ome.open(store))
    assert states == {False, True}


def test_info_fails_for_an_unfinished_pyramid_wherever_it_is(path, capsys):
    well = ome.create_plate(path, "A", "1").create_well("A/1")
    image = well.write_image("0", FIRST[0])
    for node, seen_from in ((image.write_labels("a", FIRST[0]), ["A/1/0"]), (image, ["A/1/0", ""])):
        node.attrs["pyshard_unfinished_ome"] = {"job": "pyramid"}
        for place in seen_from:
            assert main(["info", str(path / place)]) == 1 and "--resume" in capsys.readouterr().out
        del node.attrs["pyshard_unfinished_ome"]
    assert main(["info", str(path)]) == 0
