"""The pipeline beside zarr-python's default, under the settings that users have."""

import numpy as np
import pytest
import zarr
from faulty_proxy import Proxy, s3_error
from http_server import serve
from zarr.core.buffer import BufferPrototype, cpu

import pyshard
from pyshard.integrations import pipeline

pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning")

OURS = {"codec_pipeline.path": "pyshard.zarr_pipeline.Pipeline"}
LIMIT = "codec_pipeline.max_decompressed_nbytes"
VALUES = np.arange(1, 49, dtype="i4").reshape(6, 8)
LAYOUTS = [{}, {"shards": (4, 8)}, {"zarr_format": 2}, {"zarr_format": 2, "fill_value": None}]

needs_the_limit = pytest.mark.skipif(
    zarr.config.get(LIMIT, "unknown") == "unknown", reason="this zarr-python has no such limit"
)


@pytest.fixture
def own_reads(monkeypatch):
    """Gets an item for each read that libshard does."""
    reads, read = [], pipeline._read
    monkeypatch.setattr(pipeline, "_read", lambda *arguments: reads.append(read(*arguments)))
    return reads


def assert_like_the_default(work, dtype="i4", **layout):
    """Compares what `work` returns, which keys are stored, and what the default reads there."""
    outcomes = []
    for config in {}, OURS:
        objects = {}
        with zarr.config.set(config):
            array = zarr.create_array(objects, shape=(6, 8), chunks=(2, 4), dtype=dtype, **layout)
            result = work(array)
        outcomes.append((result, sorted(objects), zarr.open_array(objects)[:].tolist()))
    assert outcomes[1] == outcomes[0]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("is_written", [False, True])
@pytest.mark.parametrize("dtype", ["i4", "M8[s]", str])
def test_the_same_empty_chunks_are_stored(layout, is_written, dtype):
    """Without a fill value, zarr-python reads NaT for an absent date, so zeros must be stored."""

    def work(array):
        array[:2] = VALUES[:2].astype(array.dtype)
        array[:4, :4] = np.zeros((4, 4), array.dtype)
        array[5, 7] = np.zeros((), array.dtype)[()]
        return array[:].tolist()

    assert_like_the_default(work, dtype, config={"write_empty_chunks": is_written}, **layout)


@pytest.mark.parametrize("layout", LAYOUTS[:3])
def test_any_buffer_is_filled_alike(layout):
    def work(array):
        array[:] = VALUES
        strided = np.zeros((12, 16), "i4")[::2, ::-2]
        buffers = [np.zeros((6, 8), "f8", order="F"), strided, np.ma.masked_all((6, 8), "i4")]
        for out in buffers:
            array.get_basic_selection(..., out=cpu.NDBuffer.from_numpy_array(out))
        return [out.tolist() for out in buffers]

    assert_like_the_default(work, **layout)


@needs_the_limit
@pytest.mark.parametrize("layout", LAYOUTS[:3])
@pytest.mark.parametrize("values", [np.array(["x" * 5000], "T"), np.arange(1000)])
def test_the_limit_on_decompression_holds_for_reads_and_small_writes(layout, values):
    values, objects = np.tile(values, (4, 8)), {}
    layout = layout | ({"shards": values.shape} if "shards" in layout else {})
    with zarr.config.set(OURS):
        array = zarr.create_array(objects, data=values, chunks=(2, values.shape[1]), **layout)
        stored = dict(objects)
        with zarr.config.set({LIMIT: 4000}):  # for an array that is open already
            with pytest.raises(ValueError, match=LIMIT):
                array[0]
            with pytest.raises(ValueError, match=LIMIT):
                array[0, 0] = values[0, 1]
        assert objects == stored and np.array_equal(array[:], values)


@needs_the_limit
def test_a_limit_that_cannot_be_reached_costs_nothing(own_reads):
    with zarr.config.set(OURS | {LIMIT: 2 << 20}):
        array = zarr.create_array({}, shape=(1 << 20,), chunks=(64,), shards=(1 << 20,), dtype="i4")
        array[:8] = VALUES[0]
        assert np.array_equal(array[:8], VALUES[0]) and len(own_reads) == 1


def test_allowed_exceptions_decide_what_is_absent(tmp_path, own_reads):
    pyshard.create_array(tmp_path / "a", data=VALUES, chunks=(3, 8), shards=None)
    (tmp_path / "a/c/1/0").unlink()
    url = (tmp_path / "a").as_uri()
    usual = zarr.storage.FsspecStore.from_url(url, read_only=True)
    strict = zarr.storage.FsspecStore.from_url(url, read_only=True, allowed_exceptions=())
    with zarr.config.set(OURS):
        assert not zarr.open_array(usual, mode="r")[5].any() and len(own_reads) == 1
        with pytest.raises(FileNotFoundError, match="c/1/0"):
            zarr.open_array(strict, mode="r", zarr_format=3)[5]
    with pytest.raises(pyshard.StoreError, match="c/1/0"):
        pyshard.open_array(strict)[5]


def test_a_refusal_that_the_user_allows_is_a_missing_chunk(tmp_path):
    """.ci/run runs it with a current s3fs."""
    pytest.importorskip("s3fs", minversion="2023")
    pyshard.create_array(tmp_path / "bucket/a", data=VALUES, chunks=(3, 8), shards=None)

    def hook(request):
        return request.path.endswith("c/1/0") and s3_error(403, "AccessDenied")

    with serve(tmp_path) as server, Proxy(server.url, hook) as proxy, zarr.config.set(OURS):
        options = {"endpoint_url": proxy.url, "key": "dummy", "secret": "dummy-secret"}
        store = zarr.storage.FsspecStore.from_url(
            "s3://bucket/a", options, True, (FileNotFoundError, PermissionError)
        )
        for array in zarr.open_array(store, mode="r"), pyshard.open_array(store):
            assert array[2:4, 0].tolist() == [17, 0]


def test_a_store_gets_the_users_class_of_buffers():
    class Pinned(cpu.Buffer):
        pass

    class Recording(zarr.storage.MemoryStore):
        async def get(self, key, prototype=None, byte_range=None):
            kinds.add(prototype.buffer)
            return await super().get(key, prototype, byte_range)

        async def set(self, key, value):
            kinds.add(type(value))
            await super().set(key, value)

    kinds = set()
    with zarr.config.set(OURS):
        array = zarr.create_array(Recording(), data=VALUES)
        kinds.clear()
        array.set_basic_selection((0, 0), 9, prototype=BufferPrototype(Pinned, cpu.NDBuffer))
        assert kinds == {Pinned} and array[0, :2].tolist() == [9, 2]


def test_damaged_data_is_a_value_error(path):
    zarr.create_array(path, data=VALUES, chunks=(2, 4), shards=(6, 8))
    (path / "c/0/0").write_bytes(b"short")
    for config in {}, OURS:
        with zarr.config.set(config), pytest.raises(ValueError):
            zarr.open_array(path)[:]
