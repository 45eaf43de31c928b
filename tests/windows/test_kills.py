"""Kills of a job, in new processes. Most other such tests need a fork."""

import itertools
import multiprocessing
import os

import failures
import numpy as np
from systems import KILLED, SIGKILL

import pyshard

OLD, NEW = failures.noise(8, 8), failures.noise(8, 8, seed=1)


def replace(path, last_step=None):
    steps = itertools.count()

    def die():
        if next(steps) == last_step:
            os.kill(os.getpid(), SIGKILL)

    with failures.at_each_operation(die, looks=False):
        pyshard.create_array(path, data=NEW, chunks=(2, 2), shards=(4, 8), overwrite=True)


def test_a_killed_replacement_leaves_the_old_array_or_the_new_or_one_that_is_refused(path):
    for step in itertools.count():
        pyshard.create_array(path, data=OLD, chunks=(4, 4), shards=None, overwrite=True)
        assert len(failures.files_in(path)) == 5
        process = multiprocessing.get_context("spawn").Process(target=replace, args=(path, step))
        process.start()
        process.join(120)
        found = failures.read_or_none(path)
        if process.exitcode == 0:
            assert step > 3 and np.array_equal(found, NEW)
            return
        assert process.exitcode == KILLED
        assert found is None or np.array_equal(found, OLD) or np.array_equal(found, NEW)
