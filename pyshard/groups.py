"""The public Group."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Unpack

import numpy as np

from pyshard.arrays import Array, Opened, as_source
from pyshard.display import text
from pyshard.engine.base import parse_metadata
from pyshard.engine.factory import open_engine
from pyshard.engine.node_documents import Node
from pyshard.engine.settings import Settings
from pyshard.errors import MissingMemberError, PyshardError
from pyshard.format import shapes
from pyshard.format.types import dtypes
from pyshard.format.types.fill import DEFAULT
from pyshard.jobs import new_arrays
from pyshard.nodes import creation, lookup, members, moves, ownership, transaction
from pyshard.nodes.attributes import Attributes
from pyshard.nodes.members import Directory
from pyshard.options import LayoutKeywords, spelled_out
from pyshard.public_node import PublicNode
from pyshard.stores import Location
from pyshard.stores.location import checked_path


def checked_name(name: str) -> str:
    """The path of a new member."""
    path = checked_path(name)
    if any(not part or lookup.is_reserved(part) for part in path.split("/")):
        raise ValueError(f"{name!r} cannot be the name of an array or group")
    return path


def open_node(node: Node, settings: Settings, above: Directory | None = None) -> Array | Group:
    return (
        Array(open_engine(node, settings)) if node.kind == "array" else Group(node, settings, above)
    )


def _summary(found: Node | PyshardError) -> str:
    try:
        if isinstance(found, PyshardError):
            raise found
        if found.kind == "group":
            return ""
        metadata = parse_metadata(found)
        return f"{metadata.shape} {metadata.dtype}"
    except PyshardError as error:
        return f"({error})"


class Group(PublicNode, Mapping[str, "Array | Group"]):
    """A Zarr group: a mapping from names, or paths such as "a/b", to arrays and groups."""

    def __init__(self, node: Node, settings: Settings, above: Directory | None = None) -> None:
        self._node, self._settings = node, settings._replace(root=settings.root or node.store)
        self._attrs = Attributes(node, self._settings)
        self._directory = Directory(node, above)

    def __pyshard__(self) -> Opened:
        return Opened(self._node, self._settings)

    @property
    def attrs(self) -> Attributes:
        return self._attrs

    @property
    def store(self) -> Location:
        return self._node.store

    @property
    def zarr_format(self) -> int:
        return self._node.zarr_format

    def refresh(self) -> None:
        """Loads the attributes, and the names in consolidated metadata, as they are now."""
        self._directory = self._directory.refreshed()
        self._node = self._directory.node
        self._attrs = Attributes(self._node, self._settings)

    def _missing(self, name: str) -> MissingMemberError:
        return MissingMemberError(f"{self.store}: it has no array or group {name!r}")

    def _open(self, node: Node) -> Array | Group:
        return open_node(node, self._settings, self._directory)

    def __getitem__(self, name: str) -> Array | Group:
        node = self._directory.find(name)
        if node is None:
            raise self._missing(name)
        return self._open(node)

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and self._directory.has(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._directory.names())

    def __len__(self) -> int:
        return len(self._directory.names())

    def items(self) -> Any:
        """Fetched concurrently. Names that are only in stale consolidated metadata are left out."""
        return members.opened(self._directory.below(1), self._open).items()

    def values(self) -> Any:
        return dict(self.items()).values()

    def members(self, max_depth: int | None = 0) -> tuple[tuple[str, Array | Group], ...]:
        """Pairs of path and member, down to `max_depth` more levels, or with None to any depth."""
        if max_depth is not None and max_depth < 0:
            raise ValueError(f"max_depth must be None or at least 0, not {max_depth}")
        found = self._directory.below(None if max_depth is None else max_depth + 1)
        return tuple(members.opened(found, self._open).items())

    def arrays(self) -> Iterator[tuple[str, Array]]:
        return iter([(name, each) for name, each in self.members() if isinstance(each, Array)])

    def groups(self) -> Iterator[tuple[str, Group]]:
        return iter([(name, each) for name, each in self.members() if isinstance(each, Group)])

    def array_keys(self) -> Iterator[str]:
        return (name for name, _ in self.arrays())

    def group_keys(self) -> Iterator[str]:
        return (name for name, _ in self.groups())

    def tree(self, *, level: int | None = None) -> text.Report:
        """The members as text, down to `level` levels. One that cannot be opened says why."""
        found = self._directory.below(level)
        return text.tree(self.name, {path: _summary(each) for path, each in found.items()})

    @property
    def info(self) -> text.Report:
        rows = [("Name", self.name), ("Type", "Group"), ("Zarr format", self.zarr_format)]
        return text.facts([*rows, ("Read-only", self.read_only), ("Store", self.store)])

    def _place(self, name: str) -> tuple[Location, list[Location]]:
        """Where a new member goes, and the groups on the way there."""
        self._settings.check_writable(self.store)
        parts = checked_name(name).split("/")
        *parents, store = (self.store.child("/".join(parts[: n + 1])) for n in range(len(parts)))
        return store, parents

    def create_array(
        self,
        name: str,
        shape: Any = None,
        dtype: Any = None,
        *,
        data: Any = None,
        chunks: Any = "auto",
        shards: Any = "auto",
        filters: Any = "auto",
        serializer: Any = "auto",
        compressors: Any = "auto",
        compressor: Any = "auto",
        fill_value: Any = DEFAULT,
        dimension_names: Sequence[str | None] | None = None,
        attributes: Mapping[str, Any] | None = None,
        index_location: str = "end",
        order: str | None = "C",
        chunk_key_encoding: Any = None,
        zarr_format: int | None = None,
        overwrite: bool = False,
        threads: int | None = None,
        durable: bool | None = None,
        write_strategy: str | None = None,
        cache: int | str | None = None,
        single_writer: bool | None = None,
    ) -> Array:
        """Like `pyshard.create_array`. Missing groups on the way are created."""
        keywords = dict(locals(), data=as_source(data), zarr_format=self.zarr_format)
        store, parents = self._place(name)
        if zarr_format not in (None, self.zarr_format):
            raise ValueError(f"members must have the group's zarr_format, {self.zarr_format}")
        settings = self._settings.overridden(threads, durable, write_strategy, cache, single_writer)
        return Array(
            open_engine(new_arrays.create_array(store, settings, parents, keywords), settings)
        )

    def create_group(
        self, name: str, *, attributes: Mapping[str, Any] | None = None, overwrite: bool = False
    ) -> Group:
        store, parents = self._place(name)
        node = creation.create_group(
            store, self._settings, attributes, overwrite, self.zarr_format, parents
        )
        return Group(node, self._settings, self._directory)

    def require_group(self, name: str, *, overwrite: bool = False) -> Group:
        """The group that is there, or a new one."""
        if overwrite:
            return self.create_group(name, overwrite=True)
        found = self._found_or_created(
            name, "group", lambda: self.create_group(name).__pyshard__().node
        )
        return Group(found, self._settings, self._directory)

    @spelled_out(LayoutKeywords)
    def require_array(
        self,
        name: str,
        shape: Any,
        *,
        exact: bool = False,
        data: Any = None,
        fill_value: Any = DEFAULT,
        **keywords: Unpack[LayoutKeywords],
    ) -> Array:
        """The array that is there, or a new one. One that is there must have this shape, and a type
        that casts safely to `dtype`, or with `exact` that very type."""
        dtype = keywords.get("dtype")
        given = dict(keywords, shape=shape, fill_value=fill_value, zarr_format=self.zarr_format)
        given |= {"data": as_source(data), "dtype": float if dtype is data is None else dtype}

        def create() -> Node:
            store, parents = self._place(name)
            return new_arrays.create_array(store, self._settings, parents, given)

        array = Array(open_engine(self._found_or_created(name, "array", create), self._settings))
        if array.shape != (shape := shapes.as_shape(shape, "shape", 0)):
            raise TypeError(f"{array.store}: its shape is {array.shape}, not {shape}")
        wanted = array.dtype if dtype is None else dtypes.from_user(dtype)
        if not np.can_cast(array.dtype, wanted, "equiv" if exact else "safe"):
            raise TypeError(f"{array.store}: its data type is {array.dtype}, not {wanted}")
        return array

    def _found_or_created(self, name: str, kind: str, create: Callable[[], Node]) -> Node:
        store = self.store.child(checked_name(name))
        node = creation.found_or_created(store, kind, self.zarr_format, create)
        if node.kind != kind:
            raise TypeError(f"{store}: it is no {kind}, but an existing {node.kind}")
        return node

    def __setitem__(self, name: str, data: Any) -> None:
        """Stores the values as an array, which replaces any member of that name."""
        self.create_array(name, data=data, overwrite=True)

    def _unlinked_place(self, name: str) -> tuple[Location, list[Location]]:
        store, parents = self._place(name)
        if link := next((each for each in parents if each.is_link), None):
            raise ValueError(f"{link}: it is a symbolic link, and what it leads to is not changed")
        return store, parents

    def __delitem__(self, name: str) -> None:
        """Deletes a member with all its own. Files that are not Zarr's stay, and so does what a
        link leads to."""
        store, _ = self._unlinked_place(name)
        found = lookup.zarr_documents(store)  # also an unfinished node, or one that we cannot open
        formats = {3 if key == "zarr.json" else 2 for key in found}
        if self.zarr_format not in formats and ownership.mark_in(found) is None:
            self._directory.find(name)  # a malformed document raises its own error
            raise self._missing(name)
        transaction.delete(store, self._settings)

    def move(self, source: str, dest: str) -> None:
        """Gives a member another path, where nothing is yet. Groups on the way are created."""
        (old, _), (new, parents) = self._unlinked_place(source), self._unlinked_place(dest)
        if (node := lookup.find_any(old, self.zarr_format)) is None:
            raise self._missing(source)
        moves.rename(node, new, parents, self._settings)

    # A mapping would compare its members, by listing and opening them all.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        return f"<pyshard.Group {self.store}>"
