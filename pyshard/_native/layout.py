"""How one stored object is encoded."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from pyshard._native import libraries
from pyshard._native._shard import ffi, lib
from pyshard._native.calls import call, keep_exception

MAX_CODECS: int = lib.SHARD_MAX_CODECS
MAX_DIMS: int = lib.SHARD_MAX_DIMS
MAX_INDEX_ENTRIES: int = lib.SHARD_MAX_INDEX_ENTRIES
MAX_NESTING: int = lib.SHARD_MAX_NESTING

_SHUFFLES = {
    "noshuffle": lib.SHARD_SHUFFLE_NONE,
    "shuffle": lib.SHARD_SHUFFLE_BYTE,
    "bitshuffle": lib.SHARD_SHUFFLE_BIT,
}


class CustomCodec(NamedTuple):
    """A codec in Python, which libshard's threads call."""

    name: str
    encode: Callable[[bytes], Any]
    decode: Callable[[bytes], Any]
    max_size: int


class CompiledCodec(NamedTuple):
    """A custom codec in C. `owner` keeps alive what `user` points to."""

    transform: Any
    user: Any
    max_size: int
    owner: Any


CodecSpec = CustomCodec | CompiledCodec | tuple[str, dict[str, Any]]


class LayoutSpec(NamedTuple):
    """A shard_layout_spec. A codec of libshard's is its name and checked configuration."""

    shape: tuple[int, ...]
    order: tuple[int, ...]
    codecs: Sequence[CodecSpec]
    inner: LayoutSpec | None = None
    fill: bytes = b""
    swap_size: int = 0
    store_fill: bool = False
    index_at_start: bool = False
    index_big_endian: bool = False
    index_without_checksum: bool = False
    index_codec: CustomCodec | None = None  # which always makes `max_size` bytes
    free_size: int = 0  # the `max_size` of each of libshard's own codecs


@ffi.def_extern(error=lib.SHARD_CANCELLED, onerror=keep_exception)
def on_transform(user: Any, encode: bool, data: Any, size: int, output: Any, error: Any) -> int:
    codec = ffi.from_handle(user)
    try:
        made = (codec.encode if encode else codec.decode)(ffi.buffer(data, size)[:])
        result = ffi.from_buffer(made)
    except Exception as failure:
        error.message = f"{codec.name}: {failure}".encode(errors="replace")[:500]
        return int(lib.SHARD_INVALID if encode else lib.SHARD_CORRUPT)
    return int(lib.shard_output_append(output, result, len(result), error))


class Layout:
    """A shard_layout. `where` names the metadata document in errors."""

    def __init__(self, spec: LayoutSpec, where: str) -> None:
        self._alive: list[Any] = []
        self._unbound: set[str] = set()
        made = ffi.new("shard_layout **")
        call(lib.shard_layout_create, self._spec(spec), made, name=lambda _: where)
        self._c = ffi.gc(made[0], lib.shard_layout_free)
        self._set_index_codecs(spec, 0, where)
        self.index_count: int = lib.shard_index_count(self._c)
        self.index_size: int = lib.shard_index_size(self._c)
        self.index_at_start = spec.index_at_start

    @property
    def c(self) -> Any:
        """Compressors are imported only now, when chunks are about to be touched."""
        if self._unbound:
            for name in self._unbound:
                libraries.bind(name)
            self._unbound = set()
        return self._c

    def _set_index_codecs(self, spec: LayoutSpec, depth: int, where: str) -> None:
        if spec.index_codec:
            codec = ffi.new("shard_codec *", self._codec(spec.index_codec))
            call(lib.shard_layout_set_index_codec, self._c, depth, codec, name=lambda _: where)
        if spec.inner:
            self._set_index_codecs(spec.inner, depth + 1, where)

    def _keep(self, value: Any) -> Any:
        self._alive.append(value)
        return value

    def _spec(self, spec: LayoutSpec) -> Any:
        codecs = [{"max_size": spec.free_size} | self._codec(codec) for codec in spec.codecs]
        fields = spec._asdict() | {
            "ndim": len(spec.shape),
            "shape": ffi.new("int64_t[]", spec.shape),
            "order": ffi.new("int[]", spec.order),
            "codecs": ffi.new("shard_codec[]", codecs),
            "codec_count": len(spec.codecs),
            "inner": self._spec(spec.inner) if spec.inner else ffi.NULL,
            "fill": ffi.from_buffer(spec.fill),
            "item_size": len(spec.fill),
        }
        del fields["index_codec"], fields["free_size"]
        return self._keep(ffi.new("shard_layout_spec *", self._keep(fields)))

    def _codec(self, codec: CodecSpec) -> dict[str, Any]:
        if isinstance(codec, CustomCodec):
            codec = CompiledCodec(lib.on_transform, ffi.new_handle(codec), codec.max_size, None)
        if isinstance(codec, CompiledCodec):
            transform, user, max_size, _ = self._keep(codec)
            kind = lib.SHARD_CODEC_CUSTOM
            return {"id": kind, "transform": transform, "user": user, "max_size": max_size}
        name, config = codec
        self._unbound.update(libraries.NEEDED_BY.get(name, ()))
        fields = {
            "id": getattr(lib, f"SHARD_CODEC_{name.upper()}"),
            "level": config.get("level", config.get("clevel", config.get("acceleration", 0))),
            "checksum": config.get("checksum", False),
        }
        if name == "blosc":
            fields["compressor"] = getattr(lib, f"SHARD_BLOSC_{config['cname'].upper()}")
            fields["shuffle"] = _SHUFFLES[config["shuffle"]]
            fields["typesize"] = config["typesize"]
            fields["blocksize"] = config["blocksize"]
        return fields
