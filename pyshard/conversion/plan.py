"""All that a conversion will write, worked out before any of it is."""

from __future__ import annotations

import itertools
import math
import operator
import os
from typing import NamedTuple

from pyshard import endpoints
from pyshard.conversion import conventions, storage_choice
from pyshard.conversion.source_tree import SourceTree
from pyshard.conversion.storage_choice import LayoutOptions
from pyshard.display.text import format_bytes
from pyshard.engine.base import Engine
from pyshard.engine.factory import open_engine
from pyshard.engine.node_documents import Node
from pyshard.engine.settings import Settings
from pyshard.errors import UnsupportedError, printable
from pyshard.format import shapes
from pyshard.format.documents import Document
from pyshard.format.metadata import ngff, v3
from pyshard.jobs.job import Copy
from pyshard.jobs.packed_copy import Packing
from pyshard.jobs.runner import Runner
from pyshard.jobs.snapshots import Snapshot
from pyshard.jobs.stored_source import StoredSource
from pyshard.jobs.transfer import Transfer
from pyshard.nodes import consolidated, drafts
from pyshard.nodes.drafts import Draft
from pyshard.stores import Location
from pyshard.stores.location import run_reads

_V2_FIELDS = {"zarr_format", "shape", "chunks", "dtype", "compressor", "filters", "fill_value"}
_KNOWN_FIELDS = _V2_FIELDS | {"order", "dimension_separator"} | v3.ARRAY_FIELDS


class ArrayPlan(NamedTuple):
    copy: Copy
    target: Engine  # as it will be once it is published
    why_decoded: str | None


class ConversionPlan:
    """Raises one error that names everything that cannot be converted."""

    def __init__(
        self,
        root: Node,
        reading: Settings,
        target: Location,
        settings: Settings,
        layout: LayoutOptions,
    ) -> None:
        self.source, self.target, self._settings = root.store, target, settings
        self.tree = tree = SourceTree(root)
        self.files, self.notes = tree.files, tree.notes
        self.arrays: dict[str, ArrayPlan] = {}
        self.drafts: dict[str, Draft] = {}  # of the target

        sources: dict[str, Engine] = {}
        for path, member in tree.members.items():
            endpoints.check_apart(member.node.store, target)  # a link can lead anywhere
            for name in sorted(member.node.document.keys() - _KNOWN_FIELDS):
                self.notes.append(f"{member.node.where}: its field {name!r} is left out")
            if member.node.kind == "array":
                with tree.collecting():
                    sources[path] = open_engine(member.node, reading)
        groups = {p: each for p, each in tree.members.items() if each.node.kind == "group"}
        upgrade = ngff.Upgrade(
            {path: each.attributes for path, each in groups.items() if each.node.zarr_format == 2},
            {path: array.metadata.shape for path, array in sources.items()},
        )
        self.upgraded = len(upgrade.attributes)
        self.notes += [f"{self.source.child(path)}: {note}" for path, note in upgrade.notes]
        for path, member in groups.items():
            attributes = upgrade.attributes.get(path, member.attributes)
            with tree.collecting():
                self._add(path, {"zarr_format": 3, "node_type": "group", "attributes": attributes})

        levels = {p for path, g in groups.items() for p in ngff.level_paths(path, g.attributes)}
        names = {
            path: conventions.dimension_names(
                array.node.document,
                array.metadata,
                tree.members[path].attributes,
                upgrade.axis_names.get(path),
            )
            for path, array in sources.items()
        }
        if not tree.problems:
            for option, lengths in layout.given(dict).items():
                shapes.check_known(lengths, option, itertools.chain(*names.values()))
            if groups:
                _check_some_fit(layout, sources, levels)

        def plan_array(path: str) -> None:
            own = layout.for_member(sources[path], path in levels) if path else layout
            own = own.by_axis(sources[path], names[path])
            with tree.collecting():
                self._add_array(path, sources[path], own, upgrade.axis_names.get(path))

        run_reads(self.source, plan_array, sources)
        self._raise_problems()
        self.drafts = {path: self.drafts[path] for path in tree.members}
        self.arrays = {path: self.arrays[path] for path in sources}
        self.notes.sort()
        self.job_id = self._job_id()
        if tree.is_consolidated:  # readers over HTTP may need it
            entries = {
                p: consolidated.Entry(d.node.key, d.node.document, {})
                for p, d in self.drafts.items()
            }
            document = consolidated.with_copies(entries[""].document, entries)
            self.drafts[""] = drafts.of_document(target, "group", document)

    def _add(self, path: str, document: Document) -> Node:
        attributes = conventions.strict_json(document["attributes"])
        if attributes != document["attributes"]:
            self.notes.append(
                f"{self.source.child(path)}: NaN and infinity in its attributes become the "
                'strings "NaN" and "Infinity", and invalid Unicode is escaped, since they are '
                "not JSON"
            )
        document = document | {"attributes": attributes}
        self.drafts[path] = drafts.of_document(
            self.target.child(path), document["node_type"], document
        )
        return self.drafts[path].node

    def _add_array(
        self, path: str, source: Engine, layout: LayoutOptions, axes: list[str] | None
    ) -> None:
        attributes = self.tree.members[path].attributes
        try:
            document, why_decoded, notes = storage_choice.choose(source, layout)
            fields, more = conventions.array_fields(
                source.node.document, source.metadata, attributes, axes
            )
        except ValueError as error:
            raise ValueError(f"{source.store}: {error}") from None
        self.notes += [f"{source.store}: {note}" for note in notes + more]
        node = self._add(path, document | fields)
        target = open_engine(node, self._settings)
        snapshot = Snapshot(source)
        if count := snapshot.count_beyond_shape:
            self.notes.append(f"{source.store}: {count} chunks beyond its shape are left out")
        for key in snapshot.other_keys:
            if key == "c" or target.grid.position(key) is not None:
                raise UnsupportedError(f"{source.store}/{key}: a shard needs this file's name")
        self.tree.take_array_files(path, snapshot.other_keys)
        copy = Copy(StoredSource(source), snapshot, Transfer if why_decoded else Packing)
        self.arrays[path] = ArrayPlan(copy, target, why_decoded)

    def _raise_problems(self) -> None:
        problems = sorted(self.tree.problems, key=str)
        if len(problems) == 1:
            raise type(problems[0])(f"{problems[0]}; nothing was converted")
        if problems:
            kinds = set(map(type, problems))
            raise (kinds.pop() if len(kinds) == 1 else UnsupportedError)(
                f"nothing was converted, because of {len(problems)} problems: "
                + "; ".join(map(str, problems))
            )

    def _job_id(self) -> str:
        members = self.tree.members
        parts = (
            (os.fsencode(p), members[p].node.raw, new.node.raw) for p, new in self.drafts.items()
        )
        return endpoints.job_id(self.source, map(b"\0".join, parts))

    def describe(self, runner: Runner) -> str:
        """Returns the text of a dry run."""
        lines = [f"{self.source} -> {self.target}"]
        lines += (
            f"  {path or '/'}: {describe_array(each, runner)}" for path, each in self.arrays.items()
        )
        lines += (f"  {key}: copy {format_bytes(n)}" for key, n in sorted(self.files.items()))
        lines += (f"note: {note}" for note in self.notes)
        packed = sum(each.why_decoded is None for each in self.arrays.values())
        lines.append(
            f"arrays to pack: {packed}; to recompress: {len(self.arrays) - packed}; groups: "
            f"{len(self.drafts) - len(self.arrays)}; other files: {len(self.files)}"
            + ("; OME-Zarr becomes 0.5" if self.upgraded else "")
        )
        return "\n".join(map(printable, lines))


def _check_some_fit(layout: LayoutOptions, sources: dict[str, Engine], levels: set[str]) -> None:
    counts = {len(array.metadata.shape) for array in sources.values()}
    for name, shape in layout.given(tuple).items():
        if levels & sources.keys() and len(shape) <= max(counts):
            continue
        if sources and len(shape) not in counts:
            raise ValueError(f"{name} {shape} has {len(shape)} dimensions, and no array has")


def describe_array(plan: ArrayPlan, runner: Runner) -> str:
    how = f"recompress ({plan.why_decoded})" if plan.why_decoded else "pack"
    return f"{how}, {describe_layout(plan.copy, plan.target, runner)}"


def describe_layout(copy: Copy, target: Engine, runner: Runner) -> str:
    (source, snapshot, sink), metadata = copy, target.metadata
    chunk = metadata.encoding.inner or metadata.encoding
    names = "+".join(codec.name for codec in chunk.codecs) or "uncompressed"
    text = f"{metadata.shape} {metadata.dtype}, {names}, chunks {metadata.chunks}"
    if metadata.shards and snapshot:
        unit = sink(source, target, runner.task_memory(source)).unit
        per_unit = math.prod(map(operator.floordiv, unit, target.object_shape))
        units = source.by_cell(snapshot, unit)
        count = min(target.grid.object_count, len(units) * per_unit)
        text += (
            f", shards {metadata.shards}: {count} of {format_bytes(target.object_bytes)} decoded"
        )
    elif metadata.shards:
        text += f", shards {metadata.shards}"
    return text
