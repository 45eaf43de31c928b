"""Keys that name fields of a structured type, as in a["x"], a["x", 2:5] and a[["x", "y"]]."""

from typing import Any

import numpy as np

from pyshard.stores import Location

FIELD_LOCK = ".pyshard-fields"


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


def write(indexer: Any, key: Any, names: Any, value: Any, dtype: np.dtype, store: Location) -> None:
    """Records are stored whole, so the other fields are read first. Where the store has locks,
    writers of fields take turns."""
    names = _checked(names, dtype)

    def update() -> None:
        records = np.array(indexer[key])
        records[names] = value
        indexer[key] = records

    if lock := store.lock(FIELD_LOCK):
        lock.run(update)
    else:
        update()
