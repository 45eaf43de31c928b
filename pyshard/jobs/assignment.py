"""`array[key] = data` for lazy data that is too large to be loaded first.

It is a plain write, and so takes no claim and leaves no mark. Data that may depend on the array is
first stored in a temporary one, since its later pieces would otherwise show the earlier writes.
"""

from __future__ import annotations

import contextlib
import copy
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from pyshard.engine import claims
from pyshard.engine.base import Engine
from pyshard.engine.factory import open_engine
from pyshard.engine.settings import Settings
from pyshard.format import boxes, selections, subscripts
from pyshard.format.boxes import Box
from pyshard.format.selections import Selection
from pyshard.format.types import dtypes
from pyshard.format.types.values import numpy_dtype
from pyshard.jobs import new_arrays
from pyshard.jobs.job import JobOptions
from pyshard.jobs.listings import unreplaced
from pyshard.jobs.refreshes import occupied_units
from pyshard.jobs.selected_source import SelectedSource
from pyshard.jobs.snapshots import StoredObjects
from pyshard.jobs.sources import Buffer, Source, item_bytes
from pyshard.jobs.stored_source import StoredSource
from pyshard.jobs.tasks import TaskBudget
from pyshard.jobs.transfer import Transfer
from pyshard.stores.resolve import from_path
from pyshard.stores.scratch import temporary_folder

PIECE_BYTES = 32 << 20  # data of at most this size is loaded, and stored by one write


def needs_pieces(data: Any) -> bool:
    """Whether it is large, and not yet in memory as a tensor or a loaded xarray variable is."""
    if hasattr(data, "__dlpack__") or not new_arrays.can_be_sliced(data):
        return False
    size = math.prod(data.shape) * item_bytes(numpy_dtype(data))
    return size > PIECE_BYTES and not getattr(data, "_in_memory", False)


class _Assignment(Transfer):
    is_fresh = False
    lets_target_grow = True

    def prepare(self, share: TaskBudget, objects: StoredObjects | None = None) -> None:
        """A task starts from the document that its plan was made for. If that is out of date, the
        guard stops it from replacing shards, and it falls back to ordinary writes."""
        self.target = copy.copy(self.target)
        super().prepare(share, objects)


def _may_be_one_array(a: Engine, b: Engine) -> bool:
    """A store can be reached under several names, so different names alone prove nothing."""
    if not a.metadata.stores_like(b.metadata):
        return False
    return not (a.store.folder and b.store.folder) or a.store.place == b.store.place


def _needs_staging(source: Source, target: Engine, written: Box) -> bool:
    """Also where a value may turn out not to fit, which must be found before anything is stored."""
    if not (isinstance(source, SelectedSource) and isinstance(source.inner, StoredSource)):
        return True
    types = {source.inner.dtype, *source.casts, target.dtype}
    if len(types) > 1 and not all(each.kind in "biufc" for each in types):
        return True
    is_same = _may_be_one_array(source.inner.engine, target)
    return is_same and boxes.size_of(boxes.overlap(source.selection.bounds(), written)) > 0


@contextlib.contextmanager
def _staged(source: Source, target: Engine) -> Iterator[Source]:
    metadata = target.metadata
    settings = Settings(True, target.settings.threads, single_writer=True)
    keywords = {
        "data": source,
        "dtype": dtypes.as_argument(metadata.dtype),
        "fill_value": metadata.fill[()],
        "zarr_format": metadata.zarr_format,
    }
    with temporary_folder("pyshard-") as folder:
        node = new_arrays.create_array(from_path(f"{folder}/values"), settings, (), keywords)
        yield StoredSource(open_engine(node, settings))


def _copy_box(source: Source, target: Engine, selection: Selection) -> None:
    """Plans like any copy, which makes each shard that the box covers in one go."""
    while claims.check_not_moving((planned := copy.copy(target)).node, target.settings):
        target.refresh()
    box = selection.bounds()
    if not boxes.holds(boxes.whole(planned.metadata.shape), box):
        return _copy_pieces(source, target, selection)  # a write tells whether it has grown again
    placed = SelectedSource(source, selection.inverse()).for_target(planned.metadata)
    runner = JobOptions().runner(target.store, target.store, target.settings.threads)
    assignment = _Assignment(placed, planned, runner.memory)
    units = occupied_units(placed, target, assignment.unit, [box])
    return runner.run("write", assignment.work(box, units))


def _copy_pieces(source: Source, target: Engine, selection: Selection) -> None:
    """In the order of the items, so that the last of a repeated index wins."""
    shape, buffer = selection.shape, Buffer(target.dtype)
    each_item = item_bytes(target.dtype) + (8 * len(selection.axes) + 8) * selection.points
    unit = selection.chunks_of(target.decoded_shape, target.metadata.shape)
    if selection.points:
        unit = (1,) * len(shape)
    step = boxes.slab(unit, shape, PIECE_BYTES // each_item, range(len(shape)))
    held = None
    for piece in boxes.cut(boxes.whole(shape), step):
        box = tuple(a if n > 1 else range(1) for a, n in zip(piece, source.shape, strict=True))
        if box != held:
            source.read([(held := box, buffer.shaped(box))])
        part = selection.followed_by(selections.of_box(piece))
        target.write([part.view(np.broadcast_to(buffer.shaped(box), part.shape))])


def assign(target: Engine, selection: Selection, source: Source) -> None:
    """Stores a source in a selection, to whose shape it is broadcast as NumPy would."""
    like = np.broadcast_to(False, source.shape)
    if not selections.fit_value(like, like.dtype, selection.shape).size:
        return
    with contextlib.ExitStack() as stack:
        if _needs_staging(source, target, selection.bounds()):
            source = stack.enter_context(_staged(source, target))
        else:
            assert isinstance(source, SelectedSource) and isinstance(source.inner, StoredSource)
            stack.enter_context(unreplaced(source.inner.engine, source.selection.bounds()))
        spare = len(source.shape) - len(selection.shape)
        key = (0,) * spare + (None,) * -spare + (...,)
        source = SelectedSource(source, subscripts.select(key, source.shape))
        if selection.is_box and source.shape == selection.shape:
            _copy_box(source, target, selection)
        else:
            _copy_pieces(source, target, selection)
