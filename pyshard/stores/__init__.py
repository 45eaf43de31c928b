"""Where bytes are kept: a few methods for each kind of backend, and one Store above them."""

from pyshard.stores.backend import ANY, Blob, Version
from pyshard.stores.resolve import resolve
from pyshard.stores.store import MemoryStore, Store

__all__ = ["ANY", "Blob", "MemoryStore", "Store", "Version", "resolve"]
