"""A dataset's attributes as JSON that every reader takes, and that xarray reads back."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from pyshard.conversion import conventions
from pyshard.datasets.coding import MISSING
from pyshard.format.documents import Document
from pyshard.format.metadata.xarray_conventions import FILL


def _plain(value: Any, others: list[object]) -> Any:
    """What JSON has no type for becomes text, and is added to `others`."""
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind not in "Mm":
        value = value.astype(float).tolist() if value.dtype.kind == "f" else value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _plain(each, others) for key, each in value.items()}
    if isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim):
        return [_plain(each, others) for each in value]
    if isinstance(value, str | int | float | None):
        return value
    others.append(value)
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)


def as_json(given: Mapping[str, Any], dtype: np.dtype | None = None) -> tuple[Document, list[str]]:
    """Also returns notes on what changes. `dtype` is a variable's."""
    attributes, changed, notes = {}, set(), []
    for name, value in given.items():
        others: list[object] = []
        attributes[str(name)] = _plain(value, others)
        if others and name != FILL:
            changed.add(str(name))
    if dtype is not None and dtype.kind in "biufc":
        notes += conventions.keep_masks(dtype, attributes)
    elif dtype is not None and dtype.kind == "T" and FILL in attributes:
        attributes[MISSING] = attributes.pop(FILL)  # xarray fails to read the other for strings
    strict = conventions.strict_json(attributes)
    changed.update(name for name, value in attributes.items() if strict.get(name) != value)
    if changed:
        names = ", ".join(map(repr, sorted(changed)))
        notes.append(f"its attributes {names} are stored as text, since JSON cannot hold them")
    return strict, notes
