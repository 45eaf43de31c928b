"""Keeps credentials out of names and messages."""

import hashlib
import os
import re
import weakref
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

_SECRET_NAME = re.compile(r"secret|token|key|password|sas|authorization|credential", re.IGNORECASE)
_USER = re.compile(r"(?<=://)[^/\s]*@")
_QUERY = re.compile(r"(://[^\s?#]*)[?#][^\s\"]*")


def secrets_in(options: Mapping[str, Any]) -> Iterator[str]:
    for name, value in options.items():
        if isinstance(value, Mapping):
            yield from secrets_in(value)
        elif isinstance(value, str) and len(value) > 3 and _SECRET_NAME.search(name):
            yield value


def redact(text: str, secrets: Iterable[str] = ()) -> str:
    cloud = {n: v for n, v in os.environ.items() if n.startswith(("AWS_", "AZURE_", "GOOGLE_"))}
    for secret in sorted({*secrets, *secrets_in(cloud)}, key=len, reverse=True):
        text = text.replace(secret, "***")
    return public_url(text)


def digest(*settings: Any) -> str:
    """Tells settings apart without showing the secrets among them."""
    return hashlib.sha256(repr(settings).encode()).hexdigest()[:32]


def public_url(text: str) -> str:
    return _QUERY.sub(r"\1", _USER.sub("", text))


_names: dict[int, str] = {}


def lasting_name(thing: object) -> str:
    """A name for an object that has none. Unlike its id, no later object gets the same."""
    if id(thing) not in _names:
        weakref.finalize(thing, _names.pop, id(thing), None)
    return _names.setdefault(id(thing), os.urandom(8).hex())
