"""The flags that the long-running commands share."""

import argparse
import contextlib
from collections.abc import Iterator
from typing import Any

from pyshard.cli.common import store_options
from pyshard.errors import StoreError, require
from pyshard.jobs.budget import DEFAULT_MEMORY, parse_size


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
    """memory, resume, overwrite, progress, client and the store options, as keyword arguments."""
    with _client(arguments.scheduler) as client:
        yield store_options(arguments) | {
            "memory": arguments.memory,
            "resume": arguments.resume,
            "overwrite": arguments.overwrite,
            "progress": not arguments.no_progress,
            "client": client,
        }
