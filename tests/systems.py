"""What differs on Windows. There, a test is skipped as soon as it uses a module that is missing."""

import importlib
import os

import pytest


class _Missing:
    def __init__(self, module):
        self._module = module

    def __getattr__(self, name):
        if name.startswith("_") or name.startswith("pytest"):  # pytest looks at every global
            raise AttributeError(name)
        pytest.skip(f"Windows has no {self._module}.{name}")


fcntl, pty, resource, termios = map(
    _Missing if os.name == "nt" else importlib.import_module,
    ("fcntl", "pty", "resource", "termios"),
)

SIGKILL = 9  # with which os.kill ends a process at once on Windows too
KILLED = SIGKILL if os.name == "nt" else -SIGKILL  # the exit code then
