"""An image's channels, as its "omero" metadata has them."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from pyshard.format.boxes import Shape
from pyshard.format.documents import Document, field, plain_attributes
from pyshard.ome.spec.axes import Axis
from pyshard.ome.spec.namespace import objects

_COLORS = ("FF0000", "00FF00", "0000FF", "FF00FF", "00FFFF", "FFFF00")


class Channel(NamedTuple):
    """How viewers show a channel. `window` has "start", "end", "min" and "max"."""

    label: str | None
    color: str | None  # as RRGGBB
    window: dict[str, Any] | None
    active: bool


ChannelsLike = Sequence[str | Channel | Mapping[str, Any]]  # a string is a label


def parse(ome: Document) -> tuple[Channel, ...]:
    return tuple(
        Channel(
            None if entry.get("label") is None else str(entry["label"]),
            None if entry.get("color") is None else str(entry["color"]),
            field(entry, "window", dict, None),
            bool(entry.get("active", True)),
        )
        for entry in objects(field(ome, "omero", dict, {}), "channels", [])
    )


def count_of(axes: Sequence[Axis], shape: Shape) -> int:
    return next((n for axis, n in zip(axes, shape, strict=True) if axis.type == "channel"), 1)


def default_color(number: int, count: int) -> str:
    return _COLORS[number % len(_COLORS)] if count > 1 else "FFFFFF"


def default_window(dtype: np.dtype) -> tuple[int, int]:
    limits = np.iinfo(dtype) if dtype.kind in "iu" else None
    return (int(limits.min), int(limits.max)) if limits else (0, 1)


def hex_color(color: Any) -> str | None:
    """RRGGBB, or None if it is no colour."""
    found = re.fullmatch("#?([0-9A-Fa-f]{6})", color) if isinstance(color, str) else None
    return found[1] if found else None


def _checked(given: Any) -> Document:
    if isinstance(given, Channel):  # another image's
        given = {key: value for key, value in given._asdict().items() if value is not None}
    entry = plain_attributes({"label": given} if isinstance(given, str) else given)
    if "color" in entry:
        if (color := hex_color(entry["color"])) is None:
            raise ValueError(
                f"a channel's color must be RRGGBB in hexadecimal, not {entry['color']!r}"
            )
        entry["color"] = color
    window = entry.get("window", {})
    if not isinstance(window, dict) or {type(v) for v in window.values()} - {int, float}:
        raise ValueError("a channel's window maps min, max, start and end to numbers")
    for key, kind in {"label": str, "family": str, "active": bool}.items():
        if key in entry and not isinstance(entry[key], kind):
            raise TypeError(f"a channel's {key} must be a {kind.__name__}, not {entry[key]!r}")
    return entry


def from_user(given: Sequence[Any], count: int) -> list[Document]:
    """Checks them, and gives only what the user said."""
    if isinstance(given, str | Mapping) or len(given) != count:
        raise ValueError(f"channels must be a sequence with an item for each of {count} channels")
    return list(map(_checked, given))


def merged(omero: Document, changes: Sequence[Document], dtype: np.dtype) -> Document:
    """Viewers need a colour and a window for each channel, so both have defaults."""
    old = objects(omero, "channels", [])
    low, high = default_window(dtype)

    def channel(number: int, change: Document) -> Document:
        entry = old[number] if number < len(old) else {}
        window = {"min": low, "max": high} | field(entry, "window", dict, {})
        window |= change.get("window", {})
        window = {"start": window["min"], "end": window["max"]} | window
        defaults = {"active": True, "color": default_color(number, len(changes))}
        return defaults | entry | change | {"window": window}

    return omero | {"channels": [channel(number, each) for number, each in enumerate(changes)]}
