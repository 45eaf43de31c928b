"""Google Cloud Storage, Azure, and any store that the user has made with obstore."""

import contextlib
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any
from urllib.parse import urlsplit

from pyshard.errors import ConflictError, StoreError, UnsupportedError, require
from pyshard.stores.backend import RefusedError
from pyshard.stores.executor import run_to_the_end
from pyshard.stores.network import connections, history, obstore_calls, relay, replies
from pyshard.stores.network.failures import HopelessError, RangeRefusedError, RequestError
from pyshard.stores.network.obstore_calls import CallError
from pyshard.stores.network.options import split
from pyshard.stores.network.remote import MAX_PARTS, PART_BYTES, History, RemoteBackend
from pyshard.stores.protocol import ANY, Blob, Span, Version
from pyshard.stores.redaction import digest, lasting_name, public_url, redact, secrets_in
from pyshard.stores.threads import has_lost_obstore

# A conditional put cannot be made in parts.
SINGLE_PUT = {"S3Store": 5 << 30, "AzureStore": 5000 << 20, "GCSStore": 5 << 40}
SLOWEST_UPLOAD = 32 << 10  # bytes a second

_SCHEMES = {"S3Store": "s3", "GCSStore": "gs", "AzureStore": "az"}
_ENDPOINT_VARIABLES = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")


def _connect(url: str, options: Mapping[str, Any], timeout: float) -> Any:
    store: Any = require("obstore.store", "remote", f"{public_url(url)}: this URL")
    options = dict(options)
    configured = [value for name, value in options.items() if "endpoint" in name]
    configured += [os.environ[name] for name in _ENDPOINT_VARIABLES if name in os.environ]
    endpoint = configured[0] if configured and not url.lower().startswith("http") else url
    silence = f"{round(timeout * 1000)}ms"
    client: dict[str, Any] = {"connect_timeout": silence, "read_timeout": silence, "timeout": "1d"}
    if options.pop("allow_http", False) or str(endpoint).lower().startswith("http://"):
        client["allow_http"] = True
    client |= options.pop("client_options", {})
    # Retries are ours, so that they are counted and a lost answer to a write is noticed.
    retry = options.pop("retry_config", {"max_retries": 0})

    parts = urlsplit(url)
    if parts.scheme not in ("http", "https"):
        return store.from_url(url, client_options=client, retry_config=retry, **options)
    headers = {**client.get("default_headers", {}), **options.pop("headers", {})}
    if parts.username:
        headers["authorization"] = connections.basic_authorization(parts)
        url = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
    options.pop("skip_signature", None)
    if options:
        raise ValueError(f"HTTP has no option {min(options)!r}")
    client |= {"default_headers": headers} if headers else {}
    return store.HTTPStore(url, client_options=client, retry_config=retry)


def _version(meta: Mapping[str, Any], marks: str | None) -> Version:
    modified = int(meta["last_modified"].timestamp())
    return replies.make_version(meta["e_tag"], meta["size"], modified, marks, meta.get("version"))


class ObstoreBackend(RemoteBackend):
    def __init__(self, location: Any, storage_options: Mapping[str, Any]) -> None:
        """`location` is a URL or an obstore store."""
        self._location, self._options = location, dict(storage_options)
        is_url = isinstance(location, str)
        tuning, self._rest = split(({} if is_url else {"retries": 0}) | self._options)
        super().__init__(tuning)
        self._secrets = list(secrets_in(storage_options))
        if not is_url and self._rest:
            raise ValueError(f"an obstore store is configured already: drop {min(self._rest)!r}")
        self._store = self._connected(tuning.timeout)
        self._for_uploads: dict[int, Any] = {}

        kind, config = type(self._store).__name__, getattr(self._store, "config", {})
        self._secrets += secrets_in(config)
        bucket = config.get("bucket") or config.get("container_name") or lasting_name(self._store)
        root = f"{_SCHEMES.get(kind, 'obstore')}://{bucket}"
        url = location if is_url else getattr(location, "url", None)
        url = url or f"{root}/{getattr(location, 'prefix', None) or ''}"
        self.name = public_url(url).rstrip("/")
        places = (config.get(name) for name in ("endpoint", "base_url", "account_name"))
        self.identity = public_url(" ".join(filter(None, places)))
        self.service = f"{self.identity} {root} {config.get('conditional_put')}"
        self.fingerprint = self.identity
        self.in_process = kind == "MemoryStore"
        self.retries_unseen = "retry_config" in self._rest or not (is_url or self.in_process)
        self.serves_suffixes, self._serves_ranges = kind != "AzureStore", True
        self._deletes_in_bulk = kind != "GCSStore"
        self._single_bytes = SINGLE_PUT.get(kind, self.max_object_bytes)
        self.max_object_bytes = tuning.max_object_bytes or self._single_bytes
        if kind == "HTTPStore":
            self.read_only, self.can_list = "HTTP stores are read-only", False
            self.fingerprint = digest(
                url, (self._store.client_options or {}).get("default_headers")
            )

    def __reduce__(self) -> tuple[Any, ...]:
        return ObstoreBackend, (self._location, self._options)

    def _connected(self, timeout: float) -> Any:
        if not isinstance(self._location, str):
            return self._location
        try:
            return _connect(self._location, self._rest, timeout)
        except ImportError:
            raise
        except Exception as error:
            text = str(error).partition("\n\nDebug source")[0]
            raise ValueError(redact(text, self._secrets)) from None

    def _uploader(self, size: int) -> Any:
        """obstore takes the time of an upload for silence, so a large one is allowed more."""
        if not (steps := (size // SLOWEST_UPLOAD).bit_length() // 2):
            return self._store
        if steps not in self._for_uploads:
            self._for_uploads[steps] = self._connected(self._tuning.timeout + 2 * 4**steps)
        return self._for_uploads[steps]

    def _call(self, function: Callable[..., Any], *arguments: Any, store: Any = None) -> Any:
        """None if the object is not found."""
        store = store or self._store
        try:
            if has_lost_obstore() and not self.in_process:
                return relay.call(function, store, *arguments)
            return function(store, *arguments)
        except CallError as error:
            cause, status, code, is_hopeless = error.args
        if status == 404 and not re.fullmatch("NoSuchBucket|ContainerNotFound", code):
            return None
        kind = HopelessError if is_hopeless else RequestError
        raise kind(redact(cause, self._secrets), status, code)

    def fetch(self, key: str, span: Span, expect: Version | None, limit: int | None) -> Blob | None:
        options: dict[str, Any] = {"if_match": expect.etag} if expect and expect.etag else {}
        if span is not None and self._serves_ranges:
            is_suffix = isinstance(span, int)
            options["range"] = (
                {"suffix": -span} if isinstance(span, int) else (span.start, span.stop)
            )
        try:
            found = self._call(obstore_calls.get, key, options, limit)
        except RequestError as failure:
            if "range" not in options or failure.status not in replies.RANGE_REFUSALS:
                raise
            self._serves_ranges = is_suffix or failure.code != obstore_calls.UNSUPPORTED
            raise RangeRefusedError from None
        if found is None:
            return None
        meta, marks, (start, stop), latency, data = found
        self.link.observe_latency(latency)
        self.check_size(key, stop - start, limit)
        self.stats.add(bytes_read=len(data))
        if len(data) != stop - start:
            raise RequestError(f"short body: {len(data)} of {stop - start} bytes")
        return Blob(memoryview(data), start, meta["size"], _version(meta, marks))

    def head(self, key: str) -> Version | None:
        found = self._call(obstore_calls.get, key, {"head": True}, -1)
        return found and _version(*found[:2])

    def send(self, key: str, data: Any, expect: Version | None, marks: History) -> Version:
        mode: Any = "create"
        if expect:
            mode = {"e_tag": expect.etag} | (
                {"version": expect.generation} if expect.generation else {}
            )
        self.stats.add(bytes_written=len(data))
        data = bytes(data) if self.in_process else data  # or it would keep the caller's buffer
        text, store = history.encode(marks), self._uploader(len(data))
        if (done := self._call(obstore_calls.put, key, data, mode, text, store=store)) is None:
            raise RequestError("not found when writing", 412 if expect else 404)
        return replies.make_version(done["e_tag"], len(data), 0, text, done.get("version"))

    def remove(self, key: str, expect: Version) -> None:
        if expect is not ANY and (now := self.head(key)) and now.etag != expect.etag:
            raise RequestError("it has changed", 412)
        self._delete([key])

    def _delete(self, keys: list[str]) -> bool:
        try:
            return bool(self._call(obstore_calls.delete, keys))
        except RequestError as failure:
            self.warn_of_stray_delete(keys[0], failure)
            raise

    def delete(self, keys: Sequence[str]) -> None:
        """A bulk delete stops at its first failure, even at a key that is gone already."""
        if self._deletes_in_bulk and len(keys) > 1:
            self.stats.add(write_requests=1)
            with contextlib.suppress(RequestError):
                if self._delete(list(keys)):
                    return

        def delete(key: str) -> None:
            self.request(key, lambda: self.remove(key, ANY), is_write=True)

        run_to_the_end(self.link.concurrency, delete, keys)

    def upload(
        self, key: str, path: str, buffer_bytes: int, expect: Version | None
    ) -> Version | None:
        self.check_conditions()
        size, marks = os.path.getsize(path), history.following(expect)
        part = max(PART_BYTES, -(-size // MAX_PARTS))
        at_once, text = min(max(buffer_bytes // part - 1, 1), 8), history.encode(marks)

        def send() -> Version:
            self.check_version(key, expect)
            self.stats.add(bytes_written=size)
            arguments = (key, path, part, at_once, text)
            done = self._call(obstore_calls.upload, *arguments, store=self._uploader(part))
            if done is None:
                raise RequestError("not found when writing", 404)
            return replies.make_version(done["e_tag"], size, 0, text, done.get("version"))

        return self.write_once(key, expect, marks, send)

    def copy(self, source: str, target: str, durable: bool) -> None:
        try:
            if self.request(source, lambda: self._call(obstore_calls.copy, source, target), True):
                return
        except RefusedError as error:
            if error.status != 400 or not (found := self.version(source)):
                raise
            # Too large for one copy, and obstore has none in parts.
            return self.replace_by_parts(target, self._parts(source, found), durable)
        raise StoreError(f"{self.name}/{source}: not found when copying")

    def _parts(self, key: str, version: Version) -> Iterator[bytes]:
        for at in range(0, version.size or 0, PART_BYTES):
            if (blob := self.get(key, range(at, at + PART_BYTES), version, None)) is None:
                raise ConflictError(f"{self.name}/{key}: it was deleted while it was being copied")
            yield bytes(blob.data[at - blob.offset :][:PART_BYTES])

    def _listed(self, function: Callable[..., Any], prefix: str) -> Any:
        if not self.can_list:
            raise UnsupportedError(f"{self.name}/{prefix}: HTTP has no listing")
        return self.request(prefix, lambda: self._call(function, prefix)) or ()

    def walk(self, prefix: str) -> Iterator[tuple[str, int]]:
        found = self._listed(obstore_calls.walk, prefix)
        return ((path.removeprefix(prefix), size) for path, size in found)

    def keys(self, prefix: str) -> Iterator[str]:
        if self.can_list and not has_lost_obstore():
            self.stats.add(read_requests=1)
            with contextlib.suppress(Exception):  # the plain listing retries, and words the error
                for page in self._store.list(prefix, chunk_size=1000):
                    yield from (meta["path"].removeprefix(prefix) for meta in page)
                return
        yield from super().keys(prefix)

    def versions(self, prefix: str) -> Iterator[tuple[str, Version | None]]:
        for path, etag in self._listed(obstore_calls.etags, prefix):
            yield path.removeprefix(prefix), Version(etag, etag) if etag else None

    def children(self, prefix: str) -> set[str]:
        paths = self._listed(obstore_calls.children, prefix)
        return {path.removeprefix(prefix) for path in paths if f"{path}/" != prefix} - {""}
