"""What arrays and groups have in common."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

from pyshard.engine.base import Engine
from pyshard.engine.node_documents import Node
from pyshard.engine.settings import Settings
from pyshard.nodes.attributes import Attributes
from pyshard.stores import Location


class OpenNode(NamedTuple):
    """The `_node` of an Array or a Group: all that the rest of pyshard may use of its insides."""

    stored: Node
    settings: Settings
    engine: Engine | None = None  # an array's, unless the caller is inside its batch


class PublicNode:
    def __init__(self, store: Location, settings: Settings, attrs: Attributes) -> None:
        self._store, self._settings, self._attrs = store, settings, attrs

    @property
    def store(self) -> Location:
        """Where it is. `str` gives the path or URL, and `store.stats` counts requests and bytes."""
        return self._store

    @property
    def attrs(self) -> Attributes:
        """Its attributes, as a mapping of JSON values. Each change is stored at once."""
        return self._attrs

    @property
    def path(self) -> str:
        """Its path below the root of the store, such as "a/b". The root's own is empty."""
        return self._store.prefix[:-1]

    @property
    def name(self) -> str:
        """Its `path` with a slash ahead of it, such as "/a/b"."""
        return f"/{self.path}"

    @property
    def basename(self) -> str:
        """The last part of its `path`, such as "b"."""
        return self.path.rpartition("/")[2]

    @property
    def read_only(self) -> bool:
        """Whether it was opened with mode "r". To write, open it again with mode "r+"."""
        return not self._settings.writable

    def update_attributes(self, new_attributes: Mapping[str, Any]) -> Self:
        """Stores these attributes beside those that are there, and returns this object."""
        self._attrs.update(new_attributes)
        return self
