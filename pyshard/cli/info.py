"""pyshard info."""

import argparse
import json
from functools import partial
from typing import Any

from pyshard import api
from pyshard.arrays import Array, engine_of
from pyshard.cli import info_ome
from pyshard.cli.common import Member, add_command, opened_members, store_options
from pyshard.display.progress import Progress
from pyshard.display.text import format_bytes, printable, shape_text
from pyshard.engine import maintenance
from pyshard.engine.executor import run_reads
from pyshard.errors import PyshardError
from pyshard.format import fill
from pyshard.groups import Group
from pyshard.ome import Image
from pyshard.ome.api import Root
from pyshard.ome.survey import attempt

MAX_PROBES = 4096  # objects to look for in a store that cannot be listed


def add_commands(commands: Any) -> None:
    summary = "show the tree, each array's layout and bytes, and OME-Zarr's levels and wells"
    parser = add_command(commands, "info", summary, _run)
    parser.add_argument("store", help="the path or URL of an array or group")
    parser.add_argument("--json", action="store_true", help="print JSON instead")
    parser.add_argument(
        "--tree",
        action="store_true",
        help="show every array of an OME-Zarr plate or collection too",
    )


def _usage(array: Array) -> dict[str, Any]:
    engine = engine_of(array)
    if array.store.backend.can_list:
        sizes = engine.stored_objects()
        if not array.shards:
            return {"objects": len(sizes), "stored_bytes": sum(sizes.values()), "dead_bytes": 0}
        positions = list(sizes)
    elif engine.grid.object_count <= MAX_PROBES:
        positions = list(maintenance.positions(engine))
    else:
        return {}
    with Progress("info", len(positions) * engine.layout.index_size) as progress:

        def measure(position: tuple[int, ...]) -> maintenance.Usage:
            progress.advance(engine.layout.index_size)
            return maintenance.usage(engine, position)

        found = [each for each in run_reads(array.store, measure, positions) if each.stored]
    return {
        "objects": len(found),
        "stored_bytes": sum(each.stored for each in found),
        "dead_bytes": sum(each.dead for each in found),
    }


def _describe(path: str, node: Member) -> dict[str, Any]:
    if isinstance(node, PyshardError):
        return {"path": path, "kind": None, "error": str(node)}
    if not isinstance(node, Array):
        return {"path": path, "kind": "group", "zarr_format": node.zarr_format}
    metadata = engine_of(node).metadata
    row = {
        "path": path,
        "kind": "array",
        "zarr_format": node.zarr_format,
        "shape": node.shape,
        "dtype": str(node.dtype),
        "chunks": node.chunks,
        "shards": node.shards,
        "codecs": metadata.codec_names,
        "fill_value": None if metadata.fill_is_null else fill.to_json(metadata.fill, 3),
        "dimension_names": node.dimension_names,
        "nbytes": node.nbytes,
    } | dict.fromkeys(("objects", "stored_bytes", "dead_bytes"))
    try:
        return row | _usage(node)
    except PyshardError as error:
        return row | {"error": str(error)}


def _lines(row: dict[str, Any], name: str) -> list[str]:
    lines = [f"{name}/  group, Zarr v{row['zarr_format']}" if row["kind"] == "group" else name]
    if row["kind"] == "array":
        lines[0] += f"  {shape_text(row['shape'])} {row['dtype']}, Zarr v{row['zarr_format']}"
        shards = f"shards {shape_text(row['shards'])}" if row["shards"] else "no shards"
        codecs = " + ".join(row["codecs"]) or "uncompressed"
        lines.append(f"  {shards}, chunks {shape_text(row['chunks'])}, {codecs}")
        lines.append(f"  {format_bytes(row['nbytes'])} of data")
        if row["objects"] is not None:
            lines[-1] += (
                f", {format_bytes(row['stored_bytes'])} stored in {row['objects']} "
                f"file{'s' * (row['objects'] != 1)}, {format_bytes(row['dead_bytes'])} dead"
            )
    return [*lines, f"  error: {row['error']}"] if "error" in row else lines


def _ome_facts(root: Array | Group) -> tuple[Root | None, dict[str, Any] | None]:
    try:
        node = info_ome.find(root) if isinstance(root, Group) else None
        return node, info_ome.facts(node) if node else None
    except PyshardError as error:
        return None, {"kind": None, "errors": [str(error)]}


def _members(root: Array | Group, node: Root | None, everything: bool) -> list[tuple[str, Member]]:
    """A plate's thousands of arrays would bury its grid, and HTTP can list only what OME names."""
    if node is None or everything or (isinstance(node, Image) and root.store.backend.can_list):
        return opened_members(root)
    paths = node._level_paths() if isinstance(node, Image) else []
    return [("", root), *((p, attempt(partial(node._hierarchy.array, p))) for p in paths)]


def _run(arguments: argparse.Namespace) -> int:
    root = api.open(arguments.store, **store_options(arguments))
    node, ome = _ome_facts(root)
    rows = [_describe(path, member) for path, member in _members(root, node, arguments.tree)]
    if arguments.json:
        print(json.dumps(rows[0] | {"members": rows[1:]} | ({"ome": ome} if ome else {}), indent=2))
    else:
        lines = info_ome.lines(ome, str(root.store)) if ome else []
        for row in rows if len(rows) > 1 or not ome else []:
            depth = len(row["path"].split("/")) if row["path"] else 0
            name = row["path"].rpartition("/")[2] or str(root.store)
            lines += ["  " * depth + line for line in _lines(row, name)]
        print("\n".join(map(printable, lines)))
    return int(any("error" in row for row in rows) or bool(ome and ome["errors"]))
