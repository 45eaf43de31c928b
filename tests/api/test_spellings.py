"""Scripts written for zarr-python give the same results after `import pyshard as zarr`."""

import inspect
import pickle

import dask.array as da
import numcodecs
import numpy as np
import pytest
import writers
import zarr
from group_workers import count_in_field, open_and_mark
from peers import assert_peers_read, assert_same

import pyshard
from pyshard.options import ArrayKeywords

pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning")

DATA = np.arange(1, 71, dtype="i4").reshape(7, 10)
RECORDS = np.array([(1, 2.5, b"a"), (3, 4.5, b"b"), (5, 6.5, b"c")], "i4,f8,S2")


def stored(path):
    """As zarr-python reads it."""
    node = zarr.open(str(path), mode="r")
    if isinstance(node, zarr.Group):
        return dict(node.attrs), {name: stored(path / name) for name in node}
    return node.metadata.zarr_format, node.dtype, node[...].tolist(), dict(node.attrs)


def compare(tmp_path, script):
    results = []
    for library in (pyshard, zarr):
        place = tmp_path / library.__name__
        results.append((script(library, str(place)), stored(place)))
    np.testing.assert_equal(*results)


def reopened(z, p):
    z.open(p, mode="w", shape=(4,), dtype="i2", attributes={"n": 1})[:2] = 5
    z.open_array(p, mode="a", shape=(9,), dtype="f4")[3] = 7
    return z.open(p, mode="r+", shape=(9,)).shape, z.open(p, mode="r").read_only


def replaced(z, p):
    z.open_group(p, mode="w-", attributes={"old": 1}).create_array("x", data=DATA)
    z.open(p, mode="w").create_group("y")
    return list(z.open_group(p, mode="a", attributes={"ignored": 1}))


def grouped(z, p):
    root = z.group(p, attributes={"n": 1})
    root.require_group("a/b").require_array("x", shape=(3,), dtype="i2", fill_value=4)[0] = 1
    root.require_array("a/b/x", shape=3, dtype="i4")[1] = 2
    root.require_group("a").update_attributes({"kept": True})
    root["y"], root["z"] = DATA, DATA
    root["y"] = DATA[0]
    del root["z"]
    x = z.group(p)["a/b/x"]
    return [
        (x.name, x.path, x.basename, root.name, root.path, root["a"].name),
        [sorted(name for name, _ in root.members(max_depth=n)) for n in (0, 1, None)],
        [(name, each.shape) for name, each in root.arrays()],
        [name for name, _ in root.groups()],
        [*root.array_keys(), *root.group_keys()],
    ]


def indexed(z, p):
    a = z.create_array(p, data=DATA, chunks=(3, 4))
    a.blocks[1, 0], a.blocks[:, -1] = -1, -2
    a.set_block_selection((0, 1), 0)
    a.set_orthogonal_selection(([0, 6], [1, 3]), [[-3, -4], [-5, -6]])
    a.set_coordinate_selection(([1, 2], [1, 0]), [-7, -8])
    a.set_mask_selection(DATA == 66, -9)
    a.set_basic_selection((6, 0), -10)
    return [
        (a.blocks[2], a.blocks[0, 1:], a.blocks[..., 1], a.get_block_selection((-1, -1))),
        (a.get_orthogonal_selection(([0, 2], slice(None))), a.get_mask_selection(DATA > 60)),
        (a.get_coordinate_selection(([0, 2], [1, 3])), a.get_basic_selection(slice(2))),
        (a.nchunks, a.cdata_shape, a.nchunks_initialized),
    ]


SCRIPTS = {
    "zeros": lambda z, p: z.zeros((3, 4), chunks=(2, -1), store=p).chunks,
    "ones": lambda z, p: z.ones(3, dtype="u1", store=p, zarr_format=2).fill_value,
    "full": lambda z, p: z.full((3,), 4.5, store=p, path="a/b").name,
    "empty": lambda z, p: z.empty((3,), dtype="i2", chunks=False, store=p).chunks,
    "create": lambda z, p: z.create((3,), chunks=None, order=None, fill_value=2, store=p).dtype,
    "array": lambda z, p: z.array([[1, 2]], dtype="f4", chunks=(1, 1), store=p).chunks,
    "zeros_like": lambda z, p: z.zeros_like(DATA, store=p).shape,
    "ones_like": lambda z, p: z.ones_like(z.zeros(9, chunks=2), store=p, dtype="i2").chunks,
    "full_like": lambda z, p: z.full_like(DATA, fill_value=3, store=p).shape,
    "empty_like": lambda z, p: z.empty_like(z.full(9, 3, chunks=2), store=p).chunks,
    "name": lambda z, p: z.create_array(p, name="a/b", data=DATA).path,
    "save": lambda z, p: (z.save(p, DATA, zarr_format=2), z.load(p)),
    "save several": lambda z, p: (z.save(p, DATA, DATA[0], x=DATA[1]), z.load(p, path="x")),
    "save again": lambda z, p: (z.save(p, old=DATA), z.save(p, new=z.load(p, path="old"))),
    **{each.__name__: each for each in (reopened, replaced, grouped, indexed)},
}


@pytest.mark.parametrize("script", SCRIPTS)
def test_a_script_gives_what_it_does_in_zarr_python(tmp_path, script):
    compare(tmp_path, SCRIPTS[script])


@pytest.mark.parametrize(("local", "zarr_format"), [(True, 2), (False, 3)])
def test_fields(path, local, zarr_format):
    store, model = path if local else pyshard.MemoryStore(), RECORDS.copy()
    a = pyshard.create_array(store, data=model, chunks=(2,), zarr_format=zarr_format)
    a["f0"] = model["f0"] = [7, 8, 9]
    a["f1", 1] = model["f1"][1] = -1
    a[1:, ["f0", "f2"]] = model[["f0", "f2"]][1:] = (0, b"zz")
    a.set_orthogonal_selection([0], 4, fields="f1")
    model["f1"][0] = 4
    assert_same(zarr.open_array(path)[...] if local else a[...], model)
    assert (a["f1", 1], a[::-1, "f0"].tolist()) == (-1, [0, 0, 7])
    assert a["f0", "f2"].dtype == np.dtype([("f0", "i4"), ("f2", "S2")])
    assert a[["f2", "f0"], 0].tolist() == (b"a", 7)
    with pytest.raises(IndexError, match="no field 'nope'"):
        a["nope"]
    with pytest.raises(pyshard.ReadOnlyError):
        pyshard.open(store)["f0"] = 1


def test_writers_of_different_fields_lose_nothing(path):
    pyshard.create_array(path, 2, "i4,i4", zarr_format=2)
    writers.run_together((count_in_field, path, "f0"), (count_in_field, path, "f1"))
    assert zarr.open_array(path)[...].tolist() == [(40, 40)] * 2


def test_modes_that_refuse_change_nothing(tmp_path, path):
    pyshard.save(path, DATA)
    for kind, call in [
        (pyshard.ExistsError, lambda: pyshard.open(path, "w-", shape=3)),
        (pyshard.ExistsError, lambda: pyshard.open_group(path, "w-")),
        (pyshard.ExistsError, lambda: pyshard.open_group(path, "a")),
        (pyshard.ExistsError, lambda: pyshard.open_array(path, "a", data=[1])),
        (pyshard.ExistsError, lambda: pyshard.zeros(3, store=path)),
        (pyshard.ExistsError, lambda: pyshard.zeros(3, store=path, path="inside")),
        (pyshard.ExistsError, lambda: pyshard.save(path, [1])),
        (pyshard.ExistsError, lambda: pyshard.open_group(tmp_path, "w")),
        (pyshard.NotFoundError, lambda: pyshard.open(tmp_path / "new", shape=3)),
        (pyshard.NotFoundError, lambda: pyshard.load(tmp_path / "new")),
        (pyshard.ReadOnlyError, lambda: pyshard.open(path).resize((1, 1))),
        (ValueError, lambda: pyshard.open(path, "x")),
        (ValueError, lambda: pyshard.open(path, "r+", data=[1])),
        (ValueError, lambda: pyshard.open(path, "w", shape=3, chunks=(1, 1))),
        (ValueError, lambda: pyshard.save(path, DATA, arr_0=DATA)),
        (TypeError, lambda: pyshard.open(path, "w", chunks=2)),
        (TypeError, lambda: pyshard.open_array(path, "w")),
        (TypeError, lambda: pyshard.save(path, good=DATA, bad=np.array([object()]))),
    ]:
        with pytest.raises(kind):
            call()
    assert [each.name for each in tmp_path.iterdir()] == [path.name]
    assert_peers_read(path, DATA)


def test_processes_that_race_to_create_share_one_array(path):
    writers.run_together(*[(open_and_mark, path, number) for number in range(4)])
    np.testing.assert_equal(pyshard.load(path), {"g": {"x": [1] * 4}, "h": {"y": [1] * 4}})


def test_require_refuses_what_does_not_fit():
    root = pyshard.group()
    root.create_array("g/x", 3, "i4")
    for cause, call in [
        ("shape", lambda: root.require_array("g/x", 4)),
        ("data type", lambda: root.require_array("g/x", 3, dtype="i2")),
        ("data type", lambda: root.require_array("g/x", 3, dtype="i8", exact=True)),
        ("existing group", lambda: root.require_array("g", 3)),
        ("existing array", lambda: root.require_group("g/x")),
    ]:
        with pytest.raises(TypeError, match=cause):
            call()
    assert pyshard.open_group(root.store).require_array("g/x", 3).read_only


LAYOUTS = [
    {"compressors": zarr.codecs.BloscCodec(cname="lz4", clevel=3), "shards": (6, 8)},
    {"filters": [zarr.codecs.TransposeCodec(order=(1, 0))], "compressors": None},
    {"filters": [numcodecs.Delta("i4")], "compressors": numcodecs.Zlib(2), "zarr_format": 2},
    {"order": "F", "zarr_format": 2, "fill_value": 3},
    {"dtype": str, "zarr_format": 2},
    {"dtype": str},
]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_codecs_are_those_of_zarr_python_and_carry_over(tmp_path, path, layout):
    theirs = zarr.create_array(path, shape=(7, 10), chunks=(3, 4), **{"dtype": "i4"} | layout)
    ours = pickle.loads(pickle.dumps(pyshard.open_array(path)))
    names = ("filters", "serializer", "compressors", "chunks", "shards", "order", "fill_value")
    for name in names:
        assert pickle.loads(pickle.dumps(getattr(ours, name))) == getattr(theirs, name)
    for number, model in enumerate([ours, theirs]):
        pyshard.empty_like(model, store=tmp_path / str(number))
        like = zarr.open_array(tmp_path / str(number))
        assert [getattr(like, n) for n in names] == [getattr(theirs, n) for n in names]


def test_like_leaves_out_what_no_longer_fits():
    model = pyshard.full((7, 10), 0.5, chunks=(3, 4), shards=(6, 8), compressors="gzip")
    assert model.compressors[0].name == "gzip" and model.compressors[0].level >= 0
    assert pyshard.empty_like(model, dtype="u1").fill_value == 0
    assert pyshard.empty_like(model, chunks=(5, 5)).shards == (10, 10)
    assert pyshard.ones_like(model, zarr_format=2).chunks == (3, 4)
    assert pyshard.zeros_like(model, shape=5)[...].tolist() == [0] * 5
    assert pyshard.zeros_like(da.ones((6, 6), chunks=(2, 3))).chunks == (2, 3)
    assert (pyshard.array(model).shards, pyshard.array(model)[0, 0]) == ((6, 8), 0.5)


def test_version_2s_keywords(path):
    options = {"compressor": numcodecs.GZip(3), "dimension_separator": "/", "zarr_format": 2}
    pyshard.array(DATA, chunks=(4, -1), store=path, **options)
    assert (path / "1/0").exists() and zarr.open_array(path).compressors[0].level == 3
    assert_peers_read(path, DATA)


def test_sizes_and_info(path):
    a = pyshard.create_array(path, (7, 10), "i4", chunks=(3, 4), shards=(6, 8))
    a[0, :5] = 1
    size = sum(each.stat().st_size for each in path.rglob("*") if each.is_file())
    assert (a.nbytes_stored(), a.nchunks, a.nchunks_initialized) == (size, 9, 2)
    assert "Shard shape        : (6, 8)" in repr(a.info) and str(size) not in a.info.split()
    assert f"No. bytes stored   : {size}" in a.info_complete()
    for key in (3, (0, 0, 0), slice(None, None, 2), [0]):
        with pytest.raises(IndexError):
            a.blocks[key]


@pytest.mark.parametrize("sharded", [False, True])
def test_a_rectilinear_grid(sharded):
    uneven = [[1, 4, 2], [5, 5]]
    layout = {"chunks": (1, 5), "shards": uneven} if sharded else {"chunks": uneven, "shards": None}
    a = pyshard.array(DATA, **layout)
    assert a.write_chunk_sizes == ((1, 4, 2), (5, 5))
    assert a.read_chunk_sizes[0] == ((1,) * 7 if sharded else (1, 4, 2))
    assert a.nchunks == a.nchunks_initialized == (14 if sharded else 6)
    assert_same(a.blocks[1, 1], DATA[1 : 2 if sharded else 5, 5:])
    assert_same(a.blocks[1:], DATA[1:])
    assert_same(pyshard.array(a)[...], DATA)


def test_a_dict_and_a_memory_url_are_stores():
    objects = {}
    pyshard.save(objects, DATA)
    assert sorted(objects) == ["c/0/0", "zarr.json"]
    assert_same(pyshard.load(objects), DATA)
    root = pyshard.group("memory://demo")
    root["a"] = DATA
    assert_same(pyshard.load("memory://demo/a"), DATA)
    assert not list(pyshard.group("memory://another"))


def test_open_consolidated(path):
    pyshard.group(path).create_group("a")
    with pytest.raises(ValueError, match="no consolidated metadata"):
        pyshard.open_consolidated(path)
    pyshard.consolidate_metadata(path)
    assert list(pyshard.open_consolidated(path)) == ["a"]


def test_zarr_pythons_codecs_are_at_hand():
    assert pyshard.ones(3, compressors=pyshard.codecs.GzipCodec(level=2)).compressors[0].level == 2


FUNCTIONS = [getattr(pyshard, name) for name in pyshard.__all__] + [
    each
    for kind in (pyshard.Array, pyshard.Group)
    for name, each in inspect.getmembers(kind)
    if name[0] != "_"
]


@pytest.mark.parametrize("function", list(filter(inspect.isfunction, FUNCTIONS)))
def test_keywords_are_spelled_out_and_a_misspelt_one_names_the_function(function):
    parameters = inspect.signature(function).parameters.values()
    assert function is pyshard.save or all(p.kind != p.VAR_KEYWORD for p in parameters)
    required = [None for p in parameters if p.default is p.empty and "POSITIONAL_" in p.kind.name]
    with pytest.raises(TypeError, match=rf"\b{function.__name__}\(\) got an unexpected.*'chunk'"):
        function(*required, chunk=2)


def test_handed_on_keywords_are_those_of_create_array():
    model = inspect.signature(pyshard.create_array).parameters
    handed = inspect.signature(pyshard.create).parameters
    assert model.keys() ^ handed.keys() == {"name", "dimension_separator"}
    for name in ArrayKeywords.__annotations__.keys() & model.keys() - {"store", "zarr_format"}:
        assert handed[name].default == model[name].default
