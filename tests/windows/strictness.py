"""Wine moves a folder that holds an open file, and Windows does not. This fails a test in which
pyshard tries that with one of its own locks."""

import os

import pytest

from pyshard import _native
from pyshard._native import system


@pytest.fixture(autouse=True)
def _no_open_folder_moves(monkeypatch):
    rename = system.rename

    def checked(old, new):
        for folder, _, names in os.walk(system.for_os(old)):
            for name in names:
                locked = system.from_os(f"{folder}\\{name}").removesuffix(".__lock")
                assert not (name.endswith(".__lock") and _native.lock_is_held(locked))
        rename(old, new)

    monkeypatch.setattr(system, "rename", checked)
