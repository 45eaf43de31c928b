"""What the commands share."""

import argparse
import json
import sys
from collections.abc import Callable
from typing import Any

from pyshard.display.text import printable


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
    parser.add_argument(
        "--single-writer",
        action="store_true",
        help="nobody else writes here, so a place with no locks or conditions may be written",
    )
    return parser


def store_options(arguments: argparse.Namespace) -> dict[str, Any]:
    return {
        "threads": arguments.threads,
        "storage_options": dict(arguments.storage_option),
        "single_writer": arguments.single_writer,
    }
