"""The HTML reprs. A plate's costs no request; an image's opens its levels, and reads no pixels."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from pyshard.display.html import Markup, attribute, box, card, escape, facts, table
from pyshard.errors import PyshardError
from pyshard.ome import namespace, summary, survey

if TYPE_CHECKING:
    from pyshard.ome.collection import Collection
    from pyshard.ome.image import Image
    from pyshard.ome.multiscales import Channel
    from pyshard.ome.plate import Plate, Well

MAX_LISTED = 64
MAX_GRID_CELLS = 16384


def _listed(names: list[str]) -> str | None:
    more = f" and {len(names) - MAX_LISTED} more" if len(names) > MAX_LISTED else ""
    return ", ".join(names[:MAX_LISTED]) + more if names else None


def _channel(number: int, channel: Channel) -> str:
    color = re.fullmatch("#?([0-9A-Fa-f]{6})", channel.color or "")
    swatch = (
        '<span style="display:inline-block;width:.8em;height:.8em;margin-right:.3em;'
        f'border:1px solid #888;border-radius:2px;background:#{color[1]}"></span>'
        if color
        else ""
    )
    return f'<span style="margin-right:1em">{swatch}{escape(channel.label or number)}</span> '


def image_html(image: Image) -> str:
    channels = survey.attempt(lambda: image.channels)
    if isinstance(channels, PyshardError):
        shown: object = channels
    else:
        more = "…" * (len(channels) > MAX_LISTED)
        shown = Markup("".join(map(_channel, range(MAX_LISTED), channels)) + more) or None
    rows = [
        [level["path"], level["error"]]
        if "error" in level
        else [
            level["path"],
            box(level["shape"]),
            level["dtype"],
            box(level["shards"]) if level["shards"] else "none",
            box(level["chunks"]),
            summary.numbers(level["scale"]),
        ]
        for level in summary.levels(image)
    ]
    return card(
        "pyshard.ome.Image",
        image.store,
        facts(
            [
                ("name", image.name),
                ("version", image.version),
                ("axes", ", ".join(map(summary.axis_text, image.axes))),
                ("channels", shown),
                ("pyramid", "unfinished" if image.pyramid_unfinished else None),
            ]
        ),
        table(["level", "shape", "type", "shards", "chunks", "scale"], rows),
    )


def images_html(node: Well | Collection) -> str:
    names = list(node.images)
    return card(
        f"pyshard.ome.{type(node).__name__}",
        node.store,
        facts([("images", len(names)), ("paths", _listed(names))]),
    )


def _grid(plate: Plate) -> Markup:
    paths = {position: path for path, position in plate._model.wells.items()}
    small = (
        "padding:1px 2px;border:0;text-align:center;font-weight:400;font-size:10px;line-height:1"
    )
    dot = "width:12px;height:12px;margin:auto;border-radius:50%;border:1px solid"

    def heading(name: str) -> str:
        return f'<th style="{small}">{escape(name)}</th>'

    def cell(path: str | None) -> str:
        if path is None:
            return f'<td style="{small}"><div style="{dot} #8885"></div></td>'
        return (
            f'<td style="{small}" title="{attribute(path)}">'
            f'<div style="{dot} #2b7bba;background:#2b7bba"></div></td>'
        )

    lines = [heading("") + "".join(map(heading, plate.columns))]
    for row in plate.rows:
        lines.append(heading(row) + "".join(cell(paths.get((row, c))) for c in plate.columns))
    body = "".join(f'<tr style="background:none">{line}</tr>' for line in lines)
    return Markup(
        f'<table style="border-collapse:collapse;table-layout:auto;color:inherit">{body}</table>'
    )


def plate_html(plate: Plate) -> str:
    rows, columns, wells = plate.rows, plate.columns, plate._model.wells
    drawn = 0 < len(rows) * len(columns) <= MAX_GRID_CELLS
    elsewhere = [path for path, (row, _) in wells.items() if row is None or not drawn]
    return card(
        "pyshard.ome.Plate",
        plate.store,
        facts(
            [
                ("name", plate.name),
                ("version", namespace.version_of(plate._load()[0])),
                ("wells", f"{len(wells)} of {box((len(rows), len(columns)))}"),
                ("fields", plate.field_count),
                ("acquisitions", _listed([str(a.name or a.id) for a in plate.acquisitions])),
                ("not drawn", _listed(elsewhere)),
            ]
        ),
        _grid(plate) if drawn else "",
    )
