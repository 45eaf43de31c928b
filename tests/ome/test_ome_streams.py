"""An image's lower levels, computed while its frames come in."""

import subprocess
import sys
import time

import numpy as np
import pytest
from failures import noise

import pyshard
from pyshard import ome
from pyshard.engine.stream import budget


def assert_as_built(image, **options):
    first = image.levels[0][...]
    built = ome.write_image(
        pyshard.MemoryStore(), first, axes=image.axes, levels=len(image.levels), **options
    )
    for ours, theirs in zip(image.levels, built.levels, strict=True):
        assert ours.shape == theirs.shape
        assert np.array_equal(ours[...], theirs[...])


@pytest.mark.parametrize("seed", range(72))
def test_lower_levels_are_those_of_a_pyramid_built_afterwards(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(budget, "BUFFER_BYTES", int(rng.choice([1, 3000, 1 << 20])))
    monkeypatch.setattr(budget, "STEP_BYTES", int(rng.choice([1, 1 << 20])))
    axes = ["zyx", "tczyx", "yx", "cyx", "tzyx", "tcyx"][seed % 6]
    lengths = [int(rng.integers(1, 4) if a in "tc" else rng.integers(1, 12)) for a in axes]
    shape = (lengths[0] * (seed % 4 == 0), *lengths[1:])
    factors = [1 if a in "tc" else int(rng.integers(1 + (a == "x"), 4)) for a in axes]
    options = {"factors": factors, "method": ["mean", "mode", "max", "stride"][rng.integers(4)]}
    chunks = rng.integers(1, 5, len(axes))
    image = ome.write_image(
        pyshard.MemoryStore(),
        noise(*shape, dtype="u2"),
        axes=axes,
        levels=3,
        chunks=chunks,
        shards=chunks * 2,
        **options,
    )
    frame = shape[max(len(axes) - 2, 1) :]
    for _ in range(3):
        start = int(rng.integers(image.levels[0].shape[0] + 1)) if rng.random() < 0.5 else None
        with image.stream(start) as stream:
            for _ in range(rng.integers(1, 8)):
                stream.write(rng.integers(1, 999, (rng.integers(1, 9), *frame)))
                if rng.random() < 0.3:
                    stream.flush()
                    assert_as_built(image, **options)
        assert_as_built(image, **options)


def test_the_levels_are_made_without_decoding_a_chunk(path):
    image = ome.create_image(path, (0, 65, 67), "u2", axes="zyx", levels=3, chunks=(4, 16, 16))
    with image.stream() as stream:
        for plane in noise(37, 65, 67, dtype="u2"):
            stream.write(plane)
    assert [level.shape for level in image.levels] == [(37, 65, 67), (19, 33, 34), (10, 17, 17)]
    assert image.store.stats.chunks_decoded == 0
    assert_as_built(ome.open(path))


def test_the_next_stream_catches_up_the_levels_of_a_killed_one(path, rng):
    ome.create_image(path, (0, 33, 35), "u2", axes="zyx", levels=3, chunks=(3, 16, 16))
    script = """if True:
        import sys, numpy, pyshard.ome
        rng = numpy.random.default_rng()
        with pyshard.ome.open(sys.argv[1], "r+").stream() as out:
            print(flush=True)
            while True:
                out.write(rng.integers(999, size=(rng.integers(1, 8), 33, 35)))
                out.flush()
    """
    for _ in range(5):
        with subprocess.Popen(
            [sys.executable, "-c", script, path], stdout=subprocess.PIPE
        ) as child:
            child.stdout.readline()
            time.sleep(rng.uniform(0.05, 0.2))
            child.kill()
        image = ome.open(path, "r+")
        image.stream().close()
        assert_as_built(image, factors=2)
    assert image.levels[0].shape[0] > 0


def test_levels_that_a_stream_cannot_compute_are_refused(path):
    image = ome.write_image(path, noise(4, 9, 9, dtype="u2"), axes="zyx", levels=2)
    image.levels[1].resize((2, 4, 4))
    with pytest.raises(pyshard.UnsupportedError, match="/1: a stream cannot compute"):
        image.stream()
    with pytest.raises(pyshard.ReadOnlyError):
        ome.open(path).stream()
    image.levels[0].stream().close()


@pytest.mark.parametrize("axes", ["tyx", "zyx"])
@pytest.mark.parametrize("layout", [{}, {"chunks": (1, 8, 8), "shards": (20, 16, 16)}], ids=str)
@pytest.mark.parametrize("is_built_later", [False, True])
def test_lower_levels_grow_into_shards_as_deep_as_the_first(axes, layout, is_built_later):
    store, count = pyshard.MemoryStore(), 1 if is_built_later else 3
    image = ome.create_image(store, (0, 16, 16), "u2", axes=axes, levels=count, **layout)
    for length in (3, 37):
        with image.stream() as stream:
            stream.write(noise(length, 16, 16, dtype="u2"))
        if is_built_later and length == 3:
            image.build_pyramid(3, factors=2)
    assert len({level.shards[0] for level in image.levels}) == 1
    files = [len(list(level.store.walk())) for level in image.levels]
    assert max(files) == files[0] <= 3
    assert_as_built(image, factors=2)
