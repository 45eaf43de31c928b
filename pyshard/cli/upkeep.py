"""pyshard verify, repair and compact."""

import argparse
from collections.abc import Callable
from typing import Any

from pyshard import api
from pyshard.arrays import Array, engine_of
from pyshard.cli.common import add_command, complain, opened_members, store_options
from pyshard.display.progress import Progress
from pyshard.display.text import format_bytes, printable
from pyshard.engine import maintenance
from pyshard.engine.base import Engine
from pyshard.errors import PyshardError
from pyshard.format.grid import Position


def add_commands(commands: Any) -> None:
    for name, summary, run in (
        ("verify", "decode every index and chunk, and list the bad ones", _verify),
        ("repair", "roll shards with a torn tail back to their last valid index", _repair),
        ("compact", "rewrite the shards that hold dead bytes", _compact),
    ):
        parser = add_command(commands, name, summary, run)
        parser.add_argument("store", help="the path or URL of an array or group")


def _on_every_object(
    arguments: argparse.Namespace, label: str, work: Callable[[Engine, Position], Any]
) -> tuple[list[tuple[Engine, Any]], int]:
    """Each object's result, and the number of failures, which do not stop the rest."""
    root = api.open(arguments.store, "r" if label == "verify" else "r+", **store_options(arguments))
    failures: list[PyshardError] = []
    objects: list[tuple[Engine, Position, int]] = []
    for _, node in opened_members(root):
        if isinstance(node, PyshardError):
            failures.append(node)
        elif isinstance(node, Array):
            engine = engine_of(node)
            if engine.store.backend.can_list:
                objects += [(engine, *each) for each in engine.stored_objects().items()]
            else:
                objects += [
                    (engine, each, engine.object_bytes) for each in maintenance.positions(engine)
                ]
    results = []
    with Progress(label, sum(size for _, _, size in objects)) as progress:
        for engine, position, size in objects:
            try:
                results.append((engine, work(engine, position)))
            except PyshardError as error:
                failures.append(error)
            progress.advance(size)
    for failure in failures:
        complain(failure)
    return results, len(failures)


def _print_findings(results: list[tuple[Engine, Any]]) -> list[Any]:
    for engine, findings in results:
        for finding in findings:
            print(printable(f"{engine.store}/{finding}"))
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
