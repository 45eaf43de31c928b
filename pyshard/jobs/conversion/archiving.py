"""Converts OME-Zarr into its single-file form, .ozx, which RFC-9 of OME-NGFF specifies.

That is a ZIP64 file with uncompressed entries. The documents come first, from the root down, and
the archive's comment names the version.
"""

from __future__ import annotations

import contextlib
import json
import os
import struct
import tempfile
import time
import zipfile
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO, NamedTuple

from pyshard import api
from pyshard.display.progress import Progress
from pyshard.display.text import format_bytes
from pyshard.engine import maintenance, nodes
from pyshard.engine.executor import run_reads
from pyshard.engine.nodes import Node
from pyshard.engine.opening import open_engine
from pyshard.engine.settings import Settings
from pyshard.errors import CorruptDataError, ExistsError, UnsupportedError
from pyshard.format import ngff
from pyshard.groups import Group
from pyshard.hierarchy import finding
from pyshard.jobs import endpoints
from pyshard.jobs.conversion import other_files
from pyshard.jobs.conversion.converting import JobOptions
from pyshard.jobs.conversion.source_tree import SourceTree
from pyshard.jobs.conversion.storage_choice import LayoutOptions
from pyshard.jobs.endpoints import Endpoint, StoreOptions
from pyshard.stores import Location, local, resolve
from pyshard.stores.location import join

SMALL_BYTES = 256 << 10  # such files are fetched several at a time
SMALL_AT_ONCE = 128

_END = struct.Struct("<4s4H2LH")
_END_64 = struct.Struct("<4sQ2H2L4Q")
_LOCATOR_64 = struct.Struct("<4sLQL")


class _Contents(NamedTuple):
    """What goes into an archive, as it is stored."""

    root: Node
    documents: dict[str, bytes]
    sizes: dict[str, int]  # of all other files

    @property
    def comment(self) -> bytes:
        ome = (self.root.document.get("attributes") or {}).get("ome")
        if not isinstance(ome, dict) or not isinstance(ome.get("version"), str):
            raise UnsupportedError(f"{self.root.where}: it names no version of OME-Zarr")
        order = {"centralDirectory": {"jsonFirst": True}}
        return json.dumps({"ome": {"version": ome["version"][:100], "zipFile": order}}).encode()

    def entries(self) -> Iterator[tuple[str, int, Iterator[bytes]]]:
        """Each file's key, size and bytes, in the archive's order."""
        for key in sorted(self.documents, key=lambda key: (key.count("/"), key)):
            yield key, len(self.documents[key]), iter([self.documents[key]])

        def fetch(key: str) -> Iterator[bytes]:
            parts = other_files.parts(self.root.store, key, self.sizes[key])
            return iter(list(parts)) if self.sizes[key] <= SMALL_BYTES else parts

        keys = sorted(self.sizes)
        for start in range(0, len(keys), SMALL_AT_ONCE):
            batch = keys[start : start + SMALL_AT_ONCE]
            fetched = run_reads(self.root.store, fetch, batch)
            yield from zip(batch, map(self.sizes.__getitem__, batch), fetched, strict=True)


def is_archive(target: Any) -> bool:
    if not isinstance(target, str | bytes | os.PathLike):
        return False
    name = os.fsdecode(target)
    return name.lower().endswith(".ozx") and not os.path.isdir(os.path.expanduser(name))


def _contents(root: Node, settings: Settings) -> tuple[_Contents, bool]:
    """And whether they are sharded Zarr v3, as an archive's should be."""
    tree = SourceTree(root)
    if tree.problems:
        raise tree.problems[0]
    found, is_fit = _Contents(root, {}, tree.files), True
    for path, (node, _) in tree.members.items():
        found.documents[join(path, node.key)] = node.raw
        is_fit &= node.zarr_format == 3
        if node.kind != "array" or node.zarr_format == 2:
            continue
        engine, store = open_engine(node, settings), node.store
        is_fit &= bool(engine.metadata.shards) or engine.grid.object_count <= 1
        if store.backend.can_list:
            tree.take_files(path, set(store.keys()))
        else:
            tree.take_files(path, set(map(engine.grid.key, maintenance.positions(engine))))
    return found, is_fit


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


def _check(path: str, contents: _Contents) -> None:
    with zipfile.ZipFile(path) as archive:
        for key, _, parts in contents.entries():
            with archive.open(key) as entry:
                if any(entry.read(len(part)) != part for part in parts) or entry.read(1):
                    raise CorruptDataError(f"{key}: in the archive, it differs from the source")


def _write(path: str, contents: _Contents, job_options: JobOptions) -> None:
    comment, now = contents.comment, max(time.localtime()[:6], (1980, 1, 1, 0, 0, 0))
    total = sum(contents.sizes.values()) + sum(map(len, contents.documents.values()))
    with local.named_errors(path), open(path, "w+b") as file:
        with (
            zipfile.ZipFile(file, "w") as archive,
            Progress("zip", total, job_options.progress) as bar,
        ):
            archive.comment = comment
            for key, size, parts in contents.entries():
                info = zipfile.ZipInfo(key, now)
                info.file_size, info.external_attr = size, 0o100644 << 16
                with archive.open(info, "w", force_zip64=True) as entry:
                    for part in parts:
                        bar.advance(entry.write(part))
        _end_as_zip64(file, len(contents.documents) + len(contents.sizes), comment)
        file.flush()
        os.fsync(file.fileno())
    if job_options.verify:
        _check(path, contents)


def _check_vacant(holder: Location, name: str, overwrite: bool) -> None:
    if holder.version(name) is not None and not overwrite:
        raise ExistsError(f"{holder}/{name}: it exists; pass overwrite=True to replace it")


def _publish(holder: Location, name: str, contents: _Contents, job_options: JobOptions) -> None:
    """The file gets its name only when it is whole."""
    if holder.folder is None or (lock := holder.lock(name)) is None:
        with local.staging_path() as path:
            _write(path, contents, job_options)
            _check_vacant(holder, name, job_options.overwrite)
            with open(path, "rb") as file:
                parts = iter(lambda: file.read(other_files.PART_BYTES), b"")
                holder.backend.replace_by_parts(holder.prefix + name, parts, False)
        return
    final = f"{holder.folder}/{name}"
    temporary = final + local.TEMPORARY_SUFFIX  # after a kill, the lock's next holder removes it

    def locked() -> None:
        _check_vacant(holder, name, job_options.overwrite)
        try:
            _write(temporary, contents, job_options)
            with local.named_errors(final):
                os.replace(temporary, final)
        finally:
            with contextlib.suppress(OSError):
                os.unlink(temporary)
        local.sync_folder(holder.folder or "/")

    lock.run(locked)


def _contents_as_they_are(source: Endpoint, keeps_layout: bool) -> _Contents | None:
    root = source.node()
    if root.kind != "group" or ngff.named_members(nodes.read_attributes(root)) is None:
        raise UnsupportedError(f"{root.store}: it is no OME-Zarr, which an .ozx file must hold")
    if not keeps_layout or root.zarr_format == 2:
        return None
    contents, is_fit = _contents(root, source.settings)
    return contents if is_fit else None


def convert(
    source: Endpoint | None,
    target: Any,
    options: StoreOptions,
    layout: LayoutOptions,
    job_options: JobOptions,
    convert_into: Callable[[str], Any],
) -> Group | str:
    """Sharded Zarr v3 is copied as it is. Anything else goes through a temporary folder, which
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
    with contextlib.ExitStack() as stack:
        if contents is None:
            # Beside the target, since the temporary folder is often small, or is memory itself.
            beside = holder.folder if holder.folder and os.path.isdir(holder.folder) else None
            with local.named_errors(beside or "the temporary folder"):
                staging = tempfile.TemporaryDirectory(prefix=finding.STAGING_PREFIX, dir=beside)
            plan = convert_into(staged := f"{stack.enter_context(staging)}/{name[:-4]}.zarr")
            if job_options.dry_run:
                return f"{plan}\nand then into {holder}/{name}"
            contents, _ = _contents(finding.load(resolve(staged)), Settings())
        if job_options.dry_run:
            count = len(contents.sizes) + len(contents.documents)
            size = format_bytes(sum(contents.sizes.values()))
            return f"{contents.root.store} -> {holder}/{name}\ncopy {count} files, {size}"
        _publish(holder, name, contents, job_options)
    return api.open_group(target, storage_options=options.storage_options, cache=options.cache)
