"""Huge arrays that hold little, and a store that notes what it is asked for."""

import itertools

import numpy as np

import pyshard
from pyshard.stores import ANY, Blob, ConflictError, Version

LENGTH = 100_000
CORNERS = [(0, 0, 0), (50_000, 50_010, 31_000), (LENGTH - 20,) * 3]
KEYS = [tuple(slice(at, at + 20) for at in corner) for corner in CORNERS]
LAYOUTS = {
    "default": {},
    "small shards": {"chunks": 32, "shards": 64},
    "unsharded": {"chunks": 32, "shards": None},
}


def volume(store, **layout):
    array = pyshard.create_array(store, (LENGTH,) * 3, "u1", **layout)
    for key in KEYS:
        array[key] = 7
    return array


class Logged(pyshard.Store):
    """`log` has each request, and each key that a listing gives. `hook` precedes a request."""

    deletes_conditionally = True

    def __init__(self):
        self.objects, self.log, self.hook, self._writes = {}, [], None, itertools.count()

    def _note(self, *request):
        self.log.append(request)
        if hook := self.hook:
            self.hook = None
            self.hook = None if hook(*request) else hook  # a true result ends it

    def keys_of(self, *kinds):
        return {key for kind, key in self.log if kind in kinds and "c/" in key}

    def get(self, key, span, expect, limit):
        self._note("get", key)
        data, version = self.objects.get(key, (None, None))
        return version and Blob(data, 0, len(data), version)

    def put(self, key, data, expect):
        self._note("put", key)
        if expect is not ANY and self.objects.get(key, [None])[0] != (expect and expect.identity):
            raise ConflictError(key)
        self.objects.pop(key, None)
        if data is not None:
            history = (str(next(self._writes)),)
            self.objects[key] = bytes(data), Version(bytes(data), modified=1, history=history)

    def walk(self, prefix):
        self._note("list", prefix)
        found = [(k, len(data)) for k, (data, _) in self.objects.items() if k.startswith(prefix)]
        self._note("end of list", prefix)
        for key, size in found:
            self.log.append(("listed", key))
            yield key[len(prefix) :], size


def chunk_keys(array):
    """Those of all its chunks, stored or not."""
    edges = [np.cumsum([0, *lengths]).tolist() for lengths in array.read_chunk_sizes]
    return itertools.product(*(map(slice, each, each[1:]) for each in edges))


def as_set(keys):
    found = [tuple((each.start, each.stop) for each in key) for key in keys]
    assert len(found) == len(set(found))
    return set(found)
