"""The public Group."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Mapping
from typing import Any

from pyshard import consolidated, creation, nodes
from pyshard.array import Array
from pyshard.attributes import Attributes
from pyshard.errors import LimitError, MissingMemberError, UnsupportedError
from pyshard.nodes import Node, Settings
from pyshard.stored import StoredArray
from pyshard.stores import Store
from pyshard.stores.requests import map_requests
from pyshard.stores.store import checked_path

MAX_GROUP_DEPTH = 32


class Group(Mapping[str, "Array | Group"]):
    """A Zarr group: a mapping from names, or paths such as "a/b", to arrays and groups."""

    def __init__(self, node: Node, settings: Settings, parent: Group | None = None) -> None:
        self._node, self._settings, self._parent = node, settings, parent
        self._attrs = Attributes(node, settings)
        self._paths: list[str] | None = None

    @property
    def attrs(self) -> Attributes:
        return self._attrs

    @property
    def store(self) -> Store:
        return self._node.store

    @property
    def zarr_format(self) -> int:
        return self._node.zarr_format

    def _find(self, name: Any) -> Node | None:
        """Always from the member's own document, since a consolidated copy can be stale."""
        path = checked_path(name)
        return nodes.find(self.store._child(path), None, self.zarr_format) if path else None

    def _open(self, node: Node) -> Array | Group:
        if node.kind == "array":
            return Array(StoredArray(node, self._settings))
        return Group(node, self._settings, self)

    def __getitem__(self, name: str) -> Array | Group:
        node = self._find(name)
        if node is None:
            raise MissingMemberError(f"{self.store}: it has no array or group {name!r}")
        return self._open(node)

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and self._find(name) is not None

    def _consolidated_paths(self) -> list[str]:
        if self._paths is None and self._parent is not None:
            prefix = self.store._prefix.removeprefix(self._parent.store._prefix)
            with contextlib.suppress(UnsupportedError):
                above = self._parent._consolidated_paths()
                self._paths = [path[len(prefix) :] for path in above if path.startswith(prefix)]
        if self._paths is None:
            entries = consolidated.read(self._node)
            if entries is None:
                raise UnsupportedError(
                    f"{self.store}: the group cannot be listed over HTTP without consolidated "
                    "metadata; open members by name, or run pyshard.consolidate_metadata on it"
                )
            self._paths = list(entries)
        return self._paths

    def _candidates(self) -> list[str]:
        if self.store._backend.can_list:
            names = {name[:-1] for name in self.store._children() if name.endswith("/")}
        else:
            names = {path.partition("/")[0] for path in self._consolidated_paths()}
        return sorted(name for name in names if name.strip(".") and "\\" not in name)

    def _member_nodes(self) -> dict[str, Node]:
        names = self._candidates()
        found = zip(names, map_requests(self.store, self._find, names), strict=True)
        return {name: node for name, node in found if node}

    def _is_member(self, name: str) -> bool:
        """Without parsing, so that one broken member does not hide the others."""
        child = self.store._child(name)
        keys = ["zarr.json"] if self.zarr_format == 3 else [".zarray", ".zgroup"]
        return any(nodes.read_bytes(child, key) is not None for key in keys)

    def __iter__(self) -> Iterator[str]:
        names = self._candidates()
        if not self.store._backend.can_list:
            return iter(names)
        return itertools.compress(names, map_requests(self.store, self._is_member, names))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def items(self) -> Any:
        """Fetched concurrently. Names that are only in stale consolidated metadata are left out."""
        return {name: self._open(node) for name, node in self._member_nodes().items()}.items()

    def values(self) -> Any:
        return dict(self.items()).values()

    def _descendants(self, depth: int = 0) -> Iterator[tuple[str, Node]]:
        """Every node below, each group ahead of its members."""
        if depth > MAX_GROUP_DEPTH:
            raise LimitError(
                f"{self.store}: groups nest deeper than the limit of {MAX_GROUP_DEPTH}"
            )
        for name, node in self._member_nodes().items():
            yield name, node
            if node.kind == "group":
                for path, below in Group(node, self._settings, self)._descendants(depth + 1):
                    yield f"{name}/{path}", below

    def _place(self, name: str) -> tuple[Store, list[Store]]:
        """Where a new member goes, and the groups on the way there."""
        self._settings.check_writable(self.store)
        parts = checked_path(name).split("/")
        for part in parts:
            if not part or nodes.is_reserved(part):
                raise ValueError(f"{name!r} cannot be the name of an array or group")
        *parents, store = (self.store._child("/".join(parts[: n + 1])) for n in range(len(parts)))
        return store, parents

    def create_array(self, name: str, **options: Any) -> Array:
        """Takes the options of `pyshard.create_array`. Missing groups on the way are created."""
        store, parents = self._place(name)
        if options.pop("zarr_format", self.zarr_format) != self.zarr_format:
            raise ValueError(f"members must have the group's zarr_format, {self.zarr_format}")
        inherited = self._settings
        settings = Settings.checked(
            "r+",
            options.pop("threads", inherited.threads),
            options.pop("durable", inherited.durable),
            options.pop("write_strategy", "rewrite" if inherited.rewrite else "auto"),
        )
        return creation.create_array(
            store, settings, parents=parents, zarr_format=self.zarr_format, **options
        )

    def create_group(
        self, name: str, *, attributes: Mapping[str, Any] | None = None, overwrite: bool = False
    ) -> Group:
        store, parents = self._place(name)
        node = creation.create_group(
            store, self._settings, attributes, overwrite, self.zarr_format, parents
        )
        return Group(node, self._settings, self)

    # A mapping would compare its members, by listing and opening them all.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        return f"<pyshard.Group {self.store}>"
