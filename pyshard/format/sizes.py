"""Sizes as users give them."""

import operator
import re

_SIZE = r"(?i)\s*(\d+\.?\d*|\.\d+)\s*(?:([kmgtp])(i?)b?|b?)\s*"


def parse_size(value: int | str, what: str, *, may_be_zero: bool = False) -> int:
    """Bytes, or a text such as "500MB" (powers of 1000) or "2GiB" (powers of 1024)."""
    if not isinstance(value, str):
        size = operator.index(value)
    elif found := re.fullmatch(_SIZE, value):
        power = "kmgtp".index(found[2].lower()) + 1 if found[2] else 0
        size = int(float(found[1]) * (1024 if found[3] else 1000) ** power)
    else:
        raise ValueError(f"{what} must be a size such as 500MB or 2GiB, not {value!r}")
    if size < 1 and not (may_be_zero and size == 0):
        least = "0" if may_be_zero else "one byte"
        raise ValueError(f"{what} must be at least {least}, not {value!r}")
    return size
