"""The codec cast_value, which stores numbers in another type with a chosen rounding."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from pyshard.format.codecs.arithmetic import elementwise_step
from pyshard.format.codecs.steps import Items, Step
from pyshard.format.documents import Document, field
from pyshard.format.types import dtypes, fill, small_types


def _half_away(values: np.ndarray) -> np.ndarray:
    whole = np.trunc(values)
    return np.asarray(whole + np.trunc(2 * (values - whole)))


_ROUNDINGS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "nearest-even": np.rint,
    "towards-zero": np.trunc,
    "towards-positive": np.ceil,
    "towards-negative": np.floor,
    "nearest-away": _half_away,
}


def _widened(values: np.ndarray) -> np.ndarray:
    """Returns the same values in a type of 64 bits."""
    return values.astype(f"{small_types.kind(values.dtype)}8", copy=False)


def _holds_all(target: np.dtype, source: np.dtype) -> bool:
    """Whether no value is lost. `can_cast` alone also allows 64-bit integers to become floats."""
    if small_types.is_small(source) or small_types.is_small(target):
        return False
    return np.can_cast(source, target) and target.itemsize > source.itemsize


def _as_floats(integers: np.ndarray, precision: int, rounding: str) -> np.ndarray:
    """Rounded to `precision` bits at once, since a detour through float64 would round twice."""
    sizes = np.abs(integers).astype("u8")
    length = np.frexp((sizes >> 11).astype("f8"))[1] + 11
    dropped = np.where(sizes >> 53 != 0, length - precision, 0).astype("u8")
    kept, unit = sizes >> dropped, np.ones_like(sizes) << dropped
    odd = kept & 1
    # Only the last kept bit and the rest's place among the halves decide the rounding.
    rest, half = sizes & (unit - 1), unit >> 1
    fraction = np.select([rest == 0, rest < half, rest == half], [0, 0.25, 0.5], 0.75)
    signs = np.where(integers < 0, -1.0, 1.0)
    rounded = signs * (kept - odd) + _ROUNDINGS[rounding](signs * (odd + fraction))
    return np.asarray(np.ldexp(rounded, dropped.astype("i4")))


class _Cast(NamedTuple):
    """One direction of the codec."""

    target: np.dtype
    rounding: str
    out_of_range: str | None
    mapped: list[tuple[np.ndarray, np.ndarray]]

    def apply(self, values: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            is_exact = _holds_all(self.target, values.dtype)
            wide = values if is_exact else _widened(values)
            masks = [
                np.isnan(wide) if np.isnan(key) else wide == key
                for key in (_widened(key) for key, _ in self.mapped)
            ]
            if is_exact:
                result = values.astype(self.target)
            else:
                if masks:
                    wide = np.where(np.any(masks, axis=0), 1, wide)  # every type has a 1
                is_float = small_types.kind(self.target) == "f"
                result = self._to_floats(wide) if is_float else self._to_integers(wide)
        for mask, (_, value) in reversed(list(zip(masks, self.mapped, strict=True))):
            result[mask] = value  # the first of equal keys wins
        return result

    def _refuse(self, values: np.ndarray, where: np.ndarray) -> None:
        if where.any():
            raise ValueError(f"the value {values[where][0]} does not fit {self.target}")

    def _to_integers(self, wide: np.ndarray) -> np.ndarray:
        limits = small_types.limits(self.target)
        low, high = int(limits.min), int(limits.max)
        plain = np.dtype(f"{small_types.kind(self.target)}{self.target.itemsize}")
        if wide.dtype.kind == "f":
            self._refuse(wide, ~np.isfinite(wide))
            wide = _ROUNDINGS[self.rounding](wide)
        below, above = wide < low, wide >= high + 1  # a power of two, which a float holds
        if self.out_of_range is None:
            self._refuse(wide, below | above)
        elif self.out_of_range == "wrap" and wide.dtype.kind == "f":
            sizes = np.fmod(np.abs(wide), 2.0**64).astype("u8")
            wide = np.where(wide < 0, -sizes, sizes)
        result = wide.astype(plain)
        if self.out_of_range == "clamp":
            result[below], result[above] = low, high
        return result.astype(self.target, copy=False)  # a small type keeps the low bits

    def _to_floats(self, wide: np.ndarray) -> np.ndarray:
        limits = small_types.limits(self.target)
        low, high = float(limits.min), float(limits.max)
        if wide.dtype.kind != "f":
            is_exact = int(wide.min()) > -(2**53) and int(wide.max()) < 2**53
            precision = limits.nmant + 1
            wide = wide.astype("f8") if is_exact else _as_floats(wide, precision, self.rounding)
        # The exponent of the distance between the target's values around each one.
        spacing = np.maximum(np.frexp(wide)[1] - 1, limits.minexp) - limits.nmant
        is_finite = np.isfinite(wide)
        steps = np.ldexp(wide, -spacing)
        steps = np.where((steps == 0) & (wide != 0), np.copysign(0.25, wide), steps)
        rounded = np.copysign(np.ldexp(_ROUNDINGS[self.rounding](steps), spacing), wide)
        rounded = np.where(is_finite, rounded, wide)
        special = np.array([np.nan, np.inf]).astype(self.target).astype("f8")
        has_nan, has_infinity = np.isnan(special[0]), np.isinf(special[1])
        self._refuse(wide, (np.isnan(wide) & ~has_nan) | (np.isinf(wide) & ~has_infinity))
        outside = is_finite & ((rounded < low) | (rounded > high))
        if self.out_of_range != "clamp":
            self._refuse(wide, outside)
        ends = np.copysign(np.inf, rounded) if has_infinity else np.clip(rounded, low, high)
        return np.where(outside, ends, rounded).astype(self.target)


def _pairs(config: Document, direction: str, source: np.dtype, target: np.dtype) -> list[Any]:
    pairs = field(field(config, "scalar_map", dict, {}), direction, list | tuple, [])
    if not all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in pairs):
        raise ValueError(f"'scalar_map' must hold pairs of values, not {pairs!r:.100}")
    return [
        (fill.from_json(key, source, "scalar_map"), fill.from_json(value, target, "scalar_map"))
        for key, value in pairs
    ]


def cast_value(config: Document, items: Items) -> Step:
    source, target = items.dtype, dtypes.from_v3(field(config, "data_type", str | dict))
    if any(small_types.kind(each) not in "iuf" for each in (source, target)):
        raise ValueError(f"the codec 'cast_value' needs real numbers, not {source} and {target}")
    rounding = field(config, "rounding", str, "nearest-even")
    if rounding not in _ROUNDINGS:
        raise ValueError(f"'rounding' must be one of {list(_ROUNDINGS)}, not {rounding!r:.100}")
    rule = field(config, "out_of_range", str, None)
    if rule not in (None, "clamp", "wrap") or (rule == "wrap" and small_types.kind(target) == "f"):
        raise ValueError(f"'out_of_range' must be clamp, or wrap for integers, not {rule!r:.100}")
    encode = _Cast(target, rounding, rule, _pairs(config, "encode", source, target))
    decode = _Cast(source, rounding, rule, _pairs(config, "decode", target, source))
    return elementwise_step("cast_value", items, encode.apply, decode.apply)
