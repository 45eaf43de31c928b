"""An open array: its document as it was last seen, and what can be asked of its chunks.

FileEngine (files.py) and ObjectEngine (objects.py) do the work for their stores, and share what is
in regular.py. RectilinearEngine hands each shape of object to one of those.

A reader or a writer checks that the array's document is still the one that it loaded. A writer
that missed an append would otherwise drop the new rows, and either could take the chunks of an
array that has replaced this one for its own.
"""

from __future__ import annotations

import abc
import functools
import itertools
import math
import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple

from pyshard import errands
from pyshard._native import Layout, Options, Packer, Result, StoredBytes, View
from pyshard.engine import claims, node_documents
from pyshard.engine.node_documents import Node
from pyshard.engine.settings import Settings
from pyshard.engine.v2_separator import SeparatorSearch, UnannouncedGrid
from pyshard.errors import ExistsError, MetadataError, ShrunkError, StaleMetadataError, StoreError
from pyshard.format import documents, selections
from pyshard.format.boxes import Box, Shape
from pyshard.format.codecs import chains
from pyshard.format.grid import ChunkGrid, Position, RectilinearGrid
from pyshard.format.metadata import v2, v3
from pyshard.format.model import ArrayMetadata, Encoding
from pyshard.format.types import dtypes
from pyshard.stores import Location
from pyshard.threads import process_lock

_lock = process_lock()  # never held during a request
next_moment = itertools.count().__next__  # orders the loads of this process


class State(NamedTuple):
    """One version of the array's document. Threads replace it as a whole."""

    node: Node
    metadata: ArrayMetadata
    grid: ChunkGrid
    guard: Node | None  # the document that reads and writes check
    options: dict[Hashable, Options]  # made as they are needed
    search: SeparatorSearch | None  # if the document does not say how its keys are spelled

    @property
    def known_separator(self) -> str | None:
        """Unlike the grid's `separator`, it never looks at the store."""
        return self.search.found if self.search else self.metadata.keys.separator


class WriteScope(NamedTuple):
    """The shape that a write works within, and the claim under which it runs, if any."""

    bounds: Shape | None  # it may drop what lies beyond these; None keeps everything
    check_claim: Callable[[], None] | None = None  # given by the holder of the array's claim
    prefer_appending: bool = False
    follows_a_stall: bool = False  # then fill is stored, so that the stalled holder's puts fail

    @property
    def is_claimed(self) -> bool:
        return self.check_claim is not None


KEEP_ALL = WriteScope(None)

Attempt = Callable[[State, WriteScope], None]


class NewShard(NamedTuple):
    """A shard that is written piece by piece. It must be closed, also after `publish`."""

    packer: Packer
    publish: Callable[[], None]
    close: Callable[[], None]


def parse_metadata(node: Node) -> ArrayMetadata:
    with documents.located(node.where):
        return (v3 if node.zarr_format == 3 else v2).parse(node.document)


class ArrayDocument:
    """Follows an array's document through changes of its shape and attributes.

    An array that a job is still filling has no stored document. It checks `owner`, the job's
    placeholder, instead. With `chunks_at`, the chunks are there and nothing is checked.
    """

    def __init__(
        self, node: Node, owner: Node | None, chunks_at: Location | None, search: SeparatorSearch
    ) -> None:
        self.owner, self.chunks_at, self._search = owner, chunks_at, search
        self.state = self._state_of(node)
        self.has_shrunk, self._as_of = False, next_moment()

    def __reduce__(self) -> tuple[type[ArrayDocument], tuple[object, ...]]:
        """A copy starts from this version, and follows the document by itself."""
        return ArrayDocument, (self.state.node, self.owner, self.chunks_at, self._search)

    def _state_of(self, node: Node) -> State:
        metadata, search = parse_metadata(node), None
        grid: ChunkGrid
        if metadata.rectilinear:
            grid = RectilinearGrid(metadata.shape, metadata.rectilinear.axes, metadata.keys)
        elif metadata.keys_are_announced:
            grid = ChunkGrid(metadata.shape, metadata.encoding.shape, metadata.keys)
        else:
            grid, search = UnannouncedGrid(metadata, self._search), self._search
        guard = None if self.chunks_at or node.store.is_immutable else self.owner or node
        return State(node, metadata, grid, guard, {}, search)

    def adopt(self, node: Node, as_of: int | None = None) -> State:
        """`as_of` is the moment before the node was loaded; by default it is the stored one now.

        What a slow thread loaded never replaces a later load. An append or a stream on the same
        handle would go back to a shape that it has already left.
        """
        as_of, new = next_moment() if as_of is None else as_of, self.state
        if node.raw != new.node.raw:
            new = self._successor(node)
        with _lock:
            if as_of > self._as_of:
                self.has_shrunk |= any(
                    map(operator.lt, new.metadata.shape, self.state.metadata.shape)
                )
                self.state, self._as_of = new, as_of
            return self.state

    def _successor(self, node: Node) -> State:
        old, new = self.state, self._state_of(node)
        is_same_array = new.metadata.stores_like(old.metadata)
        if is_same_array and old.known_separator:
            is_same_array = old.known_separator == new.grid.separator
        if not is_same_array:
            raise MetadataError(f"{node.where}: the array has been replaced since it was opened")
        return new

    def refresh(self) -> State:
        state, owner, as_of = self.state, self.owner, next_moment()
        if owner is None:
            return self.adopt(node_documents.reload(state.node), as_of)
        if node_documents.read_bytes(owner.store, owner.key) != owner.raw:
            store = self.chunks_at or state.node.store
            raise ExistsError(f"{store}: another job has taken it over")
        return state


class Engine(abc.ABC):
    """`encoding` and `object_shape` are those of its objects or, if they differ, of the largest."""

    index_size = 0  # of the index that every object has; 0 if they have none, or differ
    writes_in_place: bool  # a small write adds to a stored shard, and does not store it anew

    def __init__(self, document: ArrayDocument, settings: Settings, encoding: Encoding) -> None:
        self.document, self.settings, self.encoding = document, settings, encoding
        self.owner, self.chunks_at = document.owner, document.chunks_at
        self.store = document.chunks_at or self.node.store
        self.dtype, self.object_shape = self.metadata.dtype, encoding.shape
        self.is_variable = dtypes.is_variable(self.dtype)
        self.object_bytes = math.prod(self.object_shape) * self.dtype.itemsize

    @property
    def state(self) -> State:
        return self.document.state

    @property
    def node(self) -> Node:
        return self.document.state.node

    @property
    def metadata(self) -> ArrayMetadata:
        return self.document.state.metadata

    @property
    def grid(self) -> ChunkGrid:
        return self.document.state.grid

    @property
    def has_index(self) -> bool:
        """Whether all its objects are shards with an index of one size."""
        return self.index_size > 0

    @functools.cached_property
    def most_encoded_bytes(self) -> int:
        """The most that the codecs can make of an object whose items have a fixed size."""
        return chains.most_encoded(self.encoding, self.dtype.itemsize)

    def adopt(self, node: Node, as_of: int | None = None) -> State:
        """Goes on with another version of the document. MetadataError if it is another array's."""
        return self.document.adopt(node, as_of)

    def refresh(self) -> State:
        """Reads the document again, and adopts it."""
        return self.document.refresh()

    def _check_bounds(self, views: Sequence[View]) -> None:
        def fit(shape: Shape) -> bool:
            tops = ((top for _, top in selections.bounds_of(view)) for view in views)
            return all(all(map(operator.lt, each, shape)) for each in tops)

        if self.settings.bounded and not fit(self.metadata.shape):
            shape = self.refresh().metadata.shape  # it may have grown again
            if not fit(shape):
                raise ShrunkError(
                    f"{self.store}: out of bounds, since the array has shrunk to {shape}"
                )

    def _outlast_stopped_writes(self) -> None:
        errands.outlast_stopped_writes(lambda target: target.place == self.store.place)

    def write(self, views: Sequence[View], scope: WriteScope | None = None) -> None:
        """No view may be empty. It follows changes to the shape and the attributes."""
        if errands.running_writes:
            self._outlast_stopped_writes()
        store_fill = True if scope and scope.follows_a_stall else None
        attempt, state = self.prepare_write(views, store_fill), self.document.state
        keeps_all = not self.settings.bounded
        while True:
            if not self.owner and claims.check_not_moving(state.node, self.settings):
                state = self.refresh()
                continue
            if self.document.has_shrunk and scope is None:
                self._check_bounds(views)
            try:
                bounds = None if keeps_all else state.metadata.shape
                return attempt(state, scope or WriteScope(bounds))
            except StaleMetadataError:
                before, state = state, self.refresh()
                keeps_all |= state.node.raw == before.node.raw  # so it was an append's claim
                if scope and scope.check_claim and state.metadata.shape != before.metadata.shape:
                    scope.check_claim()
                    raise StoreError(
                        f"{self.store}: a writer that takes no claim changed its shape to "
                        f"{state.metadata.shape}, so the new rows were not added"
                    ) from None

    def stored_objects(self) -> dict[Position, int]:
        """The size of every object that exists, also beyond the array's shape. Needs a listing."""
        found = ((self.grid.position(key), size) for key, size in self.store.walk())
        return dict(sorted((position, size) for position, size in found if position is not None))

    def stored_positions(self, others: set[str] | None = None) -> Iterator[Position]:
        """Likewise, in bounded memory. The keys of any other files are added to `others`."""
        grid = self.grid
        for key in self.store.keys():  # noqa: SIM118
            if (position := grid.position(key)) is not None:
                yield position
            elif others is not None:
                others.add(key)

    def check_absent(self, keys: Sequence[str]) -> None:
        """For a caller that asked the store for these objects, and is about to take them for the
        fill value. MetadataError if one is stored under another spelling of its key."""
        if search := self.state.search:
            search.check_absent(keys)

    @abc.abstractmethod
    def with_settings(self, settings: Settings) -> Engine:
        """Returns an engine for the same array."""

    @property
    @abc.abstractmethod
    def decoded_shape(self) -> Shape:
        """What is decoded at once: a chunk, or all of a shard that is compressed as a whole."""

    @abc.abstractmethod
    def options(self, state: State, scope: WriteScope = KEEP_ALL) -> Options:
        """Returns the options for a call into libshard."""

    @abc.abstractmethod
    def layout_at(self, position: Position) -> Layout:
        """Returns that object's layout, for one operation. Strings that it decodes go with it."""

    @abc.abstractmethod
    def read(
        self, views: Sequence[View], pending: Sequence[View] = (), cached: bool = False
    ) -> None:
        """No view may be empty. `pending` are writes to read as if they were stored.

        Only reads that users ask for are `cached`. A job plans to need each chunk once.
        """

    @abc.abstractmethod
    def prepare_write(self, views: Sequence[View], store_fill: bool | None = None) -> Attempt:
        """An attempt raises StaleMetadataError if the guard fails. The next writes what is left."""

    @abc.abstractmethod
    def whole_object(self, position: Position) -> str | list[StoredBytes]:
        """Returns where libshard finds all of one object: its folder, or its bytes."""

    @abc.abstractmethod
    def rework(self, position: Position, operation: Callable[..., Result]) -> tuple[int, Result]:
        """Applies compact or repair to an object. Returns its old size and the result."""

    @abc.abstractmethod
    def new_shard(self, position: Position, buffer_bytes: int) -> NewShard:
        """Begins a shard that will replace whatever is there. Publishing it raises
        StaleMetadataError if the guard or a claim forbids that."""

    @abc.abstractmethod
    def is_known_absent(self, box: Box) -> bool:
        """Whether none of a box's objects exists. False if asking costs as much as reading."""
