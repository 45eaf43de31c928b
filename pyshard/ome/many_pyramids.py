"""The pyramids of all images of a plate, a well or a collection, as one job that can be resumed."""

import time
from typing import Any

from pyshard.display.progress import Progress
from pyshard.format.documents import Document, plain_attributes
from pyshard.hierarchy import consolidated, finding
from pyshard.ome.cache import DocumentCache, parents_of
from pyshard.ome.collection import Collection
from pyshard.ome.node import IMAGE, ImageNode, OmeNode, attempt
from pyshard.ome.plate import Plate, Well
from pyshard.ome.pyramid import Pyramid
from pyshard.ome.spec import notes
from pyshard.ome.writing import changes, pyramids
from pyshard.ome.writing.images import RunOptions
from pyshard.ome.writing.pyramids import PyramidOptions

NOTE_EVERY_SECONDS = 1  # a plate's document is too long to store after every small image


def _alone(image: ImageNode) -> ImageNode:
    """As a root of its own. Neither memory nor the cost of renewing consolidated metadata then
    grows with the plate."""
    cache = image.cache
    settings = cache.settings._replace(root=None)
    return OmeNode(DocumentCache(image.store, settings, cache.zarr_format), IMAGE)


def _renew_copies_above(cache: DocumentCache, images: list[ImageNode]) -> None:
    def renew(path: str) -> None:
        group = finding.find(cache.store.child(path), "group", cache.zarr_format)
        if group and isinstance(attempt(lambda: consolidated.read(group)), dict):
            consolidated.write(group, cache.settings)

    cache.map(renew, {parent for image in images for parent in parents_of(image.path)})
    renew("")


def build(
    container: Plate | Well | Collection, options: PyramidOptions, resume: bool, run: RunOptions
) -> int:
    """Returns the number of images."""
    group: OmeNode[Any] = container._node
    group.version_to_write(container.version)
    images = {path: image._node for path, image in container.images.items()}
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
                else:
                    attempt(lambda: _renew_copies_above(group.cache, list(images.values())))
                raise
            has_begun = True
            bar.advance(size)
            if time.monotonic() - noted >= NOTE_EVERY_SECONDS:
                record(job | {"last": path})
                noted = time.monotonic()
    _renew_copies_above(group.cache, list(images.values()))
    record(None)
    return len(paths)
