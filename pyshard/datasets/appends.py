"""Group.append: which variables grow, and whether the new rows fit them or are there already."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from pyshard.datasets.coding import inherit_time_units, is_missing, same_values
from pyshard.datasets.given import datasets_in, is_dataset
from pyshard.datasets.rows import Rows, StoredVariable
from pyshard.engine.base import Engine
from pyshard.engine.factory import open_engine
from pyshard.engine.node_documents import Node
from pyshard.engine.settings import Settings
from pyshard.errors import MetadataError, printable
from pyshard.format import boxes
from pyshard.nodes import group_shape, walks
from pyshard.nodes.group_shape import GroupShape, Growth
from pyshard.stores.location import join, parents_of, run_reads

KEPT_BYTES = 256 << 20  # of encoded rows. Any more are encoded while they are stored.


def _by_path(dataset: object) -> dict[str, object]:
    if is_dataset(dataset):
        variables = {
            join(group, str(name)): variable.copy(deep=False)
            for group, each in datasets_in(dataset).items()
            for name, variable in each.variables.items()
        }
        inherit_time_units({path: each.attrs for path, each in variables.items()})
        return dict(variables)
    if not isinstance(dataset, Mapping):
        raise TypeError(
            "append takes an xarray Dataset, or a mapping from names to arrays, not "
            f"{type(dataset).__name__}"
        )
    return dict(dataset)


def _arrays(group: Node, settings: Settings) -> dict[str, Engine]:
    """A member that does not open may be one that has to grow, so its error is raised."""
    nodes = sorted(walks.raise_first(walks.descendants(group)).items())
    return {path: open_engine(node, settings) for path, node in nodes if node.kind == "array"}


def _as_variables(group: Node, arrays: Mapping[str, Engine]) -> dict[str, StoredVariable]:
    found = run_reads(group.store, lambda path: StoredVariable(path, arrays[path]), arrays)
    inherit_time_units({each.path: each.attributes for each in found})
    return {each.path: each for each in found}


class _Append:
    def __init__(
        self, group: Node, settings: Settings, given: Mapping[str, object], dim: str
    ) -> None:
        self._group, self._settings, self._given, self._dim = group, settings, given, dim

    def _refusal(self, reason: str) -> ValueError:
        return ValueError(printable(f"{self._group.store}: {reason}; nothing was appended"))

    def _axes(self, stored: Mapping[str, StoredVariable]) -> dict[str, int]:
        dim = self._dim
        axes = {
            p: each.dimensions.index(dim) for p, each in stored.items() if dim in each.dimensions
        }
        if not axes:
            names = sorted({name for each in stored.values() for name in each.dimensions if name})
            raise self._refusal(f"no variable has the dimension {dim!r}; there are {names}")
        for path in axes:
            if stored[path].dimensions.count(dim) > 1:
                raise self._refusal(f"the variable {path!r} has the dimension {dim!r} twice")
        return axes

    def _growing(self, lengths: Mapping[str, int]) -> list[str]:
        """A group below has a dimension of its own, if its length or its coordinate is its own."""
        chosen = {path for path in lengths if path in self._given or "/" not in path}
        groups = {path.rpartition("/")[0] for path in chosen}
        shared = {lengths[path] for path in chosen}

        def follows(path: str) -> bool:
            for parent in sorted({"", *parents_of(path)}, reverse=True):
                if parent in groups or join(parent, self._dim) in lengths:
                    return parent in groups and lengths[path] in shared
            return False

        return [path for path in lengths if path in chosen or follows(path)] or list(lengths)

    def _rows(self, stored: Mapping[str, StoredVariable], growing: list[str]) -> dict[str, Rows]:
        if missing := [path for path in growing if path not in self._given]:
            raise self._refusal(f"the variable {missing[0]!r} is missing from the new data")
        if unknown := [path for path in self._given if path not in stored]:
            raise self._refusal(f"it has no variable {unknown[0]!r}")
        rows = {path: Rows(stored[path], each, self._dim) for path, each in self._given.items()}
        for path in rows.keys() - set(growing):
            if not rows.pop(path).are_stored_at(0):
                raise self._refusal(
                    f"the variable {path!r} lacks the dimension {self._dim!r}, and its values "
                    "differ from those that are stored, as on another grid"
                )
        return rows

    def _start_by_coordinate(self, rows: Mapping[str, Rows], length: int) -> int | None:
        """Returns where the same rows are stored. Times that are there with others are refused."""
        found = [p for p in rows if p.rpartition("/")[2] == self._dim and len(rows[p].shape) == 1]
        if not found:
            return None
        coordinate = rows[min(found, key=len)]
        new, old = np.concatenate(list(coordinate)), coordinate.stored.read(boxes.whole((length,)))
        for start in map(int, np.flatnonzero(same_values(old, new[:1]))[::-1]):
            is_same = start + len(new) <= length and coordinate.are_stored_at(start)
            if is_same and all(each.are_stored_at(start) for each in rows.values()):
                return start
        coding = coordinate.stored.coding
        if (coding.is_time or coding.dtype.kind == "M") and (again := new[np.isin(new, old)]).size:
            times = coding.decode(again)
            if (times := times[~is_missing(times)]).size:
                raise self._refusal(
                    f"the variable {coordinate.stored.path!r} has {times[0]} already, and the new "
                    "rows are not the same as those that are stored"
                )
        return None

    def run(self, shape: GroupShape) -> int:
        arrays = _arrays(self._group, self._settings)
        stored = _as_variables(self._group, arrays)
        axes = self._axes(stored)
        shape.take(arrays, axes)
        # One may have been replaced before it was claimed.
        stored |= _as_variables(self._group, {path: arrays[path] for path in axes})
        axes = self._axes({path: stored[path] for path in axes})
        lengths = {path: stored[path].engine.metadata.shape[axis] for path, axis in axes.items()}
        axes = {path: axes[path] for path in self._growing(lengths)}
        first, rows = next(iter(axes)), self._rows(stored, list(axes))
        length, count = lengths[first], rows[first].shape[axes[first]]
        for path, axis in axes.items():
            if lengths[path] != length:
                raise MetadataError(
                    f"{self._group.store}: along {self._dim!r}, the variable {path!r} has "
                    f"{lengths[path]} items, but {first!r} has {length}; resize them to one length"
                )
            if (own := rows[path].shape[axis]) != count:
                raise self._refusal(f"{path!r} is given {own} rows, but {first!r} is given {count}")
        if not count:
            return length
        room = KEPT_BYTES
        for each in sorted(rows.values(), key=lambda each: each.size):
            if (room := room - each.size) >= 0:
                each.keep()
        for receipt in shape.receipts:
            is_alike = receipt.axes == axes and receipt.stop - receipt.start == count
            if is_alike and all(each.are_stored_at(receipt.start) for each in rows.values()):
                shape.confirm(receipt)
                return length
        if (start := self._start_by_coordinate(rows, length)) is not None:
            shape.confirm(Growth(axes, start, start + count))
            return length
        shape.grow(Growth(axes, length, length + count), rows)
        return length + count


def append(group: Node, settings: Settings, dataset: object, dim: str) -> int:
    """Returns the dimension's length afterwards."""
    # After a power cut too, the shapes must not be behind the record, or the copies behind them.
    settings = settings._replace(durable=True)
    return group_shape.claimed(
        group, settings, _Append(group, settings, _by_path(dataset), dim).run
    )
