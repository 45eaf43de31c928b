"""How a variable's stored items stand for its values: times, packing and missing values.

xarray does the encoding and decoding. It lets a value overflow or lose digits in silence, so what
it has encoded is decoded again here, and compared.
"""

from __future__ import annotations

import contextlib
import datetime
import warnings
from collections.abc import Iterator, Mapping
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from pyshard.errors import require
from pyshard.format.metadata.xarray_conventions import FILL
from pyshard.format.types import dtypes
from pyshard.format.types.values import exact_values
from pyshard.threads import process_lock

MISSING = "missing_value"
PACKING = ("scale_factor", "add_offset")
TIME = ("units", "calendar", "dtype")
_ITEMS_AT_ONCE = 1 << 17  # each step makes a copy, often of a wider type
_FLOAT_TIME_MICROSECONDS = 10  # a float64 of days since the year 1 is no finer than this

_warnings_lock = process_lock()


class UnfitError(ValueError):
    """A value cannot be stored in a coding."""


def _xarray() -> ModuleType:
    return require("xarray", "xarray", "a variable with times, packing or missing values")


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """What xarray warns of is found by the comparison. Two threads that both hid warnings could
    leave them hidden for good."""
    with _warnings_lock, warnings.catch_warnings(action="ignore"):
        yield


def is_missing(values: np.ndarray) -> np.ndarray:
    missing = np.asarray(values != values)
    return missing | np.equal(values, np.array(None)) if values.dtype.kind == "O" else missing


def same_values(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.asarray((a == b) | (is_missing(a) & is_missing(b)))


def _is_time(attributes: Mapping[str, Any]) -> bool:
    units, kind = attributes.get("units"), attributes.get("dtype")
    is_duration = isinstance(kind, str) and kind.startswith("timedelta64")
    return isinstance(units, str) and (" since " in units or is_duration)


def inherit_time_units(attributes: Mapping[str, dict[Any, Any]]) -> None:
    """Bounds count in the units of their times. `attributes` has each variable's, by its path."""
    for path, own in attributes.items():
        group, slash, _ = path.rpartition("/")
        bounds = attributes.get(f"{group}{slash}{own.get('bounds')}")
        if bounds is not None and "bounds" in own and _is_time(own):
            bounds |= {k: own[k] for k in ("units", "calendar") if k in own and k not in bounds}


def _is_one_number(value: Any) -> bool:
    return np.size(value) == 1 and np.asarray(value).dtype.kind in "iuf"


class Coding(NamedTuple):
    dtype: np.dtype  # of the stored items
    attributes: Mapping[str, Any] = {}  # only those that change what the items mean

    @classmethod
    def of(cls, dtype: np.dtype, attributes: Mapping[str, Any]) -> Coding:
        """Picks from a variable's attributes, or from xarray's `encoding`."""
        names = [] if dtype.kind in "VMm" else [FILL, MISSING]
        if dtype.kind in "iuf":
            factors = [name for name in PACKING if _is_one_number(attributes.get(name))]
            names += [*factors, "_Unsigned", *(TIME if _is_time(attributes) else ())]
        picked = {name: attributes[name] for name in names if attributes.get(name) is not None}
        return cls(dtypes.native(dtype), picked)

    def without(self, *names: str) -> Coding:
        return Coding(self.dtype, {k: v for k, v in self.attributes.items() if k not in names})

    def equals(self, other: Coding) -> bool:
        ours, theirs = self.attributes, other.attributes
        if self.dtype != other.dtype or ours.keys() != theirs.keys():
            return False
        pairs = ((np.ravel(ours[name]), np.ravel(theirs[name])) for name in ours)
        return all(a.shape == b.shape and same_values(a, b).all() for a, b in pairs)

    def __str__(self) -> str:
        return ", ".join([str(self.dtype), *(f"{k} {v}" for k, v in self.attributes.items())])

    @property
    def is_time(self) -> bool:
        return "units" in self.attributes

    @property
    def is_packed(self) -> bool:
        return any(name in self.attributes for name in PACKING)

    @property
    def markers(self) -> list[Any]:
        """The items that stand for a missing value. The first is the one to store."""
        given = (self.attributes[name] for name in (FILL, MISSING) if name in self.attributes)
        return [each for listed in given for each in np.ravel(listed).tolist()]

    @property
    def is_plain(self) -> bool:
        """Whether its items are its values."""
        has_markers = any(each == each for each in self.markers)
        return not has_markers and not self.without(FILL, MISSING).attributes

    @property
    def number_type(self) -> np.dtype:
        """That of its values, or of a time's numbers."""
        return self.without(*TIME).decode(np.zeros(1, self.dtype)).dtype

    def decode(self, items: np.ndarray, like: np.dtype | None = None) -> np.ndarray:
        """Returns what xarray reads. Times get the type `like`, if it is given."""
        if self.is_plain:
            return items
        xr = _xarray()
        unit = np.datetime_data(like)[0] if like is not None and like.kind in "Mm" else "ns"
        times = xr.coders.CFDatetimeCoder(
            None if like is None else like.kind == "O", unit if unit.endswith("s") else "s"
        )
        variable = xr.Variable("item", items.reshape(-1), dict(self.attributes))
        with _quietly():
            decoded = xr.conventions.decode_cf_variable(
                "",
                variable,
                False,
                decode_times=times,
                decode_timedelta=xr.coders.CFTimedeltaCoder(),
            )
            return np.asarray(decoded.values).reshape(items.shape)

    def encode(self, values: np.ndarray, rounds: bool = False) -> np.ndarray:
        """Returns items that decode to these values, or raises UnfitError. If it `rounds`, they
        may be the nearest that the packing or a type of floats has."""
        try:
            with np.errstate(all="ignore"):
                if self.dtype.kind in "SUTO":
                    return self._text(values, rounds)
                if self.is_plain and values.dtype == self.dtype:
                    return values
                kinds = "MmO" if self.is_time else "biufc" + self.dtype.kind
                if values.dtype.kind not in kinds:
                    raise UnfitError(f"its values are of the type {values.dtype}")
                with _quietly():
                    items = self._items(values)
                fits = self._fits(values, self.decode(items, values.dtype), rounds)
        except (ValueError, TypeError, OverflowError) as error:
            raise UnfitError(f"it cannot be stored as {self}: {error}") from None
        if not fits.all():
            raise UnfitError(f"its value {values[~fits].flat[0]} cannot be stored as {self}")
        return items

    def _text(self, values: np.ndarray, rounds: bool) -> np.ndarray:
        if values.dtype.kind not in "SUTO":
            raise UnfitError(f"its values are {values.dtype}, and no text")
        objects = values[~is_missing(values)] if values.dtype.kind == "O" else ()
        if not all(isinstance(each, str | bytes) for each in objects):
            raise UnfitError("it holds objects that are no text")
        if markers := self.markers:
            values = values.astype(object)
            if not rounds and (values == markers[0]).any():
                raise UnfitError(f"{markers[0]!r} would be read as a missing value")
            values = np.where(is_missing(values), markers[0], values)
        return exact_values(values, self.dtype, None)

    def _items(self, values: np.ndarray) -> np.ndarray:
        if self.is_plain:
            return values.astype(self.dtype)
        # xarray takes only one marker, and gets _Unsigned right only beside one.
        encoding = dict(self.without(FILL, MISSING, "_Unsigned", "dtype").attributes)
        kind = {"true": "u", "false": "i"}.get(self.attributes.get("_Unsigned", ""))
        is_other_sign = kind is not None and self.dtype.kind in "iu"
        dtype = np.dtype(f"{kind}{self.dtype.itemsize}") if is_other_sign else self.dtype
        if markers := [each for each in self.markers if each == each]:
            encoding[FILL] = np.array(markers[0]).astype(dtype)[()]
        flat, xr = values.reshape(-1), _xarray()
        if self.is_packed and not self.is_time:
            flat = flat.astype(np.float64)
        variable = xr.Variable("item", flat, encoding=encoding | {"dtype": dtype})
        items = np.asarray(xr.conventions.encode_cf_variable(variable).values, dtype)
        return items.view(self.dtype).reshape(values.shape)

    def _fits(self, values: np.ndarray, back: np.ndarray, rounds: bool) -> np.ndarray:
        fits = same_values(values, back)
        is_integers = values.dtype.kind in "iu" and back.dtype.kind == "f"
        if is_integers and rounds and values.dtype == self.dtype and not self.is_packed:
            return np.ones(values.shape, bool)  # only xarray's mask makes floats of them
        if is_integers:  # == would round them too
            fits &= back.astype(values.dtype) == values
        if not rounds or fits.all():
            return fits
        if self.is_time:
            if self.dtype != np.float64:
                return fits
            most = datetime.timedelta(microseconds=_FLOAT_TIME_MICROSECONDS)
            return fits | (
                abs(values - back) <= (most if back.dtype == object else np.timedelta64(most))
            )
        if self.is_packed and self.dtype.kind in "iu":
            step = abs(np.ravel(self.attributes.get("scale_factor", 1))[0])
            return fits | (abs(values - back) <= step)
        if self.dtype.kind in "fc" and (
            values.dtype.kind in "f" + self.dtype.kind or self.is_packed
        ):
            fits |= np.isfinite(back)
        return fits | (np.isin(values, self.markers) & (not self.is_packed))  # meant as missing


def recoded(items: np.ndarray, old: Coding, new: Coding, rounds: bool = False) -> np.ndarray:
    """Returns the items of `new` that mean the same. Numbers for a time are in its units."""
    if old.equals(new) and items.dtype.kind != "O":
        return items
    if not (old.is_time and new.is_time) or items.dtype.kind in "MmO":
        old = old.without(*TIME)
        new = new.without(*TIME) if items.dtype.kind in "iuf" else new
    flat, result = items.reshape(-1), np.empty(items.size, new.dtype)
    for start in range(0, items.size, _ITEMS_AT_ONCE):
        part = slice(start, start + _ITEMS_AT_ONCE)
        try:
            values = old.decode(flat[part])
        except (ValueError, TypeError, OverflowError) as error:
            raise UnfitError(f"it cannot be decoded from {old}: {error}") from None
        result[part] = new.encode(values, rounds)
    return result.reshape(items.shape)
