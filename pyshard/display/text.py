"""Values as text for a terminal."""

from typing import Any

from pyshard.errors import printable as printable


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def shape_text(shape: Any) -> str:
    return "x".join(map(str, shape)) or "scalar"


def format_bytes(size: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB", "TiB", "PiB"):
        if size < 1024:
            return f"{size:.0f} B" if unit == "B" else f"{size:.1f} {unit}"
        size /= 1024
    return f"{size:.1f} EiB"
