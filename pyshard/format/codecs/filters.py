"""Chains of codecs from arrays to arrays. Making a codec's step checks its settings."""

import contextlib
from collections.abc import Sequence

import numpy as np

from pyshard._native.layout import MAX_CODECS
from pyshard.errors import LimitError
from pyshard.format.codecs import configurations
from pyshard.format.codecs.codec_table import record_of
from pyshard.format.codecs.size_limits import limit_for
from pyshard.format.codecs.steps import Data, Items, Step
from pyshard.format.model import Codec


def _numcodecs(codec: Codec, items: Items) -> Step:
    instance = configurations.instantiate(codec)
    output = items
    if record_of(codec.name).takes_bits:
        output = Items((1 + -(-items.size // 8),), np.zeros((), np.uint8))
    elif changed := getattr(instance, "astype", None) or getattr(instance, "encode_dtype", None):
        # As in zarr-python, a shard behind this filter has the array's own fill value.
        stored = np.zeros((), changed)
        with np.errstate(all="ignore"), contextlib.suppress(TypeError, ValueError):
            stored = items.fill.astype(changed) if items.dtype.kind != "c" else stored
        output = Items(items.shape, stored)
    return configurations.numcodecs_step(codec, items, limit_for(items))._replace(output=output)


def check_count(count: int) -> None:
    if count > MAX_CODECS:
        raise LimitError(f"{count} filters exceed the limit of {MAX_CODECS}")


def steps(chain: Sequence[Codec], items: Items) -> tuple[list[Step], Items]:
    """Returns each codec's step, and the items that the last one gives."""
    made, limit = [], limit_for(items).most
    for codec in chain:
        build = record_of(codec.name).step
        made.append(build(codec.config, items) if build else _numcodecs(codec, items))
        items = made[-1].output or items
        if items.nbytes > limit:
            raise LimitError(f"{codec.name!r} makes a chunk exceed the limit of {limit} bytes")
    return made, items


def is_elementwise(chain: Sequence[Codec]) -> bool:
    return all(record_of(codec.name).is_elementwise for codec in chain)


def keeps_absent(chain: Sequence[Codec], fill: np.ndarray) -> bool:
    """Whether a chunk that is absent behind these elementwise codecs reads as the fill value."""
    made, output = steps(chain, Items((1,), fill))
    data: Data = output.fill.reshape(1)
    try:
        with np.errstate(all="ignore"):
            for step in reversed(made):
                data = step.decode(data)
    except (TypeError, ValueError):
        return False
    return np.asarray(data).tobytes() == fill.tobytes()
