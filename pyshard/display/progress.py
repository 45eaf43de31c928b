"""A progress bar with rate and time left. tqdm draws it, only on a terminal or in a notebook."""

from __future__ import annotations

import functools
import os
import sys
import warnings
from typing import Any

from pyshard._native import system
from pyshard.errors import printable
from pyshard.threads import GuardedLock

_FORMAT = "{l_bar}{bar}| {n_fmt}B of {total_fmt}B, {rate_fmt}, {remaining} left"


def _is_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


def _is_terminal() -> bool:
    return sys.stderr is not None and sys.stderr.isatty()


def _has_no_size() -> bool:
    """Some terminals, as in containers, say that they have no rows. tqdm would hide the bar."""
    try:
        return 0 in os.get_terminal_size(sys.stderr.fileno())
    except (OSError, ValueError):
        return False


@functools.cache
def _bar_class() -> Any:
    """Returns a tqdm that starts no thread and makes no multiprocessing lock. That lock would fix
    the start method of the user's processes, and is left behind by a kill."""
    with warnings.catch_warnings(action="ignore"):  # a notebook without ipywidgets gets text
        from tqdm.auto import tqdm
    from tqdm.std import TqdmDefaultWriteLock

    class Bar(tqdm):
        monitor_interval = 0

        def refresh(self, *arguments: Any, **keywords: Any) -> None:
            """tqdm's own keeps the lock after Ctrl-C, which would block the job's other threads."""
            with self.get_lock():
                super().refresh(nolock=True)

    lock = TqdmDefaultWriteLock.th_lock  # that of the user's own bars, which ours goes below
    system.at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)
    Bar.set_lock(GuardedLock(lock))
    return Bar


class Progress:
    """Counts bytes. Use it as a context manager, which clears the bar at the end."""

    def __init__(self, label: str, total: int, enabled: bool = True) -> None:
        self._label, self._total, self._enabled = printable(label), max(total, 1), enabled
        self._bar: Any = None

    def __enter__(self) -> Progress:
        if self._enabled and (_is_terminal() or _is_notebook()):
            size = {"ncols": 80, "nrows": 24} if _has_no_size() else {}
            self._bar = _bar_class()(
                desc=self._label,
                total=self._total,
                unit="B",
                unit_scale=True,
                bar_format=_FORMAT,
                miniters=1,  # or only the monitor thread would redraw a job that has slowed down
                leave=False,
                **size,
            )
        return self

    def __exit__(self, kind: type | None, *exception: object) -> None:
        if self._bar is None:
            return
        if kind is None:  # a notebook keeps a bar that is not full, as a sign of failure
            self._bar.n = self._total
            self._bar.refresh()
        self._bar.close()

    def advance(self, size: int) -> None:
        """Adds to the bytes that are done. Any thread may call it."""
        if (bar := self._bar) is not None:
            with bar.get_lock():
                bar.update(min(size, self._total - bar.n))
