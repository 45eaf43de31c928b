"""Every shape of a plate of 384 wells, 2 fields and 3 levels, over a link of 20 ms a request."""

import shutil
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest
import zarr
from http_server import serve_in_process
from obstore.store import HTTPStore
from ome_files import write_image, write_plate

from pyshard import ome

ROW = "every shape of a plate, slow link"
IN_FLIGHT = 128  # pyshard's default
SHAPES = ((512, 512), (256, 256), (128, 128))
ODD = ((640, 512), (320, 256), (160, 128))


@pytest.fixture(scope="module")
def plate(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plate")
    wells = write_plate(folder, 16, 24, shapes=SHAPES)
    shutil.rmtree(folder / "R7/9/f1")
    write_image(folder / "R7/9/f1", ODD)
    expected = {f"{well}/f{n}": SHAPES for well in wells for n in (0, 1)} | {"R7/9/f1": ODD}
    with serve_in_process(folder, delay=0.02, bandwidth=100e6) as server:
        yield server, expected
    shutil.rmtree(folder)


def with_pyshard(store):
    return {row.path: row.shapes for row in ome.open(store).describe()}


def with_zarr(url):
    """One request a document, with as many in flight as pyshard has."""
    store = zarr.storage.ObjectStore(
        HTTPStore.from_url(url, client_options={"allow_http": True}), read_only=True
    )
    root = zarr.open_group(store, mode="r", zarr_format=3, use_consolidated=False)

    def shapes(path):
        well, found = root[path], {}
        for field in well.attrs["ome"]["well"]["images"]:
            image = well[field["path"]]
            datasets = image.attrs["ome"]["multiscales"][0]["datasets"]
            found[f"{path}/{field['path']}"] = tuple(image[d["path"]].shape for d in datasets)
        return found

    with zarr.config.set({"async.concurrency": IN_FLIGHT}), ThreadPoolExecutor(IN_FLIGHT) as pool:
        wells = pool.map(shapes, [well["path"] for well in root.attrs["ome"]["plate"]["wells"]])
        return {path: each for well in wells for path, each in well.items()}


@pytest.mark.parametrize(("library", "read"), [("pyshard", with_pyshard), ("zarr", with_zarr)])
def test_every_shape(measure, plate, library, read):
    server, expected = plate
    before = server.totals()[0]
    assert measure(ROW, library, lambda: read(server.url), target=2, rounds=3) == expected
    measure.note(f"{(server.totals()[0] - before) // 4} requests")


@pytest.fixture(scope="module")
def two_sizes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plates")
    for rows in (16, 160):
        write_plate(folder / str(rows), rows, 24, shapes=SHAPES)
    with serve_in_process(folder, delay=0.02, bandwidth=100e6) as server:
        yield {"slow link": server.url, "folder": folder}
    shutil.rmtree(folder)


@pytest.mark.turns(5)
@pytest.mark.parametrize(("library", "rows"), [("pyshard", 160), ("384, 10 times", 16)])
@pytest.mark.parametrize("place", ["slow link", "folder"])
def test_growth(measure, two_sizes, place, library, rows):
    """Ten times the wells must take no more than ten times the time and memory."""
    store = f"{two_sizes[place]}/{rows}"

    def run():
        return sum(len(with_pyshard(store)) for _ in range(160 // rows))

    with_pyshard(f"{two_sizes[place]}/16")
    row = f"scaling: every shape of 3,840 wells, {place}"
    assert measure(row, library, run, target=1, rounds=1, warmup=0) == 160 * 48


@pytest.mark.parametrize("place", ["slow link", "folder"])
def test_growth_of_memory(measure, two_sizes, place):
    def peak(rows):
        tracemalloc.start()
        try:
            with_pyshard(f"{two_sizes[place]}/{rows}")
            return tracemalloc.get_traced_memory()[1] / 1e6
        finally:
            tracemalloc.stop()

    row = f"memory for every shape, {place}"
    small, large = measure(row, "(traced)", lambda: (peak(16), peak(160)), rounds=1, warmup=0)
    measure.note(f"{small:.1f} MB for 384 wells, {large:.1f} MB for 3,840")
    assert large <= 10 * small
