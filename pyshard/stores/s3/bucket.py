"""Objects under a prefix of an S3 bucket."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any
from urllib.parse import unquote_plus
from xml.etree.ElementTree import Element
from xml.sax.saxutils import escape

from pyshard.errors import ConflictError, LimitError, StoreError
from pyshard.executor import Ahead, finish, run_to_the_end
from pyshard.stores.backend import RefusedError, Wanted
from pyshard.stores.http import replies
from pyshard.stores.network import probes, strays
from pyshard.stores.network.failures import (
    TRANSIENT_CODES,
    HopelessError,
    RangeRefusedError,
    RequestError,
)
from pyshard.stores.network.options import split
from pyshard.stores.network.remote import MAX_LISTED, MAX_PARTS, PART_BYTES, RemoteBackend
from pyshard.stores.protocol import ANY, Blob, Span, Version
from pyshard.stores.redaction import public_url
from pyshard.stores.s3 import endpoints, multipart
from pyshard.stores.s3.client import Client, FilePart, md5, size_of, word_in
from pyshard.stores.s3.login import Login

MAX_SINGLE_BYTES = 5 << 30  # of one put or copy
BULK_KEYS = 1000  # fewer are deleted one by one, where more services check a condition
MAX_EMPTY_PAGES = 1000  # in a row; S3 gives some where many versions have been deleted

_NOT_OFFERED = (400, 403, 405, 501)


@contextlib.contextmanager
def _unless_absent() -> Iterator[None]:
    """Any other 404 may be a gateway's, or be about the bucket."""
    try:
        yield
    except RequestError as failure:
        if failure.status == 404 and not failure.code:
            raise HopelessError(f"{failure}, but not with S3's NoSuchKey", 404) from None
        if (failure.status, failure.code) != (404, "NoSuchKey"):
            raise


class S3Backend(RemoteBackend):
    min_kept_bytes: int | None = multipart.MIN_PART_BYTES
    sends_ahead = True
    _wants_bare_tags = False  # as Ceph does, whose puts never match an ETag in quotes

    def __init__(
        self, url: str, storage_options: Mapping[str, Any], client: Client | None = None
    ) -> None:
        tuning, rest = split(storage_options)
        super().__init__(tuning)
        self._url, self._options = url, dict(storage_options)
        bucket, path = endpoints.bucket_and_path(url)
        self._client = client or Client(bucket, Login(rest), tuning.timeout)
        self._root = f"{path.strip('/')}/".lstrip("/")
        if any(part in ("", ".", "..") for part in self._root.split("/")[:-1]):
            raise ValueError("its path has an empty part, '.' or '..'")
        self.name = f"s3://{bucket}/{self._root}"[:-1]
        self.identity = self.fingerprint = public_url(self._client.endpoint)
        self.service = f"{self.identity} s3://{bucket}"
        self.max_object_bytes = tuning.max_object_bytes or MAX_SINGLE_BYTES
        self._listed: dict[str, str] = {}  # the ETags that `tree` saw, for `delete`

    def __reduce__(self) -> tuple[Any, ...]:
        return S3Backend, (self._url, self._options)

    def sibling(self) -> "S3Backend":
        return S3Backend(self._url, self._options, self._client)

    def outermost(self) -> tuple["S3Backend", str]:
        return self._bucket if self._root else self, self._root

    @functools.cached_property
    def _bucket(self) -> "S3Backend":
        bucket = S3Backend(f"s3://{self._client.bucket}", self._options, self._client)
        bucket.become_outermost_of(self, self._root)
        return bucket

    def send_ahead(self, wanted: Wanted, done: Callable[[], object]) -> Ahead | None:
        key, span, expect, limit = wanted
        if isinstance(span, list) or not self.can_ask_for(span):
            return None
        asked = replies.conditions(span, expect)
        return self._client.send_ahead(self._root + key, asked, limit, done)

    def fetch(self, key: str, span: Span, expect: Version | None, limit: int | None) -> Blob | None:
        asked = replies.conditions(span, expect)
        try:
            with _unless_absent():
                got = self._client.exchange("GET", self._root + key, {}, asked, limit=limit)
                self.costs.observe_latency(got.latency)
                blob = replies.blob_of(got, span, expect, limit, f"{self.name}/{key}")
                self.stats.add(bytes_read=len(blob.data))
                return blob
        except RequestError as failure:
            if span is not None and failure.status in (416, 501):
                raise RangeRefusedError from None
            raise
        return None

    def head(self, key: str) -> Version | None:
        """It asks for the first byte, since a 404 to a HEAD does not say what is missing."""
        path, first = self._root + key, replies.conditions(range(1), None)
        try:
            with _unless_absent():
                response = self._client.exchange("GET", path, {}, first)
                if (size := replies.whole_size(response)) is None:
                    raise HopelessError("it gives no size", 501)
                return replies.version_of(response, size)
            return None
        except RequestError as failure:
            if failure.status not in (403, 416, 501):  # as if it is archived, or empty
                raise
        try:
            response = self._client.exchange("HEAD", path)
            return replies.version_of(response, replies.declared_size(response) or 0)
        except RequestError as failure:
            if failure.status == 404:  # it has just been deleted, as another try will show
                raise RequestError("its answers disagree on whether it exists", 409) from None
            raise

    def send(self, key: str, data: Any, expect: Version | None, marks: str) -> Version:
        headers = multipart.condition(expect) | multipart.metadata(marks)
        if self._wants_bare_tags and "if-match" in headers:
            headers["if-match"] = headers["if-match"].strip('"')
        self.stats.add(bytes_written=size_of(data))
        with multipart.lost_races():
            response = self._client.exchange("PUT", self._root + key, {}, headers, data)
        etag = response.headers.get("etag")
        return replies.make_version(etag, size_of(data), 0, marks)

    def store_once(self, key: str, data: Any, expect: Version | None) -> Version | None:
        # A put's ETag is a digest of its bytes, so storing earlier bytes again would make the
        # condition of a stray request true again. An upload in parts gets another ETag.
        awaited = self.strays_of(key, expect)
        if not awaited or strays.state_of((digest := md5(data)).hex()) not in awaited:
            return super().store_once(key, data, expect)
        if strays.state_of(f"{md5(digest).hex()}-1") in awaited or not self._checks_completions():
            raise self.stray_refusal(key, max(awaited.values()))
        return self._in_parts(key, [data], expect)

    def _in_parts(self, key: str, parts: Sequence[Any], expect: Version | None) -> Version | None:
        path, is_atomic = self._root + key, self._checks_completions()
        upload = multipart.Upload(self, self._client, key, path, is_atomic)
        return finish(lambda: upload.run(parts, expect, min(8, self.costs.concurrency)))

    def _is_shown(self, kind: str, trial: Callable[["S3Backend", str], bool]) -> bool:
        with contextlib.suppress(StoreError):
            return self.probed(kind, trial)
        return False

    def _checks_puts(self, folder: str | None = None) -> bool:
        if super()._checks_puts(folder):
            return True
        self._wants_bare_tags = self.probed("bare put", S3Backend._try_bare_puts, folder)
        return self._wants_bare_tags

    def _try_bare_puts(self, key: str) -> bool:
        self._wants_bare_tags = True
        return self._try_puts(key)

    def _checks_completions(self) -> bool:
        return self._is_shown("completion", S3Backend._try_completions)

    def _try_completions(self, key: str) -> bool:
        def write(key: str, expect: Version | None) -> Version | None:
            upload = multipart.Upload(self, self._client, key, self._root + key, True)
            return upload.run([b"probe"], expect, 1)

        return probes.honours_conditions(key, write, lambda: self.clear(key))

    @property
    def deletes_conditionally(self) -> bool:  # type: ignore[override]
        return self._is_shown("delete", S3Backend._try_deletes)

    def _try_deletes(self, key: str, in_bulk: bool = False) -> bool:
        """Whether the scratch object outlives a delete of another version."""
        self.clear(key)  # which is refused if it could not be cleared away
        try:
            self._store(key, b"probe", None)
            with contextlib.suppress(ConflictError):
                if in_bulk:
                    self._delete_in_bulk({key: probes.WRONG.etag}, True)
                else:
                    self.request(key, lambda: self._remove(key, probes.WRONG), is_write=True)
            return self.version(key) is not None
        finally:
            self.clear(key)

    def can_extend(self) -> bool:
        return self.min_kept_bytes is not None and self._checks_completions()

    def extend(self, key: str, kept: Sequence[range], data: Any, expect: Version) -> bool:
        self.check_writable()
        self.check_size(key, sum(map(len, kept)) + len(data), self._tuning.max_object_bytes)
        copies = [part for span in kept for part in multipart.copies(self._source(key), span)]
        if len(copies) >= MAX_PARTS:
            return False
        try:
            self._in_parts(key, [*copies, data], expect)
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
        self.check_writable()
        size = os.path.getsize(path)
        if size <= PART_BYTES or (size <= self.max_object_bytes and not self._checks_completions()):
            return self.store_once(key, FilePart(path, range(size)), expect)
        step = max(PART_BYTES, -(-size // MAX_PARTS))
        parts = [FilePart(path, range(size)[at : at + step]) for at in range(0, size, step)]
        return self._in_parts(key, parts, expect)

    def _source(self, key: str) -> str:
        return endpoints.copy_source(self._client.bucket, self._root + key)

    def copy(self, source: str, target: str) -> None:
        """It needs no condition: a copy that lands late finds its staged source gone."""
        self.check_no_stray_delete(target)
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
        parts = multipart.copies(self._source(source), range(found.size or 0))
        self._in_parts(target, parts or [b""], self.version(target))

    def _remove(self, key: str, expect: Version) -> None:
        condition = replies.conditions(None, expect)
        with _unless_absent():
            self._client.exchange("DELETE", self._root + key, {}, condition)

    def remove(self, key: str, expect: Version) -> None:
        is_checked = not expect.etag or self.deletes_conditionally
        if not is_checked and (now := self.head(key)) and now.etag != expect.etag:
            raise RequestError("it has changed", 412)
        try:
            self._remove(key, expect)
        except RequestError as failure:
            if is_checked or failure.status != 501:
                raise
            self._remove(key, ANY)

    def delete(self, keys: Sequence[str]) -> None:
        """Only the versions that were listed, so that a request that lands late does no harm."""
        found = {key: self._listed.pop(key, None) for key in keys}
        at_once = self.costs.concurrency
        is_checked = len(found) >= BULK_KEYS and self._is_shown(
            "bulk delete", functools.partial(S3Backend._try_deletes, in_bulk=True)
        )
        if is_checked or (len(found) >= BULK_KEYS and not self.deletes_conditionally):
            items = list(found.items())
            batches = [dict(items[at : at + BULK_KEYS]) for at in range(0, len(items), BULK_KEYS)]
            try:
                run_to_the_end(
                    min(at_once, 4), lambda batch: self._delete_in_bulk(batch, is_checked), batches
                )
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

    def _delete_in_bulk(self, left: dict[str, str | None], is_checked: bool) -> None:
        def once() -> None:
            nonlocal left
            objects = "".join(
                f"<Object><Key>{escape(self._root + key, {chr(13): '&#13;'})}</Key>"
                + (f"<ETag>{escape(etag)}</ETag>" if etag else "")
                + "</Object>"
                for key, etag in left.items()
            )
            body = f"<Delete><Quiet>true</Quiet>{objects}</Delete>".encode()
            try:
                answer = self._client.call("POST", "", {"delete": ""}, {}, body)
            except RequestError as failure:
                if failure.may_land_later:
                    self.note_stray_deletes(left if is_checked else dict.fromkeys(left))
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
        seen: set[int] = set()  # digests of the tokens and the pages so far
        count = empty_pages = 0
        while True:
            page = self.request(prefix, lambda: self._client.call("GET", "", query))
            if not page.tag.endswith("ListBucketResult"):
                raise StoreError(f"{self.name}/{prefix}: the answer is not a listing")
            decode = unquote_plus if page.findtext("{*}EncodingType") == "url" else str
            paths = []
            for kind, field in (("Contents", "Key"), ("CommonPrefixes", "Prefix")):
                for entry in page.iterfind(f"{{*}}{kind}"):
                    if (path := decode(entry.findtext(f"{{*}}{field}", ""))).startswith(start):
                        paths.append(path)
                        is_marker = kind == "Contents" and path.endswith("/")  # of an empty folder
                        if path != start and not is_marker:
                            yield path[len(start) :], entry
            if page.findtext("{*}IsTruncated") != "true":
                return
            if not (token := page.findtext("{*}NextContinuationToken")):
                raise StoreError(f"{self.name}/{prefix}: its listing is cut off")
            digests = {hash(token), hash(tuple(paths))} if paths else {hash(token)}
            if digests & seen:
                raise StoreError(f"{self.name}/{prefix}: its listing goes round in a circle")
            seen |= digests
            count, empty_pages = count + len(paths), 0 if paths else empty_pages + 1
            if count > MAX_LISTED or empty_pages > MAX_EMPTY_PAGES:
                raise LimitError(
                    f"{self.name}/{prefix}: its listing exceeds the limit of {MAX_LISTED} names, "
                    f"or of {MAX_EMPTY_PAGES} empty pages in a row"
                )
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
