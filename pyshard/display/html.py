"""HTML for notebooks. All text goes through `escape`, since names and attributes come from files.

Styles are inline and colours translucent, so that it suits light and dark themes.
"""

from __future__ import annotations

import base64
import html
import io
import math
from collections.abc import Iterable, Sequence
from types import ModuleType

import numpy as np

from pyshard.display.text import format_bytes
from pyshard.errors import printable, require
from pyshard.format.model import ArrayMetadata

MAX_TEXT = 300  # characters of any one value

_CELL = "padding:2px 12px 2px 0;text-align:left;vertical-align:top;border:0;overflow-wrap:anywhere"


class Markup(str):
    """HTML that is safe already."""


def escape(value: object) -> str:
    if isinstance(value, Markup):
        return value
    text = str(value)
    text = text if len(text) <= MAX_TEXT else f"{text[:MAX_TEXT]}…"
    escaped = html.escape(printable(text))
    return escaped.replace("$", "<span>$</span>")  # MathJax would typeset $...$


def attribute(value: object) -> str:
    """For between the quotes of an attribute."""
    return escape(value).replace("<span>$</span>", "$")


def box(shape: Iterable[object]) -> str:
    return " \N{MULTIPLICATION SIGN} ".join(map(str, shape)) or "scalar"


def _heading(text: object) -> str:
    return f'<th style="{_CELL};font-weight:400;opacity:.7;white-space:nowrap">{escape(text)}</th>'


def _cells(values: Iterable[object]) -> str:
    return "".join(f'<td style="{_CELL}">{escape(value)}</td>' for value in values)


def _table(rows: Iterable[str]) -> Markup:
    body = "".join(f'<tr style="background:none">{row}</tr>' for row in rows)
    style = "border-collapse:collapse;margin:6px 0;font:inherit;color:inherit"
    return Markup(f'<table style="{style}">{body}</table>')


def facts(pairs: Iterable[tuple[str, object]]) -> Markup:
    """Leaves out those that are None."""
    return _table(_heading(name) + _cells([value]) for name, value in pairs if value is not None)


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> Markup:
    return _table(["".join(map(_heading, headings)), *map(_cells, rows)])


def card(title: str, where: object, *parts: object) -> str:
    return (
        '<div style="display:inline-block;max-width:100%;box-sizing:border-box;overflow-x:auto;'
        "font:13px/1.4 system-ui,sans-serif;padding:8px 12px;border:1px solid #8886;"
        f'border-radius:6px"><div style="overflow-wrap:anywhere"><b>{escape(title)}</b> '
        f'<span style="opacity:.7">{escape(where)}</span></div>{"".join(map(escape, parts))}</div>'
    )


def array_card(where: str, array: ArrayMetadata) -> str:
    names = array.dimension_names
    return card(
        "pyshard.Array",
        where,
        facts(
            [
                ("shape", box(array.shape)),
                ("dimensions", ", ".join(name or "-" for name in names) if names else None),
                ("type", array.dtype),
                ("size", format_bytes(math.prod(array.shape) * array.dtype.itemsize)),
                ("shards", box(array.shards) if array.shards else "none"),
                ("chunks", box(array.chunks)),
                ("codecs", " + ".join(array.codec_names) or "uncompressed"),
                ("fill value", str(None if array.fill_is_null else array.fill[()])),
                ("format", f"Zarr v{array.zarr_format}"),
            ]
        ),
    )


def require_pillow() -> ModuleType:
    return require("PIL.Image", "notebook", "a picture in a notebook")


def png(rgb: np.ndarray) -> bytes:
    file = io.BytesIO()
    require_pillow().fromarray(rgb).save(file, "PNG")
    return file.getvalue()


def img(png_bytes: bytes, style: str) -> Markup:
    data = base64.b64encode(png_bytes).decode()
    return Markup(f'<img src="data:image/png;base64,{data}" style="display:block;{style}">')
