"""HTTP, S3, GCS and Azure, through obstore."""

import os
import random
import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from pyshard.errors import ConflictError, PyshardError, StoreError, UnsupportedError, require
from pyshard.stores import local, remote_options
from pyshard.stores.backend import ANY, Backend, Blob, Span, Version, resolve_span
from pyshard.stores.redaction import public_url, redact, secrets_in
from pyshard.stores.threads import interruptibly

PART_BYTES = 8 << 20  # S3 takes no part under 5 MiB,
MAX_PARTS = 10_000  # and no more than this many
SETTLE_SECONDS = 2  # twice the resolution of Last-Modified
_TRANSIENT = re.compile(
    r"error sending request|body error|decoding response body|timed out|short body", re.IGNORECASE
)

_inherited_runtime = False


def _note_fork() -> None:
    global _inherited_runtime
    _inherited_runtime = "obstore" in sys.modules


os.register_at_fork(after_in_child=_note_fork)


class _RangeRefusedError(Exception):
    """The server does not serve this kind of range."""


def _status(error: Exception) -> int | None:
    found = re.search(r"status code: (\d{3})", str(error))
    return int(found[1]) if found else None


def _version(meta: Mapping[str, Any]) -> Version:
    etag, size, modified = meta["e_tag"], meta["size"], int(meta["last_modified"].timestamp())
    settled = 0 < modified < time.time() - SETTLE_SECONDS
    strong = bool(etag) and not etag.startswith("W/")
    # nginx's tag is just the second and the size, so a change within that second can keep it.
    reliable = strong and (settled or etag != f'"{modified:x}-{size:x}"')
    identity = (etag, size) if strong else (etag, size, modified)
    return Version(
        identity, etag if strong else None, reliable, settled, meta.get("version"), modified
    )


class RemoteBackend(Backend):
    uploads_in_parts = True

    def __init__(self, location: Any, storage_options: Mapping[str, Any]) -> None:
        """`location` is a URL or an obstore store."""
        self._location, self._options = location, dict(storage_options)
        defaults = {} if isinstance(location, str) else {"retries": 0}  # it has its own
        tuning, rest = remote_options.split(defaults | self._options)
        super().__init__(tuning.link)
        self._retries = tuning.retries
        self._secrets = list(secrets_in(storage_options))
        if isinstance(location, str):
            self.name = public_url(location).rstrip("/")
            self._check_process()
            self._obstore = require("obstore", "remote", f"{self.name}: a URL")
            try:
                self._store = remote_options.connect(location, rest, tuning.timeout)
            except Exception as error:
                cause = self._cause(error)
                raise ValueError(f"{self.name}: bad URL or storage_options: {cause}") from None
        else:
            if rest:
                raise ValueError(f"an obstore store is configured already: drop {min(rest)!r}")
            self.name = remote_options.name_of(location)
            self._obstore, self._store = sys.modules["obstore"], location
            self._secrets += secrets_in(getattr(location, "config", {}))

        kind = type(self._store).__name__
        self.identity = public_url(str(getattr(self._store, "config", {}).get("endpoint", "")))
        self._suffixes, self._ranges = kind != "AzureStore", True
        self.max_object_bytes = tuning.max_object_bytes or remote_options.SINGLE_PUT.get(
            kind, self.max_object_bytes
        )
        if kind == "HTTPStore":
            self.read_only, self.can_list = "HTTP stores are read-only", False

    def __reduce__(self) -> tuple[Any, ...]:
        return RemoteBackend, (self._location, self._options)

    def _check_process(self) -> None:
        if _inherited_runtime:
            raise StoreError(
                f"{self.name}: remote stores would hang in a process that was forked after obstore "
                "was loaded. Start workers with 'spawn' or 'forkserver', or fork before opening "
                "any remote store."
            )

    def _cause(self, error: Exception) -> str:
        text = str(error).partition("\n\nDebug source")[0]
        code = re.search(r"<Code>(\w+)</Code>", text)
        # A response's body can echo the request's keys and signature.
        text = re.sub(r"(status code: \d{3}[^:]*):.*", r"\1", text, flags=re.DOTALL)
        system = re.search(r'Os \{.*?message: "([^"]*)"', str(error), flags=re.DOTALL)
        detail = "timed out" if "TimedOut" in str(error) else (found := code or system) and found[1]
        return redact(f"{text} ({detail})" if detail else text, self._secrets)

    def _request(self, key: str, send: Callable[[], Any], counter: str = "read_requests") -> Any:
        """Sends with bounded retries. None if the object is not found."""
        self._check_process()
        kinds = self._obstore.exceptions
        for attempt in range(self._retries + 1):
            if attempt:
                time.sleep(random.uniform(0.5, 1) * min(0.05 * 2**attempt, 5))
            self.stats.add(**{counter: 1})
            try:
                # A write is waited for: it must not land after what its caller does next.
                return interruptibly(send) if counter == "read_requests" else send()
            except (PyshardError, _RangeRefusedError):
                raise
            except FileNotFoundError as error:
                if "NoSuchBucket" not in str(error):
                    return None
                raise StoreError(f"{self.name}/{key}: {self._cause(error)}") from None
            except (kinds.PreconditionError, kinds.AlreadyExistsError):
                conflict = ConflictError(f"{self.name}/{key}: another writer changed it")
                conflict.maybe_applied = attempt > 0
                raise conflict from None
            except Exception as error:
                status, cause = _status(error), self._cause(error)
                if status is None and not _TRANSIENT.search(cause):
                    break
                if status and status < 500 and status not in (408, 409, 429):
                    break
        tries = f" (tried {attempt + 1} times)" if attempt else ""
        raise StoreError(f"{self.name}/{key}: {cause}{tries}")

    def _fetch(self, key: str, span: Span, expect: Version | None, limit: int | None) -> Any:
        options: dict[str, Any] = {"if_match": expect.etag} if expect and expect.etag else {}
        if span is not None:
            options["range"] = (
                {"suffix": -span} if isinstance(span, int) else (span.start, span.stop)
            )

        def send() -> Blob:
            began = time.monotonic()
            try:
                response = self._obstore.get(self._store, key, options=options)
            except Exception as error:
                ignored = isinstance(error, self._obstore.exceptions.NotSupportedError)
                if span is not None and (
                    ignored or _status(error) in (400, 416, 501) or "Requested " in str(error)
                ):
                    raise _RangeRefusedError(ignored) from None
                raise
            self.link.observe_latency(time.monotonic() - began)
            meta, (start, stop) = response.meta, response.range
            self.check_size(key, stop - start, limit)
            data = memoryview(response.bytes())
            self.stats.add(bytes_read=len(data))
            if len(data) != stop - start:
                raise OSError(f"short body: {len(data)} of {stop - start} bytes")
            return Blob(data, start, meta["size"], _version(meta))

        return self._request(key, send)

    def _head(self, key: str) -> Any:
        return self._request(key, lambda: self._obstore.head(self._store, key))

    def get(self, key: str, span: Span, expect: Version | None, limit: int | None) -> Any:
        """Falls back from a suffix to a range, and from a range to the whole object."""
        if isinstance(span, int) and self._suffixes and self._ranges:
            try:
                return self._fetch(key, span, expect, limit)
            except _RangeRefusedError:
                self._suffixes = False
        if isinstance(span, int) and self._ranges:
            if (meta := self._head(key)) is None:
                return None
            span, expect = resolve_span(span, meta["size"]), _version(meta)
            blob = self.get(key, span or None, expect, limit)
            if blob and blob.size != meta["size"] and not blob.is_whole:
                raise ConflictError(f"{self.name}/{key}: it changed while it was being read")
            return blob
        if span is not None and self._ranges:
            try:
                return self._fetch(key, span, expect, limit)
            except _RangeRefusedError as refusal:
                self._ranges = not refusal.args[0]
        return self._fetch(key, None, expect, limit)

    def version(self, key: str) -> Version | None:
        meta = self._head(key)
        return meta and _version(meta)

    def put(self, key: str, data: Any, expect: Version | None) -> None:
        if self.read_only:
            raise self.refusal()
        if data is None:
            assert expect is ANY
            self._request(key, lambda: self._obstore.delete(self._store, key), "write_requests")
            return
        self.check_size(key, len(data), self.max_object_bytes)
        mode: Any = "overwrite" if expect is ANY else "create"
        if expect and expect is not ANY:
            if not expect.etag:
                raise UnsupportedError(
                    f"{self.name}/{key}: no ETag, so it cannot be updated safely"
                )
            mode = {"e_tag": expect.etag} | (
                {"version": expect.generation} if expect.generation else {}
            )

        def send() -> Any:
            self.stats.add(bytes_written=len(data))
            return self._obstore.put(self._store, key, data, mode=mode, use_multipart=False)

        if self._request(key, send, "write_requests") is None:
            kind = ConflictError if isinstance(mode, dict) else StoreError
            raise kind(f"{self.name}/{key}: not found when writing")

    def replace_by_parts(self, key: str, parts: Iterable[bytes], durable: bool) -> None:
        with local.staging_path() as path:
            local.save(path, parts)
            self.upload(key, path, 0)

    def copy(self, source: str, target: str, durable: bool) -> None:
        def send() -> bool:
            self._obstore.copy(self._store, source, target)
            return True

        if self._request(source, send, "write_requests") is None:
            raise StoreError(f"{self.name}/{source}: not found when copying")

    def upload(self, key: str, path: str, buffer_bytes: int) -> None:
        size = os.path.getsize(path)
        part = max(PART_BYTES, -(-size // MAX_PARTS))
        at_once = min(max(buffer_bytes // part - 1, 1), 8)

        def send() -> Any:
            self.stats.add(bytes_written=size)
            with open(path, "rb") as file:
                return self._obstore.put(
                    self._store, key, file, chunk_size=part, max_concurrency=at_once
                )

        if self._request(key, send, "write_requests") is None:
            raise StoreError(f"{self.name}/{key}: not found when writing")

    def _check_listable(self, prefix: str) -> None:
        if not self.can_list:
            raise UnsupportedError(f"{self.name}/{prefix}: HTTP has no listing")

    def walk(self, prefix: str) -> Iterator[tuple[str, int]]:
        self._check_listable(prefix)
        found = self._request(prefix, lambda: self._obstore.list(self._store, prefix).collect())
        return ((meta["path"].removeprefix(prefix), meta["size"]) for meta in found or ())

    def keys(self, prefix: str) -> Iterator[str]:
        self._check_listable(prefix)
        self._check_process()
        self.stats.add(read_requests=1)
        try:
            for page in self._obstore.list(self._store, prefix, chunk_size=1000):
                yield from (meta["path"].removeprefix(prefix) for meta in page)
        except Exception:  # the plain listing retries, and words the error
            yield from super().keys(prefix)

    def children(self, prefix: str) -> set[str]:
        self._check_listable(prefix)
        found = self._request(
            prefix, lambda: self._obstore.list_with_delimiter(self._store, prefix)
        )
        if found is None:
            return set()
        paths = [f"{path}/" for path in found["common_prefixes"]]
        paths += [meta["path"] for meta in found["objects"] if f"{meta['path']}/" != prefix]
        return {path.removeprefix(prefix) for path in paths} - {""}

    def delete(self, keys: Sequence[str]) -> None:
        if keys:
            self._request(
                keys[0], lambda: self._obstore.delete(self._store, list(keys)), "write_requests"
            )
