"""Grows the arrays of a group together, along one dimension.

The appender holds the claims of the group and of each array. It stores all rows, then a *record*
of what it is about to publish, then each shape, and then the consolidated metadata. Last, it
removes the record.

So the next appender knows from a record that its writer died. If only some shapes had changed, it
takes those back. It does not complete the others, since a plain write may have dropped their rows.
If all had changed, the record stays as a receipt, until the same rows are appended again.
"""

from __future__ import annotations

import contextlib
import json
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple, TypeVar

import numpy as np

from pyshard.engine import claims, node_documents
from pyshard.engine.base import Engine
from pyshard.engine.claims import Claim, Purpose
from pyshard.engine.node_documents import Node
from pyshard.engine.settings import Settings
from pyshard.errors import MetadataError, PyshardError
from pyshard.format import marks
from pyshard.format.boxes import Shape
from pyshard.nodes import array_shape, consolidated

T = TypeVar("T")


class Growth(NamedTuple):
    axes: dict[str, int]  # by the path of each array that grows
    start: int
    stop: int


def _with_length(shape: Shape, axis: int, length: int) -> Shape:
    return *shape[:axis], length, *shape[axis + 1 :]


class GroupShape:
    """Get one from `claimed`."""

    def __init__(self, group: Node, settings: Settings, claim: Claim) -> None:
        self._group, self._settings, self._claim = group, settings, claim
        self._engines: Mapping[str, Engine] = {}
        self._claims: dict[str, Claim] = {}
        self.receipts: list[Growth] = []  # appends that are whole, but whose callers died

    def take(self, engines: Mapping[str, Engine], paths: Iterable[str]) -> None:
        """Claims the arrays at `paths`, and takes back what a killed append left half done."""
        self._engines, recorded = engines, self._load_record()
        wanted = {*paths, *(path for each in recorded for path in each.axes if path in engines)}
        for path in sorted(wanted):  # as an appender to a group above or below does
            engine = engines[path]
            self._claims[path] = Claim(engine.store, self._settings, Purpose.SHAPE)
            self._claims[path].acquire()
            claims.check_not_moving(engine.refresh().node, self._settings)
        self.receipts = [each for each in recorded if self._is_whole(each)]
        if len(self.receipts) < len(recorded):
            for each in recorded:
                if each not in self.receipts:
                    self._take_back(each)
            self._store_record(self.receipts)

    def release(self) -> None:
        for claim in self._claims.values():
            claim.release()

    def _load_record(self) -> list[Growth]:
        store = self._group.store
        raw = (
            node_documents.read_bytes(store, marks.APPEND_RECORD)
            if store.takes_other_files
            else None
        )
        try:
            return [
                Growth(
                    {path: int(axis) for path, axis in each["axes"].items()},
                    int(each["start"]),
                    int(each["stop"]),
                )
                for each in json.loads(raw or b"[]")
            ]
        except (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError):
            raise MetadataError(f"{store}/{marks.APPEND_RECORD}: it is malformed") from None

    def _store_record(self, growths: list[Growth]) -> None:
        if not (store := self._group.store).takes_other_files:
            return
        self._claim.check()
        if growths:
            raw = json.dumps([each._asdict() for each in growths]).encode()
            store.replace(marks.APPEND_RECORD, raw, durable=True)
        else:
            store.discard(marks.APPEND_RECORD)

    def _lengths(self, growth: Growth) -> dict[str, int]:
        """Of those of its arrays that are still there."""
        shapes = {
            path: self._engines[path].metadata.shape for path in growth.axes.keys() & self._claims
        }
        return {
            p: shape[growth.axes[p]]
            for p, shape in shapes.items()
            if 0 <= growth.axes[p] < len(shape)
        }

    def _is_whole(self, growth: Growth) -> bool:
        return min(self._lengths(growth).values(), default=-1) >= growth.stop

    def _take_back(self, growth: Growth) -> None:
        lengths = self._lengths(growth)
        if not set(lengths.values()) <= {growth.start, growth.stop}:
            return  # someone else has changed them since, and those rows may be theirs
        for path, length in lengths.items():
            engine, claim = self._engines[path], self._claims[path]
            if length != growth.start:
                shape = engine.metadata.shape
                array_shape.publish_growth(
                    engine, claim, shape, _with_length(shape, growth.axes[path], growth.start)
                )
        self._renew_copies(growth)
        for path in lengths:
            engine = self._engines[path]
            grown = _with_length(engine.metadata.shape, growth.axes[path], growth.stop)
            array_shape.clear_rows(engine, self._claims[path], grown)

    def _renew_copies(self, growth: Growth) -> None:
        """Each consolidated group changes in one step."""
        stores = [self._group.store.child(path) for path in growth.axes]
        consolidated.renew_all(stores, self._group.zarr_format, self._settings)

    def confirm(self, growth: Growth) -> None:
        """Takes the last steps of an append whose shapes are all stored."""
        self._renew_copies(growth)
        self.release()
        self._store_record([each for each in self.receipts if each != growth])

    def grow(self, growth: Growth, rows: Mapping[str, Iterable[np.ndarray]]) -> None:
        """`rows` has the blocks of each array, which follow each other along its axis."""
        arrays = [
            (self._engines[p], self._claims[p], axis, rows[p]) for p, axis in growth.axes.items()
        ]

        def store_rows() -> None:
            for engine, claim, axis, blocks in arrays:
                start = growth.start
                for block in blocks:
                    array_shape.store_rows(engine, claim, block, axis, start)
                    start += block.shape[axis]

        def publish() -> None:
            self._store_record([*self.receipts, growth])
            for engine, claim, axis, _ in arrays:
                before = engine.metadata.shape
                array_shape.publish_growth(
                    engine, claim, before, _with_length(before, axis, growth.stop)
                )

        is_shape_first = self._group.store.needs_documents_first
        try:
            for step in (publish, store_rows) if is_shape_first else (store_rows, publish):
                step()
        except BaseException:
            with contextlib.suppress(PyshardError):  # the record then tells the next appender
                for engine, *_ in arrays:
                    engine.refresh()
                self._take_back(growth)
                self._store_record(self.receipts)
            raise
        self.confirm(growth)


def claimed(group: Node, settings: Settings, action: Callable[[GroupShape], T]) -> T:
    """Runs `action` while no other append, stream or job can change the group."""
    settings.check_writable(group.store)
    node_documents.reload(group)  # a lock would bring back the folder of a deleted group
    claim = Claim(group.store, settings, Purpose.SHAPE)

    def run() -> T:
        shape = GroupShape(node_documents.reload(group), settings, claim)
        try:
            return action(shape)
        finally:
            shape.release()

    return claim.run(run)
