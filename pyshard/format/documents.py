"""JSON documents: reading what real files hold, and writing only what every peer reads."""

import json
from collections.abc import Mapping
from types import UnionType
from typing import Any

import numpy as np

from pyshard.errors import LimitError, MetadataError, PyshardError

MAX_DOCUMENT_BYTES = 64 << 20
MAX_JSON_DEPTH = 128

Document = dict[str, Any]

_INDENTED = json.JSONEncoder(indent=2)


def decode(raw: bytes, where: str) -> Document:
    try:
        document = json.loads(raw)  # from bytes, it skips a byte-order mark
    except RecursionError:
        raise _too_deep(where) from None
    except ValueError as error:
        raise MetadataError(f"{where}: malformed JSON: {error}") from None
    if not isinstance(document, dict):
        raise MetadataError(f"{where}: malformed: the JSON is not an object")
    check_depth(document, raw, where)
    return document


def encode(document: Document, where: str) -> bytes:
    """Returns the bytes to store. It refuses a document that could not be read again."""
    try:
        raw = _INDENTED.encode(document).encode()
    except RecursionError:
        raise _too_deep(where) from None
    check_depth(document, raw, where)
    if len(raw) > MAX_DOCUMENT_BYTES:
        raw = json.dumps(document, separators=(",", ":")).encode()
    return within_limit(raw, where)


def within_limit(raw: bytes, where: str) -> bytes:
    if len(raw) > MAX_DOCUMENT_BYTES:
        raise LimitError(f"{where}: metadata exceeds the limit of {MAX_DOCUMENT_BYTES} bytes")
    return raw


def _too_deep(where: str) -> LimitError:
    return LimitError(f"{where}: JSON nests deeper than the limit of {MAX_JSON_DEPTH}")


def check_depth(document: Document, raw: bytes, where: str, levels_above: int = 0) -> None:
    """`raw` is the document as JSON."""
    most = MAX_JSON_DEPTH - levels_above
    if raw.count(b"[") + raw.count(b"{") <= most:
        return
    level: list[Any] = [document]
    for _ in range(most):
        level = [
            child
            for each in level
            for child in (each.values() if isinstance(each, dict) else each)
            if isinstance(child, dict | list)
        ]
        if not level:
            return
    raise _too_deep(where)


def _plain(value: object) -> object:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"attributes must be JSON values, and {type(value).__name__} is none")


def plain_attributes(attributes: Mapping[str, Any]) -> Document:
    """A copy of a user's attributes as JSON values."""
    if not isinstance(attributes, Mapping) or not all(isinstance(key, str) for key in attributes):
        raise TypeError("attributes must be a mapping with strings as keys")
    try:
        text = _STRICT.encode(dict(attributes))
        text.encode()  # which refuses a lone surrogate
        return dict(_PORTABLE.decode(text))
    except (ValueError, OverflowError, RecursionError) as error:
        raise ValueError(
            "attributes must be strict JSON for other tools to open them, with valid Unicode and "
            f"no NaN, infinity or number beyond a double's range: {error}"
        ) from None


def _portable_integer(text: str) -> int:
    float(value := int(text))  # tensorstore reads a large one as a double, and refuses an overflow
    return value


_STRICT = json.JSONEncoder(default=_plain, allow_nan=False, ensure_ascii=False)
_PORTABLE = json.JSONDecoder(parse_int=_portable_integer)


def check_unicode(value: object, what: str) -> None:
    """Refuses a lone surrogate, as from a file name that is not UTF-8. So do other readers."""
    try:
        json.dumps(value, ensure_ascii=False).encode()
    except UnicodeEncodeError as error:
        found = error.object[max(error.start - 30, 0) : error.end + 30]
        raise ValueError(f"{what} holds text that is not valid Unicode: {found!a}") from None


class located:
    """Makes what a parser raises name its document. A ValueError means that it is malformed."""

    __slots__ = ("_where",)

    def __init__(self, where: str) -> None:
        self._where = where

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, PyshardError):
            raise type(error)(f"{self._where}: {error}") from None
        if isinstance(error, ValueError):
            raise MetadataError(f"{self._where}: {error}") from None


def field(
    document: Mapping[str, Any], name: str, kind: type | UnionType, default: Any = ...
) -> Any:
    """A field of the given type. Null counts as absent."""
    value = document.get(name)
    if value is None:
        if default is ...:
            raise ValueError(f"{name!r} is missing")
        return default
    if not isinstance(value, kind):
        raise ValueError(f"{name!r} has the wrong type: {value!r:.100}")
    return value


def integer(config: Mapping[str, Any], name: str, default: Any, low: int, high: int) -> int:
    value = field(config, name, int | str, default)  # netCDF writes numbers as strings
    if not str(value).removeprefix("-").isdecimal() or not low <= int(value) <= high:
        raise ValueError(f"{name!r} must be an integer from {low} to {high}, not {value!r:.100}")
    return int(value)


def named(value: object, what: str) -> tuple[str, Document]:
    """The name and configuration of a v3 extension point."""
    if isinstance(value, str):
        return value, {}
    if not isinstance(value, dict) or not isinstance(value.get("name"), str):
        raise ValueError(f"{what} must be a name or an object with a name, not {value!r:.100}")
    check_settings(what, value, "name", "configuration", "must_understand")
    return value["name"], field(value, "configuration", dict, {})


def may_be_ignored(value: object) -> bool:
    """Whether an unknown field's value says that readers need not understand it."""
    return isinstance(value, dict) and value.get("must_understand") is False


def check_settings(what: str, config: Mapping[str, Any], *known: str) -> None:
    """Refuses an unknown setting, which could change where the bytes are, or what they mean."""
    if unknown := [name for name in config.keys() - known if not may_be_ignored(config[name])]:
        raise ValueError(f"{what} has no setting {min(unknown)!r:.100}")
