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
        if self._values is None:
            self._values = nodes.read_attributes(self._node)
        return self._values

    def _change(self, change: Callable[[Document], Document]) -> None:
        """Replaces the attributes by a function of those that are stored now."""
        node = self._node
        raw = nodes.update_attributes(
            node.store, node.zarr_format, node.kind, change, self._settings
        )
        if node.zarr_format == 3:
            self._node, self._values = nodes.parse(node.store, node.key, raw), None
        else:
            self._values = documents.decode(raw, f"{node.store}/.zattrs")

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
