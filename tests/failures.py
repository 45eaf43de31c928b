"""Failures at any step of a change: errors, kills and Ctrl-C."""

import contextlib
import itertools
import multiprocessing
import os
import sys
from unittest import mock

import numpy as np
from systems import KILLED, SIGKILL

import pyshard
from pyshard import _native
from pyshard._native import system
from pyshard.stores.local import LocalBackend
from pyshard.stores.memory import MemoryBackend

_CHANGES = [
    *((LocalBackend, name) for name in ("replace", "update", "delete")),
    (MemoryBackend, "put"),
    (_native.Split, "write"),
    (_native.Packer, "commit"),
    (system, "rename"),
]
_LOOKS = [(kind, name) for kind in (LocalBackend, MemoryBackend) for name in ("get", "children")]


@contextlib.contextmanager
def at_each_operation(before, after=lambda: None, looks=True):
    """Calls these around every operation on a folder or a MemoryStore."""

    def wrapped(function):
        def call(*arguments, **options):
            before()
            result = function(*arguments, **options)
            after()
            return result

        return call

    with contextlib.ExitStack() as stack:
        for owner, name in _CHANGES + _LOOKS * looks:
            stack.enter_context(mock.patch.object(owner, name, wrapped(getattr(owner, name))))
        yield


def failing(step, for_good):
    """An error before or after one operation. `for_good` fails all later ones, as a death does."""
    steps = itertools.count()

    def count():
        if (now := next(steps)) == step or (for_good and now > step):
            raise pyshard.StoreError("injected")

    return at_each_operation(count, count)


def in_process(action):
    process = multiprocessing.get_context("fork").Process(target=action, daemon=True)
    process.start()
    return process


def kills(prepare, action):
    """Runs both again and again, with SIGKILL ahead of each change in turn. Yields after each."""
    for step in itertools.count():
        steps = itertools.count()

        def die(steps=steps, step=step):
            if next(steps) == step:
                os.kill(os.getpid(), SIGKILL)

        def doomed(die=die):
            with at_each_operation(die, looks=False):
                action()

        prepare()
        (process := in_process(doomed)).join(60)
        if process.exitcode == 0:
            assert step > 1
            return
        assert process.exitcode == KILLED
        yield step


def interruptions(action):
    """Runs it with Ctrl-C at each call and each return from C in turn, and yields the exception,
    which a notebook would keep alive too. No Python code can guard the entry of an `__exit__`."""
    for step in itertools.count():
        steps = itertools.count()

        def press(frame, event, _, steps=steps, step=step):
            counts = event == "c_return" or (event == "call" and frame.f_code.co_name != "__exit__")
            if counts and next(steps) == step:
                raise KeyboardInterrupt

        sys.setprofile(press)
        try:
            action()
            sys.setprofile(None)
        except KeyboardInterrupt as kept:
            sys.setprofile(None)
            yield kept
        if next(steps) <= step:
            return


def noise(*shape, dtype="u1", seed=0):
    """Never the fill value."""
    return np.random.default_rng([seed, *shape]).integers(1, 250, shape).astype(dtype)


def put_files(folder, *names):
    """Files of the user's own."""
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("the only copy")
    return set(names)


def files_in(folder):
    found = (os.path.join(top, name) for top, _, names in os.walk(folder) for name in names)
    return {os.path.relpath(path, folder).replace(os.sep, "/") for path in found}


def read_or_none(store, **options):
    """None if the array is refused."""
    try:
        return pyshard.open_array(store, **options)[...]
    except pyshard.PyshardError:
        return None
