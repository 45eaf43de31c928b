"""Boxes of an array, and the grids that cut them."""

import bisect
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

Shape = tuple[int, ...]
Box = tuple[range, ...]


def whole(shape: Shape) -> Box:
    return tuple(map(range, shape))


def picked(region: Any, shape: Shape) -> Box:
    """What `array[region]` would select along each axis, in ascending order."""
    parts = list(region) if isinstance(region, tuple | list) else [region]
    ellipses = [at for at, part in enumerate(parts) if part is ...]
    spare = len(shape) - len(parts) + len(ellipses)
    if spare < 0 or len(ellipses) > 1:
        raise IndexError(f"region {region!r} does not fit {len(shape)} dimensions")
    at = ellipses[0] if ellipses else len(parts)
    parts[at : at + 1] = [slice(None)] * spare
    box = []
    for part, length in zip(parts, shape, strict=True):
        if isinstance(part, slice):
            chosen = range(length)[part]
            box.append(chosen if chosen.step > 0 else chosen[::-1])
        elif type(part) is bool or not hasattr(part, "__index__") or getattr(part, "shape", None):
            raise TypeError(f"region takes slices and integers, not {part!r:.200}")
        elif -length <= (index := operator.index(part)) < length:
            box.append(range(index % length, index % length + 1))
        else:
            raise IndexError(f"index {index} of region is out of bounds for length {length}")
    return tuple(box)


def around(region: Any, shape: Shape) -> Box:
    """The smallest box around what `array[region]` would select."""
    return tuple(
        range(axis[0], axis[-1] + 1) if axis else range(0) for axis in picked(region, shape)
    )


def shape_of(box: Box) -> Shape:
    return tuple(map(len, box))


def size_of(box: Box) -> int:
    return math.prod(map(len, box))


def divided_up(shape: Sequence[int], by: Sequence[int]) -> Shape:
    return tuple(-(-length // step) for length, step in zip(shape, by, strict=True))


def key_of(box: Box, within: Box | None = None) -> tuple:
    """The index of a box in the array, or in a buffer that holds `within`. It gives a view."""
    starts = [axis.start for axis in within] if within else [0] * len(box)
    return *(slice(a.start - s, a.stop - s, a.step) for a, s in zip(box, starts, strict=True)), ...


def cells_of(box: Box, cell: Sequence[int]) -> Box:
    """The cells of a grid that a box touches. The box is not empty."""
    return tuple(range(a.start // n, -(-a.stop // n)) for a, n in zip(box, cell, strict=True))


def aligned(box: Box, cell: Shape, corner: Sequence[int] | None = None) -> Box:
    """The whole cells around a box, of a grid that starts at `corner`, by default the array's."""
    return tuple(
        range(axis.start - (axis.start - at) % n, axis.stop + (at - axis.stop) % n)
        for axis, n, at in zip(box, cell, corner or [0] * len(box), strict=True)
    )


def overlap(a: Box, b: Box) -> Box:
    return tuple(
        range(max(x.start, y.start), min(x.stop, y.stop)) for x, y in zip(a, b, strict=True)
    )


def holds(outer: Box, inner: Box) -> bool:
    return all(a.start <= b.start and b.stop <= a.stop for a, b in zip(outer, inner, strict=True))


def places_in(ordered: Sequence[int], span: range) -> slice:
    """Where a sequence has the items that lie in a span. It ascends, unless it is a range."""
    if isinstance(ordered, range) and ordered.step < 0:
        places = places_in(ordered[::-1], span)
        return slice(len(ordered) - places.stop, len(ordered) - places.start)
    return slice(*(bisect.bisect_left(ordered, at) for at in (span.start, span.stop)))


def items_in(ascending: Sequence[int], span: range) -> Sequence[int]:
    return ascending[places_in(ascending, span)]


def cell_box(position: Sequence[int], cell: Shape) -> Box:
    return tuple(range(p * n, (p + 1) * n) for p, n in zip(position, cell, strict=True))


def positions(cells: Box) -> Iterator[Shape]:
    """Like itertools.product, which would hold every coordinate of a long axis."""
    if all(len(axis) <= 4096 for axis in cells):
        return itertools.product(*cells)
    return ((first, *rest) for first in cells[0] for rest in positions(cells[1:]))


def cut(box: Box, cell: Shape, order: Sequence[int] | None = None) -> Iterator[Box]:
    """The parts of a box in a grid that starts at its corner. `order` is slowest first."""
    order = range(len(box)) if order is None else order
    for starts in positions(tuple(box[dim][:: cell[dim]] for dim in order)):
        part = list(box)
        for dim, start in zip(order, starts, strict=True):
            part[dim] = range(start, min(start + cell[dim], box[dim].stop))
        yield tuple(part)


def cut_on_grid(box: Box, cell: Shape) -> Iterator[Box]:
    """The parts of a box in a grid that starts at the array's corner."""
    return (overlap(box, cell_box(each, cell)) for each in positions(cells_of(box, cell)))


def with_axis(box: Box, dim: int, axis: range) -> Box:
    return *box[:dim], axis, *box[dim + 1 :]


def split(box: Box, dim: int, at: int) -> list[Box]:
    parts = range(box[dim].start, at), range(at, box[dim].stop)
    return [with_axis(box, dim, part) for part in parts]


def halves(box: Box, cell: Shape, dims: Iterable[int] | None = None) -> list[Box]:
    """Two parts of a box, cut along a grid that starts at the array's corner, across the first of
    `dims` where it has several cells. There are none if it has no such."""
    cells = cells_of(box, cell)
    for dim in range(len(box)) if dims is None else dims:
        if len(cells[dim]) > 1:
            return split(box, dim, cells[dim][len(cells[dim]) // 2] * cell[dim])
    return []


def trimmed(box: Box, cell: Shape, is_empty: Callable[[Box], bool], enough: int) -> Box:
    """Takes empty halves off a box, until it has no more items than `enough`."""
    for dim in range(len(box)):
        while size_of(box) > enough and (parts := halves(box, cell, [dim])):
            if not is_empty(parts[0]):
                parts.reverse()
                if not is_empty(parts[0]):
                    break
            box = parts[1]
    return box


def offset_in(part: Box, box: Box) -> int:
    """The items ahead of a part, if the parts that any grid cuts a box into lie end to end."""
    return sum(
        (part[dim].start - box[dim].start) * size_of(part[:dim]) * size_of(box[dim + 1 :])
        for dim in range(len(box))
    )


def slab(
    unit: Shape, shape: Shape, most_items: int, order: Sequence[int], step: Shape | None = None
) -> Shape:
    """A multiple of `unit` whose repeats pass through the units of `shape` in `order`.

    Where there is room, its thickness is also a multiple of `step`.
    """
    result = list(unit)
    for dim in reversed(order):
        needed = -(-shape[dim] // unit[dim])
        count = max(most_items // math.prod(result), 1)
        result[dim] *= min(count, needed)
        if count < needed:
            multiple = math.lcm(unit[dim], step[dim] if step else 1)
            result[dim] = result[dim] // multiple * multiple or result[dim]
            break
    return tuple(result)
