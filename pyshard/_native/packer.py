"""A shard that is written piece by piece."""

import os
from collections.abc import Callable, Sequence

import numpy as np

from pyshard._native._shard import ffi, lib
from pyshard._native.calls import Options, call
from pyshard._native.layout import Layout
from pyshard._native.operations import Result, take_result
from pyshard._native.views import Objects, ObjectViews, StoredBytes, address_of

_PIECE = np.dtype([("entry", "u8"), ("path", "uintp"), ("data", "uintp"), ("size", "u8")])


class Packer:
    """A shard_packer. It holds its file's lock until it is closed or collected."""

    def __init__(self, layout: Layout, options: Options, where: str) -> None:
        self._layout, self._options, self._where = layout, options, where
        self._c = ffi.gc(ffi.new("shard_packer **"), lambda held: lib.shard_packer_free(held[0]))

    def open(self, path: str | None) -> None:
        """Without a path, the shard is made in memory."""
        file = ffi.NULL if path is None else os.fsencode(path)
        arguments = (self._layout.c, file, self._options.c, self._c)
        call(lib.shard_packer_open, *arguments, name=lambda _: self._where)

    def encode(self, part: ObjectViews) -> None:
        given = Objects([part], [StoredBytes(None)])
        call(lib.shard_packer_encode, self._c[0], given.c, name=lambda _: self._where)

    def copy_files(self, entries: np.ndarray, paths: Sequence[str]) -> None:
        text = np.frombuffer(os.fsencode("\0".join(paths) + "\0"), np.uint8)
        pieces = np.zeros(len(entries), _PIECE)
        pieces["entry"] = entries
        pieces["path"] = address_of(text) + np.append(0, np.flatnonzero(text == 0)[:-1] + 1)
        self._copy(pieces, paths.__getitem__)

    def copy_ranges(
        self,
        entries: np.ndarray,
        buffers: Sequence[np.ndarray],
        ranges: np.ndarray,
        name: Callable[[int], str],
    ) -> None:
        """Each row of `ranges` is the number of a buffer of bytes, an offset and a size."""
        numbers, offsets, sizes = ranges.T
        if (ranges < 0).any() or (offsets + sizes > np.array([*map(len, buffers)])[numbers]).any():
            raise ValueError("a chunk lies outside its buffer")
        pieces = np.zeros(len(entries), _PIECE)
        pieces["entry"], pieces["size"] = entries, sizes
        pieces["data"] = np.array([*map(address_of, buffers)])[numbers] + offsets
        self._copy(pieces, name)

    def _copy(self, pieces: np.ndarray, name: Callable[[int], str]) -> None:
        count = len(pieces)
        arguments = (self._c[0], ffi.from_buffer("shard_piece[]", pieces), count)
        call(
            lib.shard_packer_copy, *arguments, name=lambda n: name(n) if n < count else self._where
        )

    def commit(self) -> Result:
        raw = ffi.new("shard_result *")
        call(lib.shard_packer_commit, self._c[0], raw, name=lambda _: self._where)
        return take_result(raw)

    def close(self) -> None:
        packer, self._c[0] = self._c[0], ffi.NULL
        lib.shard_packer_free(packer)
