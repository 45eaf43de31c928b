"""The pyshard command. It exits with 0 for success, 1 for bad data and 2 for bad usage."""

import argparse
import os
import sys
from collections.abc import Sequence

from pyshard import __version__, _native
from pyshard.cli import convert, doctor, info, pyramid, upkeep
from pyshard.cli.common import complain
from pyshard.errors import PyshardError


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *ignored: object) -> None:  # type: ignore
        print(f"pyshard {__version__}")
        for name, provider in _native.providers().items():
            print(f"{name}: {provider or 'the system library, if there is one'}")
        parser.exit()


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="pyshard",
        description="Inspect and look after Zarr arrays.",
        epilog="Exit status: 0 for success, 1 for bad data, 2 for bad usage.",
    )
    parser.add_argument(
        "--version", action=_Version, nargs=0, help="show the version and the compressors in use"
    )
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in (info, upkeep, convert, pyramid, doctor):
        module.add_commands(commands)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    try:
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
