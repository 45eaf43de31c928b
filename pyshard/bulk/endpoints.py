"""From what a user passes as a job's source or target to a store and its settings."""

from collections.abc import Mapping
from typing import Any

from pyshard import api, nodes
from pyshard.array import Array
from pyshard.group import Group
from pyshard.nodes import Node, Settings
from pyshard.stores import Store

_SETTINGS = {"threads": "threads", "durable": "durable", "write_strategy": "rewrite"}


def check_options(options: Mapping[str, Any]) -> None:
    if unknown := options.keys() - {*_SETTINGS, "storage_options"}:
        hint = ": join it to the store" if "path" in unknown else ""
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}{hint}")


def locate(given: Any, mode: str, options: Mapping[str, Any]) -> tuple[Store, Settings]:
    """An open array or group keeps those of its settings that `options` does not name."""
    if not isinstance(given, Array | Group):
        return api.locate(given, mode, **options)
    if isinstance(given, Array) and given._batch:
        raise ValueError("cannot run a bulk job on an array inside its batch")
    own = given._stored.settings if isinstance(given, Array) else given._settings
    if mode == "r+":
        own.check_writable(given.store)
    if not options:
        return given.store, own
    _, asked = api.locate(given.store, mode, **options)
    named = {field: getattr(asked, field) for name, field in _SETTINGS.items() if name in options}
    return given.store, own._replace(**named)


def current_node(given: Any, store: Store, kind: str | None = None) -> Node:
    """As it is stored now, since an open object may have missed an append."""
    if isinstance(given, Array | Group):
        return nodes.load(store, kind, given.zarr_format)
    return nodes.load(store, kind)
