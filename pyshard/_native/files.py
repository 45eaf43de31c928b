"""Boxes of an array in a folder, at no cost in Python for each file."""

import os
from collections.abc import Sequence

import numpy as np

from pyshard._native._shard import ffi, lib
from pyshard._native.calls import Options, call
from pyshard._native.layout import Layout
from pyshard._native.objects import Listed, pointer_to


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
        axes: Sequence[range | Listed],
        dims: Sequence[int | None],
        buffer: np.ndarray,
        write: bool = False,
    ) -> bool:
        """Takes the parts of a non-empty view. False, with nothing done, if it is no box."""
        box: list[int] = []
        strides = buffer.strides
        for axis, dim in zip(axes, dims):  # noqa: B905
            if type(axis) is not range or axis.step != 1:
                return False
            box += axis.start, len(axis), 0 if dim is None else strides[dim]
        call(
            lib.file_grid_transfer,
            self._c,
            write,
            box,
            pointer_to(buffer),
            name=lambda number: self._path(box, number),
        )
        return True

    def _path(self, box: list[int], number: int) -> str:
        position: list[int] = []
        for dim, length in reversed(list(enumerate(self._shape))):
            start, count = box[3 * dim : 3 * dim + 2]
            first, last = start // length, (start + count - 1) // length
            number, offset = divmod(number, last - first + 1)
            position.insert(0, first + offset)
        return self._prefix + self._separator.join(map(str, position))
