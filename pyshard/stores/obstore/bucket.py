"""Google Cloud Storage, Azure, and any store that the user has made with obstore."""

import contextlib
import functools
import hashlib
import itertools
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any
from urllib.parse import urlsplit

from pyshard.errors import ConflictError, StoreError, UnsupportedError, require
from pyshard.executor import run_to_the_end
from pyshard.stores.backend import RefusedError
from pyshard.stores.http import connections, replies
from pyshard.stores.network import history, strays
from pyshard.stores.network.failures import (
    HopelessError,
    RangeRefusedError,
    RequestError,
    UnsentError,
)
from pyshard.stores.network.options import split, verification
from pyshard.stores.network.remote import MAX_LISTED, MAX_PARTS, PART_BYTES, RemoteBackend
from pyshard.stores.obstore import obstore_calls, relay
from pyshard.stores.obstore.obstore_calls import CallError, Listed
from pyshard.stores.protocol import ANY, Blob, Span, Version
from pyshard.stores.redaction import (
    digest,
    lasting_name,
    public_url,
    raise_alone,
    redact,
    secrets_in,
    split_url,
)
from pyshard.threads import has_lost_obstore

# A conditional put cannot be made in parts.
SINGLE_PUT = {"S3Store": 5 << 30, "AzureStore": 5000 << 20, "GCSStore": 5 << 40}
SLOWEST_UPLOAD = 32 << 10  # bytes a second
SLOWEST_COPY = 1 << 20
FOLDER_TIMEOUTS = 4  # that listing a folder may take, since obstore gives it only as a whole

_ABSENT_CODES = ("NoSuchKey", "BlobNotFound")
_SCHEMES = {"S3Store": "s3", "GCSStore": "gs", "AzureStore": "az"}
_ENDPOINT_VARIABLES = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")


def _connect(url: str, options: Mapping[str, Any], timeout: float) -> Any:
    store: Any = require("obstore.store", "remote", f"{public_url(url)}: this URL")
    options = dict(options)
    configured = [value for name, value in options.items() if "endpoint" in name]
    configured += [os.environ[name] for name in _ENDPOINT_VARIABLES if name in os.environ]
    for each in configured:
        split_url(str(each))
    endpoint = configured[0] if configured and not url.lower().startswith("http") else url
    silence = f"{round(timeout * 1000)}ms"
    client: dict[str, Any] = {"connect_timeout": silence, "read_timeout": silence, "timeout": "1d"}
    if options.pop("allow_http", False) or str(endpoint).lower().startswith("http://"):
        client["allow_http"] = True
    if (verify := verification(options.pop("verify", True))) is False:
        client["allow_invalid_certificates"] = True
    elif verify not in (True, None):
        raise ValueError("with obstore's options, verify is True or False")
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
    def __init__(
        self, location: Any, storage_options: Mapping[str, Any], connected: Any = None
    ) -> None:
        """`location` is a URL or an obstore store. A URL may be `connected` already."""
        self._location, self._options = location, dict(storage_options)
        is_url = isinstance(location, str)
        tuning, self._rest = split(({} if is_url else {"retries": 0}) | self._options)
        super().__init__(tuning)
        self._secrets = list(secrets_in({**storage_options, "url": location}))
        if not is_url and self._rest:
            raise ValueError(f"an obstore store is configured already: drop {min(self._rest)!r}")
        self._client = connected or self._connected(tuning.timeout)
        self._for_uploads: dict[int, Any] = {}

        kind, config = type(self._client).__name__, getattr(self._client, "config", {})
        self._secrets += secrets_in(config)
        bucket = config.get("bucket") or config.get("container_name") or lasting_name(self._client)
        root = f"{_SCHEMES.get(kind, 'obstore')}://{bucket}"
        self._kind, self._prefix = (
            kind,
            f"{getattr(self._client, 'prefix', None) or ''}/".lstrip("/"),
        )
        url = location if is_url else getattr(location, "url", "")
        # Azure's URLs have several forms, and in some the container stands where a user would.
        self.name = (public_url(url) if kind == "HTTPStore" else f"{root}/{self._prefix}").rstrip(
            "/"
        )
        places = (config.get(name) for name in ("endpoint", "base_url", "account_name"))
        self.identity = " ".join(map(public_url, filter(None, places)))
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
            self.identity = digest(url.partition("?")[0]) if "***" in self.name else ""
            self.fingerprint = digest(
                url, (self._client.client_options or {}).get("default_headers")
            )

    def __reduce__(self) -> tuple[Any, ...]:
        return ObstoreBackend, (self._location, self._options)

    def sibling(self) -> "ObstoreBackend":
        return ObstoreBackend(self._location, self._options, self._client)

    def outermost(self) -> tuple["ObstoreBackend", str]:
        return self._bucket if self._prefix else self, self._prefix

    @functools.cached_property
    def _bucket(self) -> "ObstoreBackend":
        if isinstance(self._location, str):
            location = urlsplit(self._location)._replace(path="").geturl()
        else:
            arguments, keywords = self._client.__getnewargs_ex__()
            location = type(self._client)(*arguments, **keywords | {"prefix": None})
        bucket = ObstoreBackend(location, self._options)
        bucket.become_outermost_of(self, self._prefix)
        return bucket

    def _connected(self, timeout: float) -> Any:
        if not isinstance(self._location, str):
            return self._location
        try:
            return _connect(self._location, self._rest, timeout)
        except ImportError:
            raise
        except Exception as error:
            text = str(error).partition("\n\nDebug source")[0]
            raise_alone(ValueError(redact(text, self._secrets)))

    def _uploader(self, size: int) -> Any:
        """obstore takes the time of an upload for silence, so a large one is allowed more."""
        if not (steps := (size // SLOWEST_UPLOAD).bit_length() // 2):
            return self._client
        if steps not in self._for_uploads:
            self._for_uploads[steps] = self._connected(self._tuning.timeout + 2 * 4**steps)
        return self._for_uploads[steps]

    def _call(self, function: Callable[..., Any], *arguments: Any, store: Any = None) -> Any:
        """None if the service says that the object is absent. A gateway's 404 is an error."""
        store = store or self._client
        try:
            if has_lost_obstore() and not self.in_process:
                return relay.call(function, store, *arguments)
            return function(store, *arguments)
        except CallError as error:
            cause, status, code, is_hopeless = error.args
        if status == 404 and (code in _ABSENT_CODES or self._kind not in _SCHEMES):
            return None
        kind = UnsentError if code == obstore_calls.UNSENT else RequestError
        raise (HopelessError if is_hopeless else kind)(redact(cause, self._secrets), status, code)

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
        self.costs.observe_latency(latency)
        self.check_size(key, stop - start, limit)
        self.stats.add(bytes_read=len(data))
        if len(data) != stop - start:
            raise RequestError(f"its body has {len(data)} bytes instead of {stop - start}")
        return Blob(memoryview(data), start, meta["size"], _version(meta, marks))

    def head(self, key: str) -> Version | None:
        """It asks a bucket for the first byte, since a 404 to a HEAD does not say what is gone."""
        if self._kind in _SCHEMES:
            try:
                found = self._call(obstore_calls.get, key, {"range": (0, 1)}, 1)
                return found and _version(*found[:2])
            except RequestError as failure:
                is_archived = failure.status in (403, 409)
                if not (is_archived or failure.status in (412, *replies.RANGE_REFUSALS)):  # empty
                    raise
        try:
            found = self._call(obstore_calls.get, key, {"head": True}, -1)
        except RequestError as failure:
            if failure.status == 404:  # it has just been deleted, as another try will show
                raise RequestError("its answers disagree on whether it exists", 409) from None
            raise
        return found and _version(*found[:2])

    def send(self, key: str, data: Any, expect: Version | None, marks: str) -> Version:
        """`data` may also be the path of a file."""
        mode: Any = "overwrite" if expect is ANY else "create"
        if expect and expect is not ANY:
            mode = {"e_tag": expect.etag} | (
                {"version": expect.generation} if expect.generation else {}
            )
        size = os.path.getsize(data) if isinstance(data, str) else len(data)
        self.stats.add(bytes_written=size)
        if self.in_process:  # or it would keep the caller's buffer
            data = bytes(obstore_calls.mapped(data) if isinstance(data, str) else data)
        done = self._call(obstore_calls.put, key, data, mode, marks, store=self._uploader(size))
        if done is None:
            raise RequestError("not found when writing", 412 if expect else 404)
        return replies.make_version(done["e_tag"], size, 0, marks, done.get("version"))

    def store_once(self, key: str, data: Any, expect: Version | None) -> Version | None:
        if self._kind == "S3Store" and (awaited := self.strays_of(key, expect)):
            whole = obstore_calls.mapped(data) if isinstance(data, str) else data
            if strays.state_of(hashlib.md5(whole, usedforsecurity=False).hexdigest()) in awaited:
                raise self.stray_refusal(key, max(awaited.values()))  # it would get that ETag again
        return super().store_once(key, data, expect)

    def remove(self, key: str, expect: Version) -> None:
        if expect is not ANY and (now := self.head(key)) and now.etag != expect.etag:
            raise RequestError("it has changed", 412)
        try:
            self._call(obstore_calls.delete, [key])
        except RequestError as failure:
            if failure.status != 404 or self.head(key):  # in Azure's batches, a 404 has no code
                raise

    def delete(self, keys: Sequence[str]) -> None:
        """A bulk delete stops at its first failure, even at a key that is gone already."""
        if self._deletes_in_bulk and len(keys) > 1:
            self.stats.add(write_requests=1)
            try:
                if self._call(obstore_calls.delete, list(keys)):
                    return
            except RequestError as failure:
                if failure.may_land_later:
                    self.note_stray_deletes(dict.fromkeys(keys))
        run_to_the_end(self.costs.concurrency, lambda key: self.delete_once(key, ANY), keys)

    def upload(
        self, key: str, path: str, buffer_bytes: int, expect: Version | None
    ) -> Version | None:
        """obstore's uploads in parts have no condition, so they are only for what needs them."""
        self.check_writable()
        if (size := os.path.getsize(path)) <= self.max_object_bytes:
            return self.store_once(key, path, expect)
        part = max(PART_BYTES, -(-size // MAX_PARTS))
        at_once = min(max(buffer_bytes // part - 1, 1), 8)

        def send(marks: str) -> Version:
            self.check_version(key, expect)
            self.stats.add(bytes_written=size)
            arguments = (key, path, part, at_once, marks)
            done = self._call(obstore_calls.upload, *arguments, store=self._uploader(part))
            if done is None:
                raise RequestError("not found when writing", 404)
            return replies.make_version(done["e_tag"], size, 0, marks, done.get("version"))

        return self.write_once(key, expect, history.following(expect), send)

    def copy(self, source: str, target: str) -> None:
        self.check_no_stray_delete(target)
        try:
            begin = functools.partial(self._call, obstore_calls.copy, source, target)
            is_begun = self.request(source, begin, is_write=True)
            if is_begun and (self._kind != "AzureStore" or self._has_arrived(source, target)):
                return
        except RefusedError as error:
            if error.status not in (400, 404):  # 400 if it is too large for one copy
                raise
        if (found := self.version(source)) is None:
            raise StoreError(f"{self.name}/{source}: not found when copying")
        parts = self._parts(source, found)
        self.publish(target, lambda file: file.writelines(parts), durable=False, overwrite=True)

    def _has_arrived(self, source: str, target: str) -> bool:
        """Azure may go on copying after its answer, and obstore does not tell. The target is empty
        until the copy is done, and stays so if it fails."""
        began, wanted = time.monotonic(), None
        while not ((now := self.version(target)) and now.size):
            if (wanted := wanted or self.version(source)) is None:
                return False
            if now and not wanted.size:
                break
            waited = time.monotonic() - began
            if waited > self._tuning.timeout + (wanted.size or 0) / SLOWEST_COPY:
                return False
            time.sleep(min(0.05 + waited / 4, 2))
        return True

    def _parts(self, key: str, version: Version) -> Iterator[bytes]:
        for at in range(0, version.size or 0, PART_BYTES):
            if (blob := self.get(key, range(at, at + PART_BYTES), version, None)) is None:
                raise ConflictError(f"{self.name}/{key}: it was deleted while it was being copied")
            yield bytes(blob.data[at - blob.offset :][:PART_BYTES])

    def _listed(self, function: Callable[..., Any], prefix: str, *bounds: float) -> Any:
        if not self.can_list:
            raise UnsupportedError(f"{self.name}/{prefix}: HTTP has no listing")
        if (found := self.request(prefix, lambda: self._call(function, prefix, *bounds))) is None:
            raise StoreError(f"{self.name}/{prefix}: the answer is not a listing")
        return found

    def _objects(self, prefix: str, found: Iterable[Listed] | None = None) -> Iterator[Listed]:
        """gcsfuse and the services' consoles store an empty object for each folder. obstore lists
        it without its slash, so only a request tells it from an empty file."""
        if found is None:
            found = self._listed(obstore_calls.walk, prefix, self._tuning.timeout, MAX_LISTED)
        empty: list[Listed] = []
        for path, size, etag in found:
            if empty and path.startswith(f"{empty[-1][0]}/"):
                empty.pop()
            if size:
                yield path.removeprefix(prefix), size, etag
            elif path.startswith(prefix):
                empty.append((path, size, etag))
        versions = run_to_the_end(self.costs.concurrency, lambda e: self.version(e[0]), empty)
        for path, size, etag in itertools.compress(empty, versions):
            yield path.removeprefix(prefix), size, etag

    def walk(self, prefix: str) -> Iterator[tuple[str, int]]:
        return iter([(key, size) for key, size, _ in self._objects(prefix)])

    def keys(self, prefix: str) -> Iterator[str]:
        if self.can_list and not has_lost_obstore():
            self.stats.add(read_requests=1)
            with contextlib.suppress(Exception):  # the plain listing retries, and words the error
                found = obstore_calls.listing(
                    self._client, prefix, self._tuning.timeout, MAX_LISTED
                )
                yield from (key for key, _, _ in self._objects(prefix, found))
                return
        yield from super().keys(prefix)

    def versions(self, prefix: str) -> Iterator[tuple[str, Version | None]]:
        for key, _, etag in self._objects(prefix):
            yield key, Version(etag, etag) if etag else None

    def children(self, prefix: str) -> set[str]:
        paths = self._listed(obstore_calls.children, prefix, FOLDER_TIMEOUTS * self._tuning.timeout)
        return {path.removeprefix(prefix) for path in paths if f"{path}/" != prefix} - {""}
