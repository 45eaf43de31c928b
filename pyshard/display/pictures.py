"""Pictures for notebooks."""

import base64
import io
from types import ModuleType

import numpy as np

from pyshard.display.html import Markup
from pyshard.errors import require


def require_pillow() -> ModuleType:
    return require("PIL.Image", "notebook", "a picture in a notebook")


def png(rgb: np.ndarray) -> bytes:
    file = io.BytesIO()
    require_pillow().fromarray(rgb).save(file, "PNG")
    return file.getvalue()


def img(png_bytes: bytes, style: str) -> Markup:
    data = base64.b64encode(png_bytes).decode()
    return Markup(f'<img src="data:image/png;base64,{data}" style="display:block;{style}">')
