"""pyshard pyramid."""

import argparse
from typing import Any

from pyshard import _native, ome
from pyshard.cli.options import add_bulk_options, add_command, bulk_options, store_options
from pyshard.display.text import counted, shape_text
from pyshard.errors import printable
from pyshard.jobs.job import JobOptions
from pyshard.ome import many_pyramids
from pyshard.ome.writing.pyramids import PyramidOptions


def _factors(text: str) -> int | list[int]:
    try:
        factors = [int(part) for part in text.replace("x", ",").split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError("expected integers, such as 2 or 1,2,2") from None
    return factors if len(factors) > 1 else factors[0]


def _region(text: str) -> tuple[slice | int, ...]:
    def part(piece: str) -> slice | int:
        if ":" not in piece:
            return int(piece)
        start, stop = (int(end) if end.strip() else None for end in piece.split(":"))
        return slice(start, stop)

    try:
        return tuple(map(part, text.split(",")))
    except ValueError:
        raise argparse.ArgumentTypeError("expected slices, such as 0,:,64:128,64:128") from None


def add_commands(commands: Any) -> None:
    summary = "compute the lower levels of an OME-Zarr image, or of every image of a plate"
    parser = add_command(commands, "pyramid", summary, _run)
    parser.add_argument("store", help="the path or URL of an image, plate, well or collection")
    parser.add_argument(
        "--levels",
        type=int,
        metavar="N",
        help="in all, with the first (default: as many as it has, or else down to 256 voxels)",
    )
    parser.add_argument(
        "--method",
        choices=_native.METHODS,
        help="default: the one last used, or else mode for labels and mean for images",
    )
    parser.add_argument(
        "--factors",
        type=_factors,
        metavar="F,F,...",
        help="between levels, one for each axis (default: from the voxel size)",
    )
    parser.add_argument(
        "--region",
        type=_region,
        metavar="A:B,...",
        help="refresh only what an edit in this part of the first level has changed",
    )
    add_bulk_options(parser)


def _run(arguments: argparse.Namespace) -> int:
    recipe = {name: getattr(arguments, name) for name in ("levels", "method", "factors")}
    with bulk_options(arguments) as options:
        node = ome.open(arguments.store, "r+", **store_options(arguments))
        if isinstance(node, ome.Image):
            try:
                node.build_pyramid(**recipe, region=arguments.region, **options)
            except IndexError as error:
                raise ValueError(error) from None
            shapes = " ".join(shape_text(level.shape) for level in node.levels)
            result = f"{counted(len(node.levels), 'level')}: {shapes}"
        elif arguments.region is not None:
            raise ValueError(f"--region needs one image, and {node.store} holds several")
        else:
            resume = options.pop("resume")
            built = many_pyramids.build(
                node, PyramidOptions(**recipe), resume, JobOptions(**options)
            )
            result = f"built {counted(built, 'pyramid')}"
    print(printable(f"{node.store}: {result}"))
    return 0
