"""Jobs on a huge volume ask only for the objects that are stored."""

import numpy as np
import pytest
from sparse_arrays import KEYS, LAYOUTS, LENGTH, Logged, volume

import pyshard
from pyshard import ome

TOTAL = 7 * 20**3 * len(KEYS)


def total(array):
    return sum(int(array[key].sum()) for key in array.stored_chunks())


def refreshed(array, store):
    layout = {"chunks": array.chunks, "shards": array.shards}
    target = pyshard.create_array(store, (LENGTH // 2,) * 3, "u1", **layout)
    target[40_000, 5, 5] = 9
    return pyshard.downsample(array, target, 2, region=np.s_[:, :, :-2])


JOBS = {
    "pack": (lambda a, to: pyshard.convert(a, to, verify=True), TOTAL),
    "unshard": (lambda a, to: pyshard.convert(a, to, shards=None, verify=True), TOTAL),
    "rechunk": (lambda a, to: pyshard.convert(a, to, chunks=(100, 100, 100)), TOTAL),
    "data": (lambda a, to: pyshard.create_array(to, data=a, chunks=16, shards=None), TOTAL),
    "halve": (lambda a, to: pyshard.downsample(a, to, 2), TOTAL // 8),
    "view": (lambda a, to: pyshard.downsample(a.lazy[10:].T, to, 2), TOTAL * 5 // 6 // 8),
    "thumbnail": (lambda a, to: pyshard.downsample(a, to, 100, "max"), 7 * 3),
    "project": (lambda a, to: pyshard.downsample(a, to, (LENGTH, 1, 1), "max"), TOTAL // 20),
    "refresh": (refreshed, (TOTAL - 7 * 20 * 20 * 2) // 8),
    "image": (lambda a, to: ome.write_image(to, a, axes="zyx", levels=2).levels[1], TOTAL // 8),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("job", JOBS)
def test_requests_follow_what_is_stored(job, layout):
    array, target = volume(source := Logged(), **LAYOUTS[layout]), Logged()
    source.log.clear()
    result = JOBS[job][0](array, target)
    assert len(source.keys_of("get") - source.objects.keys()) < 80
    assert len(target.keys_of("get", "put") - target.objects.keys()) < 80
    assert total(result) == JOBS[job][1]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_upkeep_and_shrinking(layout):
    array = volume(store := Logged(), **LAYOUTS[layout])
    stored = set(store.objects)
    store.log.clear()
    assert (array.verify(), array.repair(), array.compact()) == ([], [], 0)
    assert str(array.nchunks_initialized) in array.info_complete().split()
    array.resize((50_010, LENGTH, LENGTH))
    assert len(store.keys_of("get", "put") - stored) < 20
    assert total(array) == TOTAL // 2


def test_a_scalar_for_data_stores_nothing(path):
    assert not pyshard.create_array(path, (LENGTH,) * 3, "u1", data=0).nchunks_initialized
