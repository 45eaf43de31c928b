"""Objects under a prefix of an S3 bucket."""

import contextlib
import functools
import hashlib
import os
import time
from base64 import b64encode
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any
from urllib.parse import quote, unquote, unquote_plus, urlsplit
from xml.etree.ElementTree import Element
from xml.sax.saxutils import escape

from pyshard.errors import ConflictError, StoreError
from pyshard.stores.backend import RefusedError
from pyshard.stores.executor import finish, run_to_the_end
from pyshard.stores.network import history, replies
from pyshard.stores.network.failures import TRANSIENT_CODES, RangeRefusedError, RequestError
from pyshard.stores.network.options import split
from pyshard.stores.network.remote import MAX_PARTS, PART_BYTES, History, RemoteBackend
from pyshard.stores.network.s3 import multipart
from pyshard.stores.network.s3.client import Client, FilePart, size_of, word_in
from pyshard.stores.network.s3.login import Login
from pyshard.stores.protocol import ANY, Blob, Span, Version
from pyshard.stores.redaction import public_url

MAX_SINGLE_BYTES = 5 << 30  # of one put or copy
BULK_KEYS = 1000  # fewer are deleted one by one, where more services check a condition

_NO_SUCH_KEY = ("NoSuchKey", "NotFound", "")
_NOT_OFFERED = (400, 403, 405, 501)


@contextlib.contextmanager
def _unless_absent() -> Iterator[None]:
    try:
        yield
    except RequestError as failure:
        if failure.status != 404 or failure.code not in _NO_SUCH_KEY:
            raise


class S3Backend(RemoteBackend):
    min_kept_bytes: int | None = multipart.MIN_PART_BYTES

    def __init__(self, url: str, storage_options: Mapping[str, Any]) -> None:
        tuning, rest = split(storage_options)
        super().__init__(tuning)
        self._url, self._options = url, dict(storage_options)
        parts, login = urlsplit(url), Login(rest)
        self.name = public_url(url).rstrip("/")
        self._client = Client(parts.netloc, login, tuning.timeout)
        self._root = f"{unquote(parts.path).strip('/')}/".lstrip("/")
        if any(part in ("", ".", "..") for part in self._root.split("/")[:-1]):
            raise ValueError("its path has an empty part, '.' or '..'")
        self.identity = self.fingerprint = public_url(login.endpoint or "")
        self.service = f"{self.identity} s3://{parts.netloc}"
        self.max_object_bytes = tuning.max_object_bytes or MAX_SINGLE_BYTES
        self._listed: dict[str, str] = {}  # the ETags that `tree` saw, for `delete`

    def __reduce__(self) -> tuple[Any, ...]:
        return S3Backend, (self._url, self._options)

    def outermost(self) -> tuple["S3Backend", str]:
        return self._bucket, self._root

    @functools.cached_property
    def _bucket(self) -> "S3Backend":
        """It shares the connections and the counters."""
        bucket = object.__new__(S3Backend)
        url = urlsplit(self._url)._replace(path="").geturl()
        vars(bucket).update(
            vars(self), name=url, stats=self.stats, token=object(), _url=url, _root="", _listed={}
        )
        return bucket

    def fetch(self, key: str, span: Span, expect: Version | None, limit: int | None) -> Blob | None:
        asked, began = replies.conditions(span, expect), time.monotonic()
        try:
            with _unless_absent(), self._client.exchange("GET", self._root + key, {}, asked) as got:
                self.link.observe_latency(time.monotonic() - began)
                blob = replies.blob_of(got, span, expect, limit, f"{self.name}/{key}")
                self.stats.add(bytes_read=len(blob.data))
                return blob
        except RequestError as failure:
            if span is not None and failure.status in (416, 501):
                raise RangeRefusedError from None
            raise
        return None

    def head(self, key: str) -> Version | None:
        with _unless_absent(), self._client.exchange("HEAD", self._root + key) as response:
            return replies.version_of(response, replies.declared_size(response) or 0)
        return None

    def send(self, key: str, data: Any, expect: Version | None, marks: History) -> Version:
        headers = multipart.condition(expect) | multipart.metadata(marks)
        self.stats.add(bytes_written=size_of(data))
        with (
            multipart.lost_races(),
            self._client.exchange("PUT", self._root + key, {}, headers, data) as response,
        ):
            etag = response.headers.get("etag")
        return replies.make_version(etag, size_of(data), 0, history.encode(marks))

    def store_once(self, key: str, data: Any, expect: Version | None) -> Version | None:
        # A put's ETag is a digest of its bytes, so storing earlier bytes again would make the
        # condition of a stray request true again. An upload in parts gets another ETag.
        if self.has_stray_write(key) and self._checks_completions():
            return self._in_parts(key, [data], expect)
        return super().store_once(key, data, expect)

    def _in_parts(
        self, key: str, parts: Sequence[Any], expect: Version | None, at_once: int = 8
    ) -> Version | None:
        path, is_atomic = self._root + key, self._checks_completions()
        upload = multipart.Upload(self, self._client, key, path, is_atomic)
        return finish(lambda: upload.run(parts, expect, min(at_once, self.link.concurrency)))

    def _checks_completions(self) -> bool:
        def store(backend: S3Backend, key: str, data: bytes, expect: Version | None) -> Any:
            return multipart.Upload(backend, self._client, key, self._root + key, True).run(
                [data], expect, 1
            )

        return bool(self.honours_conditions("completion", store))

    def can_extend(self) -> bool:
        return self.min_kept_bytes is not None and self._checks_completions()

    def extend(self, key: str, kept: int, data: Any, expect: Version) -> bool:
        self.check_conditions()
        self.check_size(key, kept + len(data), self._tuning.max_object_bytes)
        try:
            self._in_parts(key, [*multipart.copies(self._source(key), kept), data], expect)
        except RefusedError as error:
            now = self.version(key)
            if now is None or now.identity != expect.identity:  # so the copy's range was wrong
                raise ConflictError(f"{self.name}/{key}: another writer changed it") from None
            if error.status not in _NOT_OFFERED or error.code in TRANSIENT_CODES:
                raise
            self.min_kept_bytes = None
            return False
        return True

    def upload(
        self, key: str, path: str, buffer_bytes: int, expect: Version | None
    ) -> Version | None:
        self.check_conditions()
        size = os.path.getsize(path)
        if size <= PART_BYTES:
            return self.store_once(key, FilePart(path, range(size)), expect)
        step = max(PART_BYTES, -(-size // MAX_PARTS))
        parts = [FilePart(path, range(size)[at : at + step]) for at in range(0, size, step)]
        return self._in_parts(key, parts, expect)

    def _source(self, key: str) -> str:
        return quote(f"/{self._client.bucket}/{self._root}{key}")

    def copy(self, source: str, target: str, durable: bool) -> None:
        """It needs no condition: a copy that lands late finds its staged source gone."""
        headers = {"x-amz-copy-source": self._source(source)}
        try:
            if not self.has_stray_write(target):
                self.request(
                    source, lambda: self._client.call("PUT", self._root + target, {}, headers), True
                )
                return
        except RefusedError as error:
            if error.status != 400:  # as for a source that is too large for one copy
                raise
        if (found := self.version(source)) is None:
            raise StoreError(f"{self.name}/{source}: not found when copying")
        parts = multipart.copies(self._source(source), found.size or 0)
        self._in_parts(target, parts or [b""], self.version(target))

    def remove(self, key: str, expect: Version) -> None:
        try:
            with (
                _unless_absent(),
                self._client.exchange(
                    "DELETE", self._root + key, {}, replies.conditions(None, expect)
                ),
            ):
                pass
        except RequestError as failure:
            if failure.status != 501 or not expect.etag:
                raise
            if (now := self.head(key)) and now.etag != expect.etag:
                raise RequestError("it has changed", 412) from None
            self.remove(key, ANY)

    def delete(self, keys: Sequence[str]) -> None:
        """Only the versions that were listed, so that a request that lands late does no harm."""
        found = {key: self._listed.pop(key, None) for key in keys}
        at_once = self.link.concurrency
        if len(found) >= BULK_KEYS:
            items = list(found.items())
            batches = [dict(items[at : at + BULK_KEYS]) for at in range(0, len(items), BULK_KEYS)]
            try:
                run_to_the_end(min(at_once, 4), self._delete_in_bulk, batches)
                return
            except RefusedError as error:
                if error.status not in (400, 405, 501):
                    raise

        def delete(key: str) -> None:
            if not (etag := found[key]):
                self.put(key, None, ANY)
                return
            with contextlib.suppress(ConflictError):
                self.delete_once(key, Version(etag, etag))

        run_to_the_end(at_once, delete, found)

    def _delete_in_bulk(self, left: dict[str, str | None]) -> None:
        def once() -> None:
            nonlocal left
            objects = "".join(
                f"<Object><Key>{escape(self._root + key, {chr(13): '&#13;'})}</Key>"
                + (f"<ETag>{escape(etag)}</ETag>" if etag else "")
                + "</Object>"
                for key, etag in left.items()
            )
            body = f"<Delete><Quiet>true</Quiet>{objects}</Delete>".encode()
            md5 = b64encode(hashlib.md5(body, usedforsecurity=False).digest()).decode()
            try:
                answer = self._client.call("POST", "", {"delete": ""}, {"content-md5": md5}, body)
            except RequestError as failure:
                self.warn_of_stray_delete(next(iter(left)), failure)
                raise
            codes = {
                each.findtext("{*}Key", "").removeprefix(self._root): code
                for each in answer.iterfind("{*}Error")
                if (code := word_in(each, "Code")) not in ("NoSuchKey", "PreconditionFailed")
            }
            left = {key: left.get(key) for key in codes}
            if codes:
                key = min(codes, key=lambda key: codes[key] in TRANSIENT_CODES)
                raise RequestError(f"{key} was not deleted ({codes[key]})", 200, codes[key])

        self.request("", once, is_write=True)

    def _list(self, prefix: str, **more: str) -> Iterator[tuple[str, Element]]:
        """Each object and folder below a prefix, by its name without that."""
        start = self._root + prefix
        query = {"list-type": "2", "prefix": start, "encoding-type": "url", **more}
        while True:
            page = self.request(prefix, lambda: self._client.call("GET", "", query))
            if not page.tag.endswith("ListBucketResult"):
                raise StoreError(f"{self.name}/{prefix}: the answer is not a listing")
            decode = unquote_plus if page.findtext("{*}EncodingType") == "url" else str
            for kind, field in (("Contents", "Key"), ("CommonPrefixes", "Prefix")):
                for entry in page.iterfind(f"{{*}}{kind}"):
                    path = decode(entry.findtext(f"{{*}}{field}", ""))
                    is_marker = kind == "Contents" and path.endswith("/")  # of an empty folder
                    if path.startswith(start) and path != start and not is_marker:
                        yield path[len(start) :], entry
            if page.findtext("{*}IsTruncated") != "true":
                return
            token = page.findtext("{*}NextContinuationToken")
            if not token or token == query.get("continuation-token"):
                raise StoreError(f"{self.name}/{prefix}: its listing is cut off")
            query["continuation-token"] = token

    def walk(self, prefix: str) -> Iterator[tuple[str, int]]:
        return ((key, int(entry.findtext("{*}Size", "0"))) for key, entry in self._list(prefix))

    def versions(self, prefix: str) -> Iterator[tuple[str, Version | None]]:
        for key, entry in self._list(prefix):
            yield key, Version(etag, etag) if (etag := entry.findtext("{*}ETag")) else None

    def children(self, prefix: str) -> set[str]:
        return {name for name, _ in self._list(prefix, delimiter="/")}

    def tree(self, prefix: str, enters: Callable[[str], bool]) -> Iterator[str]:
        for key, entry in self._list(prefix):
            self._listed[prefix + key] = entry.findtext("{*}ETag", "")
            yield key
