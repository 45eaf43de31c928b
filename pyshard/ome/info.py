"""What `pyshard info` shows of a store, as plain values."""

from __future__ import annotations

from typing import Any

from pyshard import node_facts
from pyshard.arrays import Array
from pyshard.errors import PyshardError
from pyshard.groups import Group
from pyshard.node_facts import Member
from pyshard.ome.api import recognize
from pyshard.ome.base import OmeGroup
from pyshard.ome.cache import DocumentCache
from pyshard.ome.image import Image
from pyshard.ome.labels import label_nodes
from pyshard.ome.node import WELL, ImageNode, attempt
from pyshard.ome.plate import Plate
from pyshard.ome.pyramid import UNFINISHED, Pyramid
from pyshard.ome.reports import descriptions, facts
from pyshard.ome.reports.facts import Facts
from pyshard.ome.spec import notes


def _of_image(image: ImageNode) -> Facts:
    found = facts.of_image(Pyramid(image))
    labels = label_nodes(image) if found["labels"] else []
    states = image.cache.map(lambda label: attempt(lambda: label.is_unfinished), labels)
    found["errors"] += [
        f"{label.where}: {UNFINISHED}" if state is True else str(state)
        for label, state in zip(labels, states, strict=True)
        if state
    ]
    if image.note(notes.UPDATE) is not None:
        found["errors"].append("its labels have yet to follow an update; finish that with update()")
    return found


def _of_images(group: OmeGroup[Any]) -> Facts:
    rows = group.describe()
    usual, found = descriptions.usual(rows), {}
    if isinstance(group, Plate):
        found = facts.of_plate(group._node)
        for well in found["wells"]:
            names = attempt(group._node.child(well["path"], WELL).load)
            well["images"] = (
                None
                if isinstance(names, PyshardError)
                else [f"{well['path']}/{name}" for name in names]
            )
    return found | {
        "images": [
            row._asdict()
            | {
                "dtype": None if row.error else str(row.dtype),
                "differs": descriptions.differs(row, usual),
            }
            for row in rows
        ],
        "errors": [f"{row.path}: {row.error}" for row in rows if row.error],
    }


def _of_group(group: OmeGroup[Any]) -> Facts:
    node = group._node
    found = _of_image(node) if isinstance(group, Image) else _of_images(group)
    version = attempt(lambda: group.version)
    known = {"kind": node.kind.name, "version": version if isinstance(version, str) else None}
    return known | found | {"pyramid_unfinished": node.is_unfinished}


def _recognized(root: Array | Group) -> OmeGroup[Any] | None:
    if not isinstance(root, Group):
        return None
    node, settings, _ = root._node
    cache = DocumentCache(root.store, settings, root.zarr_format)
    cache.remember_root(node)
    return recognize(cache)


def of_store(root: Array | Group, everything: bool) -> Facts:
    """The root's facts, with those of its "members" and, if it is OME-Zarr, under "ome" its own.

    A plate's thousands of arrays would bury its grid, so they are there only with `everything`.
    """
    try:
        group = _recognized(root)
        ome = group and _of_group(group)
    except PyshardError as error:
        group, ome = None, {"kind": None, "errors": [str(error)]}
    members: list[tuple[str, Member]] = [("", root)]
    if group is None or everything or (isinstance(group, Image) and root.store.can_list):
        members = node_facts.opened_members(root)
    elif isinstance(group, Image):  # HTTP can list only what OME names
        levels = facts.opened_levels(Pyramid(group._node))
        members += zip(group._node.model.paths, levels, strict=True)
    first, *others = (node_facts.of_member(path, member) for path, member in members)
    return first | {"members": others} | ({"ome": ome} if ome else {})


def has_errors(found: Facts) -> bool:
    """Whether anything is broken or unfinished."""
    ome = found.get("ome", {})
    is_broken = any("error" in each for each in (found, *found["members"]))
    return is_broken or bool(ome.get("errors") or ome.get("pyramid_unfinished"))
