"""A new folder that appears with all its files at once, by a rename.

It waits one level below a hidden folder, so that no other library takes it for a group's member.
"""

import contextlib
import os
import shutil
from collections.abc import Mapping

from pyshard._native import system
from pyshard._native.system import for_os
from pyshard.format.marks import STAGING_PREFIX

_NEW_FILE = os.O_WRONLY | os.O_CREAT | os.O_EXCL | system.BINARY


def _staging_beside(folder: str) -> str:
    return f"{folder.rpartition('/')[0]}/{STAGING_PREFIX}{os.urandom(6).hex()}"


def _write(path: str, data: bytes) -> None:
    descriptor = os.open(for_os(path), _NEW_FILE, 0o666)
    try:
        while data:
            data = data[os.write(descriptor, data) :]
    finally:
        os.close(descriptor)


def create(folder: str, files: Mapping[str, bytes]) -> bool:
    """False, with nothing changed, if the name is taken or any step fails. Nothing is synced."""
    staging, made = _staging_beside(folder), set()
    new = f"{staging}/new"
    try:
        os.mkdir(for_os(staging))
        os.mkdir(for_os(new))
        for key, data in files.items():
            end = 0
            while (end := key.find("/", end + 1)) > 0:
                if key[:end] not in made:
                    os.mkdir(for_os(f"{new}/{key[:end]}"))
                    made.add(key[:end])
            _write(f"{new}/{key}", data)
        system.rename(new, folder)
    except BaseException as error:
        shutil.rmtree(for_os(staging), ignore_errors=True)
        if isinstance(error, OSError):
            return False
        raise
    with contextlib.suppress(OSError):
        os.rmdir(for_os(staging))
    return True


def take_back(folder: str) -> None:
    """Undoes `create`, also in one step."""
    with contextlib.suppress(FileNotFoundError):
        os.mkdir(for_os(staging := _staging_beside(folder)))
        try:
            system.rename(folder, f"{staging}/old")
        finally:
            shutil.rmtree(for_os(staging), ignore_errors=True)
