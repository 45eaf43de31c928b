"""Where bytes are kept: a few methods for each kind of backend, and a Location in one."""

from pyshard.stores.backend import ANY, Blob, Version
from pyshard.stores.location import Location, MemoryStore
from pyshard.stores.resolve import resolve

__all__ = ["ANY", "Blob", "Location", "MemoryStore", "Version", "resolve"]
