"""One version of an array's metadata, made ready for reading and writing."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

import numpy as np

from pyshard import boxes, indexing, nodes
from pyshard._native import FileGrid, Job, Layout, Options, Source, View
from pyshard.errors import StaleMetadataError
from pyshard.metadata import documents, dtypes, v2, v3
from pyshard.metadata.generic import ItemTable
from pyshard.metadata.layouts import make_layout
from pyshard.nodes import Node, Settings

T = TypeVar("T")
Position = tuple[int, ...]

OBJECTS_PER_CALL = 2048


def batched(items: Iterable[T], size: int = OBJECTS_PER_CALL) -> Iterator[list[T]]:
    items = iter(items)
    while batch := list(itertools.islice(items, size)):
        yield batch


def _starts(positions: Sequence[int], length: int) -> Iterator[int]:
    return map(length.__mul__, positions)


class StoredArray:
    """An "object" is a shard, or a chunk of an unsharded array."""

    is_guarded = True  # writes check that the stored document is still this one

    def __init__(self, node: Node, settings: Settings) -> None:
        self.node, self.settings, self.store = node, settings, node.store
        with documents.located(node.where):
            self.metadata = (v3 if node.zarr_format == 3 else v2).parse(node.document)
        self.is_variable = dtypes.is_variable(self.metadata.dtype)
        self.object_shape = self.metadata.encoding.shape
        self.object_bytes = math.prod(self.object_shape) * self.metadata.dtype.itemsize
        self.layout = self.make_layout(self.new_table())

    def __reduce__(self) -> tuple[type, tuple[Node, Settings]]:
        return type(self), (self.node, self.settings)

    def make_layout(self, table: ItemTable | None, store_fill: bool | None = None) -> Layout:
        return make_layout(self.metadata, self.node.where, table, store_fill)

    def new_table(self) -> ItemTable | None:
        return ItemTable(self.metadata.fill) if self.is_variable else None

    def layout_for(self, table: ItemTable | None) -> Layout:
        return self.make_layout(table) if table else self.layout

    def make_options(self, bounded: bool) -> Options:
        """With `bounded`, a write may drop whatever lies beyond the array's shape."""
        folder = self.store._folder
        guard = (f"{folder}/{self.node.key}", self.node.raw)
        return Options(
            self.store.stats._native,
            threads=self.settings.threads,
            durable=self.settings.durable,
            rewrite=self.settings.rewrite,
            bounds=self.metadata.shape if bounded else None,
            guard=guard if self.is_guarded and folder is not None else None,
        )

    @functools.cached_property
    def options(self) -> Options:
        return self.make_options(bounded=True)

    @functools.cached_property
    def files(self) -> FileGrid | None:
        """A shortcut past `jobs`, for the usual case: items of a fixed size, in a folder."""
        folder, keys = self.store._folder, self.metadata.keys
        if folder is None or self.is_variable or not self.object_shape:
            return None
        prefix = f"{folder}/{keys.key((0,))[:-1]}"
        return FileGrid(self.layout, self.options, self.object_shape, prefix, keys.separator)

    def transfer_box(self, views: Sequence[View], write: bool = False) -> bool:
        """Reads or writes by that shortcut. False, with nothing done, if it does not apply."""
        if len(views) != 1 or not self.files:
            return False
        view, steps = views[0], views[0].buffer.strides
        axes = [axis for axis in view.axes if isinstance(axis, range) and axis.step == 1]
        if len(axes) != len(view.axes):
            return False
        starts, counts = [axis.start for axis in axes], list(map(len, axes))
        strides = [0 if dim is None else steps[dim] for dim in view.dims]
        self.files.transfer(starts, counts, strides, view.buffer, write)
        return True

    def check_current(self) -> None:
        """For stores other than folders, whose guard libshard checks."""
        if self.is_guarded and nodes.read_bytes(self.store, self.node.key) != self.node.raw:
            raise StaleMetadataError(self.node.where)

    @property
    def grid(self) -> tuple[int, ...]:
        return boxes.divided_up(self.metadata.shape, self.object_shape)

    @property
    def decoded_shape(self) -> tuple[int, ...]:
        """What is decoded at once: a chunk, or all of a shard that is compressed as a whole."""
        return self.metadata.chunks if self.layout.index_count else self.object_shape

    @property
    def object_count(self) -> int:
        return math.prod(self.grid)

    def job(self, position: Position, views: Sequence[View] = (), pending: int = 0) -> Job:
        origin = tuple(map(operator.mul, position, self.object_shape))
        return Job(self.metadata.keys.key(position), origin, views, pending)

    def jobs(self, views: Sequence[View], pending: Sequence[View] = ()) -> Iterator[Job]:
        """One for each object that the views touch. `pending` ones go ahead of them."""
        if len(views) == 1 and not pending and not views[0].points:  # the common case, quickly
            touched = list(map(indexing.touched, views[0].axes, self.object_shape))
            keys = map(self.metadata.keys.key, itertools.product(*touched))
            starts = map(_starts, touched, self.object_shape)
            return map(Job, keys, itertools.product(*starts), itertools.repeat(views))
        groups: dict[Position, list[View]] = {}
        for view in views:
            for position, part in indexing.split(view, self.object_shape):
                groups.setdefault(position, []).append(part)
        return (self.job(at, [*pending, *parts], len(pending)) for at, parts in groups.items())

    def stored_objects(self) -> dict[Position, int]:
        """The size of every object that exists, also beyond the array's shape. Needs a listing."""
        keys, ndim = self.metadata.keys, len(self.object_shape)
        found = ((keys.position(key, ndim), size) for key, size in self.store._walk())
        return dict(sorted((position, size) for position, size in found if position is not None))

    def positions(self) -> Sequence[Position]:
        """The objects that may exist: those listed or, without a listing, the whole grid."""
        if self.store._backend.can_list:
            return list(self.stored_objects())
        return list(itertools.product(*map(range, self.grid)))

    def whole_source(self, key: str) -> str | list[Source]:
        """Where libshard finds all of one object."""
        if self.store._folder is not None:
            return self.store._folder
        blob = self.store._get(key)
        return [Source(blob and blob.data)]


def with_buffers(views: Sequence[View], convert: Callable[[np.ndarray], np.ndarray]) -> list[View]:
    return [View(convert(view.buffer), view.axes, view.dims, view.points) for view in views]


def as_handles(views: Sequence[View], table: ItemTable) -> list[View]:
    """Views of variable-length values, as views of their handles."""
    return with_buffers(
        views,
        lambda values: np.broadcast_to(
            table.handles(indexing.without_repeats(values)), values.shape
        ),
    )
