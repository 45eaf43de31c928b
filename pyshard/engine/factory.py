"""Puts an array's engine together."""

from pyshard.engine.base import ArrayDocument, Engine
from pyshard.engine.files import FileEngine
from pyshard.engine.node_documents import Node
from pyshard.engine.objects import ObjectEngine
from pyshard.engine.rectilinear import RectilinearEngine
from pyshard.engine.settings import Settings
from pyshard.engine.v2_separator import SeparatorSearch
from pyshard.stores import Location


def open_engine(
    node: Node, settings: Settings, *, owner: Node | None = None, chunks_at: Location | None = None
) -> Engine:
    """ArrayDocument explains `owner` and `chunks_at`."""
    store = chunks_at or node.store
    in_folder = store.folder is not None
    document = ArrayDocument(node, owner, chunks_at, SeparatorSearch(store, in_folder))
    engine = FileEngine(document, settings) if in_folder else ObjectEngine(document, settings)
    return RectilinearEngine(engine) if engine.metadata.rectilinear else engine
