"""A new image: from a user's arguments to its levels and its OME metadata."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from pyshard import _native
from pyshard.engine import kernels, node_documents
from pyshard.engine.base import parse_metadata
from pyshard.errors import PyshardError
from pyshard.format import marks, shapes
from pyshard.format.boxes import Shape
from pyshard.format.documents import Document, plain_attributes
from pyshard.format.metadata import new_documents, ngff
from pyshard.format.model import ArrayMetadata
from pyshard.jobs.job import Copy, Follower, Job, JobOptions
from pyshard.nodes import drafts, lookup
from pyshard.nodes.drafts import Draft, NewTree, Workspace
from pyshard.ome.cache import DocumentCache
from pyshard.ome.spec import axes, channels, geometry, multiscales, namespace, transforms
from pyshard.ome.spec.axes import Axis
from pyshard.ome.spec.geometry import Step
from pyshard.ome.spec.transforms import Placement
from pyshard.ome.writing import changes
from pyshard.ome.writing.sources import Pixels, level_source
from pyshard.ome.writing.windows import Survey
from pyshard.stores import Location
from pyshard.stores.location import join

MOST_UNNAMED_CHANNELS = 64  # more are a spectrum, which no viewer shows as channels

Revision = Callable[[Workspace, str], Draft]  # makes the image at a path there again


class ImageOptions(NamedTuple):
    """The user's options that say what the image is. They are not checked yet."""

    axes: Any
    scale: Any
    translation: Any
    units: Any
    levels: int | None
    factors: Any
    method: str
    name: str | None
    channels: Sequence[Any] | None
    skips_fill: bool = False  # the fill value marks pixels that have no data


class ArrayOptions(NamedTuple):
    """The user's options that say how its levels are stored."""

    chunks: Any
    shards: Any
    compressors: Any
    fill_value: Any

    def transposed(self, order: Sequence[int]) -> ArrayOptions:
        return self._replace(
            chunks=_in_order(self.chunks, order), shards=_in_order(self.shards, order)
        )


class Design(NamedTuple):
    """A new image's levels and metadata."""

    version: str
    name: str
    axes: Sequence[Axis]
    shapes: list[Shape]
    placements: list[Placement]
    steps: list[Step]
    method: str
    ome: Document  # the keys beside "multiscales"
    attributes: Mapping[str, Any] | None  # the user's
    channels_to_fit: Sequence[Document] = ()  # as the user gave them
    skips_fill: bool = False

    @property
    def paths(self) -> list[str]:
        return [str(number) for number in range(len(self.shapes))]

    def to_json(self) -> Document:
        placed = dict(zip(self.paths, self.placements, strict=True))
        entry = multiscales.new_entry(self.version, self.name, self.axes, placed)
        entry |= multiscales.method_fields(self.method, _native.version(), self.skips_fill)
        own = namespace.user_attributes(self.attributes, *self.ome)
        ome = plain_attributes({"multiscales": [entry]} | self.ome)
        return namespace.with_ome(own, self.version, ome)


class NewImage(NamedTuple):
    """An image that is checked, but not stored yet."""

    job: Job
    overwrite: bool
    revisions: Mapping[str, Revision] = {}  # for `revised`

    def change(self) -> NewTree:
        store = self.job.tree[""].node.store
        change = self.job.change(self.overwrite, keeps=_members_to_keep(store))
        return revised(change, self.revisions)


def revised(change: NewTree, revisions: Mapping[str, Revision]) -> NewTree:
    """Makes the groups at these paths again once the pixels are stored, ahead of any document."""
    tree, fill_arrays = dict(change.tree), change.fill
    if fill_arrays is None:
        return change

    def fill(site: Workspace) -> None:
        fill_arrays(site)
        tree.update({path: revision(site, path) for path, revision in revisions.items()})

    return change._replace(tree=tree, fill=fill)


def _in_order(given: Any, order: Sequence[int]) -> Any:
    """What has an item for each axis is transposed. Anything else is for others to check."""
    has_items = hasattr(given, "__len__") and not isinstance(given, str | Mapping)
    return tuple(given[dim] for dim in order) if has_items and len(given) == len(order) else given


def default_name(store: Location) -> str:
    return store.name.rpartition("/")[2].removesuffix(".zarr").removesuffix(".ome")


def write(
    cache: DocumentCache,
    version: str,
    pixels: Pixels,
    attributes: Mapping[str, Any] | None,
    image: ImageOptions,
    arrays: ArrayOptions,
    run: JobOptions,
) -> None:
    new = prepare(cache, "", version, pixels, attributes, image, arrays, run)
    changes.put(cache, "", new.change())


def prepare(
    cache: DocumentCache,
    path: str,
    version: str,
    pixels: Pixels,
    attributes: Mapping[str, Any] | None,
    image: ImageOptions,
    arrays: ArrayOptions,
    run: JobOptions,
) -> NewImage:
    """Checks the arguments, and stores nothing."""
    told = axes.from_names(pixels.names) if pixels.names and image.axes is None else image.axes
    given = axes.from_user(told, image.units, len(pixels.shape))
    order, names = axes.stored_order(given), [axis.name for axis in given]
    if pixels.names:
        axes.check_order(names, pixels.names)
    identity = Placement.identity(len(names))
    first = transforms.placement_from_user(image.scale, image.translation, names, identity)
    found, first, pixels = [given[d] for d in order], first.picked(order), pixels.transposed(order)
    ome, count = {}, channels.count_of(found, pixels.shape)
    listed: list[Document] = [{}] * count if count <= MOST_UNNAMED_CHANNELS else []
    if image.channels is not None:
        listed = channels.from_user(image.channels, count)
        ome["omero"] = channels.merged({}, listed, pixels.dtype)
    is_given = isinstance(attributes, Mapping) and "omero" in attributes
    if not isinstance(image.name, str | None):
        raise TypeError(f"name must be a string, not {image.name!r}")
    factors = geometry.choose_factors(
        pixels.shape, found, first.scale, image.levels, _in_order(image.factors, order)
    )
    design = Design(
        version,
        default_name(cache.store.child(path)) if image.name is None else image.name,
        found,
        geometry.shapes(pixels.shape, factors),
        geometry.placements(first, factors, image.method),
        list(map(Step.whole, factors)),
        image.method,
        ome,
        attributes,
        listed if channels.are_fitted(listed, pixels.dtype) and not is_given else (),
        image.skips_fill,
    )
    return from_design(cache, path, pixels, design, arrays.transposed(order), run)


def _first_document(pixels: Pixels, design: Design, arrays: ArrayOptions) -> Document:
    layout, zarr_format = arrays._asdict(), namespace.zarr_format_of(design.version)
    if isinstance(arrays.chunks, str) and isinstance(arrays.shards, str | None):
        # Viewers fetch one channel and one time point at a time.
        pairs = zip(pixels.shape, design.axes, strict=True)
        space = tuple(length if axis.type == "space" else 1 for length, axis in pairs)
        layout["chunks"], _ = shapes.choose(space, pixels.dtype.itemsize, arrays.chunks, None)
    if zarr_format == 3:
        layout["dimension_names"] = [axis.name for axis in design.axes]
    else:
        layout["chunk_key_encoding"] = {"name": "v2", "separator": "/"}
    return new_documents.array_document(
        shape=pixels.shape, dtype=pixels.dtype, zarr_format=zarr_format, **layout
    )


def level_document(first: Document, metadata: ArrayMetadata, shape: Shape) -> Document:
    """A lower level, stored like the first. Its shards are cut down to its shape, except along axes
    that may grow: the first, which streams fill, and any where the first level has spare room."""
    room = list(shape)
    for dim, shard in enumerate(metadata.encoding.shape if metadata.shards else ()):
        if dim == 0 or metadata.shape[dim] <= shard - metadata.chunks[dim]:
            room[dim] = max(shape[dim], shard)
    return new_documents.document_like(first, metadata, tuple(room)) | {"shape": list(shape)}


def from_design(
    cache: DocumentCache,
    path: str,
    pixels: Pixels,
    design: Design,
    arrays: ArrayOptions,
    run: JobOptions,
) -> NewImage:
    """Checks what is left to check of the arguments, and stores nothing."""
    target, runner = cache.store.child(path), changes.runner(cache, run)
    kernels.check_method(design.method, pixels.dtype)
    first = drafts.array(target.child("0"), _first_document(pixels, design, arrays))
    tree = {"": drafts.group(target, cache.zarr_format, design.to_json()), "0": first}
    metadata = parse_metadata(first.node)
    for name, shape in zip(design.paths[1:], design.shapes[1:], strict=True):
        lower = level_document(first.node.document, metadata, shape)
        tree[name] = drafts.array(target.child(name), lower)
    if pixels.source is None or 0 in pixels.shape:
        return NewImage(Job("write", runner, tree, {}), run.overwrite)

    followers, extent = {}, pixels.shape  # the part of a level that is not padding
    for (above, name), step in zip(itertools.pairwise(design.paths), design.steps, strict=True):
        level = parse_metadata(tree[name].node)
        source_from = functools.partial(
            level_source,
            coarse=level,
            step=step,
            extent=extent,
            method=design.method,
            memory=runner.memory,
            skips_fill=design.skips_fill,
        )
        followers[name] = Follower(above, source_from)
        extent = tuple(map(min, step.covered(extent), level.shape))
    source, revisions = pixels.source.for_target(metadata), {}
    if design.channels_to_fit:
        survey = _survey(design, metadata)
        source = survey.watching(source)
        revisions[""] = functools.partial(_with_windows, tree, design, survey, runner.memory)
    job = Job("write", runner, tree, {"0": Copy(source)}, followers=followers)
    return NewImage(job, run.overwrite, revisions)


def _survey(design: Design, first: ArrayMetadata) -> Survey:
    return Survey(first.shape, channels.dimension_of(design.axes), first.fill, design.skips_fill)


def _with_windows(
    tree: Mapping[str, Draft],
    design: Design,
    survey: Survey,
    memory: int,
    site: Workspace,
    path: str,
) -> Draft:
    group, metadata = tree[""], parse_metadata(tree["0"].node)
    if site.is_resumed:  # the pixels that were kept have not passed by
        survey = _survey(design, metadata)
        survey.add_stored(site.engine(join(path, "0"), tree["0"].node), memory)
    given, fitted = design.channels_to_fit, survey.windows()
    if not any(fitted):
        return group
    design = design._replace(ome={"omero": channels.with_windows(given, fitted, metadata.dtype)})
    return drafts.group(group.node.store, group.node.zarr_format, design.to_json())


def _members_to_keep(target: Location) -> Callable[[str], bool]:
    """An image is its levels and its labels. Tables and other members beside them stay."""

    @functools.cache
    def level_folders() -> set[str] | None:
        with contextlib.suppress(PyshardError):
            if (node := lookup.find(target, "group")) and node.kind == "group":
                paths = ngff.level_paths("", node_documents.read_attributes(node))
                return {path.partition("/")[0] for path in paths} or None
        return None

    def keeps(name: str) -> bool:
        if (levels := level_folders()) is None:  # no image, or an unfinished one
            return name == "tables"
        return name not in {*levels, "labels", "OME", marks.FRAME_METADATA} and not name.isdecimal()

    return keeps
