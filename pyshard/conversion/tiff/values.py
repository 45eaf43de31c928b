"""What a page's tags say that its stored values mean, and how they become those of an image."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from pyshard.format.documents import Document

if TYPE_CHECKING:
    from tifffile import TiffPage

WHITE_IS_ZERO, BLACK_IS_ZERO, RGB, PALETTE, CMYK, YCBCR = 0, 1, 2, 3, 5, 6
_PREMULTIPLIED, _ALPHA = 1, 2  # kinds of extra sample
_JPEG = (6, 7, 33003, 33007, 34892)  # whose decoders give RGB
_COLOURS = {
    RGB: [("red", "FF0000"), ("green", "00FF00"), ("blue", "0000FF")],
    CMYK: [("cyan", "00FFFF"), ("magenta", "FF00FF"), ("yellow", "FFFF00"), ("black", "FFFFFF")],
}


def colour_of(table: np.ndarray) -> str | None:
    """Returns the colour of a table of 3 rows that only rises from black, as RRGGBB."""
    rows = table.astype(float)
    if rows.shape[1] < 16 or not rows.any():
        return None
    rows *= 255 / (65535 if rows.max() > 255 else 255)
    line = rows[:, -1:] * np.linspace(0, 1, rows.shape[1])
    if np.abs(rows - line).max() > 2:
        return None
    return bytes((table[:, -1] >> 8 if table.max() > 255 else table[:, -1]).tolist()).hex().upper()


def _ratios(page: TiffPage, code: int, default: tuple[float, ...]) -> tuple[float, ...]:
    found = page.tags.valueof(code)
    if found is None:
        return default
    if len(found) == 2 * len(default):
        return tuple(a / b for a, b in zip(found[::2], found[1::2], strict=True))
    if len(found) != len(default):
        raise ValueError(f"its tag {code} is malformed")
    return tuple(map(float, found))


def _no_data(page: TiffPage, dtype: np.dtype) -> bytes | None:
    """GDAL's tag. A number that the type cannot hold marks nothing."""
    text = str(page.tags.valueof(42113, "")).replace(",", ".").strip()
    with contextlib.suppress(ValueError, OverflowError), np.errstate(over="ignore"):
        if dtype.kind == "f":  # a writer may have rounded the type's lowest number
            number, most = float(text), float(np.finfo(dtype).max)
            number = max(min(number, most), -most) if abs(number) < most * 1.0001 else number
            return np.array(number, dtype).tobytes()
        if dtype.kind in "iu" and float(text).is_integer():
            whole = int(text) if text.lstrip("+-").isdecimal() else int(float(text))
            return np.array(whole, dtype).tobytes()
    return None


@dataclasses.dataclass(frozen=True)
class Meaning:
    """Pages that mean the same have equal ones. Arrays have their samples along the first axis."""

    stored: np.dtype
    samples: int
    bits: int
    photometric: int
    extras: tuple[int, ...]
    orientation: int
    is_measured: bool  # a palette or white as zero only says how to show the values
    palette: bytes | None
    ycbcr: tuple[float, ...]  # the weights of red, green and blue, and each sample's range
    line: tuple[float, float] | None  # ImageJ's calibration: an offset and a slope
    stored_no_data: bytes | None

    @classmethod
    def of(cls, page: TiffPage, imagej: Mapping[str, Any], is_measured: bool) -> Meaning:
        if page.dtype is None:
            raise ValueError(f"its type of {page.bitspersample} bits is not supported")
        dtype, samples = np.dtype(page.dtype), page.shaped[0] * page.shaped[4]
        bits = page.bitspersample if isinstance(page.bitspersample, int) else 8 * dtype.itemsize
        # tifffile takes a missing tag for white as zero, and writes that for an array of bool.
        photometric = int(
            page.photometric or (WHITE_IS_ZERO if 262 in page.tags else BLACK_IS_ZERO)
        )
        is_measured |= dtype.kind == "b" and photometric == WHITE_IS_ZERO and page.is_shaped
        palette, ycbcr, line, top = None, tuple[float, ...](), None, 2**bits - 1
        if photometric == PALETTE and (table := page.colormap) is not None:
            if dtype.kind in "bu" and table.ndim == 2 and table.shape[1] > top:
                palette = table[:, : top + 1].astype("u2").tobytes()
            elif not is_measured:
                raise ValueError("its palette does not fit its values")
        if photometric == YCBCR and samples >= 3:
            photometric = RGB
            if page.compression not in _JPEG or page.planarconfig != 1 or page.extrasamples:
                middle = (top + 1) / 2
                ycbcr = _ratios(page, 529, (0.299, 0.587, 0.114))
                ycbcr += _ratios(page, 532, (0, top, middle, top, middle, top))
        if imagej.get("cf") == 0 and dtype.kind == "u" and bits <= 16 and samples == 1:
            line = float(imagej.get("c0", 0)), float(imagej.get("c1", 1))
        no_data = _no_data(page, dtype)
        is_measured |= palette is not None and no_data is not None  # a map of classes
        orientation = int(page.tags.valueof(274, 1))
        return cls(
            dtype,
            samples,
            bits,
            photometric,
            tuple(map(int, page.extrasamples)),
            orientation if 1 <= orientation <= 8 else 1,
            is_measured,
            palette,
            ycbcr,
            None if line == (0, 1) else line,
            no_data,
        )

    @property
    def is_transposed(self) -> bool:
        return self.orientation > 4

    @property
    def flips(self) -> tuple[bool, bool]:
        """Whether the stored rows, and the stored columns, come in reverse."""
        return self.orientation in (3, 4, 6, 7), self.orientation in (2, 3, 7, 8)

    @functools.cached_property
    def _table(self) -> np.ndarray | None:
        """The palette, in 8 bits if it has no more. Some writers do not scale those to 16."""
        if self.palette is None:
            return None
        table = np.frombuffer(self.palette, "u2").reshape(3, -1)
        if table.max() < 256:
            return table.astype("u1")
        is_8_bits = not (table % 257).any() or not (table % 256).any()
        return (table >> 8).astype("u1") if is_8_bits else table

    @functools.cached_property
    def steps(self) -> list[Callable[[np.ndarray], np.ndarray]]:
        """Each takes all samples of some pixels."""
        needed = {
            self._looked_up: self._is_looked_up,
            self._from_ycbcr: bool(self.ycbcr),
            self._inverted: self._is_inverted,
            self._without_alpha: _PREMULTIPLIED in self.extras
            and self.stored.kind in "uf"
            and not self.palette,
            self._calibrated: self.line is not None,
        }
        return [step for step, is_needed in needed.items() if is_needed]

    @property
    def _is_looked_up(self) -> bool:
        return not (self._table is None or self.is_measured or colour_of(self._table) == "FFFFFF")

    @property
    def _is_inverted(self) -> bool:
        """Floats and signed integers have no white to count from."""
        is_plain = self.stored.kind in "bu" and not self.is_measured
        return self.photometric == WHITE_IS_ZERO and is_plain

    @property
    def _colours(self) -> int:
        return max(self.samples - len(self.extras), 1)

    def _looked_up(self, values: np.ndarray) -> np.ndarray:
        assert self._table is not None
        extras = values[1:] * (np.iinfo(self._table.dtype).max / (2**self.bits - 1))
        return np.concatenate(
            [self._table.take(values[0], 1), extras.round().astype(self._table.dtype)]
        )

    def _from_ycbcr(self, values: np.ndarray) -> np.ndarray:
        """As section 21 of TIFF 6.0 has it."""
        red, green, blue, *ranges = self.ycbcr
        top = 2**self.bits - 1
        y, cb, cr = (
            (values[n].astype("f4") - ranges[2 * n]) * full / (ranges[2 * n + 1] - ranges[2 * n])
            for n, full in enumerate((top, top // 2, top // 2))
        )
        r, b = y + cr * (2 - 2 * red), y + cb * (2 - 2 * blue)
        values[:3] = np.rint([r, (y - blue * b - red * r) / green, b]).clip(0, top)
        return values

    def _inverted(self, values: np.ndarray) -> np.ndarray:
        values[: self._colours] ^= self.stored.type(2**self.bits - 1)
        return values

    def _without_alpha(self, values: np.ndarray) -> np.ndarray:
        colours = values[: self._colours]
        alpha = values[self._colours + self.extras.index(_PREMULTIPLIED)].astype("f8")
        top = 1 if self.stored.kind == "f" else 2**self.bits - 1
        pure = colours * np.divide(top, alpha, out=np.ones_like(alpha), where=alpha > 0)
        colours[...] = pure if self.stored.kind == "f" else np.rint(pure).clip(0, top)
        return values

    def _calibrated(self, values: np.ndarray) -> np.ndarray:
        assert self.line is not None
        offset, slope = self.line
        dtype = "f4"
        if offset.is_integer() and slope.is_integer():
            ends = offset, offset + slope * (2**self.bits - 1)
            fitting = (n for n in (2, 4) if all(-(256**n) <= 2 * end < 256**n for end in ends))
            dtype = next((f"i{n}" for n in fitting), "f8")
        return (values * slope + offset).astype(dtype)

    def apply(self, values: np.ndarray) -> np.ndarray:
        """It may change them in place."""
        for step in self.steps:
            values = step(values)
        return values

    @functools.cached_property
    def blank(self) -> np.ndarray:
        """A pixel with no data, or else of zeros, as the image has it."""
        value = np.frombuffer(self.stored_no_data or bytes(self.stored.itemsize), self.stored)
        return self.apply(value.repeat(self.samples)[:, None])[:, 0]

    @property
    def no_data(self) -> np.generic | None:
        """None also if the samples of such a pixel differ, so that no one number marks it."""
        is_marked = self.stored_no_data is not None and len(np.unique(self.blank)) == 1
        return self.blank[0] if is_marked else None

    def channels(self) -> list[Document]:
        """Returns one for each sample of the result."""
        count, top = len(self.blank), 255 if self._is_looked_up else 2**self.bits - 1
        named = _COLOURS.get(RGB if self._is_looked_up else self.photometric, [])
        is_picture = 0 < len(named) <= count
        found: list[Document] = [{} for _ in range(count)]
        if is_picture:
            found[: len(named)] = [{"label": label, "color": color} for label, color in named]
        elif self.photometric == WHITE_IS_ZERO and not self._is_inverted:
            found[0]["inverted"] = True
        elif self._table is not None and (color := colour_of(self._table)) not in (None, "FFFFFF"):
            found[0]["color"] = color
        for number, kind in enumerate(self.extras, max(count - len(self.extras), 1)):
            if kind in (_PREMULTIPLIED, _ALPHA) and number < count:
                found[number] = {"label": "alpha", "color": "FFFFFF", "active": False}
                found[0] |= {"color": "FFFFFF"} if number == 1 else {}
        if is_picture and self.blank.dtype == np.uint8:  # fitting would tint the colours
            return [each | {"window": {"start": 0, "end": top}} for each in found]
        return found

    def attributes(self) -> Document:
        """Returns a palette that was not applied, and is more than one colour."""
        table = self._table
        if table is None or self._is_looked_up or colour_of(table):
            return {}
        rows = (table >> 8 if table.itemsize > 1 else table).T.tolist()
        return {"palette": {"rgba": [[*row, 255] for row in rows]}}

    @property
    def usual_method(self) -> str:
        return "mode" if self.stored_no_data is not None and self.attributes() else "mean"

    @property
    def is_understood(self) -> bool:
        return self.photometric in (WHITE_IS_ZERO, BLACK_IS_ZERO, RGB, PALETTE, CMYK)
