"""The codecs from arrays to arrays, by name. Making a codec's step checks its settings."""

import contextlib
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pyshard.format import arithmetic, casting, codecs
from pyshard.format.boxes import Shape
from pyshard.format.documents import Document, field
from pyshard.format.model import Codec
from pyshard.format.steps import Items, Step, check_settings, typed_step

# An item's stored form depends on that item alone.
_ELEMENTWISE = {"scale_offset", "cast_value", "bitround"} | {
    codecs.NUMCODECS + name for name in ("astype", "bitround", "fixedscaleoffset", "quantize")
}


def permutation(config: Document, ndim: int) -> tuple[int, ...]:
    order = field(config, "order", list | tuple | str)
    if order in ("C", "F"):
        return tuple(range(ndim)[:: 1 if order == "C" else -1])
    if not all(type(dim) is int for dim in order) or sorted(order) != list(range(ndim)):
        raise ValueError(f"the transpose order {order!r:.100} is no permutation of the dimensions")
    return tuple(order)


def _transpose(config: Document, items: Items) -> Step:
    order = permutation(config, len(items.shape))
    output = Items(tuple(items.shape[dim] for dim in order), items.fill)
    back = np.argsort(order).tolist()
    return typed_step(items, output, lambda a: a.transpose(order), lambda a: a.transpose(back))


def _reshaped(given: Sequence[Any], shape: Shape) -> Shape | None:
    """None if the configuration breaks one of the codec's rules."""
    groups = {at: each for at, each in enumerate(given) if isinstance(each, list | tuple)}
    dims = list(itertools.chain(*groups.values()))
    if not all(type(dim) is int and 0 <= dim < len(shape) for dim in dims):
        return None
    result = [
        math.prod(shape[dim] for dim in each) if at in groups else each
        for at, each in enumerate(given)
    ]
    if not all(type(n) is int and (n > 0 or n == -1) for n in result) or result.count(-1) > 1:
        return None
    if -1 in result:
        result[result.index(-1)] = math.prod(shape) // -math.prod(result)
    keeps_coordinates = all(
        math.prod(result[:at]) == math.prod(shape[: group[0]])
        and math.prod(result[at + 1 :]) == math.prod(shape[group[-1] + 1 :])
        for at, group in groups.items()
        if group
    )
    is_valid = math.prod(result) == math.prod(shape) and dims == sorted(set(dims))
    return tuple(result) if is_valid and keeps_coordinates else None


def _reshape(config: Document, items: Items) -> Step:
    check_settings("reshape", config, "shape")
    given = field(config, "shape", list | tuple)
    if len(given) > 64 or (shape := _reshaped(given, items.shape)) is None:
        raise ValueError(f"the codec 'reshape' cannot make {given!r:.100} of {items.shape}")
    return typed_step(items, Items(shape, items.fill), lambda a: a, lambda a: a)


def _numcodecs(codec: Codec, items: Items) -> Step:
    instance = codecs.instantiate(codec)
    output = items
    if codec.name == "numcodecs.packbits":
        output = Items((1 + -(-items.size // 8),), np.zeros((), np.uint8))
    elif changed := getattr(instance, "astype", None) or getattr(instance, "encode_dtype", None):
        # As in zarr-python, a shard behind this filter has the array's own fill value.
        stored = np.zeros((), changed)
        with np.errstate(all="ignore"), contextlib.suppress(TypeError, ValueError):
            stored = items.fill.astype(changed) if items.dtype.kind != "c" else stored
        output = Items(items.shape, stored)
    return codecs.numcodecs_step(instance, items)._replace(output=output)


BUILDERS: dict[str, Callable[[Document, Items], Step]] = {
    "transpose": _transpose,
    "reshape": _reshape,
    "scale_offset": arithmetic.scale_offset,
    "bitround": arithmetic.bitround,
    "cast_value": casting.cast_value,
}


def steps(chain: Sequence[Codec], items: Items) -> tuple[list[Step], Items]:
    """Each codec's step, and what the last one gives."""
    made = []
    for codec in chain:
        build = BUILDERS.get(codec.name)
        made.append(build(codec.config, items) if build else _numcodecs(codec, items))
        items = made[-1].output or items
    return made, items


def is_elementwise(chain: Sequence[Codec]) -> bool:
    return all(codec.name in _ELEMENTWISE for codec in chain)


def keeps_absent(chain: Sequence[Codec], fill: np.ndarray) -> bool:
    """Whether a chunk that is absent behind these elementwise codecs reads as the fill value."""
    made, output = steps(chain, Items((1,), fill))
    data: Any = output.fill.reshape(1)
    try:
        with np.errstate(all="ignore"):
            for step in reversed(made):
                data = step.decode(data)
    except (TypeError, ValueError):
        return False
    return bool(data.tobytes() == fill.tobytes())
