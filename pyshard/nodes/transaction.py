"""The one way to create, replace or delete a node: data first, and its document last.

While files come and go, the node's zarr.json is a *placeholder*, with an extension that readers
must understand and that none does. So no tool takes missing shards for the fill value, and storing
the real document ends the change in one atomic step.

- In a vacant place, the placeholder is stored, the chunks are written, and the document follows.
- Where a node is, the new one is written to a staging folder inside it. Only then does the
  placeholder take the old document's place; the old files go, the new ones move in, and the
  document follows.

The new files are synced before the old ones go, so that a power cut cannot take both. A job holds
the node's claim throughout, and each of its writes checks that its placeholder is still there.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Container, Iterable

from pyshard.engine import claims, marks, node_documents
from pyshard.engine.marks import STAGING_PREFIX
from pyshard.engine.node_documents import METADATA_KEYS, NODE_KEYS, Node
from pyshard.engine.settings import Settings
from pyshard.errors import ExistsError, NotFoundError, PyshardError, StoreError
from pyshard.format import documents
from pyshard.format.documents import Document
from pyshard.format.metadata.v3 import UNFINISHED
from pyshard.nodes import consolidated, deletion, lookup, moving, ownership, plain_order
from pyshard.nodes.drafts import Change, Draft, Site
from pyshard.nodes.job_claims import for_job
from pyshard.nodes.ownership import ANY_ZARR, Ownership
from pyshard.stores import Location, permissions
from pyshard.stores.location import join, run_writes
from pyshard.stores.permissions import Permissions


def check_folder(store: Location, names: set[str], change: Change) -> None:
    """For a folder that is no node. Hidden files are the desktop's, and do no harm."""
    in_the_way = names.intersection(NODE_KEYS)
    if change.needs_empty_folder:
        in_the_way |= names.intersection(METADATA_KEYS)
    # A new array would take old files for its chunks, and overwrite must find a node or nothing.
    if change.needs_empty_folder or change.overwrite or change.tree[""].node.kind == "array":
        in_the_way |= {name for name in names if not name.startswith(".")}
    members = {path.partition("/")[0] for path in change.tree}
    in_the_way |= {name for name in names if name.removesuffix("/") in members}
    if in_the_way:
        raise ExistsError(
            f"{store}: it is no Zarr array or group, but holds {min(in_the_way)!r}; nothing was "
            "deleted"
        )


def check_beside(store: Location, old: Ownership, change: Change) -> None:
    """For the files that will stay when the old node goes."""
    new = change.owned
    folders = {key[:at] for key in change.other_files for at, c in enumerate(key) if c == "/"}
    reach = old | new | Ownership(dict.fromkeys(folders, ()))
    for key in deletion.listing(store, reach):
        if key.endswith("/") or old.has(store, key):
            continue
        if key in change.other_files:
            is_in_the_way = not change.other_files[key]()
        else:
            is_in_the_way = new.has_file(key) or new.has_folder(key) or key in folders
        if is_in_the_way:
            raise ExistsError(
                f"{store}/{key}: it is not part of what is replaced, and the new array or group "
                "needs its name; move it away. Nothing was deleted."
            )


MOST_NAMED = 256  # nodes in a placeholder that every write checks


def _placeholder(job: str | None, owned: Ownership | None = None) -> bytes:
    note = "pyshard has not finished writing this. Run the same job again with --resume."
    mark: Document = {"must_understand": True, "note": note, "job": job, "run": os.urandom(8).hex()}
    mark |= {"owns": owned.to_json()} if owned else {}
    return documents.encode({"zarr_format": 3, "node_type": "group", UNFINISHED: mark}, UNFINISHED)


def _is_placeholder(raw: bytes | None) -> bool:
    with contextlib.suppress(PyshardError):
        return UNFINISHED in documents.decode(raw or b"{}", "")
    return False


def staging_name(job: str | None) -> str:
    return STAGING_PREFIX + (job or os.urandom(6).hex())[:12]


class Place:
    """What is at a place now, and the steps that change it."""

    def __init__(self, store: Location, settings: Settings) -> None:
        settings.check_writable(store)
        self.store, self._given = store, settings
        # It stores whole objects, and changes only its own, so it needs no locks or conditions.
        self._settings = settings._replace(single_writer=True)
        self.look()

    def look(self) -> None:
        self.names = self.store.children()
        self._raw = (
            node_documents.read_bytes(self.store, "zarr.json")
            if "zarr.json" in self.names
            else None
        )
        found = lookup.zarr_documents(self.store, self.names)
        self.is_node, self.mark = bool(found), ownership.mark_in(found)

    def has_staged(self, job: str | None) -> bool:
        return job is not None and f"{staging_name(job)}/" in self.names

    def check(self, change: Change) -> None:
        """Refuses what would fail anyway, or lose something."""
        store, mark = self.store, self.mark
        if not self.is_node:
            return check_folder(store, self.names, change)
        if change.resume and (
            self.has_staged(change.job) or (mark and mark.get("job") in (change.job, None))
        ):
            return None
        if change.overwrite and store.is_link:
            raise ExistsError(
                f"{store}: it is a symbolic link, and what it leads to is not replaced"
            )
        if change.overwrite:
            return None
        if mark is None:
            raise ExistsError(
                f"{store}: an array or group exists there; pass overwrite=True to replace it"
            )
        if change.resume:
            raise ExistsError(
                f"{store}: it was begun with another source or other options; resume with those, "
                "or overwrite it"
            )
        raise ExistsError(f"{store}: it is unfinished; resume or overwrite it")

    def put(self, change: Change) -> None:
        self.check(change)
        root = change.tree[""]
        is_alone = change.fill is None and len(change.tree) == 1
        if not self.is_node:
            self._check_parent()
        if is_alone and not self.is_node and not self._may_be_claimed():
            self._put_alone(root)
        elif self.store.backend.documents_first:
            self._exclusively(lambda: self._put_in_plain_order(change))
        else:
            self._exclusively(lambda: self._put(change))
        consolidated.renew(self.store, root.node.zarr_format, self._given, below=True)

    def _may_be_claimed(self) -> bool:
        return marks.LEASE in self.names or self.store.is_locked(marks.NODE_LOCK)

    def _check_parent(self) -> None:
        """A group that was moved or deleted takes no members, since nobody would list them."""
        store, root = self.store, self._given.root
        if root is None or not store.prefix.startswith(root.prefix) or store.prefix == root.prefix:
            return
        parent = root.child(store.prefix.removeprefix(root.prefix)[:-1].rpartition("/")[0])
        if not any(map(parent.version, ("zarr.json", ".zgroup", ".zattrs"))):
            raise NotFoundError(f"{parent}: the group no longer exists")

    def _put_in_plain_order(self, change: Change) -> None:
        self.check(change)
        plain_order.put(self.store, change, self._settings, self.is_node)

    def delete(self) -> None:
        store = self.store
        if store.is_link:
            Location(store.backend).delete([store.prefix[:-1]])
        elif self.is_node and store.backend.documents_first:
            self._exclusively(lambda: plain_order.remove(store, ownership.survey(store)))
        elif self.is_node:
            self._exclusively(lambda: self._remove(ownership.survey(store)))
            if store.folder is not None:
                store.delete([""])  # only if nothing is left in it
        for zarr_format in (2, 3):
            consolidated.renew(store, zarr_format, self._given, below=True)

    def _exclusively(self, action: Callable[[], None]) -> None:
        was_node = self.is_node

        def claimed() -> None:
            self.look()
            if not was_node and not self.is_node:
                self._check_parent()
            action()

        for_job(self.store, self._settings, claimed)

    def _put_alone(self, draft: Draft) -> None:
        """One document needs no placeholder. Of several writers, exactly one succeeds."""
        store, node, attributes = self.store, draft.node, draft.v2_attributes

        def first(old: bytes | None) -> bytes:
            if old is not None:
                raise ExistsError(
                    f"{store}: another writer has just created an array or group there"
                )
            return node.raw

        def merged(old: bytes | None) -> bytes:  # another process may have seen the node already
            theirs, ours = (documents.decode(raw or b"{}", node.where) for raw in (old, attributes))
            return documents.encode(theirs | ours, node.where)

        def take_back(old: bytes | None) -> bytes | None:
            return None if old == node.raw else old

        # It takes no claim, so it looks afterwards for a job that may have missed it.
        while True:
            node_documents.update_bytes(store, node.key, first, self._settings, repeatable=False)
            try:
                if not claims.is_job_above(store):
                    self._check_parent()
                    break
            except NotFoundError:
                self._take_back(node.key, take_back)
                raise
            self._take_back(node.key, take_back)
            claims.check_no_job_above(store)
        if attributes is not None:
            node_documents.update_bytes(store, ".zattrs", merged, self._settings)

    def _take_back(self, key: str, change: Callable[[bytes | None], bytes | None]) -> None:
        node_documents.update_bytes(self.store, key, change, self._settings)
        if self.store.folder is not None:
            self.store.delete([""])

    def _put(self, change: Change) -> None:
        self.check(change)
        is_own = change.resume and self.mark is not None and self.mark.get("job") == change.job
        if not self.is_node or (is_own and not self.has_staged(change.job)):
            self._fill_in_place(change, is_resumed=self.is_node)
        else:
            self._stage_and_swap(change)

    def _fill_in_place(self, change: Change, is_resumed: bool) -> None:
        owned = change.owned
        if len(owned.forms) > MOST_NAMED:  # the folders of its members were vacant
            tops = {path.partition("/")[0]: [ANY_ZARR] for path in owned.forms}
            owned = Ownership(tops | {"": owned.forms[""]})
        placeholder = _placeholder(change.job or os.urandom(8).hex(), owned)
        try:
            self._swap_document(placeholder)
            owner = Node(self.store, "zarr.json", placeholder, {})
            self._fill(Site(self.store, owner, self._settings, is_resumed), change)
            self._publish(change.tree[""])
        except BaseException:
            with contextlib.suppress(PyshardError):
                if (
                    change.job is None
                    and node_documents.read_bytes(self.store, "zarr.json") == placeholder
                ):
                    self._raw = placeholder
                    self._remove(owned, spared=self.names)
            raise

    def _fill(self, site: Site, change: Change) -> None:
        """Members get their documents after their chunks, so none opens while it is incomplete."""
        if change.fill:
            change.fill(site)
        claims.check_held()
        _check_owner(site.owner, self.store)
        files = {
            join(path, key): raw
            for path, draft in change.tree.items()
            for key, raw in draft.files.items()
            if path or (site.store is not self.store and draft.node.kind == "array")
        }
        for keys in moving.by_turn(list(files)):
            run_writes(
                site.store, lambda k: site.store.replace(k, files[k], site.settings.durable), keys
            )

    def _stage_and_swap(self, change: Change) -> None:
        """The old node stays until the new one is whole, whose data may even come from it."""
        store, settings, name = self.store, self._settings, staging_name(change.job)
        check_beside(store, ownership.survey(store, change.keeps), change)
        staging, is_resumed = store.child(name), change.resume and self.has_staged(change.job)
        is_staged = change.fill is not None or len(change.tree) > 1
        model = self._permissions()
        try:
            if self.has_staged(change.job) and not is_resumed:
                _discard(staging)
            if is_staged:
                staging.replace(
                    UNFINISHED, placeholder := _placeholder(change.job), settings.durable
                )
                if model:
                    permissions.hide(str(staging), model)
                owner = Node(staging, UNFINISHED, placeholder, {})
                self._fill(Site(staging, owner, settings, is_resumed), change)
                if model:
                    permissions.inherit(str(staging), str(store), model)
                staging.sync()
                self.look()
            old = ownership.survey(store, change.keeps)
            check_beside(store, old, change)
        except BaseException:
            if change.job is None and is_staged:
                with contextlib.suppress(PyshardError):
                    _discard(staging)
            raise
        try:
            self._settings = settings._replace(durable=True)  # each step rests on the one before
            root, spared = change.tree[""], [f"{name}/", *[".zattrs"] * change.keeps_attributes]
            owner = self._retire(old | change.owned, spared, old)
            if change.keeps_attributes and self._replaced and not _is_placeholder(self._replaced):
                root = Draft(root.node._replace(raw=self._replaced))
            if is_staged:
                left = {UNFINISHED, *root.files}
                moving.move(staging, store, left, True, lambda: _check_owner(owner, store))
                _discard(staging, root.files)  # after a kill, nothing else tells what the node was
            self._publish(root, model)
            if is_staged:
                _discard(staging)
        except BaseException as error:
            if is_staged:  # by now they may be the only copy, so they stay
                error.add_note(f"The new files that have not reached {store} are in {staging}.")
            raise

    def _permissions(self) -> Permissions | None:
        """Those of the node's document, in a folder."""
        key = next(
            (key for key in node_documents.NODE_KEYS[::-1] if key in self.names), "zarr.json"
        )
        return None if self.store.folder is None else Permissions.of(f"{self.store.folder}/{key}")

    def _retire(self, named: Ownership, spared: Iterable[str], doomed: Ownership) -> Node:
        """Makes the node unopenable, and deletes its files."""
        store, before = self.store, self._raw
        self._swap_document(placeholder := _placeholder(None, named))
        owner = Node(store, "zarr.json", placeholder, {})
        try:
            claims.check_held()
        except StoreError:
            if before is None:  # in v2, no document was there for a takeover to change
                self._take_back("zarr.json", lambda old: None if old == placeholder else old)
            raise
        consolidated.withdraw(store, self._given)
        spared = ("zarr.json", marks.NODE_LOCK, marks.LEASE, *spared)
        deletion.clear(store, doomed, spared, lambda: _check_owner(owner, store))
        return owner

    def _remove(self, owned: Ownership, spared: Iterable[str] = ()) -> None:
        if not self.is_node and self._raw is None:
            raise NotFoundError(f"{self.store}: it no longer exists")
        self._retire(owned, spared, owned)
        self._swap_document(None)

    def _swap_document(self, raw: bytes | None) -> None:
        """Replaces zarr.json. A placeholder is replaced only if it is the one that was seen."""

        def change(old: bytes | None) -> bytes | None:
            is_finished = self.is_node and self.mark is None and not _is_placeholder(old)
            if old not in (self._raw, raw) and not is_finished:
                raise ExistsError(f"{self.store}: another writer has taken it meanwhile")
            if is_finished:
                claims.check_held()
            self._replaced = old
            return raw

        node_documents.update_bytes(self.store, "zarr.json", change, self._settings)
        self._raw, self.mark = raw, {}

    def _publish(self, root: Draft, model: Permissions | None = None) -> None:
        store = self.store
        if root.node.zarr_format == 3:
            if model:  # the document takes them over from the placeholder
                model.give_to(f"{store.folder}/zarr.json")
            return self._swap_document(root.node.raw)
        for key, raw in root.files.items():
            _check_owner(Node(store, "zarr.json", self._raw or b"", {}), store)
            store.replace(key, raw, self._settings.durable)
            if model:
                model.give_to(f"{store.folder}/{key}")
        self._swap_document(None)


def _check_owner(owner: Node, target: Location) -> None:
    if node_documents.read_bytes(owner.store, owner.key) != owner.raw:
        raise ExistsError(f"{target}: another job has taken it over")


def _discard(staging: Location, spared: Container[str] = ()) -> None:
    """All of a staging folder is ours."""
    staging.delete([UNFINISHED])
    staging.delete([k for k in [*staging.tree(), *[""] * bool(staging.folder)] if k not in spared])


def put(settings: Settings, change: Change) -> Node:
    """Stores a new node, with its members, and returns it."""
    node = change.tree[""].node
    Place(node.store, settings).put(change)
    return node


def delete(store: Location, settings: Settings) -> None:
    """Deletes the node that is there, if any, with its members. Of a link, only the link goes."""
    Place(store, settings).delete()
