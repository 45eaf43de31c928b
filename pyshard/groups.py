"""The public Group."""

from __future__ import annotations

from collections.abc import Callable, ItemsView, Iterator, Mapping, Sequence, ValuesView
from typing import Any, Unpack

import numpy as np

from pyshard.argument_types import DataLike, DataTypeLike, ShapeLike
from pyshard.arrays import Array, as_source
from pyshard.datasets import appends
from pyshard.display import text
from pyshard.engine.base import parse_metadata
from pyshard.engine.dask_tokens import fresh_token
from pyshard.engine.factory import open_engine
from pyshard.engine.node_documents import Node
from pyshard.engine.settings import Settings
from pyshard.errors import MissingMemberError, PyshardError
from pyshard.format import shapes
from pyshard.format.types import dtypes
from pyshard.jobs import new_arrays
from pyshard.nodes import creation, lookup, members, moves, ownership, transaction
from pyshard.nodes.attributes import Attributes
from pyshard.nodes.members import MemberIndex
from pyshard.options import (
    CreateMemberKeywords,
    InheritedKeywords,
    NewArrayKeywords,
    picked,
    spelled_out,
)
from pyshard.public_node import OpenNode, PublicNode
from pyshard.stores import Location
from pyshard.stores.location import checked_path


def checked_name(name: str) -> str:
    """Returns the path of a new member."""
    path = checked_path(name)
    if any(not part or lookup.is_reserved(part) for part in path.split("/")):
        raise ValueError(f"{name!r} cannot be the name of an array or group")
    return path


def open_node(node: Node, settings: Settings, above: MemberIndex | None = None) -> Array | Group:
    fetched = node.attributes
    if fetched is not None:
        node = node._replace(attributes=None)
    is_array = node.kind == "array"
    opened = Array(open_engine(node, settings)) if is_array else Group(node, settings, above)
    opened.attrs._start_from(fetched)  # noqa: SLF001
    return opened


def type_or_float(keywords: NewArrayKeywords) -> DataTypeLike | None:
    """Returns the type for the functions that make float64 unless they are given one, or data."""
    dtype = keywords.get("dtype")
    return float if dtype is None and keywords.get("data") is None else dtype


def store_new_array(
    store: Location,
    settings: Settings,
    parents: Sequence[Location],
    keywords: Mapping[str, object],
    shape: ShapeLike | None,
    dtype: DataTypeLike | None,
    zarr_format: int | None,
    overwrite: bool,
) -> Node:
    """Creates an array from a public function's keywords, and the groups at `parents` too."""
    given = picked(NewArrayKeywords, keywords)
    arguments = {**given, "shape": shape, "dtype": dtype, "data": as_source(given["data"])}
    arguments |= {"zarr_format": zarr_format, "overwrite": overwrite}
    return new_arrays.create_array(store, settings, parents, arguments)


def _summary(found: Node | PyshardError) -> str:
    """Returns what follows a member's name in a tree."""
    if isinstance(found, PyshardError):
        return f"({found})"
    if found.kind == "group":
        return ""
    try:
        metadata = parse_metadata(found)
    except PyshardError as error:
        return f"({error})"
    return f"{metadata.shape} {metadata.dtype}"


class Group(PublicNode, Mapping[str, "Array | Group"]):
    """A Zarr group. Get one from `create_group`, `open_group` or another group.

    It is a mapping from names, or paths such as "a/b", to arrays and groups: `g[name]` opens a
    member, `g[name] = values` stores an array in its place, and `del g[name]` deletes it.
    """

    def __init__(self, node: Node, settings: Settings, above: MemberIndex | None = None) -> None:
        settings = settings._replace(root=settings.root or node.store)
        super().__init__(node.store, settings, Attributes(node, settings))
        self._directory = MemberIndex(node, above)

    @property
    def _node(self) -> OpenNode:
        return OpenNode(self._directory.node, self._settings)

    @property
    def zarr_format(self) -> int:
        """The version of Zarr that it and its members are stored in: 2 or 3."""
        return self._directory.node.zarr_format

    def refresh(self) -> None:
        """Loads the attributes, and the names in consolidated metadata, as they are now."""
        self._store.forget()
        self._directory = self._directory.refreshed()
        self._attrs = Attributes(self._directory.node, self._settings)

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

    def items(self) -> ItemsView[str, Array | Group]:
        """Returns pairs of name and member, like `members()`."""
        return members.opened(self._directory.below(1, with_attributes=True), self._open).items()

    def values(self) -> ValuesView[Array | Group]:
        """Returns the members that `items` has, without their names."""
        return members.opened(self._directory.below(1, with_attributes=True), self._open).values()

    def members(self, max_depth: int | None = 0) -> tuple[tuple[str, Array | Group], ...]:
        """Returns pairs of path and member, down to `max_depth` more levels, or with None to any.

        They are fetched concurrently. A member that a job has not finished is left out, and so is
        one with an unknown extension, with a warning. `g[name]` raises the reason for either.
        """
        if max_depth is not None and max_depth < 0:
            raise ValueError(f"max_depth must be None or at least 0, not {max_depth}")
        depth = None if max_depth is None else max_depth + 1
        found = self._directory.below(depth, with_attributes=True)
        return tuple(members.opened(found, self._open).items())

    def arrays(self) -> Iterator[tuple[str, Array]]:
        """Yields the name and the Array of each member that is an array."""
        return iter([(name, each) for name, each in self.members() if isinstance(each, Array)])

    def groups(self) -> Iterator[tuple[str, Group]]:
        """Yields the name and the Group of each member that is a group."""
        return iter([(name, each) for name, each in self.members() if isinstance(each, Group)])

    def array_keys(self) -> Iterator[str]:
        """Yields the names of the members that are arrays."""
        return (name for name, _ in self.arrays())

    def group_keys(self) -> Iterator[str]:
        """Yields the names of the members that are groups."""
        return (name for name, _ in self.groups())

    def tree(self, *, level: int | None = None) -> text.Report:
        """Returns the members as text, down to `level` levels. A broken one says what is wrong."""
        found = self._directory.below(level)
        return text.tree(self.name, {path: _summary(each) for path, each in found.items()})

    @property
    def info(self) -> text.Report:
        """Its name, format and store, as text. `tree` shows its members."""
        rows = [("Name", self.name), ("Type", "Group"), ("Zarr format", self.zarr_format)]
        return text.facts([*rows, ("Read-only", self.read_only), ("Store", self.store)])

    def _place(self, name: str) -> tuple[Location, list[Location]]:
        """Returns where a new member goes, and the groups on the way there."""
        self._settings.check_writable(self.store)
        parts = checked_name(name).split("/")
        *parents, store = (self.store.child("/".join(parts[: n + 1])) for n in range(len(parts)))
        return store, parents

    @spelled_out(CreateMemberKeywords)
    def create_array(
        self,
        name: str,
        shape: ShapeLike | None = None,
        dtype: DataTypeLike | None = None,
        *,
        zarr_format: int | None = None,
        overwrite: bool = False,
        **keywords: Unpack[CreateMemberKeywords],
    ) -> Array:
        """Creates an array, from `shape` and `dtype` or from `data`, and returns it.

        `name` may be a path, whose missing groups are created. `zarr_format` can only be the
        group's. `overwrite` replaces a member of that name, once the new one is whole.
        """
        store, parents = self._place(name)
        if zarr_format not in (None, self.zarr_format):
            raise ValueError(f"members must have the group's zarr_format, {self.zarr_format}")
        settings = self._settings.overridden(**picked(InheritedKeywords, keywords))
        node = store_new_array(
            store, settings, parents, keywords, shape, dtype, self.zarr_format, overwrite
        )
        return Array(open_engine(node, settings))

    def create_group(
        self, name: str, *, attributes: Mapping[str, Any] | None = None, overwrite: bool = False
    ) -> Group:
        """Creates a group with these `attributes`, and returns it.

        `name` may be a path, whose missing groups are created. `overwrite` replaces a member of
        that name.
        """
        store, parents = self._place(name)
        node = creation.create_group(
            store, self._settings, attributes, overwrite, self.zarr_format, parents
        )
        return Group(node, self._settings, self._directory)

    def require_group(self, name: str, *, overwrite: bool = False) -> Group:
        """Returns the group that is there, or a new one. With `overwrite` it is always new."""
        if overwrite:
            return self.create_group(name, overwrite=True)
        found = self._found_or_created(name, "group", lambda: self.create_group(name)._node.stored)
        return Group(found, self._settings, self._directory)

    @spelled_out(NewArrayKeywords)
    def require_array(
        self,
        name: str,
        shape: ShapeLike,
        *,
        exact: bool = False,
        **keywords: Unpack[NewArrayKeywords],
    ) -> Array:
        """Returns the array that is there, or creates it with these options.

        One that is there must have this `shape`, and a type that casts safely to `dtype`, or with
        `exact` that very type. Otherwise it raises TypeError.
        """

        def create() -> Node:
            store, parents = self._place(name)
            dtype = type_or_float(keywords)
            return store_new_array(
                store, self._settings, parents, keywords, shape, dtype, self.zarr_format, False
            )

        array = Array(open_engine(self._found_or_created(name, "array", create), self._settings))
        if array.shape != (shape := shapes.as_shape(shape, "shape", 0)):
            raise TypeError(f"{array.store}: its shape is {array.shape}, not {shape}")
        dtype = keywords.get("dtype")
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

    def __setitem__(self, name: str, data: DataLike) -> None:
        """Stores the values as an array, which replaces any member of that name."""
        self.create_array(name, data=data, overwrite=True)

    def append(self, dataset: Mapping[Any, Any], dim: str) -> int:
        """Grows every variable that has the dimension `dim`, and returns that dimension's length.

        `dataset` is an xarray Dataset or DataTree, or a mapping from names to arrays. Its values
        are encoded as the stored ones are. Readers of the consolidated metadata see all of them or
        none, and after a kill the same call can be repeated. Several processes may append at once.
        """
        length = appends.append(self._directory.node, self._settings, dataset, dim)
        self.refresh()
        return length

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
        """Moves the member `source` to the path `dest`, where nothing may be yet.

        Groups on the way are created. In a folder it is one rename. Any other store is given a
        copy, and refuses writes to the member meanwhile.
        """
        (old, _), (new, parents) = self._unlinked_place(source), self._unlinked_place(dest)
        if (node := lookup.find_any(old, self.zarr_format)) is None:
            raise self._missing(source)
        moves.rename(node, new, parents, self._settings)

    # A mapping would compare its members, by listing and opening them all.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __bool__(self) -> bool:
        return True

    def __dask_tokenize__(self) -> str:
        """Its pickle, which Dask would take instead, stays the same when values are written."""
        return fresh_token()

    def __repr__(self) -> str:
        return f"<pyshard.Group {self.store}>"
