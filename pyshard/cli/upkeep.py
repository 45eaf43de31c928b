"""pyshard verify, repair and compact."""

import argparse
from collections.abc import Callable
from typing import Any

from pyshard import api, maintenance
from pyshard.array import Array
from pyshard.cli.common import add_command, complain, printable, store_options, walk
from pyshard.errors import PyshardError
from pyshard.progress import Progress, format_bytes
from pyshard.stored import Position, StoredArray


def add_commands(commands: Any) -> None:
    for name, summary, run in (
        ("verify", "decode every index and chunk, and list the bad ones", _verify),
        ("repair", "roll shards with a torn tail back to their last valid index", _repair),
        ("compact", "rewrite the shards that hold dead bytes", _compact),
    ):
        parser = add_command(commands, name, summary, run)
        parser.add_argument("store", help="the path or URL of an array or group")


def _on_every_object(
    arguments: argparse.Namespace, label: str, work: Callable[[StoredArray, Position], Any]
) -> tuple[list[tuple[StoredArray, Any]], int]:
    """Each object's result, and the number of failures, which do not stop the rest."""
    root = api.open(arguments.store, "r" if label == "verify" else "r+", **store_options(arguments))
    failures: list[PyshardError] = []
    objects: list[tuple[StoredArray, Position, int]] = []
    for _, node in walk(root):
        if isinstance(node, PyshardError):
            failures.append(node)
        elif isinstance(node, Array):
            stored = node._stored
            if stored.store._backend.can_list:
                objects += [(stored, *each) for each in stored.stored_objects().items()]
            else:
                objects += [(stored, each, stored.object_bytes) for each in stored.positions()]
    results = []
    with Progress(label, sum(size for _, _, size in objects)) as progress:
        for stored, position, size in objects:
            try:
                results.append((stored, work(stored, position)))
            except PyshardError as error:
                failures.append(error)
            progress.advance(size)
    for failure in failures:
        complain(failure)
    return results, len(failures)


def _print_findings(results: list[tuple[StoredArray, Any]]) -> list[Any]:
    for stored, findings in results:
        for finding in findings:
            print(printable(f"{stored.store}/{finding}"))
    return [finding for _, findings in results for finding in findings]


def _verify(arguments: argparse.Namespace) -> int:
    results, failures = _on_every_object(arguments, "verify", maintenance.verify)
    faults = len(_print_findings(results)) + failures
    print(f"files checked: {len(results)}; faults: {faults}")
    return int(faults > 0)


def _repair(arguments: argparse.Namespace) -> int:
    results, failures = _on_every_object(arguments, "repair", maintenance.repair)
    findings = _print_findings(results)
    repaired = sum(finding.repaired for finding in findings)
    left = len(findings) - repaired + failures
    print(f"files checked: {len(results)}; repaired: {repaired}; still bad: {left}")
    return int(left > 0)


def _compact(arguments: argparse.Namespace) -> int:
    results, failures = _on_every_object(arguments, "compact", maintenance.compact)
    freed = [size for _, size in results if size]
    print(
        f"files checked: {len(results)}; compacted: {len(freed)}; freed: {format_bytes(sum(freed))}"
    )
    return int(failures > 0)
