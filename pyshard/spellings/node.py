"""What arrays and groups have in common."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self

from pyshard.hierarchy.attributes import Attributes
from pyshard.stores import Location


class NodeSpellings:
    if TYPE_CHECKING:

        @property
        def store(self) -> Location: ...
        @property
        def attrs(self) -> Attributes: ...
        def __pyshard__(self) -> Any: ...

    @property
    def path(self) -> str:
        """Below the root of the store, such as "a/b". The root's own is empty."""
        return self.store.prefix[:-1]

    @property
    def name(self) -> str:
        """The path with a slash ahead of it."""
        return f"/{self.path}"

    @property
    def basename(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def read_only(self) -> bool:
        return not self.__pyshard__().settings.writable

    def update_attributes(self, new_attributes: Mapping[str, Any]) -> Self:
        self.attrs.update(new_attributes)
        return self
