"""`attrs` of OME nodes: a copy, which warns that a change to it is not stored.

Storing it instead would break programs that take the copy apart, to use it for another image.
"""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from typing import Any, SupportsIndex

_MESSAGE = (
    "this changes only a copy of the attributes, and is not stored: use image.update(...), or "
    "pyshard.open_group(node.store, 'r+').attrs. For a copy to edit, call attrs.copy()"
)


def _warns(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def changed(self: Any, *arguments: Any, **keywords: Any) -> Any:
        warnings.warn(_MESSAGE, stacklevel=2)
        return method(self, *arguments, **keywords)

    return changed


def _copied(value: Any, as_dict: type, as_list: type) -> Any:
    if isinstance(value, dict):
        return as_dict({key: _copied(each, as_dict, as_list) for key, each in value.items()})
    if isinstance(value, list):
        return as_list(_copied(each, as_dict, as_list) for each in value)
    return value


class _Unstored:
    """Any copy of one is plain, all the way down."""

    def copy(self) -> Any:
        return _copied(self, dict, list)

    __copy__ = copy

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        plain = self.copy()
        return type(plain), (plain,)


class _UnstoredDict(_Unstored, dict[str, Any]):  # type: ignore[misc]
    __setitem__, __delitem__ = _warns(dict.__setitem__), _warns(dict.__delitem__)
    __ior__, update, clear = _warns(dict.__ior__), _warns(dict.update), _warns(dict.clear)
    pop, popitem = _warns(dict.pop), _warns(dict.popitem)

    def setdefault(self, key: str, default: Any = None) -> Any:
        if key not in self:
            warnings.warn(_MESSAGE, stacklevel=2)
        return super().setdefault(key, default)


class _UnstoredList(_Unstored, list[Any]):  # type: ignore[misc]
    __setitem__, __delitem__ = _warns(list.__setitem__), _warns(list.__delitem__)
    __iadd__, __imul__, clear = _warns(list.__iadd__), _warns(list.__imul__), _warns(list.clear)
    append, extend, insert = _warns(list.append), _warns(list.extend), _warns(list.insert)
    pop, remove = _warns(list.pop), _warns(list.remove)
    reverse, sort = _warns(list.reverse), _warns(list.sort)


def warning_copy(attributes: dict[str, Any]) -> dict[str, Any]:
    return _copied(attributes, _UnstoredDict, _UnstoredList)  # type: ignore[no-any-return]
