"""What the OME tests run in other processes. Apart from the tests, it is quick to import."""

import itertools
import os
import signal
import sys

import numpy as np

from pyshard import nodes, ome
from pyshard.cli import main
from pyshard.ome import many_pyramids


def add_to_plate(path, worker, barrier):
    plate = ome.open(path, "r+")
    barrier.wait(60)
    for column in range(1, 5):
        for well in (f"A/{column}", f"{'BCDE'[worker]}/{column}"):
            plate.create_well(well).write_image(str(worker), np.full((4, 4), worker))
    ome.open(path / "A/1/image", "r+").write_labels(str(worker), np.full((4, 4), worker))


def run_and_die(updates, command):
    update, counter = nodes.update_bytes, itertools.count()

    def counted(*arguments):
        if next(counter) == updates:
            os.kill(os.getpid(), signal.SIGKILL)
        return update(*arguments)

    nodes.update_bytes, many_pyramids.NOTE_EVERY_SECONDS = counted, 0
    sys.exit(main(command))
