"""All that a conversion will write, worked out before any of it is."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import NamedTuple

from pyshard import nodes
from pyshard.boxes import Shape
from pyshard.bulk import layout, ngff, unfinished
from pyshard.bulk.attributes import array_fields, strict_json
from pyshard.bulk.hierarchy import Survey
from pyshard.bulk.layout import Wishes
from pyshard.bulk.occupancy import stored_positions
from pyshard.bulk.packing import Packing
from pyshard.bulk.transfer import Transfer
from pyshard.errors import UnsupportedError
from pyshard.metadata import v3
from pyshard.metadata.documents import Document
from pyshard.nodes import Node, Settings
from pyshard.progress import format_bytes
from pyshard.stored import StoredArray
from pyshard.stores import Store
from pyshard.stores.requests import map_requests

_V2_FIELDS = {"zarr_format", "shape", "chunks", "dtype", "compressor", "filters", "fill_value"}
_KNOWN_FIELDS = _V2_FIELDS | {"order", "dimension_separator"} | v3.ARRAY_FIELDS


class ArrayPlan(NamedTuple):
    transfer: Transfer
    why_decoded: str | None
    units: set[Shape] | None  # the tasks that have anything to do, if a listing can tell


class Plan:
    """Raises one error that names everything that cannot be converted."""

    def __init__(
        self, root: Node, reading: Settings, target: Store, settings: Settings, wishes: Wishes
    ) -> None:
        self.source, self.target, self._settings = root.store, target, settings
        self._survey = survey = Survey(root)
        self.files, self.notes = survey.files, survey.notes
        self.is_consolidated = survey.is_consolidated
        self.arrays: dict[str, ArrayPlan] = {}
        self.nodes: dict[str, Node] = {}  # of the target

        sources: dict[str, StoredArray] = {}
        for path, member in survey.members.items():
            unfinished.check_apart(member.node.store, target)  # a link can lead anywhere
            for name in sorted(member.node.document.keys() - _KNOWN_FIELDS):
                self.notes.append(f"{member.node.where}: its field {name!r} is left out")
            if member.node.kind == "array":
                with survey.collecting():
                    sources[path] = StoredArray(member.node, reading)
        groups = {p: each for p, each in survey.members.items() if each.node.kind == "group"}
        upgrade = ngff.Upgrade(
            {path: each.attributes for path, each in groups.items() if each.node.zarr_format == 2},
            {path: array.metadata.shape for path, array in sources.items()},
        )
        self.upgraded = len(upgrade.attributes)
        self.notes += [f"{self.source._child(path)}: {note}" for path, note in upgrade.notes]
        for path, member in groups.items():
            attributes = upgrade.attributes.get(path, member.attributes)
            with survey.collecting():
                self._add(path, {"zarr_format": 3, "node_type": "group", "attributes": attributes})

        levels = {p for path, g in groups.items() for p in ngff.level_paths(path, g.attributes)}
        if groups and not survey.problems:
            _check_some_fit(wishes, sources, levels)

        def plan_array(path: str) -> None:
            own = wishes.for_member(sources[path], path in levels) if path else wishes
            with survey.collecting():
                self._add_array(path, sources[path], own, upgrade.axis_names.get(path))

        map_requests(self.source, plan_array, sources)
        self._raise_problems()
        self.nodes = {path: self.nodes[path] for path in survey.members}
        self.arrays = {path: self.arrays[path] for path in sources}
        self.notes.sort()

    def _add(self, path: str, document: Document) -> Node:
        attributes = strict_json(document["attributes"])
        if attributes != document["attributes"]:
            self.notes.append(
                f"{self.source._child(path)}: NaN and infinity in its attributes become the "
                'strings "NaN" and "Infinity", since they are not JSON'
            )
        document = document | {"attributes": attributes}
        node = nodes.draft(self.target._child(path), document["node_type"], document)
        self.nodes[path] = node
        return node

    def _add_array(
        self, path: str, source: StoredArray, wishes: Wishes, axes: list[str] | None
    ) -> None:
        try:
            document, why_decoded = layout.choose(source, wishes)
        except ValueError as error:
            raise ValueError(f"{source.store}: {error}") from None
        attributes = self._survey.members[path].attributes
        node = self._add(path, document | array_fields(source.metadata, attributes, axes))
        target = unfinished.Draft(node, self._settings)
        transfer = (Transfer if why_decoded else Packing)(source, target)
        units = None
        if source.store._backend.can_list:
            others: set[str] = set()
            units = transfer.units_under(source, self._inside(source, others))
            ndim = len(target.object_shape)
            for key in others:
                if key == "c" or target.metadata.keys.position(key, ndim) is not None:
                    raise UnsupportedError(f"{source.store}/{key}: a shard needs this file's name")
            self._survey.take_files(path, others)
        self.arrays[path] = ArrayPlan(transfer, why_decoded, units)

    def _inside(self, source: StoredArray, others: set[str]) -> Iterator[Shape]:
        grid, outside = source.grid, 0
        for position in stored_positions(source, others):
            if all(map(int.__lt__, position, grid)):
                yield position
            else:
                outside += 1
        if outside:
            self.notes.append(f"{source.store}: {outside} chunks beyond its shape are left out")

    def _raise_problems(self) -> None:
        problems = sorted(self._survey.problems, key=str)
        if len(problems) == 1:
            raise type(problems[0])(f"{problems[0]}; nothing was converted")
        if problems:
            kinds = set(map(type, problems))
            raise (kinds.pop() if len(kinds) == 1 else UnsupportedError)(
                f"nothing was converted, because of {len(problems)} problems: "
                + "; ".join(map(str, problems))
            )

    def job_id(self) -> str:
        members = self._survey.members
        parts = ((os.fsencode(p), members[p].node.raw, new.raw) for p, new in self.nodes.items())
        return unfinished.job_id(self.source, map(b"\0".join, parts))

    def __str__(self) -> str:
        lines = [f"{self.source} -> {self.target}"]
        lines += (f"  {path or '/'}: {_describe(each)}" for path, each in self.arrays.items())
        lines += (f"  {key}: copy {format_bytes(n)}" for key, n in sorted(self.files.items()))
        lines += (f"note: {note}" for note in self.notes)
        packed = sum(each.why_decoded is None for each in self.arrays.values())
        lines.append(
            f"arrays to pack: {packed}; to recompress: {len(self.arrays) - packed}; groups: "
            f"{len(self.nodes) - len(self.arrays)}; other files: {len(self.files)}"
            + ("; OME-Zarr becomes 0.5" if self.upgraded else "")
        )
        return "\n".join(lines)


def _check_some_fit(wishes: Wishes, sources: dict[str, StoredArray], levels: set[str]) -> None:
    counts = {len(array.metadata.shape) for array in sources.values()}
    for name, shape in wishes.given_shapes.items():
        if levels & sources.keys() and len(shape) <= max(counts):
            continue
        if sources and len(shape) not in counts:
            raise ValueError(f"{name} {shape} has {len(shape)} dimensions, and no array has")


def _describe(plan: ArrayPlan) -> str:
    target = plan.transfer.target
    metadata = target.metadata
    chunk = metadata.encoding.inner or metadata.encoding
    names = "+".join(codec.name for codec in chunk.codecs) or "uncompressed"
    how = f"recompress ({plan.why_decoded})" if plan.why_decoded else "pack"
    text = f"{how}, {metadata.shape} {metadata.dtype}, {names}, chunks {metadata.chunks}"
    if metadata.shards:
        count = target.object_count if plan.units is None else len(plan.units)
        text += (
            f", shards {metadata.shards}: {count} of {format_bytes(target.object_bytes)} decoded"
        )
    return text
