"""Values as text for a terminal."""

import json
import math
from collections.abc import Iterable, Mapping

from pyshard.errors import printable
from pyshard.format.model import ArrayMetadata


def counted(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number} {noun}s"


def shape_text(shape: Iterable[int]) -> str:
    return "x".join(map(str, shape)) or "scalar"


def format_bytes(size: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB", "TiB", "PiB"):
        if size < 1024:
            return f"{size:.0f} B" if unit == "B" else f"{size:.1f} {unit}"
        size /= 1024
    return f"{size:.1f} EiB"


class Report(str):
    """Text that a prompt or a notebook shows as it is."""

    def __repr__(self) -> str:
        return str(self)


def facts(rows: Iterable[tuple[str, object]]) -> Report:
    """Leaves out those that are None."""
    lines = (f"{name:<19}: {printable(value)}" for name, value in rows if value is not None)
    return Report("\n".join(lines))


def _bytes(size: int) -> str:
    return f"{size} ({format_bytes(size)})" if size >= 1024 else str(size)


def array_report(
    array: ArrayMetadata, where: str, read_only: bool, stored: tuple[int, int] | None = None
) -> Report:
    """`stored` has the bytes and the chunks that are."""
    codecs, size = array.stored_codecs, math.prod(array.shape) * array.dtype.itemsize
    rows: list[tuple[str, object]] = [
        ("Type", "Array"),
        ("Zarr format", array.zarr_format),
        ("Data type", array.dtype),
        ("Fill value", str(None if array.fill_is_null else array.fill[()])),
        ("Shape", array.shape),
        ("Dimension names", array.dimension_names),
        ("Shard shape", array.shards),
        ("Chunk shape", array.chunks),
        ("Read-only", read_only),
        ("Store", where),
        ("Filters", json.dumps(codecs.filters)),
        ("Serializer", codecs.serializer and json.dumps(codecs.serializer)),
        ("Compressors", json.dumps(codecs.compressors)),
        ("No. bytes", _bytes(size)),
    ]
    if stored:
        rows += [
            ("No. bytes stored", _bytes(stored[0])),
            ("Storage ratio", f"{size / max(stored[0], 1):.1f}"),
            ("Chunks initialized", stored[1]),
        ]
    return facts(rows)


def tree(title: str, details: Mapping[str, str]) -> Report:
    """`details` has what follows each name, by path. Folders on the way need no entry."""
    below: dict[str, dict[str, str]] = {}
    for path in details:
        while path:
            parent, _, name = path.rpartition("/")
            below.setdefault(parent, {})[name] = path
            path = parent

    def lines(parent: str, indent: str) -> Iterable[str]:
        members = sorted(below.get(parent, {}).items())
        for number, (name, path) in enumerate(members, 1):
            branch, trunk = ("└── ", "    ") if number == len(members) else ("├── ", "│   ")
            yield indent + branch + printable(f"{name} {details.get(path, '')}".rstrip())
            yield from lines(path, indent + trunk)

    return Report("\n".join([printable(title), *lines("", "")]))
