"""A new member of a group in a folder, whose files are all in memory.

They are written to a staging folder beside its place, which is then renamed. That fails unless the
place is vacant, and nobody sees the node before it is whole, so it needs no placeholder and no
lock. Like a node of one document, it takes no claim, and is taken back if a job above has begun.
"""

from __future__ import annotations

from pyshard.engine import claims, node_documents
from pyshard.engine.settings import Settings
from pyshard.format import marks
from pyshard.nodes.drafts import NewTree
from pyshard.stores import Location


def _takes_members(above: list[Location]) -> bool:
    """Only in a group, which ignores and deletes the staging folder that a kill may leave."""
    parent = above[-1]
    return not claims.is_job_on(above) and (parent.has("zarr.json") or parent.has(".zgroup"))


def put(settings: Settings, change: NewTree) -> bool:
    """False, with nothing changed, if the node must be stored step by step."""
    node = change.root.node
    store = node.store
    if not store.can_rename or settings.durable or (change.fill and not change.objects):
        return False
    if store.has("") or not _takes_members((above := store.above())[-1:]):
        return False
    files = change.root.files | change.member_files
    if change.objects:
        files |= change.objects()
    if not store.create_folder(files):
        return False
    # A job that came and went meanwhile may have deleted files from the staging folder.
    if _takes_members(above) and all(map(store.has, files)):
        return True
    now = node_documents.read_bytes(store, node.key)
    if now == node.raw or (now is None and not store.is_locked(marks.NODE_LOCK)):
        store.take_back_folder()
    return False
