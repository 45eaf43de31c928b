"""Chooses an array's engine, once."""

from pyshard.engine.base import Engine
from pyshard.engine.file_engine import FileEngine
from pyshard.engine.nodes import Node
from pyshard.engine.object_engine import ObjectEngine
from pyshard.engine.settings import Settings
from pyshard.stores import Location


def open_engine(
    node: Node, settings: Settings, *, owner: Node | None = None, chunks_at: Location | None = None
) -> Engine:
    kind = ObjectEngine if (chunks_at or node.store).folder is None else FileEngine
    return kind(node, settings, owner, chunks_at)
