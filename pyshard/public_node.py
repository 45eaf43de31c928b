"""What arrays and groups have in common."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self

from pyshard.engine.dask_tokens import fresh_token
from pyshard.nodes.attributes import Attributes
from pyshard.stores import Location


class PublicNode:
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
        """The last part of the path."""
        return self.path.rpartition("/")[2]

    @property
    def read_only(self) -> bool:
        """Whether it was opened with mode "r". To write, open it again with mode "r+"."""
        return not self.__pyshard__().settings.writable

    def update_attributes(self, new_attributes: Mapping[str, Any]) -> Self:
        """Stores these attributes beside those that are there, and returns this object."""
        self.attrs.update(new_attributes)
        return self

    def __dask_tokenize__(self) -> str:
        """Its pickle, which Dask would take instead, stays the same when values are written."""
        return fresh_token()
