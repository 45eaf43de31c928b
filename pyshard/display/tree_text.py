"""A hierarchy as text, from the facts that `pyshard info --json` prints."""

from typing import Any

from pyshard.display import ome_text
from pyshard.display.text import counted, format_bytes, shape_text
from pyshard.errors import printable


def _lines(row: dict[str, Any], name: str) -> list[str]:
    lines = [f"{name}/  group, Zarr v{row['zarr_format']}" if row["kind"] == "group" else name]
    if row["kind"] == "array":
        lines[0] += f"  {shape_text(row['shape'])} {row['dtype']}, Zarr v{row['zarr_format']}"
        shards = f"shards {shape_text(row['shards'])}" if row["shards"] else "no shards"
        shards = f"rectilinear, at most: {shards}" if row.get("rectilinear") else shards
        codecs = " + ".join(row["codecs"]) or "uncompressed"
        lines.append(f"  {shards}, chunks {shape_text(row['chunks'])}, {codecs}")
        lines.append(f"  {format_bytes(row['nbytes'])} of data")
        if row["objects"] is not None:
            lines[-1] += (
                f", {format_bytes(row['stored_bytes'])} stored in "
                f"{counted(row['objects'], 'file')}, {format_bytes(row['dead_bytes'])} dead"
            )
    return [*lines, f"  error: {row['error']}"] if "error" in row else lines


def text(facts: dict[str, Any], where: str) -> str:
    ome, members = facts.get("ome"), facts["members"]
    lines = ome_text.lines(ome, where) if ome else []
    for row in [facts, *members] if members or not ome else []:
        depth = len(row["path"].split("/")) if row["path"] else 0
        name = row["path"].rpartition("/")[2] or where
        lines += ["  " * depth + line for line in _lines(row, name)]
    return "\n".join(map(printable, lines))
