"""The keyword options of the public functions, each with its type, its default and its meaning.

A function takes a set of them as `**keywords: Unpack[StoreKeywords]`, which type checkers and
editors understand. `spelled_out` does the same for `inspect.signature` and `help`, and `picked`
gives the function their values.
"""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import (
    Annotated,
    Any,
    Literal,
    NamedTuple,
    ParamSpec,
    TypedDict,
    TypeVar,
    cast,
)

from pyshard.argument_types import (
    ChunksLike,
    CodecLike,
    CodecsLike,
    DaskClient,
    DataLike,
    DataTypeLike,
    ShapeLike,
    ShardsLike,
    StoreLike,
    WriteStrategy,
    ZarrExtension,
)
from pyshard.format.types.fill import DEFAULT
from pyshard.jobs.tasks import DEFAULT_MEMORY

P = ParamSpec("P")
R = TypeVar("R")
Keywords = TypeVar("Keywords", bound=Mapping[str, object])


class Option(NamedTuple):
    """What annotates each keyword of a set."""

    default: object
    meaning: str


@functools.cache
def _defaults(keyword_set: Any) -> dict[str, object]:
    hints = keyword_set.__annotations__
    return {name: hint.__metadata__[0].default for name, hint in hints.items()}


def picked(keyword_set: type[Keywords], given: Mapping[str, object]) -> Keywords:
    """Returns every keyword of a set and no other, with its default if it is not given."""
    defaults = _defaults(keyword_set)
    return cast(Keywords, {name: given.get(name, default) for name, default in defaults.items()})


def _parameter(name: str, hint: Any) -> inspect.Parameter:
    default, kind = hint.__metadata__[0].default, inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(name, kind, default=default, annotation=hint.__origin__)


def _meaning(name: str, hint: Any) -> str:
    lines = hint.__metadata__[0].meaning.splitlines()
    return f"    {name}: " + "\n        ".join(map(str.strip, lines))


@functools.cache
def _declarations(keyword_set: Any) -> tuple[list[inspect.Parameter], str]:
    """Returns the parameters of a set, and what a docstring says of them."""
    hints = keyword_set.__annotations__.items()
    meanings = "\n".join(_meaning(name, hint) for name, hint in hints)
    return [_parameter(name, hint) for name, hint in hints], meanings


def spelled_out(
    keyword_set: type, takes_others: bool = False
) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Decorates a function whose `**keywords` are those of a set.

    Its signature and its docstring then list them. It refuses any other as Python would, unless it
    `takes_others`.
    """
    added, meanings = _declarations(keyword_set)

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        signature = inspect.signature(function)
        *own, others = signature.parameters.values()
        parameters = [*own, *added, others] if takes_others else [*own, *added]
        known = frozenset(each.name for each in parameters)

        @functools.wraps(function)
        def checked(*arguments: P.args, **given: P.kwargs) -> R:
            if not takes_others and not known.issuperset(given):
                unknown = min(given.keys() - known)
                raise TypeError(
                    f"{function.__qualname__}() got an unexpected keyword argument {unknown!r}"
                )
            return function(*arguments, **given)

        checked.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        checked.__annotations__ = {
            each.name: each.annotation for each in parameters if each.annotation is not each.empty
        } | {"return": signature.return_annotation}
        summary = inspect.cleandoc(function.__doc__ or "")
        checked.__doc__ = f"{summary}\n\nOptions:\n{meanings}"
        return checked

    return decorate


class _UrlKeywords(TypedDict, total=False):
    storage_options: Annotated[
        Mapping[str, Any] | None,
        Option(None, 'Settings for a URL, such as "endpoint", "profile" or "anonymous".'),
    ]


class _ThreadKeywords(TypedDict, total=False):
    threads: Annotated[
        int | None, Option(None, "The most threads that one call uses; by default the usable CPUs.")
    ]


class _ResourceKeywords(_ThreadKeywords, total=False):
    cache: Annotated[
        int | str | None,
        Option(
            None,
            """A size such as "1GB" for a cache of decoded chunks of its own, or 0 for none.
            By default it shares the process's cache of 256 MiB.""",
        ),
    ]


_DURABLE = "Whether each write is synced before it returns, so that it survives a power cut."
_WRITE_STRATEGY = '"auto" appends a small write to its shard where it can; "rewrite" never does.'
_SINGLE_WRITER = """Your word that nobody else writes here. A store without locks or conditional
    writes refuses partial writes, attributes, appends and resizes without it."""
_IMMUTABLE = """Your word that nothing here changes while it is open, with mode "r". Cached chunks,
    indexes and consolidated metadata are then used with no further request."""
_INHERITED = "\nNone keeps that of the open array or group."


class _AccessKeywords(TypedDict, total=False):
    path: Annotated[str | None, Option("", "A place below the root of the store.")]
    durable: Annotated[bool, Option(False, _DURABLE)]
    write_strategy: Annotated[WriteStrategy, Option("auto", _WRITE_STRATEGY)]
    single_writer: Annotated[bool, Option(False, _SINGLE_WRITER)]
    immutable: Annotated[bool, Option(False, _IMMUTABLE)]


class StoreKeywords(_UrlKeywords, _ResourceKeywords, _AccessKeywords):
    """Accepted wherever a store is. A group's members inherit them."""


class InheritedKeywords(_ResourceKeywords, total=False):
    """The same options where an open array or group has them already."""

    durable: Annotated[bool | None, Option(None, _DURABLE + _INHERITED)]
    write_strategy: Annotated[WriteStrategy | None, Option(None, _WRITE_STRATEGY + _INHERITED)]
    single_writer: Annotated[bool | None, Option(None, _SINGLE_WRITER + _INHERITED)]


class _FormatKeywords(TypedDict, total=False):
    zarr_format: Annotated[
        int | None,
        Option(None, "2 or 3. By default it opens either, preferring 3, and creates 3."),
    ]


class OpenKeywords(StoreKeywords, _FormatKeywords):
    """Those of `open_group`."""


class OpenKeywordsButCache(_UrlKeywords, _ThreadKeywords, _AccessKeywords, _FormatKeywords):
    """For the xarray engine, to which xarray passes on no `cache`."""


class ChunkKeywords(TypedDict, total=False):
    """How a new array, or each level of a new image, is cut up and compressed."""

    chunks: Annotated[
        ChunksLike,
        Option(
            "auto",
            """The shape of a chunk, which is the least that a read decodes. -1 is a whole axis,
            and {"time": -1} gives lengths by dimension name. "auto" aims at 256 KiB.""",
        ),
    ]
    shards: Annotated[
        ShardsLike,
        Option(
            "auto",
            """The shape of a shard, which is one file, as a multiple of chunks. "auto" aims at
            256 MiB. None stores each chunk by itself, as Zarr v2 always does.""",
        ),
    ]
    compressors: Annotated[
        CodecsLike,
        Option(
            "auto",
            """A name ("zstd", "blosc", "gzip", "crc32c"), a codec's JSON or object, a list, or
            None. "auto" is Blosc and crc32c for numbers in Zarr v3, and otherwise zstd.""",
        ),
    ]


class LayoutKeywords(ChunkKeywords, total=False):
    """The rest of a new array's metadata."""

    filters: Annotated[
        CodecsLike, Option("auto", 'Codecs that change the items first. "auto" is none.')
    ]
    serializer: Annotated[
        CodecLike | None, Option("auto", "The codec that turns a chunk into bytes, in Zarr v3.")
    ]
    compressor: Annotated[CodecsLike, Option("auto", "Zarr v2's name for compressors.")]
    dimension_names: Annotated[
        Sequence[str | None] | None, Option(None, "A name or None for each axis, in Zarr v3.")
    ]
    attributes: Annotated[
        Mapping[str, Any] | None, Option(None, "JSON values to store with it, as its attrs.")
    ]
    index_location: Annotated[
        Literal["end", "start"],
        Option("end", 'Where a shard has its index. "start" rules out appends to it, and repair.'),
    ]
    order: Annotated[Literal["C", "F"] | None, Option("C", '"F" stores each chunk transposed.')]
    chunk_key_encoding: Annotated[
        str | Mapping[str, Any] | ZarrExtension | None,
        Option(
            None,
            """How files are named, as in {"name": "v2", "separator": "/"}. By default they are
            named like c/0/1, or in Zarr v2 like 0.1.""",
        ),
    ]


class _SpellingKeywords(TypedDict, total=False):
    """What the functions that follow zarr-python's `create` take beside the layout."""

    dtype: Annotated[
        DataTypeLike | None,
        Option(None, "The type of its items: by default the data's or float64."),
    ]
    dimension_separator: Annotated[
        str | None, Option(None, '"/" or ".", as a short form of chunk_key_encoding.')
    ]


class _ValueKeywords(TypedDict, total=False):
    data: Annotated[
        DataLike | None,
        Option(
            None,
            """Values to store, which also give the shape and the type. A lazy array, such as
            Dask's or h5py's, is stored piece by piece.""",
        ),
    ]
    fill_value: Annotated[
        object,
        Option(DEFAULT, "What is read where nothing is stored. In Zarr v2, None stores null."),
    ]


class CreateArrayKeywords(_ValueKeywords, LayoutKeywords, StoreKeywords):
    """Those of `create_array`."""


class CreateMemberKeywords(_ValueKeywords, LayoutKeywords, InheritedKeywords):
    """Those of `Group.create_array`."""


class NewArrayKeywords(_ValueKeywords, _SpellingKeywords, LayoutKeywords):
    """All that describes a new array, except its shape."""


class OpenArrayKeywords(NewArrayKeywords, OpenKeywords, total=False):
    shape: Annotated[ShapeLike | None, Option(None, "The shape of a new array.")]


class ArrayKeywords(_SpellingKeywords, LayoutKeywords, OpenKeywords, total=False):
    """Those of `zeros` and its like."""

    store: Annotated[
        StoreLike | None, Option(None, "A path, a URL or a store. By default it is in memory.")
    ]
    overwrite: Annotated[bool, Option(False, "Whether to replace an array or group that is there.")]


class RunKeywords(TypedDict, total=False):
    """What a job may use."""

    memory: Annotated[
        int | str,
        Option(DEFAULT_MEMORY, 'The most to use, such as "500MB"; on Dask, for each worker.'),
    ]
    client: Annotated[
        DaskClient | None, Option(None, "A distributed.Client, to run on its cluster.")
    ]


PROGRESS = "Whether to draw a progress bar, on a terminal or in a notebook."


class JobStoreKeywords(_UrlKeywords, InheritedKeywords, total=False):
    """A job's options for its source and its target."""

    immutable: Annotated[
        bool, Option(False, "As for open_array, for a source that is given as a store.")
    ]


class JobKeywords(RunKeywords, JobStoreKeywords, total=False):
    """Those of `convert`, `downsample` and `map_blocks`."""

    resume: Annotated[bool, Option(False, "Finishes a job that was interrupted, or starts it.")]
    overwrite: Annotated[
        bool, Option(False, "Replaces what is at the target, once the new one is whole.")
    ]
    progress: Annotated[bool, Option(True, PROGRESS)]
