"""`files()`: the files that make up an image, a well, a plate or a collection."""

from __future__ import annotations

import itertools
from typing import TYPE_CHECKING, Any

from pyshard.arrays import Array, engine_of
from pyshard.engine import maintenance
from pyshard.engine.executor import run_reads
from pyshard.errors import LimitError, PyshardError
from pyshard.ome import multiscales, ome_xml
from pyshard.stores.location import join

if TYPE_CHECKING:
    from pyshard.ome.node import OmeNode

MAX_PROBES = 1 << 20  # chunks or shards of one array to look for in a store without a listing


def files(node: OmeNode[Any], chunks: bool) -> list[str]:
    hierarchy, root = node._hierarchy, node._path
    images = []
    for _, image in node._find_images():
        if isinstance(image, PyshardError):
            raise image
        images.append(image)
    images += itertools.chain(*hierarchy.map(lambda each: list(each.labels.values()), images))
    hierarchy.map(lambda image: image._load(), images)

    arrays: dict[str, None] = {}
    for image in images:
        with image._located():
            entries = multiscales.parse_all(image._ome)
        arrays |= {join(image._path, path): None for each in entries for path in each.paths}
    hierarchy.map(hierarchy.array_document, arrays)  # a level that is missing is an error

    groups = {root, *node._groups(), *(join(image._path, "labels") for image in images)}
    for path in arrays:
        while (path := path.rpartition("/")[0]) not in groups:
            groups.add(path)
    if hierarchy.zarr_format == 3:
        keys = [join(path, "zarr.json") for path in [*groups, *arrays]]
    else:
        keys = [join(path, key) for path in groups for key in (".zgroup", ".zattrs")]
        keys += [join(path, key) for path in arrays for key in (".zarray", ".zattrs")]
    found = list(itertools.compress(keys, hierarchy.map(hierarchy.exists, keys)))

    extras = [join(root, key) for key in (*ome_xml.KEYS, ".zmetadata")]
    backend, prefix = hierarchy.store.backend, hierarchy.store.prefix
    found += itertools.compress(
        extras, hierarchy.map(lambda k: backend.version(prefix + k), extras)
    )
    if chunks:
        for path in arrays:
            found += [join(path, key) for key in _chunk_keys(hierarchy.array(path))]
    return sorted(key.removeprefix(f"{root}/" if root else "") for key in found)


def _chunk_keys(array: Array) -> list[str]:
    stored, store = engine_of(array), array.store
    if not store.backend.can_list and stored.grid.object_count > MAX_PROBES:
        raise LimitError(
            f"{store}: it cannot be listed, and its {stored.grid.object_count} possible files "
            f"exceed the limit of {MAX_PROBES} to look for"
        )
    keys = [stored.grid.key(position) for position in maintenance.positions(stored)]
    if store.backend.can_list:
        return keys
    versions = run_reads(store, lambda key: store.backend.version(store.prefix + key), keys)
    return list(itertools.compress(keys, versions))
