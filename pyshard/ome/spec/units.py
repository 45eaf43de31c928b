"""The units of space and time that the specification lists, and how people spell them."""

_PREFIXES = {
    **{"yocto": -24, "zepto": -21, "atto": -18, "femto": -15, "pico": -12, "nano": -9, "micro": -6},
    **{"milli": -3, "centi": -2, "deci": -1, "": 0, "hecto": 2, "kilo": 3, "mega": 6, "giga": 9},
    **{"tera": 12, "peta": 15, "exa": 18, "zetta": 21, "yotta": 24},
}
METERS = {f"{prefix}meter": 10.0**power for prefix, power in _PREFIXES.items()} | {
    **{"angstrom": 1e-10, "inch": 0.0254, "foot": 0.3048, "yard": 0.9144, "mile": 1609.344},
    "parsec": 3.0857e16,
}
SECONDS = {f"{prefix}second": 10.0**power for prefix, power in _PREFIXES.items()} | {
    **{"minute": 60.0, "hour": 3600.0, "day": 86400.0},
}

_PREFIX_SYMBOLS = {
    **dict(zip("yzafpnumcdhkMGTPEZY", filter(None, _PREFIXES), strict=True)),
    **{"\N{MICRO SIGN}": "micro", "\N{GREEK SMALL LETTER MU}": "micro", "": ""},
}
_SYMBOLS = {  # their case matters
    **{f"{symbol}m": f"{prefix}meter" for symbol, prefix in _PREFIX_SYMBOLS.items()},
    **{f"{symbol}s": f"{prefix}second" for symbol, prefix in _PREFIX_SYMBOLS.items()},
    **{f"{symbol}sec": f"{prefix}second" for symbol, prefix in _PREFIX_SYMBOLS.items()},
    **{"\N{ANGSTROM SIGN}": "angstrom", "\N{LATIN CAPITAL LETTER A WITH RING ABOVE}": "angstrom"},
    **{"in": "inch", "ft": "foot", "yd": "yard", "mi": "mile", "pc": "parsec"},
    **{"min": "minute", "h": "hour", "hr": "hour", "d": "day"},
}
_WORDS = {"micron": "micrometer", "ångström": "angstrom", "inches": "inch", "feet": "foot"}


def spelled(unit: str | None) -> str | None:
    """As the specification spells it. A unit that it does not list stays as it is."""
    if unit is None:
        return None
    if unit.strip() in _SYMBOLS:
        return _SYMBOLS[unit.strip()]
    word = unit.strip().lower().replace("metre", "meter")
    for each in (word, word.removesuffix("s")):
        if (known := _WORDS.get(each, each)) in METERS or known in SECONDS:
            return known
    return unit


def ratio(unit: str | None, other: str | None) -> float:
    """How many of `other` one `unit` is. 1 where that is not known."""
    a, b = spelled(unit) or "", spelled(other) or ""
    return next((sizes[a] / sizes[b] for sizes in (METERS, SECONDS) if {a, b} <= sizes.keys()), 1.0)
