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
_LIMITS = {"start": "min", "end": "max"}
_KEYS = (*_LIMITS, *_LIMITS.values())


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


def inverted(ome: Document) -> set[int]:
    """The numbers of the channels whose lowest value is shown brightest."""
    entries = objects(field(ome, "omero", dict, {}), "channels", [])
    return {number for number, entry in enumerate(entries) if entry.get("inverted") is True}


def count_of(axes: Sequence[Axis], shape: Shape) -> int:
    return next((n for axis, n in zip(axes, shape, strict=True) if axis.type == "channel"), 1)


def dimension_of(axes: Sequence[Axis]) -> int | None:
    return next((dim for dim, axis in enumerate(axes) if axis.type == "channel"), None)


def default_color(number: int, count: int) -> str:
    return _COLORS[number % len(_COLORS)] if count > 1 else "FFFFFF"


def default_window(dtype: np.dtype) -> tuple[int, int]:
    limits = np.iinfo(dtype) if dtype.kind in "iu" else None
    return (int(limits.min), int(limits.max)) if limits else (0, 1)


def declared_range(channel: Channel) -> tuple[float, float] | None:
    """The start and the end of its window, if those are two different numbers."""
    window = channel.window or {}
    start, end = window.get("start", ""), window.get("end", "")
    if not all(type(n) in (int, float) and abs(n) < 1e300 for n in (start, end)) or start == end:
        return None
    return float(start), float(end)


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


def are_fitted(given: Sequence[Document], dtype: np.dtype) -> bool:
    """Whether any window is left to the data. In a photograph, fitting would tint the colours."""
    names = [entry.get("label", "").lower() for entry in given]
    if dtype == np.uint8 and names in (["", "", ""], ["r", "g", "b"], ["red", "green", "blue"]):
        return False
    needed = {"start", "end"} if dtype.kind in "iu" else {"start", "end", "min", "max"}
    return dtype.kind != "b" and any(needed - entry.get("window", {}).keys() for entry in given)


def with_windows(
    given: Sequence[Document], fitted: Sequence[Document], dtype: np.dtype
) -> Document:
    """The "omero" of a new image. A limit that the user gives also stands for that end."""
    old = []
    for entry, window in zip(given, fitted, strict=True):
        own = entry.get("window", {})
        ends = {end: own[limit] for end, limit in _LIMITS.items() if limit in own}
        old.append({"window": window | ends})
    return merged({"channels": old}, given, dtype)


def _window(old: Document, change: Document, dtype: np.dtype) -> Document:
    """What the change leaves open gives way to what it says."""
    low, high = default_window(dtype)
    window = {"min": low, "max": high} | old | change
    window = {"start": window["min"], "end": window["max"]} | window
    if not change or any(type(window[key]) not in (int, float) for key in _KEYS):
        return window
    if window["start"] >= window["end"] and "start" not in change:
        window["start"] = min(window["min"], low)
    if window["start"] >= window["end"] and "end" not in change:
        window["end"] = max(window["max"], high)
    shown = window["start"], window["end"]
    return window | {"min": min(window["min"], *shown), "max": max(window["max"], *shown)} | change


def merged(omero: Document, changes: Sequence[Document], dtype: np.dtype) -> Document:
    """Viewers need a colour and a window for each channel, so both have defaults."""
    old = objects(omero, "channels", [])

    def channel(number: int, change: Document) -> Document:
        entry = old[number] if number < len(old) else {}
        window = _window(field(entry, "window", dict, {}), change.get("window", {}), dtype)
        defaults = {"active": True, "color": default_color(number, len(changes))}
        return defaults | entry | change | {"window": window}

    return omero | {"channels": [channel(number, each) for number, each in enumerate(changes)]}
