"""Writes that got no answer, and so may yet land.

Such a request waits for the state of the object that its condition names. It is harmless as long as
that state does not come back: the object is not deleted, and does not get that ETag again. The
process that sent it keeps a note, and each later write hands the note on in the object's metadata.
"""

import hashlib
import math
import re
import time
from collections.abc import Mapping

from pyshard.threads import process_lock

SECONDS = 900  # after which the services refuse a request's signature
MOST_STORED = 16  # notes in an object's metadata
ANY_STATE = "any"  # what a delete with no condition waits for

_NOTE = re.compile(r"stray_([0-9a-f]{10})_(\d{1,3})")

_lock = process_lock()
_deadlines: dict[str, dict[str, float]] = {}  # by object and state, the latest object last


def state_of(etag: str | None) -> str:
    """Without an ETag, that of an absent object."""
    return hashlib.sha256((etag or "").strip('"').encode()).hexdigest()[:10]


def note(place: str, state: str) -> None:
    with _lock:
        _deadlines[place] = _deadlines.pop(place, {}) | {state: time.monotonic() + SECONDS}
        while not noted(oldest := next(iter(_deadlines))):
            del _deadlines[oldest]


def noted(place: str) -> dict[str, float]:
    """The states that this process's requests wait for, and for how many more seconds."""
    now = time.monotonic()
    return {state: end - now for state, end in _deadlines.get(place, {}).items() if end > now}


def noted_below(start: str) -> list[str]:
    """The rest of each place that has a note, and begins with `start`."""
    with _lock:
        return [each[len(start) :] for each in _deadlines if each.startswith(start) and noted(each)]


def encode(strays: Mapping[str, float]) -> list[str]:
    latest = sorted(strays, key=strays.__getitem__)[-MOST_STORED:]
    return [f"stray_{state}_{math.ceil(strays[state])}" for state in latest]


def decode(text: str | None, age: float) -> tuple[tuple[str, float], ...]:
    """From the metadata of an object that was stored `age` seconds ago."""
    found = _NOTE.findall(text) if text and "stray" in text else ()
    return tuple((state, int(seconds) - age) for state, seconds in found if int(seconds) > age)
