"""pyshard verify, repair and compact."""

import argparse
from collections.abc import Callable
from typing import Any

from pyshard import api
from pyshard.argument_types import Mode
from pyshard.arrays import Array, engine_of
from pyshard.cli.options import add_command, complain, store_options
from pyshard.display.progress import Progress
from pyshard.display.text import format_bytes
from pyshard.engine import upkeep
from pyshard.engine.base import Engine
from pyshard.errors import PyshardError, printable
from pyshard.format.grid import Position
from pyshard.node_facts import opened_members
from pyshard.nodes import document_repair


def add_commands(commands: Any) -> None:
    for name, summary, run in (
        ("verify", "decode every index and chunk, and list what is bad", _verify),
        ("repair", "roll back torn shards, and mend metadata that misleads other readers", _repair),
        ("compact", "rewrite the shards that hold dead bytes", _compact),
    ):
        parser = add_command(commands, name, summary, run)
        parser.add_argument("store", help="the path or URL of an array or group")


def _sizes(engine: Engine) -> dict[Position, int]:
    if engine.store.can_list:
        return engine.stored_objects()
    return dict.fromkeys(upkeep.positions(engine), engine.object_bytes)


def _on_every_object(
    arguments: argparse.Namespace,
    label: str,
    mode: Mode,
    work: Callable[[Engine, Position], Any],
    on_document: Callable[[Engine], list[Any]] = lambda _: [],
) -> tuple[list[tuple[Engine, Any]], int]:
    """Returns each object's result, and the number of failures, which do not stop the rest. A
    document has a result only if something is found in it."""
    root = api.open(arguments.store, mode, **store_options(arguments))
    failures: list[PyshardError] = []
    results: list[tuple[Engine, Any]] = []
    objects: list[tuple[Engine, Position, int]] = []
    for _, node in opened_members(root):
        if isinstance(node, PyshardError):
            failures.append(node)
        elif isinstance(node, Array):
            engine = engine_of(node)
            try:
                if findings := on_document(engine):
                    results.append((engine, findings))
                objects += [(engine, *each) for each in _sizes(engine).items()]
            except PyshardError as error:
                failures.append(error)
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
    results, failures = _on_every_object(
        arguments, "verify", "r", upkeep.verify, upkeep.verify_document
    )
    faults = len(_print_findings(results)) + failures
    print(f"files checked: {len(results)}; faults: {faults}")
    return int(faults > 0)


def _repair(arguments: argparse.Namespace) -> int:
    results, failures = _on_every_object(
        arguments, "repair", "r+", upkeep.repair, document_repair.repair_document
    )
    findings = _print_findings(results)
    repaired = sum(finding.repaired for finding in findings)
    left = len(findings) - repaired + failures
    print(f"files checked: {len(results)}; repaired: {repaired}; still bad: {left}")
    return int(left > 0)


def _compact(arguments: argparse.Namespace) -> int:
    results, failures = _on_every_object(arguments, "compact", "r+", upkeep.compact)
    freed = [size for _, size in results if size]
    print(
        f"files checked: {len(results)}; compacted: {len(freed)}; freed: {format_bytes(sum(freed))}"
    )
    return int(failures > 0)
