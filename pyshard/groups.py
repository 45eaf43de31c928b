"""The public Group."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pyshard.arrays import Array, Opened, as_source
from pyshard.engine.nodes import Node
from pyshard.engine.opening import open_engine
from pyshard.engine.settings import Settings
from pyshard.errors import MissingMemberError
from pyshard.hierarchy import creation, finding, members
from pyshard.hierarchy.attributes import Attributes
from pyshard.hierarchy.members import Directory
from pyshard.stores import Location
from pyshard.stores.location import checked_path


def open_node(node: Node, settings: Settings, above: Directory | None = None) -> Array | Group:
    return (
        Array(open_engine(node, settings)) if node.kind == "array" else Group(node, settings, above)
    )


class Group(Mapping[str, "Array | Group"]):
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

    def _open(self, node: Node) -> Array | Group:
        return open_node(node, self._settings, self._directory)

    def __getitem__(self, name: str) -> Array | Group:
        node = self._directory.find(name)
        if node is None:
            raise MissingMemberError(f"{self.store}: it has no array or group {name!r}")
        return self._open(node)

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and self._directory.find(name) is not None

    def __iter__(self) -> Iterator[str]:
        return iter(self._directory.names())

    def __len__(self) -> int:
        return len(self._directory.names())

    def items(self) -> Any:
        """Fetched concurrently. Names that are only in stale consolidated metadata are left out."""
        return members.opened(self._directory.below(1), self._open).items()

    def values(self) -> Any:
        return dict(self.items()).values()

    def _place(self, name: str) -> tuple[Location, list[Location]]:
        """Where a new member goes, and the groups on the way there."""
        self._settings.check_writable(self.store)
        parts = checked_path(name).split("/")
        for part in parts:
            if not part or finding.is_reserved(part):
                raise ValueError(f"{name!r} cannot be the name of an array or group")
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
        compressors: Any = "auto",
        fill_value: Any = None,
        dimension_names: Sequence[str | None] | None = None,
        attributes: Mapping[str, Any] | None = None,
        index_location: str = "end",
        order: str = "C",
        chunk_key_encoding: Any = None,
        zarr_format: int | None = None,
        overwrite: bool = False,
        threads: int | None = None,
        durable: bool | None = None,
        write_strategy: str | None = None,
        cache: int | str | None = None,
    ) -> Array:
        """Like `pyshard.create_array`. Missing groups on the way are created."""
        store, parents = self._place(name)
        if zarr_format not in (None, self.zarr_format):
            raise ValueError(f"members must have the group's zarr_format, {self.zarr_format}")
        settings = self._settings.overridden(threads, durable, write_strategy, cache)
        layout = dict(
            shape=shape,
            dtype=dtype,
            chunks=chunks,
            shards=shards,
            compressors=compressors,
            fill_value=fill_value,
            dimension_names=dimension_names,
            index_location=index_location,
            order=order,
            chunk_key_encoding=chunk_key_encoding,
            zarr_format=self.zarr_format,
        )
        node = creation.create_array(
            store, settings, parents, as_source(data), attributes, overwrite, layout
        )
        return Array(open_engine(node, settings))

    def create_group(
        self, name: str, *, attributes: Mapping[str, Any] | None = None, overwrite: bool = False
    ) -> Group:
        store, parents = self._place(name)
        node = creation.create_group(
            store, self._settings, attributes, overwrite, self.zarr_format, parents
        )
        return Group(node, self._settings, self._directory)

    # A mapping would compare its members, by listing and opening them all.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        return f"<pyshard.Group {self.store}>"
