"""The codecs "transpose" and "reshape", which move a chunk's items and change none."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from pyshard.format.boxes import Shape
from pyshard.format.codecs.steps import Items, Step, typed_step
from pyshard.format.documents import Document, field


def permutation(config: Document, ndim: int) -> tuple[int, ...]:
    order = field(config, "order", list | tuple | str)
    if order in ("C", "F"):
        return tuple(range(ndim)[:: 1 if order == "C" else -1])
    if not all(type(dim) is int for dim in order) or sorted(order) != list(range(ndim)):
        raise ValueError(f"the transpose order {order!r:.100} is no permutation of the dimensions")
    return tuple(order)


def transpose(config: Document, items: Items) -> Step:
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


def reshape(config: Document, items: Items) -> Step:
    given = field(config, "shape", list | tuple)
    if len(given) > 64 or (shape := _reshaped(given, items.shape)) is None:
        raise ValueError(f"the codec 'reshape' cannot make {given!r:.100} of {items.shape}")
    return typed_step(items, Items(shape, items.fill), lambda a: a, lambda a: a)
