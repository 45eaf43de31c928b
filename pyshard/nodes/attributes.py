"""A node's user attributes."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from typing import Any

from pyshard.engine import claims, node_documents
from pyshard.engine.base import Engine, next_moment
from pyshard.engine.node_documents import Node
from pyshard.engine.settings import Settings
from pyshard.errors import NotFoundError
from pyshard.format import documents
from pyshard.format.documents import Document
from pyshard.nodes import consolidated
from pyshard.stores import Location


def update_attributes(
    store: Location,
    zarr_format: int,
    kind: str,
    change: Callable[[Document], Document],
    settings: Settings,
) -> bytes:
    """Replaces them by a function of those stored now, which returns its argument to leave the file
    as it is. Returns the zarr.json or the .zattrs."""
    update = _update_v3 if zarr_format == 3 else _update_v2
    stored = update(store, kind, change, settings)
    consolidated.renew(store, zarr_format, settings)
    return stored or b""


def _update_v3(
    store: Location, kind: str, change: Callable[[Document], Document], settings: Settings
) -> bytes | None:
    def apply(raw: bytes | None) -> bytes:
        node = node_documents.parse(store, "zarr.json", raw)
        if node.kind != kind:
            raise NotFoundError(f"{node.where}: the {kind} no longer exists")
        claims.check_may_edit(store, node.raw)
        old = node_documents.read_attributes(node)
        if (new := change(old)) is old:
            return node.raw
        return node_documents.edited(node.raw, node.document | {"attributes": new}, node.where)

    return node_documents.update_bytes(store, "zarr.json", apply, settings)


def _update_v2(
    store: Location, kind: str, change: Callable[[Document], Document], settings: Settings
) -> bytes | None:
    main_key, where = f".z{kind}", f"{store}/.zattrs"

    def apply(raw: bytes | None) -> bytes:
        if store.version(main_key) is None and (raw is None or kind == "array"):
            raise NotFoundError(f"{store}: the {kind} no longer exists")
        old = {} if raw is None else documents.decode(raw, where)
        new = change(old)
        return raw if raw and new is old else documents.encode(new, where)

    with claims.unless_moving(store, main_key, settings):
        return node_documents.update_bytes(store, ".zattrs", apply, settings)


class Attributes(MutableMapping[str, Any]):
    """Each change is stored at once, merged under a lock with what others have stored.

    Values are copies: to change a nested one, assign it again.
    """

    def __init__(self, node: Node, settings: Settings, engine: Engine | None = None) -> None:
        self._node, self._settings, self._engine = node, settings, engine
        self._values: Document | None = None

    def _start_from(self, values: Document | None) -> None:
        """Takes those that were fetched along with the node."""
        self._values = values

    def _current(self) -> Document:
        if self._values is None:
            self._values = node_documents.read_attributes(self._node)
        return self._values

    def _change(self, change: Callable[[Document], Document]) -> None:
        """Replaces the attributes by a function of those that are stored now."""
        node, as_of = self._node, next_moment()
        raw = update_attributes(node.store, node.zarr_format, node.kind, change, self._settings)
        if node.zarr_format == 3:
            self._node, self._values = node_documents.parse(node.store, node.key, raw), None
            if self._engine:  # or its next read would find the document changed, and start again
                self._engine.adopt(self._node, as_of)
        else:
            self._values = documents.decode(raw, f"{node.store}/.zattrs")

    def __getitem__(self, key: str) -> Any:
        value = self._current()[key]
        return copy.deepcopy(value) if isinstance(value, dict | list) else value

    def __contains__(self, key: object) -> bool:
        return key in self._current()

    def __iter__(self) -> Iterator[str]:
        return iter(self._current())

    def __len__(self) -> int:
        return len(self._current())

    def __setitem__(self, key: str, value: Any) -> None:
        self.update({key: value})

    def __delitem__(self, key: str) -> None:
        if key not in self:
            raise KeyError(key)
        self._change(lambda old: {name: value for name, value in old.items() if name != key})

    def update(self, other: Any = (), /, **more: Any) -> None:  # type: ignore[override]
        """Stores all of them in one step."""
        added = documents.plain_attributes(dict(other, **more))
        self._change(lambda old: old | added)

    def put(self, attributes: Mapping[str, Any]) -> None:
        """Replaces all attributes."""
        replacement = documents.plain_attributes(attributes)
        self._change(lambda _: replacement)

    def clear(self) -> None:
        """Deletes all attributes, in one step."""
        self.put({})

    def asdict(self) -> dict[str, Any]:
        """Returns them as a plain dict. Changing that stores nothing."""
        return copy.deepcopy(self._current())

    def __repr__(self) -> str:
        return repr(self._current())
