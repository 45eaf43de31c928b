"""Computes all of an existing array again. The new shards are staged, so that the array stays as
it was until they are whole, and may itself be their source."""

from __future__ import annotations

from pyshard.engine import node_documents, upkeep
from pyshard.engine.base import Engine, parse_metadata
from pyshard.engine.factory import open_engine
from pyshard.engine.node_documents import Node
from pyshard.errors import MetadataError, UnsupportedError
from pyshard.format import documents, marks
from pyshard.jobs.job import Job
from pyshard.nodes.attributes import Attributes
from pyshard.nodes.drafts import Draft
from pyshard.nodes.transaction import Destination
from pyshard.stores import Location
from pyshard.stores.resolve import from_path


def real_store(store: Location) -> Location:
    """A transaction does not replace what a link leads to."""
    return from_path(store.place) if store.is_link else store


def _draft_like(target: Engine, node: Node) -> Draft:
    """Returns a draft of the document as it is, with the separator that open handles use."""
    if not target.metadata.keys_are_announced:
        document = node.document | {"dimension_separator": target.grid.separator}
        node = node_documents.parse(node.store, node.key, documents.encode(document, node.where))
    return Draft(node._replace(store=target.store))


def rebuild(
    target: Engine, job: Job, resume: bool, staged: Node | None = None, is_sealed: bool = False
) -> None:
    """The job gets its tree here. `staged` is the array's document, if a killed run has left it
    only in the staging folder."""
    if target.chunks_at:
        raise UnsupportedError(
            f"{target.node.store}: its chunks are in another store; open it there"
        )
    if target.store.is_link:
        target = open_engine(target.node._replace(store=real_store(target.store)), target.settings)
    node, metadata = staged or target.node, target.metadata
    tree = {"": _draft_like(target, node)}

    def take_latest() -> None:
        now = parse_metadata(latest := node_documents.reload(node))
        if now.shape != metadata.shape or not now.stores_like(metadata):
            raise MetadataError(f"{node.where}: it was resized or replaced meanwhile")
        tree[""] = _draft_like(target, latest)

    job = job._replace(tree=tree, last_check=take_latest)
    change = job.change(True, resume, keeps_attributes=True, is_sealed=is_sealed)
    Destination(target.store, target.settings).put(change)
    if upkeep.is_marked_unfinished(attributes := Attributes(tree[""].node, target.settings)):
        del attributes[marks.REBUILD_ATTRIBUTE]
