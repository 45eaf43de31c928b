"""An Array as a lazy variable of xarray. Import it only once xarray is known to be there."""

from typing import Any

import numpy as np
import xarray as xr
from xarray.backends import BackendArray
from xarray.core import indexing

from pyshard.engine import awaits, batches
from pyshard.engine.dask_tokens import fresh_token


def _as_points(key: Any, shape: tuple[int, ...]) -> Any:
    """xarray puts the dimensions of the arrays first and then those of the slices, while NumPy's
    order depends on where the arrays stand. With arrays alone, the two agree."""
    slices = [dim for dim, part in enumerate(key.tuple) if isinstance(part, slice)]
    if not slices:
        return key
    joint = max((part.ndim for part in key.tuple if not isinstance(part, slice)), default=0)
    parts = []
    for dim, part in enumerate(key.tuple):
        lengths = [-1 if dim == each else 1 for each in slices]
        if isinstance(part, slice):
            parts.append(np.arange(*part.indices(shape[dim])).reshape([1] * joint + lengths))
        else:
            parts.append(part.reshape(*part.shape, *lengths))
    return indexing.VectorizedIndexer(tuple(parts))


class _LazyArray(BackendArray):
    def __init__(self, array: Any) -> None:
        self.array, self.shape, self.dtype = array, array.shape, array.dtype

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, indexing.VectorizedIndexer):
            support, source = indexing.IndexingSupport.VECTORIZED, self.array.vindex
            key = _as_points(key, self.shape)
        else:
            support, source = indexing.IndexingSupport.OUTER, self.array.oindex
        return indexing.explicit_indexing_adapter(
            key, self.shape, support, lambda each: source[(*each, ...)]
        )

    async def async_getitem(self, key: Any) -> Any:
        engine = self.array._engine  # noqa: SLF001 - `_node` has none inside a batch
        return await awaits.read(engine, batches.carried(self.__getitem__, key))


def lazy_values(array: Any) -> Any:
    return indexing.LazilyIndexedArray(_LazyArray(array))


class Variable(xr.Variable):
    """xarray names a Dask array after the path that was opened, so the values before and after a
    write would share a name. `chunk` is the only step at which a backend can change that."""

    __slots__ = ()

    def chunk(self, *arguments: Any, **options: Any) -> Any:  # type: ignore[override]
        plain = xr.Variable(self.dims, self._data, self.attrs, self.encoding, fastpath=True)
        if not self._in_memory and self.chunks is None:
            given = options.get("from_array_kwargs") or {}
            is_dask = options.get("chunked_array_type") is None or "name" in given
            if is_dask and not options.get("name"):
                name = f"{given.get('name') or 'pyshard'}-{fresh_token()}"
                options["from_array_kwargs"] = given | {"name": name}
        return plain.chunk(*arguments, **options)


def with_fresh_names(dataset: xr.Dataset) -> xr.Dataset:
    """Gives it variables of our class, where their values are not loaded yet."""
    variables = dataset._variables  # noqa: SLF001
    for name, each in variables.items():
        if type(each) is xr.Variable and not each._in_memory:  # noqa: SLF001
            variables[name] = Variable(each.dims, each._data, each.attrs, each.encoding)  # noqa: SLF001
    return dataset
