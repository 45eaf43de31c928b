"""Keeps a walk through folders from following symbolic links without end."""

from collections.abc import Hashable

from pyshard._native import system
from pyshard.errors import LimitError

MOST_REVISITS = 20_000  # of folders that one walk has seen before, by way of other links


class Visits:
    """Links can make a few folders look like billions. This ends a walk through them."""

    def __init__(self, root: str) -> None:
        self._root, self._revisits = root, 0
        self._seen: set[Hashable] = set()

    def add(self, identity: Hashable) -> None:
        if identity in self._seen:
            self._revisits += 1
        self._seen.add(identity)
        if self._revisits > MOST_REVISITS:
            raise LimitError(
                f"{self._root}: symbolic links lead to the same folders more than "
                f"{MOST_REVISITS} times"
            )


class LinkTracker:
    """Knows where the folders of one walk really are. Paths are relative to `root`, which is None
    in a store without links."""

    def __init__(self, root: str | None) -> None:
        self._root, self._visits = root, Visits(root or "")
        self._real: dict[str, str] = {}

    def _real_folder(self, path: str) -> str:
        """It ends with a slash."""
        if path not in self._real:
            if path:
                parent, _, name = path.rpartition("/")
                plain = self._real_folder(parent) + name
                real = system.real_path(plain) if system.is_link(plain) else plain
            else:
                real = system.real_path(f"{self._root}/")
            self._real[path] = f"{real.rstrip('/')}/"
        return self._real[path]

    def count_visit(self, path: str) -> None:
        """Raises LimitError once links have led to the same folders too often."""
        if self._root is not None:
            self._visits.add(self._real_folder(path))

    def is_cycle(self, path: str) -> bool:
        """Whether it is a link to a folder that holds it."""
        if self._root is None or not path:
            return False
        parts, real = path.split("/"), self._real_folder(path)
        above = ("/".join(parts[:depth]) for depth in range(len(parts)))
        return any(self._real_folder(each).startswith(real) for each in above)
