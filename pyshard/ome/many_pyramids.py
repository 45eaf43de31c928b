"""The pyramids of all images of a plate, a well or a collection, as one job that can be resumed."""

import time
from typing import Any

from pyshard.display.progress import Progress
from pyshard.format.documents import Document, plain_attributes
from pyshard.jobs.job import JobOptions
from pyshard.nodes import consolidated
from pyshard.ome.cache import DocumentCache
from pyshard.ome.collection import Collection
from pyshard.ome.node import IMAGE, ImageNode, OmeNode, attempt
from pyshard.ome.plate import Plate, Well
from pyshard.ome.pyramid import Pyramid
from pyshard.ome.spec import notes
from pyshard.ome.writing import changes, pyramids
from pyshard.ome.writing.pyramids import PyramidOptions

NOTE_EVERY_SECONDS = 1  # a plate's document is too long to store after every small image


def _alone(image: ImageNode) -> ImageNode:
    """With a cache of its own, so that memory does not grow with the plate."""
    return OmeNode(DocumentCache(image.store, image.cache.settings, image.cache.zarr_format), IMAGE)


def build(
    container: Plate | Well | Collection, options: PyramidOptions, resume: bool, run: JobOptions
) -> int:
    """Returns the number of images."""
    node: OmeNode[Any] = container._node
    node.version_to_write(container.version)

    def claimed() -> int:
        group = node.fresh()
        images = {path: image._node for path, image in type(container)(group).images.items()}
        with consolidated.deferred(node.store, node.cache.settings):
            _build_all(group, images, options, resume, run)
        return len(images)

    return changes.as_job(node, claimed)


def _build_all(
    group: OmeNode[Any],
    images: dict[str, ImageNode],
    options: PyramidOptions,
    resume: bool,
    run: JobOptions,
) -> None:
    for image in images.values():
        changes.check_no_link_to(group.cache, f"{image.path}/")
    job, paths, done = {"job": "pyramids"} | plain_attributes(options._asdict()), list(images), 0
    if resume and (note := group.note()) is not None:
        if any(value is not None and note.get(key) != value for key, value in job.items()):
            raise ValueError(f"{group.where}: the interrupted run had other options: {note}")
        options = PyramidOptions._make(map(note.get, PyramidOptions._fields))
        job |= options._asdict()
        done = paths.index(note["last"]) + 1 if note.get("last") in paths else 0
    sizes = group.cache.map(lambda path: Pyramid(images[path])[0].nbytes, paths[done:])
    each_run = run._replace(progress=run.progress and len(paths) == 1)

    def record(note: Document | None) -> None:
        changes.update(group, lambda old: notes.with_note(old, note))

    has_begun = group.note() is not None
    record(job | {"last": paths[done - 1] if done else None})
    noted = time.monotonic()
    with Progress("pyramids", sum(sizes), run.progress and len(paths) > 1) as bar:
        for path, size in zip(paths[done:], sizes, strict=True):
            image = _alone(images[path])
            try:
                pyramids.build(image, options, resume, each_run)
            except Exception:
                if not has_begun and attempt(image.fresh().note) is None:
                    record(None)  # it was refused, with nothing changed
                raise
            has_begun = True
            bar.advance(size)
            if time.monotonic() - noted >= NOTE_EVERY_SECONDS:
                record(job | {"last": path})
                noted = time.monotonic()
    record(None)
