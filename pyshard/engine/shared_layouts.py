"""Arrays that are alike share one layout, since making it is much of the cost of opening one."""

from collections.abc import Callable

from pyshard._native import Layout
from pyshard.format.codecs import configurations
from pyshard.format.model import ArrayMetadata, Encoding

MOST_SHARED = 256

# By the identity of the metadata, which the parsers share. Holding it keeps that from being reused.
_layouts: dict[tuple[int, bool | None], tuple[ArrayMetadata, Layout]] = {}


def is_native(encoding: Encoding) -> bool:
    """Whether libshard needs no codec of Python's, which may have state, or be registered anew."""
    if encoding.filters or encoding.index_encoding:
        return False
    has_own = all(map(configurations.is_native, encoding.codecs))
    return has_own and (encoding.inner is None or is_native(encoding.inner))


def layout_of(
    metadata: ArrayMetadata, store_fill: bool | None, make: Callable[[], Layout]
) -> Layout:
    if known := _layouts.get(key := (id(metadata), store_fill)):
        return known[1]
    layout = make()
    if metadata.dtype.kind in "biufc" and is_native(metadata.encoding):
        if len(_layouts) >= MOST_SHARED:
            _layouts.clear()
        _layouts[key] = metadata, layout
    return layout
