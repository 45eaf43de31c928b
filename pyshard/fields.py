"""Keys that name fields of a structured type, as in a["x"], a["x", 2:5] and a[["x", "y"]]."""

from typing import Any, NamedTuple

import numpy as np

from pyshard.format import selections
from pyshard.format.boxes import Shape
from pyshard.format.types.values import exact_values


def _is_name(part: Any) -> bool:
    if isinstance(part, list):
        return bool(part) and all(isinstance(each, str) for each in part)
    return isinstance(part, str)


def split(key: Any) -> tuple[Any, Any]:
    """The rest of the key, and a name, a list of names or None."""
    parts = key if isinstance(key, tuple) else (key,)
    names = [part for part in parts if _is_name(part)]
    if not names:
        return key, None
    rest = tuple(part for part in parts if not _is_name(part))
    return rest or ..., names[0] if len(names) == 1 else np.hstack(names).tolist()


def _checked(names: Any, dtype: np.dtype) -> Any:
    if not len(names):
        raise IndexError("no field is named")
    for name in [names] if isinstance(names, str) else names:
        if name not in (dtype.names or ()):
            raise IndexError(f"the data type {dtype} has no field {name!r}")
    return names if isinstance(names, str) else list(names)


def read(indexer: Any, key: Any, names: Any, dtype: np.dtype) -> Any:
    names = _checked(names, dtype)
    chosen = indexer[key][names]
    if isinstance(names, str):
        return chosen.copy() if isinstance(chosen, np.ndarray) else chosen
    return chosen.astype([(name, dtype[name]) for name in names])  # without the others' room


class FieldValues(NamedTuple):
    """What is assigned to some fields. libshard merges it with the others as it updates a shard."""

    names: Any
    value: Any

    def as_records(self, fill: np.ndarray, shape: Shape) -> np.ndarray:
        """Cast and broadcast. The result has the item size of `fill`, and only the named fields."""
        dtype = fill.dtype
        names = _checked(self.names, dtype)
        given = dtype[names] if isinstance(names, str) else np.dtype([(n, dtype[n]) for n in names])
        own_fill = read(fill.reshape(1), ..., names, dtype)[0, ...]
        values = exact_values(self.value, given.base, own_fill)
        values = selections.fit_value(values, given.base, shape + given.shape)
        distinct = values[(*(slice(None if s else 1) for s in values.strides[: len(shape)]), ...)]
        records = np.zeros(distinct.shape[: len(shape)], dtype)
        records[names] = distinct
        return np.broadcast_to(records[[names] if isinstance(names, str) else names], shape)
