"""The metadata of an image's frames: an array of JSON texts beside its levels, one for each frame.

A text is stored and shown ahead of its frame, and counts only within the first level's shape. That
cannot hide the text of a frame whose index is shown already, as after a flush in mid-index. So
while such frames are stored, a *record* has each one's checksum and its earlier text.
"""

from __future__ import annotations

import collections
import contextlib
import itertools
import json
import operator
import sys
import zlib
from collections.abc import Iterator, Mapping

import numpy as np

from pyshard.engine import node_documents
from pyshard.engine.base import Engine
from pyshard.engine.factory import open_engine
from pyshard.engine.node_documents import NODE_KEYS
from pyshard.engine.stream.frames import Frames, leading_axes
from pyshard.engine.stream.layers import Block, Layers
from pyshard.errors import ExistsError, MetadataError
from pyshard.format import boxes, documents, marks
from pyshard.format.boxes import Shape
from pyshard.format.documents import Document
from pyshard.format.metadata import new_documents
from pyshard.format.selections import view_of
from pyshard.stores import Location

FRAMES_PER_CHUNK = 64  # a write stores its chunk anew, so this bounds what a frame costs
TEXTS_PER_BLOCK = 1024


def to_text(metadata: Mapping[str, object]) -> str:
    try:
        return json.dumps(documents.plain_attributes(metadata), ensure_ascii=False)
    except (TypeError, ValueError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"a frame's metadata must be JSON, like attributes: {error}") from None


def size_of(text: str) -> int:
    """With its copies while it is stored."""
    return 3 * sys.getsizeof(text)


def _leading_shape(level: Engine) -> Shape:
    shape = level.metadata.shape
    return shape[: leading_axes(len(shape))]


def _find(store: Location, level: Engine) -> Engine | None:
    """Returns the array, unless there is none, or something else has its name."""
    node = node_documents.read(store, level.node.key)
    if node is None or node.kind != "array":
        return None
    array, ndim = open_engine(node, level.settings), len(_leading_shape(level))
    return array if array.dtype.kind == "T" and len(array.metadata.shape) == ndim else None


def _find_fitting(store: Location, level: Engine) -> Engine | None:
    """The level may have been resized along an inner axis since."""
    array = _find(store, level)
    return array if array and array.metadata.shape[1:] == _leading_shape(level)[1:] else None


def _create(store: Location, level: Engine, length: int) -> Engine:
    shape, room = (length, *_leading_shape(level)[1:]), FRAMES_PER_CHUNK
    chunks: list[int] = []
    for inner in reversed(shape[1:]):
        chunks.insert(0, min(inner, room))
        room //= chunks[0]
    key, names = level.node.key, level.node.document.get("dimension_names")
    document = new_documents.array_document(
        shape=shape,
        dtype=str,
        chunks=(room, *chunks),
        shards=None,
        dimension_names=names and names[: len(shape)],
        zarr_format=level.node.zarr_format,
    )
    raw = documents.encode(document, f"{store}/{key}")

    def first(old: bytes | None) -> bytes:
        if old not in (None, raw):
            raise ExistsError(f"{store}: another writer has just created an array or group there")
        return raw

    # The stream's claims keep jobs away, and would refuse a transaction's new member too.
    node_documents.update_bytes(store, key, first, level.settings._replace(durable=True))
    return open_engine(node_documents.parse(store, key, raw), level.settings)


def _checksum(frame: np.ndarray) -> int:
    return zlib.crc32(frame.tobytes())


def _box_at(index: Shape) -> boxes.Box:
    return tuple(range(at, at + 1) for at in index)


def _earlier_texts(store: Location, level: Engine) -> dict[Shape, str] | None:
    """Of the record's frames that were never stored. None if there is no record."""
    if (record := node_documents.read_document(store, marks.FRAMES_RECORD)) is None:
        return None
    shape, leading = level.metadata.shape, _leading_shape(level)
    frame_box, found = boxes.whole(shape[len(leading) :]), {}
    frame = np.empty((1,) * len(leading) + shape[len(leading) :], level.dtype)
    try:
        for index, checksum, text in record["frames"]:
            if all(at in range(length) for at, length in zip(index, leading, strict=True)):
                level.read([view_of(frame, _box_at(index) + frame_box)])
                if _checksum(frame) != checksum:
                    found[tuple(index)] = str(text)
    except (KeyError, TypeError, ValueError) as error:
        raise MetadataError(f"{store}/{marks.FRAMES_RECORD}: it is malformed: {error}") from None
    return found


def read(store: Location, level: Engine, length: int) -> dict[Shape, Document]:
    """Returns that of the level's frames within this length of its first axis, by their index."""
    if (array := _find(store, level)) is None:
        return {}
    shape = tuple(map(min, (length, *_leading_shape(level)[1:]), array.metadata.shape))
    texts = np.empty(shape, array.dtype)
    if texts.size:
        array.read([view_of(texts, boxes.whole(shape))])
    for index, text in (_earlier_texts(store, level) or {}).items():
        if all(map(operator.lt, index, shape)):
            texts[index] = text
    indices = map(tuple, np.argwhere(texts != "").tolist())
    return {at: documents.decode(texts[at].encode(), f"{store}, frame {at}") for at in indices}


class FrameMetadata:
    """Stores the texts of a level's frames. One thread may `add` while another stores."""

    def __init__(self, store: Location, level: Layers) -> None:
        self._store, self._level, self._room = store, level, level.budget.texts
        self._texts: collections.deque[tuple[int, str]] = collections.deque()
        self._layers: Layers | None = None
        self._is_checked = False

    def check_place(self) -> None:
        store = self._store
        if not self._is_checked:
            if not _find_fitting(store, self._level.engine) and any(map(store.version, NODE_KEYS)):
                raise ExistsError(
                    f"{store}: the frames' metadata goes there, but it is no array of strings with "
                    "an item for each frame; move it or delete it"
                )
            self._is_checked = True

    def add(self, text: str) -> None:
        """For the frame that is given next."""
        self._room.used += size_of(text)
        self._texts.append((self._level.given, text))

    def take_back(self) -> None:
        """Drops the text of a frame that was not given after all."""
        with contextlib.suppress(IndexError):
            if self._texts[-1][0] >= self._level.given:
                self._room.used -= size_of(self._texts.pop()[1])

    def begin(self) -> None:
        """Undoes what a killed stream has stored for frames that it lost."""
        level, store = self._level, self._store
        if (array := _find_fitting(store, level.engine)) is None:
            return
        if array.metadata.shape[0] > level.length:
            level.growth.publish(array, array.metadata.shape[0], level.length)
        if (earlier := _earlier_texts(store, level.engine)) is not None:
            scope = level.growth.scope(array, array.metadata.shape)
            views = [
                view_of(np.full((1,) * len(index), text, array.dtype), _box_at(index))
                for index, text in earlier.items()
            ]
            if views:
                array.write(views, scope)
            store.discard(marks.FRAMES_RECORD)
        self._follow(array)

    def _follow(self, array: Engine) -> Layers:
        level = self._level
        frames = Frames(array, level.frames.order)
        start = min(level.stored, array.metadata.shape[0] * frames.per_index)
        self._layers = Layers(array, frames, start, level.growth, level.budget)
        return self._layers

    @contextlib.contextmanager
    def ahead_of_frames(self, stop: int, is_flush: bool) -> Iterator[None]:
        """Wraps the storing of the level's frames before `stop`."""
        level, texts = self._level, dict[int, str]()
        with contextlib.suppress(IndexError):
            while self._texts[0][0] < stop:
                texts.update([self._texts.popleft()])
        if not (texts or self._layers):
            yield
            return
        layers = self._layers or self._follow(_create(self._store, level.engine, level.length))
        layers.blocks += _blocks(texts, layers.engine.dtype)
        has_record = self._store_record(layers, texts, stop)
        layers.store(stop, is_flush)
        layers.release(stop)
        yield
        if has_record:
            self._store.discard(marks.FRAMES_RECORD)
        self._room.give_back(sum(map(size_of, texts.values())))

    def _store_record(self, layers: Layers, texts: dict[int, str], stop: int) -> bool:
        level, entries = self._level, []
        shown = range(level.stored, min(stop, level.length * level.frames.per_index))
        known = range(shown.start, min(shown.stop, layers.length * level.frames.per_index))
        earlier = dict(zip(known, layers.read(known).tolist(), strict=True))
        for numbers, values in level.runs(shown):
            for at, number in enumerate(numbers):
                if (text := earlier.get(number, "")) != texts.get(number, ""):
                    index = level.frames.stored_index(number)
                    entries.append([index, _checksum(values[at : at + 1]), text])
        if entries:
            scope = level.growth.scope(layers.engine, layers.engine.metadata.shape)
            assert scope.check_claim
            scope.check_claim()
            raw = json.dumps({"frames": entries}).encode()
            self._store.replace(marks.FRAMES_RECORD, raw, durable=True)
        return bool(entries)


def _blocks(texts: dict[int, str], dtype: np.dtype) -> Iterator[Block]:
    """Few of them, but none across a long gap."""
    for _, near in itertools.groupby(texts, lambda number: number // TEXTS_PER_BLOCK):
        numbers = list(near)
        start, stop = numbers[0], numbers[-1] + 1
        yield Block(start, stop, np.array([texts.get(n, "") for n in range(start, stop)], dtype))
