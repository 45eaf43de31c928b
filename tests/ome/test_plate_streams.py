"""One stream into many images, with frames in any order, skipped frames and their metadata."""

import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
from failures import files_in, in_process, kills, noise
from ome_peers import peer
from peers import read_tensorstore
from systems import resource

import pyshard
from pyshard import ome
from pyshard.engine import claims
from pyshard.engine.stream import budget
from pyshard.stores import Location


def new_plate(store, count, shape, fields=1, version="0.5", **options):
    columns = range(1, count // fields + 1)
    wells = [f"A/{column}" for column in columns]
    plate = ome.create_plate(store, "A", columns, wells=wells, version=version)
    for well in plate.wells.values():
        for name in range(fields):
            well.create_image(str(name), shape, "u2", **options)
    return plate


def assert_pyramid(image, **options):
    first = image.levels[0][...]
    options |= {"axes": image.axes, "levels": len(image.levels)}
    built = ome.write_image(pyshard.MemoryStore(), first, **options)
    for ours, theirs in zip(image.levels, built.levels, strict=True):
        assert np.array_equal(ours[...], theirs[...])


@pytest.fixture(params=["folder", "memory", "leases"])
def store(request, path, monkeypatch):
    monkeypatch.setattr(claims, "PATIENCE_SECONDS", 0.01)
    if request.param == "leases":
        monkeypatch.setattr(Location, "has_locks", False)  # as on a bucket
    return path if request.param == "folder" else pyshard.MemoryStore()


class Model:
    """What an image should hold, kept in the order in which frames arrive."""

    def __init__(self, inner, frame, dims):
        self.inner, self.frame, self.dims = [inner[dim - 1] for dim in dims[1:]], frame, dims
        self.frames, self.texts, self.at = [], [], 0
        self.per_index = int(np.prod(inner))

    def put(self, frame, metadata):
        self.frames[self.at : self.at + 1] = [np.broadcast_to(frame, self.frame)]
        self.texts[self.at : self.at + 1] = [metadata]
        self.at += 1

    def fill_up(self):
        missing = -len(self.frames) % self.per_index
        self.frames += [np.full(self.frame, 7)] * missing
        self.texts += [None] * missing

    def check(self, image):
        self.fill_up()
        back, count = np.argsort(self.dims), len(self.dims)
        values = np.array(self.frames).reshape(-1, *self.inner, *self.frame)
        values = values.transpose(*back, *range(count, values.ndim))
        texts = np.array(self.texts, object).reshape(-1, *self.inner).transpose(back)
        assert np.array_equal(image.levels[0][...], values)
        assert image.frame_metadata() == {i: m for i, m in np.ndenumerate(texts) if m is not None}


@pytest.mark.parametrize("seed", range(48))
def test_any_visits_in_any_order_and_memory_agree_with_numpy(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(budget, "LEAST_STEP_BYTES", 1)
    axes, order = [("tczyx", "tzc"), ("zyx", "z"), ("tczyx", "tcz"), ("yx", "y")][seed % 4]
    lengths = [int(rng.integers(1, 4) if axis == "c" else rng.integers(1, 8)) for axis in axes]
    factors = [1 if axis in "tc" else int(rng.integers(1 + (axis == "x"), 4)) for axis in axes]
    options = {"factors": factors, "method": ["mean", "max"][rng.integers(2)], "fill_value": 7}
    chunks = rng.integers(1, 5, len(axes))
    layout = {"axes": axes, "levels": 3, "chunks": chunks, "shards": chunks * 2}
    plate = new_plate(pyshard.MemoryStore(), 3, (0, *lengths[1:]), **layout, **options)
    inner, frame = lengths[1 : len(order)], lengths[len(order) :]
    models = {name: Model(inner, frame, list(map(axes.index, order))) for name in plate.images}

    def check():
        for name, model in models.items():
            model.check(plate.images[name])
            assert_pyramid(plate.images[name], **options)

    for start in (None, [None, 0][rng.integers(2)]):
        for model in models.values():
            model.at = len(model.frames) if start is None else 0
        memory = [None, 1, 600, 6000][rng.integers(4)]
        with plate.stream(start, order=order, memory=memory) as out:
            for step in range(rng.integers(5, 30)):
                name, count = rng.choice(list(models)), rng.integers(1, 6)
                frames, metadata = rng.integers(8, 999, (count, *frame)), None
                if rng.random() < 0.2:
                    frames[...] = 7
                    out.skip(count, image=name)
                else:
                    metadata = {"step": step, "µ": [start]} if rng.random() < 0.5 else None
                    out.write(frames, image=name, metadata=metadata)
                for each in frames:
                    models[name].put(each, metadata)
                if rng.random() < 0.05:
                    out.flush()
                    check()
        check()


def test_a_plate_of_more_fields_than_descriptors(path):
    plate = new_plate(path, 72, (0, 8, 8), fields=9, axes="tyx", levels=2)

    def acquire():
        most = max(map(int, os.listdir("/dev/fd"))) + 64
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        with plate.stream() as out:
            for number, name in enumerate(plate.images):
                out.write(noise(8, 8, seed=number), image=name, metadata={"n": number})

    (writer := in_process(acquire)).join(120)
    assert writer.exitcode == 0
    for number, image in enumerate(ome.open(path).images.values()):
        assert np.array_equal(image.levels[0][...], noise(8, 8, seed=number)[None])
        assert image.levels[1].shape == (1, 4, 4)
        assert image.frame_metadata() == {(0,): {"n": number}}
    assert not any("pyshard" in name for name in files_in(path))


PEAK = """
import sys, numpy, pyshard.ome
def peak():
    return int(next(l for l in open("/proc/self/status") if "VmHWM" in l).split()[1]) >> 10
plate, frame = pyshard.ome.open(sys.argv[1], "r+"), numpy.ones((1024, 512), "u2")
names, before = list(plate.images), peak()
with plate.stream(memory="32MiB") as out:
    for time in range(1, 8):
        frame[...] = time
        for name in names:
            out.write(frame, image=name)
print(peak() - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_memory_holds_when_the_unfinished_layers_exceed_it(path):
    plate = new_plate(path, 16, (0, 1024, 512), axes="tyx", levels=2, chunks=(8, 128, 128))
    assert int(subprocess.check_output([sys.executable, "-c", PEAK, path])) < 32 + 16  # not 140
    plate.refresh()
    for level in plate.images["A/16/0"].levels:
        assert level[:, -1, -1].tolist() == [1, 2, 3, 4, 5, 6, 7]


def test_whole_layers_appear_without_a_flush(store):
    plate = new_plate(store, 3, (0, 2, 4, 8, 8), axes="tczyx", levels=2, chunks=(1, 1, 2, 8, 8))
    stack, reader = noise(4, 2, 8, 8), ome.open(store)
    with plate.stream(order="tzc") as out:
        for plane in stack:
            for name in plate.images:
                out.write(plane, image=name, metadata={})
        deadline = time.monotonic() + 60
        while not all(len(image.levels[1]) for image in reader.images.values()):
            assert time.monotonic() < deadline
            time.sleep(0.02)
            reader.refresh()
        image = reader.images["A/2/0"]
        image.refresh()
        assert np.array_equal(image.levels[0][0], stack.transpose(1, 0, 2, 3))
        assert len(image.frame_metadata()) == 8


@pytest.mark.parametrize("memory", [None, 3000, 1])
def test_each_chunk_is_encoded_once_in_any_memory(memory):
    layout = {"axes": "tczyx", "levels": 2, "factors": 2, "chunks": (1, 1, 4, 8, 8)}
    plate = new_plate(pyshard.MemoryStore(), 3, (0, 2, 8, 8, 8), **layout)
    with plate.stream(order="tzc", memory=memory) as out:
        for number in range(2 * 16):
            for name in plate.images:
                out.write(noise(8, 8), image=name) if number % 5 else out.skip(image=name)
    stats = plate.store.stats
    assert stats.chunks_encoded == 3 * 2 * 2 * (2 + 1) and not stats.chunks_decoded


def stamped(name, number):
    return noise(8, 8, dtype="u2") + 256 * (number + 50 * int(name[2]))


def assert_frames_go_with_their_metadata(image, name):
    """Frames arrive as "tzc". Returns those that the image has, by their numbers."""
    frames = read_tensorstore(f"{image.store}/0").transpose(0, 2, 1, 3, 4).reshape(-1, 8, 8)
    found = [number for number, frame in enumerate(frames) if frame.any()]
    assert all(np.array_equal(frames[number], stamped(name, number)) for number in found)
    assert image.frame_metadata() == {(n // 4, n % 2, n // 2 % 2): {"n": n} for n in found}
    return found


def acquire(path, numbers, flushes=()):
    plate = ome.open(path, "r+")
    with plate.stream(order="tzc") as out:
        for number in numbers:
            for name in plate.images:
                out.write(stamped(name, number), image=name, metadata={"n": number})
            if number in flushes:
                out.flush()


LAYOUT = {"axes": "tczyx", "levels": 2, "chunks": (1, 1, 1, 8, 8), "shards": (4, 2, 2, 8, 8)}


def test_a_kill_at_any_step_keeps_frames_and_metadata_together(path):
    def prepare():
        shutil.rmtree(path, ignore_errors=True)
        new_plate(path, 1, (0, 2, 2, 8, 8), **LAYOUT)

    for _ in kills(prepare, lambda: acquire(path, range(7), flushes=[1])):
        plate = ome.open(path, "r+")
        found = assert_frames_go_with_their_metadata(image := plate.images["A/1/0"], "A/1/0")
        assert found == list(range(len(found)))
        plate.stream().close()
        assert_pyramid(image, factors=2)
        with plate.stream() as out:
            out.skip(8, image="A/1/0")
        assert assert_frames_go_with_their_metadata(image, "A/1/0") == found
        texts = pyshard.open_array(path / "A/1/0/frame_metadata")[...] if found else np.array([])
        assert np.count_nonzero(texts) == len(found)


def test_a_killed_plate_is_resumed_at_one_time_point(path, rng):
    new_plate(path, 4, (0, 2, 2, 8, 8), **LAYOUT)
    log = path.with_name("flushed")

    def run():
        plate = ome.open(path, "r+")
        start = max(min(len(image.levels[0]) for image in plate.images.values()) - 1, 0)
        with plate.stream(start, order="tzc", memory=2000) as out:
            for number in range(4 * start, 200):
                for name in plate.images:
                    out.write(stamped(name, number), image=name, metadata={"n": number})
                if number % 5 == 4:
                    out.flush()
                    with log.open("a") as file:
                        print(number, file=file)
            time.sleep(60)

    log.touch()
    for _ in range(3):
        size, writer = log.stat().st_size, in_process(run)
        while log.stat().st_size == size:
            assert writer.is_alive()
            time.sleep(0.002)
        time.sleep(rng.random() / 10)
        writer.kill()
        writer.join()
        plate = ome.open(path, "r+")
        plate.stream().close()
        for name, image in plate.images.items():
            found = assert_frames_go_with_their_metadata(image, name)
            assert found == list(range(len(found))) and int(log.read_text().split()[-1]) in found
            assert_pyramid(image, factors=2)


def test_others_may_write_to_a_member_but_not_change_its_shape(store):
    plate = new_plate(store, 2, (1, 2, 4, 4), axes="tcyx", chunks=(1, 1, 4, 4), shards=(4, 1, 4, 4))
    other = ome.open(store, "r+")
    with other.images["A/2/0"].stream(), pytest.raises(pyshard.StoreError, match="is open"):
        plate.stream()
    with plate.stream(memory=1) as out:
        out.write(noise(4, 4), image="A/1/0")
        out.write(noise(4, 4), image="A/2/0")  # which waits until the first is stored
        for image in other.images.values():
            level = image.levels[0]
            for refused in (
                other.stream,
                image.stream,
                level.stream,
                lambda level=level: level.append(noise(1, 2, 4, 4)),
                lambda level=level: level.resize((9, 2, 4, 4)),
                lambda image=image: image.build_pyramid(2),
                lambda: ome.create_plate(store, "A", "1", overwrite=True),
            ):
                with pytest.raises(pyshard.StoreError, match="a stream is open"):
                    refused()
            level[...], image.attrs["seen"] = 9, True  # it covers all of the shard that it knows
    for image in ome.open(store).images.values():
        expected = [np.full((2, 4, 4), 9), [noise(4, 4), np.zeros((4, 4))]]
        assert np.array_equal(image.levels[0][...], expected) and image.attrs["seen"]
    assert not any("pyshard" in key for key in plate.store.tree())
    assert other.images["A/1/0"].levels[0].append(noise(1, 2, 4, 4))[0] == 3


def test_a_field_behind_a_link_gets_its_own_claim(path, monkeypatch):
    monkeypatch.setattr(claims, "PATIENCE_SECONDS", 0.01)
    new_plate(path, 1, (0, 4, 4), axes="tyx")
    (path / "A/1/0").rename(outside := path.with_name("outside"))
    (path / "A/1/0").symlink_to(outside)
    with ome.open(path, "r+").stream() as out:
        with pytest.raises(pyshard.StoreError, match="a stream is open"):
            ome.open(outside, "r+").stream()
        out.write(noise(4, 4), image="A/1/0")
    assert np.array_equal(ome.open(outside).levels[0][0], noise(4, 4))


def test_a_plate_stream_that_stalled_spoils_nothing(monkeypatch):
    monkeypatch.setattr(Location, "has_locks", False)
    plate = new_plate(pyshard.MemoryStore(), 1, (0, 4, 4), axes="tyx")
    out = plate.stream()
    out.write(noise(4, 4), image="A/1/0")
    out.flush()
    with monkeypatch.context() as later:
        later.setattr("pyshard.engine.leases.Holder.has_ended", True)
        ome.open(plate.store, "r+").images["A/1/0"].levels[0].append(np.full((1, 4, 4), 7))
    out.write(np.full((3, 4, 4), 5), image="A/1/0")
    with pytest.raises(pyshard.StoreError, match="stream stalled"):
        out.close()
    assert ome.open(plate.store).images["A/1/0"].levels[0][1:, 0, 0].tolist() == [7]


def test_a_failure_is_raised_and_the_other_images_keep_their_frames(path):
    plate = new_plate(path, 3, (0, 4, 4), axes="tyx")
    (path / "A/1/0/0/c").write_text("in the way")
    with pytest.raises(pyshard.StoreError, match="A/1/0/0/c"), plate.stream() as out:
        for name in plate.images:
            out.write(noise(2, 4, 4), image=name)
    assert [len(image.levels[0]) for image in ome.open(path).images.values()] == [0, 2, 2]
    assert not any("pyshard" in name for name in files_in(path))


def test_ctrl_c_keeps_the_frames_that_were_taken(rng, ctrl_c):
    for _ in range(3):
        plate, counts = new_plate(pyshard.MemoryStore(), 3, (0, 8, 8), axes="zyx", levels=2), {}
        with pytest.raises(KeyboardInterrupt), plate.stream(memory=9000) as out:
            threading.Timer(rng.random() / 20, signal.raise_signal, [signal.SIGINT]).start()
            for number in range(1 << 30):
                for name in plate.images:
                    out.write(np.full((8, 8), number + 1), image=name, metadata={"n": number})
                    counts[name] = number + 1
        for name, image in ome.open(plate.store).images.items():
            found = image.levels[0][:, 0, 0].tolist()
            assert found == list(range(1, len(found) + 1))
            assert len(found) - counts.get(name, 0) in (0, 1)
            assert image.frame_metadata() == {(n,): {"n": n} for n in range(len(found))}


def test_bad_arguments_are_refused_and_the_stream_goes_on(path):
    plate = new_plate(path, 2, (0, 1, 2, 4, 4), axes="tczyx")
    plate.wells["A/1"].create_image("flat", (0, 4, 4), "u2", axes="tyx")
    pyshard.create_array(path / "A/2/0/frame_metadata", data=[1, 2])
    for order in ("ztc", "tz", "tzz", "tczyx", ""):
        with pytest.raises(ValueError, match="order must name each of the axes"):
            plate.stream(order=order)
    with pytest.raises(ValueError, match="memory must be a size"):
        plate.stream(memory="much")
    with pytest.raises(ValueError, match="no image yet"):
        ome.create_plate(pyshard.MemoryStore(), "A", "1").stream()
    with pytest.raises(pyshard.ReadOnlyError):
        ome.open(path).stream()
    frame, first = noise(4, 4), {"image": "A/1/0"}
    with plate.stream(order=["t", "z", "c"]) as out:
        for error, message, keywords in [
            (ValueError, "name the frame's image", {}),
            (KeyError, "no image 'A/9/0'", {"image": "A/9/0"}),
            (ValueError, "A/1/flat: order must", {"image": "A/1/flat"}),
            (ValueError, "must be JSON", first | {"metadata": {"a": float("nan")}}),
            (TypeError, "must be JSON", first | {"metadata": {"a": object()}}),
            (TypeError, "must be JSON", first | {"metadata": {1: 2}}),
            (TypeError, "must be JSON", first | {"metadata": "text"}),
            (pyshard.ExistsError, "no array of strings", {"image": "A/2/0", "metadata": {}}),
        ]:
            with pytest.raises(error, match=message):
                out.write(frame, **keywords)
        for count in (-1, 1 << 70):
            with pytest.raises(ValueError, match="cannot skip"):
                out.skip(count, **first)
        out.write(frame, metadata={"gain": np.float32(2)}, **first)
        out.write(frame, image="A/2/0")
    assert plate.images["A/1/0"].frame_metadata() == {(0, 0, 0): {"gain": 2}}
    assert pyshard.open_array(path / "A/2/0/frame_metadata")[...].tolist() == [1, 2]
    with plate.images["A/1/0"].levels[0].stream() as out:
        for keywords in (first, {"metadata": {}}):
            with pytest.raises(ValueError, match="only a plate's|no place for metadata"):
                out.write(frame, **keywords)


@pytest.mark.parametrize("version", ["0.4", "0.5"])
def test_other_readers_open_the_metadata_and_it_goes_where_its_image_goes(tmp_path, version):
    zarr, models = (
        peer("zarr"),
        peer(f"ome_zarr_models.v{version.replace('.', '')}"),
    )
    path = tmp_path / "plate"
    plate = new_plate(path, 1, (0, 2, 2, 8, 8), version=version, axes="tczyx", levels=2)
    pyshard.consolidate_metadata(path)
    acquire(path, range(6))
    group = zarr.open_group(path, mode="r", use_consolidated=True)["A/1/0"]
    assert group["0"].shape[0] == group["frame_metadata"].shape[0] == 2
    assert json.loads(group["frame_metadata"][...][1, 1, 0]) == {"n": 5}
    models.Image.from_zarr(zarr.open_group(path / "A/1/0", mode="r"))
    plate.refresh()
    expected = plate.images["A/1/0"].frame_metadata()
    assert len(expected) == 6
    assert set(plate.files(chunks=True)) == files_in(path)
    for name, options in ("copy", {}), ("thin", {"chunks": (1, 1, 1, 4, 4)}), ("copy.ozx", {}):
        pyshard.convert(path, tmp_path / name, progress=False, **options)
        assert ome.open(tmp_path / name).images["A/1/0"].frame_metadata() == expected
    plate = ome.open(path, "r+")
    plate.images["A/1/0"].build_pyramid(3, progress=False)
    assert plate.images["A/1/0"].frame_metadata() == expected
    again = plate.wells["A/1"].write_image("0", noise(2, 2, 2, 8, 8), axes="tczyx", overwrite=True)
    assert again.frame_metadata() == {} and not (path / "A/1/0/frame_metadata").exists()


def test_the_metadata_of_later_frames_costs_no_more():
    image = ome.create_image(
        pyshard.MemoryStore(), (0, 1, 1), "u1", axes="tyx", chunks=1, shards=None
    )
    costs, rng = [], np.random.default_rng(0)
    with image.stream() as out:
        for count in (0, 640):
            out.write(np.ones((count, 1, 1)), metadata={"id": "x" * 99})
            out.flush()
            image.store.stats.reset()
            for _ in range(64):
                out.write([[1]], metadata={"id": rng.bytes(50).hex()})
                out.flush()
            costs.append(image.store.stats.bytes_written + image.store.stats.bytes_read)
    assert costs[1] < 1.1 * costs[0]
