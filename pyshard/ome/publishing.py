"""Putting a new image in place. Its OME metadata comes last, so no reader sees part of one."""

import contextlib
import os
from collections.abc import Callable, Iterator

from pyshard import creation, nodes
from pyshard.errors import PyshardError
from pyshard.metadata.documents import Document
from pyshard.ome.attributes import with_ome, with_unfinished
from pyshard.ome.hierarchy import Hierarchy
from pyshard.stores.moving import move
from pyshard.stores.store import join

STAGING_PREFIX = ".pyshard-new-"


def publish(
    hierarchy: Hierarchy,
    path: str,
    own: Document,
    ome: Document,
    write_levels: Callable[[str], list[str]],
    overwrite: bool,
    memory: int,
) -> None:
    """`write_levels` gets the path to write them below, and returns their names."""
    marked = with_unfinished(own, {"job": "image"})

    def finish() -> None:
        hierarchy.change_attributes(
            path, lambda old: with_ome(with_unfinished(old, None), hierarchy.zarr_format, ome)
        )

    if overwrite and nodes.is_node(hierarchy.store._child(path), nodes.NODE_KEYS):
        # The old image stays until the new one is whole: its pixels may come from the old one's.
        staged = STAGING_PREFIX + os.urandom(6).hex()
        with _deleted_on_failure(hierarchy, join(path, staged)):
            levels = write_levels(join(path, staged))
        _swap(hierarchy, path, marked, staged, levels, memory)
        finish()
    else:
        hierarchy.create_group(path, marked, overwrite)
        with _deleted_on_failure(hierarchy, path):
            write_levels(path)
            finish()


@contextlib.contextmanager
def _deleted_on_failure(hierarchy: Hierarchy, path: str) -> Iterator[None]:
    try:
        yield
    except BaseException:
        with contextlib.suppress(PyshardError):
            hierarchy.delete(path)
        raise


def _swap(
    hierarchy: Hierarchy, path: str, marked: Document, staged: str, levels: list[str], memory: int
) -> None:
    """Deletes no new level when it fails, since by then they may be the only copy."""
    target, settings = hierarchy.store._child(path), hierarchy.settings
    source = target._child(staged)
    try:
        node, v2_attributes = creation.draft_group(target, marked, hierarchy.zarr_format)
        nodes.supersede(node, v2_attributes, settings, spare=staged)
        for level in levels:
            move(source._child(level), target._child(level), settings.durable, memory)
        source._backend.remove(source._prefix)
    except BaseException as error:
        error.add_note(f"The new levels that have not reached {target} are whole in {source}.")
        raise
    finally:
        hierarchy.forget(path)
