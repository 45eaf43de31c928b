"""Folders on which each way of publishing a small write is used."""

import contextlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

import pytest


class UnavailableError(Exception):
    pass


@contextlib.contextmanager
def or_skip():
    try:
        yield
    except UnavailableError as reason:
        pytest.skip(f"this machine cannot mount that: {reason}")


class Place(NamedTuple):
    folder: Path
    publisher: str  # "direct", "clone" or "copy"
    strategy: str = "auto"


# XFS clones a shard once, which aligns its end, and appends directly from then on.
PUBLISHERS = {
    "ext4": "direct",
    "xfs": "direct",
    "btrfs": "clone",
    "overlay": "direct",
    "tmpfs": "copy",
    "rewrite": "copy",
}


# One shared folder as two clients see it, such as the mounts that tests/nfs.sh makes.
MOUNTS = [Path(each) for each in os.environ.get("PYSHARD_TEST_MOUNTS", "").split(":") if each]
if MOUNTS:
    PUBLISHERS["network"] = "copy"


def _run(*command):
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        raise UnavailableError(f"{command[0]} failed: {result.stderr.strip()}")
    return result.stdout.strip()


@contextlib.contextmanager
def mounting(*arguments):
    if os.geteuid():
        raise UnavailableError("mounting needs root")
    with tempfile.TemporaryDirectory() as folder:
        _run("mount", *arguments, folder)
        try:
            yield Path(folder)
        finally:
            _run("umount", "--lazy", folder)


@contextlib.contextmanager
def _image(kind, megabytes, settings=()):
    tool = shutil.which(f"mkfs.{kind}", path=f"{os.environ['PATH']}:/usr/sbin:/sbin")
    if not tool:
        # CI can install this, so there it is a failure. What a kernel can mount is beyond it.
        kind_of_error = RuntimeError if os.environ.get("PYSHARD_REQUIRE_ALL") else UnavailableError
        raise kind_of_error(f"mkfs.{kind} is not installed")
    with tempfile.NamedTemporaryFile() as image:
        image.truncate(megabytes << 20)
        _run(tool, "-q", *settings, image.name)
        yield image.name


@contextlib.contextmanager
def mounted(kind, megabytes=400, options="loop", settings=()):
    """A new file system in an image file. `settings` are for mkfs."""
    with _image(kind, megabytes, settings) as image, mounting("-o", options, image) as folder:
        yield folder


class Disk(NamedTuple):
    """A file system whose power can be cut."""

    folder: Path
    image: str
    options: str

    def sync(self):
        _run("sync", "--file-system", self.folder)

    @contextlib.contextmanager
    def after_a_power_cut(self):
        """Mounts a copy of what has reached the disk. The moment is the worst: names and sizes
        have been committed, but no data that nobody asked to sync."""
        with (
            tempfile.NamedTemporaryFile(dir=self.folder) as other,
            tempfile.NamedTemporaryFile() as copy,
        ):
            os.fsync(other.fileno())
            _run("cp", "--sparse=always", self.image, copy.name)
            with mounting("-o", self.options, copy.name) as folder:
                yield folder


@contextlib.contextmanager
def disk(kind):
    """ext4 is told not to guess which renames need their data first."""
    options = {"ext4": "loop,noauto_da_alloc", "xfs": "loop,nouuid"}[kind]
    with _image(kind, 300) as image, mounting("-o", options, image) as folder:
        yield Disk(folder, image, options)


@contextlib.contextmanager
def overlay(lower, upper):
    """As in a container: `lower` is the image, and changes go into `upper`."""
    with tempfile.TemporaryDirectory(dir=upper) as own:
        for name in ("upper", "work"):
            Path(own, name).mkdir()
        layers = f"lowerdir={lower},upperdir={own}/upper,workdir={own}/work"
        with mounting("-t", "overlay", "-o", layers, "overlay") as folder:
            yield folder


@contextlib.contextmanager
def place(name):
    with contextlib.ExitStack() as stack:
        parent = "/dev/shm" if name == "tmpfs" else tempfile.gettempdir()
        if name == "network":
            parent = MOUNTS[0]
        elif name == "rewrite":
            pass
        elif not os.path.isdir(parent) or not shutil.which("findmnt"):
            raise UnavailableError("these tests need Linux")
        elif name == "overlay":
            lower, upper = (stack.enter_context(place("ext4")).folder for _ in range(2))
            parent = stack.enter_context(overlay(lower, upper))
        elif name not in _run("findmnt", "-no", "FSTYPE", "-T", parent).split():
            parent = stack.enter_context(mounted(name))
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=parent)))
        yield Place(folder, PUBLISHERS[name], "rewrite" if name == "rewrite" else "auto")


if __name__ == "__main__":
    for name in PUBLISHERS:
        try:
            with place(name):
                print(f"{name}: tested")
        except UnavailableError as reason:
            print(f"{name}: NOT TESTED, because this machine cannot mount it: {reason}")
