"""pyshard convert."""

import argparse
import json
import re
import warnings
from typing import Any

import pyshard
from pyshard.cli.options import (
    add_bulk_options,
    add_command,
    bulk_options,
    storage_option,
    store_options,
)
from pyshard.errors import printable
from pyshard.stores import resolve


def _shape(text: str) -> Any:
    length = r"(-1|\d+)"
    if re.fullmatch(rf"{length}([,x]{length})*,?", text):
        lengths = tuple(map(int, re.findall(length, text)))
        return lengths[0] if re.fullmatch(length, text) else lengths
    pairs = [re.fullmatch(rf"\s*([^=]*[^=\s])\s*=\s*{length}\s*", p) for p in text.split(",")]
    named = {pair[1]: int(pair[2]) for pair in pairs if pair}
    if len(named) != len(pairs):
        raise argparse.ArgumentTypeError(
            f"expected a shape like 1,64,64, or distinct names as in time=-1,lat=16, not {text!r}"
        )
    return named


def _chunks(text: str) -> Any:
    return text if text == "auto" else _shape(text)


def _shards(text: str) -> Any:
    if text == "none":
        return None
    return text if text[-1:].isalpha() else _shape(text)


def _compressor(text: str) -> Any:
    if text.startswith(("{", "[")):
        try:
            return json.loads(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(f"malformed JSON: {error}") from None
    name, colon, level = text.partition(":")
    if not colon:
        return None if name == "none" else name
    if not re.fullmatch(r"-?\d+", level):
        raise argparse.ArgumentTypeError(f"expected NAME:LEVEL, not {text!r}")
    config = {"clevel" if name == "blosc" else "level": int(level)}
    usual: dict[str, Any] = {"zstd": {"checksum": True}, "blosc": {"cname": "lz4", "shuffle": 1}}
    return {"name": name, "configuration": config | usual.get(name, {})}


def add_commands(commands: Any) -> None:
    summary = "copy Zarr, NetCDF or HDF5 into sharded Zarr v3, or a TIFF into OME-Zarr"
    parser = add_command(commands, "convert", summary, _convert)
    parser.add_argument(
        "source",
        nargs="+",
        help="an array, a group, a TIFF, a folder of TIFFs, an HDF5 file, or NetCDF files to join; "
        "it is only read",
    )
    parser.add_argument("target", help="the path or URL of the copy")
    # Before Python 3.14, argparse would take a shape such as -1,16 for an option.
    vars(parser)["_negative_number_matcher"] = re.compile(r"-\d")
    parser.add_argument(
        "--chunks",
        type=_chunks,
        metavar="SHAPE",
        help="such as 1,64,64 or time=-1,lat=16, where -1 is a whole axis, or auto (default: keep)",
    )
    shards = parser.add_mutually_exclusive_group()
    shards.add_argument(
        "--shards",
        type=_shards,
        default="auto",
        metavar="SHAPE|SIZE",
        help="a shape as for --chunks, a decoded size such as 1GB, or none (default: auto)",
    )
    shards.add_argument(
        "--chunks-per-shard", type=_shape, metavar="COUNTS", help="along each axis, such as 1,8,8"
    )
    parser.add_argument(
        "--compressor",
        type=_compressor,
        default="keep",
        metavar="CODEC",
        help="zstd, blosc, gzip, NAME:LEVEL, none, or the codecs' JSON (default: keep)",
    )
    parser.add_argument(
        "--pattern", help="the layout of a folder of TIFFs, such as 'cells_z{z}_ch{c}.tif'"
    )
    parser.add_argument(
        "--method", help="how a TIFF's pyramid is reduced, such as mode for labels (default: mean)"
    )
    parser.add_argument("--dry-run", action="store_true", help="print the plan and write nothing")
    parser.add_argument("--verify", action="store_true", help="compare the result with the source")
    parser.add_argument(
        "--source-option",
        type=storage_option,
        action="append",
        metavar="NAME=VALUE",
        help="like -o, which then applies only to the target",
    )
    add_bulk_options(parser)


def _convert(arguments: argparse.Namespace) -> int:
    with bulk_options(arguments) as options:
        warnings.simplefilter("always", UserWarning)
        source = arguments.source if len(arguments.source) > 1 else arguments.source[0]
        if arguments.source_option:
            if isinstance(source, list):
                raise ValueError("--source-option is for one Zarr store, not for files to join")
            source = resolve(source, "", dict(arguments.source_option))
        result = pyshard.convert(
            source,
            arguments.target,
            arguments.chunks,
            arguments.shards,
            arguments.compressor,
            chunks_per_shard=arguments.chunks_per_shard,
            pattern=arguments.pattern,
            method=arguments.method,
            verify=arguments.verify,
            dry_run=arguments.dry_run,
            **store_options(arguments),
            **options,
        )
    if arguments.dry_run:
        print(result)
    else:
        done = "converted and verified" if arguments.verify else "converted"
        print(printable(f"{done}: {result.store}"))
    return 0
