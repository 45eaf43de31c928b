"""The keywords of `create_array`, for the many functions that hand them on."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ParamSpec, TypedDict, TypeVar

P = ParamSpec("P")
R = TypeVar("R")


class LayoutKeywords(TypedDict, total=False):
    dtype: Any
    chunks: Any
    shards: Any
    filters: Any
    serializer: Any
    compressors: Any
    compressor: Any
    dimension_names: Sequence[str | None] | None
    attributes: Mapping[str, Any] | None
    index_location: str
    order: str | None
    chunk_key_encoding: Any
    dimension_separator: str | None


class StoreKeywords(TypedDict, total=False):
    """Those of `api.locate`."""

    path: str | None
    storage_options: Mapping[str, Any] | None
    threads: int | None
    durable: bool
    write_strategy: str
    cache: int | str | None
    single_writer: bool


class ArrayKeywords(LayoutKeywords, StoreKeywords, total=False):
    store: Any
    zarr_format: int | None
    overwrite: bool


_DEFAULTS = {  # of those where it is not None
    **dict.fromkeys(("chunks", "shards", "filters", "serializer"), "auto"),
    **dict.fromkeys(("compressors", "compressor", "write_strategy"), "auto"),
    **{"index_location": "end", "order": "C", "path": ""},
    **dict.fromkeys(("durable", "overwrite", "single_writer"), False),
}


def spelled_out(keywords: type) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """For a function that takes `**Unpack[keywords]`. Its signature then lists them, and it
    refuses any other as Python would."""

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        signature = inspect.signature(function)
        *own, _ = signature.parameters.values()
        added = [
            inspect.Parameter(
                name, inspect.Parameter.KEYWORD_ONLY, default=_DEFAULTS.get(name), annotation=kind
            )
            for name, kind in keywords.__annotations__.items()
        ]
        signature = signature.replace(parameters=own + added)
        known = set(signature.parameters)

        @functools.wraps(function)
        def checked(*arguments: P.args, **given: P.kwargs) -> R:
            if unknown := given.keys() - known:
                raise TypeError(
                    f"{function.__qualname__}() got an unexpected keyword argument {min(unknown)!r}"
                )
            return function(*arguments, **given)

        checked.__signature__ = signature  # type: ignore[attr-defined]
        return checked

    return decorate
