"""The arrays of an image's levels: naming them, creating them and filling the first."""

import math
import re
from typing import Any

import numpy as np

from pyshard import boxes, nodes
from pyshard.array import Array
from pyshard.boxes import Shape
from pyshard.metadata import shapes
from pyshard.metadata.documents import Document
from pyshard.ome.hierarchy import Hierarchy
from pyshard.progress import Progress
from pyshard.stores.store import join

LOCAL_BLOCK_BYTES = 64 << 20  # a local shard can be added to; a remote one is sent again whole


def path_like(first: str, number: int) -> str:
    """Follows the first level's name: "s1" for "s0", and "scale1/image" for "scale0/image"."""
    path, count = re.subn(r"(?<!\d)0+(?!\d)", lambda m: f"{number:0{len(m[0])}}", first, count=1)
    return path if count else str(number)


def create(
    hierarchy: Hierarchy, image: str, path: str, document: Document, v2_attributes: Document
) -> Array:
    parts = path.split("/")
    for depth in range(1, len(parts)):
        hierarchy.ensure_group(join(image, *parts[:depth]))
    node = nodes.draft(hierarchy.store._child(join(image, path)), "array", document)
    nodes.create(node, v2_attributes, False, hierarchy.settings)
    hierarchy.remember(join(image, path), node)
    return hierarchy.array(join(image, path))


def copy(data: Any, target: Array, memory: int, progress: bool) -> None:
    """Takes blocks of whole chunks, shard by shard, so that nothing is compressed twice."""
    budget = memory // 4  # the source may copy a block, and a remote shard is held encoded too
    if target.store._folder is not None and type(data) is not np.ndarray:
        budget = min(budget, LOCAL_BLOCK_BYTES)

    def grown(unit: Shape, within: Shape) -> Shape:
        return shapes.grow(unit, within, budget // (math.prod(unit) * target.dtype.itemsize))

    outer = grown(target.shards or target.chunks, target.shape)
    inner = grown(target.chunks, outer)
    with Progress("write", target.nbytes, progress) as bar:
        for box in boxes.cut(boxes.whole(target.shape), outer):
            for tile in boxes.cut(box, inner):
                key = tuple(slice(axis.start, axis.stop) for axis in tile)
                block, wanted = np.asarray(data[key]), boxes.shape_of(tile)
                if block.shape != wanted:  # assigning it could broadcast
                    raise ValueError(f"data gave shape {block.shape} for a slice of shape {wanted}")
                target[key] = block
                bar.advance(block.size * target.dtype.itemsize)
                del block
