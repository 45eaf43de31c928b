"""Checks the chunk and shard shapes that users give, and picks the ones that they leave open."""

import math
import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from pyshard._native import system
from pyshard.format.boxes import Shape
from pyshard.format.grid import Edges

CHUNK_BYTES = 256 << 10  # a small read or write stays cheap, and compression is near its best
SHARD_BYTES = 256 << 20
SHARD_CHUNKS = 4096  # every append writes the index again, here 64 KiB
_UNBOUNDED = 1 << 40  # for an empty dimension, which is there to be appended to


def as_shape(value: Any, what: str, lowest: int, ndim: int | None = None) -> Shape:
    """A single integer is a shape of one dimension, or of `ndim` equal ones."""
    try:
        values = value if isinstance(value, Iterable) else [value] * (1 if ndim is None else ndim)
        shape = tuple(map(operator.index, values))
    except TypeError:
        raise TypeError(f"{what} must be a sequence of integers, not {value!r}") from None
    if ndim is not None and len(shape) != ndim:
        raise ValueError(f"{what} {shape} must have {ndim} dimensions, like the array")
    if any(length < lowest for length in shape):
        raise ValueError(f"{what} {shape} must be at least {lowest} in each dimension")
    return shape


def grow(unit: Shape, shape: Shape, most_units: int) -> Shape:
    """A multiple of `unit` that is as near a cube as the array allows.

    The last three dimensions grow first, since those ahead are mostly time and channels.
    """
    needed = [-(-(length or _UNBOUNDED) // step) for length, step in zip(shape, unit, strict=True)]
    counts = [1] * len(shape)
    while growing := [
        dim
        for dim, count in enumerate(counts)
        if count < needed[dim]
        and math.prod(counts) // count * min(2 * count, needed[dim]) <= most_units
    ]:
        dim = min(growing, key=lambda d: (d < len(shape) - 3, counts[d] * unit[d], -d))
        counts[dim] = min(2 * counts[dim], needed[dim])
    return tuple(count * step for count, step in zip(counts, unit, strict=True))


def _nearest_divisor(length: int, wanted: int) -> int:
    divisors = [d for d in range(1, min(length, 8 * wanted) + 1) if length % d == 0]
    return min([*divisors, length], key=lambda divisor: abs(math.log(divisor / wanted)))


def _is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def _with_whole_axes(value: Any, shape: Shape, unit: Any = 1) -> Any:
    """-1 or None for an axis means all of it, in whole units. An empty axis gets one unit."""
    if isinstance(value, int | np.integer):
        value = [value] * len(shape)
    if not isinstance(value, tuple | list) or len(value) != len(shape):
        return value
    units = as_shape(unit, "chunks", 1, len(shape))
    return [
        -(-max(length, 1) // step) * step if given is None or np.array_equal(given, -1) else given
        for given, length, step in zip(value, shape, units, strict=True)
    ]


def _is_listed(value: Any) -> bool:
    return isinstance(value, tuple | list) and any(np.ndim(each) for each in value)


def _axis_lengths(given: Any, extent: int, what: str) -> int | list[int | list[int]]:
    """One length if they are regular, as Dask's mostly are, or else a rectilinear grid's list."""
    lengths = as_shape(given, what, 0 if not extent else 1) or (1,)
    if not np.ndim(given) or not extent:
        return max(*lengths, 1)
    if sum(lengths) < extent:
        raise ValueError(f"{what} {lengths} add up to less than the axis's length, {extent}")
    if sum(lengths) == extent and set(lengths[:-1]) <= {lengths[0]} and lengths[-1] <= lengths[0]:
        return lengths[0]
    return Edges((length, 1) for length in lengths).to_json(extent)


def _listed_lengths(value: Any, shape: Shape, what: str) -> Any:
    if not _is_listed(value):
        return value
    if len(value) != len(shape):
        raise ValueError(f"{what} {value!r:.200} must have {len(shape)} dimensions, like the array")
    return [_axis_lengths(each, n, what) for each, n in zip(value, shape, strict=True)]


def choose_any(shape: Shape, item_size: int, chunks: Any, shards: Any) -> tuple[Any, Any]:
    """Like `choose`, but an axis of either may have a list of lengths: a rectilinear grid."""
    chunks = _listed_lengths(_with_whole_axes(chunks, shape), shape, "chunks")
    if any(isinstance(each, list) for each in (chunks if isinstance(chunks, list) else ())):
        if not (shards is None or _is_auto(shards)):
            raise ValueError("the chunks in a shard cannot differ in shape, but the shards can")
        return chunks, None
    if not _is_listed(shards):
        return choose(shape, item_size, chunks, shards)
    given = _with_whole_axes(shards, shape, 1 if _is_auto(chunks) else chunks)
    shards = _listed_lengths(given, shape, "shards")
    common = [
        math.gcd(*as_shape(each, "shards", 1)) if isinstance(listed, list) else listed
        for each, listed in zip(given, shards, strict=True)
    ]
    return choose(shape, item_size, chunks, common)[0], shards


def _room_for_shard(shape: Shape, chunks: Shape) -> Shape:
    """An empty first axis is there to be streamed to. Where each layer of a stream would copy its
    shards so far, they are one layer deep."""
    if shape[0] or not system.ALWAYS_COPIES_SHARDS:
        return shape
    leading = max(len(shape) - 2, 1)
    thick = (dim for dim in range(leading) if min(chunks[dim], shape[dim] or _UNBOUNDED) > 1)
    end = next(thick, leading - 1) + 1
    return *chunks[:end], *shape[end:]


def choose(shape: Shape, item_size: int, chunks: Any, shards: Any) -> tuple[Shape, Shape | None]:
    ndim = len(shape)
    chunks = _with_whole_axes(chunks, shape)
    shards = _with_whole_axes(shards, shape, 1 if _is_auto(chunks) else chunks)
    fixed = None if shards is None or _is_auto(shards) else as_shape(shards, "shards", 1, ndim)
    if _is_auto(chunks):
        inner = grow((1,) * ndim, fixed or shape, CHUNK_BYTES // item_size)
        inner = tuple(map(_nearest_divisor, fixed, inner)) if fixed else inner
    else:
        inner = as_shape(chunks, "chunks", 1, ndim)
    if shards is None or not ndim:
        return inner, None
    if fixed is None:
        most_chunks = min(SHARD_BYTES // (math.prod(inner) * item_size), SHARD_CHUNKS)
        return inner, grow(inner, _room_for_shard(shape, inner), most_chunks)
    if any(map(operator.mod, fixed, inner)):
        larger = tuple(
            -(-shard // chunk) * chunk for shard, chunk in zip(fixed, inner, strict=True)
        )
        raise ValueError(
            f"shards {fixed} must be a multiple of chunks {inner} in each dimension: "
            f"try shards={larger}, or chunks={tuple(map(_nearest_divisor, fixed, inner))}"
        )
    return inner, fixed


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
        unit, _ = choose(shape, item_size, named(chunks, "chunks", ones), None)
        limits = named(dict.fromkeys(chunks, 1), "chunks", shape)
        grown = grow(ones, limits, CHUNK_BYTES // (math.prod(unit) * item_size))
        if shards is not None and not isinstance(shards, str):
            outer = named(shards, "shards", grown) if isinstance(shards, Mapping) else shards
            outer = as_shape(outer, "shards", WHOLE, len(shape))
            grown = tuple(map(_dividing, outer, grown))
        chunks = named(chunks, "chunks", grown)
    if isinstance(shards, Mapping):
        shards = named(shards, "shards", choose(shape, item_size, chunks, None)[0])
    return chunks, shards


def _dividing(shard: int, wanted: int) -> int:
    """The longest chunk, up to what is wanted, that fits a shard's length."""
    return next(n for n in range(wanted, 0, -1) if shard == WHOLE or shard % n == 0)
