"""Whether other readers see in an array what we do. Every new array is checked here."""

import numpy as np

from pyshard.errors import PyshardError
from pyshard.format.codecs import chains, configurations, filters, layouts
from pyshard.format.codecs.codec_table import (
    NUMCODECS,
    SHARDING,
    Role,
    is_numcodecs_filter,
    record_of,
)
from pyshard.format.codecs.steps import Items, as_bytes
from pyshard.format.documents import Document
from pyshard.format.metadata import first_release, quirks, v2, v3
from pyshard.format.model import ArrayMetadata, Codec, Encoding
from pyshard.format.types import dtypes, small_types

TRIAL_ITEMS = 1 << 18


def _label(codec: Codec) -> str:
    return f"the codec {codec.name.removeprefix(NUMCODECS)!r}"


def _check_type(codec: Codec, items: Items, zarr_format: int) -> None:
    """numcodecs' filters take the bytes for the type that they were told, whatever those are."""
    instance, record, dtype = configurations.instantiate(codec), record_of(codec.name), items.dtype
    told = getattr(instance, "dtype", None) or getattr(instance, "decode_dtype", None)
    told = np.dtype(bool) if record.takes_bits else told
    stored = getattr(instance, "astype", told)
    if told is not None and told != dtype:
        keeps_bits = record.is_cumulative and told.kind in "iu" and told == stored
        is_ticks = dtype.kind in "Mm" and told == np.int64
        if not keeps_bits or not (is_ticks or (zarr_format == 2 and not dtypes.is_variable(dtype))):
            raise ValueError(f"{_label(codec)} is set up for {told}, and would get {dtype}")
    elif record.is_cumulative and dtype.kind in "fc" and not np.isfinite(items.fill):
        raise ValueError(f"with {_label(codec)}, the fill value would spread to the items after it")
    if zarr_format == 3 and record.keeps_type_in_v3 and stored != dtype:
        raise ValueError(f"zarr-python cannot read {_label(codec)} with another 'astype' in v3")
    if zarr_format == 3 and not np.dtype(getattr(instance, "encode_dtype", stored)).isnative:
        raise ValueError(f"in v3, {_label(codec)} cannot choose a byte order")


def _size_after(codec: Codec, size: int | None) -> int | None:
    """Returns the size of a codec's output, or None if that differs between chunks."""
    record = record_of(codec.name)
    if setting := record.unit_setting:
        unit = getattr(configurations.instantiate(codec), setting)
        if type(unit) is not int or (unit > 1 and (size is None or size % unit)):
            raise ValueError(
                f"{_label(codec)} needs a multiple of its {setting!r} {unit!r}, "
                f"and would get {size or 'any number of'} bytes"
            )
    return None if size is None or record.added_bytes is None else size + record.added_bytes


def _check_v2(encoding: Encoding, fill: np.ndarray) -> None:
    items: Items | None = Items(encoding.shape, fill)
    size = None if dtypes.is_variable(fill.dtype) else Items(encoding.shape, fill).nbytes
    for at, codec in enumerate(encoding.filters + encoding.codecs):
        if record_of(codec.name).is_for_objects:
            raise ValueError(f"zarr-python refuses {_label(codec)}, which is for Python objects")
        if record_of(codec.name).counts_items and (at or size is not None):
            raise ValueError(f"{_label(codec)} must come first, and needs dtype=str or dtype=bytes")
        if not record_of(codec.name).needs_items:
            items, size = None, _size_after(codec, size)
            continue
        if items is None and size is not None:
            items = Items((size,), np.zeros((), np.uint8))
        if items is None:
            raise ValueError(f"{_label(codec)} needs items, and would get compressed bytes")
        _check_type(codec, items, 2)
        items = None if chains.is_serializer(codec) else filters.steps([codec], items)[1]
        size = items and items.nbytes


def _check_bytes_codecs(chain: tuple[Codec, ...], size: int | None) -> None:
    for codec in chain:
        record = record_of(codec.name)
        _check_bytes_codecs(tuple(configurations.held_by(codec)), size)
        if record.needs_items:
            raise ValueError(f"{_label(codec)} needs items, and would get bytes")
        if record.role is not Role.COMPRESSOR:
            raise ValueError(f"zarr-python has {_label(codec)} only with zarr_format=2")
        size = _size_after(codec, size)


def _check_v3(encoding: Encoding, fill: np.ndarray) -> None:
    items, is_plain = Items(encoding.stored_shape, fill), encoding.inner is None
    for codec in encoding.filters:
        if chains.is_serializer(codec):
            is_plain = False
            if codec.name == SHARDING:
                _check_v3(codec.config["encoding"], items.fill)
            continue
        if codec.name.startswith(NUMCODECS):
            if dtypes.is_variable(items.dtype):
                raise ValueError(f"{_label(codec)} cannot filter items of variable length")
            if not is_numcodecs_filter(codec.name):
                raise ValueError(f"in v3, {_label(codec)} cannot be among the filters")
            if encoding.big_endian:
                raise ValueError(f"readers disagree on {_label(codec)} with big-endian bytes")
            _check_type(codec, items, 3)
        items = filters.steps([codec], items)[1]
    is_widened = fill.dtype.itemsize == 1 < items.dtype.itemsize
    if is_widened and is_plain and any(record_of(c.name).needs_items for c in encoding.filters):
        raise ValueError("zarr-python 3.1 cannot read one-byte items that numcodecs makes wider")
    if encoding.big_endian and items.dtype.names and not small_types.name_of(items.dtype):
        raise ValueError("readers disagree on records with big-endian bytes")
    _check_bytes_codecs(encoding.codecs, items.nbytes if is_plain else None)
    if inner := encoding.inner:
        _check_v3(inner, fill)
        ahead = [codec for codec in inner.filters if not chains.is_serializer(codec)]
        try:
            filters.steps(ahead, Items(inner.stored_shape, np.zeros_like(fill)))
        except ValueError:
            if not small_types.is_small(fill.dtype):  # which zarr-python lacks anyway
                raise ValueError(
                    "zarr-python cannot open shards whose filters cannot store 0: give shards=None"
                ) from None


def _try_out(metadata: ArrayMetadata) -> None:
    """Many of numcodecs' codecs check their settings only when they get a chunk."""
    chunk, fill = metadata.encoding, metadata.fill
    while chunk.inner:
        chunk = chunk.inner
    names = [
        codec.name for codec in chunk.filters + chunk.codecs if not configurations.is_native(codec)
    ]
    if not names:
        return
    if dtypes.is_variable(fill.dtype):  # only the codecs after the one that makes bytes
        at = list(map(chains.is_serializer, chunk.filters)).index(True)
        fill = np.zeros((), np.uint8)
        chunk = Encoding((64,), (0,), chunk.codecs, chunk.filters[at + 1 :])
    elif Items(chunk.shape, fill).size > TRIAL_ITEMS:
        if not all(name.startswith(NUMCODECS) for name in names):
            return  # these may depend on the shape, and have been checked already
        if not all(each.needs_items or each.is_lossless for each in map(record_of, names)):
            return  # as may another package's, such as those for images
        lengths = [min(n, 8 if dim < 4 else 1) for dim, n in enumerate(reversed(chunk.shape))]
        chunk = chunk._replace(
            shape=tuple(reversed(lengths)),
            filters=tuple(c for c in chunk.filters if not record_of(c.name).unit_setting),
            codecs=tuple(c for c in chunk.codecs if not record_of(c.name).unit_setting),
        )
    sample = np.full(chunk.shape, fill)
    is_lossless = all(record_of(name).is_lossless for name in names)
    if is_lossless and fill.dtype.kind != "V":
        sample = (np.arange(sample.size) % 10).astype(fill.dtype).reshape(chunk.shape)
    try:
        with np.errstate(all="ignore"):
            step = layouts.in_memory(chunk, fill, metadata.zarr_format)
            found = step.decode(step.encode(sample))
    except (ValueError, PyshardError) as error:
        raise ValueError(f"the codecs cannot store a chunk of {metadata.dtype}{error}") from None
    if is_lossless and not np.array_equal(as_bytes(found), as_bytes(sample)):
        raise ValueError(f"the codecs {names} do not give back the chunk that they were given")


def _check_chain(metadata: ArrayMetadata) -> None:
    if metadata.zarr_format == 2:
        return _check_v2(metadata.encoding, metadata.fill)
    encodings = [metadata.encoding]
    if grid := metadata.rectilinear:
        encodings += (chains.parse(grid.codecs, shape, metadata.fill) for shape in grid.samples())
    for encoding in encodings:
        _check_v3(encoding, metadata.fill)


def check(document: Document) -> None:
    """ValueError unless a new array can store its chunks, and others read the same from them."""
    metadata = (v3 if document["zarr_format"] == 3 else v2).parse(document)
    _check_chain(metadata)
    _try_out(metadata)


def differences(document: Document, metadata: ArrayMetadata) -> list[str]:
    """Says where a stored array's codecs mean something else to other readers."""
    if metadata.zarr_format == 2:
        odd = [codec for codec in metadata.encoding.filters if record_of(codec.name).is_for_objects]
        return [f"zarr-python refuses {_label(codec)}" for codec in odd]
    return list(first_release.faults(document["codecs"], metadata.dtype.itemsize))


def mended(document: Document, metadata: ArrayMetadata) -> Document | None:
    """A document that tells every reader what this one tells us, or None if there is none."""
    try:
        _check_chain(metadata)
    except ValueError:
        return None
    return document | {"codecs": quirks.v3_chain(document["codecs"])}
