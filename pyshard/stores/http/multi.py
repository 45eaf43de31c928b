"""The one thread that moves all HTTP requests of the process, on libcurl's multi interface."""

from __future__ import annotations

import _thread
import contextlib
import math
import os
import sys
import time
from collections import Counter, deque

from pyshard._native import system
from pyshard.stores.http import buffers
from pyshard.stores.http.transfers import (
    IDLE_SECONDS,
    Handle,
    Route,
    Transfer,
    Trust,
    UntrustedError,
)
from pyshard.stores.network.failures import HopelessError, RequestError
from pyshard.threads import process_lock

MAX_SOCKETS = 1024
SWEEP_SECONDS = 0.25  # between looks for silent transfers, unless a timeout is very short

# Held within libcurl, so that a fork does not copy one of OpenSSL's locks while it is taken.
_lock = process_lock()


def most_sockets() -> int:
    """Most of the files that the process may open are left to the rest of it."""
    allowed = system.open_file_limit()
    return MAX_SOCKETS if allowed < 0 else max(min(allowed * 3 // 8, MAX_SOCKETS), 1)


def _trusting(route: Route, is_in_folder: bool) -> Route:
    """With a file or a folder of authorities. Given both, libcurl would parse the whole file again
    for each connection, so the folder has its turn when the file has failed."""
    if not (route.trust and all(route.trust)):
        return route
    file, folder = route.trust
    return route._replace(trust=Trust(None, folder) if is_in_folder else Trust(file, None))


class Multi:
    """Any thread may `add` and `cancel`. All else is for the one that turns it."""

    def __init__(self) -> None:
        import pycurl

        self._curl, self.thread = pycurl, 0
        self._inbox: deque[Transfer] = deque()
        self._waiting: dict[str, deque[Transfer]] = {}  # for a socket, by host
        self._running: dict[object, Handle] = {}  # by its easy handle
        self._counts: Counter[str] = Counter()  # of those, by host
        self._spare: list[Handle] = []
        self._sockets: dict[int, int] = {}
        self._in_folder: set[Route] = set()  # whose authority is not in their file
        self._is_asleep, self._has_cancelled = True, False
        self._due = self._sweep_due = math.inf
        self._poller = system.Poller()
        self._open()

    def _open(self) -> None:
        self._multi, self._most = self._curl.CurlMulti(), 0
        self._multi.setopt(self._curl.M_SOCKETFUNCTION, self._watch)
        self._multi.setopt(self._curl.M_TIMERFUNCTION, self._set_timer)

    def add(self, transfer: Transfer) -> None:
        self._inbox.append(transfer)
        if self._is_asleep:
            self._is_asleep = False
            self._poller.wake()

    def cancel(self, transfer: Transfer) -> None:
        if not transfer.is_over:
            transfer.is_cancelled = self._has_cancelled = True
            self._poller.wake()

    def _watch(self, what: int, descriptor: int, *_: object) -> None:
        curl = self._curl
        if what == curl.POLL_REMOVE:
            self._poller.forget(descriptor)
        else:
            self._poller.watch(descriptor, bool(what & curl.POLL_IN), bool(what & curl.POLL_OUT))

    def _set_timer(self, milliseconds: int) -> None:
        self._due = math.inf if milliseconds < 0 else time.monotonic() + milliseconds / 1000

    def serve(self) -> None:
        """Its frame keeps the handles from ever being closed in a forked child, or at exit."""
        self.thread = _thread.get_ident()
        while True:
            events = self.sleep()
            with _lock:
                self.turn(events)

    def sleep(self) -> list[int] | None:
        """Returns the sockets that are ready, or None after a long time with nothing to do."""
        seconds = 0 if self._inbox else min(self._due, self._sweep_due) - time.monotonic()
        events = self._poller.wait(max(min(seconds, IDLE_SECONDS), 0))
        self._is_asleep = False
        is_idle = events is None and seconds >= IDLE_SECONDS and not self._running
        return None if is_idle else events or []

    def turn(self, events: list[int] | None) -> None:
        try:
            if events is None:
                self._start_anew()
            self._turn(events or [])
        except Exception as error:  # such as a lack of memory. Nobody may be left waiting.
            cause = f"libcurl failed ({type(error).__name__})"
            for handle in self._running.values():
                self._deliver(handle.transfer, RequestError(cause))
            self._running.clear()
            self._start_anew()
        self._is_asleep = True  # ahead of the last look at the inbox

    def _start_anew(self) -> None:
        """Closes the connections, and frees what it has kept."""
        buffers.release()
        if self._most:
            self._multi.close()
            self._spare.clear()
            self._counts.clear()
            self._in_folder.clear()
            self._open()

    def _turn(self, events: list[int]) -> None:
        curl, act = self._curl, self._multi.socket_action
        for descriptor in events:
            if act(descriptor, 0)[1] < len(self._running):
                self._collect()
        if self._has_cancelled or time.monotonic() >= self._sweep_due:
            self._sweep()
        self._admit()
        if time.monotonic() >= self._due:
            self._due = math.inf
            act(curl.SOCKET_TIMEOUT, 0)
            self._collect()
            self._admit()

    def _admit(self) -> None:
        while self._inbox:
            transfer = self._inbox.popleft()
            self._waiting.setdefault(transfer.request.route.host, deque()).append(transfer)
        if self._waiting and self._most != (most := most_sockets()):
            self._most = most
            self._multi.setopt(self._curl.M_MAXCONNECTS, most)
            self._multi.setopt(self._curl.M_MAX_TOTAL_CONNECTIONS, most)
        # A server that hangs leaves some sockets to the others.
        share = self._most - self._most // 4
        for host in sorted(self._waiting, key=self._counts.__getitem__):
            waiting = self._waiting[host]
            while waiting and len(self._running) < self._most and self._counts[host] < share:
                if (transfer := waiting.popleft()).is_unwanted:
                    self._deliver(transfer, HopelessError("it was cancelled"))
                else:
                    self._begin(transfer)
            if not waiting:
                del self._waiting[host]

    def _begin(self, transfer: Transfer) -> None:
        route = transfer.request.route
        try:
            handle = self._spare.pop() if self._spare else Handle(self._sockets)
            handle.begin(transfer, _trusting(route, route in self._in_folder))
            self._multi.add_handle(handle.easy)
        except Exception as error:
            cause = f"libcurl cannot make the request ({type(error).__name__})"
            return self._deliver(transfer, HopelessError(cause))
        self._running[handle.easy] = handle
        self._counts[route.host] += 1
        self._sweep_soon(transfer, time.monotonic())

    def _sweep_soon(self, transfer: Transfer, now: float) -> None:
        self._sweep_due = min(
            self._sweep_due, now + min(transfer.request.timeout / 4, SWEEP_SECONDS)
        )

    def _sweep(self) -> None:
        self._has_cancelled, self._sweep_due, now = False, math.inf, time.monotonic()
        for handle in list(self._running.values()):
            if handle.transfer.is_unwanted or handle.is_silent(now):
                self._end(handle, self._curl.E_OPERATION_TIMEDOUT)
            else:
                self._sweep_soon(handle.transfer, now)

    def _collect(self) -> None:
        _, succeeded, failed = self._multi.info_read()
        for easy in succeeded:
            self._end(self._running[easy], 0)
        for easy, code, words in failed:
            self._end(self._running[easy], code, words)

    def _end(self, handle: Handle, code: int, words: str = "") -> None:
        self._multi.remove_handle(handle.easy)
        transfer = handle.end(code, words)
        del self._running[handle.easy]
        self._spare.append(handle)
        route = transfer.request.route
        self._counts[route.host] -= 1
        if isinstance(transfer.error, UntrustedError) and handle.route != route:
            if handle.route == _trusting(route, False):
                self._in_folder.add(route)
                return self._inbox.append(transfer)
            self._in_folder.discard(route)
        self._deliver(transfer, transfer.error)

    def _deliver(self, transfer: Transfer, error: Exception | None) -> None:
        transfer.error, transfer.is_over = error, True
        transfer.done()

    def close(self) -> None:
        self._multi.close()
        self._poller.close()

    def abandon(self) -> None:
        """In a forked child. Closing a copy of a socket tells the server nothing, whereas libcurl
        would say goodbye on the parent's TLS connections."""
        for descriptor, inode in self._sockets.items():
            with contextlib.suppress(OSError):
                if inode and os.fstat(descriptor).st_ino == inode:  # or it is another file by now
                    os.close(descriptor)
        self._poller.close()


_shared: list[Multi] = []


def shared() -> Multi | None:
    """None where its thread cannot serve this one: at exit, or in a finalizer that it runs."""
    if sys.is_finalizing():
        return None
    if not _shared:
        with _lock:
            if not _shared:
                made = Multi()
                try:
                    _thread.start_new_thread(made.serve, ())
                except RuntimeError:
                    made.close()
                    return None
                _shared.append(made)
    return None if _shared[0].thread == _thread.get_ident() else _shared[0]


def run_here(transfer: Transfer) -> None:
    with contextlib.closing(Multi()) as own:
        own.add(transfer)
        while not transfer.is_over:
            own.turn(own.sleep())


def _abandon() -> None:
    if _shared:
        _shared.pop().abandon()


system.at_fork(after_in_child=_abandon)
