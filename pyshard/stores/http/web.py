"""Files on a web server."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any
from urllib.parse import quote, urljoin, urlsplit

from pyshard.executor import Ahead
from pyshard.stores.backend import RefusedError, Wanted
from pyshard.stores.http import connections, replies
from pyshard.stores.http.transfers import Request, Response
from pyshard.stores.network.failures import HopelessError, RangeRefusedError, RequestError
from pyshard.stores.network.options import split, verification
from pyshard.stores.network.remote import RemoteBackend
from pyshard.stores.protocol import Blob, Span, Version
from pyshard.stores.redaction import digest, public_url, split_url

MAX_REDIRECTS = 10
RANGES_PER_REQUEST = 128  # Apache takes 200, and nginx a header of 8 KB

_REDIRECTS = (301, 302, 303, 307, 308)
_NOT_FOUND = (404, 410)
_IN_A_URL = "/%:@!$&'()*,;=~"
# Asking any other server, such as S3, for several ranges would start a download of the whole file.
_SERVES_SEVERAL_RANGES = re.compile(r"nginx|openresty|apache|caddy", re.IGNORECASE)


def _several(spans: Sequence[range], expect: Version | None) -> dict[str, str]:
    wanted = ",".join(f"{span.start}-{span.stop - 1}" for span in spans)
    return replies.conditions(None, expect) | {"range": f"bytes={wanted}"}


class WebBackend(RemoteBackend):
    read_only = "HTTP stores are read-only"
    can_list = False
    sends_ahead = True

    def __init__(self, url: str, storage_options: Mapping[str, Any]) -> None:
        tuning, rest = split(storage_options)
        super().__init__(tuning)
        self._url, self._options = url, dict(storage_options)
        self.name = public_url(url).rstrip("/")
        self.identity = digest(url.partition("?")[0]) if "***" in self.name else ""
        headers = {**rest.pop("client_options", {}).get("default_headers", {})}
        headers |= rest.pop("headers", {})
        self._verify = verification(rest.pop("verify", None))
        if unknown := rest.keys() - {"skip_signature", "allow_http"}:
            raise ValueError(f"HTTP has no option {min(unknown)!r}")
        parts = split_url(url)
        self._route = connections.route_to(parts, self._verify)
        self._headers = {name.lower(): value for name, value in headers.items()}
        if parts.username:
            self._headers["authorization"] = connections.basic_authorization(parts)
        self._path = quote(parts.path.rstrip("/"), _IN_A_URL)  # S3 would take a + for a space
        self._query = f"?{quote(parts.query, _IN_A_URL + '+?[]')}" if parts.query else ""
        self.fingerprint = digest(self.identity, self._query, sorted(self._headers.items()))
        self._answers_head = self._may_serve_several = True

    def __reduce__(self) -> tuple[Any, ...]:
        return WebBackend, (self._url, self._options)

    def _request(self, method: str, key: str, asked: dict[str, str], limit: int | None) -> Request:
        target, timeout = f"{self._path}/{quote(key)}{self._query}", self._tuning.timeout
        return Request(self._route, method, target, self._headers | asked, timeout, limit)

    def _exchange(
        self, method: str, key: str, asked: dict[str, str], limit: int | None
    ) -> Response:
        """Follows redirects. The user's headers go only to the server that the user named."""
        request = self._request(method, key, asked, limit)
        for _ in range(MAX_REDIRECTS + 1):
            response = connections.exchange(request)
            location = response.headers.get("location")
            if response.status not in _REDIRECTS or not location:
                self.costs.observe_latency(response.latency)
                return response
            try:
                location = quote(location, _IN_A_URL + "+?#[]", "latin-1")
                parts = urlsplit(urljoin(request.url, location))
                route = connections.route_to(parts, self._verify)
            except ValueError:
                raise HopelessError("it redirects to no http or https address") from None
            if self._route.is_secure and not route.is_secure:
                raise HopelessError("it redirects from https to http")
            is_upgrade = route.is_secure and route.host == self._route.host
            request = request._replace(
                route=route,
                target=(parts.path or "/") + (f"?{parts.query}" if parts.query else ""),
                headers=self._headers | asked if route == self._route or is_upgrade else asked,
            )
        raise HopelessError(f"it redirects more than {MAX_REDIRECTS} times")

    def send_ahead(self, wanted: Wanted, done: Callable[[], object]) -> Ahead | None:
        key, span, expect, limit = wanted
        if isinstance(span, list):
            asked, limit = _several(span, expect), replies.limit_for(span)
        else:
            asked = replies.conditions(span, expect)
        if not (self._may_serve_several if isinstance(span, list) else self.can_ask_for(span)):
            return None
        return connections.send_ahead(self._request("GET", key, asked, limit), done)

    def fetch(self, key: str, span: Span, expect: Version | None, limit: int | None) -> Blob | None:
        response = self._exchange("GET", key, replies.conditions(span, expect), limit)
        if response.status in _NOT_FOUND:
            return None
        if response.status in replies.RANGE_REFUSALS and span is not None:
            raise RangeRefusedError
        if response.status not in (200, 206):
            raise replies.failure_of(response)
        blob = replies.blob_of(response, span, expect, limit, f"{self.name}/{key}")
        self.stats.add(bytes_read=len(blob.data))
        if self._may_serve_several and response.status == 206:
            is_known = _SERVES_SEVERAL_RANGES.match(response.headers.get("server", ""))
            self.ranges_per_request = RANGES_PER_REQUEST if is_known else 1
        return blob

    def get_ranges(self, key: str, spans: Sequence[range], expect: Version) -> list[Blob] | None:
        def once() -> list[Blob] | None:
            try:
                asked = _several(spans, expect)
                response = self._exchange("GET", key, asked, replies.limit_for(spans))
                blobs = replies.blobs_of(response, list(spans), f"{self.name}/{key}")
            except RequestError:  # the plain requests will retry, and word the error
                blobs = None
            else:
                if response.status == 412:
                    raise replies.failure_of(response)
            if blobs is None:
                self._may_serve_several, self.ranges_per_request = False, 1
            else:
                self.stats.add(bytes_read=sum(map(len, spans)))
            return blobs

        return self.request(key, once) if self._may_serve_several else None

    def head(self, key: str) -> Version | None:
        response = self._exchange("HEAD", key, {}, 0)
        if response.status in _NOT_FOUND:
            return None
        if response.status != 200:
            raise replies.failure_of(response)
        if (size := replies.declared_size(response)) is None:
            raise HopelessError("no size", 501)
        return replies.version_of(response, size)

    def version(self, key: str) -> Version | None:
        if self._answers_head:
            try:
                return super().version(key)
            except RefusedError as error:
                if error.status not in (400, 403, 405, 501):
                    raise
        blob = self.get(key, range(1), None, None)
        self._answers_head = False
        return blob and blob.version
