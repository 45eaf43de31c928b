"""Keeps credentials out of names and messages."""

import hashlib
import os
import re
import weakref
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NoReturn
from urllib.parse import SplitResult, quote, unquote, urlsplit

_SECRET_NAME = re.compile(r"secret|token|key|password|sas|authorization|credential", re.IGNORECASE)
# A password may hold any character, so after a colon it reaches as far as the last @.
_LOGIN = re.compile(
    r"(?<=://)(?!(?:localhost|127\.0\.0\.1|\[::1\]):\d+/)"
    r"(?:[^/?#]*:(?P<password>.*)|[^/?#]*)@(?P<rest>\S*)",
    re.DOTALL,
)
_QUERY = re.compile(r"(://[^\s?#]*)[?#][^\s\"]*")
_ESCAPING = "in a user's name or a password, write / ? # [ ] and @ with percent signs"


def secrets_in(options: Mapping[str, Any]) -> Iterator[str]:
    for name, value in options.items():
        if isinstance(value, Mapping):
            yield from secrets_in(value)
        elif isinstance(value, str):
            if len(value) > 3 and _SECRET_NAME.search(name):
                yield value
            if (login := _LOGIN.search(value)) and len(password := login["password"] or "") > 3:
                yield from (password, unquote(password), quote(password, ""))


def redact(text: str, secrets: Iterable[str] = ()) -> str:
    cloud = {n: v for n, v in os.environ.items() if n.startswith(("AWS_", "AZURE_", "GOOGLE_"))}
    for secret in sorted({*secrets, *secrets_in(cloud)}, key=len, reverse=True):
        text = text.replace(secret, "***")
    return _QUERY.sub(r"\1", _LOGIN.sub(_without_login, text))


def raise_alone(error: Exception) -> NoReturn:
    """Unlike `from None`, this keeps no link to the error being handled, which may hold secrets."""
    try:
        raise error from None
    finally:
        error.__context__ = None


def digest(*settings: Any) -> str:
    """Tells settings apart without showing the secrets among them."""
    return hashlib.sha256(repr(settings).encode()).hexdigest()[:32]


def _without_login(found: re.Match[str]) -> str:
    """What may be a password, but may as well be a port and a path with an @, leaves stars."""
    password = found["password"] or ""
    if "?" in password or "#" in password:  # so the rest may be of a query
        return "***"
    return "***@" * ("/" in password) + found["rest"]


def public_url(url: str) -> str:
    return re.split("[?#]", _LOGIN.sub(_without_login, url, 1))[0]


def split_url(url: str) -> SplitResult:
    """The parser's own errors quote what may be a password."""
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https"):
            _ = parts.port
        elif ":" in parts.netloc and "@" in url:
            raise ValueError
    except ValueError:
        raise_alone(ValueError(f"{public_url(url)}: its host or its port is invalid; {_ESCAPING}"))
    return parts


_names: dict[int, str] = {}


def lasting_name(thing: object) -> str:
    """A name for an object that has none. Unlike its id, no later object gets the same."""
    if id(thing) not in _names:
        weakref.finalize(thing, _names.pop, id(thing), None)
    return _names.setdefault(id(thing), os.urandom(8).hex())
