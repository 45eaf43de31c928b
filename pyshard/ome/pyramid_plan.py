"""Which lower levels an image is to have, and what they may replace."""

from __future__ import annotations

import itertools
from typing import TYPE_CHECKING, Any, NamedTuple

from pyshard import _native
from pyshard._native import METHODS
from pyshard.engine import nodes
from pyshard.engine.copying.kernels import check_method
from pyshard.errors import ExistsError
from pyshard.format.boxes import Shape
from pyshard.format.documents import Document, field
from pyshard.format.model import shape_field
from pyshard.hierarchy import finding
from pyshard.ome import geometry, multiscales, namespace, survey
from pyshard.ome import levels as level_arrays
from pyshard.ome.multiscales import Placement
from pyshard.ome.namespace import member_path, objects

if TYPE_CHECKING:
    from pyshard.ome.image import Image

_MAKER = "pyshard.downsample"


class Plan(NamedTuple):
    method: str
    steps: list[Shape]
    paths: list[str]  # of the lower levels
    obsolete: list[str]  # of the arrays to delete first
    begun: int = 0  # this level's array is the job's own, and those above it are complete

    def to_json(self) -> Document:
        steps = [
            {"path": p, "factors": list(f)} for p, f in zip(self.paths, self.steps, strict=True)
        ]
        return {
            "job": "pyramid",
            "method": self.method,
            "levels": steps,
            "obsolete": self.obsolete,
            "begun": self.begun,
        }


def noted_plan(image: Image) -> Plan | None:
    if (note := image._unfinished) is None:
        return None
    with image._located():
        levels = objects(note, "levels")
        plan = Plan(
            field(note, "method", str),
            [shape_field(level, "factors", 1, len(image.axes)) for level in levels],
            [member_path(level.get("path")) for level in levels],
            [member_path(path) for path in field(note, "obsolete", list)],
            field(note, "begun", int),
        )
        if plan.method not in METHODS or not 0 <= plan.begun <= len(levels):
            raise ValueError("the note of an unfinished pyramid is malformed")
    return plan


def method_fields(method: str) -> Document:
    return {"type": method, "metadata": {"method": _MAKER, "version": _native.version()}}


def usual_method(image: Image) -> str:
    """Other writers' "type" is free text, so only our own is trusted."""
    document = image._model.document
    made = document.get("metadata")
    if isinstance(made, dict) and made.get("method") == _MAKER and document.get("type") in METHODS:
        return str(document["type"])
    return "mode" if image._is_labels else "mean"


def first_placement(image: Image, shared: bool) -> Placement:
    """`shared` includes the transformations that apply to all levels."""
    model = image._model
    with image._located():
        found = model.placement(0) if shared else model.own_placement(0)
    return found or Placement((1.0,) * len(model.axes), (0.0,) * len(model.axes))


def existing_steps(image: Image) -> list[Shape] | None:
    """The factors between the levels that there are, or None if they are no integers."""
    shapes = [level.shape for level in image.levels]
    if any(len(shape) != len(image.axes) for shape in shapes):
        return None
    steps = [
        geometry.factors_between(fine, coarse, fine_scale, coarse_scale)
        for (fine, fine_scale), (coarse, coarse_scale) in itertools.pairwise(
            zip(shapes, image.scales, strict=True)
        )
    ]
    return [step for step in steps if step] if all(steps) else None


def _kept_steps(image: Image) -> list[Shape] | None:
    """Those of the pyramid that there is, if it is whole and one that we could have chosen."""
    steps = survey.attempt(lambda: existing_steps(image))
    if not isinstance(steps, list):
        return None
    others = [dim for dim, axis in enumerate(image.axes) if axis.type != "space"]
    return None if any(step[dim] > 1 for step in steps for dim in others) else steps


def choose_steps(image: Image, levels: int | None, factors: Any) -> list[Shape]:
    noted, count = noted_plan(image), geometry.checked_count(levels)
    known = noted.steps if noted else _kept_steps(image)
    if known and factors is None and count in (None, len(known) + 1):
        return known
    if count is None and len(image.levels) > 1:
        count = len(image.levels)
    scale = first_placement(image, shared=True).scale
    return geometry.plan(image.levels[0].shape, image.axes, scale, count, factors, at_least=2)


def new_plan(image: Image, steps: list[Shape], method: str | None, overwrite: bool) -> Plan:
    """Refuses whatever would destroy something that is no lower level of this pyramid."""
    noted = noted_plan(image)
    first, *lower = image._model.paths
    method = method or (noted.method if noted else usual_method(image))
    check_method(method, image.levels[0].dtype)
    named = noted.paths if noted else lower
    numbers = range(len(named) + 1, len(steps) + 1)
    paths = named[: len(steps)] + [level_arrays.path_like(first, number) for number in numbers]
    obsolete = lower + (noted.obsolete + noted.paths if noted else [])
    strays = [path for path in paths if overwrite and kind_at(image, path) == "array"]
    plan = Plan(method, steps, paths, list(dict.fromkeys(obsolete + strays)))
    check_paths(image, plan)
    return plan


def check_paths(image: Image, plan: Plan) -> None:
    with image._located():
        entries = multiscales.parse_all(image._ome)
    kept = [entries[0].paths[0], "labels", *(path for each in entries[1:] for path in each.paths)]
    for path in dict.fromkeys(plan.paths + plan.obsolete):
        store = image.store.child(path)
        if plan.paths.count(path) > 1 or any(_overlap(path, other) for other in kept):
            raise ExistsError(f"{store}: a level cannot go there: the image has another use for it")
        if path not in plan.obsolete and not plan.begun and store.children():
            raise ExistsError(
                f"{store}: a new level goes there, but something that is no level exists there; "
                "overwrite replaces it if it is an array"
            )
        if path in plan.obsolete and kind_at(image, path) == "group":
            raise ExistsError(f"{store}: it is listed as a level, but is a group")


def kind_at(image: Image, path: str) -> str | None:
    node = survey.attempt(lambda: finding.find(image.store.child(path)))
    return node.kind if isinstance(node, nodes.Node) else None


def _overlap(one: str, other: str) -> bool:
    return f"{one}/".startswith(f"{other}/") or f"{other}/".startswith(f"{one}/")


def _label_steps(image: Image, label: Image, steps: list[Shape]) -> list[Shape]:
    """The image's own factors, if the labels have its resolution."""
    dims = {axis.name: dim for dim, axis in enumerate(image.axes)}
    shape, own = image.levels[0].shape, label.levels[0].shape
    if all(
        axis.name in dims and length in (1, shape[dims[axis.name]])
        for axis, length in zip(label.axes, own, strict=True)
    ):
        return [tuple(step[dims[axis.name]] for axis in label.axes) for step in steps]
    return choose_steps(label, len(steps) + 1, None)


def label_plans(
    image: Image, steps: list[Shape], resume: bool, overwrite: bool
) -> list[tuple[Image, Plan]]:
    """For the labels that would no longer have the image's levels, as they must."""
    plans = []
    for label in image.labels.values():
        wanted, noted = _label_steps(image, label, steps), noted_plan(label)
        if resume and noted and noted.steps == wanted:
            check_paths(label, noted)
            plans.append((label, noted))
        elif noted or _kept_steps(label) != wanted:
            namespace.check_can_extend(label)
            plans.append((label, new_plan(label, wanted, None, overwrite)))
    return plans
