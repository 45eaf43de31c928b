"""What the commands share."""

import argparse
import json
import sys
from collections.abc import Callable, Iterator
from typing import Any

from pyshard.array import Array
from pyshard.errors import LimitError, PyshardError
from pyshard.group import MAX_GROUP_DEPTH, Group
from pyshard.stores.requests import map_requests

Member = Array | Group | PyshardError


def printable(text: object) -> str:
    """Names come from files, and must not be able to steer the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def shape_text(shape: Any) -> str:
    return "x".join(map(str, shape)) or "scalar"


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


def walk(node: Member, path: str = "") -> Iterator[tuple[str, Member]]:
    """A node and all below it. What cannot be opened or listed comes as its error."""
    yield path, node
    if not isinstance(node, Group):
        return
    group = node

    def member(name: str) -> Member:
        try:
            return group[name]
        except PyshardError as error:
            return error

    if path.count("/") >= MAX_GROUP_DEPTH:
        raise LimitError(f"{node.store}: groups nest deeper than the limit of {MAX_GROUP_DEPTH}")
    try:
        names = list(group)
    except PyshardError as error:
        yield f"{path}/*".lstrip("/"), error
        return
    for name, found in zip(names, map_requests(group.store, member, names), strict=True):
        yield from walk(found, f"{path}/{name}".lstrip("/"))
