"""What a folder holds, beyond the empty folders and the desktop's files that a deleted node leaves.

Azure's hierarchical namespace keeps emptied folders, gcsfuse and the consoles store a marker for
each, and Finder and Explorer put their own files into any folder that was looked at.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable

from pyshard.engine.node_documents import METADATA_KEYS
from pyshard.format import marks
from pyshard.nodes import lookup
from pyshard.stores import Location

_EXPLORERS = ("thumbs.db", "desktop.ini")


def _is_the_desktops(key: str) -> bool:
    *folders, name = key.split("/")
    if name in METADATA_KEYS or any(each.startswith(marks.PREFIX) for each in (*folders, name)):
        return False
    return name.startswith(".") or name.lower() in _EXPLORERS


def first_file(
    store: Location, names: Iterable[str], needs_name: Callable[[str], bool] = lambda _: False
) -> str | None:
    """Returns the key of one file or link at or below `names`, which are from the store's listing.
    An empty folder counts only if a new file `needs_name`."""
    for name in sorted(names):
        keys: Iterable[str] = [""]
        if name.endswith("/"):
            if not lookup.folder_names({name}) or (folder := store.child(name)).is_link:
                return name
            keys = itertools.chain(folder.tree(), keys) if store.has_links else folder.keys()
        for key in (name + each for each in keys):
            if needs_name(key[:-1]) if key.endswith("/") else not _is_the_desktops(key):
                return key
    return None
