"""Any fsspec filesystem. It has no conditional requests, so it is only read."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

from pyshard.errors import PyshardError, StoreError
from pyshard.stores.backend import Backend
from pyshard.stores.memory import MemoryBackend
from pyshard.stores.network.options import split
from pyshard.stores.protocol import Blob, Span, Version, resolve_span
from pyshard.stores.redaction import digest, public_url, raise_alone, redact, secrets_in

MAX_WHOLE_BYTES = 8 << 30  # of one read, if its reader gives no limit

_VERSION_FIELDS = ("size", "ETag", "etag", "generation", "mtime", "created", "LastModified")


def plain_path(filesystem: Any, path: str) -> str:
    """fsspec documents this method for its filesystems, despite the underscore."""
    return str(filesystem._strip_protocol(path))  # noqa: SLF001


def split_root(filesystem: Any, root: str) -> tuple[str, str]:
    """The bucket or the topmost folder, and the prefix of `root` in it. A web server has none."""
    path = plain_path(filesystem, root)
    if "://" in path:
        return root, ""
    top, _, rest = path.strip("/").partition("/")
    return "/" * path.startswith("/") + top, f"{rest}/".lstrip("/")


def _is_not_found(error: Exception) -> bool:
    """fsspec's HTTP filesystem raises FileNotFoundError for a refusal or a dead connection."""
    if not isinstance(error, FileNotFoundError):
        return isinstance(error, KeyError)  # as its zip filesystem raises
    cause = error.__cause__
    if cause is None or isinstance(cause, FileNotFoundError | KeyError):
        return True
    if isinstance(response := getattr(cause, "response", None), Mapping):  # botocore's
        return bool(response.get("Error", {}).get("Code") == "NoSuchKey")
    names = ("status", "status_code", "code")  # aiohttp's, Azure's and gcsfs's
    return next((getattr(cause, name) for name in names if hasattr(cause, name)), None) == 404


class FsspecMemory(MemoryBackend):
    """It lives in this process, so our own locks make it safe."""

    def __init__(self, filesystem: Any, root: str) -> None:
        path = plain_path(filesystem, root).strip("/")
        super().__init__(filesystem.get_mapper(f"/{path}"), f"memory:///{path}".removesuffix("/"))
        self._fs, self._prefix = filesystem, f"{path}/".lstrip("/")

    def outermost(self) -> tuple[Backend, str]:
        return FsspecMemory(self._fs, ""), self._prefix


class FsspecBackend(Backend):
    read_only = "fsspec has no conditional writes, so concurrent writers would lose data; use a URL"

    def __init__(self, filesystem: Any, root: str, storage_options: Mapping[str, Any]) -> None:
        tuning, rest = split(storage_options)
        if rest:
            raise ValueError(f"an fsspec filesystem is configured already: drop {min(rest)!r}")
        self.costs = tuning.costs
        self._fs, self._root = filesystem, root.rstrip("/")
        self._options = dict(storage_options)
        self._secrets = list(secrets_in({**filesystem.storage_options, "url": root}))
        self.name = public_url(filesystem.unstrip_protocol(self._root))
        self.fingerprint = digest(root, filesystem.storage_args, filesystem.storage_options)
        self.identity = digest(root) if "***" in self.name else ""
        self._kind = type(filesystem).__name__
        self.can_list = not self.name.startswith("http")

    def outermost(self) -> tuple[Backend, str]:
        top, prefix = split_root(self._fs, self._root)
        return FsspecBackend(self._fs, top, self._options) if prefix else self, prefix

    def missing_exclusion(self) -> str:
        return "fsspec has no conditional writes"

    def _path(self, key: str) -> str:
        return f"{self._root}/{key}" if self._root else key

    @contextlib.contextmanager
    def _request(self, key: str) -> Iterator[None]:
        """Leaves the block quietly if the object is not found."""
        self.stats.add(read_requests=1)
        try:
            yield
        except PyshardError:
            raise
        except Exception as error:
            if not _is_not_found(error):
                cause = redact(f"{type(error).__name__}: {error.__cause__ or error}", self._secrets)
                raise_alone(StoreError(f"{self.name}/{key}: {cause}"))

    def _describe(self, key: str) -> tuple[int | None, Version] | None:
        with self._request(key):
            self._fs.invalidate_cache(self._path(key))
            info = self._fs.info(self._path(key))
            identity = tuple(str(info.get(name)) for name in _VERSION_FIELDS)
            return info.get("size"), Version(identity, reliable=False, settled=False)
        return None

    def _stream(self, key: str, wanted: range | None, limit: int) -> bytearray:
        """fsspec would read a reply to its end, however long. With a size, it sends no HEAD."""
        headers = dict(self._fs.kwargs.get("headers") or {})
        if wanted:
            headers["Range"] = f"bytes={wanted.start}-{wanted.stop - 1}"
        data = bytearray()
        with self._fs.open(self._path(key), block_size=0, size=1, headers=headers) as file:
            while len(data) <= limit and (piece := file.read(1 << 20)):
                data += piece
        return data

    def get(self, key: str, span: Span, expect: Version | None, limit: int | None) -> Blob | None:
        if (blob := self._get(key, span, limit)) or self._kind != "S3FileSystem":
            return blob
        with self._request(key):  # s3fs takes any 404 to a HEAD for absence, and a GET tells more
            self._get_first_byte(self._path(key))
            if blob := self._get(key, span, limit):
                return blob
            raise OSError("its answers disagree on whether it exists")
        return None

    def _get_first_byte(self, path: str) -> None:
        """pip still picks s3fs 0.4 beside a current botocore, and its `cat_file` sends a HEAD."""
        if self._fs.async_impl:
            self._fs.cat_file(path, start=0, end=1)
            return
        bucket, key, _ = self._fs.split_path(path)
        try:
            self._fs.s3.get_object(Bucket=bucket, Key=key, Range="bytes=0-0", **self._fs.req_kw)
        except self._fs.s3.exceptions.ClientError as error:
            raise FileNotFoundError(path) from error  # its code tells whether that is so

    def _get(self, key: str, span: Span, limit: int | None) -> Blob | None:
        size, version = None, Version(None, reliable=False, settled=False)
        is_web = self._kind == "HTTPFileSystem"
        most = MAX_WHOLE_BYTES if limit is None else limit
        if span is not None or (limit is not None and not is_web):
            if (found := self._describe(key)) is None:
                return None
            size, version = found
        with self._request(key):
            wanted = resolve_span(span, size) if size else None
            self.check_size(key, len(wanted or ()), limit)
            if span is None and self._kind != "ZipFileSystem":  # it may have grown since
                wanted = None
            if is_web:
                data = self._stream(key, wanted, most)
            else:
                bounds = {"start": wanted.start, "end": wanted.stop} if wanted else {}
                data = self._fs.cat_file(self._path(key), **bounds)
            self.stats.add(bytes_read=len(data))
            self.check_size(key, len(data), most)
            if not wanted or len(data) == size:  # a server may ignore the range
                return Blob(data, 0, len(data), version)
            if len(data) != len(wanted):
                raise OSError(f"got {len(data)} bytes instead of {len(wanted)}")
            return Blob(data, wanted.start, size or 0, version)
        return None

    def walk(self, prefix: str) -> Iterator[tuple[str, int]]:
        folder = plain_path(self._fs, self._path(prefix)).strip("/")
        with self._request(prefix):
            for path, info in self._fs.find(self._path(prefix), detail=True).items():
                yield path.strip("/").removeprefix(folder).lstrip("/"), info["size"]

    def versions(self, prefix: str) -> Iterator[tuple[str, Version | None]]:
        folder = plain_path(self._fs, self._path(prefix)).strip("/")
        with self._request(prefix):
            self._fs.invalidate_cache()
            for path, info in self._fs.find(self._path(prefix), detail=True).items():
                told = [str(info[name]) for name in _VERSION_FIELDS if info.get(name) is not None]
                key, tag = path.strip("/").removeprefix(folder).lstrip("/"), " ".join(told)
                yield key, Version(tag, tag) if len(told) > 1 else None

    def children(self, prefix: str) -> set[str]:
        with self._request(prefix):
            return {
                info["name"].rstrip("/").rpartition("/")[2] + "/" * (info["type"] == "directory")
                for info in self._fs.ls(self._path(prefix), detail=True)
            }
        return set()
