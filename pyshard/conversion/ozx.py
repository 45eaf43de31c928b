"""Converts OME-Zarr into its single-file form, .ozx, which RFC-9 of OME-NGFF specifies.

That is a ZIP64 file with uncompressed entries. The documents come first, from the root down, and
the archive's comment names the version.
"""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import struct
import tempfile
import time
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, BinaryIO, NamedTuple

from pyshard import api, endpoints
from pyshard.conversion import other_files, storage_choice
from pyshard.conversion.source_tree import SourceTree
from pyshard.conversion.storage_choice import LayoutOptions
from pyshard.display.progress import Progress
from pyshard.display.text import format_bytes, printable
from pyshard.endpoints import Endpoint, StoreOptions
from pyshard.engine import marks, node_documents
from pyshard.engine.base import Engine
from pyshard.engine.factory import open_engine
from pyshard.engine.node_documents import Node
from pyshard.engine.settings import Settings
from pyshard.errors import CorruptDataError, ExistsError, UnsupportedError
from pyshard.format.metadata import ngff
from pyshard.groups import Group
from pyshard.jobs.job import JobOptions
from pyshard.jobs.packed_copy import Packing
from pyshard.jobs.runner import run_here
from pyshard.jobs.snapshots import PART_BYTES, Snapshot, source_changed
from pyshard.jobs.sources import StoredSource
from pyshard.jobs.tasks import Task, Work, joined, parse_size
from pyshard.jobs.transfer import Transfer
from pyshard.nodes import lookup
from pyshard.stores import Location, local, resolve
from pyshard.stores.local import named_errors
from pyshard.stores.location import join, run_reads
from pyshard.stores.permissions import Permissions

BATCH_BYTES = 256 << 20  # decoded; but always at least one shard
BATCH_TASKS = 1024


def _batches(tasks: Iterable[Task]) -> Iterator[list[Task]]:
    batch, size = list[Task](), 0
    for task in tasks:
        if batch and (size + task.size > BATCH_BYTES or len(batch) == BATCH_TASKS):
            yield batch
            batch, size = [], 0
        batch.append(task)
        size += task.size
    yield batch


class ExportedShards:
    """An export's shards, each packed anew in a scratch folder, a few at a time. So they hold no
    dead bytes, no values beyond an array's shape, and no chunk that only we read.

    `arrays` are the source's, by their paths. All of `scratch` is this object's.
    """

    def __init__(
        self, arrays: Mapping[str, tuple[Engine, Snapshot]], scratch: Location, memory: int
    ) -> None:
        self._scratch, self._memory = scratch, memory
        self.work = joined([self._work(path, *each) for path, each in arrays.items()])
        engines = [engine for engine, _ in arrays.values()]
        self._threads = engines[0].settings.threads if engines else None
        self._is_remote = any(each.store.backend.link.concurrency > 1 for each in engines)

    def _work(self, path: str, source: Engine, snapshot: Snapshot) -> Work:
        settings = Settings(writable=True, single_writer=True)
        target = open_engine(source.node, settings, chunks_at=self._scratch.child(path))
        kind = Packing if storage_choice.can_repack(source) else Transfer
        return kind(StoredSource(source), target, self._memory).needed_work(snapshot)

    def files(self, advance: Callable[[int], None]) -> Iterator[tuple[str, int]]:
        """The key and size of each, which is in the scratch folder until the next is asked for."""
        for batch in _batches(self.work.tasks):
            work = self.work._replace(tasks=batch, task_count=len(batch))
            run_here(work, self._memory, self._threads, self._is_remote, advance)
            if found := sorted(self._scratch.walk()):
                yield from found
                with named_errors(folder := str(self._scratch)):
                    shutil.rmtree(folder)


SMALL_BYTES = 256 << 10  # such files are fetched several at a time
SMALL_AT_ONCE = 128

_END = struct.Struct("<4s4H2LH")
_END_64 = struct.Struct("<4sQ2H2L4Q")
_LOCATOR_64 = struct.Struct("<4sLQL")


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

    def entries(
        self, label: str, scratch: Location, options: JobOptions
    ) -> Iterator[tuple[str, int, Iterator[bytes]]]:
        """Each file's key, size and bytes, in the archive's order. After the last, it raises if
        the source has changed."""
        documents = {
            join(path, node.key): node.raw for path, (node, _) in self.tree.members.items()
        }
        for key in sorted(documents, key=lambda key: (key.count("/"), key)):
            yield key, len(documents[key]), iter([documents[key]])
        store, sizes = self.root.store, self.tree.files
        shards = ExportedShards(self.arrays, scratch, parse_size(options.memory, "memory"))

        def fetch(key: str) -> Iterator[bytes]:
            parts = other_files.parts(store, key, sizes[key])
            return iter(list(parts)) if sizes[key] <= SMALL_BYTES else parts

        with Progress(label, shards.work.size + sum(sizes.values()), options.progress) as bar:
            for key, size in shards.files(bar.advance):
                yield key, size, other_files.parts(scratch, key, size)
            keys = sorted(sizes)
            for start in range(0, len(keys), SMALL_AT_ONCE):
                batch = keys[start : start + SMALL_AT_ONCE]
                for key, parts in zip(batch, run_reads(store, fetch, batch), strict=True):
                    yield key, sizes[key], parts
                    bar.advance(sizes[key])
        shards.work.finish(store.backend.link.concurrency)
        self.tree.check_unchanged()


def is_archive(target: Any) -> bool:
    if not isinstance(target, str | bytes | os.PathLike):
        return False
    name = os.fsdecode(target)
    return name.lower().endswith(".ozx") and not os.path.isdir(os.path.expanduser(name))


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


def _check(path: str, contents: _Contents, scratch: Location, options: JobOptions) -> None:
    with zipfile.ZipFile(path) as archive:
        left = set(archive.namelist())
        for key, _, parts in contents.entries("verify", scratch, options):
            if key not in left:
                raise source_changed(f"{contents.root.store}/{key}")
            with archive.open(key) as entry:
                if any(entry.read(len(part)) != part for part in parts) or entry.read(1):
                    raise CorruptDataError(f"{key}: in the archive, it differs from the source")


def _write(file: BinaryIO, contents: _Contents, scratch: Location, options: JobOptions) -> None:
    comment, now = contents.comment, max(time.localtime()[:6], (1980, 1, 1, 0, 0, 0))
    with zipfile.ZipFile(file, "w") as archive:
        archive.comment = comment
        for key, size, parts in contents.entries("zip", scratch, options):
            info = zipfile.ZipInfo(key, now)
            info.file_size, info.external_attr = size, 0o100644 << 16
            with archive.open(info, "w", force_zip64=True) as entry:
                entry.writelines(parts)
    _end_as_zip64(file, len(archive.filelist), comment)
    file.flush()
    os.fsync(file.fileno())


def _check_vacant(holder: Location, name: str, overwrite: bool) -> None:
    if holder.version(name) is not None and not overwrite:
        raise ExistsError(f"{holder}/{name}: it exists; pass overwrite=True to replace it")


def _publish(
    holder: Location, name: str, contents: _Contents, scratch: Location, options: JobOptions
) -> None:
    """The file gets its name only when it is whole, and on disk."""

    def make(path: str, model: Permissions | None = None) -> None:
        def opener(path: str, flags: int) -> int:
            return os.open(path, flags | os.O_NOFOLLOW, 0o600 if model else 0o666)

        with local.named_errors(path), open(path, "w+b", opener=opener) as file:
            if model:
                model.give_to(path)
            _write(file, contents, scratch, options)
        if options.verify:
            _check(path, contents, scratch, options)

    if holder.folder is None or (lock := holder.lock(name, single_writer=True)) is None:
        with local.staging_path() as path:
            make(path)
            _check_vacant(holder, name, options.overwrite)
            with open(path, "rb") as file:
                parts = iter(lambda: file.read(PART_BYTES), b"")
                holder.backend.replace_by_parts(holder.prefix + name, parts, False)
        return
    final = f"{holder.folder}/{name}"
    temporary = final + local.TEMPORARY_SUFFIX  # after a kill, the lock's next holder removes it

    def locked() -> None:
        _check_vacant(holder, name, options.overwrite)
        try:
            make(temporary, Permissions.of(final))
            with local.named_errors(final):
                os.replace(temporary, final)
        finally:
            with contextlib.suppress(OSError):
                os.unlink(temporary)
        local.sync_folder(holder.folder or "/")

    lock.run(locked)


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
    folder, slash, name = os.fsdecode(target).rpartition("/")
    holder, contents = Endpoint(folder or slash or ".", "r+", options).store, None
    if source:
        endpoints.check_apart(source.store, holder.child(name))
    _check_vacant(holder, name, job_options.overwrite)
    if source:
        contents = _contents_as_they_are(
            source, layout == LayoutOptions.checked(None, "auto", None, ...)
        )
    if contents and job_options.dry_run:
        count = len(contents.tree.members) + len(contents.tree.files)
        count += sum(len(snapshot.objects) for _, snapshot in contents.arrays.values())
        route = printable(f"{contents.root.store} -> {holder}/{name}")
        return f"{route}\ncopy {count} files, up to {format_bytes(contents.size)} decoded"
    # Beside the target, since the temporary folder is often small, or is memory itself.
    beside = holder.folder if holder.folder and os.path.isdir(holder.folder) else None
    with local.named_errors(beside or "the temporary folder"):
        staging = tempfile.TemporaryDirectory(prefix=marks.STAGING_PREFIX, dir=beside)
    with staging as folder:
        if contents is None:
            plan = convert_into(staged := f"{folder}/{name[:-4]}.zarr")
            if job_options.dry_run:
                return f"{plan}\nand then into {printable(f'{holder}/{name}')}"
            contents = _staged_contents(lookup.load(resolve(staged)))
        _publish(holder, name, contents, resolve(f"{folder}/shards"), job_options)
    return api.open_group(target, storage_options=options.storage_options, cache=options.cache)
