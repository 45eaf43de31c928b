"""Statistics of every data type that take their items a box at a time, mostly with libshard."""

from __future__ import annotations

import abc
import math
from typing import NamedTuple, Self

import numpy as np

from pyshard import _native
from pyshard.engine.kernels import plain_type
from pyshard.format import boxes
from pyshard.format.boxes import Shape
from pyshard.format.types import small_types

MOST_ITEM_BYTES = 32  # that an accumulator of real numbers takes for each item of its result


class Statistic(NamedTuple):
    name: str  # "min", "max", "sum", "mean" or "unique"
    axes: tuple[int, ...]  # that are reduced
    dtype: np.dtype  # of the result
    skips_nan: bool = False

    def accumulator(self, source_type: np.dtype, shape: Shape) -> Accumulator:
        """`shape` is that of its result, with the length 1 along the reduced axes."""
        kind = small_types.kind(self.dtype)
        if self.name == "unique":
            return _Distinct(self, source_type, shape)
        if self.name in ("min", "max"):
            return _Extreme(self, source_type, shape)
        if kind == "m":
            return _DurationSum(self, source_type, shape)
        is_wrapping = self.name == "sum" and kind in "iu"
        return (_WrappingSum if is_wrapping else _RealSum)(self, source_type, shape)


class Accumulator(abc.ABC):
    """A result so far. It is the same, bit for bit, after the same calls in the same order."""

    has_nan_slice = False  # `result` has found one with nothing but NaNs to skip

    def __init__(self, statistic: Statistic, source_type: np.dtype, shape: Shape) -> None:
        self._statistic, self._source_type, self._shape = statistic, source_type, shape
        self._kind, self._plain = small_types.kind(source_type), plain_type(source_type)
        self._skips_nan = statistic.skips_nan and self._kind in "fcmM"
        self._start()

    @abc.abstractmethod
    def _start(self) -> None: ...

    @abc.abstractmethod
    def add(self, values: np.ndarray) -> None:
        """They are contiguous, and of any length along the reduced axes. It may overwrite them."""

    def add_repeated(self, value: np.ndarray, count: int) -> None:
        """Adds one value to each slice so many times, at least once."""
        self.add(np.full(self._shape, value, self._source_type))

    @abc.abstractmethod
    def merge(self, other: Self) -> None: ...

    @abc.abstractmethod
    def result(self, count: int) -> np.ndarray:
        """Each slice has had `count` items. The caller casts it to the statistic's type."""

    @property
    def nbytes(self) -> int:
        """The most that it holds."""
        return math.prod(self._shape) * MOST_ITEM_BYTES

    def _numbers(self, values: np.ndarray) -> np.ndarray:
        return values.astype("u1" if self._kind == "b" else self._plain, copy=False)


class _Extreme(Accumulator):
    def _start(self) -> None:
        self._best: np.ndarray | None = None
        self._is_native = self._kind in "biuf" and self._plain.itemsize <= 8

    def add(self, values: np.ndarray) -> None:
        values, name = self._numbers(values), self._statistic.name
        if self._is_native:
            if self._best is None:
                self._best = values[boxes.key_of(boxes.whole(self._shape))].copy()
            _native.accumulate(name, values, self._best, self._skips_nan)
            return
        choose = getattr(np, f"f{name}" if self._skips_nan else f"{name}imum")
        with np.errstate(invalid="ignore"):
            for axis in self._statistic.axes:  # NumPy reduces strings along only one at a time
                values = choose.reduce(values, axis, keepdims=True)
            if self._best is None:
                self._best = values.copy()
            else:
                choose(self._best, values, out=self._best)

    def merge(self, other: Self) -> None:
        self.add(other.result(0))

    def result(self, count: int) -> np.ndarray:
        assert self._best is not None
        self.has_nan_slice = self._skips_nan and bool(np.isnan(self._best).any())
        return self._best


class _WrappingSum(Accumulator):
    def _start(self) -> None:
        self._sums = np.zeros(self._shape, "u8")

    def add(self, values: np.ndarray) -> None:
        _native.accumulate("wrapping sum", self._numbers(values), self._sums)

    def add_repeated(self, value: np.ndarray, count: int) -> None:
        self._sums += np.uint64(int(self._numbers(value)) * count % (1 << 64))

    def merge(self, other: Self) -> None:
        self._sums += other._sums

    def result(self, count: int) -> np.ndarray:
        return self._sums.view("i8")


class _RealSum(Accumulator):
    """In doubles. Sums of 8-byte items, and of other sums, also keep what rounding has taken from
    them. A complex number's halves are summed apart, along a last axis of their own."""

    def _start(self) -> None:
        shape = (*self._shape, 2 if self._kind == "c" else 1)
        self._sums = np.zeros(shape)
        self._errors: np.ndarray | None = None
        self._counts = np.zeros(shape) if self._skips_nan else None

    def _reals(self, values: np.ndarray) -> np.ndarray:
        values = self._numbers(values)[..., None]
        if self._kind != "c":
            return values
        if self._skips_nan:
            values[np.isnan(values)] = complex(np.nan, np.nan)
        return values.view(values.real.dtype)

    def _add(self, reals: np.ndarray, counts: np.ndarray | None) -> None:
        if reals.itemsize == 8 and self._errors is None:
            self._errors = np.zeros(self._sums.shape)
        _native.accumulate("real sum", reals, self._sums, counts is not None, self._errors, counts)

    def add(self, values: np.ndarray) -> None:
        self._add(self._reals(values), self._counts)

    def add_repeated(self, value: np.ndarray, count: int) -> None:
        reals = self._reals(value.copy())
        if self._counts is not None:
            if np.isnan(reals).any():
                return
            self._counts += float(count)
        self._add(np.full(self._sums.shape, reals.astype("f8") * float(count)), None)

    def merge(self, other: Self) -> None:
        self._add(other._sums, None)
        for own, others in (self._errors, other._errors), (self._counts, other._counts):
            if own is not None and others is not None:
                own += others

    def result(self, count: int) -> np.ndarray:
        sums, counts = self._sums, self._counts
        if self._errors is not None:  # beside an infinite sum, it is NaN
            np.add(sums, self._errors, out=sums, where=np.isfinite(self._errors))
        if self._statistic.name == "mean":
            self.has_nan_slice = counts is not None and not counts.all()
            with np.errstate(invalid="ignore"):
                sums /= float(count) if counts is None else counts
        return (sums.view("c16") if self._kind == "c" else sums)[..., 0]


class _DurationSum(Accumulator):
    """Adds up the ticks, and counts the NaTs."""

    def _start(self) -> None:
        self._sums = [_WrappingSum(self._statistic, np.dtype(t), self._shape) for t in ("i8", "?")]

    def _split(self, values: np.ndarray) -> zip[tuple[_WrappingSum, np.ndarray]]:
        is_nat = np.asarray(np.isnat(values))
        ticks = np.where(is_nat, 0, self._numbers(values).view("i8"))
        return zip(self._sums, (ticks, is_nat), strict=True)

    def add(self, values: np.ndarray) -> None:
        for each, part in self._split(values):
            each.add(part)

    def add_repeated(self, value: np.ndarray, count: int) -> None:
        for each, part in self._split(value):
            each.add_repeated(part, count)

    def merge(self, other: Self) -> None:
        for own, others in zip(self._sums, other._sums, strict=True):
            own.merge(others)

    def result(self, count: int) -> np.ndarray:
        ticks, nats = (each.result(count) for each in self._sums)
        sums = ticks.view(self._plain)
        if not self._skips_nan:
            sums[nats > 0] = "NaT"
        if self._statistic.name == "sum":
            return sums
        self.has_nan_slice = self._skips_nan and bool((nats == count).any())
        with np.errstate(invalid="ignore", divide="ignore"):
            return np.asarray(sums / (count - nats))


class _Distinct(Accumulator):
    """Keeps what is new beside what is sorted until it is as much, so sorting costs n log n."""

    _WORTH_SORTING = 1 << 16

    def _start(self) -> None:
        self._parts = [np.empty(0, self._plain)]  # the first is sorted
        self._unsorted = 0
        self._is_plain = self._plain.kind in "biufmM"

    def add(self, values: np.ndarray) -> None:
        values = values.reshape(-1)
        if self._is_plain and values.itemsize <= 8:
            values = _native.drop_repeats(values).astype(self._plain)
        else:
            values = np.unique(values.astype(self._plain, copy=False))
        self._keep(values)

    def _keep(self, values: np.ndarray) -> None:
        self._parts.append(values)
        self._unsorted += len(values) + 16  # an array of its own takes memory too
        if self._unsorted > max(len(self._parts[0]), self._WORTH_SORTING):
            self.result(0)

    def merge(self, other: Self) -> None:
        for part in other._parts:
            self._keep(part)

    def result(self, count: int) -> np.ndarray:
        values = np.concatenate(self._parts)
        self._parts.clear()
        if self._is_plain:  # np.unique hashes, which is many times slower where few repeat
            values.sort()
            is_new = np.ones(len(values), bool)
            is_new[1:] = (values[1:] != values[:-1]) & (values[:-1] == values[:-1])  # one NaN
            values = values[is_new]
        else:
            values = np.unique(values)
        self._parts, self._unsorted = [values], 0
        return values

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in self._parts)
