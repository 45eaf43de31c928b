"""Seeded random layouts, values and selections."""

import numpy as np

import pyshard

DTYPES = [
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "float32", "float64", "complex64", "complex128"),
]


def pick(rng, options):
    return options[rng.integers(len(options))]


def codec(name, **configuration):
    return {"name": name, "configuration": configuration}


def compressor(rng, dtype):
    blosc = codec(
        "blosc",
        cname=pick(rng, ["blosclz", "lz4", "lz4hc", "zlib", "zstd"]),
        clevel=int(rng.integers(10)),
        shuffle=pick(rng, ["noshuffle", "shuffle", "bitshuffle"]),
        typesize=pick(rng, [np.dtype(dtype).itemsize, 1, 3, 4]),
        blocksize=pick(rng, [0, 128, 1000]),
    )
    zstd = codec("zstd", level=int(rng.integers(-3, 6)), checksum=bool(rng.integers(2)))
    return pick(rng, [blosc, zstd, codec("gzip", level=int(rng.integers(10))), {"name": "crc32c"}])


def _chain(rng, dtype, levels):
    """Codecs for the nested shapes in `levels`, outermost first."""
    chain = []
    while len(levels[0]) and rng.random() < 0.3:
        order = rng.permutation(len(levels[0])).tolist()
        chain.append(codec("transpose", order=order))
        levels = [[level[dim] for dim in order] for level in levels]
    endian = codec("bytes", endian=pick(rng, ["little", "little", "big"]))
    if len(levels) == 1:
        return [*chain, endian, *(compressor(rng, dtype) for _ in range(pick(rng, [0, 1, 1, 2])))]
    sharding = codec(
        "sharding_indexed",
        chunk_shape=levels[1],
        codecs=_chain(rng, dtype, levels[1:]),
        index_codecs=[endian, *[{"name": "crc32c"}] * pick(rng, [0, 1, 1])],
        index_location=pick(rng, ["start", "end", "end"]),
    )
    return [*chain, sharding]


def metadata(rng):
    """A v2 or v3 array document."""
    ndim = pick(rng, [0, 1, 1, 2, 2, 2, 3, 3, 3, 4])
    dtype = np.dtype(pick(rng, DTYPES))
    shape = rng.integers(1, [2, 300, 60, 22, 9][ndim], ndim).tolist()
    levels = [rng.integers(1, [2, 70, 24, 9, 4][ndim], ndim).tolist()]
    fill = {"b": True, "c": [1.0, -2.0], "f": pick(rng, [0.0, "NaN", 1.5])}.get(dtype.kind, 7)
    if rng.random() < 0.25:
        compressors = [
            None,
            {"id": "zlib", "level": 1},
            {"id": "zstd", "level": 1},
            {"id": "blosc", "cname": "lz4", "clevel": 5, "shuffle": pick(rng, [-1, 0, 1, 2])},
        ]
        return {
            "zarr_format": 2,
            "shape": shape,
            "chunks": levels[0],
            "dtype": dtype.newbyteorder(pick(rng, "<>")).str,
            "fill_value": fill,
            "order": pick(rng, "CF" if ndim > 1 else "C"),
            "filters": None,
            "compressor": pick(rng, compressors),
            "dimension_separator": pick(rng, "./"),
        }
    for _ in range(pick(rng, [0, 1, 1, 1, 2]) if ndim else 0):
        levels.insert(0, (levels[0] * rng.integers(1, 4, ndim)).tolist())
    return {
        "zarr_format": 3,
        "node_type": "array",
        "shape": shape,
        "data_type": dtype.name,
        "fill_value": fill,
        "chunk_grid": codec("regular", chunk_shape=levels[0]),
        "chunk_key_encoding": codec(pick(rng, ["default", "v2"]), separator=pick(rng, "./")),
        "codecs": _chain(rng, dtype, levels),
    }


def values(rng, shape, dtype):
    return np.asarray(rng.integers(0, pick(rng, [2, 100]), shape)).astype(dtype)


def _basic(rng, length):
    if rng.random() < 0.2:
        return int(rng.integers(-length, length))
    ends = [pick(rng, [None, int(rng.integers(-length - 2, length + 3))]) for _ in range(2)]
    return slice(*ends, pick(rng, [None, None, None, 1, 2, 3, 17, -1, -2, -11]))


def _listed(rng, length, shape):
    if len(shape) == 1 and rng.random() < 0.2:
        return rng.random(length) < 0.5
    return rng.integers(-length, length, shape)


def key(rng, shape):
    """Any NumPy index but a bare bool."""
    style = rng.random()
    if style < 0.07:
        return rng.random(shape[: max(rng.integers(len(shape) + 1), 1)]) < 0.4
    entries = [_basic(rng, length) for length in shape]
    if style < 0.4:
        common = pick(rng, [(5,), (40,), (3, 2), (0,)])
        for dim, length in enumerate(shape):
            if rng.random() < 0.5:
                entries[dim] = rng.integers(-length, length, pick(rng, [common, common[-1:]]))
    start = rng.integers(len(shape) + 1)
    if rng.random() < 0.3:
        entries[start : start + rng.integers(3)] = [...]
    elif rng.random() < 0.3:
        del entries[start:]
    if rng.random() < 0.2:
        entries.insert(rng.integers(len(entries) + 1), None)
    return tuple(entries)


def outer_key(rng, shape):
    """An index for oindex, the NumPy index that selects the same items, and the result's shape."""
    entries = tuple(
        _listed(rng, n, (rng.integers(9),)) if rng.random() < 0.6 else _basic(rng, n) for n in shape
    )
    coords = [np.arange(length)[entry] for length, entry in zip(shape, entries, strict=True)]
    return entries, np.ix_(*map(np.atleast_1d, coords)), tuple(len(c) for c in coords if c.ndim)


def view_of(rng, view, model):
    """Takes the same random steps on a lazy view and on a NumPy array that is not empty."""
    for _ in range(rng.integers(1, 5)):
        if (step := rng.random()) < 0.2:
            order = rng.permutation(model.ndim).tolist()
            view, model = view.transpose(order), model.transpose(order)
        elif model.ndim:
            chosen = key(rng, model.shape)
            if (part := np.asarray(model[chosen])).size or step > 0.9:
                view, model = view[chosen], part
        if not model.size:
            break
    return view, model


def any_array(rng, store, dtype="int32"):
    """A sharded, plain, rectilinear or sparse array, and its values."""
    ndim = int(rng.integers(1, 4))
    shape = rng.integers(2, [0, 200, 40, 16][ndim], ndim).tolist()
    chunks = rng.integers(1, [0, 30, 9, 6][ndim], ndim).tolist()
    shards = pick(rng, [None, (chunks * rng.integers(1, 4, ndim)).tolist()])
    if rng.random() < 0.25:
        chunks[0], shards = [1, *rng.integers(1, 7, shape[0]).tolist()], None
    model = np.full(shape, pick(rng, [0, 7]), dtype)
    layout = dict(chunks=chunks, shards=shards, fill_value=model.flat[0])
    array = pyshard.create_array(store, shape, dtype, **layout)
    starts = rng.integers(0, shape, (2, ndim)).tolist()
    boxes = [tuple(slice(at, at + 3) for at in start) for start in starts]
    for box in pick(rng, [boxes, [...]]):
        array[box] = model[box] = rng.integers(0, 100, model[box].shape)
    return array, model
