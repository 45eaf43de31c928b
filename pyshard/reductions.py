"""The statistics that arrays and lazy views have, and how NumPy's functions reach them."""

from __future__ import annotations

import abc
import functools
import inspect
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import DTypeLike

from pyshard.array_base import ArrayBase
from pyshard.engine.accumulators import Statistic
from pyshard.engine.factory import open_engine
from pyshard.engine.kernels import plain_type
from pyshard.format.types import small_types
from pyshard.jobs import statistics
from pyshard.jobs.sources import Source
from pyshard.public_node import OpenNode

Axes = int | tuple[int, ...] | None

# Each with its statistic, and whether it skips NaNs.
_NUMPY_FUNCTIONS: dict[Callable[..., Any], tuple[str, bool]] = {
    np.min: ("min", False),
    np.amin: ("min", False),
    np.nanmin: ("min", True),
    np.max: ("max", False),
    np.amax: ("max", False),
    np.nanmax: ("max", True),
    np.sum: ("sum", False),
    np.nansum: ("sum", True),
    np.mean: ("mean", False),
    np.nanmean: ("mean", True),
    np.unique: ("unique", False),
}
_signature = functools.cache(inspect.signature)


class _ForNumpyOnly:
    """A method that only the class has, which is where NumPy looks. xarray and Dask look at the
    object, and would take one with `__array_function__` for an array that can compute anything."""

    def __init__(self, method: Callable[..., Any]) -> None:
        self._method = method

    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., Any]:
        if instance is not None:
            raise AttributeError(self._method.__name__)
        return self._method


class Reducible(ArrayBase):
    """Its statistics read a few chunks at a time, on threads, and give NumPy's types."""

    @abc.abstractmethod
    def _source(self) -> tuple[Source, OpenNode]:
        """Returns its items, and the array that holds them."""

    def min(self, axis: Axes = None, skipna: bool = False, *, keepdims: bool = False) -> Any:
        """The least value along these axes, by default all. `skipna` passes over NaN and NaT, and
        `keepdims` leaves the reduced axes with the length 1."""
        return self._reduce("min", skipna, axis, keepdims)

    def max(self, axis: Axes = None, skipna: bool = False, *, keepdims: bool = False) -> Any:
        """The greatest value along these axes, by default all. `skipna` passes over NaN and NaT,
        and `keepdims` leaves the reduced axes with the length 1."""
        return self._reduce("max", skipna, axis, keepdims)

    def sum(
        self,
        axis: Axes = None,
        skipna: bool = False,
        *,
        keepdims: bool = False,
        dtype: DTypeLike | None = None,
    ) -> Any:
        """The sum along these axes, by default all. `skipna` passes over NaN and NaT, `keepdims`
        leaves the reduced axes with the length 1, and `dtype` is the result's type. Integers wrap
        around as in NumPy. Floats are added in at least double precision."""
        return self._reduce("sum", skipna, axis, keepdims, dtype)

    def mean(
        self,
        axis: Axes = None,
        skipna: bool = False,
        *,
        keepdims: bool = False,
        dtype: DTypeLike | None = None,
    ) -> Any:
        """The mean along these axes, by default all. `skipna` passes over NaN and NaT, `keepdims`
        leaves the reduced axes with the length 1, and `dtype` is the result's type."""
        return self._reduce("mean", skipna, axis, keepdims, dtype)

    def unique(self) -> np.ndarray:
        """Its distinct values, sorted. The fill value is among them only if some item has it."""
        return np.asarray(self._reduce("unique", False))

    def _reduce(
        self,
        name: str,
        skipna: bool,
        axis: Axes = None,
        keepdims: bool = False,
        dtype: DTypeLike | None = None,
    ) -> Any:
        source, node = self._source()
        if not _can_compute(name, source.dtype, dtype):
            wanted = "" if dtype is None else f" of the type {np.dtype(dtype)}"
            raise TypeError(f"{node.stored.store}: {source.dtype} has no {name}{wanted}")
        if name == "mean" and dtype is None and small_types.kind(source.dtype) in "iu":
            dtype = float  # also for the integers of ml_dtypes, whose mean NumPy would truncate
        # NumPy says what type the result has and what is wrong with the arguments, from one item.
        in_numpy: Callable[..., Any] = getattr(np, name)
        if name != "unique":
            typed = {} if dtype is None else {"dtype": dtype}
            in_numpy = functools.partial(in_numpy, axis=axis, **typed)
        if not self.size:
            options = {"keepdims": keepdims} if keepdims else {}
            return in_numpy(np.empty(self.shape, source.dtype), **options)
        sample = np.zeros((1,) * self.ndim, source.dtype)
        result_type = _type_of(in_numpy(sample), source.dtype)
        is_all = axis is None or not self.ndim
        axes = tuple(range(self.ndim)) if is_all else normalize_axis_tuple(axis, self.ndim)  # type: ignore[arg-type]

        engine = node.engine or open_engine(node.stored, node.settings)
        statistic = Statistic(name, axes, result_type, bool(skipna))
        values, has_nan_slice = statistics.compute(source, statistic, engine)
        if has_nan_slice:
            message = "Mean of empty slice" if name == "mean" else "All-NaN slice encountered"
            warnings.warn(message, RuntimeWarning, stacklevel=3)
        if name == "unique":
            return values
        return (values if keepdims else values.squeeze(axes))[()]

    @_ForNumpyOnly
    def __array_function__(
        self, function: Any, types: Collection[type], args: tuple, kwargs: Mapping[str, Any]
    ) -> Any:
        """Any call that the statistics do not cover goes on as if this method were not here."""
        others = tuple(each for each in types if not issubclass(each, Reducible))
        if foreign := [each for each in others if _overrides_numpy(each)]:
            return _ask_others(foreign, function, others, args, kwargs)
        if function in _NUMPY_FUNCTIONS:
            signature = _signature(function)
            (_, data), *rest = signature.bind(*args, **kwargs).arguments.items()
            given = {key: v for key, v in rest if v is not signature.parameters[key].default}
            name, skipna = _NUMPY_FUNCTIONS[function]
            if data is self and _covers(name, skipna, self.dtype, given):
                return self._reduce(name, skipna, **given)
            if isinstance(data, Reducible):  # or NumPy would call its method of that name
                return function(np.asarray(data), **given)
        return np.empty(0).__array_function__(function, (), args, kwargs)


def _type_of(result: Any, source_type: np.dtype) -> np.dtype:
    """Strings and bytes of any length come out of NumPy as Python's own."""
    return result.dtype if isinstance(result, np.ndarray | np.generic) else source_type


def _can_compute(name: str, source: np.dtype, wanted: DTypeLike | None) -> bool:
    if name not in ("sum", "mean"):
        return True
    kind = "V" if source.names else small_types.kind(source)
    if kind not in "biufcm" or plain_type(source).itemsize > (16 if kind == "c" else 8):
        return False
    if wanted is None:
        return True
    allowed = {"m": "", "c": "c", "f": "fc"}.get(kind, "iufc" if name == "sum" else "fc")
    return np.dtype(wanted).kind in allowed


def _covers(name: str, skipna: bool, dtype: np.dtype, given: Mapping[str, Any]) -> bool:
    """Whether the statistic gives what NumPy's function would. Which types beside its own numbers
    have a NaN to skip depends on NumPy's version."""
    if skipna and (dtype.kind not in "biufc" or small_types.is_small(dtype)):
        return False
    known = set() if name == "unique" else {"axis", "keepdims", "dtype"}
    return given.keys() <= known and _can_compute(name, dtype, given.get("dtype"))


def _overrides_numpy(kind: Any) -> bool:
    return kind.__array_function__ is not np.ndarray.__array_function__


def _nested(given: Any) -> Iterator[Any]:
    yield given
    for each in given if isinstance(given, list | tuple) else ():
        yield from _nested(each)


def _ask_others(
    kinds: list[Any], function: Any, types: tuple, args: tuple, kwargs: Mapping[str, Any]
) -> Any:
    """Libraries such as Dask decline a call if `types` has one that they do not know."""
    for kind in kinds:
        found = (each for each in _nested([args, *kwargs.values()]) if type(each) is kind)
        if (own := next(found, None)) is not None:
            result = kind.__array_function__(own, function, types, args, kwargs)
            if result is not NotImplemented:
                return result
    return NotImplemented
