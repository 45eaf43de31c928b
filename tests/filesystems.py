"""Folders on which each way of publishing a small write is used."""

import contextlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple


class UnavailableError(Exception):
    pass


class Place(NamedTuple):
    folder: Path
    publisher: str  # "direct", "clone" or "copy"
    strategy: str = "auto"


# XFS clones a shard once, which aligns its end, and appends directly from then on.
PUBLISHERS = {
    "ext4": "direct",
    "xfs": "direct",
    "btrfs": "clone",
    "tmpfs": "copy",
    "rewrite": "copy",
}


def _run(*command):
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        raise UnavailableError(f"{command[0]} failed: {result.stderr.strip()}")
    return result.stdout.strip()


@contextlib.contextmanager
def mounted(kind, megabytes=400, options="loop"):
    """A new file system in an image file, which needs root."""
    if os.geteuid() or not shutil.which(f"mkfs.{kind}"):
        raise UnavailableError(f"testing on {kind} needs root and mkfs.{kind}")
    with tempfile.TemporaryDirectory() as scratch:
        image, folder = Path(scratch, "image"), Path(scratch, "mount")
        folder.mkdir()
        image.touch()
        os.truncate(image, megabytes << 20)
        _run(f"mkfs.{kind}", "-q", image)
        _run("mount", "-o", options, image, folder)
        try:
            yield folder
        finally:
            _run("umount", "--lazy", folder)


@contextlib.contextmanager
def place(name):
    with contextlib.ExitStack() as stack:
        parent = "/dev/shm" if name == "tmpfs" else tempfile.gettempdir()
        if not os.path.isdir(parent) or not shutil.which("findmnt"):
            raise UnavailableError("these tests need Linux")
        if name not in ("rewrite", *_run("findmnt", "-no", "FSTYPE", "-T", parent).split()):
            parent = stack.enter_context(mounted(name))
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=parent)))
        yield Place(folder, PUBLISHERS[name], "rewrite" if name == "rewrite" else "auto")
