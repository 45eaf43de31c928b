"""`files()`: the files that make up an image, a well, a plate or a collection."""

from __future__ import annotations

import itertools
from typing import Any

from pyshard.arrays import Array, engine_of
from pyshard.engine import upkeep
from pyshard.format import marks
from pyshard.format.metadata import ngff
from pyshard.ome.labels import label_list, label_nodes
from pyshard.ome.node import OmeNode, raised
from pyshard.ome.reports.descriptions import FoundImages
from pyshard.ome.spec import multiscales
from pyshard.stores.location import join, run_reads


def files(
    group: OmeNode[Any], listed: FoundImages, other_groups: list[str], chunks: bool
) -> list[str]:
    cache, root = group.cache, group.path
    images = [raised(image) for _, image in listed]
    images += itertools.chain(*cache.map(label_nodes, images))
    cache.map(OmeNode.load, images)

    arrays: dict[str, None] = {}
    for image in images:
        with image.located():
            entries = multiscales.parse_all(image.ome)
        arrays |= {join(image.path, path): None for each in entries for path in each.paths}
    cache.map(lambda path: cache.parse_array(path, cache.array_bytes(path)), arrays)  # or raises
    beside = [join(image.path, marks.FRAME_METADATA) for image in images]
    documents = cache.map(cache.array_bytes, beside)
    arrays |= {path: None for path, raw in zip(beside, documents, strict=True) if raw}

    groups = {root, *other_groups, *(label_list(image).path for image in images)}
    for path in arrays:
        while (path := path.rpartition("/")[0]) not in groups:
            groups.add(path)
    if cache.zarr_format == 3:
        keys = [join(path, "zarr.json") for path in [*groups, *arrays]]
    else:
        keys = [join(path, key) for path in groups for key in (".zgroup", ".zattrs")]
        keys += [join(path, key) for path in arrays for key in (".zarray", ".zattrs")]
    found = list(itertools.compress(keys, cache.map(lambda key: cache.read(key) is not None, keys)))

    extras = [join(root, key) for key in (*ngff.XML_KEYS, ".zmetadata")]
    found += itertools.compress(extras, cache.map(cache.store.version, extras))
    if chunks:
        for path in arrays:
            found += [join(path, key) for key in _chunk_keys(cache.array(path))]
    return sorted(key.removeprefix(f"{root}/" if root else "") for key in found)


def _chunk_keys(array: Array) -> list[str]:
    stored, store = engine_of(array), array.store
    keys = [stored.grid.key(position) for position in upkeep.positions(stored)]
    if store.can_list:
        return keys
    versions = run_reads(store, store.version, keys)
    return list(itertools.compress(keys, versions))
