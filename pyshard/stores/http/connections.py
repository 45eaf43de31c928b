"""How a request reaches a server, and how its sender waits for the reply, or does not."""

from __future__ import annotations

import functools
import os
import queue
import ssl
import threading
from base64 import b64encode
from collections.abc import Callable
from typing import TypeVar
from urllib.parse import SplitResult, unquote
from urllib.request import getproxies, proxy_bypass

from pyshard import errands, threads
from pyshard._native import system
from pyshard.stores.http import multi
from pyshard.stores.http.transfers import Request, Response, Route, Transfer, Trust
from pyshard.stores.network.failures import RequestError
from pyshard.stores.redaction import split_url

T = TypeVar("T")

Verify = str | os.PathLike[str] | bool | None


def basic_authorization(url: SplitResult) -> str:
    user = unquote(f"{url.username}:{url.password or ''}").encode()
    return f"Basic {b64encode(user).decode()}"


def _host_of(url: SplitResult) -> str:
    host = url.netloc.rpartition("@")[2]
    return host if host.isascii() else host.encode("idna").decode()


def _trust(verify: Verify) -> Trust | None:
    """By default Python's authorities: libcurl's are where the machine that built it had them."""
    if verify is False:
        return None
    if verify is None or verify is True:
        file, folder = ssl.get_default_verify_paths()[:2]
        return Trust(file, folder if system.TAKES_FOLDERS_OF_AUTHORITIES else None)
    if not os.path.isdir(path := os.path.abspath(verify)):
        return Trust(path, None)
    if not system.TAKES_FOLDERS_OF_AUTHORITIES:
        raise ValueError("on Windows, verify can name a file of authorities, but not a folder")
    return Trust(None, path)


def route_to(url: SplitResult, verify: Verify = None, proxy: str | None = None) -> Route:
    """`verify` is a file or a folder of certificate authorities, or False to take any."""
    if url.scheme not in ("http", "https") or not url.hostname or url.port == 0:
        raise ValueError("it is no http or https address")
    host, proxies, is_secure = _host_of(url), getproxies(), url.scheme == "https"
    proxy = proxy or proxies.get(url.scheme) or proxies.get("all")
    address = login = ""
    if proxy and not proxy_bypass(host):
        via = split_url(proxy if "://" in proxy else f"http://{proxy}")
        address = _host_of(via) + ("" if via.port else ":443" if is_secure else ":80")
        login = basic_authorization(via) if via.username else ""
    return Route(is_secure, host, address, login, _trust(verify) if is_secure else None)


class _AtHand(threading.local):
    transfer: Transfer | None = None


_at_hand = _AtHand()


def _subject(request: Request) -> tuple[object, ...]:
    """All but what a signature changes."""
    asked = request.headers.get
    return *request[:3], request.limit, asked("range"), asked("if-match")


def exchange(request: Request) -> Response:
    """Sends it at most once. RequestError if no reply comes."""
    transfer = _at_hand.transfer
    if transfer and _subject(transfer.request) == _subject(request):
        _at_hand.transfer = None
    else:
        transfer = _awaited(request)
    if transfer.is_unwanted:
        raise errands.Stopped
    if transfer.error:
        raise transfer.error
    assert transfer.response
    return transfer.response


def _awaited(request: Request) -> Transfer:
    ended: queue.SimpleQueue[None] = queue.SimpleQueue()
    transfer = Transfer(request, functools.partial(ended.put, None))
    if (mover := multi.shared()) is None:
        multi.run_here(transfer)
        return transfer
    try:
        mover.add(transfer)
        threads.wait(ended)
    finally:
        mover.cancel(transfer)
    return transfer


class SentAhead:
    """A GET that no thread waits for. It is an `executor.Ahead`."""

    def __init__(self, mover: multi.Multi, transfer: Transfer) -> None:
        self._mover, self._transfer = mover, transfer

    @property
    def is_enough(self) -> bool:
        response, asked = self._transfer.response, self._transfer.request.headers.get("range")
        if response is None or response.failure or "content-encoding" in response.headers:
            return False
        if response.status != 206 or not isinstance(asked, str) or "," in asked:
            return response.status in (200, 206, 404, 412)
        # A server may send less than it was asked for, or not say of how many bytes.
        size = response.headers.get("content-range", "").partition("/")[2][:18]
        first, _, last = asked.removeprefix("bytes=").partition("-")
        wanted = slice(int(first), int(last) + 1) if first else slice(-int(last), None)
        return size.isdecimal() and len(response.body) == len(range(int(size))[wanted])

    def cancel(self) -> None:
        self._mover.cancel(self._transfer)

    def lend(self, function: Callable[[], T]) -> T:
        earlier, _at_hand.transfer = _at_hand.transfer, self._transfer
        try:
            return function()
        finally:
            _at_hand.transfer = earlier


def send_ahead(request: Request, done: Callable[[], object]) -> SentAhead | None:
    """None if it cannot be sent so. The call that it is for will then say why."""
    try:
        transfer = Transfer(request, done)
    except RequestError:
        return None
    if (mover := multi.shared()) is None:
        return None
    mover.add(transfer)
    return SentAhead(mover, transfer)
