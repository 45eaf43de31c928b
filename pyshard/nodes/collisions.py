"""Refuses a new node that would overwrite files that are not ours, or take them for its own."""

from __future__ import annotations

from pyshard.engine.node_documents import METADATA_KEYS, NODE_KEYS
from pyshard.errors import ExistsError
from pyshard.nodes import deletion
from pyshard.nodes.drafts import NewTree
from pyshard.nodes.folder_contents import first_file
from pyshard.nodes.ownership import Ownership
from pyshard.stores import Location
from pyshard.stores.location import parents_of


def check_folder(store: Location, names: set[str], change: NewTree) -> None:
    """For a folder that is no node. Hidden files are the desktop's, and do no harm."""
    in_the_way = names.intersection(NODE_KEYS)
    if change.needs_empty_folder:
        in_the_way |= names.intersection(METADATA_KEYS)
    # A new array would take old files for its chunks, and overwrite must find a node or nothing.
    if change.needs_empty_folder or change.overwrite or change.root.node.kind == "array":
        in_the_way |= {name for name in names if not name.startswith(".")}
    members = {path.partition("/")[0] for path in change.tree}
    in_the_way |= {name for name in names if name.removesuffix("/") in members}
    if in_the_way and (key := first_file(store, in_the_way, change.owned.has_file)):
        raise ExistsError(
            f"{store}: it is no Zarr array or group, but holds {key!r}; nothing was deleted"
        )


def check_beside(store: Location, old: Ownership, change: NewTree) -> None:
    """For the files that will stay when the old node goes."""
    new = change.owned
    folders = {folder for key in change.other_files for folder in parents_of(key)}
    reach = old | new | Ownership(dict.fromkeys(folders, ()))
    for key in deletion.listing(store, reach):
        if key.endswith("/") or old.has(store, key):
            continue
        if key in change.other_files:
            is_in_the_way = not change.other_files[key]()
        else:
            is_in_the_way = new.has_file(key) or new.has_folder(key) or key in folders
        if is_in_the_way:
            raise ExistsError(
                f"{store}/{key}: it is not part of what is replaced, and the new array or group "
                "needs its name; move it away. Nothing was deleted."
            )
