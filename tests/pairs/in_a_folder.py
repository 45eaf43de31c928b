"""in_a_folder.py FOLDER FIRST TRIALS: with pausing.c preloaded, stops FIRST at some of its system
calls. Each operation is then run beside it, or after its kill. Prints what went wrong."""

import contextlib
import multiprocessing
import os
import random
import shutil
import signal
import sys
import traceback
import warnings

import cffi
import operations

from pyshard.engine import claims

WAIT_SECONDS = 0.15  # after which the second operation is taken to wait for the first

ffi = cffi.FFI()
ffi.cdef("extern int calls_made, pause_at;")
preloaded = ffi.dlopen(None)


class Actor:
    def __init__(self, run, pause_at=0):
        self.pipe, theirs = multiprocessing.Pipe()
        self.id = os.fork()
        if not self.id:
            try:
                preloaded.calls_made, preloaded.pause_at = 0, pause_at
                result, preloaded.pause_at = run(), 0
                theirs.send((result, preloaded.calls_made))
            except BaseException:
                theirs.send(((None, traceback.format_exc()), 0))
            finally:
                os._exit(0)

    def await_pause(self):
        os.waitid(os.P_PID, self.id, os.WSTOPPED | os.WEXITED | os.WNOWAIT)

    def result(self):
        has_ended = self.pipe.poll(60)
        result, self.calls = self.pipe.recv() if has_ended else ((None, "it hangs"), 0)
        self.kill()
        assert result[0] is not None, result[1]
        return result

    def kill(self):
        os.kill(self.id, signal.SIGKILL)
        os.waitpid(self.id, 0)


@contextlib.contextmanager
def world(folder):
    shutil.copytree(f"{folder}/start", path := f"{folder}/now")
    try:
        yield path
    finally:
        shutil.rmtree(path)


def trial(path, first, second, step, kills):
    run_first, run_second = operations.attempt(first, path), operations.attempt(second, path)
    one = Actor(run_first, step)
    one.await_pause()
    if kills:
        one.kill()
        results = [(False, "killed"), Actor(run_second).result()]
    else:
        other = Actor(run_second)
        other.pipe.poll(WAIT_SECONDS)
        os.kill(one.id, signal.SIGCONT)
        results = [one.result(), other.result()]
        operations.check_progress(results)
        assert not (stale := operations.stale_copies(path)), f"the copies are stale: {stale}"
    operations.check(path, first, second, results)


def main(folder, name, trials):
    warnings.simplefilter("ignore")
    claims.PATIENCE_SECONDS = 0.001
    operations.prepare(f"{folder}/start")
    for each in operations.ALL.values():  # so that no import is among the steps
        with world(folder) as path:
            assert operations.attempt(each(10), path)()[0]
    first, rng = operations.ALL[name](10), random.Random(name)
    with world(folder) as path:
        alone = Actor(operations.attempt(first, path))
        operations.check(path, first, operations.compact(20), [alone.result(), (False, "")])
    assert alone.calls > 1, "the system calls are not seen"
    for other, second in operations.ALL.items():
        choices = [(step + 1, kills) for step in range(alone.calls) for kills in (False, True)]
        for step, kills in rng.sample(choices, min(int(trials), len(choices))):
            try:
                with world(folder) as path:
                    trial(path, first, second(20), step, kills)
            except Exception as error:
                print(f"{'killed' if kills else 'paused'} at {step}, with {other}: {error!r}")


if __name__ == "__main__":
    main(*sys.argv[1:])
