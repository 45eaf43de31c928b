"""How OME-Zarr is changed: as any node is, after which the cache forgets what has changed.

Whoever plans from an image's metadata holds a claim meanwhile, and reads that metadata under it:

- A new field or label image, its deletion and a rebuild are jobs on that node.
- An update, the listing of a label image and the opening of a stream take the image's *turn*. It is
  the claim that appends take on an array, so they wait for each other, and jobs exclude them.
- A refresh holds the same claim on the image, but refreshes may share it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from pyshard.engine.claims import Claim, Purpose, check_held
from pyshard.errors import ExistsError
from pyshard.format.documents import Document
from pyshard.jobs.job import JobOptions
from pyshard.jobs.runner import Runner
from pyshard.nodes import creation, job_claims, transaction
from pyshard.nodes.attributes import update_attributes
from pyshard.nodes.drafts import NewTree
from pyshard.ome.cache import DocumentCache
from pyshard.ome.node import OmeNode
from pyshard.stores.location import parents_of

T = TypeVar("T")


def runner(cache: DocumentCache, options: JobOptions) -> Runner:
    return options.runner(cache.store, cache.store, cache.settings.threads)


def as_job(node: OmeNode[Any], action: Callable[[], T]) -> T:
    return job_claims.for_job(node.store, node.cache.settings, action)


def turn_on(node: OmeNode[Any], purpose: Purpose = Purpose.SHAPE) -> Claim:
    """The claim, which is not taken yet."""
    node.check_writable()
    node.fresh().load()  # a lock would bring back the folder of an image that is gone
    return Claim(node.store, node.cache.settings, purpose)


def check_no_link_to(cache: DocumentCache, path: str) -> None:
    """Nothing is deleted at the end of a link. The path itself may be one."""
    for parent in parents_of(path):
        if cache.store.child(parent).is_link:
            raise ExistsError(
                f"{cache.where(parent)}: it is a symbolic link, and what it leads to is not "
                "replaced or deleted; open that itself"
            )


def update(node: OmeNode[Any], change: Callable[[Document], Document]) -> None:
    """Atomic against other writers. `change` gets the stored attributes, and may run again."""
    cache = node.cache

    def located(old: Document) -> Document:
        check_held()
        with node.located():
            return change(old)

    try:
        update_attributes(node.store, cache.zarr_format, "group", located, cache.settings)
    finally:
        cache.forget(node.path, below=False)


def put(cache: DocumentCache, path: str, change: NewTree) -> None:
    store = cache.store.child(path)
    if change.overwrite and store.has_links and store.children():
        check_no_link_to(cache, path)
    try:
        transaction.put(cache.settings, change)
    finally:
        cache.forget(path, below=True)


def delete(cache: DocumentCache, path: str) -> None:
    check_no_link_to(cache, path)
    try:
        transaction.delete(cache.store.child(path), cache.settings)
    finally:
        cache.forget(path, below=True)


def ensure_group(cache: DocumentCache, path: str) -> None:
    creation.ensure_group(cache.store.child(path), cache.settings, cache.zarr_format)
    cache.forget(path, below=False)
