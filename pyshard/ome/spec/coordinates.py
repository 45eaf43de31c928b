"""Where an image lies, axis by axis, and what moving it means for its levels and its labels."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from pyshard.format.documents import Document, field
from pyshard.ome.spec import multiscales, units
from pyshard.ome.spec.axes import Axis
from pyshard.ome.spec.multiscales import Multiscale
from pyshard.ome.spec.namespace import ome_part, with_ome
from pyshard.ome.spec.transforms import Placement


class Ruler(NamedTuple):
    """One axis of a level."""

    scale: float
    translation: float
    unit: str | None

    def following(self, old: Ruler, new: Ruler) -> Ruler:
        """This one, when another that it is tied to changes from `old` to `new`."""
        if old == new:
            return self
        size, old_scale = units.ratio(self.unit, old.unit), old.scale or 1
        offset = (self.translation * size - old.translation) / old_scale
        return Ruler(
            self.scale * size / old_scale * new.scale,
            offset * new.scale + new.translation,
            self.unit if size == 1 and old.unit == new.unit else new.unit,
        )


class Coordinates(dict[str, Ruler]):
    """Of a level, by the names of its axes."""

    @classmethod
    def of(cls, axes: Sequence[Axis], placement: Placement) -> Coordinates:
        triples = zip(axes, *placement, strict=True)
        return cls({axis.name: Ruler(scale, at, axis.unit) for axis, scale, at in triples})

    @classmethod
    def from_json(cls, document: Any) -> Coordinates:
        if not isinstance(document, dict):
            raise ValueError("the note of an unfinished update is malformed")
        found = cls()
        for name in document:
            each = field(document, name, dict)
            scale, at = (field(each, key, int | float) for key in ("scale", "translation"))
            found[name] = Ruler(scale, at, field(each, "unit", str, None))
        return found

    def to_json(self) -> Document:
        return {name: ruler._asdict() for name, ruler in self.items()}

    def placement(self, names: Sequence[str]) -> Placement:
        rulers = [self[name] for name in names]
        return Placement(tuple(r.scale for r in rulers), tuple(r.translation for r in rulers))

    def replaced(self, placement: Placement, new_units: Mapping[str, str | None]) -> Coordinates:
        triples = zip(self, *placement, strict=True)
        return Coordinates(
            {n: Ruler(scale, at, new_units.get(n, self[n].unit)) for n, scale, at in triples}
        )

    def following(self, old: Coordinates, new: Coordinates) -> Coordinates:
        """Axes that the others lack stay as they are."""
        tied = self.keys() & old.keys() & new.keys()
        return Coordinates(
            {n: each.following(old[n], new[n]) if n in tied else each for n, each in self.items()}
        )


def _follow(
    entry: Multiscale, axes: Sequence[Axis], old: Coordinates, new: Coordinates
) -> Document:
    names, placed = [axis.name for axis in axes], entry.placements(len(axes))
    if len(set(names)) != len(names):
        raise ValueError(f"its axes {names} are not all different")
    if None in placed[1:]:
        raise ValueError("its lower levels give no scales, so build its pyramid again first")
    before = [Coordinates.of(axes, each or entry.first_placement(len(axes))) for each in placed]
    after = [each.following(old, new) for each in before]
    placements = [each.placement(names) for each in after]
    if placements != [each.placement(names) for each in before]:
        entry = Multiscale(entry.with_placements(placements))
    changed = {
        name: each.unit for name, each in after[0].items() if each.unit != before[0][name].unit
    }
    return entry.with_units(changed) if changed else entry.document


def moved(attributes: Document, version: str, axes: Sequence[Axis], new: Coordinates) -> Document:
    """An image's attributes with its first level at `new`, and every other level following."""
    entries = multiscales.parse_all(ome_part(attributes))
    first = multiscales.parse_first(ome_part(attributes))
    old = Coordinates.of(first.axes or axes, first.first_placement(len(axes)))
    documents = [_follow(entry, entry.axes or axes, old, new) for entry in entries]
    return with_ome(attributes, version, {"multiscales": documents})
