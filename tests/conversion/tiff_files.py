"""TIFF files in the layouts of instruments, as far as tifffile needs them to know the maker."""

import json
import struct

import numpy as np
import tifffile

NAMESPACE = "http://www.openmicroscopy.org/Schemas/OME/2016-06"


def plain(path, pixels, description=None, **options):
    """With no description but the given one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    options = {"photometric": "minisblack", "metadata": None} | options
    tifffile.imwrite(path, pixels, description=description, **options)
    return path


def ome_xml(content, uuid="set"):
    return f'<?xml version="1.0"?><OME xmlns="{NAMESPACE}" UUID="urn:uuid:{uuid}">{content}</OME>'


def ome_image(inside, number=0, z=1, c=1, more=""):
    """Of planes of 6 by 8 pixels."""
    return (
        f'<Image ID="Image:{number}" Name="image {number}"><Pixels ID="Pixels:{number}" '
        f'DimensionOrder="XYZCT" Type="uint16" SizeX="8" SizeY="6" SizeZ="{z}" SizeC="{c}" '
        f'SizeT="1" {more}>{inside}</Pixels></Image>'
    )


def tiff_data(name, page=0, z=0, c=0):
    link = f'<UUID FileName="{name}">urn:uuid:{name}</UUID>'
    return f'<TiffData IFD="{page}" FirstZ="{z}" FirstC="{c}">{link}</TiffData>'


def _chain(raw, planes, tags_of):
    """Appends uint16 pages, each with its pixels right behind its tags. Returns their offsets."""
    offsets, link = [], 4
    for number, plane in enumerate(planes):
        more, (height, width) = tags_of(number), plane.shape
        offsets.append(len(raw))
        struct.pack_into("<I", raw, link, len(raw))
        start = len(raw) + 6 + 12 * (9 + len(more))
        shorts = {256: width, 257: height, 258: 16, 259: 1, 262: 1, 277: 1, 278: height}
        tags = [(code, 3, 1, value) for code, value in shorts.items()]
        tags += [(273, 4, 1, start), (279, 4, 1, plane.nbytes)]
        body = plane.tobytes()
        for code, kind, count, value in more:
            if callable(value):
                value = value(start + len(body))
            if isinstance(value, bytes):
                value, body = start + len(body), body + value + bytes(len(value) % 2)
            tags.append((code, kind, count, value))
        raw += struct.pack("<H", len(tags))
        raw += b"".join(struct.pack("<HHII", *tag) for tag in sorted(tags))
        link = len(raw)
        raw += bytes(4) + body
    return offsets


def _text(code, text):
    return code, 2, len(text) + 1, text.encode() + b"\0"


def micro_manager(path, planes, summary):
    """`planes` maps (c, z, t, position) to pixels. Each position lies 100 micrometers further."""
    text = json.dumps({"MicroManagerVersion": "2.0"} | summary).encode()
    raw = bytearray(b"II*\0" + bytes(36) + text + b" " * (len(text) % 2))

    def tags_of(number):
        p = list(planes)[number][3]
        own = {"XPositionUm": 100 * p, "YPositionUm": -5, "PositionName": f"Pos{p}"}
        ratios = [(code, 5, 1, struct.pack("<2I", 10000, 1)) for code in (282, 283)]
        return [*ratios, (296, 3, 1, 3), _text(51123, json.dumps(own))]

    offsets = _chain(raw, planes.values(), tags_of)
    struct.pack_into("<8I", raw, 8, 54773648, len(raw), 0, 0, 0, 0, 2355492, len(text))
    raw += struct.pack("<2I", 3453623, len(planes))
    raw += b"".join(struct.pack("<5I", *key, at) for key, at in zip(planes, offsets, strict=True))
    path.write_bytes(raw + bytes(256))


def lsm(path, pixels, voxel):
    """`pixels` has positions and z. A thumbnail follows each plane."""
    positions, depth, height, width = pixels.shape
    info = np.zeros((), tifffile.TIFF.CZ_LSMINFO)
    told = {"MagicNumber": 67127628, "StructureSize": info.nbytes, "DimensionP": positions}
    told |= {"DimensionX": width, "DimensionY": height, "DimensionZ": depth}
    told |= {"DimensionChannels": 1, "DimensionTime": 1}
    for name, value in (told | {f"VoxelSize{a}": n for a, n in voxel.items()}).items():
        info[name] = value
    planes = [each for p in pixels.reshape(-1, height, width) for each in (p, p[::2, ::2])]
    header = [(34412, 1, info.nbytes, info.tobytes())]
    raw = bytearray(b"II*\0" + bytes(4))
    _chain(raw, planes, lambda number: [(254, 4, 1, number % 2), *header * (number == 0)])
    path.write_bytes(raw)


def stk(path, pixels):
    """Planes of 0.25 micrometers, 2 apart. Only the first has tags."""
    count, height, _ = pixels.shape

    def calibration(at):
        entries = struct.pack("<8I", 3, 1, 4, at + 32, 5, at + 32, 6, at + 40)
        return entries + struct.pack("<3I", 1, 4, 3) + b"um\0"

    planes = struct.pack("<6I", 2, 1, 2451545, 0, 2451545, 0) * count
    raw = bytearray(b"II*\0" + bytes(4))
    tags = [(33628, 4, 4, calibration), (33629, 5, count, planes)]
    _chain(raw, [np.concatenate(pixels)], lambda _: tags)
    path.write_bytes(raw)
    with tifffile.TiffFile(path, mode="r+") as file:
        own = {"ImageLength": height, "RowsPerStrip": height, "StripByteCounts": pixels[0].nbytes}
        for name, value in own.items():
            file.pages[0].tags[name].overwrite(value)


def scanimage(path, pixels, settings):
    """The settings lie between the header of a BigTIFF and its first page."""
    text = "".join(f"SI.{key} = {value}\n" for key, value in settings.items()).encode() + b"\0"
    with tifffile.TiffWriter(path, bigtiff=True) as writer:
        writer.filehandle.write(struct.pack("<4I", 0x07030301, 3, len(text), 0) + text)
        for plane in pixels:
            writer.write(plane, software="SI.LINE_FORMAT_VERSION = 1", metadata=None)
