"""From whatever a user passes as a store to a Store."""

import os
import re
import sys
from collections.abc import Mapping
from typing import Any

from pyshard.stores.backend import Backend
from pyshard.stores.local import LocalBackend
from pyshard.stores.memory import MemoryBackend
from pyshard.stores.redaction import public_url
from pyshard.stores.remote import RemoteBackend
from pyshard.stores.store import Store

_REMOTE_SCHEMES = ("http", "https", "s3", "s3a", "gs", "az", "azure", "abfs", "abfss")
_ZIP = r"(?is)(.*?)/([^/?]+\.(?:zip|ozx))(/[^?]*)?"


def _zip(holder: Store, key: str, inside: str | None) -> Store:
    from pyshard.stores.archive import ZipBackend

    return Store(ZipBackend(holder, key))._child(inside or "")


def _from_path(path: str) -> Store:
    if not path:
        raise ValueError("the path of a store is empty")
    backend = LocalBackend(os.path.expanduser(path))
    found = re.fullmatch(_ZIP, backend.name)
    if found and not os.path.isdir(f"{found[1]}/{found[2]}"):
        return _zip(Store(LocalBackend(found[1] or "/")), found[2], found[3])
    return Store(backend)


def _from_url(url: str, scheme: str, options: Mapping[str, Any]) -> Store:
    from urllib.parse import unquote, urlsplit

    parts = urlsplit(url)
    if scheme == "file":
        host = "" if parts.netloc == "localhost" else parts.netloc
        return _from_path(unquote(host + parts.path))
    if scheme not in _REMOTE_SCHEMES:
        raise ValueError(
            f"{public_url(url)}: unknown kind of URL: use http(s), s3, gs, az or file, or pass a "
            "pyshard.MemoryStore, an obstore store or an fsspec filesystem"
        )
    if found := re.fullmatch(_ZIP, parts.path):
        holder = RemoteBackend(parts._replace(path=found[1]).geturl(), options)
        return _zip(Store(holder), unquote(found[2]), unquote(found[3] or ""))
    return Store(RemoteBackend(url, options))


def _from_fsspec(filesystem: Any, root: str, options: Mapping[str, Any]) -> Store:
    from pyshard.stores.fsspec_files import FsspecBackend

    kind = type(filesystem).__name__
    if kind == "DirFileSystem":
        return _from_fsspec(filesystem.fs, f"{filesystem.path}/{root}", options)
    if kind == "LocalFileSystem":
        return _from_path(filesystem._strip_protocol(root))
    backend: Backend = FsspecBackend(filesystem, root, options)
    if kind == "MemoryFileSystem":  # it lives in this process, so our own lock makes it safe
        backend = MemoryBackend(filesystem.get_mapper(root), backend.name)
    return Store(backend)


def resolve(store: Any, path: str = "", storage_options: Mapping[str, Any] | None = None) -> Store:
    options = storage_options or {}
    fsspec = sys.modules.get("fsspec")
    if isinstance(store, Store):
        found = store
    elif isinstance(store, str | bytes | os.PathLike):
        location = os.fsdecode(store)
        url = re.match(r"([A-Za-z][\w+.:-]*)://", location)
        found = _from_url(location, url[1].lower(), options) if url else _from_path(location)
    elif fsspec and isinstance(store, fsspec.AbstractFileSystem):
        if hasattr(store, "fs") and hasattr(store, "path"):  # it has a root to stay within
            return _from_fsspec(store, "", options)._child(path)
        return _from_fsspec(store, path, options)
    elif fsspec and isinstance(store, fsspec.FSMap):
        found = _from_fsspec(store.fs, store.root, options)
    elif type(store).__module__.startswith("obstore"):
        is_local = type(store).__name__ == "LocalStore"
        found = (
            _from_path(str(store.prefix or "/"))
            if is_local
            else Store(RemoteBackend(store, options))
        )
    else:
        raise TypeError(
            "a store is a path, a URL, a pyshard store, an obstore store or an fsspec filesystem, "
            f"not {type(store).__module__}.{type(store).__name__}"
        )
    return found._child(path) if path != "" else found
