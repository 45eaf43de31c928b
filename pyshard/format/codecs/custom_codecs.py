"""The slower path: numcodecs' codecs, as custom codecs for libshard.

Selections, sharding, locking and small writes then work for them as for everything else.
"""

from collections.abc import Sequence

import numpy as np

from pyshard._native import HANDLE, CustomCodec, ItemTable
from pyshard.format.codecs.size_limits import Limit
from pyshard.format.codecs.steps import Data, Items, Step, as_bytes
from pyshard.format.model import Encoding


def of_steps(name: str, steps: Sequence[Step], limit: int) -> CustomCodec:
    def encode(data: Data) -> np.ndarray:
        for step in steps:
            data = step.encode(data)
        return as_bytes(data)

    def decode(data: Data) -> np.ndarray:
        for step in reversed(steps):
            data = step.decode(data)
        return as_bytes(data)

    return CustomCodec(name, encode, decode, limit)


def filter_codec(
    encoding: Encoding,
    items: Items,
    steps: Sequence[Step],
    table: ItemTable | None,
    zarr_format: int,
    limit: Limit,
) -> CustomCodec:
    """From a chunk's items, in its stored order, through `steps` to bytes, and back."""
    is_fortran = zarr_format == 2 and encoding.order != tuple(sorted(encoding.order))

    def to_items(raw: Data) -> np.ndarray:
        if table:
            data = table.values(as_bytes(raw).view(HANDLE).reshape(items.shape)).astype(object)
        else:
            data = items.view(raw).copy()  # some codecs work in place
        return data.T if is_fortran else data

    def from_items(data: Data) -> Data:
        return table.handles(np.asarray(data)) if table else data

    first = Step(to_items, from_items)
    name = ", ".join(each.name for each in encoding.filters) or "bytes"
    return of_steps(name, [first, *steps], limit.most)
