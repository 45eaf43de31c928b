"""The options that the commands share."""

import argparse
import contextlib
import json
import sys
from collections.abc import Callable, Iterator
from typing import Any

from pyshard.errors import StoreError, printable, require
from pyshard.format.sizes import parse_size
from pyshard.jobs.tasks import DEFAULT_MEMORY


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


def _memory(text: str) -> int:
    try:
        return parse_size(text, "it")
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def add_bulk_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--memory",
        type=_memory,
        default=DEFAULT_MEMORY,
        metavar="SIZE",
        help="the most to use, such as 500MB; on Dask, for each worker (default: 1GiB)",
    )
    parser.add_argument("--resume", action="store_true", help="finish a run that was interrupted")
    parser.add_argument("--overwrite", action="store_true", help="replace what is there already")
    parser.add_argument(
        "--scheduler", metavar="ADDRESS", help="run on this Dask cluster, not on local threads"
    )
    parser.add_argument("--no-progress", action="store_true", help="draw no progress bar")


@contextlib.contextmanager
def _client(address: str | None) -> Iterator[Any]:
    if address is None:
        yield None
        return
    distributed = require("distributed", "dask", "--scheduler")
    try:
        client = distributed.Client(address, set_as_default=False)
    except OSError as error:
        raise StoreError(f"{address}: cannot reach the Dask scheduler: {error}") from None
    with client:
        yield client


@contextlib.contextmanager
def bulk_options(arguments: argparse.Namespace) -> Iterator[dict[str, Any]]:
    """Yields the keywords for `add_bulk_options`'s flags, with a client that is open meanwhile."""
    with _client(arguments.scheduler) as client:
        yield {
            "memory": arguments.memory,
            "resume": arguments.resume,
            "overwrite": arguments.overwrite,
            "progress": not arguments.no_progress,
            "client": client,
        }
