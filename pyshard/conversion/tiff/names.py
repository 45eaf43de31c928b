"""The fields of file names: those that a pattern spells out, and those that are evident."""

from __future__ import annotations

import itertools
import os
import re
import string
from typing import NamedTuple

from pyshard.conversion.tiff.files import natural_key

_KEYS = {
    "t": "t tp tl time timepoint frame",
    "z": "z zs slice plane section",
    "c": "c ch chan channel w wave wavelength",
    "p": "p pos position point s site stage scene series m tile xy field fld fov well",
}
_AXES = {key: axis for axis, keys in _KEYS.items() for key in keys.split()}
# A key begins a word. A single letter may be a name, as in sample_c_01, unless it is t or z.
_FIELD = re.compile(
    rf"(?:(?<![A-Za-z])|(?<=[a-z])(?=[A-Z]))((?i:{'|'.join(_AXES)}))"
    r"(?:(?:(?<=[A-Za-z]{2})|(?<=[tzTZ]))[ _=-])?([0-9]+)"
)
_WELL = re.compile(r"(?<![A-Za-z0-9])([A-P])[0-9]{2}(?![A-Za-z0-9])")
_OPERA = re.compile(r"(r[0-9]+c[0-9]+f[0-9]+)p([0-9]+)-ch([0-9]+)sk([0-9]+)")  # p is the plane
_ROW = re.compile(r"(?<![a-z])r(ow)?[ _-]?[0-9]", re.IGNORECASE)  # then c is a column
_SUFFIX = re.compile(r"(\.ome)?\.[^./]*$", re.IGNORECASE)
_LETTERS_OR_DIGITS = re.compile(r"[^\W\d_]+|[0-9]+|.")
WORDS = re.compile(r"[^\W_]+|.")


class Field(NamedTuple):
    """What one part of the names is, for each file."""

    axis: str  # t, c, z or p
    values: list[str]  # numbers have no zeros in front
    texts: list[str]  # as the names have them, with their keys
    may_skip: bool = False  # its numbers need not be consecutive

    @classmethod
    def of(cls, axis: str, values: list[str], texts: list[str], may_skip: bool = False) -> Field:
        plain = [str(int(each)) if each.isdecimal() else each for each in values]
        return cls(axis, plain, texts, may_skip)

    @property
    def ordered(self) -> list[str]:
        return sorted(set(self.values), key=natural_key)


class Pattern:
    """As in "cells_z{z}_ch{c}.tif"."""

    def __init__(self, text: str) -> None:
        self._axes: list[tuple[str, bool]] = []
        expression = ""
        try:
            parts = list(string.Formatter().parse(text))
        except ValueError as error:
            raise ValueError(f"the pattern {text!r} is malformed: {error}") from None
        for literal, axis, spec, _ in parts:
            expression += "[^/]*".join(map(re.escape, re.split(r"\*+", literal)))
            if axis is None:
                continue
            if axis not in _KEYS or not re.fullmatch(r"any|[0-9]*d?", spec or ""):
                raise ValueError(
                    f"the pattern {text!r} may only have the fields {{t}}, {{c}}, {{z}} and {{p}}, "
                    "also as in {z:03} or {z:any}"
                )
            if axis != "p" and axis in dict(self._axes):
                raise ValueError(f"the pattern {text!r} has {{{axis}}} twice")
            is_free = spec == "any" or (axis in "cp" and not spec)
            width = (spec or "").lstrip("0").removesuffix("d")
            digits = f"[0-9]{{{width},}}?" if width.isdecimal() else "[0-9]+"
            expression += "([^/]+?)" if is_free else f"(?<![0-9])({digits})(?![0-9])"
            self._axes.append((axis, is_free or axis in "cp"))
        # Numbers that follow each other directly are told apart by their widths.
        self._expression = re.compile(expression.replace("(?![0-9])(?<![0-9])", ""), re.IGNORECASE)

    def matches(self, name: str) -> bool:
        return self._expression.fullmatch(name) is not None

    def fields(self, names: list[str]) -> list[Field]:
        rows = [found.groups() for found in filter(None, map(self._expression.fullmatch, names))]
        columns = map(list, zip(*rows, strict=True))
        return [
            Field.of(axis, values, values, may_skip)
            for (axis, may_skip), values in zip(self._axes, columns, strict=True)
        ]


def stem(name: str) -> str:
    return _SUFFIX.sub("", os.path.basename(name))


def _spans(name: str, has_wells: bool) -> dict[tuple[str, str, int], tuple[str, int, int]]:
    """Returns a name's fields by their axis, key and occurrence, each with its value and place."""
    if opera := _OPERA.match(name):
        return {(a, "", 0): (opera[n], *opera.span(n)) for n, a in enumerate("pzct", 1)}
    found: dict[tuple[str, str, int], tuple[str, int, int]] = {}
    if well := _WELL.search(name) if has_wells else None:
        found["p", "", 0] = well[0], *well.span()
    for field in _FIELD.finditer(name):
        key = field[1].lower()
        if not (well and well.span() == field.span()) and not (key == "c" and _ROW.search(name)):
            count = sum(key == other for _, other, _ in found)
            found[_AXES[key], key, count] = field[2], *field.span()
    return found


def evident(stems: list[str]) -> tuple[list[Field], list[str]]:
    """Returns the fields that all names have and that vary, and what is left of each name."""
    rows = {found and found[1] for found in map(_WELL.search, stems)}
    has_wells = None not in rows and rows not in ({"C"}, {"P"}, {"M"})  # which are keys too
    spans = [_spans(each, has_wells) for each in stems]
    shared = [key for key in spans[0] if all(key in each for each in spans)]
    fields = []
    for key in shared:
        texts = [name[slice(*own[key][1:])] for name, own in zip(stems, spans, strict=True)]
        fields.append(Field.of(key[0], [own[key][0] for own in spans], texts, key[0] == "p"))
    rests = []
    for name, own in zip(stems, spans, strict=True):
        for _, start, stop in sorted((own[key] for key in shared), key=lambda span: -span[1]):
            name = f"{name[:start]}/{name[stop:]}"
        rests.append(name)
    return [field for field in fields if len(set(field.values)) > 1], rests


def differing(rests: list[str], tokens: re.Pattern[str] = _LETTERS_OR_DIGITS) -> list[str]:
    """Returns the part of each that is not the same in all, in whole tokens."""

    def shared(rows: list[list[str]]) -> int:
        columns = zip(*rows, strict=False)
        return sum(1 for _ in itertools.takewhile(lambda each: len(set(each)) == 1, columns))

    rows = list(map(tokens.findall, rests))
    start = shared(rows)
    end = shared([row[start:][::-1] for row in rows])
    return ["".join(row[start : len(row) - end]) for row in rows]
