"""A new image: from a user's arguments to its levels and its OME metadata."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from pyshard.arrays import as_source
from pyshard.display.progress import Progress
from pyshard.engine import nodes
from pyshard.engine.base import parse_metadata
from pyshard.engine.copying import kernels
from pyshard.engine.copying.budget import DEFAULT_MEMORY
from pyshard.engine.copying.running import copy_into
from pyshard.errors import PyshardError
from pyshard.format import boxes, dtypes, new_documents, ngff, shapes
from pyshard.format.boxes import Shape
from pyshard.format.documents import Document, plain_attributes
from pyshard.hierarchy import drafts, finding, transaction
from pyshard.hierarchy.drafts import Change, Site
from pyshard.jobs.downsampling import reduction
from pyshard.jobs.runner import Runner
from pyshard.ome import arguments, geometry, pyramid, pyramid_plan
from pyshard.ome.multiscales import Axis, Placement
from pyshard.ome.namespace import own_version, with_ome
from pyshard.ome.tree import Hierarchy
from pyshard.stores import Location

UNFINISHED = "the image is unfinished: it is being written, or its writer was killed"


class Pixels(NamedTuple):
    shape: Shape
    dtype: np.dtype
    data: Any  # None for an empty image

    @classmethod
    def of(cls, data: Any) -> Pixels:
        if not all(hasattr(data, name) for name in ("shape", "dtype", "__getitem__")):
            data = np.asarray(data)
        dtype = getattr(data.dtype, "numpy_dtype", data.dtype)  # tensorstore has its own
        return cls.empty(data.shape, dtype)._replace(data=data)

    @classmethod
    def empty(cls, shape: Any, dtype: Any) -> Pixels:
        if np.dtype(dtype).kind not in "biufc":
            raise TypeError(f"an image holds numbers, not {np.dtype(dtype)}")
        return cls(shapes.as_shape(shape, "shape", 0), dtypes.from_user(dtype), None)


class Design(NamedTuple):
    """What an image's OME metadata will say."""

    name: str
    axes: tuple[Axis, ...]
    first: Placement
    steps: list[Shape]
    method: str
    others: Document  # keys beside "multiscales"


def write(
    hierarchy: Hierarchy,
    path: str,
    pixels: Pixels,
    *,
    axes: Any = None,
    scale: Sequence[float] | None = None,
    translation: Sequence[float] | None = None,
    units: str | Mapping[str, str] | None = None,
    levels: int | None = None,
    factors: Any = None,
    method: str = "mean",
    name: str | None = None,
    channels: Sequence[Any] | None = None,
    **options: Any,
) -> None:
    ndim = len(pixels.shape)
    found = arguments.axes(axes, units, ndim)
    first = Placement(
        arguments.vector(scale, "scale", ndim, 1.0),
        arguments.vector(translation, "translation", ndim, 0.0),
    )
    others = {}
    if channels is not None:
        sizes = dict(zip((axis.type for axis in found), pixels.shape, strict=True))
        omero = arguments.omero(channels, sizes.get("channel", 1), pixels.dtype)
        others["omero"] = omero
    if not isinstance(name, str | None):
        raise TypeError(f"name must be a string, not {name!r}")
    name = default_name(hierarchy.store.child(path)) if name is None else name
    steps = geometry.plan(pixels.shape, found, first.scale, levels, factors)
    store(
        hierarchy, path, pixels, Design(name, found, first, steps, method, others), None, **options
    )


def default_name(store: Location) -> str:
    return str(store).rpartition("/")[2].removesuffix(".zarr").removesuffix(".ome")


def _first_document(
    zarr_format: int, pixels: Pixels, axes: Sequence[Axis], layout: Document
) -> Document:
    if isinstance(layout["chunks"], str) and isinstance(layout["shards"], str | None):
        # Viewers fetch one channel and one time point at a time.
        space = [n if a.type == "space" else 1 for n, a in zip(pixels.shape, axes, strict=True)]
        chunks, _ = shapes.choose(tuple(space), pixels.dtype.itemsize, layout["chunks"], None)
        layout = layout | {"chunks": chunks}
    if zarr_format == 3:
        layout = layout | {"dimension_names": [axis.name for axis in axes]}
    else:
        layout = layout | {"chunk_key_encoding": {"name": "v2", "separator": "/"}}
    return new_documents.array_document(
        shape=pixels.shape, dtype=pixels.dtype, zarr_format=zarr_format, **layout
    )


def store(
    hierarchy: Hierarchy,
    path: str,
    pixels: Pixels,
    design: Design,
    parent: str | None,
    /,
    *,
    chunks: Any = "auto",
    shards: Any = "auto",
    compressors: Any = "auto",
    fill_value: Any = None,
    attributes: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    memory: int | str = DEFAULT_MEMORY,
    progress: bool = False,
    client: Any = None,
) -> None:
    """Checks every argument before anything is stored."""
    zarr_format, target = hierarchy.zarr_format, hierarchy.store.child(path)
    runner = Runner(target, target, memory, hierarchy.settings.threads, progress, client)
    kernels.check_method(design.method, pixels.dtype)
    layout = dict(chunks=chunks, shards=shards, compressors=compressors, fill_value=fill_value)
    document = _first_document(zarr_format, pixels, design.axes, layout)
    first = drafts.array(target.child("0"), document)
    own = plain_attributes(attributes or {})
    if taken := own.keys() & {"ome", "multiscales", "plate", "well", *design.others}:
        raise ValueError(f"attributes cannot hold {taken.pop()!r}, which is OME's")

    paths = [str(number) for number in range(len(design.steps) + 1)]
    entry = own_version(zarr_format) | {
        "name": design.name,
        "axes": [arguments.axis_json(axis) for axis in design.axes],
        "datasets": pyramid.datasets(paths, design.first, design.steps, design.method),
        **pyramid_plan.method_fields(design.method),
    }
    ome = plain_attributes({"multiscales": [entry]} | design.others)

    tree = {"": drafts.group(target, zarr_format, with_ome(own, zarr_format, ome)), "0": first}
    metadata, shape = parse_metadata(first.node), pixels.shape
    for name, step in zip(paths[1:], design.steps, strict=True):
        shape = boxes.divided_up(shape, step)
        lower = new_documents.document_like(first.node.document, metadata, shape)
        tree[name] = drafts.array(target.child(name), lower)

    def write_levels(site: Site) -> None:
        levels = [site.engine(name, tree[name].node) for name in paths]
        with Progress("write", math.prod(pixels.shape) * pixels.dtype.itemsize, progress) as bar:
            copy_into(levels[0], as_source(pixels.data), runner.memory, bar.advance)
        for (fine, coarse), step in zip(itertools.pairwise(levels), design.steps, strict=True):
            factors = tuple(
                min(by, max(n, 1)) for by, n in zip(step, fine.metadata.shape, strict=True)
            )
            runner.run(
                "downsample", reduction(fine, coarse, factors, design.method, runner).needed_work()
            )

    if parent is not None:
        hierarchy.ensure_group(parent)
    fill = None if pixels.data is None else write_levels
    try:
        transaction.put(hierarchy.settings, Change(tree, fill, overwrite, _members_to_keep(target)))
    finally:
        hierarchy.forget(path)


def _members_to_keep(target: Location) -> Callable[[str], bool]:
    """An image is its levels and its labels. Tables and other members beside them stay."""

    @functools.cache
    def own_names() -> set[str] | None:
        with contextlib.suppress(PyshardError):
            if (node := finding.find(target, "group")) and node.kind == "group":
                paths = ngff.level_paths("", nodes.read_attributes(node))
                return (
                    {path.partition("/")[0] for path in [*paths, "labels", "OME"]}
                    if paths
                    else None
                )
        return None

    def keeps(name: str) -> bool:
        names = own_names()
        return name == "tables" if names is None else name not in names and not name.isdecimal()

    return keeps
