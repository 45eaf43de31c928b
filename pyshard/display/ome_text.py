"""OME-Zarr as text, from the facts that pyshard.ome.reports gathers."""

from collections.abc import Sequence
from typing import Any

from pyshard.display.text import counted, shape_text

Facts = dict[str, Any]

MAX_GRID_CELLS = 1 << 16


def axis_text(axis: Facts) -> str:
    details = ", ".join(filter(None, (axis["type"], axis["unit"])))
    return f"{axis['name']} ({details})" if details else str(axis["name"])


def numbers(values: Sequence[float] | None) -> str:
    return "-" if values is None else ", ".join(f"{value:.6g}" for value in values)


def _aligned(rows: list[list[str]], justify: Any = str.ljust, gap: str = "  ") -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [gap.join(map(justify, row, widths)).rstrip() for row in rows]


def _image_lines(found: Facts) -> list[str]:
    lines = [f"axes: {', '.join(map(axis_text, found['axes']))}"]
    if found["channels"]:
        names = [
            (each["label"] or str(number)) + (f" ({each['color']})" if each["color"] else "")
            for number, each in enumerate(found["channels"])
        ]
        lines.append(f"channels: {', '.join(names)}")
    if found["labels"]:
        lines.append(f"labels: {', '.join(found['labels'])}")
    table = [["level", "shape", "type", "scale", "translation"]]
    for level in found["levels"]:
        known = ["?", "?"] if "error" in level else [shape_text(level["shape"]), level["dtype"]]
        table.append(
            [level["path"], *known, numbers(level["scale"]), numbers(level["translation"])]
        )
    return lines + _aligned(table)


def _shapes(image: Facts) -> str:
    return f"{image['dtype']}, levels {' '.join(map(shape_text, image['shapes']))}"


def _grid(found: Facts) -> list[str]:
    images = {image["path"]: image for image in found["images"]}

    def mark(well: Facts) -> str:
        if well["images"] is None:
            return "!"
        own = [images[path] for path in well["images"] if path in images]
        broken = "!" if any(image["error"] for image in own) else ""
        differs = "*" if any(image["differs"] for image in own) else ""
        return f"{len(own)}{broken}{differs}"

    rows, columns = found["rows"], found["columns"]
    cells = {(well["row"], well["column"]): well for well in found["wells"] if well["row"]}
    lines = []
    if 0 < len(rows) * len(columns) <= MAX_GRID_CELLS:
        table = [["", *columns]]
        for row in rows:
            table.append(
                [row, *(mark(cells[row, c]) if (row, c) in cells else "." for c in columns)]
            )
        lines += _aligned(table, str.ljust, " ")
    drawn = {well["path"] for well in cells.values()} if lines else set()
    lines += [f"{w['path']}: {mark(w)}" for w in found["wells"] if w["path"] not in drawn]
    return [*lines, "(images in each well; . no well, * another shape or type, ! error)"]


def _plate_lines(found: Facts) -> list[str]:
    good = [image for image in found["images"] if not image["error"]]
    lines = [
        f"{counted(len(found['rows']), 'row')}, {counted(len(found['columns']), 'column')}, "
        f"{counted(len(found['wells']), 'well')}, {counted(len(good), 'image')}"
    ]
    if names := [str(each["name"] or each["id"]) for each in found["acquisitions"]]:
        lines.append(f"acquisitions: {', '.join(names)}")
    lines += _grid(found)
    if usual := [image for image in good if not image["differs"]]:
        lines.append(f"{counted(len(usual), 'image')}: {_shapes(usual[0])}")
    return lines + [
        f"* {each['path']} differs: {_shapes(each)}" for each in good if each["differs"]
    ]


def lines(found: Facts, where: str) -> list[str]:
    if found["kind"] is None:
        return [f"{where}  broken OME-Zarr", *(f"  error: {error}" for error in found["errors"])]
    if found["kind"] == "image":
        body = _image_lines(found)
    elif found["kind"] == "plate":
        body = _plate_lines(found)
    else:
        body = [
            f"{image['path']}: {_shapes(image)}{'  (differs)' if image['differs'] else ''}"
            for image in found["images"]
            if not image["error"]
        ]
    title = " ".join(filter(None, ["OME-Zarr", found["version"], found["kind"]]))
    name = f' "{found["name"]}"' if found.get("name") else ""
    if found["pyramid_unfinished"]:
        body.append("unfinished: run pyshard pyramid --resume")
    body += [f"error: {error}" for error in found["errors"]]
    return [f"{where}  {title}{name}", *(f"  {line}" for line in body)]
