"""From whatever a user passes as a store to a Location."""

import os
import re
import sys
import weakref
from collections.abc import Mapping
from typing import Any

from pyshard._native import system
from pyshard.stores.adapters.custom import CustomBackend
from pyshard.stores.adapters.dicts import DictBackend
from pyshard.stores.backend import Backend
from pyshard.stores.local import LocalBackend
from pyshard.stores.location import Location
from pyshard.stores.memory import MemoryBackend
from pyshard.stores.network.options import asks_for_obstore, split
from pyshard.stores.protocol import Store
from pyshard.stores.redaction import public_url, raise_alone, redact, secrets_in, split_url
from pyshard.stores.s3.login import from_s3fs, needs_obstore

_SCHEME = "memory://"
_named: weakref.WeakValueDictionary[str, MemoryBackend] = weakref.WeakValueDictionary()


def _in_memory(store: Any) -> Any:
    """Takes a dict, and a memory:// URL, as zarr-python does. Anything else stays as it is.

    A URL's store lasts while something that is in it is open."""
    if type(store) is dict:
        return Location(DictBackend(store))
    if isinstance(store, str) and store.startswith(_SCHEME):
        name, _, path = store.removeprefix(_SCHEME).partition("/")
        new = MemoryBackend(None, _SCHEME + name if name else "")
        return Location(_named.setdefault(new.name, new)).child(path)
    return store


_REMOTE_SCHEMES = ("http", "https", "s3", "s3a", "gs", "az", "azure", "abfs", "abfss")
_ZIP = r"(?is)(.*?)/([^/]+\.(?:zip|ozx))(/.*)?"


def _zip(holder: Location, key: str, inside: str | None) -> Location:
    from pyshard.stores.zip_file import ZipBackend

    return Location(ZipBackend(holder, key)).child(inside or "")


def from_path(path: str) -> Location:
    """Takes it literally, even if it starts with a tilde."""
    if not path:
        raise ValueError("the path of a store is empty")
    backend = LocalBackend(path)
    found = re.fullmatch(_ZIP, backend.name)
    if found and not os.path.isdir(system.for_os(f"{found[1]}/{found[2]}")):
        return _zip(Location(LocalBackend(f"{found[1]}/")), found[2], found[3])
    return Location(backend)


def _remote(url: str, scheme: str, options: Mapping[str, Any]) -> Backend:
    """Each kind is imported only when it is used."""
    rest = split(options)[1]
    kind: Any
    if scheme in ("http", "https") and not asks_for_obstore(rest):
        from pyshard.stores.http.web import WebBackend as kind
    elif scheme in ("s3", "s3a") and not needs_obstore(url, rest):
        from pyshard.stores.s3.bucket import S3Backend as kind
    else:
        from pyshard.stores.obstore.bucket import ObstoreBackend as kind
    try:
        return kind(url, options)
    except ValueError as error:
        cause = redact(str(error), secrets_in({**options, "url": url}))
        raise_alone(ValueError(f"{public_url(url)}: bad URL or storage_options: {cause}"))


def _from_url(url: str, scheme: str, options: Mapping[str, Any]) -> Location:
    from urllib.parse import unquote

    parts = split_url(url)
    # A parser would drop what follows, and so lead a write or a delete to the folder above.
    if scheme not in ("http", "https") and (mark := re.search("[#?]", url)):
        raise ValueError(
            f"{public_url(url)}: a {mark[0]!r} follows, which in a URL ends the path; if it is "
            f"part of a name, write it as %{ord(mark[0]):X}"
        )
    if scheme == "file":
        host = "" if parts.netloc == "localhost" else parts.netloc
        return from_path(system.path_of_url(host, unquote(parts.path)))
    if scheme not in _REMOTE_SCHEMES:
        raise ValueError(
            f"{public_url(url)}: unknown kind of URL: use http(s), s3, gs, az or file, or pass a "
            "pyshard.MemoryStore, an obstore store or an fsspec filesystem"
        )
    if found := re.fullmatch(_ZIP, parts.path):
        holder = _remote(parts._replace(path=found[1]).geturl(), scheme, options)
        return _zip(Location(holder), unquote(found[2]), unquote(found[3] or ""))
    return Location(_remote(url, scheme, options))


def _own_for_fsspec(filesystem: Any, root: str, options: Mapping[str, Any]) -> Location | None:
    from urllib.parse import quote

    from pyshard.stores.adapters.fsspec_files import FsspecMemory, plain_path

    kind = type(filesystem).__name__
    if kind == "LocalFileSystem":
        return from_path(plain_path(filesystem, root))
    if kind == "MemoryFileSystem":
        return Location(FsspecMemory(filesystem, root))
    if (settings := from_s3fs(filesystem)) is not None:
        url = f"s3://{quote(root.split('://')[-1].strip('/'))}"
        return Location(_remote(url, "s3", settings | dict(options)))
    return None


def _from_fsspec(filesystem: Any, root: str, options: Mapping[str, Any]) -> Location:
    from pyshard.stores.adapters.fsspec_files import FsspecBackend

    if type(filesystem).__name__ == "DirFileSystem":
        return _from_fsspec(filesystem.fs, f"{filesystem.path}/{root}", options)
    own = _own_for_fsspec(filesystem, root, options)
    return own or Location(FsspecBackend(filesystem, root, options))


def _from_obstore(store: Any, options: Mapping[str, Any]) -> Location:
    from pyshard.stores.obstore.bucket import ObstoreBackend

    if type(store).__name__ == "LocalStore":
        return from_path(str(store.prefix or "/"))
    return Location(ObstoreBackend(store, options))


def own_store_for(theirs: Any, options: Mapping[str, Any]) -> Location | None:
    """Ours for the same bytes as a store of zarr-python's, which is faster and safe beside other
    writers. Only for the exact classes, since a subclass may do more than store bytes."""
    from zarr import storage

    from pyshard.stores.adapters.zarr_stores import ZarrMemory, layers_of

    kind = type(theirs)
    if kind is storage.WrapperStore:
        return own_store_for(layers_of(theirs)[1], options)
    if kind is storage.LocalStore:
        return from_path(str(theirs.root))  # where a tilde is a name like any other
    if kind is storage.MemoryStore:
        return Location(ZarrMemory(theirs))
    if kind is storage.ObjectStore:
        return _from_obstore(theirs.store, options)
    if kind is storage.FsspecStore:
        return _own_for_fsspec(getattr(theirs.fs, "sync_fs", theirs.fs), theirs.path, options)
    return None


def through_zarr(theirs: Any, loop: Any = None, prototype: Any = None) -> Location:
    """Calls a store of zarr-python's, with the locks of the folder that it may lead to."""
    from zarr.storage import LocalStore

    from pyshard.stores.adapters.zarr_stores import ZarrBackend, layers_of

    inner = layers_of(theirs)[-1]
    if isinstance(inner, LocalStore):
        return Location(ZarrBackend(theirs, LocalBackend(str(inner.root)), loop, prototype))
    below = own_store_for(inner, {})
    return Location(ZarrBackend(theirs, below.backend if below else None, loop, prototype))


def _from_zarr(theirs: Any, options: Mapping[str, Any]) -> Location:
    from zarr.storage import ZipStore

    from pyshard.stores.adapters.zarr_stores import redefines_absence

    if type(theirs) is ZipStore and theirs.read_only and theirs.path:
        holder, name = os.path.split(os.path.join(os.getcwd(), theirs.path))
        return _zip(Location(LocalBackend(holder)), name, None)
    # A store for writing keeps our route, which alone has conditions.
    is_bypassed = not (theirs.read_only and redefines_absence(theirs))
    found = (is_bypassed and own_store_for(theirs, options)) or through_zarr(theirs)
    if theirs.read_only:
        found.backend.read_only = "the zarr-python store is read-only"
    return found


def resolve(
    store: Any, path: str = "", storage_options: Mapping[str, Any] | None = None
) -> Location:
    store, options = _in_memory(store), storage_options or {}
    fsspec, zarr = sys.modules.get("fsspec"), sys.modules.get("zarr")
    if isinstance(store, Location):
        found = Location(store.backend, store.prefix) if store.is_immutable else store
    elif isinstance(store, Store):
        found = Location(store if isinstance(store, Backend) else CustomBackend(store))
    elif isinstance(store, str | bytes | os.PathLike):
        location = os.fsdecode(store)
        url = re.match(r"([A-Za-z][\w+.:-]*)://", location)
        if url:
            found = _from_url(location, url[1].lower(), options)
        elif re.match(r"(?is)\s*(https?|s3a?):/+[^/]*:.*@", location):  # which a path would show
            raise ValueError("a URL with a password is misspelt, or has passed through pathlib")
        else:
            found = from_path(os.path.expanduser(location))
    elif fsspec and isinstance(store, fsspec.AbstractFileSystem):
        if hasattr(store, "fs") and hasattr(store, "path"):  # it has a root to stay within
            return _from_fsspec(store, "", options).child(path)
        return _from_fsspec(store, path, options)
    elif fsspec and isinstance(store, fsspec.FSMap):
        found = _from_fsspec(store.fs, store.root, options)
    elif type(store).__module__.startswith("obstore"):
        found = _from_obstore(store, options)
    elif zarr and isinstance(store, zarr.abc.store.Store):
        found = _from_zarr(store, options)
    elif zarr and isinstance(place := getattr(store, "store_path", store), zarr.storage.StorePath):
        found = _from_zarr(place.store, options).child(place.path)
    else:
        raise TypeError(
            "a store is a path, a URL, a pyshard or zarr-python store, an obstore store or an "
            f"fsspec filesystem, not {type(store).__module__}.{type(store).__name__}"
        )
    return found.child(path) if path != "" else found
