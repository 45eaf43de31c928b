"""Every operation against every other. The first is paused, stalled or killed at an operation of
the store, so no new way to write can escape. PYSHARD_PAIR_TRIALS says at how many of them."""

import hashlib
import itertools
import os
import random
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import operations
import pytest
from conftest import IS_THOROUGH

import pyshard
from pyshard.engine import claims
from pyshard.stores import ANY, Blob, ConflictError, Version

HERE = Path(__file__).parent
TRIALS = int(os.environ.get("PYSHARD_PAIR_TRIALS", 3 if IS_THOROUGH else 1))
MOST_POLLS = 60  # requests after which the second operation is taken to wait for the first

pytestmark = [
    pytest.mark.parametrize("name", operations.ALL),
    pytest.mark.filterwarnings("ignore:.*left out"),
]


@pytest.fixture(scope="module")
def pausing(tmp_path_factory):
    library = tmp_path_factory.mktemp("preload") / "pausing.so"
    subprocess.run(["cc", "-shared", "-fPIC", HERE / "pausing.c", "-o", library], check=True)
    return library


@pytest.mark.skipif(sys.platform != "linux", reason="it preloads a library")
def test_in_a_folder(name, pausing, tmp_path):
    command = [sys.executable, HERE / "in_a_folder.py", tmp_path, name, str(TRIALS)]
    environment = os.environ | {"LD_PRELOAD": str(pausing)}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, ""), done.stdout + done.stderr


class Bucket:
    """As on S3, a condition sees only a digest of the bytes."""

    def __init__(self, objects=()):
        self.objects, self.lock = dict(objects), threading.Lock()
        self.now, self.writes = 0, itertools.count()


class Client(pyshard.Store):
    """It calls `before` ahead of each request."""

    name, deletes_conditionally = "bucket", True

    def __init__(self, bucket, before=lambda key: None):
        self.bucket, self.before = bucket, before

    def get(self, key, span, expect, limit):
        self.before(key)
        if (found := self.bucket.objects.get(key)) is None:
            return None
        data, version = found
        return Blob(data, 0, len(data), version._replace(age=self.bucket.now - version.modified))

    def put(self, key, data, expect):
        self.before(key)
        bucket = self.bucket
        with bucket.lock:
            _, now = bucket.objects.get(key, (None, None))
            if expect is not ANY and (now and now.identity) != (expect and expect.identity):
                raise ConflictError(key)
            if data is None:
                bucket.objects.pop(key, None)
                return None
            mark = f"{id(bucket)} {next(bucket.writes)}"
            version = Version(hashlib.sha256(data).digest(), modified=bucket.now, history=(mark,))
            bucket.objects[key] = bytes(data), version
            return version

    def walk(self, prefix):
        self.before(prefix)
        found = sorted(self.bucket.objects.copy().items())
        return ((k[len(prefix) :], len(data)) for k, (data, _) in found if k.startswith(prefix))


def requests_of(operation, start):
    requests, client = [], Client(Bucket(start.objects))
    run = operations.attempt(operation, client)
    client.before = requests.append
    assert run()[0]
    return len(requests)


def trial(start, first, second, step, fate):
    bucket = Bucket(start.objects)
    one, other = Client(bucket), Client(bucket)
    run_first, run_second = operations.attempt(first, one), operations.attempt(second, other)
    steps, polls = itertools.count(), itertools.count()
    is_paused, may_go_on, has_had_its_turn = threading.Event(), threading.Event(), threading.Event()

    def pause(key):
        if next(steps) >= step:
            is_paused.set()
            if fate == "killed":
                raise pyshard.StoreError("killed")
            assert may_go_on.wait(60)

    def notice_waiting(key):
        if key.endswith("-claim") and next(polls) > MOST_POLLS:
            has_had_its_turn.set()

    one.before, other.before = pause, notice_waiting
    with ThreadPoolExecutor(2) as pool:
        running = [pool.submit(run_first)]
        running[0].add_done_callback(lambda _: is_paused.set())
        try:
            assert is_paused.wait(60)
            if fate == "killed":
                running[0].exception(60)
            bucket.now += 100 * (fate == "stalled")
            running.append(pool.submit(run_second))
            running[1].add_done_callback(lambda _: has_had_its_turn.set())
            assert has_had_its_turn.wait(60)
        finally:
            may_go_on.set()
        results = [each.result(60) for each in running]
    if fate == "paused":
        operations.check_progress(results)
        assert not (stale := operations.stale_copies(Client(bucket))), f"stale copies: {stale}"
    operations.check(Client(bucket), first, second, results)


def test_on_a_bucket(name, monkeypatch):
    monkeypatch.setattr(claims, "PATIENCE_SECONDS", 0.001)
    monkeypatch.setattr(claims, "LONGEST_PAUSE_SECONDS", 0.0001)
    operations.prepare(Client(start := Bucket()))
    first, rng, faults = operations.ALL[name](10), random.Random(name), []
    steps = range(requests_of(first, start))
    choices = list(itertools.product(steps, ("paused", "stalled", "killed")))
    for other, second in operations.ALL.items():
        for step, fate in rng.sample(choices, min(4 * TRIALS, len(choices))):
            try:
                trial(start, first, second(20), step, fate)
            except Exception as error:
                faults.append(f"{fate} at {step}, with {other}: {error!r}")
    assert not faults, "\n".join(faults)
