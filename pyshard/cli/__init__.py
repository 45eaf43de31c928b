"""The pyshard command. It exits with 0 for success, 1 for bad data and 2 for bad usage."""

import argparse
import contextlib
import logging
import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from typing import NoReturn

from pyshard import __version__, _native
from pyshard.cli import convert, doctor, info, pyramid, upkeep
from pyshard.cli.options import complain
from pyshard.errors import PyshardError, printable


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *ignored: object) -> None:  # type: ignore
        print(f"pyshard {__version__}")
        print(f"inner loops: {_native.instruction_set()}")
        for name, provider in _native.providers().items():
            print(f"{name}: {provider or 'the system library, if there is one'}")
        parser.exit()


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(printable(message))  # a shell may have put any file's name there


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="pyshard",
        description="Inspect and look after Zarr arrays.",
        epilog="Exit status: 0 for success, 1 for bad data, 2 for bad usage.",
    )
    parser.add_argument(
        "--version", action=_Version, nargs=0, help="show the version, inner loops and compressors"
    )
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in (info, upkeep, convert, pyramid, doctor):
        module.add_commands(commands)
    return parser


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        complain(f"note: {record.getMessage()}")


@contextlib.contextmanager
def _printable_logs() -> Iterator[None]:
    """tifffile logs the names and tags that it finds in a file."""
    usual, logging.lastResort = logging.lastResort, _Notes(logging.WARNING)
    try:
        yield
    finally:
        logging.lastResort = usual


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    try:
        with warnings.catch_warnings(), _printable_logs():
            warnings.showwarning = lambda message, *_, **__: complain(f"note: {message}")
            status = arguments.run(arguments)
        sys.stdout.flush()
        return int(status)
    except PyshardError as error:
        complain(error)
        return 1
    except (ValueError, TypeError) as error:
        complain(error)
        return 2
    except KeyboardInterrupt:
        complain("interrupted")
        return 130
    except BrokenPipeError:  # as in `pyshard info | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
