"""An object that S3 joins from parts: bytes that we send, and ranges that it copies itself."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple
from xml.sax.saxutils import escape

from pyshard.errors import StoreError
from pyshard.executor import run_to_the_end
from pyshard.format.marks import OBJECT_METADATA
from pyshard.stores.http import replies
from pyshard.stores.network import history
from pyshard.stores.network.failures import RequestError
from pyshard.stores.network.remote import MAX_PARTS, RemoteBackend
from pyshard.stores.protocol import ANY, Version
from pyshard.stores.s3.client import Client, size_of

MIN_PART_BYTES = 5 << 20  # of all but the last
COPY_BYTES = 128 << 20  # longer copies are split, and run side by side


class Copy(NamedTuple):
    source: str
    span: range


def copies(source: str, span: range) -> list[Copy]:
    """Parts for a range of an object, none much smaller than another."""
    count = min(-(-len(span) // COPY_BYTES), MAX_PARTS - 1)
    ends = [0, *(len(span) * number // count for number in range(1, count + 1))]
    return [Copy(source, span[start:stop]) for start, stop in itertools.pairwise(ends)]


def condition(expect: Version | None) -> dict[str, str]:
    if expect is ANY:
        return {}
    return {"if-none-match": "*"} if expect is None else {"if-match": expect.etag or ""}


def metadata(marks: str) -> dict[str, str]:
    return {f"x-amz-meta-{OBJECT_METADATA}": marks}


@contextlib.contextmanager
def lost_races() -> Iterator[None]:
    """Beside a 412, S3 says in two other ways that a conditional write must be begun anew."""
    try:
        yield
    except RequestError as failure:
        if failure.code in ("NoSuchKey", "ConditionalRequestConflict"):
            failure.status = 412
        raise


class Upload:
    def __init__(
        self, backend: RemoteBackend, client: Client, key: str, path: str, is_atomic: bool
    ) -> None:
        """Unless the completion `is_atomic`, the version is only checked just ahead of it."""
        self._is_atomic = is_atomic
        self._backend, self._client, self._key, self._path = backend, client, key, path
        self._query: dict[str, str] = {}

    def run(self, parts: Sequence[Any], expect: Version | None, at_once: int) -> Version | None:
        """Nothing shows until the completion. That cannot land late, since it is either repeated
        or aborted."""
        backend, marks = self._backend, history.following(expect)
        size = sum(len(part.span) if isinstance(part, Copy) else size_of(part) for part in parts)
        text = backend.metadata_for(self._key, expect, marks)
        backend.request(self._key, lambda: self._begin(text), is_write=True)
        is_complete = False

        def complete(_: str) -> Version:
            nonlocal is_complete
            # The ETag would not show that other bytes were there while a part was copied.
            if not self._is_atomic or isinstance(parts[0], Copy):
                backend.check_version(self._key, expect)
            headers = condition(expect) if self._is_atomic else {}
            with lost_races():
                answer = self._client.call("POST", self._path, self._query, headers, body)
            is_complete = True
            return replies.make_version(answer.findtext("{*}ETag"), size, 0, text)

        try:
            listed = run_to_the_end(at_once, self._add, enumerate(parts, 1))
            body = f"<CompleteMultipartUpload>{''.join(listed)}</CompleteMultipartUpload>".encode()
            return backend.write_once(self._key, expect, marks, complete)
        finally:
            if not is_complete:
                with contextlib.suppress(StoreError):
                    backend.request(self._key, self._abort, is_write=True)

    def _begin(self, marks: str) -> None:
        answer = self._client.call("POST", self._path, {"uploads": ""}, metadata(marks))
        if not (name := answer.findtext("{*}UploadId")):
            raise RequestError("it began no upload", 501)
        self._query = {"uploadId": name}

    def _add(self, numbered: tuple[int, Any]) -> str:
        number, part = numbered
        query = self._query | {"partNumber": str(number)}

        def once() -> str | None:
            if isinstance(part, Copy):
                # No x-amz-copy-source-if-match: SeaweedFS refuses a right one after an append.
                headers = {
                    "x-amz-copy-source": part.source,
                    "x-amz-copy-source-range": f"bytes={part.span.start}-{part.span.stop - 1}",
                }
                return self._client.call("PUT", self._path, query, headers).findtext("{*}ETag")
            self._backend.stats.add(bytes_written=size_of(part))
            return self._client.exchange("PUT", self._path, query, {}, part).headers.get("etag")

        etag = escape(self._backend.request(self._key, once, is_write=True) or "")
        return f"<Part><PartNumber>{number}</PartNumber><ETag>{etag}</ETag></Part>"

    def _abort(self) -> None:
        self._client.exchange("DELETE", self._path, self._query)
