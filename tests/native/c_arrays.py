"""shard.h's arrays and streams, called directly, with none of pyshard's logic in between."""

import json
import os

import numpy as np
from pyshard._native._shard import ffi, lib


class CError(Exception):
    def __init__(self, error):
        super().__init__(ffi.string(error.message).decode(errors="replace"))
        self.status, self.errno = error.status, error.os_error


def call(function, *arguments):
    error = ffi.new("shard_error *")
    if status := function(*arguments, error):
        assert status == error.status
        raise CError(error)


def _lengths(values):
    return ffi.NULL if values is None else ffi.new("int64_t[]", list(values))


def _text(value):
    return ffi.NULL if value is None else ffi.new("char[]", os.fsencode(value))


class CArray:
    def __init__(self, handle):
        self.handle = handle = ffi.gc(handle, lib.shard_array_close)
        self.stats = ffi.new("shard_stats *")
        self.ndim = lib.shard_array_ndim(handle)
        self.dtype = np.dtype(ffi.string(lib.shard_array_data_type(handle)).decode())
        self.fill = ffi.buffer(lib.shard_array_fill(handle), lib.shard_array_item_size(handle))[:]
        self.chunks = tuple(lib.shard_array_chunks(handle)[0 : self.ndim])
        shards = lib.shard_array_shards(handle)
        self.shards = tuple(shards[0 : self.ndim]) if shards else None

    @classmethod
    def open(cls, path, mode=lib.SHARD_READ_WRITE):
        made = ffi.new("shard_array **")
        call(lib.shard_array_open, os.fsencode(path), mode, made)
        return cls(made[0])

    @classmethod
    def create(cls, path, shape, chunks, shards=None, dtype="uint16", **more):
        names = [_text(name) for name in more.get("names", ())]
        fields = {
            "ndim": len(shape),
            "shape": _lengths(shape),
            "chunks": _lengths(chunks),
            "shards": _lengths(shards),
            "data_type": _text(dtype),
            "fill": ffi.from_buffer(more["fill"].tobytes()) if "fill" in more else ffi.NULL,
            "codecs": ffi.new("shard_codec[]", more.get("codecs", [])),
            "codec_count": len(more.get("codecs", [])),
            "dimension_names": ffi.new("char *[]", names) if names else ffi.NULL,
            "attributes": _text(more.get("attributes")),
        }
        spec, made = ffi.new("shard_array_spec *", fields), ffi.new("shard_array **")
        call(lib.shard_array_create, os.fsencode(path), spec, ffi.NULL, made)
        return cls(made[0])

    @property
    def shape(self):
        lengths = ffi.new("int64_t[]", self.ndim)
        lib.shard_array_shape(self.handle, lengths)
        return tuple(lengths)

    @property
    def attrs(self):
        text = ffi.new("char **")
        call(lib.shard_array_attributes, self.handle, text)
        return json.loads(ffi.string(ffi.gc(text[0], lib.shard_free)))

    def _move(self, function, start, values):
        data = ffi.from_buffer(values.reshape(-1).view("u1"))
        box = _lengths(start), _lengths(values.shape)
        options = ffi.new("shard_options *", {"stats": self.stats})
        call(function, self.handle, *box, data, len(data), options)

    def read(self, start=None, count=None):
        values = np.empty(self.shape if count is None else count, self.dtype)
        self._move(lib.shard_array_read, start, values)
        return values

    def write(self, start, values):
        self._move(lib.shard_array_write, start, np.array(values, self.dtype, order="C"))


class CStream:
    def __init__(self, array, start=lib.SHARD_AT_END, stats=ffi.NULL):
        made, options = ffi.new("shard_stream **"), ffi.new("shard_options *", {"stats": stats})
        call(lib.shard_stream_open, array.handle, start, options, made)
        self.array, self.handle = array, made[0]

    def write(self, frames):
        data = np.asarray(frames, self.array.dtype).tobytes()
        call(lib.shard_stream_write, self.handle, data, len(data))

    def flush(self):
        call(lib.shard_stream_flush, self.handle)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        call(lib.shard_stream_close, self.handle)
