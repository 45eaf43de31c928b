"""What there is to store of a Dataset or of files: groups, and variables with their sources."""

from __future__ import annotations

import collections
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from xarray import conventions

from pyshard.conversion.netcdf import codings, joins
from pyshard.conversion.netcdf.files import DatasetFile
from pyshard.conversion.netcdf.sources import Part, pieces, source_of
from pyshard.datasets.coding import TIME, Coding
from pyshard.datasets.given import datasets_in
from pyshard.errors import MetadataError, UnsupportedError
from pyshard.jobs.sources import Source
from pyshard.stores import Location
from pyshard.stores.location import join

_NOT_A_TIME = np.iinfo(np.int64).min


class Variable(NamedTuple):
    dimensions: list[str]
    attributes: dict[str, Any]  # with those of its coding
    source: Source


class Contents:
    """Groups' attributes and variables, by path. It may read values, within `memory`."""

    def __init__(self, memory: int, scratch: Location) -> None:
        self._memory, self._scratch = memory, scratch
        self.groups: dict[str, Mapping[str, Any]] = {}
        self.variables: dict[str, Variable] = {}
        self.notes: list[str] = []

    def _coding(self, parts: Sequence[Part], axis: int | None) -> tuple[Coding, list[str]]:
        def try_out(coding: Coding) -> None:
            source = source_of(parts, axis, coding)
            collections.deque(pieces(source, self._memory, self._scratch), 0)

        return codings.choose(parts, try_out)

    def _add(self, parts: Sequence[Part], axis: int | None = None) -> None:
        first = parts[0]
        coding, notes = self._coding(parts, axis)
        own = {k: v for k, v in first.variable.attrs.items() if k not in first.coding.attributes}
        if both := own.keys() & coding.attributes.keys():
            raise ValueError(f"{first.where}: {min(both)!r} is in its attrs, but encoding sets it")
        dimensions, source = list(map(str, first.variable.dims)), source_of(parts, axis, coding)
        self.variables[first.name] = Variable(dimensions, own | dict(coding.attributes), source)
        self.notes += notes

    def add_datasets(self, given: xr.Dataset | xr.DataTree) -> None:
        for group, dataset in datasets_in(given).items():
            dataset = dataset.copy()
            for variable in dataset.variables.values():
                if not set(str(variable.encoding.get("coordinates")).split()) <= set(
                    dataset.coords
                ):
                    variable.encoding.pop("coordinates", None)  # it is out of date
            variables, self.groups[group] = conventions.encode_dataset_coordinates(dataset)
            for name, variable in variables.items():
                if not isinstance(name, str) or "/" in name:
                    raise ValueError(f"{name!r} cannot be the name of an array")
                conventions.ensure_not_multiindex(variable, name)
                if not isinstance(variable.dtype, np.dtype):
                    raise UnsupportedError(f"the variable {name!r}: Zarr has no {variable.dtype}")
                for key in variable.encoding.keys() & set(conventions.CF_RELATED_DATA):
                    variable.attrs.setdefault(key, variable.encoding[key])
                self._add([Part(join(group, name), variable, Coding(variable.dtype))])

    def add_files(self, files: Sequence[DatasetFile]) -> None:
        dim = None
        if len(files) > 1:
            dim = joins.record_dimension(files := joins.in_order_of_names(files))
            joins.check_alike(files, dim)
            files = self._in_order(files, dim)
        self.groups |= files[0].attributes
        for name, variable in files[0].variables.items():
            if dim in variable.dims:
                self._add([joins.part_of(file, name) for file in files], variable.dims.index(dim))
            else:
                self._add([joins.part_of(files[0], name)])

    def _in_order(self, files: Sequence[DatasetFile], dim: str) -> Sequence[DatasetFile]:
        if (name := joins.ordering_variable(files[0], dim)) is None:
            counts = collections.Counter(os.path.realpath(file.path) for file in files)
            if (most := counts.most_common(1)[0])[1] > 1:
                raise MetadataError(f"{most[0]}: it is given twice")
            shown = [os.path.basename(file.path) for file in files]
            shown[3:-1] = ["..."] if len(shown) > 4 else []
            self.notes.append(f"{dim!r} has no coordinate, so its order is {', '.join(shown)}")
            return files
        parts = [joins.part_of(file, name) for file in files]
        coding, _ = self._coding(parts, 0)

        def numbers(part: Part) -> np.ndarray:
            found = pieces(source_of([part], 0, coding), self._memory, self._scratch)
            items = np.concatenate([np.empty(0, coding.dtype), *found])
            return coding.without(*TIME).decode(items[items != _NOT_A_TIME])

        return joins.in_order_of(parts, numbers)
