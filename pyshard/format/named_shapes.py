"""Chunk and shard shapes that are given by dimension name, as in {"time": -1, "lat": 16}."""

import math
import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from pyshard.format import shapes
from pyshard.format.boxes import Shape

WHOLE = -1  # the length of the axis

Names = Sequence[str | None]


def checked(value: Mapping[Any, Any], what: str) -> dict[str, int]:
    lengths = {}
    for name, length in value.items():
        if not isinstance(name, str) or not hasattr(length, "__index__"):
            raise TypeError(f"{what} must map names to integers, not {name!r} to {length!r}")
        lengths[name] = operator.index(length)
        if lengths[name] < 1 and lengths[name] != WHOLE:
            raise ValueError(f"{what} along {name!r} must be at least 1, or -1, not {length}")
    return lengths


def check_known(lengths: Mapping[str, int], what: str, names: Iterable[str | None]) -> None:
    known = sorted(set(filter(None, names)))
    for name in lengths:
        if name not in known:
            others = f"there are {', '.join(map(repr, known))}" if known else "none has a name"
            raise ValueError(f"{what} names the dimension {name!r}, which is unknown: {others}")


def by_axis(lengths: Mapping[str, int], names: Names, others: Shape) -> Shape:
    """`others` has the lengths for the axes that are not named."""
    names = names or [None] * len(others)
    return tuple(lengths.get(name or "", n) for name, n in zip(names, others, strict=True))


def for_new_array(
    shape: Shape, item_size: int, names: Names, chunks: Any, shards: Any
) -> tuple[Any, Any]:
    """Turns mappings into shapes. Along the other axes, chunks are chosen automatically, and a
    shard is one chunk long."""
    if names and len(names) != len(shape):
        raise ValueError(f"dimension_names {names} must have {len(shape)} entries, like the shape")
    ones = (1,) * len(shape)

    def named(value: Mapping[Any, Any], what: str, others: Shape) -> Shape:
        check_known(lengths := checked(value, what), what, names)
        return by_axis(lengths, names, others)

    if isinstance(chunks, Mapping):
        unit, _ = shapes.choose(shape, item_size, named(chunks, "chunks", ones), None)
        limits = named(dict.fromkeys(chunks, 1), "chunks", shape)
        grown = shapes.grow(ones, limits, shapes.CHUNK_BYTES // (math.prod(unit) * item_size))
        if shards is not None and not isinstance(shards, str):
            outer = named(shards, "shards", grown) if isinstance(shards, Mapping) else shards
            outer = shapes.as_shape(outer, "shards", WHOLE, len(shape))
            grown = tuple(map(_dividing, outer, grown))
        chunks = named(chunks, "chunks", grown)
    if isinstance(shards, Mapping):
        shards = named(shards, "shards", shapes.choose(shape, item_size, chunks, None)[0])
    return chunks, shards


def _dividing(shard: int, wanted: int) -> int:
    """The longest chunk, up to what is wanted, that fits a shard's length."""
    return next(n for n in range(wanted, 0, -1) if shard == WHOLE or shard % n == 0)
