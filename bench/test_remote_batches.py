"""Many small reads at once, over loopback HTTP with 20 ms a request and 100 MB/s in all.

Nobody keeps decoded chunks, everybody keeps indexes and must notice a change, and everybody may
have 256 requests in flight.
"""

import asyncio

import keys
import numpy as np
import pytest
import tensorstore as ts
import workloads
from http_server import serve_in_process

import pyshard

LIBRARIES = ["pyshard", "tensorstore", "tensorstore batch"]
ROUNDS = 15
SIDE, TILE, TILES = 8192, 128, 200
VOLUME, ARRAYS = (256,) * 3, 8


@pytest.fixture(scope="module")
def image():
    return workloads.noise((1, SIDE, SIDE), "uint8")[0]


@pytest.fixture(scope="module")
def volumes():
    return [workloads.noise(VOLUME, "uint8", seed) for seed in range(ARRAYS)]


@pytest.fixture(scope="module")
def server(tmp_path_factory, image, volumes):
    root = tmp_path_factory.mktemp("served")
    pyshard.create_array(
        root / "image", data=image, chunks=(TILE,) * 2, shards=(2048,) * 2, compressors="zstd"
    )
    for number, data in enumerate(volumes):
        pyshard.create_array(
            root / str(number), data=data, chunks=(32,) * 3, shards=VOLUME, compressors="zstd"
        )
    with serve_in_process(root, delay=0.02, bandwidth=100e6) as running:
        yield running


def opened(library, urls):
    if library == "pyshard":
        return [pyshard.open_array(url, cache=0) for url in urls]
    context = ts.Context(
        {"cache_pool": {"total_bytes_limit": 1 << 20}, "http_request_concurrency": {"limit": 256}}
    )
    specs = ({"driver": "zarr3", "kvstore": f"{url}/"} for url in urls)
    return [ts.open(spec, context=context).result() for spec in specs]


def started(library, views):
    """tensorstore's reads. A batch lets them share requests."""
    if library == "tensorstore":
        return [view.read() for view in views]
    with ts.Batch() as batch:
        return [view.read(batch=batch) for view in views]


def timed(measure, server, row, library, read, draw, target):
    """Returns the last round's keys and results."""
    read(draw())
    before = server.totals()
    found = measure(
        row,
        library,
        lambda wanted: (wanted, read(wanted)),
        setup=lambda: ((draw(),), {}),
        rounds=ROUNDS,
        warmup=0,
        target=target,
    )
    requests, size = np.subtract(server.totals(), before) / ROUNDS
    measure.note(f"{requests:.1f} requests, {size / 1e6:.2f} MB")
    return zip(*found, strict=True)


@pytest.mark.turns(3)
@pytest.mark.parametrize("library", LIBRARIES)
def test_awaited_tiles(measure, server, image, library):
    (array,), rng = opened(library, [f"{server.url}/image"]), np.random.default_rng(1)

    def draw():
        corners = (rng.integers(0, SIDE // TILE, (TILES, 2)) * TILE).tolist()
        return [np.s_[y : y + TILE, x : x + TILE] for y, x in corners]

    async def tiles(wanted):
        if library == "pyshard":
            return await asyncio.gather(*map(array.read_async, wanted))
        return await asyncio.gather(*started(library, [array[key] for key in wanted]))

    with asyncio.Runner() as runner:
        read = lambda wanted: runner.get_loop().run_until_complete(tiles(wanted))  # noqa: E731
        row = f"slow link: {TILES} tiles of {TILE}^2, awaited together"
        for key, tile in timed(measure, server, row, library, read, draw, 1.2):
            assert np.array_equal(tile, image[key])


@pytest.mark.turns(3)
@pytest.mark.parametrize("library", LIBRARIES)
def test_crops(measure, server, volumes, library):
    arrays = opened(library, [f"{server.url}/{number}" for number in range(ARRAYS)])
    boxes = keys.boxes(VOLUME, 32)

    def draw():
        return [(number % ARRAYS, next(boxes)) for number in range(16)]

    def read(wanted):
        if library == "pyshard":
            return pyshard.read_many([arrays[number].lazy[key] for number, key in wanted])
        reads = started(library, [arrays[number][key] for number, key in wanted])
        return [each.result() for each in reads]

    row = f"slow link: 16 crops of 32^3 from {ARRAYS} arrays"
    for (number, key), crop in timed(measure, server, row, library, read, draw, 1.3):
        assert np.array_equal(crop, volumes[number][key])
