"""What the public images, wells, plates and collections share."""

from __future__ import annotations

import functools
from typing import Any, Generic, TypeVar

from pyshard.ome.attrs import warning_copy
from pyshard.ome.reports import descriptions, inventory, notebook
from pyshard.ome.spec.ome_xml import OmeXml
from pyshard.ome.stored.containers import Stored
from pyshard.stores import Location

S = TypeVar("S", bound=Stored)


class OmeNode(Generic[S]):
    """Making one costs no request."""

    def __init__(self, stored: S) -> None:
        self._stored = stored

    def __pyshard__(self) -> S:
        return self._stored

    @property
    def store(self) -> Location:
        return self._stored.store

    @property
    def attrs(self) -> dict[str, Any]:
        """A copy of the group's attributes. Changing it stores nothing, and warns of that."""
        return warning_copy(self._stored.attributes)

    @property
    def version(self) -> str | None:
        """As the files spell it. A group that gives none has that of its first image."""
        return self._stored.version

    @functools.cached_property
    def _xml(self) -> OmeXml | None:
        return self._stored.read_xml()

    @property
    def ome_xml(self) -> str | None:
        """The text of OME/METADATA.ome.xml, if there is one."""
        return self._xml and self._xml.text

    @property
    def image_names(self) -> tuple[str | None, ...]:
        """The names of the images in `ome_xml`, in its order."""
        return self._xml.image_names if self._xml else ()

    def refresh(self) -> None:
        """Sees what others have stored since: forgets the metadata that was fetched here and
        below, and refreshes the levels that are open."""
        vars(self).pop("_xml", None)
        self._stored.cache.refresh(self._stored.path)

    def describe(self, *, verify: bool = False) -> list[descriptions.Row]:
        """One row for each image, with `path`, `shapes`, `dtype` and `error`.

        Consolidated metadata is used if there is any; `verify` asks each node itself instead. A
        well that cannot be read gives one row, with its own path and the error.
        """
        return descriptions.describe(self._stored, verify)

    def files(self, *, chunks: bool = False) -> list[str]:
        """The files that make this up, labels included, as paths from here."""
        return inventory.files(self._stored, chunks)

    def __repr__(self) -> str:
        return f"<pyshard.ome.{type(self).__name__} {self._stored.where}>"

    def _repr_html_(self) -> str:
        return notebook.html_of(self._stored)
