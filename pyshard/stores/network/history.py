"""Tells a writer whose reply was lost whether its write was stored.

Each write has a mark: a digest of the version that it replaces, and a random part. An object's
user metadata lists the marks of its latest writes, newest first. Only one write can replace a
version, so a writer finds either its own mark or that of the rival who came first. It finds
neither if another library has written the object since, or very many writers have.
"""

import hashlib
import os
import re

from pyshard.stores.protocol import Version

LENGTH = 24  # marks; S3 allows 2 KB of metadata
_MARK = re.compile(r"[0-9a-f]{10}-[0-9a-f]{12}")


def _parent(version: Version | None) -> str:
    state = version and (version.etag, version.history[:1])
    return hashlib.sha256(repr(state).encode()).hexdigest()[:10]


def following(version: Version | None) -> tuple[str, ...]:
    """The history for a new write that replaces this version."""
    earlier = version.history[: LENGTH - 1] if version else ()
    return f"{_parent(version)}-{os.urandom(6).hex()}", *earlier


def was_replaced(version: Version | None, now: Version | None) -> bool:
    """Whether `now` descends from a write that replaced `version`."""
    return now is not None and any(mark.startswith(_parent(version)) for mark in now.history)


def was_deleted(version: Version, now: Version | None) -> bool:
    """Whether the object has been absent at some time since it had `version`."""
    if now is None or not version.history:  # as from a listing
        return now is None
    return was_replaced(None, now) and now.history[-1] not in version.history


def decode(text: str | None) -> tuple[str, ...]:
    return tuple(_MARK.findall(text)) if text else ()
