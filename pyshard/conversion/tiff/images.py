"""Stores the series of a TIFF as OME-Zarr: one image, or a collection of several."""

from __future__ import annotations

import contextlib
import math
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

from pyshard.conversion.storage_choice import KEEP, LayoutOptions, chosen_shapes
from pyshard.conversion.tiff import calibration, pages, stacks
from pyshard.conversion.tiff.calibration import Calibration
from pyshard.conversion.tiff.files import FileVersions
from pyshard.conversion.tiff.stacks import Stack
from pyshard.display.text import format_bytes
from pyshard.endpoints import Endpoint
from pyshard.engine.factory import open_engine
from pyshard.errors import CorruptDataError, MetadataError, printable
from pyshard.jobs.job import Copy, Follower, Job, JobOptions
from pyshard.nodes import drafts
from pyshard.nodes.drafts import NewTree
from pyshard.nodes.transaction import Destination
from pyshard.ome.cache import DocumentCache
from pyshard.ome.collection import Collection
from pyshard.ome.image import Image
from pyshard.ome.node import COLLECTION, IMAGE, OmeNode
from pyshard.ome.spec.namespace import with_ome
from pyshard.ome.writing import changes, images
from pyshard.ome.writing.images import ArrayOptions, ImageOptions, NewImage
from pyshard.ome.writing.sources import Pixels
from pyshard.stores.location import join

VERSION = "0.5"


class _Series(NamedTuple):
    stack: Stack
    calibration: Calibration

    def options(self) -> ImageOptions:
        axes, (sizes, channels, name) = self.stack.axes, self.calibration
        known = {axis: sizes[axis] for axis in axes if axis in sizes}
        count = self.stack.shape[axes.index("c")] if "c" in axes else 1
        return ImageOptions(
            axes=axes,
            scale={axis: size for axis, (size, _) in known.items()},
            translation=None,
            units={axis: unit for axis, (_, unit) in known.items()},
            levels=None,
            factors=None,
            method="mean",
            name=name,
            channels=channels if len(channels) == count and any(channels) else None,
        )


@contextlib.contextmanager
def _opened(files: FileVersions) -> Iterator[list[_Series]]:
    paths, first = files.paths, files.paths[0]
    with pages.open_file(first) as file:
        with pages.naming(first):
            calibrations = calibration.read(file)
            spanned = {os.path.realpath(path) for path in pages.files_of(file)}
            files.add(spanned)
            pages.check_declared_size(file.series, spanned)
            if len(spanned) > 1 or len(paths) == 1:
                found = [stacks.of_series(series, first) for series in file.series]
            else:
                found = [stacks.of_files(paths)]
        if len(spanned) > 1 and (
            others := [path for path in paths if os.path.realpath(path) not in spanned]
        ):
            raise MetadataError(f"{others[0]}: it is no part of the OME-TIFF {first}")
        if not found:
            raise CorruptDataError(f"{first}: it holds no image")
        yield [
            _Series(Stack(each, first), own) for each, own in zip(found, calibrations, strict=True)
        ]


def _image(
    cache: DocumentCache, path: str, series: _Series, layout: LayoutOptions, options: JobOptions
) -> NewImage:
    compressors = "auto" if layout.compressors == KEEP else layout.compressors

    def plan(chunks: Any, shards: Any) -> NewImage:
        arrays, pixels = ArrayOptions(chunks, shards, compressors, None), Pixels.of(series.stack)
        return images.prepare(cache, path, VERSION, pixels, None, series.options(), arrays, options)

    axes = tuple(series.stack.axes)
    for option, lengths in layout.given(dict).items():
        if unknown := lengths.keys() - set(axes):
            raise ValueError(f"{option} names {sorted(unknown)}, but the axes are {list(axes)}")
    usual = open_engine(plan("auto", "auto").job.tree["0"].node, cache.settings)
    layout = layout._replace(chunks=None) if layout.chunks == "auto" else layout
    return plan(*chosen_shapes(usual, layout.for_member(usual, True).by_axis(usual, axes)))


def _collection(cache: DocumentCache, members: dict[str, Job]) -> Job:
    """Returns one job for all these images, in bioformats2raw's layout."""
    groups: dict[str, Any] = {"": {"bioformats2raw.layout": 3}, "OME": {"series": list(members)}}
    tree = {
        path: drafts.group(cache.store.child(path), 3, with_ome({}, VERSION, ome))
        for path, ome in groups.items()
    }
    copies: dict[str, Copy] = {}
    followers: dict[str, Follower] = {}
    for name, job in members.items():
        tree |= {join(name, path): draft for path, draft in job.tree.items()}
        copies |= {join(name, path): copy for path, copy in job.copies.items()}
        for path, follower in job.followers.items():
            followers[join(name, path)] = follower._replace(after=join(name, follower.after))
    return members["0"]._replace(tree=tree, copies=copies, followers=followers)


def _describe(change: NewTree, cache: DocumentCache) -> Iterator[str]:
    for draft in change.tree.values():
        if draft.node.kind == "array":
            metadata = open_engine(draft.node, cache.settings).metadata
            size = format_bytes(math.prod(metadata.shape) * metadata.dtype.itemsize)
            yield (
                f"{draft.node.store}: {metadata.shape} {metadata.dtype}, {size}, "
                f"in chunks of {metadata.chunks}"
            )


def convert(
    files: FileVersions, target: Endpoint, layout: LayoutOptions, options: JobOptions
) -> Image | Collection | str:
    """Returns the new node, or for a dry run the plan."""
    if options.resume and not options.overwrite:
        raise ValueError("an import of TIFF cannot be resumed; begin it again with overwrite")
    cache = DocumentCache(target.store, target.settings, 3)
    with _opened(files) as found:
        checks: dict[str, Any] = {"verifies": options.verify, "last_check": files.check}
        if len(found) == 1:
            new = _image(cache, "", found[0], layout, options)
            change = new._replace(job=new.job._replace(**checks)).change()
        else:
            members = {
                str(number): _image(cache, str(number), series, layout, options)
                for number, series in enumerate(found)
            }
            job = _collection(cache, {name: new.job for name, new in members.items()})
            revisions = {
                name: each for name, new in members.items() for each in new.revisions.values()
            }
            change = images.revised(job._replace(**checks).change(options.overwrite), revisions)
        change = change._replace(needs_empty_folder=True)
        if options.dry_run:
            Destination(target.store, target.settings).check(change)
            return "\n".join(map(printable, _describe(change, cache)))
        changes.put(cache, "", change)
    if len(found) == 1:
        return Image(OmeNode(cache, IMAGE))
    return Collection(OmeNode(cache, COLLECTION))
