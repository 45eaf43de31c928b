"""Lazy views, against NumPy."""

import copy
import pickle
import threading

import dask.array as da
import dask.base
import numpy as np
import pytest
import randomness
from http_server import serve
from peers import assert_same
from tensors import Tensor

import pyshard

VALUES = np.arange(6 * 20 * 30, dtype="int16").reshape(6, 20, 30)


@pytest.fixture
def array(path):
    layout = dict(chunks=(2, 5, 10), shards=(2, 10, 30), dimension_names=("t", "y", "x"))
    return pyshard.create_array(path, data=VALUES, cache=0, **layout)


@pytest.mark.parametrize("seed", range(300))
def test_chains_of_views_read_and_write_as_in_numpy(seed, path):
    rng = np.random.default_rng(seed)
    array, model = randomness.any_array(rng, pyshard.MemoryStore() if seed % 8 else path)
    for _ in range(4):
        view, places = randomness.view_of(
            rng, array.lazy, np.arange(model.size).reshape(model.shape)
        )
        expected = model.ravel()[places]
        assert (view.shape, view.size, len(view.chunks)) == (places.shape, places.size, places.ndim)
        assert_same(np.asarray(view), np.asarray(expected))
        assert_same(view.astype("u1").astype("f4").result(), expected.astype("u1").astype("f4"))
        new = places + 1000 * rng.integers(9)  # so that a repeated item gets one value
        view[...] = model.flat[places] = new
        assert_same(array[...], model)


def test_a_view_reads_nothing_until_asked_and_then_what_the_key_would(array):
    stats = array.store.stats
    view = array.lazy[1:][0, 3:12].T[::-2].astype("f4")
    facts = view.shape, view.dtype, view.ndim, view.size, view.chunks, view.dimension_names
    assert facts == ((15, 9), "f4", 2, 135, (5, 5), ("x", "y"))
    assert len(list(view)) == 15 and "(15, 9)" in repr(view) and stats.chunks_decoded == 0
    assert_same(view.result(), VALUES[1, 3:12].T[::-2].astype("f4"))
    assert stats.chunks_decoded == 9


def test_names_follow_the_axes(array):
    assert array.lazy[None, ..., 0].dimension_names == (None, "t", "y")
    assert array.lazy[:, [1, 2], [3, 4]].dimension_names == ("t", None)
    assert array.lazy.transpose(2, 0, -2).dimension_names == ("x", "t", "y")
    assert pyshard.zeros(3).lazy.dimension_names is None


def test_one_item_is_a_scalar_as_with_the_plain_key(array):
    item = array.lazy[1][2, 3]
    assert type(item.result()) is np.int16 and type(item.astype("f4").result()) is np.float32
    assert (int(item), float(item), bool(item), bool(array.lazy[0, 0, 0])) == (
        663,
        663,
        True,
        False,
    )
    assert_same(array.lazy[0, 0, :3] != 1, np.array([True, False, True]))
    with pytest.raises(ValueError, match="no single value"):
        bool(array.lazy[0])
    scalar = pyshard.array(np.float32(2))
    assert_same(scalar.lazy[None].result(), np.float32([2]))
    with pytest.raises(IndexError, match="no dimensions"):
        scalar.lazy[None][[0, 0]]


@pytest.mark.parametrize(
    ("step", "error"),
    [
        (lambda view: view[6], IndexError),
        (lambda view: view[0, 0, 0, 0], IndexError),
        (lambda view: view[2:][[4]], IndexError),
        (lambda view: view[True], IndexError),
        (lambda view: view[1.5], IndexError),
        (lambda view: view.transpose(0, 1), ValueError),
        (lambda view: view.transpose(0, 1, 1), ValueError),
        (lambda view: view.astype("nonsense"), TypeError),
    ],
)
def test_a_bad_step_is_refused_at_once(array, step, error):
    with pytest.raises(error):
        step(array.lazy)


def test_a_huge_array_costs_nothing_to_view(path):
    array = pyshard.create_array(path, (10**15, 10**3), "u1", chunks=(100, 10), shards=None)
    array[-1, 5] = 9
    assert array.lazy[::-1].T[[5, 6], [0, 0]].result().tolist() == [9, 0]
    assert array.lazy[-1 :: 10**30, 5][[0]].result().tolist() == [9]


def test_text_can_be_viewed_and_cast():
    array = pyshard.array(np.array(["1", "22", "333"], "T"))
    assert array.lazy[::-1].result().tolist() == ["333", "22", "1"]
    assert array.lazy.astype("i4").result().tolist() == [1, 22, 333]
    with pytest.raises(ValueError, match="does not fit"):
        array.lazy.astype("U2").result()


def test_a_write_through_a_cast_reads_back_as_it_was_given(array):
    view = array.lazy[0, 0].astype("u1")
    view[:2] = np.array([3.9, 200])
    assert array[0, 0, :3].tolist() == [3, 200, 2]
    with pytest.raises(pyshard.ReadOnlyError):
        pyshard.open_array(array.store).lazy[0][...] = 1


def test_a_view_joins_the_batch_and_sees_it(array):
    with array.batch():
        array.lazy[0].T[:2] = -1
        assert pyshard.read_many([array.lazy[0, 0, :3]])[0].tolist() == [-1, -1, 2]
        assert pyshard.array(array.lazy[0, 0, :3])[...].tolist() == [-1, -1, 2]
        assert pyshard.open_array(array.store)[0, 0, 0] == 0
    assert array[0, 5, 1] == -1


def test_a_view_never_reaches_beyond_a_shrunk_or_replaced_array(array, path):
    first, last = array.lazy[0], array.lazy[5]
    pyshard.open_array(path, "r+").resize((3, 20, 30))
    for _ in range(2):
        assert_same(first.result(), VALUES[0])
        with pytest.raises(IndexError, match="shrunk"):
            last.result()
        with pytest.raises(IndexError, match="shrunk"):
            last[...] = 1
        array.refresh()
    pyshard.create_array(path, VALUES.shape, "f4", overwrite=True)
    for _ in range(2):
        with pytest.raises(pyshard.MetadataError, match="replaced"):
            first.result()
        array.refresh()


def test_views_pickle_and_work_in_dask(array):
    view, expected = array.lazy[[4, 1], ::2].T.astype("f8"), VALUES[[4, 1], ::2].T.astype("f8")
    for each in (pickle.loads(pickle.dumps(view)), copy.deepcopy(view)):
        assert_same(each.result(), expected)
    assert_same((da.from_array(view, chunks=4) + 1).compute(), expected + 1)
    others = [view, view[::-1], view.astype("f4"), array.lazy[[4, 2], ::2].T.astype("f8")]
    assert len(set(map(dask.base.tokenize, others))) == 4
    before = dask.base.tokenize(view)
    array[4] = 0
    assert dask.base.tokenize(view) != before


def test_out_may_be_a_tensor(array):
    tensor = Tensor(np.zeros((2, 20, 30), "int16"))
    assert array.lazy[:2].result(out=tensor) is tensor
    assert_same(np.asarray(tensor), VALUES[:2])
    assert array.read_many([5, 4], out=tensor) is tensor
    assert_same(np.asarray(tensor), VALUES[[5, 4]])

    class OnlyDlpack:
        def __dlpack__(self, **options):
            return np.asarray(tensor).__dlpack__(**options)

    array.read(np.s_[2:4], out=OnlyDlpack())
    assert_same(np.asarray(tensor), VALUES[2:4])


def test_an_out_that_would_not_get_the_values_is_refused(array):
    class Copying(Tensor):
        def __array__(self, dtype=None, copy=None):
            return self._values.copy()

    views, good = [array.lazy[0, 0], array.lazy[1, 0]], np.zeros((2, 30), "int16")
    for out, error, cause in [
        (Copying(good), TypeError, "CPU tensor"),
        (good.tolist(), TypeError, "CPU tensor"),
        (good.astype("f4"), TypeError, "int16"),
        (good[:1], ValueError, "2 selections"),
        (good[:, :9], ValueError, "shape"),
        (np.broadcast_to(good, good.shape), ValueError, "read-only"),
    ]:
        with pytest.raises(error, match=cause):
            pyshard.read_many(views, out=out)
    with pytest.raises(TypeError, match="lazy"):
        pyshard.read_many([array[0]])


def test_read_many_takes_views_of_several_arrays(array):
    other = pyshard.array(VALUES[0].astype("f4"))
    views = [
        array.lazy[0, :2, :2],
        other.lazy[:2, :2].astype("i2"),
        array.lazy[0, [[0], [1]], [0, 1]],
    ]
    out = np.zeros((2, 2, 3), "int16").T
    assert pyshard.read_many(iter(views), out=out) is out
    assert_same(out, np.stack([VALUES[0, :2, :2].T] * 3).transpose(0, 2, 1))
    assert array.store.stats.chunks_decoded == 1
    found = pyshard.read_many([other, array.lazy[1, 1, 1], array.lazy[:0]])
    assert [np.shape(each) for each in found] == [(20, 30), (), (0, 20, 30)]
    assert pyshard.read_many([]) == []


def test_read_many_has_the_requests_of_all_arrays_in_flight_together(tmp_path):
    for number in range(8):
        pyshard.create_array(tmp_path / str(number), data=VALUES + number, chunks=(2, 5, 10))
    with serve(tmp_path) as server:
        arrays = [pyshard.open_array(f"{server.url}/{number}") for number in range(8)]
        everyone = threading.Barrier(8, timeout=20)
        for each in arrays:
            backend, get = each.store.backend, each.store.backend.get

            def first_waits(*arguments, backend=backend, get=get):
                backend.get = get
                everyone.wait()
                return get(*arguments)

            backend.get = first_waits
        found = pyshard.read_many([each.lazy[1, 2:9] for each in arrays])
        assert not everyone.broken and everyone.n_waiting == 0
    assert_same(np.stack(found), np.stack([VALUES[1, 2:9] + number for number in range(8)]))
