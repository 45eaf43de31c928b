"""Small remote reads that are awaited together share requests, but not their fate."""

import asyncio
import threading

import numpy as np
import pytest
from faulty_proxy import Proxy, Reply
from http_server import serve

import pyshard
from pyshard.engine import passes

DATA = np.arange(1, 64 * 64 + 1, dtype="i4").reshape(64, 64)
CORNERS = [(y, x) for y in range(0, 32, 8) for x in range(0, 32, 8)]


def gathered(array, keys):
    async def main():
        return await asyncio.gather(*map(array.read_async, keys), return_exceptions=True)

    return asyncio.run(asyncio.wait_for(main(), 60))


@pytest.fixture
def proxy(path):
    pyshard.create_array(path, data=DATA, chunks=(8, 8), shards=None)
    with serve(path) as server, Proxy(server.url) as running:
        yield running


def test_they_share_requests_and_give_numpys_values(path):
    pyshard.create_array(path, data=DATA, chunks=(8, 8), shards=(64, 64))
    keys = [*CORNERS, ..., np.s_[::-3, None, 7:50], np.s_[:0], np.int64(5), -1, np.s_[3:9]]
    with serve(path) as server:
        array = pyshard.open_array(server.url, cache=0)
        array[0, 0]
        server.log.clear()
        for key, found in zip(keys, gathered(array, keys), strict=True):
            assert type(found) is type(DATA[key]) and np.array_equal(found, DATA[key])
        assert len(server.log) == 1
        assert gathered(array, CORNERS * 20) == [DATA[each] for each in CORNERS] * 20


def test_each_keeps_its_own_error(path, proxy):
    (path / "c/0/1").write_bytes(b"torn")
    proxy.hook = lambda request: request.path == "/c/0/2" and Reply(403)
    first, torn, refused, *rest, outside = gathered(pyshard.open_array(proxy.url), [*CORNERS, 64])
    assert isinstance(torn, pyshard.CorruptDataError) and "c/0/1" in str(torn)
    assert isinstance(refused, pyshard.StoreError) and "c/0/2" in str(refused)
    assert isinstance(outside, IndexError)
    assert [first, *rest] == [DATA[each] for each in CORNERS[:1] + CORNERS[3:]]


@pytest.mark.parametrize("is_cancelled", [False, True])
def test_one_that_hangs_or_is_cancelled_holds_up_no_other(proxy, monkeypatch, is_cancelled):
    monkeypatch.setattr(passes, "PATIENCE_SECONDS", 60 if is_cancelled else 0.05)
    array, arrived, ended = pyshard.open_array(proxy.url), threading.Event(), threading.Event()

    def hang(request):
        if request.path == "/c/0/0":
            arrived.set()
            ended.wait(60)

    proxy.hook = hang

    async def main():
        first, *rest = (asyncio.create_task(array.read_async(each)) for each in CORNERS)
        assert await asyncio.to_thread(arrived.wait, 60)
        if is_cancelled:
            first.cancel()
        found = await asyncio.wait_for(asyncio.gather(*rest), 20)
        assert found == [DATA[each] for each in CORNERS[1:]]
        assert first.cancelled() if is_cancelled else not first.done()
        ended.set()
        assert is_cancelled or await first == 1

    try:
        asyncio.run(main())
    finally:
        ended.set()
    assert not is_cancelled or [each.path for each in proxy.log].count("/c/0/0") == 1


def test_they_keep_their_handles_shape(path, proxy):
    array = pyshard.open_array(proxy.url)
    pyshard.open_array(path, "r+").append(-DATA[:8])
    for _ in range(2):
        assert gathered(array, [(-1, 0), (-1, 1)]) == DATA[-1, :2].tolist()
