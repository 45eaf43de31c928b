"""The pyramids of all images of a plate, a well or a collection, as one job that can be resumed."""

import time
from typing import Any

from pyshard.display.progress import Progress
from pyshard.format.documents import Document, plain_attributes
from pyshard.ome import namespace
from pyshard.ome.collection import Collection
from pyshard.ome.image import Image
from pyshard.ome.plate import Plate, Well
from pyshard.ome.tree import Hierarchy

NOTE_EVERY_SECONDS = 1  # a plate's document is too long to store after every small image


def build(
    node: Plate | Well | Collection, recipe: Document, resume: bool, progress: bool, **options: Any
) -> int:
    """`recipe` holds `build_pyramid`'s levels, method and factors. Returns the number of images."""
    namespace.check_can_extend(node)
    hierarchy, images = node._hierarchy, dict(node.images.items())
    sizes = hierarchy.map(lambda image: image.levels[0].nbytes, images.values())
    job, paths, done = {"job": "pyramids"} | plain_attributes(recipe), list(images), 0
    if resume and (note := node._unfinished) is not None:
        if any(value is not None and note.get(key) != value for key, value in job.items()):
            raise ValueError(f"{node._where}: the interrupted run had other options: {note}")
        recipe = {key: note.get(key) for key in recipe}
        job |= recipe
        done = paths.index(note["last"]) + 1 if note.get("last") in paths else 0

    def record(note: Document | None) -> None:
        node._change(lambda old: namespace.with_unfinished(old, note))

    was_unfinished = node._unfinished is not None
    record(job | {"last": paths[done - 1] if done else None})
    noted, begun = time.monotonic(), was_unfinished
    with Progress("pyramids", sum(sizes[done:]), progress and len(paths) > 1) as bar:
        for path, size in zip(paths[done:], sizes[done:], strict=True):
            # By itself, so that memory does not grow with the plate.
            image = Image(Hierarchy(images[path].store, hierarchy.settings, hierarchy.zarr_format))
            try:
                image.build_pyramid(
                    **recipe, resume=resume, progress=progress and len(paths) == 1, **options
                )
            except Exception:
                if not begun and not image.pyramid_unfinished:  # refused, with nothing changed
                    record(None)
                raise
            begun = True
            bar.advance(size)
            if time.monotonic() - noted >= NOTE_EVERY_SECONDS:
                record(job | {"last": path})
                noted = time.monotonic()
    record(None)
    hierarchy.renew_copies()
    return len(paths)
