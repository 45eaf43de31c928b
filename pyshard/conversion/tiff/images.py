"""Stores the series of a TIFF as OME-Zarr: one image, or a collection of several."""

from __future__ import annotations

import hashlib
import math
import os
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

from pyshard.conversion.other_files import SourceFiles
from pyshard.conversion.storage_choice import KEEP, LayoutOptions, chosen_shapes
from pyshard.conversion.tiff import folders
from pyshard.conversion.tiff.calibration import Quantities
from pyshard.conversion.tiff.datasets import Reader
from pyshard.conversion.tiff.files import FileVersions
from pyshard.conversion.tiff.series import Dataset, Series
from pyshard.conversion.tiff.stacks import SecondReading, Stack
from pyshard.display.text import format_bytes
from pyshard.endpoints import Endpoint
from pyshard.engine import node_documents
from pyshard.engine.base import parse_metadata
from pyshard.engine.factory import open_engine
from pyshard.errors import CorruptDataError, ExistsError, printable
from pyshard.format.metadata import ngff
from pyshard.jobs.job import Copy, Follower, Job, JobOptions
from pyshard.nodes import drafts
from pyshard.nodes.drafts import Draft, NewTree, Workspace
from pyshard.nodes.transaction import Destination
from pyshard.ome.cache import DocumentCache
from pyshard.ome.collection import Collection
from pyshard.ome.image import Image
from pyshard.ome.node import COLLECTION, IMAGE, OmeNode
from pyshard.ome.spec import units
from pyshard.ome.spec.namespace import with_ome
from pyshard.ome.writing import changes, images
from pyshard.ome.writing.images import ArrayOptions, ImageOptions, NewImage
from pyshard.ome.writing.sources import Pixels
from pyshard.stores.location import MemoryStore, join

VERSION = "0.5"


class _Member(NamedTuple):
    """One image of the result."""

    series: Series
    stack: Stack

    @property
    def sizes(self) -> Quantities:
        """Along the image's axes. The file's numbers are along those of its stored pages."""
        told = self.series.calibration.sizes
        swaps = {"x": "y", "y": "x"} if self.series.first.meaning.is_transposed else {}
        return {a: told[swaps.get(a, a)] for a in self.stack.axes if swaps.get(a, a) in told}

    def options(self, method: str) -> ImageOptions:
        axes, sizes, own = self.stack.axes, self.sizes, self.series.calibration
        channels = self.series.channels()
        count = self.stack.shape[axes.index("c")] if "c" in axes else 1
        return ImageOptions(
            axes=axes,
            scale={axis: size for axis, (size, _) in sizes.items()},
            translation={
                axis: float(f"{place * units.ratio(unit, sizes[axis][1]):.14g}")
                for axis, (place, unit) in own.origin.items()
                if axis in sizes
            },
            units={axis: unit for axis, (_, unit) in sizes.items()},
            levels=None,
            factors=None,
            method=method,
            name=own.name,
            channels=channels if len(channels) == count and any(channels) else None,
            skips_fill=self.series.first.meaning.no_data is not None,
        )

    def prepare(
        self,
        cache: DocumentCache,
        path: str,
        method: str | None,
        layout: LayoutOptions,
        run: JobOptions,
    ) -> NewImage:
        compressors = "auto" if layout.compressors == KEEP else layout.compressors
        meaning = self.series.first.meaning
        image = self.options(meaning.usual_method if method is None else method)
        pixels = Pixels(self.stack.shape, self.stack.dtype, self.stack)

        def plan(chunks: Any, shards: Any) -> NewImage:
            arrays = ArrayOptions(chunks, shards, compressors, meaning.no_data)
            attributes = meaning.attributes()
            return images.prepare(cache, path, VERSION, pixels, attributes, image, arrays, run)

        axes = tuple(self.stack.axes)
        for option, lengths in layout.given(dict).items():
            if unknown := lengths.keys() - set(axes):
                raise ValueError(f"{option} names {sorted(unknown)}, but the axes are {list(axes)}")
        usual = open_engine(plan("auto", "auto").job.tree["0"].node, cache.settings)
        layout = layout._replace(chunks=None) if layout.chunks == "auto" else layout
        return plan(*chosen_shapes(usual, layout.for_member(usual, True).by_axis(usual, axes)))

    def describe(self) -> Iterator[str]:
        axes, sizes = self.stack.axes, self.sizes
        lengths = ", ".join(f"{a}={n}" for a, n in zip(axes, self.stack.shape, strict=True))
        guess = " (the file does not name them all)" * self.series.has_unnamed_axis
        yield f"axes {axes}: {lengths}{guess}"
        steps = {a: f"{sizes[a][0]:.6g} {sizes[a][1]}" if a in sizes else "unknown" for a in axes}
        yield "pixel size: " + ", ".join(f"{a} {steps[a]}" for a in axes if a in "zyx")
        if "t" in axes:
            yield f"time step: {steps['t']}"
        if any(labels := [each.get("label", "") for each in self.series.channels()]):
            yield "channels: " + ", ".join(labels)


class _Import:
    """One job for all the images, at the root or in bioformats2raw's layout."""

    def __init__(
        self,
        files: FileVersions,
        method: str | None,
        cache: DocumentCache,
        layout: LayoutOptions,
        options: JobOptions,
    ) -> None:
        reader = Reader(files, keeps_indices=method == "mode")
        dataset, self.notes = folders.read(files, reader), reader.notes
        self._cross_checks = reader.cross_checks
        self._files, self._store, count = files, cache.store, len(dataset.series)
        self.members = {
            str(number) if count > 1 else "": _Member(series, Stack(series, files, self.notes))
            for number, series in enumerate(dataset.series)
        }
        tree: dict[str, Draft] = {}
        copies: dict[str, Copy] = {}
        followers: dict[str, Follower] = {}
        self._revisions: dict[str, images.Revision] = {}
        for name, member in self.members.items():
            if not (first := member.series.first).meaning.is_understood:
                self.notes.append(
                    f"{first.path}: its colour space {first.meaning.photometric} is not converted"
                )
            job, _, revisions = member.prepare(cache, name, method, layout, options)
            tree |= {join(name, path): draft for path, draft in job.tree.items()}
            copies |= {join(name, path): copy for path, copy in job.copies.items()}
            for path, follower in job.followers.items():
                followers[join(name, path)] = follower._replace(after=join(name, follower.after))
            if revisions:
                self._revisions[name] = revisions[""]
        xml = self._xml(dataset)
        tree = self._groups(xml) | tree
        identity = hashlib.sha256(os.fsencode(os.path.realpath(files.source)))
        for draft in tree.values():
            identity.update(draft.node.raw)
        self.job = Job("import", job.runner, tree, copies, identity.hexdigest())._replace(
            followers=followers, other_files=xml, last_check=files.check
        )

    def _xml(self, dataset: Dataset) -> SourceFiles:
        texts = {name: member.series.xml for name, member in self.members.items()}
        store, sizes = MemoryStore(), {}
        for name, text in (texts | ({"": dataset.xml} if dataset.xml else {})).items():
            if text:
                store.replace(key := join(name, ngff.XML_KEYS[0]), raw := text.encode())
                sizes[key] = len(raw)
        return SourceFiles(store, sizes)

    def _groups(self, xml: SourceFiles) -> dict[str, Draft]:
        """Returns those that are no images."""
        found: dict[str, Any] = {}
        if "" not in self.members:
            found = {"": {"bioformats2raw.layout": 3}, "OME": {"series": list(self.members)}}
            found = {path: with_ome({}, VERSION, ome) for path, ome in found.items()}
        found = {key.rpartition("/")[0]: None for key in xml.sizes} | found
        return {path: drafts.group(self._store.child(path), 3, own) for path, own in found.items()}

    def _verify(self, site: Workspace) -> None:
        for check in self._cross_checks:
            check()
        again = {
            join(name, "0"): Copy(SecondReading(member.series, self._files, []))
            for name, member in self.members.items()
        }
        self.job._replace(copies=again).verify(site)

    def change(self, options: JobOptions) -> NewTree:
        change = self.job.change(options.overwrite, options.resume, needs_empty_folder=True)

        def fill(site: Workspace) -> None:
            assert change.fill
            change.fill(site)
            if options.verify:
                self._verify(site)
                self._files.check()

        return images.revised(change._replace(fill=fill), self._revisions)

    def confirm_finished(self, target: Endpoint) -> None:
        """A kill can come just after the last step. Nothing else says whose the target then is."""
        site = Workspace(target.store, self.job.tree[""].node, target.settings, is_resumed=True)

        def check(draft: Draft) -> None:
            if node_documents.read_bytes(draft.node.store, draft.node.key) != draft.node.raw:
                raise CorruptDataError(f"{draft.node.where}: it is not what the source converts to")

        try:
            for path in self.job.tree.keys() - self._revisions.keys():
                check(self.job.tree[path])
            site = site._replace(owner=node_documents.reload(site.owner))
            for path, revision in self._revisions.items():
                check(revision(site, path))
            self._verify(site)
        except CorruptDataError as error:
            raise ExistsError(f"{target.store}: it is not this import's result: {error}") from None

    def describe(self) -> Iterator[str]:
        levels: dict[str, list[str]] = {name: [] for name in self.members}
        for path, draft in self.job.tree.items():
            if draft.node.kind == "array":
                metadata = parse_metadata(draft.node)
                size = format_bytes(math.prod(metadata.shape) * metadata.dtype.itemsize)
                name, _, level = path.rpartition("/")
                levels[name].append(
                    f"level {level}: {metadata.shape} {metadata.dtype}, {size}, "
                    f"in chunks of {metadata.chunks}"
                )
        for name, member in self.members.items():
            title = member.series.calibration.name
            yield f"{self._store.child(name)}" + (f": {title}" if title else "")
            yield from (f"  {line}" for line in (*member.describe(), *levels[name]))
        yield from (f"note: {note}" for note in dict.fromkeys(self.notes))


def convert(
    files: FileVersions,
    method: str | None,
    target: Endpoint,
    layout: LayoutOptions,
    options: JobOptions,
) -> Image | Collection | str:
    """Returns the new node, or for a dry run the plan."""
    cache = DocumentCache(target.store, target.settings, 3)
    work = _Import(files, method, cache, layout, options)
    change, place = work.change(options), Destination(target.store, target.settings)
    is_begun = place.mark is not None or place.has_staged(change.job)
    is_finished = options.resume and not options.overwrite and place.is_node and not is_begun
    if not is_finished:
        place.check(change)
    if options.dry_run:
        return "\n".join(map(printable, work.describe()))
    for note in dict.fromkeys(work.notes):
        warnings.warn(printable(note), stacklevel=4)
    if is_finished:
        work.confirm_finished(target)
    else:
        changes.put(cache, "", change)
    if "" in work.members:
        return Image(OmeNode(cache, IMAGE))
    return Collection(OmeNode(cache, COLLECTION))
