"""Which lower levels an image is to have, and what they may replace."""

from __future__ import annotations

import os
import re
from typing import Any

from pyshard._native import METHODS
from pyshard.engine.kernels import check_method
from pyshard.engine.node_documents import Node
from pyshard.errors import ExistsError, PyshardError
from pyshard.format.boxes import Shape
from pyshard.nodes import lookup
from pyshard.nodes.folder_contents import first_file
from pyshard.nodes.transaction import Destination
from pyshard.ome.labels import label_nodes
from pyshard.ome.node import attempt
from pyshard.ome.pyramid import Pyramid
from pyshard.ome.spec import geometry, multiscales
from pyshard.ome.spec.notes import PyramidPlan
from pyshard.ome.writing import changes
from pyshard.stores.location import join


def noted_plan(image: Pyramid) -> PyramidPlan | None:
    if (note := image.node.note()) is None:
        return None
    ndim = len(image.axes)
    with image.node.located():
        plan = PyramidPlan.from_json(note, ndim)
        if plan.method not in METHODS:
            raise ValueError("the note of an unfinished pyramid is malformed")
    return plan


def _kept_factors(image: Pyramid) -> list[Shape] | None:
    """Those of the pyramid that there is, if it is whole and one that we could have chosen."""
    steps = attempt(image.steps)
    if isinstance(steps, PyshardError) or not all(step.factors for step in steps):
        return None
    return [step.factors for step in steps if step.factors]


def choose_factors(image: Pyramid, levels: int | None, factors: Any) -> list[Shape]:
    noted, count = noted_plan(image), geometry.checked_count(levels)
    known = noted.factors if noted else _kept_factors(image)
    is_kept = known and (noted or max(known[0]) > 1)
    if known and is_kept and factors is None and count in (None, len(known) + 1):
        return known
    if count is None and len(image) > 1:
        count = len(image)
    shape, scale = image.level_shape(0), image.first_placement().scale
    return geometry.choose_factors(shape, image.axes, scale, count, factors, at_least=2)


def _path_like(first: str, number: int) -> str:
    """Follows the first level's name: "s1" for "s0", and "scale1/image" for "scale0/image"."""
    path, count = re.subn(r"(?<!\d)0+(?!\d)", lambda m: f"{number:0{len(m[0])}}", first, count=1)
    return path if count else str(number)


def _kind_at(image: Pyramid, path: str) -> str | None:
    node = attempt(lambda: lookup.find(image.node.store.child(path)))
    return node.kind if isinstance(node, Node) else None


def new_plan(
    image: Pyramid, factors: list[Shape], method: str | None, overwrite: bool
) -> PyramidPlan:
    noted = noted_plan(image)
    first, *lower = image.node.model.paths
    method = method or (noted.method if noted else image.usual_method())
    check_method(method, image[0].dtype)
    named = noted.paths if noted else lower
    numbers = range(len(named) + 1, len(factors) + 1)
    paths = named[: len(factors)] + [_path_like(first, number) for number in numbers]
    obsolete = lower + (noted.obsolete + noted.paths if noted else [])
    obsolete += [path for path in paths if overwrite and _kind_at(image, path) == "array"]
    plan = PyramidPlan(method, factors, paths, list(dict.fromkeys(obsolete)), os.urandom(8).hex())
    _check_paths(image, plan)
    return plan


def _overlap(one: str, other: str) -> bool:
    return f"{one}/".startswith(f"{other}/") or f"{other}/".startswith(f"{one}/")


def _check_paths(image: Pyramid, plan: PyramidPlan) -> None:
    """Refuses whatever would destroy something that is no lower level of this pyramid."""
    ome = image.node.ome
    with image.node.located():
        entries = multiscales.parse_all(ome)
    kept = [entries[0].paths[0], "labels", *(path for each in entries[1:] for path in each.paths)]
    first = image.node.store.child(kept[0])
    for path in dict.fromkeys(plan.paths + plan.obsolete):
        store = image.node.store.child(path)
        changes.check_no_link_to(image.node.cache, join(image.node.path, path))
        is_first = not store.is_link and first.place.startswith(store.place)  # which links to it
        if plan.paths.count(path) > 1 or is_first or any(_overlap(path, each) for each in kept):
            raise ExistsError(f"{store}: a level cannot go there: the image has another use for it")
        if _kind_at(image, path) == "group":
            raise ExistsError(f"{store}: a level is or would be there, but it is a group")
        if path in plan.obsolete:
            place = Destination(store, image.node.cache.settings)
            names = [] if place.is_node else [name for name in place.names if name[0] != "."]
            if path in plan.paths and not store.is_link and (key := first_file(store, names)):
                raise ExistsError(f"{store}: it is no array, but holds {key!r}")
        elif first_file(store, store.children()):
            raise ExistsError(
                f"{store}: a new level goes there, but something that is no level exists there; "
                "overwrite replaces it if it is an array"
            )


def check_resumable(image: Pyramid, plan: PyramidPlan) -> None:
    """The places of its levels were vacant when it began, so what is there is its own work."""
    _check_paths(image, plan._replace(obsolete=plan.obsolete + plan.paths))


def _label_factors(image: Pyramid, label: Pyramid, factors: list[Shape]) -> list[Shape]:
    """The image's own, if the labels have the resolution of one of its levels."""
    dims = {axis.name: dim for dim, axis in enumerate(image.axes)}
    own = label.level_shape(0)
    for level, shape in enumerate(geometry.shapes(image.level_shape(0), factors)):
        if all(
            axis.name in dims and (axis.type != "space" or length in (1, shape[dims[axis.name]]))
            for axis, length in zip(label.axes, own, strict=True)
        ):
            steps = geometry.factors_from(factors, level)
            return [tuple(step[dims[axis.name]] for axis in label.axes) for step in steps]
    return choose_factors(label, len(factors) + 1, None)


def label_plans(
    image: Pyramid, factors: list[Shape], resume: bool, overwrite: bool
) -> list[tuple[Pyramid, PyramidPlan]]:
    """For the labels that would no longer have the image's levels, as they must."""
    plans = []
    for label in map(Pyramid, label_nodes(image.node)):
        wanted, noted = _label_factors(image, label, factors), noted_plan(label)
        shapes = geometry.shapes(label.level_shape(0), wanted)
        if resume and noted and noted.factors == wanted:
            check_resumable(label, noted)
            plans.append((label, noted))
        elif (
            label.node.is_unfinished
            or _kept_factors(label) != wanted
            or label.level_shapes() != shapes
        ):
            label.node.version_to_write()
            plans.append((label, new_plan(label, wanted, None, overwrite)))
    return plans
