"""Chooses an array's engine, once."""

from pyshard.engine.base import Engine
from pyshard.engine.files import FileEngine
from pyshard.engine.node_documents import Node
from pyshard.engine.objects import ObjectEngine
from pyshard.engine.rectilinear import RectilinearEngine
from pyshard.engine.settings import Settings
from pyshard.engine.v2_separator import UnannouncedFiles, UnannouncedObjects
from pyshard.stores import Location


def open_engine(
    node: Node, settings: Settings, *, owner: Node | None = None, chunks_at: Location | None = None
) -> Engine:
    is_folder = (chunks_at or node.store).folder is not None
    kind: type[Engine] = FileEngine if is_folder else ObjectEngine
    if node.zarr_format == 2 and node.document.get("dimension_separator") is None:
        kind = UnannouncedFiles if is_folder else UnannouncedObjects
    engine = kind(node, settings, owner, chunks_at)
    if engine.metadata.rectilinear:
        return RectilinearEngine(node, settings, owner, chunks_at)
    return engine
