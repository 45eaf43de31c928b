"""Gives the files of a replacement the permissions of those that they replace."""

from __future__ import annotations

import contextlib
import os
import stat
from typing import NamedTuple

from pyshard._native import system
from pyshard._native.system import for_os
from pyshard.stores.scratch import named_errors

_ACLS = ("system.posix_acl_access", "system.posix_acl_default")


def _acl(path: str, name: str) -> bytes | None:
    with contextlib.suppress(OSError, AttributeError):  # it has none, or the system has none
        return os.getxattr(path, name)
    return None


class Permissions(NamedTuple):
    mode: int
    user: int
    group: int
    acls: tuple[bytes | None, ...]
    model: str | None  # where they are copied from, if the above do not tell them

    @classmethod
    def of(cls, path: str) -> Permissions | None:
        try:
            info = os.stat(for_os(path))
        except OSError:
            return None
        own = stat.S_IRWXU if stat.S_ISDIR(info.st_mode) else stat.S_IRUSR | stat.S_IWUSR
        acls = tuple(_acl(path, name) for name in _ACLS)
        model = None if system.HAS_MODES else path
        return cls(stat.S_IMODE(info.st_mode) | own, info.st_uid, info.st_gid, acls, model)

    def give_to(self, path: str) -> None:
        now = Permissions.of(path)
        if now is None or now == self:
            return
        if self.model:
            with named_errors(path), contextlib.suppress(FileNotFoundError):
                system.copy_acl(self.model, path)
            return
        for owner in ((-1, self.group), (self.user, -1)):
            with contextlib.suppress(OSError):  # where the user may set that
                os.chown(path, *owner)
        with named_errors(path):
            for name, old, new in zip(_ACLS, now.acls, self.acls, strict=True):
                if new is not None:
                    os.setxattr(path, name, new)
                elif old is not None:
                    os.removexattr(path, name)
            os.chmod(path, self.mode)


def _inherit(
    new: str, old: str, file_model: Permissions, folder_model: Permissions | None = None
) -> None:
    """Each file and folder below `new` gets the permissions of its namesake below `old`. One
    that has none follows the last of its kind that had, or else the folder that holds it."""
    folder_model = folder_model or Permissions.of(old)
    with named_errors(new):
        entries = sorted(system.entries(new), key=lambda entry: (entry.is_dir(), entry.name))
    for entry in entries:
        namesake = f"{old}/{entry.name}"
        is_alike = os.path.isdir(for_os(namesake)) == entry.is_dir()
        found = Permissions.of(namesake) if is_alike else None
        if entry.is_dir():
            folder_model = found or folder_model
            _inherit(entry.path, namesake, file_model, folder_model)
        else:
            file_model = found or file_model
        if model := folder_model if entry.is_dir() else file_model:
            model.give_to(entry.path)


class Inheritance:
    """What a replacement takes over from the node in `folder`: above all, the permissions of the
    file `key`. Without a folder, or without that file, there is nothing to do."""

    def __init__(self, folder: str | None, key: str) -> None:
        self._folder = folder
        self._model = None if folder is None else Permissions.of(f"{folder}/{key}")

    def hide(self, name: str) -> None:
        """Closes a subfolder to all but its owner, and the group if that may read the node."""
        if self._model is None:
            return
        closed = stat.S_IRWXO | (0 if self._model.mode & stat.S_IRGRP else stat.S_IRWXG)
        path = f"{self._folder}/{name}"
        with named_errors(path), contextlib.suppress(PermissionError):  # a share may have no modes
            os.chmod(for_os(path), stat.S_IMODE(os.stat(for_os(path)).st_mode) & ~closed)

    def give_to_contents(self, name: str) -> None:
        """For the subfolder that holds the replacement."""
        if self._model and self._folder:
            _inherit(f"{self._folder}/{name}", self._folder, self._model)

    def give_to(self, key: str) -> None:
        if self._model:
            self._model.give_to(f"{self._folder}/{key}")
