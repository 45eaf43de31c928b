"""What a job notes in a group's attributes while it runs, so that it can be finished later."""

from __future__ import annotations

from typing import NamedTuple

from pyshard.format import marks
from pyshard.format.boxes import Shape
from pyshard.format.documents import Document, field
from pyshard.format.model import shape_field
from pyshard.ome.spec.namespace import member_path, objects

JOB = marks.PYRAMID_NOTE  # a pyramid is being built
UPDATE = marks.UPDATE_NOTE  # the image is updated, and its labels have yet to follow
GROWTH = marks.GROWTH_NOTE  # a refresh grows the lower levels, and has yet to fill them
KEYS = (JOB, UPDATE, GROWTH)


def read(attributes: Document, key: str = JOB) -> Document | None:
    return field(attributes, key, dict, None)  # type: ignore[no-any-return]


def with_note(attributes: Document, note: Document | None, key: str = JOB) -> Document:
    others = {name: value for name, value in attributes.items() if name != key}
    return others if note is None else others | {key: note}


def may_be_unfinished(raw: bytes) -> bool:
    """True for a document with a note, and for a placeholder."""
    return marks.UNFINISHED.encode() in raw


class PyramidPlan(NamedTuple):
    method: str
    factors: list[Shape]  # from each level to the next
    paths: list[str]  # of the lower levels
    obsolete: list[str]  # of the arrays that may be replaced or deleted
    build: str  # tells this build's unfinished levels from those of earlier ones
    begun: int = 0  # this level is being written, and those above it are complete
    source: str = ""  # a digest of the versions of the first level that those were made from

    def to_json(self) -> Document:
        pairs = zip(self.paths, self.factors, strict=True)
        return {
            "job": "pyramid",
            "method": self.method,
            "levels": [{"path": path, "factors": list(factors)} for path, factors in pairs],
            "obsolete": self.obsolete,
            "build": self.build,
            "begun": self.begun,
            "source": self.source,
        }

    @classmethod
    def from_json(cls, note: Document, ndim: int) -> PyramidPlan:
        levels = objects(note, "levels")
        plan = cls(
            field(note, "method", str),
            [shape_field(level, "factors", 1, ndim) for level in levels],
            [member_path(level.get("path")) for level in levels],
            [member_path(path) for path in field(note, "obsolete", list)],
            field(note, "build", str, ""),
            field(note, "begun", int),
            field(note, "source", str, ""),
        )
        if not 0 <= plan.begun <= len(levels):
            raise ValueError("the note of an unfinished pyramid is malformed")
        return plan
