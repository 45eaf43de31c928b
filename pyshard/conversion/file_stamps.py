"""The versions of the plain files that an import reads, such as TIFF or NetCDF."""

from __future__ import annotations

import contextlib
import hashlib
import os

from pyshard.jobs.snapshots import Snapshot, source_changed
from pyshard.stores.scratch import named_errors


def stamp(path: str) -> int:
    """Returns 0 for a file that does not exist."""
    with named_errors(path), contextlib.suppress(FileNotFoundError):
        info = os.stat(path)
        version = os.path.basename(path), info.st_size, info.st_mtime_ns, info.st_ctime_ns
        return int.from_bytes(hashlib.blake2b(ascii(version).encode(), digest_size=8).digest())
    return 0


class FilesSnapshot(Snapshot):
    """The stamp of each file, by which a resumed job tells what it may keep."""

    def __init__(self, stamps: dict[str, int]) -> None:
        self.by_path = stamps

    def again(self) -> FilesSnapshot:
        return FilesSnapshot({path: stamp(path) for path in self.by_path})

    @property
    def digest(self) -> int:
        return hash(tuple(self.by_path.values()))

    def check_same(self, later: Snapshot) -> None:
        assert isinstance(later, FilesSnapshot)
        if changed := self.by_path.items() ^ later.by_path.items():
            raise source_changed(min(changed)[0])
