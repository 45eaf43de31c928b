"""Where OME's metadata sits among a group's attributes, and the checks that all of it shares."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from pyshard.errors import UnsupportedError
from pyshard.format.documents import Document, field, plain_attributes

NEWEST_VERSION = (0, 6)
ZARR_FORMATS = {"0.4": 2, "0.5": 3, "0.6": 3}  # of the versions that can be written
_VERSIONED = ("plate", "well", "multiscales", "image-label")


def ome_part(attributes: Document) -> Document:
    """From 0.5 on it belongs under "ome", but real files leave some of it outside."""
    return attributes | field(attributes, "ome", dict, {})


def with_ome(attributes: Document, version: str, changes: Document) -> Document:
    """The attributes with some of OME's keys replaced, each where it is or else belongs."""
    nested = field(attributes, "ome", dict, None)
    if nested is None and (version == "0.4" or changes.keys() & attributes.keys()):
        return attributes | changes
    outside = {key: value for key, value in changes.items() if key in attributes}
    inside = changes if nested is None else {k: changes[k] for k in changes if k in nested}
    inside |= {key: value for key, value in changes.items() if key not in attributes}
    return attributes | outside | {"ome": (nested or {"version": version}) | inside}


def user_attributes(given: Mapping[str, Any] | None, *reserved: str) -> Document:
    """Those that a user puts beside OME's."""
    own = plain_attributes({} if given is None else given)
    if taken := own.keys() & {"ome", "multiscales", "plate", "well", *reserved}:
        raise ValueError(f"attributes cannot hold {min(taken)!r}, which is OME's")
    return own


def own_version(version: str) -> Document:
    """0.4 has a version in each object, and later ones have one for them all."""
    return {"version": version} if version == "0.4" else {}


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


def zarr_format_of(version: str) -> int:
    if version not in ZARR_FORMATS:
        raise ValueError(f"version must be '0.4', '0.5' or '0.6', not {version!r}")
    return ZARR_FORMATS[version]


def version_to_write(stored: str | None, zarr_format: int) -> str:
    """What is added to a group must be of the group's version."""
    found = release(stored) or (0, 4 if zarr_format == 2 else 5)
    version = "{}.{}".format(*found)
    is_draft = version == "0.6" and "dev" in (
        stored or ""
    )  # they link coordinate systems otherwise
    if ZARR_FORMATS.get(version) != zarr_format or is_draft:
        raise UnsupportedError(
            f"it is OME-Zarr {stored} in Zarr v{zarr_format}; only 0.4 in v2, and 0.5 and 0.6 in "
            "v3, can be written"
        )
    return version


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
    parts = [part for part in text.split("/") if part]
    is_odd = text.startswith("/") or "://" in text or "\0" in text or "\\" in text
    if is_odd or not parts or "." in parts or ".." in parts:
        raise ValueError(f"invalid path {value!r:.200}: it must lead below its group")
    text.encode()  # JSON can hold lone surrogates, and no store can
    return "/".join(parts)
