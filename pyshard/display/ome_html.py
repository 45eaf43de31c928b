"""OME-Zarr in a notebook, from the facts that pyshard.ome.reports gathers."""

from __future__ import annotations

import re
from collections.abc import Mapping

from pyshard.display.html import Markup, attribute, box, card, escape, facts, img, table
from pyshard.display.ome_text import Facts, axis_text, numbers

MAX_LISTED = 64
MAX_DRAWN_CELLS = 16384


def _listed(names: list[str]) -> str | None:
    more = f" and {len(names) - MAX_LISTED} more" if len(names) > MAX_LISTED else ""
    return ", ".join(names[:MAX_LISTED]) + more if names else None


def _channel(number: int, channel: Facts) -> str:
    color = re.fullmatch("#?([0-9A-Fa-f]{6})", channel["color"] or "")
    swatch = (
        '<span style="display:inline-block;width:.8em;height:.8em;margin-right:.3em;'
        f'border:1px solid #888;border-radius:2px;background:#{color[1]}"></span>'
        if color
        else ""
    )
    return f'<span style="margin-right:1em">{swatch}{escape(channel["label"] or number)}</span> '


def _level(level: Facts) -> list[str]:
    if "error" in level:
        return [level["path"], level["error"]]
    shards = box(level["shards"]) if level["shards"] else "none"
    layout = [box(level["shape"]), level["dtype"], shards, box(level["chunks"])]
    return [level["path"], *layout, numbers(level["scale"])]


def image_card(where: str, image: Facts, png: bytes | None) -> str:
    more = "…" if len(image["channels"]) > MAX_LISTED else ""
    channels = Markup("".join(map(_channel, range(MAX_LISTED), image["channels"])) + more)
    of_levels = {level.get("error") for level in image["levels"]}
    return card(
        "pyshard.ome.Image",
        where,
        img(png, "margin:8px 0;max-width:100%") if png else "",
        facts(
            [
                ("name", image["name"]),
                ("version", image["version"]),
                ("axes", ", ".join(map(axis_text, image["axes"]))),
                ("channels", channels or None),
                ("labels", _listed(image["labels"])),
                ("pyramid", "unfinished" if image["pyramid_unfinished"] else None),
                *(("error", error) for error in image["errors"] if error not in of_levels),
            ]
        ),
        table(
            ["level", "shape", "type", "shards", "chunks", "scale"], map(_level, image["levels"])
        ),
    )


def images_card(kind: str, where: str, paths: list[str]) -> str:
    """Of a well or a collection."""
    listed = facts([("images", len(paths)), ("paths", _listed(paths))])
    return card(f"pyshard.ome.{kind.title()}", where, listed)


def has_grid(plate: Facts) -> bool:
    return 0 < len(plate["rows"]) * len(plate["columns"]) <= MAX_DRAWN_CELLS


def _grid(plate: Facts, pngs: Mapping[str, bytes]) -> Markup:
    paths = {(well["row"], well["column"]): well["path"] for well in plate["wells"]}
    small = (
        "padding:1px 2px;border:0;text-align:center;font-weight:400;font-size:10px;line-height:1"
    )
    dot = "width:12px;height:12px;margin:auto;border-radius:50%;border:1px solid"

    def heading(name: str) -> str:
        return f'<th style="{small}">{escape(name)}</th>'

    def cell(path: str | None) -> str:
        if path is None:
            return f'<td style="{small}"><div style="{dot} #8885"></div></td>'
        shown = f'<div style="{dot} #2b7bba;background:#2b7bba"></div>'
        if path in pngs:
            shown = img(pngs[path], "margin:auto;max-width:none")
        return f'<td style="{small}" title="{attribute(path)}">{shown}</td>'

    lines = [heading("") + "".join(map(heading, plate["columns"]))]
    for row in plate["rows"]:
        lines.append(heading(row) + "".join(cell(paths.get((row, c))) for c in plate["columns"]))
    body = "".join(f'<tr style="background:none">{line}</tr>' for line in lines)
    return Markup(
        f'<table style="border-collapse:collapse;table-layout:auto;color:inherit">{body}</table>'
    )


def plate_card(where: str, plate: Facts, pngs: Mapping[str, bytes]) -> str:
    """`pngs` are the pictures of some wells, by their paths."""
    wells, size = plate["wells"], (len(plate["rows"]), len(plate["columns"]))
    elsewhere = [well["path"] for well in wells if well["row"] is None or not has_grid(plate)]
    acquisitions = [str(each["name"] or each["id"]) for each in plate["acquisitions"]]
    return card(
        "pyshard.ome.Plate",
        where,
        facts(
            [
                ("name", plate["name"]),
                ("version", plate["version"]),
                ("wells", f"{len(wells)} of {box(size)}"),
                ("fields", plate["field_count"]),
                ("acquisitions", _listed(acquisitions)),
                ("not drawn", _listed(elsewhere)),
            ]
        ),
        _grid(plate, pngs) if has_grid(plate) else "",
    )
