"""Puts the files of a folder together, by their names and by what each says of itself."""

from __future__ import annotations

import itertools
import math
import os
import re

import numpy as np

from pyshard.conversion.tiff import names
from pyshard.conversion.tiff.calibration import Quantities
from pyshard.conversion.tiff.datasets import Reader
from pyshard.conversion.tiff.files import FileVersions, natural_key
from pyshard.conversion.tiff.names import Field, Pattern
from pyshard.conversion.tiff.series import Dataset, Series, check_alike
from pyshard.errors import CorruptDataError, MetadataError, NotFoundError
from pyshard.format.documents import Document
from pyshard.ome.spec import units

_ADVICE = "spell the layout out with pattern, as in 'cells_z{z}_ch{c}.tif'"
_LEAST_WAVELENGTH = 200  # from here on, a channel's number is taken for nanometers


def _own_label(series: Series) -> str:
    return ", ".join(filter(None, (each.get("label") for each in series.calibration.channels)))


def _go_together(a: list[str], b: list[str]) -> bool:
    return len(set(a)) == len(set(b)) == len(set(zip(a, b, strict=True)))


def _lie_apart(parts: list[Series]) -> bool:
    """Whether the stage has moved by more than a tenth of the field of view."""
    for axis in "xy":
        places = [each.calibration.origin.get(axis) for each in parts]
        if (size := parts[0].calibration.sizes.get(axis)) and None not in places:
            at = [n * units.ratio(unit, size[1]) for n, unit in filter(None, places)]
            if max(at) - min(at) > size[0] * parts[0].length(axis) / 10:
                return True
    return False


def _same(quantities: list[Quantities]) -> Quantities:
    """Returns those in which all agree."""
    return {
        axis: (n, unit)
        for axis, (n, unit) in quantities[0].items()
        if all(
            axis in each
            and math.isclose(each[axis][0] * units.ratio(each[axis][1], unit), n, rel_tol=1e-3)
            for each in quantities
        )
    }


class _Folder:
    """Files that each have one image, or a part of one."""

    def __init__(
        self, files: FileVersions, listed: list[str], parts: list[Series], notes: list[str]
    ) -> None:
        self._path, self._has_pattern = files.source, files.pattern is not None
        self._names, self._parts, self._notes = listed, parts, notes

    def _refusal(self, cause: str, advice: str = _ADVICE) -> MetadataError:
        return MetadataError(f"{self._path}: {cause}; {advice}")

    def evident_fields(self) -> list[Field]:
        stems, labels = list(map(names.stem, self._names)), list(map(_own_label, self._parts))
        has_channels = all(labels) and len(set(labels)) > 1
        if has_channels and not any(map(str.isdecimal, labels)):  # p53 is no position
            stems = [
                re.sub(rf"(?<![A-Za-z0-9]){re.escape(label)}(?![A-Za-z0-9])", "", stem)
                for stem, label in zip(stems, labels, strict=True)
            ]
        fields, rests = names.evident(stems)
        axes, rest = [field.axis for field in fields], names.differing(rests)
        if twice := next((axis for axis in "tcz" if axes.count(axis) > 1), None):
            raise self._refusal(f"two fields of {self._names[0]!r} could be {twice}")
        are_told_apart = len(set(zip(*(f.values for f in fields), strict=True))) == len(stems)
        is_by_channel = has_channels and "c" not in axes and not are_told_apart
        if is_by_channel and (not any(rest) or _go_together(rest, labels)):
            return [*fields, Field.of("c", rest if any(rest) else labels, labels, True)]
        if len({each.casefold() for each in rest}) == 1:
            return fields
        for number, field in enumerate(fields):
            if field.axis in "cp" and _go_together(rest, field.values):  # as in w1DAPI and w2GFP
                if field.axis == "c":
                    fields[number] = field._replace(texts=names.differing(rests, names.WORDS))
                return fields
        if not fields and _lie_apart(self._parts):
            return [Field.of("p", stems, stems, True)]
        if not fields and all(each.isdecimal() for each in rest):
            return [self._counter(rest)]
        other = next(n for n, each in enumerate(rest) if each != rest[0])
        raise self._refusal(
            f"it is not evident how {self._names[0]!r} and {self._names[other]!r} belong together"
        )

    def _counter(self, numbers: list[str]) -> Field:
        """A bare number counts planes, or the parts of what the files have."""
        first = self._parts[0]
        for axis in "tz":
            field = Field.of(axis, numbers, numbers)
            if first.length(axis) > 1 and self._counts_planes(field):
                return field
        if first.length("t") > 1:
            self._notes.append(
                f"{self._path}: its files are taken for the parts of one movie; if they are not, "
                f"{_ADVICE}"
            )
            return Field.of("t", numbers, numbers)
        if first.length("z") > 1 or first.has_unnamed_axis:
            raise self._refusal(
                f"{self._names[0]!r} is a stack, and its number could count time points, positions "
                "or parts"
            )
        return Field.of("z", numbers, numbers)

    def _counts_planes(self, field: Field) -> bool:
        """Whether each number is that of its file's first plane."""
        lengths = dict(zip(field.values, (p.length(field.axis) for p in self._parts), strict=True))
        return all(int(b) - int(a) == lengths[a] for a, b in itertools.pairwise(field.ordered))

    def _check_numbers(self, field: Field) -> None:
        if field.may_skip or self._counts_planes(field):
            return
        numbers = list(map(int, field.ordered))
        if field.axis == "c" and numbers[0] >= _LEAST_WAVELENGTH:
            return
        steps = [b - a for a, b in itertools.pairwise(numbers)]
        if self._has_pattern and len(steps) > 1 and len(set(steps)) == 1:
            return
        for a, b in itertools.pairwise(numbers):
            if b > a + 1:
                name = self._names[field.values.index(str(a))]
                raise self._refusal(
                    f"the number {a + 1} is missing along {field.axis}, after {name!r}",
                    f"add its file, or give a pattern with {{{field.axis}:any}} to close the gap",
                )

    def _grid(self, fields: list[Field]) -> dict[tuple[str, ...], int]:
        """Returns the number of the file for each value of the fields."""
        found: dict[tuple[str, ...], int] = {}
        for number, name in enumerate(self._names):
            key = tuple(field.values[number] for field in fields)
            if (other := found.setdefault(key, number)) != number:
                raise self._refusal(
                    f"{self._names[other]!r} and {name!r} would have the same place"
                )
        return found

    def images(self, fields: list[Field]) -> list[Series]:
        places = [field for field in fields if field.axis == "p"]
        within = sorted((f for f in fields if f.axis != "p"), key=lambda f: "tcz".index(f.axis))
        for field in within:
            self._check_numbers(field)
        grid, found = self._grid(places + within), []
        orders = [field.ordered for field in within]
        positions = {key[: len(places)]: number for key, number in grid.items()}
        for position in sorted(positions, key=lambda key: list(map(natural_key, key))):
            numbers = []
            for key in itertools.product(*orders):
                if (number := grid.get(position + key)) is None:
                    told = zip(places + within, position + key, strict=True)
                    place = ", ".join(f"{field.axis}={value}" for field, value in told)
                    raise self._refusal(
                        f"the file for {place} is missing",
                        "add it, or give a pattern that matches only a part that is complete",
                    )
                numbers.append(number)
            name = " ".join(field.texts[numbers[0]] for field in places)
            image = self._joined(numbers, within)
            own = image.calibration.name if len(numbers) == 1 and not places else name
            found.append(image._replace(calibration=image.calibration._replace(name=own or None)))
        return found

    def _joined(self, numbers: list[int], fields: list[Field]) -> Series:
        """`numbers` has the files of one image, in the order of the fields."""
        parts = [self._parts[number] for number in numbers]
        check_alike([part.first for part in parts])
        sizes = _same([part.calibration.sizes for part in parts])
        if lost := sorted(parts[0].calibration.sizes.keys() - sizes.keys()):
            self._notes.append(
                f"{self._path}: its files differ in their step along {', '.join(lost)}, so the "
                "image has none"
            )
        for field in reversed(fields):
            count = len(set(field.values))
            texts = [field.texts[number] for number in numbers[:count]]
            parts = [
                self._along(field.axis, parts[start : start + count], texts)
                for start in range(0, len(parts), count)
            ]
            numbers = numbers[::count]
        return parts[0]._replace(calibration=parts[0].calibration._replace(sizes=sizes))

    def _along(self, axis: str, parts: list[Series], texts: list[str]) -> Series:
        """Along an axis that the parts have, they are joined. Along another they are stacked."""
        first, letter, own = parts[0], axis.upper(), parts[0].calibration
        if len(parts) == 1:
            return first
        if axis == "c":
            channels: list[Document] = []
            for part, text in zip(parts, texts, strict=True):
                listed = part.channels()
                channels += [{"label": text} | listed[0]] if len(listed) == 1 else listed
            own = own._replace(channels=channels)
        elif other := next((p for p in parts if _own_label(p) != _own_label(first)), None):
            if _own_label(other) and _own_label(first) and not self._has_pattern:
                raise self._refusal(
                    f"{first.first.path} and {other.first.path} would lie along {axis}, but are of "
                    f"the channels {_own_label(first)!r} and {_own_label(other)!r}"
                )
            own = own._replace(channels=())
        dim = max(first.letters[:-4].find(letter), 0)
        letters = first.letters if letter in first.letters[:-4] else letter + first.letters
        grids: list[np.ndarray] = []
        for part in parts:
            grid, has = part.pages, part.letters
            if letter not in has[:-4]:
                grid, has = (
                    np.expand_dims(grid, min(dim, grid.ndim)),
                    has[:dim] + letter + has[dim:],
                )
            if has != letters or (grids and _without(grid, dim) != _without(grids[0], dim)):
                raise CorruptDataError(
                    f"{part.first.path}: it holds {_axes(part)}, but {first.first.path} holds "
                    f"{_axes(first)}"
                )
            grids.append(grid)
        return Series(np.concatenate(grids, dim), letters, own)


def _without(grid: np.ndarray, dim: int) -> tuple[int, ...]:
    return grid.shape[:dim] + grid.shape[dim + 1 :]


def _axes(series: Series) -> str:
    pairs = zip(series.letters, series.shape, strict=True)
    return ", ".join(f"{letter.lower()}={length}" for letter, length in pairs if length > 1)


def read(files: FileVersions, reader: Reader) -> Dataset:
    """Returns the images of a file or a folder."""
    folder, pattern = files.source, None if files.pattern is None else Pattern(files.pattern)
    if not os.path.isdir(folder):
        if pattern:
            raise ValueError(f"{folder}: pattern is for a folder, and this is a file")
        return reader.dataset(folder)
    listed = {os.path.relpath(path, folder).replace(os.sep, "/"): path for path in files.paths}
    if pattern and (others := [name for name in listed if not pattern.matches(name)]):
        if len(others) == len(listed):
            raise NotFoundError(
                f"{folder}: the pattern {files.pattern!r} matches no file, such as {others[0]!r}"
            )
        reader.notes.append(
            f"{folder}: the pattern leaves out {len(others)} files, such as {others[0]!r}"
        )
        listed = {name: path for name, path in listed.items() if pattern.matches(name)}
    found, taken = dict[str, Dataset](), set[str]()
    for name, path in listed.items():
        if os.path.realpath(path) not in taken:
            found[name] = dataset = reader.dataset(path)
            if len(dataset.paths) > 1:
                if not taken.isdisjoint(real := set(map(os.path.realpath, dataset.paths))):
                    raise MetadataError(f"{path}: its metadata names files that another has named")
                taken |= real
    datasets = list(found.values())
    if len(datasets) == 1 and (not pattern or len(listed) > 1):
        if pattern and pattern.fields(list(listed)):
            reader.notes.append(f"{folder}: its metadata, and not the pattern, gives the layout")
        return datasets[0]
    if taken and (stray := [name for name in found if len(found[name].paths) == 1]):
        whole = next(name for name in found if name not in stray)
        raise MetadataError(
            f"{listed[stray[0]]}: it is no part of the OME-TIFF {listed[whole]}; convert that "
            "file, or give a pattern that leaves this one out"
        )
    first, count = next(iter(found)), len(datasets[0].series)
    if odd := [name for name in found if len(found[name].series) != count]:
        raise CorruptDataError(
            f"{listed[odd[0]]}: it has {len(found[odd[0]].series)} images, but {listed[first]} "
            f"has {count}; convert it by itself"
        )
    columns = [
        _Folder(
            files,
            list(found),
            [each.series[n]._replace(xml=each.xml if count == 1 else None) for each in datasets],
            reader.notes,
        )
        for n in range(count)
    ]
    fields = pattern.fields(list(found)) if pattern else columns[0].evident_fields()
    series = [image for column in columns for image in column.images(fields)]
    return Dataset(series, {path for each in datasets for path in each.paths})
