"""The factors between a pyramid's levels, and where each level lies."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

from pyshard.format.boxes import Box, Shape, divided_up
from pyshard.format.shapes import as_shape
from pyshard.ome.spec import units
from pyshard.ome.spec.axes import Axis
from pyshard.ome.spec.transforms import Placement, Vector

MAX_LEVELS = 64
SMALL_ENOUGH = 256  # voxels along each axis of the last level, when no count is given
SCALE_TOLERANCE = 1e-3  # relative; writers round their numbers
OFFSET_TOLERANCE = 0.1  # voxels


def _voxel_sizes(axes: Sequence[Axis], scale: Vector) -> dict[int, float]:
    """Of the spatial axes, in one unit if all of theirs are known. Beside axes with a unit, one
    with none and a scale of 1 has no known size, and counts as the finest of them."""
    spatial = [dim for dim, axis in enumerate(axes) if axis.type == "space"]
    meters = {dim: units.METERS.get(units.spelled(axes[dim].unit) or "", 0.0) for dim in spatial}
    unknown = [dim for dim in spatial if axes[dim].unit is None and scale[dim] == 1]
    known = [dim for dim in spatial if dim not in unknown]
    if known and all(meters[dim] for dim in known):
        finest = min(abs(scale[dim]) * meters[dim] for dim in known)
        sizes = {dim: abs(scale[dim]) * meters[dim] if dim in known else finest for dim in spatial}
    else:
        sizes = {dim: abs(scale[dim]) for dim in spatial}
    return sizes if all(sizes.values()) else dict.fromkeys(sizes, 1.0)


def _towards_isotropy(shape: Shape, sizes: dict[int, float]) -> Shape:
    """Halves the finest axis, and each other that is then nearer to it than if it were left."""
    reducible = {dim: size for dim, size in sizes.items() if shape[dim] != 1}  # 0 will grow
    limit = min(reducible.values(), default=0) * math.sqrt(2)
    return tuple(2 if reducible.get(dim, math.inf) <= limit else 1 for dim in range(len(shape)))


def checked_count(levels: Any) -> int | None:
    if levels is not None and not 1 <= (levels := operator.index(levels)) <= MAX_LEVELS:
        raise ValueError(f"levels must be from 1 to {MAX_LEVELS}, not {levels}")
    return levels  # type: ignore[no-any-return]


def checked_factors(factors: Any, axes: Sequence[Axis]) -> Shape:
    """A single integer is the factor of every spatial axis."""
    if not hasattr(factors, "__len__"):
        factors = [factors if axis.type == "space" else 1 for axis in axes]
    found = as_shape(factors, "factors", 1, len(axes))
    for axis, factor in zip(axes, found, strict=True):
        if factor > 1 and axis.type != "space":
            raise ValueError(f"only spatial axes are reduced, and {axis.name!r} is none")
    if max(found, default=1) == 1:
        raise ValueError(f"factors {found} reduce nothing")
    return found


def choose_factors(
    shape: Shape,
    axes: Sequence[Axis],
    scale: Vector,
    levels: int | None,
    factors: Any = None,
    at_least: int = 1,
) -> list[Shape]:
    """The factors from each level to the next."""
    levels = checked_count(levels)
    fixed = None if factors is None else checked_factors(factors, axes)
    sizes, steps = _voxel_sizes(axes, scale), list[Shape]()
    while len(steps) + 1 < (levels or MAX_LEVELS):
        longest = max((shape[dim] for dim in sizes if not fixed or fixed[dim] > 1), default=1)
        if not levels and longest <= (1 if len(steps) + 1 < at_least else SMALL_ENOUGH):
            break
        steps.append(step := fixed or _towards_isotropy(shape, sizes))
        shape, sizes = divided_up(shape, step), {dim: sizes[dim] * step[dim] for dim in sizes}
    return steps


def shapes(first: Shape, factors: Sequence[Shape]) -> list[Shape]:
    return list(itertools.accumulate(factors, divided_up, initial=first))


def placements(first: Placement, factors: Sequence[Shape], method: str) -> list[Placement]:
    """A voxel lies at the centre of its block, except that a stride takes the block's first."""
    found = [first]
    for step in factors:
        offsets = tuple(0.0 if method == "stride" else (factor - 1) / 2 for factor in step)
        found.append(Placement(tuple(map(float, step)), offsets).then(found[-1]))
    return found


class Step(NamedTuple):
    """How a level lies on the one above it."""

    placement: Placement  # in voxels of the level above
    factors: Shape | None  # if each voxel is a block of those, and only space is reduced

    @classmethod
    def whole(cls, factors: Shape) -> Step:
        return cls(Placement(tuple(map(float, factors)), (0.0,) * len(factors)), factors)

    def covered(self, extent: Shape) -> Shape:
        """The voxels of the level, from its first, that lie on so many of the one above."""
        if self.factors:
            return divided_up(extent, self.factors)
        return tuple(axis.stop for axis in self.dependents(tuple(map(range, extent))))

    def dependents(self, box: Box) -> Box:
        """At least the voxels of the level that are made from a box of the one above."""
        if self.factors:
            pairs = zip(box, self.factors, strict=True)
            return tuple(range(axis.start // by, -(-axis.stop // by)) for axis, by in pairs)
        return tuple(
            range(
                max(math.floor((axis.start - 0.5 - offset) / ratio), 0) if axis.start else 0,
                max(math.ceil((axis.stop - 0.5 - offset + ratio / 2) / ratio), 0),
            )
            for axis, ratio, offset in zip(box, *self.placement, strict=True)
        )


def factors_from(factors: list[Shape], level: int) -> list[Shape]:
    """Those of labels that begin at a lower level, and still need as many levels as the image."""
    return factors[level:] + factors[-1:] * level


def _ratio_of_lengths(axis: Axis, long: int, short: int) -> float:
    """For a file with no scales. Time and channels that differ have grown, and were not reduced."""
    if axis.type in ("time", "channel") or not long or not short:
        return 1.0
    for factor in (1, 2, 3, 4, round(long / short) if short > 1 else 1):
        if factor and short in (long // factor, -(-long // factor)):
            return float(factor)
    return long / short if short > 1 else 1.0


def _whole_factor(axis: Axis, ratio: float, offset: float, long: int, short: int) -> int | None:
    """Writers put a voxel at the centre of its block or, leaving out translations, at its first."""
    factor = round(ratio)
    tolerance = SCALE_TOLERANCE * (10 if long == short * factor else 1)
    if factor < 1 or abs(ratio - factor) > tolerance * factor:
        return None
    is_aligned = -OFFSET_TOLERANCE <= offset <= (factor - 1) / 2 + OFFSET_TOLERANCE
    return factor if is_aligned and (factor == 1 or axis.type == "space") else None


def steps_between(
    axes: Sequence[Axis], level_shapes: Sequence[Shape], placed: Sequence[Placement | None]
) -> list[Step]:
    """From scales and translations, since other writers round, pad or grow the shapes. Those are
    used only where the file gives no scales, or the same for levels that differ in space."""
    steps = []
    for (fine, above), (coarse, own) in itertools.pairwise(zip(level_shapes, placed, strict=True)):
        relative = own.within(above) if own and above else Placement.identity(len(axes))
        if not all(1e-9 < ratio < 1e18 for ratio in relative.scale):
            raise ValueError(f"a level's scale is {relative.scale} times that of the one above")
        if not all(abs(offset) < 1e18 for offset in relative.translation):
            raise ValueError("a level lies far beyond the one above")
        is_silent = all(ratio == 1 for ratio in relative.scale) and fine[-2:] != coarse[-2:]
        if is_silent or not (own and above):
            relative = relative._replace(scale=tuple(map(_ratio_of_lengths, axes, fine, coarse)))
        factors = tuple(filter(None, map(_whole_factor, axes, *relative, fine, coarse)))
        steps.append(Step(relative, factors if len(factors) == len(axes) else None))
    return steps
