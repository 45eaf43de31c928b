"""What can become of one try of a request."""

from pyshard.stores.backend import ForbiddenError, RefusedError

# S3 gives some of these with a 400, or inside a 200.
TRANSIENT_CODES = frozenset(
    {
        *("RequestTimeout", "IncompleteBody", "BadDigest", "XAmzContentSHA256Mismatch"),
        *("InternalError", "ServiceUnavailable", "SlowDown", "Throttling", "OperationAborted"),
    }
)
# Where the service's code alone would not tell a user what to do.
_ADVICE = {
    "InvalidObjectState": "it is archived, and must be restored first",
    "BlobArchived": "it is archived, and must be rehydrated first",
    "RequestTimeTooSkewed": "this machine's clock is wrong",
    "SecondLevelDomainForbidden": "pass storage_options={'addressing_style': 'virtual'}",
    "IllegalLocationConstraintException": "name the bucket's region in storage_options",
}


class RequestError(Exception):
    """Without a status, no whole answer came. The text is safe to show."""

    def __init__(self, cause: str, status: int = 0, code: str = "", pause: float = 0) -> None:
        super().__init__(cause)
        self.status, self.code = status, code
        self.pause = pause  # the seconds that the server asks for before another try

    @property
    def is_transient(self) -> bool:
        if self.code in TRANSIENT_CODES or self.status in (0, 408, 409, 429):
            return True
        return self.status >= 500 and self.status not in (501, 505)

    @property
    def may_have_landed(self) -> bool:
        return self.is_transient and not 400 <= self.status < 500

    @property
    def may_land_later(self) -> bool:
        """The service itself has not answered, so the request may still be on its way."""
        return self.may_have_landed and self.status in (0, 502, 504)

    def final(self, where: str, tries: int) -> RefusedError:
        kind = ForbiddenError if self.status == 403 else RefusedError
        advice = f": {_ADVICE[self.code]}" if self.code in _ADVICE else ""
        error = kind(f"{where}: {self}{advice}" + (f" (tried {tries} times)" if tries > 1 else ""))
        error.status, error.code = self.status, self.code
        return error


class HopelessError(RequestError):
    """Another try would fail alike, as after a bad certificate."""

    is_transient = False


class UnsentError(RequestError):
    """No connection was made."""

    may_have_landed = False


class RangeRefusedError(Exception):
    """The server does not serve this range."""


class UnknownSizeError(Exception):
    """The server sent a range, and did not say of how many bytes."""
