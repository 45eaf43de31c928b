"""Zip files in any other store. Entries that are stored uncompressed are read by range."""

import io
import struct
import zipfile
import zlib
from collections.abc import Iterator
from typing import Any

from pyshard.errors import ConflictError, CorruptDataError, LimitError, NotFoundError, PyshardError
from pyshard.stores.backend import Backend
from pyshard.stores.location import Location
from pyshard.stores.protocol import Blob, Span, Version, resolve_span

MAX_DIRECTORY_BYTES = 128 << 20  # about two million entries
MAX_UNRANGED_BYTES = 256 << 20  # of a zip file on a server that has no ranges
MAX_WHOLE_BYTES = 8 << 30  # of a compressed entry, if its reader gives no limit

_TAIL_BYTES = 128 << 10  # has the end record and, for most archives, the directory
_LOCAL_HEADER = struct.Struct("<4s22xHH")
_END_RECORD = struct.Struct("<10xH")
_DOCUMENTS = {"zarr.json", ".zarray", ".zgroup"}
# zipfile bounds only what deflate makes of its input, so other methods get few bytes at a time.
_STEP_BYTES = {zipfile.ZIP_DEFLATED: 1 << 20, zipfile.ZIP_BZIP2: 64}
_OTHER_STEP_BYTES = 1024


def _stored_name(info: zipfile.ZipInfo) -> bytes:
    return info.orig_filename.encode("utf-8" if info.flag_bits & 0x800 else "cp437")


def _key(info: zipfile.ZipInfo) -> str | None:
    """None for a folder. Windows PowerShell writes backslashes, although the format has none."""
    parts = info.filename.replace("\\", "/").split("/")
    if not parts[-1] or parts[0] == "__MACOSX":
        return None
    return "/".join(part for part in parts if part not in ("", "."))


class _Trickle(io.BytesIO):
    """Gives only a few bytes at a time."""

    step = _OTHER_STEP_BYTES

    def read(self, size: int | None = -1) -> bytes:
        return super().read(self.step if size is None or size < 0 else min(size, self.step))


class _Archive:
    """One version of a zip file."""

    def __init__(self, store: Location, key: str) -> None:
        self._store, self._key, self.name = store, key, f"{store.name}/{key}"
        tail = store.get(key, -_TAIL_BYTES, limit=MAX_UNRANGED_BYTES)
        if tail is None:
            raise NotFoundError(f"{store}/{key}: no such zip file")
        self.tail = tail
        self.zip = zipfile.ZipFile(_Reader(self))
        entries = {name: info for info in self.zip.infolist() if (name := _key(info))}
        tops = {name.partition("/")[0] for name in entries}
        # Zipping a folder puts its name ahead of every entry.
        top = f"{min(tops)}/" if len(tops) == 1 and not tops & _DOCUMENTS else ""
        self.top = top
        self.entries = {name.removeprefix(top): info for name, info in entries.items()}
        self._starts: dict[int, int] = {}
        self._has_checked_names = False
        self._check_count()

    def _check_count(self) -> None:
        """zipfile ends the directory quietly where a damaged length swallows later entries."""
        tail = bytes(self.tail.data[-_TAIL_BYTES:])
        (declared,) = _END_RECORD.unpack_from(tail, tail.rindex(b"PK\5\6", 0, len(tail) - 18))
        if declared not in (0xFFFF, len(self.zip.infolist()) & 0xFFFF):
            raise zipfile.BadZipFile(f"its directory does not have its {declared} entries")

    def check_names(self) -> None:
        """The directory has no checksum, so a damaged name there would read as the fill value.
        Each entry's own header has its name too. Those are compared that take no request."""
        if not self._has_checked_names:
            for info in self.zip.infolist():
                if self._store.folder is not None or info.header_offset >= self.tail.offset:
                    self.data_start(info)
            self._has_checked_names = True

    def inflate(self, info: zipfile.ZipInfo) -> bytearray:
        """No more than the size that the directory gives."""
        if info.flag_bits & 1:
            raise zipfile.BadZipFile("it is encrypted")
        if info.compress_size > 2 * info.file_size + (1 << 16):
            raise zipfile.BadZipFile("it is far larger than what it holds")
        packed = _Trickle(self.read(self.data_start(info), info.compress_size))
        packed.step = _STEP_BYTES.get(info.compress_type, _OTHER_STEP_BYTES)
        data = bytearray()
        with zipfile.ZipExtFile(packed, "r", info) as file:
            while piece := file.read(1 << 20):
                data += piece
        return data

    def read(self, start: int, count: int, fresh: bool = False) -> Any:
        blob: Any = self.tail
        if not 0 <= start <= start + count <= blob.size:
            raise zipfile.BadZipFile("an entry lies outside the file")
        if count and (fresh or start < blob.offset):
            limit = max(count, MAX_UNRANGED_BYTES)
            blob = self._store.get(self._key, range(start, start + count), blob.version, limit)
        return memoryview(blob.data)[max(start - blob.offset, 0) :][:count]

    def data_start(self, info: zipfile.ZipInfo) -> int:
        if info.header_offset not in self._starts:
            name = _stored_name(info)
            header = self.read(info.header_offset, _LOCAL_HEADER.size + len(name))
            magic, *lengths = _LOCAL_HEADER.unpack_from(header)
            if (magic, lengths[0], header[_LOCAL_HEADER.size :]) != (b"PK\3\4", len(name), name):
                raise zipfile.BadZipFile(f"the directory and the header of {name!r} disagree")
            self._starts[info.header_offset] = (
                info.header_offset + _LOCAL_HEADER.size + sum(lengths)
            )
        return self._starts[info.header_offset]


class _Reader(io.RawIOBase):
    """What zipfile reads the directory through."""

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
        count = rest if size is None or size < 0 else min(size, rest)
        if count > MAX_DIRECTORY_BYTES:
            raise LimitError(
                f"{self._archive.name}: its directory of {count} bytes exceeds the limit of "
                f"{MAX_DIRECTORY_BYTES}"
            )
        data = self._archive.read(self._at, count)
        self._at += len(data)
        return bytes(data)


class ZipBackend(Backend):
    read_only = "zip files are read-only"

    def __init__(self, store: Location, key: str) -> None:
        self.costs, self.stats = store.backend.costs, store.stats
        self.identity, self.fingerprint = store.backend.identity, store.backend.fingerprint
        self.name = f"{store.name}/{key}"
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
            archive.check_names()
            return None
        version = Version((archive.tail.version.identity, info.CRC))
        if info.compress_type != zipfile.ZIP_STORED or info.flag_bits & 1:
            self.check_size(key, info.file_size, MAX_WHOLE_BYTES if limit is None else limit)
            data: Any = archive.inflate(info)
            return Blob(data, 0, len(data), version)
        if info.compress_size != info.file_size:
            raise zipfile.BadZipFile("its two sizes differ")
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
        except MemoryError:
            raise LimitError(f"{self.name}/{key}: it does not fit in memory") from None
        except Exception as error:  # zipfile and its decompressors raise many kinds
            raise CorruptDataError(f"{self.name}/{key}: bad zip entry: {error}") from None

    def walk(self, prefix: str) -> Iterator[tuple[str, int]]:
        archive = self._open()
        prefix = prefix.removeprefix(archive.top)
        for name, info in archive.entries.items():
            if name.startswith(prefix):
                yield name[len(prefix) :], info.file_size

    def versions(self, prefix: str) -> Iterator[tuple[str, Version | None]]:
        archive = self._open()
        prefix = prefix.removeprefix(archive.top)
        for name, info in archive.entries.items():
            if name.startswith(prefix):
                yield name[len(prefix) :], Version((info.file_size, info.CRC))
