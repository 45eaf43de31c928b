"""Converts OME-Zarr into its single-file form, .ozx, which RFC-9 of OME-NGFF specifies.

That is a ZIP64 file with uncompressed entries. The documents come first, from the root down, and
the archive's comment names the version.
"""

from __future__ import annotations

import json
import os
import struct
import time
import zipfile
from collections.abc import Callable, Iterable, Iterator
from typing import Any, BinaryIO, NamedTuple

from pyshard import api, endpoints
from pyshard._native import system
from pyshard.conversion import other_files, storage_choice
from pyshard.conversion.source_tree import SourceTree
from pyshard.conversion.storage_choice import LayoutOptions
from pyshard.display.progress import Progress
from pyshard.display.text import format_bytes
from pyshard.endpoints import Endpoint, StoreOptions
from pyshard.engine import node_documents
from pyshard.engine.base import Engine
from pyshard.engine.factory import open_engine
from pyshard.engine.node_documents import Node
from pyshard.engine.settings import Settings
from pyshard.errors import CorruptDataError, ExistsError, UnsupportedError, printable
from pyshard.format import marks
from pyshard.format.metadata import ngff
from pyshard.groups import Group
from pyshard.jobs.job import Copy, JobOptions
from pyshard.jobs.packed_copy import Packing
from pyshard.jobs.runner import Runner
from pyshard.jobs.snapshots import Snapshot, source_changed
from pyshard.jobs.stored_source import StoredSource
from pyshard.jobs.tasks import Task, Work, joined
from pyshard.jobs.transfer import Transfer
from pyshard.nodes import lookup
from pyshard.stores import Location, resolve
from pyshard.stores.location import join, run_reads

BATCH_BYTES = 256 << 20  # decoded; but always at least one shard
BATCH_TASKS = 1024
SMALL_BYTES = 256 << 10  # such files are fetched several at a time
SMALL_AT_ONCE = 128

_END = struct.Struct("<4s4H2LH")
_END_64 = struct.Struct("<4sQ2H2L4Q")
_LOCATOR_64 = struct.Struct("<4sLQL")


class _Entry(NamedTuple):
    """One file of an archive."""

    key: str
    size: int
    parts: Iterable[bytes]


class _Contents(NamedTuple):
    """What goes into an archive."""

    tree: SourceTree
    arrays: dict[str, tuple[Engine, Snapshot]]  # whose shards are packed anew

    @property
    def root(self) -> Node:
        return self.tree.root

    @property
    def size(self) -> int:
        """With the arrays' objects as they are when decoded."""
        decoded = (len(each.objects) * array.object_bytes for array, each in self.arrays.values())
        return sum(decoded) + sum(self.tree.files.values())

    @property
    def comment(self) -> bytes:
        ome = (self.root.document.get("attributes") or {}).get("ome")
        if not isinstance(ome, dict) or not isinstance(ome.get("version"), str):
            raise UnsupportedError(f"{self.root.where}: it names no version of OME-Zarr")
        order = {"centralDirectory": {"jsonFirst": True}}
        return json.dumps({"ome": {"version": ome["version"][:100], "zipFile": order}}).encode()


def _batches(tasks: Iterable[Task]) -> Iterator[list[Task]]:
    batch, size = list[Task](), 0
    for task in tasks:
        if batch and (size + task.size > BATCH_BYTES or len(batch) == BATCH_TASKS):
            yield batch
            batch, size = [], 0
        batch.append(task)
        size += task.size
    yield batch


class _Export(NamedTuple):
    """Writes an archive. Its shards are packed anew in `scratch`, a few at a time. So they hold no
    dead bytes, no values beyond an array's shape, and no chunk that only we read."""

    contents: _Contents
    scratch: Location
    runner: Runner
    options: JobOptions

    def write(self, file: BinaryIO) -> None:
        comment, now = self.contents.comment, max(time.localtime()[:6], (1980, 1, 1, 0, 0, 0))
        with zipfile.ZipFile(file, "w") as archive:
            archive.comment = comment
            for key, size, parts in self._entries("zip"):
                info = zipfile.ZipInfo(key, now)
                info.file_size, info.external_attr = size, 0o100644 << 16
                with archive.open(info, "w", force_zip64=True) as entry:
                    entry.writelines(parts)
        _end_as_zip64(file, len(archive.filelist), comment)
        if self.options.verify:
            self._verify(file)

    def _verify(self, file: BinaryIO) -> None:
        with zipfile.ZipFile(file) as archive:
            keys = set(archive.namelist())
            for key, _, parts in self._entries("verify"):
                if key not in keys:
                    raise source_changed(f"{self.contents.root.store}/{key}")
                with archive.open(key) as entry:
                    if any(entry.read(len(part)) != part for part in parts) or entry.read(1):
                        raise CorruptDataError(f"{key}: in the archive, it differs from the source")

    def _entries(self, label: str) -> Iterator[_Entry]:
        """Yields the files in the archive's order, and then raises if the source has changed."""
        tree = self.contents.tree
        documents = {join(path, node.key): node.raw for path, (node, _) in tree.members.items()}
        for key in sorted(documents, key=lambda key: (key.count("/"), key)):
            yield _Entry(key, len(documents[key]), [documents[key]])
        work = joined([self._packing(path) for path in self.contents.arrays])
        with Progress(label, work.size + sum(tree.files.values()), self.options.progress) as bar:
            yield from self._shards(work, bar)
            yield from self._other_files(bar)
        self.runner.call_all(work.checks)
        tree.check_unchanged()

    def _packing(self, path: str) -> Work:
        array, snapshot = self.contents.arrays[path]
        settings = Settings(writable=True, single_writer=True)
        target = open_engine(array.node, settings, chunks_at=self.scratch.child(path))
        sink = Packing if storage_choice.can_repack(array) else Transfer
        return Copy(StoredSource(array), snapshot, sink).work(target, self.runner)

    def _shards(self, work: Work, bar: Progress) -> Iterator[_Entry]:
        for batch in _batches(work.tasks):
            self.runner.run_here(work._replace(tasks=batch, task_count=len(batch)), bar.advance)
            for key, size in sorted(self.scratch.walk()):
                yield _Entry(key, size, other_files.parts(self.scratch, key, size))
            self.scratch.delete_all()

    def _other_files(self, bar: Progress) -> Iterator[_Entry]:
        store, sizes = self.contents.root.store, self.contents.tree.files

        def fetch(key: str) -> _Entry:
            parts = other_files.parts(store, key, sizes[key])
            return _Entry(key, sizes[key], list(parts) if sizes[key] <= SMALL_BYTES else parts)

        keys = sorted(sizes)
        for start in range(0, len(keys), SMALL_AT_ONCE):
            for entry in run_reads(store, fetch, keys[start : start + SMALL_AT_ONCE]):
                yield entry
                bar.advance(entry.size)


def is_archive(target: Any) -> bool:
    if not isinstance(target, str | bytes | os.PathLike):
        return False
    name = os.fsdecode(target)
    return name.lower().endswith(".ozx") and not os.path.isdir(
        system.given_for_os(os.path.expanduser(name))
    )


def _survey(root: Node) -> SourceTree:
    tree = SourceTree(root)
    if tree.problems:
        raise tree.problems[0]
    return tree


def _is_fit(array: Engine) -> bool:
    """Whether an archive can hold it in the layout that it has."""
    is_sharded = bool(array.metadata.shards) or array.grid.object_count <= 1
    return is_sharded and array.grid.is_regular and storage_choice.has_lossless_codecs(array)


def _staged_contents(root: Node) -> _Contents:
    """Of what this job has just converted, whose shards need no packing."""
    tree = _survey(root)
    for path, (node, _) in tree.members.items():
        if node.kind == "array":
            tree.take_array_files(path, set(node.store.keys()))
    return _Contents(tree, {})


def _end_as_zip64(file: BinaryIO, count: int, comment: bytes) -> None:
    """zipfile writes the ZIP64 end records only for an archive that is too large without them."""
    file.seek(-(_LOCATOR_64.size + _END.size + len(comment)), os.SEEK_END)
    before, at, end = file.read(_LOCATOR_64.size), file.tell(), file.read()
    if not before.startswith(b"PK\6\7"):
        *_, size, offset, _ = _END.unpack_from(end)
        file.seek(at)
        file.write(
            _END_64.pack(b"PK\6\6", _END_64.size - 12, 45, 45, 0, 0, count, count, size, offset)
        )
        file.write(_LOCATOR_64.pack(b"PK\6\7", 0, at, 1) + end)


def _contents_as_they_are(source: Endpoint, keeps_layout: bool) -> _Contents | None:
    """None unless they are sharded Zarr v3, as an archive's should be."""
    root = source.node()
    if root.kind != "group" or ngff.named_members(node_documents.read_attributes(root)) is None:
        raise UnsupportedError(f"{root.store}: it is no OME-Zarr, which an .ozx file must hold")
    if not keeps_layout or root.zarr_format == 2:
        return None
    tree = _survey(root)
    found = {path: node for path, (node, _) in tree.members.items()}
    if any(node.zarr_format == 2 for node in found.values()):
        return None
    arrays = {p: open_engine(n, source.settings) for p, n in found.items() if n.kind == "array"}
    if not all(map(_is_fit, arrays.values())):
        return None

    def take(path: str) -> tuple[Engine, Snapshot]:
        snapshot = Snapshot(arrays[path])
        tree.take_array_files(path, snapshot.other_keys)
        return arrays[path], snapshot

    taken = dict(zip(arrays, run_reads(root.store, take, arrays), strict=True))
    if tree.problems:
        raise tree.problems[0]
    return _Contents(tree, taken)


def convert(
    source: Endpoint | None,
    target: Any,
    options: StoreOptions,
    layout: LayoutOptions,
    job_options: JobOptions,
    convert_into: Callable[[str], Any],
) -> Group | str:
    """Sharded Zarr v3 keeps its layout. Anything else goes through a temporary folder, which
    `convert_into` fills. `source` is None if it is no Zarr."""
    folder, name = system.split_name(os.fsdecode(target))
    holder, contents = Endpoint(folder, "r+", options).store, None
    if source:
        endpoints.check_apart(source.store, holder.child(name))
    if holder.version(name) is not None and not job_options.overwrite:
        raise ExistsError(f"{holder}/{name}: it exists; pass overwrite=True to replace it")
    if source:
        contents = _contents_as_they_are(
            source, layout == LayoutOptions.checked(None, "auto", None, ...)
        )
    if contents and job_options.dry_run:
        count = len(contents.tree.members) + len(contents.tree.files)
        count += sum(len(snapshot.objects) for _, snapshot in contents.arrays.values())
        route = printable(f"{contents.root.store} -> {holder}/{name}")
        return f"{route}\ncopy {count} files, up to {format_bytes(contents.size)} decoded"
    with holder.scratch_folder(marks.STAGING_PREFIX) as scratch:
        if contents is None:
            staged = f"{scratch.name}/{name[:-4]}.zarr"  # an imported image is named after it
            plan = convert_into(staged)
            if job_options.dry_run:
                return f"{plan}\nand then into {printable(f'{holder}/{name}')}"
            contents = _staged_contents(lookup.load(resolve(staged)))
        threads = source.settings.threads if source else None
        runner = job_options._replace(client=None).runner(contents.root.store, scratch, threads)
        export = _Export(contents, scratch.child("shards"), runner, job_options)
        holder.publish(name, export.write, durable=True, overwrite=job_options.overwrite)
    return api.open_group(target, storage_options=options.storage_options, cache=options.cache)
