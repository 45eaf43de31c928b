"""A user's function of the blocks of other sources, as a source."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from pyshard.format import boxes, marks
from pyshard.format.boxes import Box, Shape
from pyshard.format.grid import ChunkGrid
from pyshard.format.model import ArrayMetadata
from pyshard.format.types import small_types
from pyshard.format.types.values import exact_piece, exact_values
from pyshard.jobs.sources import Source, item_bytes
from pyshard.stores import Location


class BlockFunction(NamedTuple):
    """The arguments of `map_blocks` that say what is computed. `grid` has the blocks."""

    call: Callable[..., Any]
    grid: ChunkGrid
    halo: Shape
    skip_empty: bool
    may_round: bool  # the user chose the type, so floats may be rounded to it
    is_in_place: bool  # the target is a source too


def name_of(box: Box) -> str:
    return "[" + ", ".join(f"{axis.start}:{axis.stop}" for axis in box) + "]"


def _holds_all(dtype: np.dtype, other: np.dtype) -> bool:
    """NumPy also calls it safe to cast integers of 64 bits to floats."""
    is_rounded = other.kind in "iu" and other.itemsize == 8 and dtype.kind in "fc"
    return {dtype.kind, other.kind} <= set("biufc") and np.can_cast(other, dtype) and not is_rounded


class BlockSource(Source):
    """It is read in whole blocks, and each read calls the function."""

    is_concurrent = False  # each task has threads of its own, which share what it has loaded
    scratch: Location  # while it is open

    def __init__(
        self,
        function: BlockFunction,
        inputs: Sequence[Source],
        target: ArrayMetadata,
        workers: int,
    ) -> None:
        """`workers` are the threads of the cluster that runs it, or 0 without one."""
        self.function, self.inputs, self.grid = function, inputs, function.grid
        self.shape, self.dtype, self.chunks = target.shape, target.dtype, self.grid.object_shape
        self.is_portable = all(each.is_portable for each in inputs)
        self.workers = workers if self.is_portable else 0
        self.input_bytes = sum(item_bytes(each.dtype) * each.copies for each in inputs)  # an item's
        self._fill = target.fill
        self._loaded: dict[Box, tuple[Box, list[np.ndarray]]] = {}
        self._opened = contextlib.ExitStack()

    @property
    def chunk_bytes(self) -> int:
        return max(each.chunk_bytes for each in self.inputs)

    def open(self, memory: int, scratch: Location) -> None:
        with contextlib.ExitStack() as opened:
            for each in self.inputs:
                each.open(memory // len(self.inputs), scratch)
                opened.callback(each.close)
            if scratch.takes_other_files:
                self.scratch = scratch.child(marks.BLOCKS_FOLDER)
            else:
                self.scratch = opened.enter_context(scratch.scratch_folder("pyshard-"))
                self.is_portable = False
            self._opened = opened.pop_all()

    def close(self) -> None:
        self._opened.close()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_opened": None}  # a task's copy closes nothing

    def with_halo(self, box: Box) -> Box:
        return tuple(
            range(max(axis.start - halo, 0), min(axis.stop + halo, length))
            for axis, halo, length in zip(box, self.function.halo, self.shape, strict=True)
        )

    def loaded(self, inputs: Sequence[Source], regions: Mapping[Box, Iterable[Box]]) -> Self:
        """Returns one that holds these regions, each for some blocks and their halos."""
        own = copy.copy(self)
        held = {box: [np.empty(boxes.shape_of(box), s.dtype) for s in inputs] for box in regions}
        for number, source in enumerate(inputs):
            source.read([(region, values[number]) for region, values in held.items()])
        own._loaded = {box: (at, held[at]) for at, blocks in regions.items() for box in blocks}  # noqa: SLF001
        return own

    def arguments(self, box: Box) -> list[np.ndarray]:
        """Returns a block of each input, with its halo, which the function may keep or change."""
        region, values = self._loaded[box]
        key = boxes.key_of(self.with_halo(box), region)
        return [each[key].copy() for each in values]

    def compute(self, box: Box, arguments: list[np.ndarray], out: np.ndarray) -> None:
        wide = self.with_halo(box)
        try:
            try:
                result = self.function.call(*arguments)
            except StopIteration as error:  # whatever loops over the blocks would just end
                raise RuntimeError("the function raised StopIteration") from error
            if result is None:
                raise TypeError(f"the function returned None for the block {name_of(box)}")
            if (result := np.asanyarray(result)).shape != boxes.shape_of(wide):
                raise ValueError(
                    f"the function returned the shape {result.shape} for the block "
                    f"{name_of(box)}, but must return the shape that it got, {boxes.shape_of(wide)}"
                )
            out[...] = self._cast(result[boxes.key_of(box, wide)], box)
        except Exception as error:
            halo = f", which is {name_of(wide)} with its halo" if wide != box else ""
            error.add_note(f"map_blocks was computing the block {name_of(box)}{halo}")
            raise

    def _cast(self, values: np.ndarray, box: Box) -> np.ndarray:
        dtype = self.dtype
        if np.ma.isMaskedArray(values):
            values = values if values.mask.any() else values.data
        if type(values) is np.ndarray and _holds_all(dtype, values.dtype):
            return values
        kinds = small_types.kind(values.dtype) + small_types.kind(dtype)
        try:
            if self.function.may_round and kinds in ("ff", "fc", "cc"):
                with np.errstate(all="ignore", over="raise"):
                    return exact_values(values, dtype, self._fill)
            if kinds[1] == "c" and kinds[0] != "c":  # checking a complex cast would warn
                dtype = small_types.component(dtype)
            return exact_piece(values, values.shape, dtype, dtype, self._fill)
        except (TypeError, ValueError, ArithmeticError):
            if np.ma.isMaskedArray(values) or dtype.kind in "USTO":  # they have their own causes
                raise
            raise ValueError(
                f"the function returned {values.dtype} for the block {name_of(box)}, with values "
                f"that the target's {self.dtype} cannot hold: give another dtype, or use astype"
            ) from None

    def read(self, parts: list[tuple[Box, np.ndarray]]) -> None:
        for box, out in parts:
            self.compute(box, self.arguments(box), out)
