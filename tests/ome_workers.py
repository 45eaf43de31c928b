"""What the OME tests run in other processes. Apart from the tests, it is quick to import."""

import itertools
import os
import sys

import numpy as np
from systems import SIGKILL

from pyshard import ome
from pyshard._native import system
from pyshard.cli import main
from pyshard.engine import node_documents
from pyshard.ome import many_pyramids
from pyshard.stores.local import LocalBackend


class Doubled:
    """A lazy view, of which nobody can tell what it reads."""

    def __init__(self, array):
        self.shape, self.dtype, self._array = array.shape, array.dtype, array

    def __getitem__(self, key):
        return self._array[key] * 2


def add_to_plate(path, worker, barrier):
    plate = ome.open(path, "r+")
    barrier.wait(60)
    for column in range(1, 5):
        for well in (f"A/{column}", f"{'BCDE'[worker]}/{column}"):
            plate.create_well(well).write_image(str(worker), np.full((4, 4), worker))
    ome.open(path / "A/1/image", "r+").write_labels(str(worker), np.full((4, 4), worker))


def describe_labels(path, worker):
    image = ome.open(path, "r+")
    for number in range(5):
        colors = {5 * worker + number + 1: (worker, number, 0)}
        image.labels["ids"].update(colors=colors, properties={number: {str(worker): number}})
        image.update(scale={"zyx"[worker]: number + 1})


def overwrite_and_die(path, version, steps):
    """Doubles an image in place, and is killed ahead of one of the changes to its folder."""
    counter = itertools.count()

    def counted(function):
        def call(*arguments):
            if next(counter) == steps:
                os.kill(os.getpid(), SIGKILL)
            return function(*arguments)

        return call

    system.rename = counted(system.rename)
    for name in ("replace", "update", "delete"):
        setattr(LocalBackend, name, counted(getattr(LocalBackend, name)))
    ome.write_image(
        path, Doubled(ome.open(path).levels[0]), levels=2, version=version, overwrite=True
    )


def run_and_die(updates, command):
    update, counter = node_documents.update_bytes, itertools.count()

    def counted(*arguments):
        if next(counter) == updates:
            os.kill(os.getpid(), SIGKILL)
        return update(*arguments)

    node_documents.update_bytes, many_pyramids.NOTE_EVERY_SECONDS = counted, 0
    sys.exit(main(command))
