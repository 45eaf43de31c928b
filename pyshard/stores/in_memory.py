"""zarr-python's two short ways to ask for a store in memory: a dict, and a memory:// URL."""

import weakref
from typing import Any

from pyshard.stores import Location
from pyshard.stores.memory import MemoryBackend

_SCHEME = "memory://"
_named: weakref.WeakValueDictionary[str, MemoryBackend] = weakref.WeakValueDictionary()


def as_store(store: Any) -> Any:
    """Anything else stays as it is. A URL's store lasts while something that is in it is open."""
    if type(store) is dict:
        return Location(MemoryBackend(store, f"{_SCHEME}{id(store):x}"))  # locks go by the name
    if isinstance(store, str) and store.startswith(_SCHEME):
        name, _, path = store.removeprefix(_SCHEME).partition("/")
        new = MemoryBackend(None, _SCHEME + name if name else "")
        return Location(_named.setdefault(new.name, new)).child(path)
    return store
