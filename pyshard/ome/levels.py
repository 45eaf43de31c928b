"""The arrays of an image's levels: naming them, creating them and filling the first."""

import itertools
import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from pyshard import nodes
from pyshard.array import Array
from pyshard.metadata import shapes
from pyshard.metadata.documents import Document
from pyshard.ome.geometry import Shape
from pyshard.ome.hierarchy import Hierarchy
from pyshard.progress import Progress
from pyshard.stores.store import join

LOCAL_BLOCK_BYTES = 64 << 20  # a local shard can be added to; a remote one is sent again whole


def path_like(first: str, number: int) -> str:
    """Follows the first level's name: "s1" for "s0", and "scale1/image" for "scale0/image"."""
    path, count = re.subn(r"(?<!\d)0+(?!\d)", lambda m: f"{number:0{len(m[0])}}", first, count=1)
    return path if count else str(number)


def document_like(first: Array, shape: Shape) -> Document:
    """The first level's type, chunks and codecs, in shards no larger than the array needs."""
    document = first._stored.node.document | {"shape": list(shape)}
    if first.zarr_format == 2:
        return document
    if first.shards:
        shards = [
            min(shard, max(-(-length // chunk), 1) * chunk)
            for shard, chunk, length in zip(first.shards, first.chunks, shape, strict=True)
        ]
        document["chunk_grid"] = {"name": "regular", "configuration": {"chunk_shape": shards}}
    return document | {"attributes": {}}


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


def _tiles(box: tuple[slice, ...], shape: Shape) -> Iterator[tuple[slice, ...]]:
    return itertools.product(
        *(
            [slice(at, min(at + step, part.stop)) for at in range(part.start, part.stop, step)]
            for part, step in zip(box, shape, strict=True)
        )
    )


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
        for box in _tiles(tuple(slice(0, length) for length in target.shape), outer):
            for key in _tiles(box, inner):
                block, wanted = np.asarray(data[key]), tuple(k.stop - k.start for k in key)
                if block.shape != wanted:  # assigning it could broadcast
                    raise ValueError(f"data gave shape {block.shape} for a slice of shape {wanted}")
                target[key] = block
                bar.advance(block.size * target.dtype.itemsize)
                del block
