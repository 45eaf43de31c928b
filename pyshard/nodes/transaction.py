"""The one way to create, replace or delete a node: data first, and its document last.

While files come and go, the node's zarr.json is a placeholder, which no reader opens. Storing the
real document ends the change in one atomic step.

- In a vacant place, the placeholder is stored, the chunks are written, and the document follows.
- Where a node is, the new one is written to a staging folder inside it. Only then does the
  placeholder take the old document's place; the old files go, the new ones move in, and the
  document follows.
- A small member of a group in a folder needs neither. See small_nodes.py.

The new files are synced before the old ones go, so that a power cut cannot take both. A job holds
the node's claim throughout, and each of its writes checks that its placeholder is still there.

A job that cannot be repeated, as when its source is the old node, stores a *seal* beside its
chunks once they are whole. The seal is the last of its files to go, and while it is there, the next
run can take the steps that are left without the source.

Icechunk takes a chunk only after its array's document. It has room for no placeholder and no
staging folder, and needs neither, since nothing shows outside a session until its commit.
"""

from __future__ import annotations

import contextlib
import itertools
import os
from collections.abc import Callable, Iterable

from pyshard.engine import claims, node_documents
from pyshard.engine.node_documents import NODE_KEYS, Node, documents_last
from pyshard.engine.settings import Settings
from pyshard.errors import ExistsError, NotFoundError, PyshardError, StoreError
from pyshard.format import documents, marks
from pyshard.format.documents import Document
from pyshard.nodes import (
    collisions,
    consolidated,
    deletion,
    lookup,
    names,
    ownership,
    placeholders,
    small_nodes,
)
from pyshard.nodes.drafts import Draft, NewTree, Workspace
from pyshard.nodes.job_claims import for_job
from pyshard.nodes.ownership import Ownership
from pyshard.stores import Location
from pyshard.stores.backend import ForbiddenError
from pyshard.stores.location import run_writes
from pyshard.stores.permissions import Inheritance

MOST_NAMED = 256  # nodes in a placeholder that every write checks


def staging_name(job: str | None) -> str:
    return marks.STAGING_PREFIX + (job or os.urandom(6).hex())[:12]


class Destination:
    """What is at a place now, and the steps that change it.

    `names` is its listing, `is_node` says whether it has a Zarr document, and `mark` is that of its
    placeholder, if it has one.
    """

    def __init__(self, store: Location, settings: Settings) -> None:
        settings.check_writable(store)
        self.store, self._given_settings = store, settings
        # It stores whole objects, and changes only its own, so it needs no locks or conditions.
        self._settings = settings._replace(single_writer=True)
        self._look()

    def _look(self) -> None:
        self.names = self.store.children()
        self._raw = None  # its zarr.json, as it was last seen or stored
        if "zarr.json" in self.names:
            self._raw = node_documents.read_bytes(self.store, "zarr.json")
        found = lookup.zarr_documents(self.store, self.names)
        self.is_node, self.mark = bool(found), ownership.mark_in(found)
        self._is_finished = self.is_node and self.mark is None

    def has_staged(self, job: str | None) -> bool:
        return job is not None and f"{staging_name(job)}/" in self.names

    def check(self, change: NewTree) -> None:
        """Refuses what would fail anyway, or lose something."""
        store, mark = self.store, self.mark
        _check_names(change)
        if not self.is_node:
            collisions.check_folder(store, self.names, change)
            return
        is_begun = self.has_staged(change.job) or (mark and mark.get("job") in (change.job, None))
        if change.resume and is_begun:
            return
        if change.overwrite and not store.is_link:
            return
        if change.overwrite:
            cause = "it is a symbolic link, and what it leads to is not replaced"
        elif mark is None:
            cause = "an array or group exists there; pass overwrite=True to replace it"
        elif change.resume:
            cause = (
                "it was begun with another source or other options; resume with those, or "
                "overwrite it"
            )
        else:
            cause = "it is unfinished; resume or overwrite it"
        raise ExistsError(f"{store}: {cause}")

    def put(self, change: NewTree) -> None:
        self.check(change)
        if not self.is_node:
            self._check_parent()
        if change.is_one_document and not self.is_node and not self._may_be_claimed():
            self._put_document(change.root)
        else:
            self._with_claim(lambda: self._put(change))
        zarr_format = change.root.node.zarr_format
        consolidated.renew(self.store, zarr_format, self._given_settings, below=True)

    def finish_sealed(self) -> bytes | None:
        """Takes the last steps of a job that was killed after it had sealed its array and begun to
        publish it. Returns the seal, or None if there is no such job."""
        finished: list[tuple[bytes, int]] = []

        def finish() -> None:
            for name, seal in self._sealed():
                if self.mark:
                    self._swap_again(name, self.mark)
                elif name:
                    _discard_published(self.store.child(name))
                else:
                    self.store.delete([marks.SEAL])
                finished.append((seal, lookup.load(self.store).zarr_format))

        if not self._sealed():
            return None
        self._with_claim(finish)
        self._look()
        for seal, zarr_format in finished:
            consolidated.renew(self.store, zarr_format, self._given_settings, below=True)
            return seal
        return None

    def _sealed(self) -> list[tuple[str, bytes]]:
        """The staging folders, or "", whose seal is being published or has been, and the seals."""
        staged = (name[:-1] for name in self.names if name.startswith(marks.STAGING_PREFIX))
        found = []
        for name in ("", *staged) if self.is_node else ():
            folder = self.store.child(name)
            if (seal := node_documents.read_bytes(folder, marks.SEAL)) is None:
                continue
            if self.mark is None:
                is_due = folder.version(marks.UNFINISHED) is None
            else:
                is_due = bool(name) and self.mark.get("seal") == seal.decode(errors="replace")
            found += [(name, seal)] * is_due
        return found

    def delete(self) -> None:
        store = self.store
        if store.is_link:
            store.delete_link()
        elif self.is_node:
            self._with_claim(self._delete)
            store.delete_empty_folder()
        for zarr_format in (2, 3):
            consolidated.renew(store, zarr_format, self._given_settings, below=True)

    def _may_be_claimed(self) -> bool:
        return marks.LEASE in self.names or self.store.is_locked(marks.NODE_LOCK)

    def _check_parent(self) -> None:
        """A group that was moved or deleted takes no members, since nobody would list them."""
        store, root = self.store, self._settings.root
        if root is None or not store.prefix.startswith(root.prefix) or store.prefix == root.prefix:
            return
        parent = root.child(store.prefix.removeprefix(root.prefix)[:-1].rpartition("/")[0])
        if not any(map(parent.version, ("zarr.json", ".zgroup", ".zattrs"))):
            raise NotFoundError(f"{parent}: the group no longer exists")

    def _with_claim(self, action: Callable[[], None]) -> None:
        was_node = self.is_node

        def claimed() -> None:
            self._look()
            if not was_node and not self.is_node:
                self._check_parent()
            action()

        for_job(self.store, self._settings, claimed)

    def _put(self, change: NewTree) -> None:
        self.check(change)
        is_own = change.resume and self.mark is not None and self.mark.get("job") == change.job
        if self.store.needs_documents_first:
            self._put_documents_first(change)
        elif not self.is_node or (is_own and not self.has_staged(change.job)):
            self._fill_in_place(change)
        else:
            self._replace(change)

    def _delete(self) -> None:
        owned = ownership.survey(self.store)
        if self.store.needs_documents_first:
            deletion.clear_documents_last(self.store, owned)
        elif not self.is_node and self._raw is None:
            raise NotFoundError(f"{self.store}: it no longer exists")
        else:
            self._remove(owned)

    # Creating

    def _put_document(self, draft: Draft) -> None:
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

        # It takes no claim, so it looks afterwards for a job that may have missed it.
        while True:
            node_documents.update_bytes(store, node.key, first, self._settings, repeatable=False)
            if not claims.is_job_above(store):
                break
            self._take_back(node)
            claims.check_no_job_above(store)
        try:
            self._check_parent()
        except NotFoundError:
            self._take_back(node)
            raise
        if attributes is not None:
            node_documents.update_bytes(store, ".zattrs", merged, self._settings)

    def _fill_in_place(self, change: NewTree) -> None:
        owned = change.owned
        if len(owned.forms) > MOST_NAMED:  # the folders of its members were vacant
            owned = owned.by_top_folders()
        job = change.job or os.urandom(8).hex()
        placeholder = placeholders.new(self.store, "zarr.json", job, owned)
        try:
            self._swap_document(placeholder.raw)
            self._fill(Workspace(self.store, placeholder, self._settings, self.is_node), change)
            self._publish(change.root, placeholder)
            if change.is_sealed:
                with contextlib.suppress(ForbiddenError):  # some users may store, but not delete
                    self.store.delete([marks.SEAL])
        except BaseException:
            with contextlib.suppress(PyshardError):
                if change.job is None and placeholders.is_stored(placeholder):
                    self._raw = placeholder.raw
                    self._remove(owned, spared=self.names)
            raise

    def _fill(self, site: Workspace, change: NewTree) -> None:
        """Members get their documents after their chunks, so none opens while it is incomplete."""
        if change.fill:
            change.fill(site)
        claims.check_held()
        placeholders.check_stored(site.owner, self.store)
        files = change.member_files
        if site.store is not self.store and change.root.node.kind == "array":
            files |= change.root.files  # after a kill, nothing else tells what the array is
        for keys in documents_last(list(files)):
            _store_files(site.store, files, keys, site.settings)

    def _put_documents_first(self, change: NewTree) -> None:
        store, settings, stored = self.store, self._settings, dict[str, bytes]()

        def store_documents() -> None:
            files = change.root.files | change.member_files
            for keys in reversed(documents_last([k for k in files if files[k] != stored.get(k)])):
                _store_files(store, files, keys, settings)
            stored.update(files)

        if not self.is_node:
            try:
                store_documents()
                if change.fill:
                    change.fill(Workspace(store, change.root.node, settings))
                    store_documents()  # those that it has revised
            except BaseException:
                with contextlib.suppress(PyshardError):
                    deletion.clear_documents_last(store, change.owned)
                raise
            return
        with store.scratch_folder("pyshard-") as staging:  # the data may come from the old node
            placeholder = self._begin_staging(staging, change)
            if change.fill:
                change.fill(Workspace(staging, placeholder, settings))
            # Deleting a group's document would take the members that it keeps with it.
            old = node_documents.read_document(store, "zarr.json") or {}
            spared = (
                ["zarr.json"] if old.get("node_type") == change.root.node.kind == "group" else []
            )
            deletion.clear_documents_last(store, ownership.survey(store, change.keeps), spared)
            store_documents()
            left = {placeholder.key, marks.SEAL}
            staging.copy_files(store, left, documents_last, claims.check_held)

    # Replacing

    def _replace(self, change: NewTree) -> None:
        """The old node stays until the new one is whole, whose data may even come from it."""
        store, name = self.store, staging_name(change.job)
        collisions.check_beside(store, ownership.survey(store, change.keeps), change)
        staging, permissions = store.child(name), self._permissions()
        is_staged = not change.is_one_document
        try:
            if self.has_staged(change.job) and not change.resume:
                staging.discard(marks.SEAL)  # first, since it vouches for the others
                _discard(staging)
            if is_staged:
                self._stage(change, name, permissions)
            old = ownership.survey(store, change.keeps)
            collisions.check_beside(store, old, change)
        except BaseException:
            if is_staged and change.job is None:
                with contextlib.suppress(PyshardError):
                    _discard(staging)
            raise
        try:
            self._swap(change, name, old, permissions)
        except BaseException as error:
            if is_staged:  # by now they may be the only copy, so they stay
                error.add_note(f"The new files that have not reached {store} are in {staging}.")
            raise

    def _permissions(self) -> Inheritance:
        main_key = next((key for key in reversed(NODE_KEYS) if key in self.names), "zarr.json")
        return self.store.inheritance(main_key)

    def _begin_staging(self, staging: Location, change: NewTree) -> Node:
        placeholder = placeholders.new(staging, marks.UNFINISHED, change.job)
        staging.replace(placeholder.key, placeholder.raw, self._settings.durable)
        return placeholder

    def _stage(self, change: NewTree, name: str, permissions: Inheritance) -> None:
        staging, is_resumed = self.store.child(name), change.resume and self.has_staged(change.job)
        placeholder = self._begin_staging(staging, change)
        permissions.hide(name)
        self._fill(Workspace(staging, placeholder, self._settings, is_resumed), change)
        permissions.give_to_contents(name)
        staging.sync()
        self._look()

    def _swap_again(self, name: str, mark: Document) -> None:
        node = lookup.load(self.store.child(name), "array")._replace(store=self.store)
        keeps = bool(mark.get("keeps_attributes"))
        change = NewTree({"": Draft(node)}, lambda _: None, keeps_attributes=keeps, is_sealed=True)
        old = None if mark.get("cleared") else Ownership.of_mark(mark)
        self._swap(change, name, old, self._permissions())

    def _swap(
        self, change: NewTree, name: str, old: Ownership | None, permissions: Inheritance
    ) -> None:
        """Puts the new node, which may be in the staging folder `name`, in the old one's place.
        `old` is None if that one's files have gone, so that any chunk there is a new one."""
        store, staging, root = self.store, self.store.child(name), change.root
        self._settings = self._settings._replace(durable=True)  # each step rests on the one before
        spared = [f"{name}/", ".zattrs"] if change.keeps_attributes else [f"{name}/"]
        seal = node_documents.read_bytes(staging, marks.SEAL) if change.is_sealed else None
        doomed = old or Ownership({"": []})

        def placeholder_for(cleared: bool) -> Node:
            state = {"keeps_attributes": change.keeps_attributes, "cleared": cleared}
            more = {"seal": seal.decode(), **state} if seal else {}
            return placeholders.new(store, "zarr.json", None, doomed | change.owned, **more)

        replaced = self._retire(placeholder := placeholder_for(old is None), doomed, spared)
        if seal and old:
            self._swap_document((placeholder := placeholder_for(True)).raw)
        if change.keeps_attributes and replaced and not placeholders.is_placeholder(replaced):
            root = Draft(root.node._replace(raw=replaced))
        if change.is_one_document:
            self._publish(root, placeholder, permissions)
            return
        left = {marks.UNFINISHED, marks.SEAL, *root.files}
        staging.move_files(
            store, left, documents_last, lambda: placeholders.check_stored(placeholder, store)
        )
        # After a kill, nothing else tells what the node was.
        _discard(staging, spared=[*root.files, marks.SEAL])
        self._publish(root, placeholder, permissions)
        (_discard_published if seal else _discard)(staging)

    # The steps that change zarr.json

    def _retire(self, placeholder: Node, doomed: Ownership, spared: Iterable[str]) -> bytes | None:
        """Makes the node unopenable, and deletes its files. Returns its last zarr.json."""
        store, had_document = self.store, self._raw is not None
        replaced = self._swap_document(placeholder.raw)
        try:
            claims.check_held()
        except StoreError:
            if not had_document:  # in v2, none was there for a takeover to change
                self._take_back(placeholder)
            raise
        consolidated.withdraw(store, self._given_settings)
        spared = ("zarr.json", marks.NODE_LOCK, marks.LEASE, *spared)
        deletion.clear(store, doomed, spared, lambda: placeholders.check_stored(placeholder, store))
        return replaced

    def _remove(self, owned: Ownership, spared: Iterable[str] = ()) -> None:
        self._retire(placeholders.new(self.store, "zarr.json", None, owned), owned, spared)
        self._swap_document(None)

    def _publish(
        self, root: Draft, placeholder: Node, permissions: Inheritance | None = None
    ) -> None:
        if root.node.zarr_format == 3:
            if permissions:
                permissions.give_to("zarr.json")  # the document takes them from the placeholder
            self._swap_document(root.node.raw)
            return
        for key, raw in root.files.items():
            placeholders.check_stored(placeholder, self.store)
            self.store.replace(key, raw, self._settings.durable)
            if permissions:
                permissions.give_to(key)
        self._swap_document(None)

    def _swap_document(self, raw: bytes | None) -> bytes | None:
        """Replaces zarr.json, and returns the old one. A finished node's may have changed since it
        was seen, but any other must be as it was."""
        replaced = None

        def swap(old: bytes | None) -> bytes | None:
            nonlocal replaced
            if self._is_finished and not placeholders.is_placeholder(old):
                claims.check_held()
            elif old not in (self._raw, raw):
                raise ExistsError(f"{self.store}: another writer has taken it meanwhile")
            replaced = old
            return raw

        node_documents.update_bytes(self.store, "zarr.json", swap, self._settings)
        self._raw, self._is_finished = raw, False
        return replaced

    def _take_back(self, node: Node) -> None:
        """Deletes a document that we have stored, unless it has changed."""
        node_documents.update_bytes(
            self.store, node.key, lambda old: None if old == node.raw else old, self._settings
        )
        self.store.delete_empty_folder()


def _check_names(change: NewTree) -> None:
    root, paths = change.root.node, [""] if change.keeps_names else change.tree
    root.store.check_names(itertools.chain(change.tree, change.other_files))
    names.check_new(map(root.store.child, paths), root.zarr_format)


def _store_files(
    store: Location, files: dict[str, bytes], keys: list[str], settings: Settings
) -> None:
    run_writes(store, lambda key: store.replace(key, files[key], settings.durable), keys)


def _discard(staging: Location, spared: Iterable[str] = ()) -> None:
    """Its placeholder goes first, which stops whoever may still be writing there."""
    staging.delete([marks.UNFINISHED])
    staging.delete_all(set(spared))


def _discard_published(staging: Location) -> None:
    staging.delete_all({marks.SEAL})
    staging.delete_all()


def put(settings: Settings, change: NewTree) -> Node:
    """Stores a new node, with its members, and returns it."""
    node = change.root.node
    settings.check_writable(node.store)
    _check_names(change)
    if small_nodes.put(settings, change):
        consolidated.renew(node.store, node.zarr_format, settings, below=True)
    else:
        Destination(node.store, settings).put(change)
    return node


def delete(store: Location, settings: Settings) -> None:
    """Deletes the node that is there, if any, with its members. Of a link, only the link goes."""
    Destination(store, settings).delete()
