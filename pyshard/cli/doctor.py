"""pyshard doctor: what a folder and this machine offer, found by trying it."""

import argparse
import json
import mmap
import os
import re
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

from pyshard import __version__, _native, api
from pyshard._native import system
from pyshard.display.text import format_bytes
from pyshard.errors import BusyError, MissingPackageError, PyshardError, printable
from pyshard.format import marks
from pyshard.stores import MemoryStore

CHUNK_BYTES, CHUNKS, TRIES = 64 << 10, 64, 7
METHODS = {
    "append": "appended to the shard",
    "clone": "appended to a clone of the shard, which then replaces it",
    "rewrite": "the whole shard is copied, so smaller shards make them cheaper",
}
NO_LOCKS = (
    "this file system has none. Whole shards can be written, but all else needs "
    "single_writer=True or PYSHARD_SINGLE_WRITER=1, and then nobody else may write"
)
CODECS = {"zstd": "zstd", "lz4": "lz4", "deflate": "gzip"}  # one for each library


def add_commands(commands: Any) -> None:
    summary = "try out a local folder: its file system, small writes, locks and more"
    parser = commands.add_parser("doctor", help=summary, description=summary)
    parser.set_defaults(run=_run)
    parser.add_argument("path", help="a folder, or where one is to be")
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def _file_system(folder: Path) -> str | None:
    """Only Linux says."""
    try:
        mounts = os.fsdecode(Path("/proc/self/mounts").read_bytes()).splitlines()
    except OSError:
        return None
    kinds = {}
    for _, point, kind, *_ in (line.split(" ") for line in mounts):
        kinds[Path(re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), point))] = kind
    return next((kinds[each] for each in (folder, *folder.parents) if each in kinds), None)


def _locks(scratch: str) -> dict[str, Any]:
    if not system.has_locks(f"{scratch}/plain"):  # which PYSHARD_SINGLE_WRITER cannot hide
        return {"work": False, "error": NO_LOCKS}
    options = _native.Options(_native.Counters())
    holder, rival = (_native.FileLock(f"{scratch}/probe", options) for _ in range(2))
    try:
        holder.run(lambda: rival.run(lambda: None, seconds=0))
    except BusyError:
        return {"work": True}
    except PyshardError as error:
        return {"work": False, "error": str(error)}
    return {"work": False, "error": "two writers got the same lock, so they could lose data"}


def _small_writes(scratch: str) -> dict[str, Any]:
    """Changes single chunks of a shard, and sees what becomes of its file."""
    data = np.ones((CHUNKS, CHUNK_BYTES), "u1")
    layout: dict[str, Any] = {"chunks": (1, CHUNK_BYTES), "shards": data.shape}
    array = api.create_array(
        f"{scratch}/array", data=data, compressors="crc32c", single_writer=True, **layout
    )
    shard, stats, seconds = system.for_os(f"{scratch}/array/c/0/0"), array.store.stats, []
    for row in range(TRIES):  # the first may differ, as on XFS
        inode, written, start = os.stat(shard).st_ino, stats.bytes_written, time.perf_counter()
        array[row] = 2
        seconds.append(time.perf_counter() - start)
    written = stats.bytes_written - written
    if written >= data.nbytes:
        method = "rewrite"
    else:
        method = "append" if os.stat(shard).st_ino == inode else "clone"
    return {
        "method": method,
        "chunk_bytes": CHUNK_BYTES,
        "shard_bytes": data.nbytes,
        "bytes_written": written,
        "milliseconds": round(1000 * statistics.median(seconds), 3),
    }


def _try_writing(folder: str) -> dict[str, Any]:
    found: dict[str, Any] = {"writable": False, "locks": None, "small_writes": None}
    try:
        with tempfile.TemporaryDirectory(
            prefix=marks.DOCTOR_PREFIX, dir=system.for_os(folder)
        ) as made:
            scratch = system.from_os(made)
            found["locks"] = _locks(scratch)
            found["small_writes"] = _small_writes(scratch)
        return found | {"writable": True}
    except (OSError, PyshardError) as error:
        return found | {"error": getattr(error, "strerror", None) or str(error)}


def _compressors() -> dict[str, str | None]:
    for codec in CODECS.values():  # the system's library is looked for only on first use
        try:
            api.create_array(MemoryStore(), data=[1], compressors=codec)
        except MissingPackageError:
            continue
    return _native.providers()


def _examine(path: str) -> dict[str, Any]:
    if "://" in path:
        raise ValueError("doctor examines local folders, not URLs")
    place = Path(system.real_path(system.absolute(path)))
    above = (each.as_posix() for each in (place, *place.parents))
    if not (folder := next((each for each in above if os.path.isdir(system.for_os(each))), None)):
        raise ValueError(f"{path}: there is no such drive or share")
    return {
        "version": __version__,
        "path": folder,
        "file_system": _file_system(Path(folder)),
        "block_bytes": system.block_bytes(folder),
        "page_bytes": mmap.PAGESIZE,
        **_try_writing(folder),
        "threads": _native.usable_cpus(),
        "compressors": _compressors(),
    }


def _lines(report: dict[str, Any]) -> dict[str, str]:
    sizes = ", ".join(
        f"{unit}s of {format_bytes(size)}"
        for unit in ("block", "page")
        if (size := report[f"{unit}_bytes"])
    )
    lines = {
        "folder": report["path"],
        "file system": f"{report['file_system'] or 'unknown'} ({sizes})",
    }
    if writes := report["small_writes"]:
        chunk, shard, written = (
            format_bytes(writes[name]) for name in ("chunk_bytes", "shard_bytes", "bytes_written")
        )
        lines["small writes"] = METHODS[writes["method"]]
        lines["their cost"] = (
            f"{written} written and {writes['milliseconds']:.2f} ms, "
            f"for a chunk of {chunk} in a shard of {shard}"
        )
    if not report["writable"]:
        lines["writing"] = f"fails: {report['error']}"
    if locks := report["locks"]:
        lines["locks"] = "work on this machine" if locks["work"] else f"fail: {locks['error']}"
    lines["threads"] = str(report["threads"])
    return lines | {name: where or "not found" for name, where in report["compressors"].items()}


def _run(arguments: argparse.Namespace) -> int:
    report = _examine(arguments.path)
    if arguments.json:
        print(json.dumps(report, indent=2))
    else:
        for name, value in _lines(report).items():
            print(printable(f"{name + ':':14}{value}"))
    return 0 if report["writable"] and report["locks"]["work"] else 1
