"""How the keys of a v2 array are spelled, if its document has no `dimension_separator`.

The format then says that keys have dots, but nested keys came into use before that field did. So
the stored objects decide, once something needs a key. Opening the array costs no request.

An array with keys of both forms is refused, since its other chunks would read as the fill value.
The rule is that a chunk counts as absent only if both its keys are. Where one listing can rule out
the other form for the whole array, no single key has to be looked for.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence

from pyshard._native import ObjectViews
from pyshard.errors import MetadataError, StoreError, UnsupportedError
from pyshard.format import boxes
from pyshard.format.boxes import Shape
from pyshard.format.grid import ChunkGrid, KeyEncoding, Position
from pyshard.format.model import ArrayMetadata
from pyshard.stores import Location
from pyshard.stores.location import run_reads

MOST_PROBES = 4096  # of positions, where there is no listing
PROBES_AT_ONCE = 64

_SWAP_SEPARATORS = str.maketrans("./", "/.")


@functools.cache
def _grid_of(separator: str, ndim: int) -> ChunkGrid:
    """Returns a grid that is only good for making and parsing keys."""
    return ChunkGrid((1,) * ndim, (1,) * ndim, KeyEncoding(False, separator))


def separators_in(keys: Iterable[str], ndim: int) -> Iterator[str]:
    """Yields the separator of each key that is a chunk's."""
    for key in keys:
        separator = "/" if "/" in key else "."
        if _grid_of(separator, ndim).position(key) is not None:
            yield separator


class SeparatorSearch:
    """What the stored objects of one opened array have shown. `counts` are those of its grid.

    In a folder, libshard does not tell which files were absent, so the other form is always ruled
    out for the whole array.
    """

    def __init__(self, store: Location, in_folder: bool) -> None:
        self._store, self._in_folder = store, in_folder
        self.found: str | None = None
        self._is_certain = False  # no key has the other form
        self._has_probed_in_vain = False

    def __reduce__(self) -> tuple[type[SeparatorSearch], tuple[Location, bool]]:
        return SeparatorSearch, (self._store, self._in_folder)

    def refusal(self) -> MetadataError:
        return MetadataError(
            f"{self._store}: it has no 'dimension_separator', and both nested keys and keys "
            "with dots. Add the field to .zarray to say which hold its values"
        )

    def check_absent(self, keys: Sequence[str]) -> None:
        """Refuses the array if one of these absent chunks is stored under its other key."""
        if not self._is_certain and self._has_any(key.translate(_SWAP_SEPARATORS) for key in keys):
            raise self.refusal()

    def read(
        self,
        fetch: Callable[[list[ObjectViews]], list[str]],
        parts: list[ObjectViews],
        counts: Shape,
    ) -> None:
        """A read is its own search, which saves a round trip: it tries dots, and nested keys only
        if none of its objects was stored. `fetch` reads, and returns the keys that were absent."""

        def fetch_with(separator: str) -> list[str]:
            other = separator.translate(_SWAP_SEPARATORS)
            return fetch([part._replace(key=part.key.replace(other, separator)) for part in parts])

        if self.found:
            self.check_absent(fetch_with(self.found))
        elif len(absent := fetch_with(".")) < len(parts):
            self._settle(".", counts)
            self.check_absent(absent)
        elif len(fetch_with("/")) < len(parts):
            self._settle("/", counts)

    def run(self, counts: Shape) -> str:
        """Returns the separator ahead of any read. It is a dot if nothing is stored."""
        if found := self._search(counts):
            self._settle(found, counts)
        return found or "."

    def _has_any(self, keys: Iterator[str]) -> bool:
        while batch := list(itertools.islice(keys, PROBES_AT_ONCE)):
            if any(size is not None for size in run_reads(self._store, self._store.size_of, batch)):
                return True
        return False

    def _search(self, counts: Shape) -> str | None:
        if self._has_probed_in_vain:  # it would take too many requests to do so for every key
            return None
        for separator in "./":
            if self._store.size_of(separator.join("0" * len(counts))) is not None:
                return separator
        if self._store.can_list:
            try:
                return next(separators_in(self._store.keys(), len(counts)), None)
            except StoreError:  # a bucket may let anyone read, and nobody list
                if self._in_folder:
                    raise
        return self._probe(counts)

    def _probe(self, counts: Shape) -> str | None:
        everything = boxes.whole(counts)
        positions = itertools.islice(boxes.positions(everything), 1, MOST_PROBES)
        while batch := list(itertools.islice(positions, PROBES_AT_ONCE)):
            for separator in "./":
                if self._has_any(map(_grid_of(separator, len(counts)).key, batch)):
                    return separator
        if boxes.size_of(everything) > MOST_PROBES:
            raise UnsupportedError(
                f"{self._store}: it has no 'dimension_separator' and cannot be listed, and its "
                f"first {MOST_PROBES} chunks are absent, so its keys may or may not be nested"
            )
        self._has_probed_in_vain = True
        return None

    def _settle(self, separator: str, counts: Shape) -> None:
        """Takes the separator of a key that exists, and rules out the other if that is cheap."""
        try:
            if separator == "/" and self._store.can_list:
                self._rule_out(".", self._store.children(), len(counts))
            elif self._in_folder:
                self._rule_out("/", self._nested_keys(counts[0]), len(counts))
        except StoreError:  # as in `_search`
            if self._in_folder:
                raise
        self.found = separator

    def _rule_out(self, separator: str, keys: Iterable[str], ndim: int) -> None:
        if separator in separators_in(keys, ndim):
            raise self.refusal()
        self._is_certain = True

    def _nested_keys(self, rows: int) -> Iterator[str]:
        """Lists the subfolders that are named like an index of the first axis."""
        store = self._store
        if rows <= MOST_PROBES:
            names = [str(row) for row in range(rows) if not store.is_known_absent(str(row))]
        else:
            names = [name[:-1] for name in store.children() if name.endswith("/")]
        for name in filter(str.isdecimal, names):
            yield from (f"{name}/{key}" for key in store.child(name).keys())  # noqa: SIM118


class UnannouncedGrid(ChunkGrid):
    """A grid that has the separator searched for when it first needs it."""

    def __init__(self, metadata: ArrayMetadata, search: SeparatorSearch) -> None:
        super().__init__(metadata.shape, metadata.encoding.shape, metadata.keys)
        self._search = search

    @property
    def separator(self) -> str:
        return self._search.found or self._search.run(self.counts)

    def position(self, key: str) -> Position | None:
        """Refuses a key of the other form, which a listing would otherwise pass over."""
        position = super().position(key)
        if position is None and any(separators_in([key], len(self.shape))):
            raise self._search.refusal()
        return position
