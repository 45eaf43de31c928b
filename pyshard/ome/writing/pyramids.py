"""Builds an image's lower levels, each from the one above.

Meanwhile the image lists its first level only, so that every reader sees a valid image. The plan,
and how far it has come, are noted in its attributes for `resume`.
"""

from __future__ import annotations

import functools
import hashlib
from typing import Any, NamedTuple

from pyshard import _native
from pyshard.arrays import engine_of
from pyshard.engine.base import parse_metadata
from pyshard.errors import ExistsError, PyshardError
from pyshard.format.boxes import Shape
from pyshard.format.documents import Document
from pyshard.jobs.job import Copy, Job, JobOptions
from pyshard.jobs.reduced_source import ReducedSource
from pyshard.jobs.runner import Runner
from pyshard.jobs.snapshots import Snapshot
from pyshard.nodes import drafts
from pyshard.ome.labels import check_not_averaged, is_labels
from pyshard.ome.node import ImageNode, attempt
from pyshard.ome.pyramid import Pyramid
from pyshard.ome.spec import geometry, multiscales, notes
from pyshard.ome.spec.namespace import ome_part
from pyshard.ome.spec.notes import PyramidPlan
from pyshard.ome.writing import changes, pyramid_plan, regions
from pyshard.ome.writing.images import level_document
from pyshard.ome.writing.sources import XARRAY_NAMES
from pyshard.stores.location import join, parents_of


class PyramidOptions(NamedTuple):
    """The user's options for a pyramid. They are not checked yet."""

    levels: int | None
    method: str | None
    factors: Any


class _Build:
    """One run of a plan."""

    def __init__(self, image: Pyramid, plan: PyramidPlan, runner: Runner) -> None:
        node = self._node = image.node
        self._plan, self._runner, self._version = plan, runner, node.version_to_write()
        self._first, self._skips_fill = Snapshot(engine_of(image[0])), node.model.skips_fill
        if plan.source != (source := f"{self._first.digest:x}"):  # so no earlier level is of use
            self._plan = plan._replace(source=source, begun=0)
        self._shapes = geometry.shapes(image.level_shape(0), plan.factors)
        self._paths = [join(node.path, path) for path in (node.model.paths[0], *plan.paths)]

    def _begin(self, old: Document) -> Document:
        entry = multiscales.parse_first(ome_part(old))
        listed = multiscales.with_first(old, self._version, entry.with_lower_levels({}))
        return notes.with_note(notes.with_note(listed, None, notes.GROWTH), self._plan.to_json())

    def _advance(self, number: int, old: Document) -> Document:
        return notes.with_note(old, self._plan._replace(begun=number).to_json())

    def _is_whole(self, number: int) -> bool:
        level = attempt(lambda: self._node.cache.fresh().array(self._paths[number]))
        return not isinstance(level, PyshardError) and level.shape == self._shapes[number]

    def fill(self) -> None:
        node, plan = self._node, self._plan
        changes.update(node, self._begin)
        for path in plan.obsolete:
            if path not in plan.paths or node.store.child(path).is_link:
                changes.delete(node.cache, join(node.path, path))
        lacking = (n for n in range(1, plan.begun) if not self._is_whole(n))
        for number in range(next(lacking, max(plan.begun, 1)), len(self._paths)):
            changes.update(node, functools.partial(self._advance, number))
            self._write_level(number, plan.factors[number - 1])

    def _write_level(self, number: int, factors: Shape) -> None:
        node, plan, cache, path = self._node, self._plan, self._node.cache, self._paths[number]
        first, fine = cache.array(self._paths[0]), engine_of(cache.array(self._paths[number - 1]))
        model, shape = engine_of(first), self._shapes[number]
        draft = drafts.array(
            cache.store.child(path),
            level_document(model.node.document, model.metadata, shape),
            {key: first.attrs[key] for key in first.attrs if key == XARRAY_NAMES},
        )
        coarse = parse_metadata(draft.node)
        source = ReducedSource(
            fine, factors, plan.method, coarse, self._runner.memory, skips_fill=self._skips_fill
        )
        copy = Copy(source, self._first if number == 1 else None)
        for parent in parents_of(plan.paths[number - 1]):
            changes.ensure_group(cache, join(node.path, parent))
        name = hashlib.sha256(f"{plan.build} {number} {self._shapes[0]}".encode()).hexdigest()
        job = Job("downsample", self._runner, {"": draft}, {"": copy}, name)
        changes.put(cache, path, job.change(True, resume=True))

    def publish(self) -> None:
        plan, ndim = self._plan, len(self._shapes[0])
        if not all(map(self._is_whole, range(1, len(self._paths)))):
            raise ExistsError(f"{self._node.where}: another writer has changed its new levels")
        self._first.check_same(self._first.again())

        def change(old: Document) -> Document:
            entry = multiscales.parse_first(ome_part(old))
            placed = geometry.placements(entry.first_placement(ndim), plan.factors, plan.method)
            new = entry.with_lower_levels(dict(zip(plan.paths, placed[1:], strict=True)))
            new |= multiscales.method_fields(plan.method, _native.version(), self._skips_fill)
            return notes.with_note(multiscales.with_first(old, self._version, new), None)

        changes.update(self._node, change)


def _choose_plan(
    image: Pyramid, options: PyramidOptions, resume: bool, overwrite: bool
) -> PyramidPlan:
    factors = pyramid_plan.choose_factors(image, options.levels, options.factors)
    plan = pyramid_plan.noted_plan(image) if resume else None
    if plan is None:
        return pyramid_plan.new_plan(image, factors, options.method, overwrite)
    if factors != plan.factors or options.method not in (None, plan.method):
        raise ValueError(
            f"{image.node.where}: the interrupted run used {plan.method} and the factors "
            f"{plan.factors}; resume with those, or start again without resume"
        )
    pyramid_plan.check_resumable(image, plan)
    return plan


def build(node: ImageNode, options: PyramidOptions, resume: bool, run: JobOptions) -> None:
    node.check_writable()
    runner = changes.runner(node.cache, run)
    if is_labels(node.fresh()):  # this also keeps a claim from restoring a deleted image's folder
        check_not_averaged(node, options.method)

    def claimed() -> None:
        image = Pyramid(node.fresh())
        image.node.version_to_write()
        plan = _choose_plan(image, options, resume, run.overwrite)
        others = [
            _Build(label, label_plan, runner)
            for label, label_plan in pyramid_plan.label_plans(
                image, plan.factors, resume, run.overwrite
            )
        ]
        own = _Build(image, plan, runner)
        own.fill()
        for each in others:
            each.fill()
            each.publish()
        own.publish()

    changes.as_job(node, claimed)


def build_or_refresh(
    node: ImageNode, options: PyramidOptions, region: Any, resume: bool, run: JobOptions
) -> None:
    if region is None:
        build(node, options, resume, run)
    elif options.levels is not None or options.factors is not None or resume:
        raise ValueError("region refreshes the levels there are: drop levels, factors, resume")
    else:
        regions.refresh(node, region, options.method, run)
