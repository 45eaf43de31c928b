"""What pyshard info shows of OME-Zarr: facts for --json, and their text."""

from typing import Any

from pyshard.display.text import shape_text
from pyshard.errors import PyshardError, UnsupportedError
from pyshard.groups import Group
from pyshard.ome import Image, Plate, Well, summary, survey
from pyshard.ome.api import Root, recognize
from pyshard.ome.multiscales import Axis
from pyshard.ome.summary import count, numbers
from pyshard.ome.tree import Hierarchy

Facts = dict[str, Any]

MAX_GRID_CELLS = 1 << 16


def find(group: Group) -> Root | None:
    node, settings, _ = group.__pyshard__()
    hierarchy = Hierarchy(group.store, settings, group.zarr_format)
    hierarchy.remember("", node)
    return recognize(hierarchy)


def _image_facts(image: Image) -> Facts:
    levels = summary.levels(image)
    found = {
        "name": image.name,
        "axes": [axis._asdict() for axis in image.axes],
        "levels": levels,
    }
    channels = survey.attempt(lambda: [channel._asdict() for channel in image.channels])
    labels = survey.attempt(lambda: list(image.labels))
    placements = survey.attempt(image._placements)
    errors = [
        str(each)
        for each in (channels, labels, placements)
        if isinstance(each, PyshardError) and not isinstance(each, UnsupportedError)
    ]
    return found | {
        "channels": channels if isinstance(channels, list) else [],
        "labels": labels if isinstance(labels, list) else [],
        "errors": errors + [level["error"] for level in levels if "error" in level],
    }


def _plate_facts(plate: Plate) -> Facts:
    def well_facts(path: str, well: Well) -> Facts:
        names = survey.attempt(lambda: [f"{path}/{name}" for name in well.images])
        images = None if isinstance(names, PyshardError) else names
        return {"path": path, "row": well.row, "column": well.column, "images": images}

    return {
        "name": plate.name,
        "rows": plate.rows,
        "columns": plate.columns,
        "acquisitions": [each._asdict() for each in plate.acquisitions],
        "wells": [well_facts(path, well) for path, well in plate.wells.items()],
    }


def facts(node: Root) -> Facts:
    """Never from consolidated metadata, whose staleness is what one may be looking for."""
    if isinstance(node, Image):
        found = _image_facts(node)
    else:
        rows = node.describe(verify=True)
        usual = survey.usual(rows)
        found = (_plate_facts(node) if isinstance(node, Plate) else {}) | {
            "images": [
                row._asdict()
                | {
                    "dtype": None if row.error else str(row.dtype),
                    "differs": survey.differs(row, usual),
                }
                for row in rows
            ],
            "errors": [f"{row.path}: {row.error}" for row in rows if row.error],
        }
    version = survey.attempt(lambda: node.version)
    found["pyramid_unfinished"] = node._unfinished is not None
    return {"kind": node._kind, "version": version if isinstance(version, str) else None} | found


def _aligned(rows: list[list[str]], justify: Any = str.ljust, gap: str = "  ") -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [gap.join(map(justify, row, widths)).rstrip() for row in rows]


def _image_lines(found: Facts) -> list[str]:
    lines = [f"axes: {', '.join(summary.axis_text(Axis(**axis)) for axis in found['axes'])}"]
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
        broken, differs = (any(image[key] for image in own) for key in ("error", "differs"))
        return f"{len(own)}{'!' * broken}{'*' * differs}"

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
        f"{count(len(found['rows']), 'row')}, {count(len(found['columns']), 'column')}, "
        f"{count(len(found['wells']), 'well')}, {count(len(good), 'image')}"
    ]
    if names := [str(each["name"] or each["id"]) for each in found["acquisitions"]]:
        lines.append(f"acquisitions: {', '.join(names)}")
    lines += _grid(found)
    if usual := [image for image in good if not image["differs"]]:
        lines.append(f"{count(len(usual), 'image')}: {_shapes(usual[0])}")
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
            f"{image['path']}: {_shapes(image)}{'  (differs)' * image['differs']}"
            for image in found["images"]
            if not image["error"]
        ]
    title = " ".join(filter(None, ["OME-Zarr", found["version"], found["kind"]]))
    name = f' "{found["name"]}"' if found.get("name") else ""
    if found["pyramid_unfinished"]:
        body.append("unfinished: run pyshard pyramid --resume")
    body += [f"error: {error}" for error in found["errors"]]
    return [f"{where}  {title}{name}", *(f"  {line}" for line in body)]
