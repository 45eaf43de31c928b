"""Keeps a copy from taking in private files through the symbolic links of a downloaded source."""

from __future__ import annotations

import os
from collections.abc import Iterable

from pyshard.engine.node_documents import METADATA_KEYS
from pyshard.errors import UnsupportedError
from pyshard.stores import Location
from pyshard.stores.resolve import from_path

_ANNEX = "/.git/annex/objects/"  # where DataLad keeps the contents of a dataset's files


class Links:
    """Judges where the files of one source really are."""

    def __init__(self, root: Location, document: str) -> None:
        self._root, self._document = root, document

    def _outside(self, store: Location, key: str) -> str | None:
        """Returns where a key really is, if that is outside the source. Download caches keep all
        files of a dataset in one folder, so the folder of its document counts as inside."""
        real = store.real_path(key)
        if real is None or real.startswith(self._root.place) or _ANNEX in real:
            return None
        document = self._root.real_path(self._document) or ""
        return None if os.path.dirname(real) == os.path.dirname(document) else real

    def leads_out(self, folder: Location) -> bool:
        return self._outside(folder, "") is not None

    def check_file(self, store: Location, key: str) -> None:
        """For a file that is copied whatever it holds."""
        if real := self._outside(store, key):
            raise _refusal(store, key, real)

    def check_attributes(self, store: Location) -> None:
        """Any JSON passes for a v2 node's attributes."""
        real = self._outside(store, ".zattrs")
        if real and os.path.basename(real) not in METADATA_KEYS:
            raise _refusal(store, ".zattrs", real)

    def check_chunk(self, key: str) -> None:
        """It may be another array's."""
        if not (real := self._outside(self._root, key)):
            return
        folder = real
        for _ in range(key.count("/") + key.count(".") + 2):  # as deep as any spelling of it
            folder = os.path.dirname(folder)
            if not all(map(from_path(folder).is_known_absent, ("zarr.json", ".zarray"))):
                return
        raise _refusal(self._root, key, real)


def _refusal(store: Location, key: str, real: str) -> UnsupportedError:
    return UnsupportedError(
        f"{store}/{key}: a symbolic link leads out of the source to {real}, which is no file of "
        "Zarr's; remove the link, or put a copy of the file in its place"
    )


def check_raw_chunks(store: Location, document: str, keys: Iterable[str]) -> None:
    """For an array with no codec, where any file of the right size passes for a chunk."""
    links = Links(store, document)
    for key, _ in store.links_out(keys):
        links.check_chunk(key)
