"""From what a user passes as a job's source and target to their stores and settings."""

import hashlib
import os
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from pyshard import api
from pyshard.argument_types import StoreLike
from pyshard.arrays import Array, engine_of
from pyshard.engine.base import Engine
from pyshard.engine.factory import open_engine
from pyshard.engine.node_documents import Node
from pyshard.engine.settings import Settings
from pyshard.groups import Group
from pyshard.jobs.result_layout import document_for_view
from pyshard.jobs.selected_source import SelectedSource
from pyshard.jobs.sources import Source
from pyshard.jobs.stored_source import StoredSource
from pyshard.nodes import drafts, lookup
from pyshard.stores import Location
from pyshard.views import LazyView


class StoreOptions(NamedTuple):
    """A job's options for both sides. An open array or group keeps its own where they are None."""

    storage_options: Mapping[str, Any] | None
    threads: int | None
    durable: bool | None
    write_strategy: str | None
    cache: int | str | None  # for the node that the job returns
    single_writer: bool | None
    immutable: bool = False  # only of the source


class OpenSource(NamedTuple):
    source: Source
    model: Engine  # whose layout a new array takes; for a view, one that is not stored
    identity: bytes  # within its store; it must be the same for one run to continue another


class Endpoint:
    """A job's source, opened with the mode "r", or its target, with "r+"."""

    def __init__(
        self, given: Array | LazyView | Group | StoreLike, mode: str, options: StoreOptions
    ) -> None:
        self._view = given if isinstance(given, LazyView) else None
        if isinstance(given, LazyView):
            if mode != "r":
                raise TypeError("a view cannot be a job's target: assign to it, or give its array")
            given = given._node.access.array
        self._engine = engine_of(given) if isinstance(given, Array) else None
        self._zarr_format = None
        if isinstance(given, Array | Group):
            self.store, settings = given.store, given._node.settings
            self._zarr_format = given.zarr_format
            if mode == "r+":
                settings.check_writable(self.store)
        else:
            is_immutable = options.immutable and mode == "r"
            self.store, settings = api.locate(
                given, mode, {"storage_options": options.storage_options, "immutable": is_immutable}
            )
        self.settings: Settings = settings.overridden(
            options.threads,
            options.durable,
            options.write_strategy,
            options.cache,
            options.single_writer,
        )

    def node(self, kind: str | None = None) -> Node:
        """Loads it as it is stored now, since an open object may have missed an append."""
        return lookup.load(self.store, kind, self._zarr_format)

    def engine(self) -> Engine:
        """Reuses an open array's engine if it is current: parsing costs as much as a small job."""
        own = self._engine
        if own and own.chunks_at:
            return own.with_settings(self.settings)
        node = self.node("array")
        if own and (own.node.raw, own.settings) == (node.raw, self.settings):
            return own
        return open_engine(node, self.settings)

    def source(self) -> OpenSource:
        """For an array or a view of one."""
        stored = StoredSource(engine := self.engine())
        if self._view is None:
            return OpenSource(stored, engine, engine.node.raw)
        items = self._view._node
        items.check_within(engine.metadata.shape, engine.dtype)
        source = SelectedSource(stored, items.selection, items.casts)
        document = document_for_view(source, self._view.chunks, self._view.dimension_names, engine)
        model = open_engine(drafts.array(engine.store, document).node, engine.settings)
        return OpenSource(source, model, engine.node.raw + items.as_bytes())


def check_apart(source: Location, target: Location) -> None:
    """Refuses a source and a target of which one holds the other."""
    if target.lies_in(source):
        raise ValueError(f"the target {target} is the source {source}, or inside it")
    if source.lies_in(target):
        raise ValueError(f"the source {source} is inside the target {target}")


def check_links(source: Location, target: Location) -> None:
    """Replacing the target must not take away what the source only links to."""
    if not target.has_links:
        return
    doomed = target.place
    for key, real in source.links_out():
        if f"{real}/".startswith(doomed):
            raise ValueError(f"{source}/{key} is a link into the target {target}")


def job_id(source: Location, description: Iterable[bytes]) -> str:
    """Returns a digest of what must be the same for one run to continue another."""
    digest = hashlib.sha256(os.fsencode(source.place))
    for part in description:
        digest.update(b"\0" + part)
    return digest.hexdigest()
