"""Boxes of an array in a folder, at no cost in Python for each file."""

import os
from collections.abc import Sequence

import numpy as np

from pyshard._native._shard import ffi, lib
from pyshard._native.calls import Options, call
from pyshard._native.layout import Layout
from pyshard._native.objects import pointer_to


class FileGrid:
    """A file's path is `prefix`, and then the numbers of its position with `separator` between."""

    def __init__(
        self, layout: Layout, options: Options, shape: tuple[int, ...], prefix: str, separator: str
    ) -> None:
        self._shape, self._prefix, self._separator = shape, prefix, separator
        fields = (
            layout.c,
            options.c,
            len(shape),
            ffi.new("int64_t[]", shape),
            ffi.new("char[]", os.fsencode(prefix)),
            separator.encode(),
        )
        self._alive = layout, options, fields
        self._c = ffi.new("file_grid *", fields)

    def transfer(
        self,
        starts: Sequence[int],
        counts: Sequence[int],
        strides: Sequence[int],
        buffer: np.ndarray,
        write: bool = False,
    ) -> None:
        """No count is 0."""
        call(
            lib.file_grid_transfer,
            self._c,
            write,
            starts,
            counts,
            strides,
            pointer_to(buffer),
            name=lambda number: self._path(starts, counts, number),
        )

    def _path(self, starts: Sequence[int], counts: Sequence[int], number: int) -> str:
        position: list[int] = []
        for start, count, length in reversed(list(zip(starts, counts, self._shape, strict=True))):
            first, last = start // length, (start + count - 1) // length
            number, offset = divmod(number, last - first + 1)
            position.insert(0, first + offset)
        return self._prefix + self._separator.join(map(str, position))
