"""An Array as a lazy variable of xarray. Import it only once xarray is known to be there."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import xarray as xr
from xarray.backends import BackendArray
from xarray.core import indexing

from pyshard.engine import awaits, batches
from pyshard.engine.dask_tokens import fresh_token
from pyshard.engine.factory import open_engine
from pyshard.errors import MetadataError, NotFoundError
from pyshard.format import boxes
from pyshard.format.selections import view_of
from pyshard.stores.location import run_reads

MOST_INDEX_BYTES, MOST_INDEX_OBJECTS = 16 << 20, 128  # of a coordinate that is fetched whole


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
        self._array, self.shape, self.dtype = array, array.shape, array.dtype

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, indexing.VectorizedIndexer):
            support, source = indexing.IndexingSupport.VECTORIZED, self._array.vindex
            key = _as_points(key, self.shape)
        else:
            support, source = indexing.IndexingSupport.OUTER, self._array.oindex
        return indexing.explicit_indexing_adapter(
            key, self.shape, support, lambda each: source[(*each, ...)]
        )

    async def async_getitem(self, key: Any) -> Any:
        engine = self._array._engine  # noqa: SLF001 - `_node` has none inside a batch
        return await awaits.read(engine, batches.carried(self.__getitem__, key))


class _CopiedArray(_LazyArray):
    """One that was opened from consolidated metadata. It keeps that shape, and its first read
    loads its own document, which must describe the same chunks."""

    def __init__(self, array: Any) -> None:
        super().__init__(array)
        self._is_checked = False

    def _check(self) -> None:
        try:
            self._array._engine.refresh()  # noqa: SLF001
        except (MetadataError, NotFoundError) as error:
            error.add_note("The consolidated metadata is out of date: pass consolidated=False.")
            raise

    def __getitem__(self, key: Any) -> Any:
        if not self._is_checked:
            self._check()
            self._is_checked = True
        return super().__getitem__(key)


class _CopiedIndex(_CopiedArray):
    """xarray reads such a coordinate while it opens the dataset, if it holds times then thrice.
    So it is fetched whole, in the same round trip as its own document."""

    _values: np.ndarray | None = None

    def _fetch(self) -> np.ndarray | None:
        """None if a chunk may be absent, since only a guarded read can prove that."""
        engine, values = self._array._engine, np.empty(self.shape, self.dtype)  # noqa: SLF001
        unguarded = open_engine(engine.node, engine.settings, chunks_at=engine.store)
        read = functools.partial(unguarded.read, [view_of(values, boxes.whole(self.shape))])
        steps: list[Callable[[], None]] = [self._check, read]
        run_reads(engine.store, lambda step: step(), steps)
        self._is_checked = True
        fill = np.frombuffer(engine.metadata.fill.astype(self.dtype).tobytes(), np.uint8)
        is_set = (values.view(np.uint8).reshape(len(values), -1) != fill).any(axis=1)
        starts = np.arange(0, len(values), engine.object_shape[0])
        is_stored = np.logical_or.reduceat(is_set, starts).all()
        return values if is_stored and not engine.document.has_shrunk else None

    def __getitem__(self, key: Any) -> Any:
        if not self._is_checked:
            self._values = self._fetch()
        if self._values is None:
            return super().__getitem__(key)
        values = self._values
        return indexing.explicit_indexing_adapter(
            key, self.shape, indexing.IndexingSupport.BASIC, lambda at: values[(*at, ...)].copy()
        )


def _is_small_and_plain(array: Any) -> bool:
    engine = array._engine  # noqa: SLF001
    is_plain = array.dtype.kind in "biufMm" and engine.grid.is_regular
    is_small = 0 < array.nbytes <= MOST_INDEX_BYTES
    is_plain = is_plain and engine.grid.object_count <= MOST_INDEX_OBJECTS
    return bool(is_plain and is_small and engine.store.is_remote)


def lazy_values(array: Any, is_copy: bool = False, is_index: bool = False) -> Any:
    kind = _LazyArray
    if is_copy:
        kind = _CopiedIndex if is_index and _is_small_and_plain(array) else _CopiedArray
    return indexing.LazilyIndexedArray(kind(array))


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
