"""What `pyshard info` tells of arrays and groups, as plain values."""

from typing import Any

from pyshard.arrays import Array, engine_of
from pyshard.display.progress import Progress
from pyshard.engine import upkeep
from pyshard.engine.node_documents import Node
from pyshard.errors import PyshardError
from pyshard.format.types import fill
from pyshard.groups import Group, open_node
from pyshard.nodes.members import MemberIndex
from pyshard.stores.location import run_reads

Member = Array | Group | PyshardError

MAX_PROBES = 4096  # objects to look for in a store that cannot be listed


def opened_members(root: Array | Group) -> list[tuple[str, Member]]:
    """A node and all below it. What cannot be opened or listed comes as its error."""
    node, settings, _ = root._node

    def opened(found: Node | PyshardError) -> Member:
        try:
            return found if isinstance(found, PyshardError) else open_node(found, settings)
        except PyshardError as error:
            return error

    found = MemberIndex(node).descendants()
    if isinstance(failure := found[""], PyshardError):
        return [("", root), ("*", failure)]
    return [(path, opened(each) if path else root) for path, each in found.items()]


def _usage(array: Array) -> dict[str, Any]:
    engine = engine_of(array)
    if array.store.can_list:
        sizes = engine.stored_objects()
        if not array.shards:
            return {"objects": len(sizes), "stored_bytes": sum(sizes.values()), "dead_bytes": 0}
        positions = list(sizes)
    elif engine.grid.object_count <= MAX_PROBES:
        positions = list(upkeep.positions(engine))
    else:
        return {}
    with Progress("info", len(positions) * engine.index_size) as progress:

        def measure(position: tuple[int, ...]) -> upkeep.Usage:
            progress.advance(engine.index_size)
            return upkeep.usage(engine, position)

        found = [each for each in run_reads(array.store, measure, positions) if each.stored]
    return {
        "objects": len(found),
        "stored_bytes": sum(each.stored for each in found),
        "dead_bytes": sum(each.dead for each in found),
    }


def of_member(path: str, node: Member) -> dict[str, Any]:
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
    if metadata.rectilinear:  # whose chunks and shards above are the largest
        row["rectilinear"] = True
    try:
        row |= _usage(node)
        upkeep.check_finished(engine_of(node).node)
        return row
    except PyshardError as error:
        return row | {"error": str(error)}
