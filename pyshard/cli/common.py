"""What the commands share."""

import argparse
import json
import sys
from collections.abc import Callable
from typing import Any

from pyshard.arrays import Array
from pyshard.display.text import printable
from pyshard.engine.nodes import Node
from pyshard.errors import PyshardError
from pyshard.groups import Group, open_node
from pyshard.hierarchy.members import Directory

Member = Array | Group | PyshardError


def complain(message: object) -> None:
    print(f"pyshard: {printable(message)}", file=sys.stderr)


def storage_option(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError("expected NAME=VALUE")
    is_literal = value in ("true", "false") or value.startswith("{")
    is_tuning = name in ("max_gap", "concurrency", "retries", "timeout", "max_object_bytes")
    return name, json.loads(value) if is_literal or is_tuning else value


def add_command(
    commands: Any, name: str, summary: str, run: Callable[[argparse.Namespace], int]
) -> argparse.ArgumentParser:
    """A command with the options that every store takes."""
    parser: argparse.ArgumentParser = commands.add_parser(name, help=summary, description=summary)
    parser.set_defaults(run=run)
    parser.add_argument("--threads", type=int, metavar="N", help="default: all usable CPUs")
    parser.add_argument(
        "-o",
        "--storage-option",
        type=storage_option,
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="for a URL, such as endpoint=https://... or anonymous=true; may be repeated",
    )
    return parser


def store_options(arguments: argparse.Namespace) -> dict[str, Any]:
    return {"threads": arguments.threads, "storage_options": dict(arguments.storage_option)}


def opened_members(root: Array | Group) -> list[tuple[str, Member]]:
    """A node and all below it. What cannot be opened or listed comes as its error."""
    node, settings, _ = root.__pyshard__()

    def opened(found: Node | PyshardError) -> Member:
        try:
            return found if isinstance(found, PyshardError) else open_node(found, settings)
        except PyshardError as error:
            return error

    found = Directory(node).descendants()
    if isinstance(failure := found[""], PyshardError):
        return [("", root), ("*", failure)]
    return [(path, opened(each) if path else root) for path, each in found.items()]
