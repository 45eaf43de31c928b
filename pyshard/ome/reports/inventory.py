"""`files()`: the files that make up an image, a well, a plate or a collection."""

from __future__ import annotations

import itertools

from pyshard.arrays import Array, engine_of
from pyshard.engine import maintenance
from pyshard.engine.executor import run_reads
from pyshard.errors import LimitError
from pyshard.format import ngff
from pyshard.ome.node import raised
from pyshard.ome.pyramid import StoredImage
from pyshard.ome.spec import multiscales
from pyshard.ome.stored.containers import Stored
from pyshard.stores.location import join

MAX_PROBES = 1 << 20  # chunks or shards of one array to look for in a store without a listing


def files(group: Stored, chunks: bool) -> list[str]:
    cache, root = group.cache, group.path
    images = [raised(image) for _, image in group.find_images()]
    images += itertools.chain(*cache.map(StoredImage.labels, images))
    cache.map(StoredImage.load, images)

    arrays: dict[str, None] = {}
    for image in images:
        with image.located():
            entries = multiscales.parse_all(image.ome)
        arrays |= {join(image.path, path): None for each in entries for path in each.paths}
    cache.map(cache.array_document, arrays)  # a level that is missing is an error

    groups = {root, *group.other_groups(), *(image.labels_path for image in images)}
    for path in arrays:
        while (path := path.rpartition("/")[0]) not in groups:
            groups.add(path)
    if cache.zarr_format == 3:
        keys = [join(path, "zarr.json") for path in [*groups, *arrays]]
    else:
        keys = [join(path, key) for path in groups for key in (".zgroup", ".zattrs")]
        keys += [join(path, key) for path in arrays for key in (".zarray", ".zattrs")]
    found = list(itertools.compress(keys, cache.map(cache.exists, keys)))

    extras = [join(root, key) for key in (*ngff.XML_KEYS, ".zmetadata")]
    found += itertools.compress(extras, cache.map(cache.store.version, extras))
    if chunks:
        for path in arrays:
            found += [join(path, key) for key in _chunk_keys(cache.array(path))]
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
    versions = run_reads(store, store.version, keys)
    return list(itertools.compress(keys, versions))
