"""Values arrive as they were given, or are refused."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from tensors import Tensor

from pyshard.format.types.dtypes import BYTES, STRING
from pyshard.format.types.values import exact_piece, exact_values, numpy_dtype

F8, I4 = np.dtype("f8"), np.dtype("i4")
MASKED = np.ma.masked_equal([1, -9, 3], -9)


def test_the_type_of_a_tensor_is_found():
    assert numpy_dtype(Tensor(np.ones((2, 3), "u2"))) == "u2"
    assert numpy_dtype(Tensor(np.float32(1))) == "f4"
    assert numpy_dtype(da.ones(3, dtype="i1")) == "i1"


@pytest.mark.parametrize(
    "wrap", [lambda m: m, lambda m: [[m]], list, lambda m: da.from_array(m, 2, asarray=False)]
)
def test_a_mask_becomes_a_fill_value_that_marks_it(wrap):
    found = exact_values(wrap(MASKED), F8, np.array(np.nan))
    np.testing.assert_array_equal(found.ravel(), [1, np.nan, 3])
    for dtype, fill in (F8, np.array(0.0)), (F8, None), (None, None):
        with pytest.raises(ValueError, match="masked"):
            exact_values(wrap(MASKED), dtype, fill)


def test_a_masked_array_may_share_its_fill_value_or_mask_nothing():
    assert exact_values(MASKED, I4, np.array(-9, I4)).tolist() == [1, -9, 3]
    assert exact_values(np.ma.array([1, 2]), I4, None).tolist() == [1, 2]
    records = np.ma.array([(1, 2)], "i4,i4", mask=[(False, True)], fill_value=(7, 8))
    assert exact_values(records, records.dtype, np.array((7, 8), records.dtype))[0].item() == (1, 8)
    with pytest.raises(ValueError, match="masked"):
        exact_values(records, records.dtype, np.zeros((), records.dtype))


@pytest.mark.parametrize("dtype", [STRING, BYTES, np.dtype("U9"), np.dtype("S9")], ids=str)
@pytest.mark.parametrize("missing", [None, np.nan])
def test_a_missing_string_is_refused(dtype, missing):
    nullable = np.dtypes.StringDType(na_object=missing)
    for value in missing, [b"x", missing], np.array(["x", missing], nullable):
        with pytest.raises(ValueError, match="no string|cannot hold"):
            exact_values(value, dtype, None)


def test_a_missing_integer_of_pandas_is_refused():
    values = pd.array([1, None], "Int64")
    assert np.isnan(exact_values(values, F8, None)[1])
    with pytest.raises(ValueError, match="missing|NA"):
        exact_values(values, I4, None)


def test_strings_keep_their_ends():
    for items in [b"\1\0\0", b"\2"], ["a\0", "b"], ["a", "bc"]:
        assert exact_values(items, None, None).tolist() == items
    record = np.dtype([("n", "i4"), ("name", "U2")])
    assert exact_values([(1, "ab")], record, None).tolist() == [(1, "ab")]
    for value, dtype in [
        ("abc", "U2"),
        (np.array([b"abc"]), "S2"),
        (np.array([123]), "U2"),
        (np.array(["abc"], STRING), "U2"),
        ([(1, "abc")], record),
    ]:
        with pytest.raises(ValueError, match="length 3 does not fit"):
            exact_values(value, np.dtype(dtype), None)


def test_a_piece_of_another_type_than_declared_must_lose_nothing():
    assert exact_piece(np.array([1.0, 2.0]), (2,), I4, I4, None).tolist() == [1, 2]
    assert exact_piece(np.array([1.5]), (1,), F8, I4, None).tolist() == [1]  # as was asked for
    assert np.isnan(exact_piece(np.array([np.nan], "f4"), (1,), F8, F8, None)[0])
    for piece in [1.5], [np.nan], [2**40], [1j], np.array([2**32 - 1], "u4"):
        with pytest.raises(ValueError, match="declares the type int32"):
            exact_piece(np.array(piece), (1,), I4, I4, None)
    with pytest.raises(ValueError, match="gave shape"):
        exact_piece(np.ones(1), (2,), F8, F8, None)
