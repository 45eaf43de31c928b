"""The OME-XML that bioformats2raw stores beside its images."""

from typing import NamedTuple
from xml.parsers import expat

MAX_XML_BYTES = 1 << 30  # it describes every plane of a plate
MAX_XML_DEPTH = 256


class OmeXml(NamedTuple):
    text: str
    image_names: tuple[str | None, ...]


def parse(raw: bytes) -> OmeXml:
    """Builds no tree, and refuses a DOCTYPE: without one, no entity can expand or be fetched."""
    names: list[str | None] = []
    depth, encoding = 0, "utf-8"

    def declare(version: str, declared: str | None, standalone: int) -> None:
        nonlocal encoding
        encoding = declared or encoding

    def refuse(*ignored: object) -> None:
        raise ValueError("it has a DOCTYPE, which OME-XML never needs")

    def start(tag: str, attributes: dict[str, str]) -> None:
        nonlocal depth
        depth += 1
        if depth > MAX_XML_DEPTH:
            raise ValueError(f"it nests deeper than the limit of {MAX_XML_DEPTH}")
        if depth == 2 and tag.rpartition(":")[2] == "Image":
            names.append(attributes.get("Name"))

    def end(tag: str) -> None:
        nonlocal depth
        depth -= 1

    parser = expat.ParserCreate()
    parser.XmlDeclHandler, parser.StartDoctypeDeclHandler = declare, refuse
    parser.StartElementHandler, parser.EndElementHandler = start, end
    try:
        parser.Parse(raw, True)
        text = raw.decode("utf-16" if raw.startswith((b"\xff\xfe", b"\xfe\xff")) else encoding)
    except (expat.ExpatError, ValueError, LookupError) as error:
        raise ValueError(f"malformed XML: {error}") from None
    return OmeXml(text.removeprefix("\ufeff"), tuple(names))
