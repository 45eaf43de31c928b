"""The values that users hand over, as NumPy arrays. Every way to write goes through here.

Numbers are cast as NumPy's assignment casts them. What NumPy would drop in silence is kept or
refused: a mask, a missing string, the end of a long string, and zeros at the end of bytes.
"""

import numbers
from collections.abc import Iterator
from typing import Any

import numpy as np

from pyshard.format.boxes import Shape
from pyshard.format.selections import without_repeats
from pyshard.format.types import dtypes, small_types

_PLAIN = {bool, int, float, complex, str, bytes, type(None)}
_MAX_DIMENSIONS = 64  # NumPy's

Casts = tuple[np.dtype, ...]


def is_sliceable(value: object) -> bool:
    return all(hasattr(value, name) for name in ("shape", "dtype", "__getitem__"))


def numpy_dtype(source: Any) -> np.dtype:
    """The type of an array of any library. One that NumPy does not know, such as a tensor's, is
    found by converting one item."""
    declared = getattr(source.dtype, "numpy_dtype", source.dtype)  # tensorstore has its own
    try:
        return np.dtype(declared)
    except (TypeError, ValueError):
        return np.asarray(source[(slice(0, 1),) * len(source.shape)]).dtype


def exact_values(value: Any, dtype: np.dtype | None, fill: np.ndarray | None) -> np.ndarray:
    """`value` as a plain array of `dtype`, or with None of the type that holds it. The result may
    share its memory.

    `fill` is the fill value of the array that it is for. Masked items become that, if it marks
    them as missing: it must be NaN, NaT, or the masked array's own `fill_value`.
    """
    if type(value) is np.ndarray and dtype is not None and value.dtype == dtype != dtypes.BYTES:
        return value
    if type(value) not in _PLAIN:
        value = _unmasked(value, dtype, fill, 0)
    if dtype is None:
        return _inferred(value)
    if isinstance(value, np.ndarray) and 0 in value.strides:
        return np.broadcast_to(_cast(without_repeats(value), dtype), value.shape)
    return _cast(value, dtype)


def exact_piece(
    piece: Any, shape: Shape, declared: np.dtype, dtype: np.dtype, fill: np.ndarray | None
) -> np.ndarray:
    """`exact_values` for what a lazy source yields for a slice of this shape. Nobody asked for a
    cast from another type than the source has declared, so such a cast must change no value. Only
    a type of floats that is not the declared one has been chosen, and may round other floats."""
    piece = _loaded(piece)
    if piece.shape != shape:  # assigning it could broadcast
        raise ValueError(f"data gave shape {piece.shape} for a slice of shape {shape}")
    declared = dtypes.native(declared)
    may_round = piece.dtype.kind == dtype.kind == "f" and dtypes.native(dtype) != declared
    if dtypes.native(piece.dtype) == declared or dtype.kind in "USTO" or may_round:
        return exact_values(piece, dtype, fill)
    with np.errstate(all="ignore"):
        is_complex = piece.dtype.kind == "c" and small_types.kind(dtype) != "c"
        result = exact_values(piece.real if is_complex else piece, dtype, fill)
        given, back = np.asarray(piece), result.astype(piece.dtype)
        kept = ((back == given) & (result == given)) | ((back != back) & (given != given))
    if not np.all(kept | np.ma.getmaskarray(piece) if np.ma.isMaskedArray(piece) else kept):
        raise ValueError(
            f"data declares the type {declared} but gave {piece.dtype}, with values that {dtype} "
            f"cannot hold: store it as {piece.dtype}, declare its true type, or cast it with astype"
        )
    return result


def cast_in_turn(values: Any, casts: Casts) -> Any:
    """Each cast counts, since one may round what the next could have kept."""
    for dtype in casts:
        values = exact_values(values, dtype, None)
    return values


def writable_values(
    out: Any, dtype: np.dtype | None = None, shape: Shape | None = None
) -> np.ndarray:
    """Returns a user's `out` as a NumPy array that shares its memory, and checks it."""
    values = out
    if not isinstance(out, np.ndarray):
        convert: Any = np.asarray if hasattr(out, "__array__") else np.from_dlpack
        is_array = hasattr(out, "__array__") or hasattr(out, "__dlpack__")
        # What only makes copies of itself gives two that lie apart.
        values = convert(out) if is_array else None
        if values is None or (values.size and not np.may_share_memory(values, convert(out))):
            raise TypeError(f"out must be a NumPy array or a CPU tensor, not {type(out).__name__}")
    if dtype is not None and values.dtype != dtype:
        raise TypeError(f"out must be an array of {dtype}, not of {values.dtype}")
    if shape is not None and values.shape != shape:
        raise ValueError(f"out has shape {values.shape}, but the selection has {shape}")
    if not values.flags.writeable:
        raise ValueError("out is read-only")
    return values


def _loaded(value: Any) -> np.ndarray:
    """Returns a lazy array's values with their mask, which Dask's own conversion drops."""
    if hasattr(value, "__dask_graph__"):
        value = value.compute()
    elif not hasattr(value, "__array__") and is_sliceable(value):
        value = value[(slice(None),) * len(value.shape)]
    return np.asanyarray(value)


def _unmasked(value: Any, dtype: np.dtype | None, fill: np.ndarray | None, depth: int) -> Any:
    """Each array in it, of whatever library, becomes a plain one."""
    if isinstance(value, list | tuple):
        if depth > _MAX_DIMENSIONS:
            raise ValueError(f"the values are nested more than {_MAX_DIMENSIONS} deep")
        if all(kind in _PLAIN or issubclass(kind, np.generic) for kind in set(map(type, value))):
            return value
        parts = [_unmasked(each, dtype, fill, depth + 1) for each in value]
        return tuple(parts) if isinstance(value, tuple) else parts  # a tuple may be a record
    if isinstance(value, np.generic) or not (hasattr(value, "__array__") or is_sliceable(value)):
        return value
    if hasattr(value, "isna"):  # pandas refuses a missing value itself, if it is told the type
        return value
    array = _loaded(value)
    declared = getattr(value, "dtype", None)
    if dtype is not None and isinstance(declared, np.dtype) and declared != array.dtype:
        return exact_piece(array, array.shape, declared, dtype, fill)
    if type(array) is np.ndarray:
        return array
    is_masked = callable(getattr(array, "filled", None))  # astropy's are not NumPy's
    if not is_masked or not _is_any_set(mask := np.asarray(getattr(array, "mask", False))):
        return np.asarray(array)
    if dtype is None or fill is None or not _marks_missing(fill, array):
        raise ValueError(
            "the values have masked items, and Zarr stores no mask: replace them with "
            ".filled(value), or give the array NaN or the masked array's own fill_value as its "
            "fill_value"
        )
    return _filled(np.asarray(array), mask, dtype, fill)


def _is_any_set(mask: np.ndarray) -> bool:
    if mask.dtype.names:
        return any(_is_any_set(mask[name]) for name in mask.dtype.names)
    return mask.dtype.kind == "b" and bool(mask.any())


def _marks_missing(fill: np.ndarray, masked: np.ndarray) -> bool:
    if masked.dtype.names != fill.dtype.names:
        return False
    if not fill.dtype.names and np.all(fill != fill):
        return True
    own = None if masked is np.ma.masked else getattr(masked, "fill_value", None)
    return own is not None and bool(np.all(own == fill))


def _filled(data: np.ndarray, mask: np.ndarray, dtype: np.dtype, fill: np.ndarray) -> np.ndarray:
    """What lies under the mask is not even cast, since it may be anything."""
    result = np.full(data.shape, fill, dtype)
    for name in dtype.names or ():
        result[name] = _filled(data[name], mask[name], dtype[name].base, fill[name])
    if not dtype.names:
        result[~mask] = _cast(data[~mask], dtype)
    return result


def _inferred(value: Any) -> np.ndarray:
    array = np.asarray(value)
    if array.dtype.kind == "T":
        return _cast(array, dtypes.STRING)
    if array.dtype.kind not in "US" or isinstance(value, np.ndarray):
        return array
    is_text = array.dtype.kind == "U"
    items = _text_items(np.asarray(value, object), is_text)
    if any(item.endswith("\0" if is_text else b"\0") for item in items):  # a fixed size drops them
        return _cast(value, dtypes.STRING if is_text else dtypes.BYTES)
    return array


def _cast(value: Any, dtype: np.dtype) -> np.ndarray:
    if dtype.names and _has_text(dtype):
        return _records(value, dtype)
    if dtype.kind == "O":
        return _variable_bytes(value)
    if dtype.kind not in "UST":
        return np.asarray(value, dtype)
    is_text = dtype.kind != "S"
    array = value if isinstance(value, np.ndarray) else np.asarray(value, object)
    if array.dtype.kind == "O" or hasattr(array.dtype, "na_object"):
        items = list(_text_items(array.astype(object, copy=False), is_text))
        array = np.array(items, dtype if dtype.kind == "T" else dtype.kind).reshape(array.shape)
    if dtype.kind != "T" and array.size:
        whole = array if array.dtype.kind in "UST" else array.astype(dtype.kind)
        room = dtype.itemsize // (4 if is_text else 1)
        if (longest := int(np.strings.str_len(whole).max())) > room:
            raise ValueError(
                f"a string of length {longest} does not fit {dtype}: use a longer type, or "
                f"dtype={'str' if is_text else 'bytes'} for any length"
            )
    # NumPy's cast from its strings of any length ignores the byte order.
    return np.asarray(np.asarray(array, dtypes.native(dtype)), dtype)


def _text_items(objects: np.ndarray, is_text: bool) -> Iterator[Any]:
    """Strings or bytes. NumPy would spell out None, NaN and any other object."""
    for item in objects.flat:
        if isinstance(item, np.ndarray) and not item.ndim:
            item = item.item()
        if isinstance(item, bytes):
            yield item.decode() if is_text else item
        elif isinstance(item, str | numbers.Number | np.bool_) and item == item:
            yield str(item) if is_text else str(item).encode("ascii")
        else:
            raise ValueError(
                f"{item!r:.100} is no string, and Zarr's strings have no missing value: "
                "replace it, for example with an empty string"
            )


def _variable_bytes(value: Any) -> np.ndarray:
    array = np.asarray(value, object)
    for kind in set(map(type, array.flat)):
        if not issubclass(kind, bytes):
            raise ValueError(f"an array of bytes cannot hold an item of type {kind.__name__}")
    return array


def _has_text(dtype: np.dtype) -> bool:
    return dtype.kind in "US" or any(_has_text(dtype[name].base) for name in dtype.names or ())


def _with_objects_for_text(dtype: np.dtype) -> np.dtype:
    if dtype.names is None:
        return np.dtype(object) if dtype.kind in "US" else dtype
    return np.dtype(
        [(n, _with_objects_for_text(dtype[n].base), dtype[n].shape) for n in dtype.names]
    )


def _records(value: Any, dtype: np.dtype) -> np.ndarray:
    whole = np.asarray(value, _with_objects_for_text(dtype))
    result = np.empty(whole.shape, dtype)
    for name in dtype.names or ():
        result[name] = _cast(whole[name], dtype[name].base)
    return result
