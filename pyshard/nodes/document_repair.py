"""Mends an array's document where other readers see something else in the array than we do."""

from pyshard.engine import claims, node_documents, upkeep
from pyshard.engine.base import Engine
from pyshard.engine.node_documents import Node
from pyshard.engine.upkeep import Repair
from pyshard.format.documents import Document
from pyshard.nodes import consolidated


def repair_document(engine: Engine) -> list[Repair]:
    """No chunk changes, and neither do the values that pyshard reads."""
    faults = upkeep.verify_document(engine)
    if not faults:
        return []
    if upkeep.mended_document(engine) is None:
        advice = "left as it is, since no metadata can mend it: {}"
        return [Repair(fault.key, False, advice.format(fault.message)) for fault in faults]

    def change(node: Node) -> Document:
        claims.check_may_edit(node.store, node.raw)
        engine.adopt(node)
        return upkeep.mended_document(engine) or node.document

    engine.adopt(node_documents.update(engine.node, change, engine.settings))
    consolidated.renew(engine.store, engine.node.zarr_format, engine.settings)
    return [Repair(fault.key, True, f"mended: {fault.message}") for fault in faults]
