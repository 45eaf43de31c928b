"""Where OME's metadata sits among a group's attributes, and the checks that all of it shares."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from pyshard.errors import UnsupportedError
from pyshard.format.documents import Document, field
from pyshard.stores.location import checked_path

if TYPE_CHECKING:
    from pyshard.ome.node import OmeNode

NEWEST_VERSION = (0, 6)
ZARR_FORMATS = {"0.4": 2, "0.5": 3}  # of the versions that can be written
_VERSIONED = ("plate", "well", "multiscales", "image-label")
_UNFINISHED = "pyshard_unfinished_ome"


def ome_part(attributes: Document) -> Document:
    """From 0.5 on it belongs under "ome", but real files leave some of it outside."""
    return attributes | field(attributes, "ome", dict, {})


def with_ome(attributes: Document, zarr_format: int, changes: Document) -> Document:
    """The attributes with some of OME's keys replaced, each where it is or else belongs."""
    nested = field(attributes, "ome", dict, None)
    if nested is None and (zarr_format == 2 or changes.keys() & attributes.keys()):
        return attributes | changes
    outside = {key: value for key, value in changes.items() if key in attributes}
    inside = changes if nested is None else {k: changes[k] for k in changes if k in nested}
    inside |= {key: value for key, value in changes.items() if key not in attributes}
    return attributes | outside | {"ome": (nested or {"version": "0.5"}) | inside}


def own_version(zarr_format: int) -> Document:
    """0.4 has a version in each object, and 0.5 one for them all."""
    return {"version": "0.4"} if zarr_format == 2 else {}


def version_of(attributes: Document) -> str | None:
    ome = ome_part(attributes)
    holders = [attributes.get("ome"), *(ome.get(key) for key in _VERSIONED)]
    for holder in holders:
        holder = holder[0] if isinstance(holder, list) and holder else holder
        if isinstance(holder, dict) and holder.get("version") is not None:
            return str(holder["version"])
    return None


def release(version: str | None) -> tuple[int, int] | None:
    """(0, 4) for "0.4-dev-spatialdata"."""
    found = re.match(r"(\d{1,9})\.(\d{1,9})", version or "")
    return (int(found[1]), int(found[2])) if found else None


def check_version(attributes: Document) -> None:
    version = version_of(attributes)
    if (release(version) or NEWEST_VERSION) > NEWEST_VERSION:
        raise UnsupportedError(f"OME-Zarr {version} is newer than the newest known version, 0.6")


def objects(holder: Mapping[str, Any], name: str, default: Any = ...) -> list[Document]:
    values = field(holder, name, list, default)
    if not all(isinstance(value, dict) for value in values):
        raise ValueError(f"{name!r} must be a list of objects, not {values!r:.100}")
    return list(values)


def member_path(value: Any) -> str:
    """A path from metadata, which must lead to somewhere below its group."""
    if not isinstance(value, str | int) or isinstance(value, bool):
        raise ValueError(f"a path must be a string, not {value!r:.100}")
    text = str(value).removeprefix("./")
    if text.startswith("/") or "://" in text or not (path := checked_path(text)):
        raise ValueError(f"invalid path {value!r:.200}: it must lead below its group")
    path.encode()  # JSON can hold lone surrogates, and no store can
    return path


def unfinished(attributes: Document) -> Document | None:
    """What a job that was interrupted noted about itself."""
    return field(attributes, _UNFINISHED, dict, None)  # type: ignore[no-any-return]


def may_be_unfinished(raw: bytes) -> bool:
    return _UNFINISHED.encode() in raw


def with_unfinished(attributes: Document, note: Document | None) -> Document:
    others = {key: value for key, value in attributes.items() if key != _UNFINISHED}
    return others if note is None else others | {_UNFINISHED: note}


def check_can_extend(node: OmeNode[Any]) -> None:
    """What is added to a group must be of the group's version."""
    node._check_writable()
    zarr_format = node._hierarchy.zarr_format
    if release(node.version) not in (None, (0, 4) if zarr_format == 2 else (0, 5)):
        raise UnsupportedError(
            f"{node._where}: it is OME-Zarr {node.version} in Zarr v{zarr_format}; only 0.4 in v2 "
            "and 0.5 in v3 can be written"
        )
