"""What would be silently wrong, or unreadable to others, is an error."""

import inspect
import zipfile

import numpy as np
import pytest
from failures import noise
from peers import assert_peers_read

import pyshard
from pyshard import ome

NOT_UTF8 = b"caf\xe9.tif".decode(errors="surrogateescape")


@pytest.mark.parametrize(
    "value", [NOT_UTF8, {NOT_UTF8: 1}, [[NOT_UTF8]], 10**400, np.float32("inf")], ids=ascii
)
def test_json_that_others_cannot_open_is_refused(path, value):
    array = pyshard.create_array(
        path, data=noise(4), attributes={"emoji": "\U0001f52c", "big": 2**80}
    )
    with pytest.raises(ValueError, match="strict JSON"):
        array.attrs["source"] = value
    with pytest.raises(ValueError, match="strict JSON"):
        pyshard.create_group(path, attributes={"source": value}, overwrite=True)
    assert_peers_read(path, noise(4))


@pytest.mark.parametrize(
    "option", [{"dimension_names": [NOT_UTF8]}, {"dtype": "U9", "fill_value": NOT_UTF8}], ids=ascii
)
def test_so_is_invalid_unicode_elsewhere_in_a_document(path, option):
    with pytest.raises(ValueError, match="not valid Unicode"):
        pyshard.create_array(path, **{"shape": 4, "dtype": "u1"} | option)


def test_no_flipped_bit_in_a_zips_directory_reads_as_the_fill_value(path, tmp_path):
    data = noise(8)
    pyshard.create_array(path, data=data, chunks=2, shards=4)
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for name in ("zarr.json", "c/0", "c/1"):
            archive.write(path / name, name)
    whole, refused = (tmp_path / "a.zip").read_bytes(), 0
    for bit in range(8 * whole.index(b"PK\1\2"), 8 * len(whole)):
        damaged = bytearray(whole)
        damaged[bit // 8] ^= 1 << bit % 8
        (tmp_path / "b.zip").write_bytes(damaged)
        try:
            assert np.array_equal(pyshard.open_array(tmp_path / "b.zip")[...], data), bit
        except pyshard.PyshardError:
            refused += 1
    assert refused > 300


def public_functions():
    for module in (pyshard, ome):
        for each in (getattr(module, name) for name in module.__all__):
            members = vars(each).items() if inspect.isclass(each) else [("", each)]
            yield from (f for name, f in members if inspect.isfunction(f) and name[:1] != "_")


@pytest.mark.parametrize("function", list(public_functions()), ids=lambda each: each.__qualname__)
def test_a_misspelt_keyword_names_the_function_that_was_called(function):
    with pytest.raises(TypeError, match=rf"{function.__name__}\(\) got an unexpected keyword"):
        function(*[None] * (function is pyshard.save), thredas=1)  # save takes arrays by name
