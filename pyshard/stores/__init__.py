"""Where bytes are kept: the Store protocol, a file for each kind, and a Location in one."""

from pyshard.errors import ConflictError
from pyshard.stores.location import Location, MemoryStore
from pyshard.stores.protocol import ANY, Blob, Store, Version
from pyshard.stores.resolve import resolve

__all__ = ["ANY", "Blob", "ConflictError", "Location", "MemoryStore", "Store", "Version", "resolve"]
