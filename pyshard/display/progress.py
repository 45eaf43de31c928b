"""A progress bar with rate and time left. It is drawn only on a terminal."""

from __future__ import annotations

import sys
import time

from pyshard.display.text import format_bytes, printable
from pyshard.threads import GuardedLock

_WIDTH = 24
_REDRAW_SECONDS = 0.1


class Progress:
    """Counts bytes. Use it as a context manager, which clears the bar at the end."""

    def __init__(self, label: str, total: int, enabled: bool = True) -> None:
        self._label, self._total, self._done = printable(label), max(total, 1), 0
        self._visible = enabled and sys.stderr is not None and sys.stderr.isatty()
        self._lock = GuardedLock()
        self._began = self._drawn = time.monotonic()

    def __enter__(self) -> Progress:
        self._draw()
        return self

    def __exit__(self, *exception: object) -> None:
        if self._visible:
            print("\r\033[K", end="", file=sys.stderr, flush=True)

    def advance(self, size: int) -> None:
        """From any thread."""
        with self._lock:
            self._done += size
            if self._done >= self._total or time.monotonic() - self._drawn >= _REDRAW_SECONDS:
                self._draw()

    def _draw(self) -> None:
        if not self._visible:
            return
        self._drawn = time.monotonic()
        share = min(self._done / self._total, 1)
        line = f"{self._label} [{'#' * round(share * _WIDTH):<{_WIDTH}}] {share:4.0%}"
        if self._done:
            rate = self._done / max(self._drawn - self._began, 1e-9)
            minutes, seconds = divmod(round(max(self._total - self._done, 0) / rate), 60)
            line += f"  {format_bytes(rate)}/s  {minutes}:{seconds:02} left"
        print(f"\r\033[K{line}", end="", file=sys.stderr, flush=True)
