"""Random sequences of changes, any of which may fail at any step, against a NumPy model."""

import contextlib
import warnings

import numpy as np
import pytest
import zarr
from failures import failing, read_or_none
from zarr.core.buffer import cpu

import pyshard
from pyshard.engine.settings import Settings
from pyshard.nodes import transaction
from pyshard.stores import resolve

FOREIGN = ["thesis.tex", "raw/2024", "a/notes.txt", "a/c/README", "a/old/7", "b/.git/HEAD"]


class World:
    """A group with the arrays "a" and "b". The model has None for one that does not open."""

    def __init__(self, rng, store, zarr_format):
        self.rng, self.store, self.zarr_format = rng, resolve(store), zarr_format
        pyshard.create_group(store, zarr_format=zarr_format)
        self.model = dict.fromkeys("ab")
        for name in self.model:
            self.model[name] = self.create(name)[0]()
        for key in FOREIGN:
            self.store.replace(key, key.encode())

    def values(self, shape, dtype):
        return self.rng.integers(1, 100, shape).astype(dtype)

    def array(self, name):
        return pyshard.open_array(self.store, "r+", path=name, threads=1)

    # Each gives the action, which returns the new values, and what else a failure may leave.

    def create(self, name):
        data = self.values(self.rng.integers(1, 9, 2), self.rng.choice(["u1", "i4", "f4"]))
        shards = (4, 6) if self.zarr_format == 3 and self.rng.random() < 0.7 else None
        options = dict(chunks=(2, 3), shards=shards, zarr_format=self.zarr_format, overwrite=True)
        with_data = self.rng.random() < 0.8
        new = data if with_data else np.zeros_like(data)

        def action():
            given = dict(data=data) if with_data else dict(shape=data.shape, dtype=data.dtype)
            pyshard.create_array(self.store, path=name, **given, **options)
            return new

        return action, [new, None]

    def write(self, name):
        new = self.model[name].copy()
        key = tuple(slice(*sorted(self.rng.integers(0, n + 1, 2))) for n in new.shape)
        new[key] = self.values(new[key].shape, new.dtype)

        def action():
            self.array(name)[key] = new[key]
            return new

        return action, [new]

    def append(self, name):
        old, axis = self.model[name], self.rng.integers(2)
        shape = np.where(np.arange(2) == axis, self.rng.integers(1, 6), old.shape)
        rows = self.values(shape, old.dtype)
        new = np.concatenate([old, rows], axis)

        def action():
            assert self.array(name).append(rows, axis) == new.shape
            return new

        return action, [new]

    def resize(self, name):
        old = self.model[name]
        new = np.zeros(self.rng.integers(1, 12, 2), old.dtype)
        kept = tuple(map(slice, np.minimum(old.shape, new.shape)))
        new[kept] = old[kept]

        def action():
            self.array(name).resize(new.shape)
            return new

        return action, [new]

    def delete(self, name):
        return lambda: transaction.delete(self.store.child(name), Settings(writable=True)), [None]

    def convert(self, name):
        other = "b" if name == "a" else "a"
        options = dict(chunks=(3, 2), shards=(6, 4), overwrite=True, threads=1, progress=False)

        def action():
            pyshard.convert(self.store.child(other), self.store.child(name), **options)
            return self.model[other]

        return action, [self.model[other], None]

    def step(self):
        name = self.rng.choice(["a", "b"])
        choices = ["create", "delete"]
        if self.model[name] is not None:
            choices += ["write", "append", "resize"] * 2
        if self.model["b" if name == "a" else "a"] is not None:
            choices.append("convert")
        kind = self.rng.choice(choices)
        action, outcomes = getattr(self, kind)(name)
        old, was_node = self.model[name], self.is_node(name)
        fault = failing(self.rng.integers(0, 60), for_good=self.rng.random() < 0.5)
        try:
            with fault if self.rng.random() < 0.6 else contextlib.nullcontext():
                self.model[name] = action()
        except pyshard.ExistsError:  # a folder with only the user's files is never taken
            assert not was_node
        except pyshard.StoreError as error:
            assert "injected" in str(error)
            now = self.model[name] = read_or_none(self.store, path=name)
            if kind == "write":
                assert ((now == old) | (now == outcomes[0])).all()
            else:
                assert any(is_same(now, each) for each in [old, *outcomes]), kind

    def is_node(self, name):
        return any(self.store.version(f"{name}/{key}") for key in ("zarr.json", ".zarray"))

    def revive(self):
        """Moves the user's files aside, to make an array where one was deleted."""
        for name in self.model:
            if not self.is_node(name):
                own = [key for key in FOREIGN if key.startswith(name)]
                left = {key for key, _ in self.store.child(name).walk()}  # convert copies them
                assert left <= {key.partition("/")[2] for key in FOREIGN}
                self.store.child(name).delete(list(self.store.child(name).tree()))
                self.model[name] = self.create(name)[0]()
                for key in own:
                    self.store.replace(key, key.encode())

    def check(self):
        files = {key: bytes(self.store.get(key).data) for key in self.store.keys()}  # noqa: SIM118
        assert [files.get(key) for key in FOREIGN] == [key.encode() for key in FOREIGN]
        theirs = {key: cpu.Buffer.from_bytes(data) for key, data in files.items()}
        for name, expected in self.model.items():
            assert is_same(read_or_none(self.store, path=name), expected)
            try:
                with warnings.catch_warnings(action="ignore"):
                    found = zarr.open_array(theirs, path=name, mode="r")[...]
            except (ValueError, TypeError, FileNotFoundError):
                found = None
            assert is_same(found, expected)


def is_same(a, b):
    return a is b or (
        a is not None and b is not None and a.dtype == b.dtype and np.array_equal(a, b)
    )


@pytest.mark.parametrize("seed", range(12))
def test_no_sequence_of_changes_and_failures_loses_data(path, seed):
    store = pyshard.MemoryStore() if seed % 2 else path
    world = World(np.random.default_rng(seed), store, 2 if seed % 3 == 0 else 3)
    for _ in range(80):
        world.step()
        world.check()
        if world.rng.random() < 0.5:
            world.revive()
