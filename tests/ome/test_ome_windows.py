"""The windows that are fitted to a new image's pixels."""

import numpy as np
import pytest
import tifffile
from ome_files import files_in
from ome_peers import peer

import pyshard
from pyshard import MemoryStore, ome


def ends(image):
    return [(channel.window["start"], channel.window["end"]) for channel in image.channels]


def fitted(data, **options):
    return ends(ome.write_image(MemoryStore(), data, levels=1, **options))


class Counted:
    def __init__(self, values):
        self.shape, self.dtype, self._values, self.items = values.shape, values.dtype, values, 0

    def __getitem__(self, key):
        self.items += self._values[key].size
        return self._values[key]


@pytest.fixture
def data(rng):
    """Its channels differ, and a single voxel holds each one's extremes."""
    values = rng.integers(200, 800, (2, 6, 90, 110), "u2")
    values[0, 1, 2, 3], values[0, 5, 89, 109] = 150, 900
    values[1] = values[0, ::-1] * 3
    return values


EXPECTED = [(150, 900), (450, 2700)]


@pytest.mark.parametrize("version", ["0.4", "0.5", "0.6"])
def test_each_channel_spans_its_values(path, data, version):
    for overwrite in (False, True):
        ome.write_image(path, data, axes="czyx", levels=3, version=version, overwrite=overwrite)
        assert ends(ome.open(path)) == EXPECTED
    assert ome.open(path).channels[0].window == {"min": 0, "max": 65535, "start": 150, "end": 900}
    well = ome.create_plate(MemoryStore(), "A", "1", version=version).create_well("A/1")
    assert ends(well.write_image("0", data, axes="czyx", channels=["a", "b"])) == EXPECTED
    assert fitted(data.transpose(1, 2, 3, 0), axes="zyxc") == EXPECTED
    assert fitted(data[1], axes="zyx") == EXPECTED[1:]


def test_every_source_is_read_once(tmp_path, data):
    options = {"axes": "czyx", "chunks": (1, 2, 32, 32), "shards": (2, 4, 64, 64), "memory": "1MiB"}
    assert fitted(counted := Counted(data), **options) == EXPECTED
    assert counted.items == data.size

    runs = []
    lazy = peer("dask.array").from_array(data, (1, 4, 50, 50))
    lazy = lazy.map_blocks(lambda block: runs.append(1) or block, meta=data[:0, :0, :0, :0])
    assert fitted(lazy, **options) == EXPECTED and len(runs) == lazy.npartitions

    stored = pyshard.create_array(tmp_path / "a", data=data, chunks=(1, 2, 32, 32), cache=0)
    assert fitted(stored, **options) == EXPECTED
    assert stored.store.stats.chunks_decoded == stored.nchunks
    assert fitted(stored.lazy[::-1].astype("f4"), **options) == EXPECTED[::-1]

    np.save(tmp_path / "a.npy", data)
    assert fitted(np.load(tmp_path / "a.npy", mmap_mode="r"), **options) == EXPECTED

    image = ome.write_image(tmp_path / "b", data, levels=1, **options)
    assert image.store.stats.chunks_decoded == 0


@pytest.mark.parametrize("dtype", ["i1", "u1", ">u2", "i4", "u8", "f2", ">f4", "f8", "c8"])
def test_types(dtype):
    assert fitted(np.arange(10, 100).reshape(9, 10).astype(dtype)) == [(10, 99)]


def test_floats_that_are_not_finite():
    values = np.linspace(-2.5, 4000, 3 * 40 * 50).reshape(3, 40, 50)
    values[0, 5, :3] = np.nan, np.inf, -np.inf
    values[1] = np.nan
    values[2, 1:] = np.inf
    image = ome.write_image(MemoryStore(), values, axes="cyx")
    assert ends(image) == [(-2.5, values[0, -1, -1]), (0, 1), tuple(values[2, 0, [0, -1]])]
    assert [image.channels[0].window[key] for key in ("min", "max")] == list(ends(image)[0])


def test_constant_channels():
    values = np.broadcast_to(np.array([7, -3, 0], "i2")[:, None, None], (3, 50, 50))
    assert fitted(values, axes="cyx") == [(0, 7), (-3, 0), (-32768, 32767)]
    assert fitted(values[2]) == fitted(values[0] > 0) == fitted(values[0, :0]) == []


@pytest.mark.parametrize(("fill", "expected"), [(0, (0, 70)), (90, (50, 90)), (np.nan, (50, 70))])
def test_a_sparse_image_costs_what_is_stored(path, fill, expected):
    layout = {"chunks": (16, 16, 16), "shards": (64, 64, 64), "fill_value": fill}
    source = pyshard.create_array(path, (100_000,) * 3, "f4", **layout)
    source[777, 50_001, 3:5] = 50, 70
    source.store.stats.reset()
    assert fitted(source, axes="zyx", **layout) == [expected]
    assert source.store.stats.chunks_decoded == 1


def test_hot_pixels_are_left_out_but_rare_objects_are_not(tmp_path, rng):
    values = rng.integers(100, 1000, (3, 600, 700), "u2")
    values[0, 7, 7:10] = 65535
    values[1, 300:330, 300:330] = 9000
    values[2] = 100
    values[2, 50:56, 50:56] = rng.integers(101, 5000, (6, 6))
    options = {
        "axes": "cyx",
        "levels": 1,
        "name": "a",
        "shards": (1, 256, 256),
        "chunks": (1, 64, 64),
    }
    image = ome.write_image(tmp_path / "a", values, **options)
    assert ends(image) == [(100, 999), (100, 9000), (100, values[2].max())]
    ome.write_image(tmp_path / "b", Counted(values), memory="1MiB", **options)
    assert files_in(tmp_path / "a") == files_in(tmp_path / "b")


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"start": 0, "end": 65535}, (0, 65535)),
        ({"start": 700, "end": 300}, (700, 300)),
        ({"end": 500}, (150, 500)),
        ({"end": 100}, (0, 100)),
        ({"start": 1000}, (1000, 65535)),
        ({"min": 0, "max": 4095}, (0, 4095)),
    ],
    ids=str,
)
def test_what_the_user_gives_stays(data, given, expected):
    image = ome.write_image(MemoryStore(), data, axes="czyx", channels=[{"window": given}, "b"])
    assert ends(image) == [expected, EXPECTED[1]]
    assert given.items() <= image.channels[0].window.items()


def test_an_update_of_one_end_never_inverts_a_window(data):
    image = ome.write_image(MemoryStore(), data.astype("f4"), axes="czyx")
    image.update(channels=[{"window": {"end": 100}}, {"window": {"end": 5000}}])
    assert ends(image) == [(0, 100), (450, 5000)] and image.channels[1].window["max"] == 5000


def test_where_nothing_is_fitted(data):
    photo = (data[0, :3] // 4).astype("u1")
    assert fitted(photo, axes="cyx") == []
    assert fitted(photo, axes="cyx", channels=["R", "G", "B"]) == [(0, 255)] * 3
    assert fitted(photo, axes="cyx", channels=["DAPI", "GFP", "RFP"])[1] == (37, 199)
    assert fitted(data[0, 0, :, :, None], axes="cyx") == []  # a spectrum
    own = {"omero": {"channels": [{"window": {"start": 1, "end": 2}}]}}
    assert fitted(data[0, 0], attributes=own, version="0.4") == [(1, 2)]
    image = ome.create_image(MemoryStore(), (0, 90, 110), "u2", axes="tyx", channels=["a"])
    with image.stream() as stream:
        stream.write(data[0, 0])
    assert ends(image) == [(0, 65535)]
    assert not image.write_labels("ids", data[0, 0]).channels


def test_tiff(tmp_path, data):
    with tifffile.TiffWriter(tmp_path / "two.ome.tif") as writer:
        for series in (data, data + 1):
            writer.write(series, metadata={"axes": "CZYX"})
    tifffile.imwrite(tmp_path / "one.tif", data, metadata={"axes": "CZYX"})
    assert ends(pyshard.convert(tmp_path / "one.tif", tmp_path / "one", verify=True)) == EXPECTED
    pyshard.convert(tmp_path / "one.tif", tmp_path / "one.ozx")
    assert ends(ome.open(tmp_path / "one.ozx")) == EXPECTED
    series = pyshard.convert(tmp_path / "two.ome.tif", tmp_path / "two").images
    assert [ends(each) for each in series.values()] == [EXPECTED, [(151, 901), (451, 2701)]]


def test_icechunk(data):
    icechunk = pytest.importorskip("icechunk")
    store = icechunk.Repository.create(icechunk.in_memory_storage()).writable_session("main").store
    for number in (0, 1):
        ome.write_image(store, data[number], axes="zyx", overwrite=True)
        assert ends(ome.open(store)) == [EXPECTED[number]]
