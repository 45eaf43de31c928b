"""Building and refreshing an image's lower levels, each from the one above.

While a pyramid is built, the image lists its first level only, so that every reader sees a valid
image. The plan and how far it has come are noted in its attributes, for `resume`.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from pyshard.arrays import Array, engine_of
from pyshard.engine.copying.kernels import check_method
from pyshard.errors import MetadataError, UnsupportedError
from pyshard.format import boxes
from pyshard.format.boxes import Shape
from pyshard.format.documents import Document
from pyshard.format.new_documents import document_like
from pyshard.ome import geometry, multiscales, namespace
from pyshard.ome import levels as level_arrays
from pyshard.ome.job import Job
from pyshard.ome.multiscales import Placement
from pyshard.ome.namespace import objects, ome_part, with_ome, with_unfinished
from pyshard.ome.pyramid_plan import (
    Plan,
    check_paths,
    choose_steps,
    existing_steps,
    first_placement,
    kind_at,
    label_plans,
    method_fields,
    new_plan,
    noted_plan,
    usual_method,
)
from pyshard.stores.location import join

if TYPE_CHECKING:
    from pyshard.ome.image import Image


def check_finished(image: Image) -> None:
    if image.pyramid_unfinished:
        raise MetadataError(
            f"{image._where}: its pyramid is unfinished; finish it with build_pyramid(resume=True) "
            "or pyshard pyramid --resume"
        )


def datasets(
    paths: Sequence[str], first: Placement, steps: Sequence[Shape], method: str
) -> list[Document]:
    return [
        {"path": path, "coordinateTransformations": placement.to_json()}
        for path, placement in zip(paths, geometry.placements(first, steps, method), strict=True)
    ]


def build(
    image: Image,
    levels: int | None,
    method: str | None,
    factors: Any,
    resume: bool,
    overwrite: bool,
    job: Job,
) -> None:
    namespace.check_can_extend(image)
    image._hierarchy.forget(image._path)  # what gets deleted must not follow from old knowledge
    for each in (image, *image.labels.values()):
        if each._model.ndim is None:
            raise MetadataError(f"{each._where}: it names no axes, so none is known to be spatial")
    steps, plan = choose_steps(image, levels, factors), noted_plan(image) if resume else None
    if plan is None:
        plan = new_plan(image, steps, method, overwrite)
    elif steps != plan.steps or method not in (None, plan.method):
        raise ValueError(
            f"{image._where}: the interrupted run used {plan.method} and the factors "
            f"{plan.steps}; resume with those, or start again without resume"
        )
    else:
        check_paths(image, plan)
    labels = label_plans(image, steps, resume, overwrite)
    _fill(image, plan, job)
    for label, label_plan in labels:
        _fill(label, label_plan, job)
        _publish(label, label_plan)
    _publish(image, plan)
    if not image._path:
        image._hierarchy.renew_copies()


def _store_levels(image: Image, lower: list[Document], more: Document, note: Plan | None) -> None:
    def change(old: Document) -> Document:
        entry, *others = objects(ome_part(old), "multiscales") or [{}]
        first = multiscales.Multiscale(entry).datasets[0]
        entries = [entry | more | {"datasets": [first, *lower]}, *others]
        new = with_ome(old, image._hierarchy.zarr_format, {"multiscales": entries})
        return with_unfinished(new, note and note.to_json())

    image._change(change)


def _fill(image: Image, plan: Plan, job: Job) -> None:
    hierarchy = image._hierarchy
    first = above = image.levels[0]
    names = {key: first.attrs[key] for key in first.attrs if key == "_ARRAY_DIMENSIONS"}  # xarray's
    if not plan.begun:
        _store_levels(image, [], {}, plan)
        for path in plan.obsolete:
            hierarchy.delete(join(image._path, path))
    for number, (path, step) in enumerate(zip(plan.paths, plan.steps, strict=True), 1):
        if number <= plan.begun:
            level = hierarchy.array(join(image._path, path))
        else:
            if kind_at(image, path) != "group":
                hierarchy.delete(join(image._path, path))  # a kill may have left part of it
            document = document_like(
                engine_of(first).node.document,
                engine_of(first).metadata,
                boxes.divided_up(above.shape, step),
            )
            level = level_arrays.create(hierarchy, image._path, path, document, names)
            _store_levels(image, [], {}, plan._replace(begun=number))
        if number >= plan.begun:
            job.downsample(above, level, step, plan.method, resume=number == plan.begun)
        above = level


def _publish(image: Image, plan: Plan) -> None:
    first = first_placement(image, shared=False)
    lower = datasets(["", *plan.paths], first, plan.steps, plan.method)[1:]
    _store_levels(image, lower, method_fields(plan.method), None)


def refresh(image: Image, region: Any, method: str | None, job: Job) -> None:
    check_finished(image)
    levels: list[Array] = list(image.levels)
    box, steps = boxes.around(region, levels[0].shape), existing_steps(image)
    if steps is None or len({level.dtype for level in levels}) > 1:
        raise UnsupportedError(
            f"{image._where}: its levels differ in type or are not whole factors apart, so no "
            "region of them can be refreshed; build the pyramid again, without a region"
        )
    method = method or usual_method(image)
    check_method(method, levels[0].dtype)
    for (above, level), step in zip(itertools.pairwise(levels), steps, strict=True):
        if not boxes.size_of(box):
            return
        region = tuple(slice(axis.start, axis.stop) for axis in box)
        job.downsample(above, level, step, method, region=region)
        box = boxes.overlap(boxes.cells_of(box, step), boxes.whole(level.shape))
