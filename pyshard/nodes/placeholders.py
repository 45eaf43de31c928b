"""The document of a node whose files come and go.

A placeholder has an extension that readers must understand, and that none does. So no tool takes
missing shards for the fill value. That extension, its *mark*, says which job stored it and which
files are the node's.
"""

from __future__ import annotations

import contextlib
import os

from pyshard.engine import node_documents
from pyshard.engine.node_documents import Node
from pyshard.errors import ExistsError, PyshardError
from pyshard.format import documents
from pyshard.format.documents import Document
from pyshard.format.marks import UNFINISHED
from pyshard.nodes.ownership import Ownership
from pyshard.stores import Location


def new(
    store: Location, key: str, job: str | None, owned: Ownership | None = None, **more: object
) -> Node:
    """Returns one that is not stored yet, and differs from every other. `more` joins its mark."""
    note = "pyshard has not finished writing this. Run the same job again with --resume."
    mark: Document = {"must_understand": True, "note": note, "job": job, "run": os.urandom(8).hex()}
    if owned:
        mark["owns"] = owned.to_json()
    document = {"zarr_format": 3, "node_type": "group", UNFINISHED: mark | more}
    return Node(store, key, documents.encode(document, UNFINISHED), {})


def is_placeholder(raw: bytes | None) -> bool:
    with contextlib.suppress(PyshardError):
        return UNFINISHED in documents.decode(raw or b"{}", "")
    return False


def is_stored(placeholder: Node) -> bool:
    return node_documents.read_bytes(placeholder.store, placeholder.key) == placeholder.raw


def check_stored(placeholder: Node, target: Location) -> None:
    if not is_stored(placeholder):
        raise ExistsError(f"{target}: another job has taken it over")
