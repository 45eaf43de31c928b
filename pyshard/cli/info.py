"""pyshard info."""

import argparse
import json
from typing import Any

from pyshard import api
from pyshard.cli.options import add_command, store_options
from pyshard.display import tree_text
from pyshard.ome import info


def add_commands(commands: Any) -> None:
    summary = "show the tree, each array's layout and bytes, and OME-Zarr's levels and wells"
    parser = add_command(commands, "info", summary, _run)
    parser.add_argument("store", help="the path or URL of an array or group")
    parser.add_argument("--json", action="store_true", help="print JSON instead")
    parser.add_argument(
        "--tree",
        action="store_true",
        help="show every array of an OME-Zarr plate or collection too",
    )


def _run(arguments: argparse.Namespace) -> int:
    root = api.open(arguments.store, **store_options(arguments))
    found = info.of_store(root, arguments.tree)
    print(json.dumps(found, indent=2) if arguments.json else tree_text.text(found, str(root.store)))
    return int(info.has_errors(found))
