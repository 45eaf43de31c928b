"""From whatever a user passes as a store to a Location."""

import os
import re
import sys
from collections.abc import Mapping
from typing import Any

from pyshard.stores.backend import Backend
from pyshard.stores.local import LocalBackend
from pyshard.stores.location import Location
from pyshard.stores.memory import MemoryBackend
from pyshard.stores.redaction import public_url
from pyshard.stores.remote import RemoteBackend

_REMOTE_SCHEMES = ("http", "https", "s3", "s3a", "gs", "az", "azure", "abfs", "abfss")
_ZIP = r"(?is)(.*?)/([^/?]+\.(?:zip|ozx))(/[^?]*)?"


def _zip(holder: Location, key: str, inside: str | None) -> Location:
    from pyshard.stores.archive import ZipBackend

    return Location(ZipBackend(holder, key)).child(inside or "")


def from_path(path: str) -> Location:
    """Takes it literally, even if it starts with a tilde."""
    if not path:
        raise ValueError("the path of a store is empty")
    backend = LocalBackend(path)
    found = re.fullmatch(_ZIP, backend.name)
    if found and not os.path.isdir(f"{found[1]}/{found[2]}"):
        return _zip(Location(LocalBackend(found[1] or "/")), found[2], found[3])
    return Location(backend)


def _from_url(url: str, scheme: str, options: Mapping[str, Any]) -> Location:
    from urllib.parse import unquote, urlsplit

    parts = urlsplit(url)
    # A parser would drop what follows, and so lead a write or a delete to the folder above.
    if scheme not in ("http", "https") and (mark := re.search("[#?]", url)):
        raise ValueError(
            f"{public_url(url)}: a {mark[0]!r} follows, which in a URL ends the path; if it is "
            f"part of a name, write it as %{ord(mark[0]):X}"
        )
    if scheme == "file":
        host = "" if parts.netloc == "localhost" else parts.netloc
        return from_path(os.path.expanduser(host) + unquote(parts.path))
    if scheme not in _REMOTE_SCHEMES:
        raise ValueError(
            f"{public_url(url)}: unknown kind of URL: use http(s), s3, gs, az or file, or pass a "
            "pyshard.MemoryStore, an obstore store or an fsspec filesystem"
        )
    if found := re.fullmatch(_ZIP, parts.path):
        holder = RemoteBackend(parts._replace(path=found[1]).geturl(), options)
        return _zip(Location(holder), unquote(found[2]), unquote(found[3] or ""))
    return Location(RemoteBackend(url, options))


def _from_fsspec(filesystem: Any, root: str, options: Mapping[str, Any]) -> Location:
    from pyshard.stores.fsspec_files import FsspecBackend

    kind = type(filesystem).__name__
    if kind == "DirFileSystem":
        return _from_fsspec(filesystem.fs, f"{filesystem.path}/{root}", options)
    if kind == "LocalFileSystem":
        return from_path(filesystem._strip_protocol(root))
    backend: Backend = FsspecBackend(filesystem, root, options)
    if kind == "MemoryFileSystem":  # it lives in this process, so our own lock makes it safe
        backend = MemoryBackend(filesystem.get_mapper(root), backend.name)
    return Location(backend)


def resolve(
    store: Any, path: str = "", storage_options: Mapping[str, Any] | None = None
) -> Location:
    options = storage_options or {}
    fsspec = sys.modules.get("fsspec")
    if isinstance(store, Location):
        found = store
    elif isinstance(store, str | bytes | os.PathLike):
        location = os.fsdecode(store)
        url = re.match(r"([A-Za-z][\w+.:-]*)://", location)
        if url:
            found = _from_url(location, url[1].lower(), options)
        else:
            found = from_path(os.path.expanduser(location))
    elif fsspec and isinstance(store, fsspec.AbstractFileSystem):
        if hasattr(store, "fs") and hasattr(store, "path"):  # it has a root to stay within
            return _from_fsspec(store, "", options).child(path)
        return _from_fsspec(store, path, options)
    elif fsspec and isinstance(store, fsspec.FSMap):
        found = _from_fsspec(store.fs, store.root, options)
    elif type(store).__module__.startswith("obstore"):
        is_local = type(store).__name__ == "LocalStore"
        found = (
            from_path(str(store.prefix or "/"))
            if is_local
            else Location(RemoteBackend(store, options))
        )
    else:
        raise TypeError(
            "a store is a path, a URL, a pyshard store, an obstore store or an fsspec filesystem, "
            f"not {type(store).__module__}.{type(store).__name__}"
        )
    return found.child(path) if path != "" else found
