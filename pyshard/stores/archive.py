"""Zip files in any other store. Entries that are stored uncompressed are read by range."""

import io
import struct
import zipfile
import zlib
from collections.abc import Iterator
from typing import Any

from pyshard.errors import ConflictError, CorruptDataError, NotFoundError, PyshardError
from pyshard.stores.backend import Backend, Blob, Span, Version, resolve_span
from pyshard.stores.store import Store

_TAIL_BYTES = 128 << 10  # has the end record and, for most archives, the directory
_LOCAL_HEADER = struct.Struct("<4s22xHH")
_DOCUMENTS = {"zarr.json", ".zarray", ".zgroup"}


class _Archive:
    """One version of a zip file."""

    def __init__(self, store: Store, key: str) -> None:
        self._store, self._key = store, key
        tail = store._get(key, -_TAIL_BYTES)
        if tail is None:
            raise NotFoundError(f"{store}/{key}: no such zip file")
        self.tail = tail
        self.zip = zipfile.ZipFile(_Reader(self))
        entries = {info.filename: info for info in self.zip.infolist() if not info.is_dir()}
        entries = {name: info for name, info in entries.items() if not name.startswith("__MACOSX/")}
        tops = {name.partition("/")[0] for name in entries}
        # Zipping a folder puts its name ahead of every entry.
        top = f"{min(tops)}/" if len(tops) == 1 and not tops & _DOCUMENTS else ""
        self.top = top
        self.entries = {name.removeprefix(top): info for name, info in entries.items()}
        self._starts: dict[int, int] = {}

    def read(self, start: int, count: int, fresh: bool = False) -> Any:
        blob: Any = self.tail
        if not 0 <= start <= start + count <= blob.size:
            raise zipfile.BadZipFile("an entry lies outside the file")
        if count and (fresh or start < blob.offset):
            blob = self._store._get(self._key, range(start, start + count), blob.version)
        return memoryview(blob.data)[max(start - blob.offset, 0) :][:count]

    def data_start(self, info: zipfile.ZipInfo) -> int:
        if info.header_offset not in self._starts:
            header = self.read(info.header_offset, _LOCAL_HEADER.size)
            magic, *lengths = _LOCAL_HEADER.unpack(header)
            if magic != b"PK\3\4" or info.compress_size != info.file_size:
                raise zipfile.BadZipFile("bad entry header")
            self._starts[info.header_offset] = info.header_offset + len(header) + sum(lengths)
        return self._starts[info.header_offset]


class _Reader(io.RawIOBase):
    """What zipfile reads the directory and compressed entries through."""

    def __init__(self, archive: _Archive) -> None:
        self._archive, self._at = archive, 0

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        position = offset + (0, self._at, self._archive.tail.size)[whence]
        if position < 0:
            raise OSError("cannot seek before the start")
        self._at = position
        return position

    def read(self, size: int | None = -1) -> bytes:
        rest = max(self._archive.tail.size - self._at, 0)
        data = self._archive.read(self._at, rest if size is None or size < 0 else min(size, rest))
        self._at += len(data)
        return bytes(data)


class ZipBackend(Backend):
    read_only = "zip files are read-only"

    def __init__(self, store: Store, key: str) -> None:
        super().__init__(store._backend.link)
        self.stats = store.stats
        self.name = f"{store}/{key}"
        self._store, self._key = store, key
        self._archive: _Archive | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return ZipBackend, (self._store, self._key)

    def _open(self) -> _Archive:
        archive = self._archive
        if archive is None:
            try:
                archive = self._archive = _Archive(self._store, self._key)
            except (zipfile.BadZipFile, ValueError, NotImplementedError, struct.error) as error:
                raise CorruptDataError(f"{self.name}: not a valid zip file: {error}") from None
        return archive

    def _read(self, archive: _Archive, key: str, span: Span, limit: int | None) -> Blob | None:
        info = archive.entries.get(key) or archive.entries.get(key.removeprefix(archive.top))
        if info is None:
            return None
        version = Version((archive.tail.version.identity, info.CRC))
        if info.compress_type != zipfile.ZIP_STORED or info.flag_bits & 1:
            self.check_size(key, info.file_size, limit)
            with archive.zip.open(info) as file:
                data = file.read(info.file_size)
            return Blob(data, 0, len(data), version)
        wanted = resolve_span(span, info.file_size)
        self.check_size(key, len(wanted), limit)
        data = archive.read(archive.data_start(info) + wanted.start, len(wanted), fresh=True)
        if len(wanted) == info.file_size and zlib.crc32(data) != info.CRC:
            raise zipfile.BadZipFile("CRC-32 mismatch")
        return Blob(data, wanted.start, info.file_size, version)

    def get(self, key: str, span: Span, expect: Version | None, limit: int | None) -> Blob | None:
        try:
            try:
                return self._read(self._open(), key, span, limit)
            except ConflictError:  # the zip file was replaced
                self._archive = None
                return self._read(self._open(), key, span, limit)
        except PyshardError:
            raise
        except Exception as error:  # zipfile and its decompressors raise many kinds
            raise CorruptDataError(f"{self.name}/{key}: bad zip entry: {error}") from None

    def walk(self, prefix: str) -> Iterator[tuple[str, int]]:
        archive = self._open()
        prefix = prefix.removeprefix(archive.top)
        for name, info in archive.entries.items():
            if name.startswith(prefix):
                yield name[len(prefix) :], info.file_size
