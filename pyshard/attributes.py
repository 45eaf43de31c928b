"""A node's user attributes."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from typing import Any

from pyshard import nodes
from pyshard.metadata import documents
from pyshard.metadata.documents import Document
from pyshard.nodes import Node, Settings


class Attributes(MutableMapping[str, Any]):
    """Each change is stored at once, merged under a lock with what others have stored.

    Values are copies: to change a nested one, assign it again.
    """

    def __init__(self, node: Node, settings: Settings, values: Document | None = None) -> None:
        self._node, self._settings, self._values = node, settings, values

    def _current(self) -> Document:
        if self._values is None and self._node.zarr_format == 3:
            self._values = self._node.document.get("attributes") or {}
        elif self._values is None:
            self._values = nodes.read_document(self._node.store, ".zattrs") or {}
        return self._values

    def _change(self, change: Callable[[Document], Document]) -> None:
        """Replaces the attributes by a function of those that are stored now."""
        node, settings = self._node, self._settings
        if node.zarr_format == 3:
            self._node = nodes.update(
                node,
                lambda now: (
                    now.document | {"attributes": change(now.document.get("attributes") or {})}
                ),
                settings,
            )
            self._values = None
            return
        where = f"{node.store}/.zattrs"

        def apply(raw: bytes | None) -> bytes:
            return documents.encode(
                change({} if raw is None else documents.decode(raw, where)), where
            )

        stored = nodes.update_bytes(node.store, ".zattrs", apply, settings)
        self._values = documents.decode(stored, where)

    def __getitem__(self, key: str) -> Any:
        return copy.deepcopy(self._current()[key])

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
        self.put({})

    def asdict(self) -> dict[str, Any]:
        return copy.deepcopy(self._current())

    def __repr__(self) -> str:
        return repr(self._current())
