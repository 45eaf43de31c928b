"""Makes obstore's calls in a fresh process, for a process in which they would hang.

obstore's threads do not survive a fork, and it cannot start them again. So a forked child starts a
new interpreter, and sends it each call over a socket of the calling thread's own. That process ends
when the child does.
"""

import contextlib
import functools
import os
import pickle
import socket
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable
from typing import Any

from pyshard.stores.network.failures import HopelessError, RequestError
from pyshard.threads import process_lock

_lock = process_lock()


class _Relay:
    def __init__(self) -> None:
        self.door, theirs = socket.socketpair()
        self.idle: deque[socket.socket] = deque()
        program = (
            f"import sys; sys.path[:] = sys.argv[1:]; import {__name__} as relay; relay.serve()"
        )
        with theirs:  # in a session of its own, since Ctrl-C is for its parent to handle
            command = [sys.executable, "-c", program, *map(str, sys.path)]
            self.process = subprocess.Popen(command, stdin=theirs.fileno(), start_new_session=True)

    def line(self) -> socket.socket:
        with contextlib.suppress(IndexError):
            return self.idle.pop()
        ours, theirs = socket.socketpair()
        with theirs:
            socket.send_fds(self.door, [b"."], [theirs.fileno()])
        return ours


_relays: dict[int, _Relay] = {}  # by the process that each serves


def _own_relay() -> _Relay:
    with _lock:
        relay = _relays.get(os.getpid())
        if relay is None or relay.process.poll() is not None:
            relay = _relays[os.getpid()] = _Relay()
        return relay


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, memoryview) or type(value).__module__ == "_cffi_backend":
            return bytes, (bytes(value),)
        return NotImplemented


def _send(line: socket.socket, value: Any) -> None:
    with line.makefile("wb") as file:
        _Pickler(file).dump(value)


def _receive(line: socket.socket) -> Any:
    with line.makefile("rb") as file:
        return pickle.load(file)


def call(function: Callable[..., Any], store: Any, *arguments: Any) -> Any:
    try:
        pickled = pickle.dumps(store)
    except Exception:
        raise HopelessError(
            "after a fork, obstore works only for a store that can be pickled; start workers with "
            "'spawn'"
        ) from None
    try:
        relay = _own_relay()
        with contextlib.ExitStack() as unless_answered:
            line = unless_answered.enter_context(relay.line())
            _send(line, (function, pickled, arguments))
            value, error = _receive(line)
            unless_answered.pop_all()
    except (OSError, EOFError, pickle.UnpicklingError):
        raise RequestError("the process that makes obstore's requests has ended") from None
    relay.idle.append(line)
    if error:
        raise error
    return value


_stores = functools.lru_cache(64)(pickle.loads)


def _answer(line: socket.socket) -> None:
    with line, contextlib.suppress(OSError, EOFError):
        while True:
            function, pickled, arguments = _receive(line)
            answer: tuple[Any, Exception | None]
            try:
                answer = function(_stores(pickled), *arguments), None
            except Exception as error:
                answer = None, error
            _send(line, answer)


def serve() -> None:
    door = socket.socket(fileno=0)
    while descriptors := socket.recv_fds(door, 1, 1)[1]:
        line = socket.socket(fileno=descriptors[0])
        threading.Thread(target=_answer, args=(line,), daemon=True).start()
    os._exit(0)
