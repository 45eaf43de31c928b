"""A new target while a job fills it.

Its zarr.json is a placeholder with an extension that readers must understand, and that none does.
So no tool takes the missing shards for the fill value, and storing the real document ends the job
in one atomic step. The placeholder also says which job it is, for resuming.
"""

from __future__ import annotations

import os
from collections.abc import Iterable

from pyshard import nodes
from pyshard.errors import ExistsError, MetadataError
from pyshard.metadata import documents
from pyshard.nodes import Settings
from pyshard.stored import StoredArray
from pyshard.stores import Store

MARK = "pyshard_unfinished"


class Draft(StoredArray):
    """An array whose document is stored only after its chunks, so writes cannot check it."""

    is_guarded = False


def place_of(store: Store) -> str:
    """The same for every spelling of a place, and ending with a slash."""
    name = str(store)
    if name.startswith("/") or not name:
        return os.path.realpath(name or "/").rstrip("/") + "/"
    return f"{store._backend.identity} {name.replace('s3a://', 's3://', 1)}/"


def check_apart(source: Store, target: Store) -> None:
    a, b = place_of(source), place_of(target)
    if b.startswith(a):
        raise ValueError(f"the target {target} is the source {source}, or inside it")
    if a.startswith(b):
        raise ValueError(f"the source {source} is inside the target {target}")


def _check_links(source: Store, target: Store) -> None:
    """Deleting the target must not take away what the source only links to."""
    if source._folder is None or target._folder is None:
        return
    doomed = place_of(target)
    for key in source._keys():
        if os.path.realpath(f"{source._folder}/{key}").startswith(doomed):
            raise ValueError(f"{source}/{key} is a link into the target {target}")


def job_id(source: Store, description: Iterable[bytes]) -> str:
    """What must be the same for one run to continue another."""
    import hashlib

    digest = hashlib.sha256(os.fsencode(place_of(source)))
    for part in description:
        digest.update(b"\0" + part)
    return digest.hexdigest()


def _placeholder(job: str | None) -> bytes:
    note = "pyshard has not finished writing this. Run the same job again with --resume."
    mark = {"must_understand": True, "note": note, "job": job}
    return documents.encode({"zarr_format": 3, "node_type": "group", MARK: mark}, MARK)


class Target:
    """What is at a target now, and the steps that make it a job's."""

    def __init__(self, store: Store, settings: Settings) -> None:
        self.store, self._settings = store, settings
        self._raw = nodes.read_bytes(store, "zarr.json")
        try:
            self._mark = documents.decode(self._raw or b"{}", "").get(MARK)
        except MetadataError:
            self._mark = None

    @property
    def is_unfinished(self) -> bool:
        return isinstance(self._mark, dict)

    @property
    def is_node(self) -> bool:
        return nodes.is_node(self.store, nodes.NODE_KEYS)

    def check(self, job: str, resume: bool, overwrite: bool) -> None:
        if isinstance(self._mark, dict):
            if overwrite or (resume and self._mark.get("job") in (job, None)):
                return
            if resume:
                raise ExistsError(
                    f"{self.store}: it was begun with another source or other options; resume "
                    "with those, or overwrite it"
                )
            raise ExistsError(f"{self.store}: it is unfinished; resume or overwrite it")
        if self.is_node:
            if not overwrite:
                raise ExistsError(f"{self.store}: an array or group exists there; overwrite it")
        else:
            nodes.check_vacant(self.store, self.store._children())

    def begin(self, source: Store, job: str, resume: bool, overwrite: bool) -> bool:
        """Returns whether what is stored there is this job's earlier work."""
        self.check(job, resume, overwrite)
        if resume and isinstance(self._mark, dict) and self._mark.get("job") == job:
            return True
        if self.is_node:
            _check_links(source, self.store)
            self._replace(_placeholder(None))  # no job may trust what is being deleted
            nodes.clear(self.store, self.store._children() - {"zarr.json"})
        self._replace(_placeholder(job))
        return False

    def _replace(self, raw: bytes) -> None:
        def change(old: bytes | None) -> bytes:
            if old not in (self._raw, raw):
                raise ExistsError(f"{self.store}: another writer has taken it meanwhile")
            return raw

        self._raw = nodes.update_bytes(self.store, "zarr.json", change, self._settings)

    def finish(self, root: nodes.Node) -> None:
        if root.key == "zarr.json":
            self._replace(root.raw)
            return
        self.store._replace(root.key, root.raw, self._settings.durable)
        self.store._replace("zarr.json", None, self._settings.durable)
