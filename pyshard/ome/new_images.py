"""A new image: from a user's arguments to its levels and its OME metadata."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from pyshard import boxes, creation, nodes
from pyshard.array import Array
from pyshard.boxes import Shape
from pyshard.bulk import kernels, unfinished
from pyshard.bulk.budget import DEFAULT_MEMORY
from pyshard.bulk.downsampling import document_like
from pyshard.errors import MetadataError
from pyshard.metadata import dtypes, shapes
from pyshard.metadata.documents import Document, plain_attributes
from pyshard.ome import arguments, geometry, publishing, pyramid, pyramid_plan
from pyshard.ome import levels as level_arrays
from pyshard.ome.attributes import own_version
from pyshard.ome.hierarchy import Hierarchy
from pyshard.ome.job import Job
from pyshard.ome.multiscales import Axis, Placement
from pyshard.stored import StoredArray
from pyshard.stores import Store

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
    name = default_name(hierarchy.store._child(path)) if name is None else name
    steps = geometry.plan(pixels.shape, found, first.scale, levels, factors)
    store(
        hierarchy, path, pixels, Design(name, found, first, steps, method, others), None, **options
    )


def default_name(store: Store) -> str:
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
    return creation.array_document(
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
    zarr_format, target = hierarchy.zarr_format, hierarchy.store._child(path)
    job = Job.checked(target, memory, progress, client)
    kernels.check_method(design.method, pixels.dtype)
    layout = dict(chunks=chunks, shards=shards, compressors=compressors, fill_value=fill_value)
    document = _first_document(zarr_format, pixels, design.axes, layout)
    try:
        StoredArray(nodes.draft(target, "array", document), hierarchy.settings)
    except MetadataError as error:
        raise ValueError(str(error)) from None
    own = plain_attributes(attributes or {})
    if taken := own.keys() & {"ome", "multiscales", "plate", "well", *design.others}:
        raise ValueError(f"attributes cannot hold {taken.pop()!r}, which is OME's")
    if isinstance(pixels.data, Array):
        unfinished.check_apart(pixels.data.store, target)

    paths = [str(number) for number in range(len(design.steps) + 1)]
    entry = own_version(zarr_format) | {
        "name": design.name,
        "axes": [arguments.axis_json(axis) for axis in design.axes],
        "datasets": pyramid.datasets(paths, design.first, design.steps, design.method),
        **pyramid_plan.method_fields(design.method),
    }
    ome = plain_attributes({"multiscales": [entry]} | design.others)

    def write_levels(image: str) -> list[str]:
        first = above = level_arrays.create(hierarchy, image, paths[0], document, {})
        if pixels.data is not None:
            level_arrays.copy(pixels.data, first, job.memory, progress)
        for name, step in zip(paths[1:], design.steps, strict=True):
            lower = document_like(first._stored, boxes.divided_up(above.shape, step))
            source, above = above, level_arrays.create(hierarchy, image, name, lower, {})
            if pixels.data is not None:
                job.downsample(source, above, step, design.method)
        return paths

    if parent is not None:
        hierarchy.ensure_group(parent)
    publishing.publish(hierarchy, path, own, ome, write_levels, overwrite, job.memory)
