"""One signed request to a bucket, in whichever region the bucket turns out to be."""

import contextlib
import functools
import hashlib
import hmac
import re
import time
from base64 import b64encode
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple
from urllib.parse import quote
from xml.etree import ElementTree

from pyshard.errors import LimitError
from pyshard.stores.http import connections, replies
from pyshard.stores.http.transfers import MAX_ERROR_BYTES, Request, Response
from pyshard.stores.local import named_errors
from pyshard.stores.network.failures import HopelessError, RequestError
from pyshard.stores.redaction import split_url
from pyshard.stores.s3 import endpoints
from pyshard.stores.s3.endpoints import Endpoint
from pyshard.stores.s3.login import Keys, Login

PIECE_BYTES = 64 << 10  # each must be sent within the timeout
MAX_XML_BYTES = 8 << 20  # twice a page of 1,000 of the longest keys
MAX_SENDS = 4  # of one request: each refusal may show a region, new keys or the need of a checksum

_STALE_KEYS = ("ExpiredToken", "InvalidToken", "TokenRefreshRequired", "InvalidAccessKeyId")
_ELSEWHERE = ("IllegalLocationConstraintException", "PermanentRedirect")
_NO_CHECKSUM = ("InvalidRequest", "MissingContentMD5")
_WORD = re.compile(r"[\w.-]{1,64}", re.ASCII)

Query = Mapping[str, str]
Headers = Mapping[str, str]


class FilePart(NamedTuple):
    """A body that is read as it is sent."""

    path: str
    span: range


def size_of(body: Any) -> int:
    return len(body.span if isinstance(body, FilePart) else body)


def _pieces(body: Any) -> Iterator[bytes | memoryview]:
    if not isinstance(body, FilePart):
        view = memoryview(body)
        yield from (view[at : at + PIECE_BYTES] for at in range(0, len(view), PIECE_BYTES))
        return
    with named_errors(body.path), open(body.path, "rb", buffering=0) as file:
        file.seek(body.span.start)
        for at in body.span[::PIECE_BYTES]:
            yield file.read(min(PIECE_BYTES, body.span.stop - at))


def _sha256(body: Any) -> str:
    digest = hashlib.sha256()
    for piece in _pieces(body) if isinstance(body, FilePart) else [body]:
        digest.update(piece)
    return digest.hexdigest()


def md5(body: Any) -> bytes:
    digest = hashlib.md5(usedforsecurity=False)
    for piece in _pieces(body):
        digest.update(piece)
    return digest.digest()


@functools.lru_cache(16)
def _signing_key(secret: str, scope: str) -> bytes:
    key = f"AWS4{secret}".encode()
    for part in scope.split("/"):
        key = hmac.digest(key, part.encode(), "sha256")
    return key


def authorization(
    keys: Keys, endpoint: Endpoint, method: str, path: str, query: str, headers: Mapping[str, str]
) -> str:
    """Signature Version 4. botocore's signer would write the session token to its debug log."""
    names = sorted(name for name in headers if name.startswith(("host", "x-amz-", "content-md5")))
    lines = [f"{name}:{' '.join(headers[name].split())}" for name in names]
    request = [method, path, query, *lines, "", ";".join(names), headers["x-amz-content-sha256"]]
    now = headers["x-amz-date"]
    scope = f"{now[:8]}/{endpoint.region}/{endpoint.service}/aws4_request"
    text = "\n".join(["AWS4-HMAC-SHA256", now, scope, _sha256("\n".join(request).encode())])
    signature = hmac.digest(_signing_key(keys.secret_key, scope), text.encode(), "sha256")
    return (
        f"AWS4-HMAC-SHA256 Credential={keys.access_key}/{scope}, "
        f"SignedHeaders={';'.join(names)}, Signature={signature.hex()}"
    )


def _document(response: Response, limit: int, where: str) -> ElementTree.Element | None:
    """A slow operation sends spaces ahead of its XML, to keep the connection alive."""
    text = bytes(replies.read_body(response, limit, where)).lstrip()
    try:
        return None if b"<!DOCTYPE" in text else ElementTree.fromstring(text)
    except ElementTree.ParseError:
        return None


def word_in(document: ElementTree.Element | None, name: str) -> str:
    text = "" if document is None else document.findtext(f"{{*}}{name}", "")
    return text if _WORD.fullmatch(text) else ""


class Client:
    def __init__(self, bucket: str, login: Login, timeout: float) -> None:
        if not _WORD.fullmatch(login.region):
            raise ValueError("the region is not a region's name")
        self.bucket, self._login, self._timeout = bucket, login, timeout
        self.endpoint: str = login.addressing.endpoint or ""
        # Only a bucket with Object Lock needs them, and they cost more than the signature's digest.
        self._sends_checksums = login.sends_checksums
        self._can_sign = True
        self._move_to(login.region)

    def _move_to(self, region: str) -> None:
        endpoint = endpoints.find(self.bucket, region, self._login.addressing)
        parts = split_url(endpoint.url)
        route = connections.route_to(parts, self._login.verify, self._login.proxy)
        self._address = endpoint, route, parts.path.rstrip("/")

    def _follow(self, region: str, refused_in: Endpoint) -> bool:
        """Returns whether that region is a new one to try."""
        if region == refused_in.region or not _WORD.fullmatch(region):
            return False
        try:
            self._move_to(region)
        except ValueError as error:
            raise HopelessError(f"it is in {region}, which cannot be reached: {error}") from None
        return True

    def _ask_for_region(self) -> None:
        """The reply to a HEAD of the bucket names it, also if that is a refusal."""
        try:
            response = self.exchange("HEAD", "")
            self._follow(response.headers.get("x-amz-bucket-region", ""), self._address[0])
        except RequestError as failure:
            if failure.is_transient:
                raise

    def _encryption(self, method: str, query: Mapping[str, Any], is_copy: bool) -> dict[str, str]:
        """For a request about an object. S3 refuses these headers where it needs none."""
        own_key = {} if method == "DELETE" else self._login.customer_key
        is_new = method in ("PUT", "POST") and "uploadId" not in query
        headers = own_key | (self._login.encryption if is_new else {})
        for name in own_key if is_copy else ():
            headers[name.replace("x-amz-", "x-amz-copy-source-")] = own_key[name]
        return headers

    def _request(
        self, method: str, path: str, query: Query, headers: Headers, body: Any, limit: int | None
    ) -> tuple[Request, Endpoint, Keys | None]:
        """Returns it with what it is signed for, and with."""
        login, (endpoint, route, root) = self._login, self._address
        sent = {name.lower(): value for name, value in login.headers.items()} | {**headers}
        if method in ("PUT", "POST"):
            sent["content-length"] = str(size_of(body))
        if path and (login.encryption or login.customer_key):
            sent |= self._encryption(method, query, "x-amz-copy-source" in sent)
        if login.pays:
            sent["x-amz-request-payer"] = "requester"
        sent["host"] = route.host
        target = f"{root}/{quote(path)}" if path else root or "/"
        search = "&".join(f"{name}={quote(str(query[name]), '')}" for name in sorted(query))
        if keys := login.keys():
            digest = "UNSIGNED-PAYLOAD" if login.skips_digest else _sha256(body)
            sent["x-amz-content-sha256"] = digest
            sent["x-amz-date"] = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
            sent |= {"x-amz-security-token": keys.token} if keys.token else {}
            sent["authorization"] = authorization(keys, endpoint, method, target, search, sent)
        target += f"?{search}" if search else ""
        request = Request(route, method, target, sent, self._timeout, limit, _pieces(body))
        return request, endpoint, keys

    def send_ahead(
        self, path: str, headers: Headers, limit: int | None, done: Callable[[], object]
    ) -> connections.SentAhead | None:
        """Not after a login has failed: each call of a read would wait for it in turn."""
        if not self._can_sign:
            return None
        try:
            request = self._request("GET", path, {}, headers, b"", limit)[0]
        except RequestError:
            self._can_sign = False
            return None
        return connections.send_ahead(request, done)

    def exchange(
        self,
        method: str,
        path: str,
        query: Query | None = None,
        headers: Headers | None = None,
        body: Any = b"",
        limit: int | None = MAX_ERROR_BYTES,
    ) -> Response:
        """Returns a reply of success, and raises RequestError for any other."""
        query, headers = query or {}, {**(headers or {})}
        is_upload = method == "PUT" and "x-amz-copy-source" not in headers
        has_checksum = "delete" in query or (is_upload and self._sends_checksums)
        for _ in range(MAX_SENDS):
            if has_checksum and "content-md5" not in headers:
                headers["content-md5"] = b64encode(md5(body)).decode()
            request, endpoint, keys = self._request(method, path, query, headers, body, limit)
            self._can_sign, response = True, connections.exchange(request)
            if 200 <= response.status < 300:
                self._sends_checksums |= is_upload and has_checksum
                return response
            document = None
            with contextlib.suppress(LimitError):
                document = _document(response, MAX_ERROR_BYTES, self.bucket)
            failure = replies.failure_of(response, word_in(document, "Code"))
            home = response.headers.get("x-amz-bucket-region") or word_in(document, "Region")
            if response.status not in (301, 302, 307, 400, 403):
                break
            is_elsewhere = failure.code in _ELSEWHERE or failure.status == 301
            if is_elsewhere and not home and (method, path) != ("HEAD", ""):
                self._ask_for_region()
            if self._follow(home, endpoint) or self._address[0] != endpoint:
                continue
            if is_upload and not has_checksum and failure.code in _NO_CHECKSUM:
                has_checksum = True
                continue
            # The answer to a HEAD has no body, and so no code.
            may_be_stale = failure.code in _STALE_KEYS or (method, failure.status) == ("HEAD", 400)
            if not (may_be_stale and self._login.renew(keys)):
                break
        raise failure

    def call(
        self, method: str, path: str, query: Query, headers: Headers | None = None, body: Any = b""
    ) -> ElementTree.Element:
        """For a request that is answered with XML, which may report an error despite a 200."""
        response = self.exchange(method, path, query, headers, body, MAX_XML_BYTES)
        document = _document(response, MAX_XML_BYTES, f"s3://{self.bucket}/{path}")
        if document is None:
            raise RequestError("its answer is cut off, or is not XML")
        if document.tag.rpartition("}")[2] == "Error":
            code = word_in(document, "Code")
            status = {"PreconditionFailed": 412, "ConditionalRequestConflict": 409}.get(code, 200)
            raise RequestError(f"it failed after it had begun ({code})", status, code)
        return document
