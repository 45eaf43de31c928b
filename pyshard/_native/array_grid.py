"""All the objects of an array. libshard works out which of them some views touch."""

import os
from collections.abc import Iterator, Sequence

from pyshard._native._shard import ffi, lib
from pyshard._native.calls import Options, call, call_on_grid, text
from pyshard._native.layout import Layout
from pyshard._native.views import ObjectViews, View, view_array


class Grid:
    """A shard_grid. `root` is the array's folder or, in another store, its name for errors."""

    def __init__(self, layout: Layout, root: str, key_prefix: str, separator: str) -> None:
        self.layout, self.root = layout, root
        start = os.fsencode(root) + b"/"
        self._prefix = ffi.new("char[]", start + key_prefix.encode())
        self.c = ffi.new("shard_grid *", (layout.c, self._prefix, len(start), separator.encode()))

    def read(self, views: Sequence[View], pending: int, options: Options) -> None:
        """Reads the files. The first `pending` views are writes that are not stored yet."""
        given = view_array(views)
        call_on_grid(lib.shard_grid_read, self.root, self.c, given, len(views), pending, options.c)


class Split:
    """A shard_split: the objects that some views touch, and the part of them that each has."""

    def __init__(self, grid: Grid, views: Sequence[View], pending: int = 0) -> None:
        self._grid, self._views, self._given = grid, views, view_array(views)
        made = ffi.new("shard_split **")
        arguments = (grid.c, self._given, len(views), pending, made)
        call(lib.shard_split_create, *arguments, name=lambda _: grid.root)
        self._c = ffi.gc(made[0], lib.shard_split_free)

    def write(self, options: Options) -> None:
        """Writes the files. After a failure, another call writes those that are left."""
        call_on_grid(lib.shard_split_write, self._grid.root, self._c, options.c)

    def batches(self) -> Iterator[list[ObjectViews]]:
        """Yields the objects in batches. Each batch is valid until the next one is asked for."""
        objects, count = ffi.new("shard_object **"), ffi.new("size_t *")
        key_start = self._grid.c.key_start
        while True:
            call(lib.shard_split_next, self._c, objects, count, name=lambda _: self._grid.root)
            if not count[0]:
                return
            yield [
                ObjectViews(
                    text(each.path + key_start),
                    each.origin,
                    each.views,
                    each.view_count,
                    each.pending_count,
                    self,
                )
                for each in objects[0][0 : count[0]]
            ]
