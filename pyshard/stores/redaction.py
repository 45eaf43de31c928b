"""Keeps credentials out of names and messages."""

import os
import re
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


def public_url(text: str) -> str:
    return _QUERY.sub(r"\1", _USER.sub("", text))
