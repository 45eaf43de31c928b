"""An image's levels, and how they lie on one another."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import overload

from pyshard._native import METHODS
from pyshard.arrays import Array
from pyshard.display.text import counted
from pyshard.errors import MetadataError, PyshardError
from pyshard.format.boxes import Shape
from pyshard.ome.labels import is_labels, seems_labels
from pyshard.ome.node import ImageNode, attempt
from pyshard.ome.spec import axes, channels, geometry, multiscales
from pyshard.ome.spec.axes import Axis
from pyshard.ome.spec.channels import Channel
from pyshard.ome.spec.transforms import Placement
from pyshard.stores.location import join

UNFINISHED = (
    "its pyramid is unfinished; finish it with build_pyramid(resume=True) or "
    "pyshard pyramid --resume"
)


class Pyramid(Sequence[Array]):
    """The arrays of an image's first "multiscales", finest first. Each is opened on first use."""

    def __init__(self, node: ImageNode) -> None:
        node.load()
        self.node = node

    def __len__(self) -> int:
        return len(self.node.model.paths)

    @overload
    def __getitem__(self, index: int) -> Array: ...
    @overload
    def __getitem__(self, index: slice) -> list[Array]: ...
    def __getitem__(self, index: int | slice) -> Array | list[Array]:
        try:
            chosen = range(len(self))[index]
        except IndexError:
            raise IndexError(f"level {index} is out of range: there are {len(self)}") from None
        if isinstance(chosen, range):
            return self.node.cache.map(self._level, chosen)
        return self._level(chosen)

    def __repr__(self) -> str:
        return f"<{counted(len(self), 'level')}>"

    def _level(self, number: int) -> Array:
        node, model = self.node, self.node.model
        array = node.cache.array(join(node.path, model.paths[number]))
        multiscales.check_dimensions(array.shape, model.ndim, str(array.store))
        return array

    @property
    def axes(self) -> tuple[Axis, ...]:
        if (named := self.node.model.axes) is not None:
            return named
        first = attempt(lambda: self[0])
        return axes.implied(5 if isinstance(first, PyshardError) else first.ndim)

    @property
    def channels(self) -> tuple[Channel, ...]:
        ome = self.node.ome
        with self.node.located():
            return copy.deepcopy(channels.parse(ome))

    def level_shape(self, number: int) -> Shape:
        """For work that needs an axis for each dimension, which 0.6 does not promise."""
        level = self[number]
        multiscales.check_dimensions(level.shape, len(self.axes), str(level.store))
        return level.shape

    def level_shapes(self) -> list[Shape]:
        return self.node.cache.map(self.level_shape, range(len(self)))

    def placements(self) -> list[Placement | None]:
        model, ndim = self.node.model, len(self.axes)
        with self.node.located():
            return model.placements(ndim)

    def first_placement(self) -> Placement:
        model, ndim = self.node.model, len(self.axes)
        with self.node.located():
            return model.first_placement(ndim)

    def steps(self) -> list[geometry.Step]:
        """How each lower level lies on the one above."""
        arguments = self.axes, self.level_shapes(), self.placements()
        with self.node.located():
            return geometry.steps_between(*arguments)

    def inferred_placements(self) -> list[Placement]:
        """Where the file's scales say nothing, a level lies where its shape implies."""
        found = [self.first_placement()]
        for own, step in zip(self.placements()[1:], self.steps(), strict=True):
            is_told = own is not None and own.scale != found[-1].scale
            found.append(own if own and is_told else step.placement.then(found[-1]))
        return found

    def usual_method(self) -> str:
        own = self.node.model.own_method
        if own in METHODS and not (own == "mean" and is_labels(self.node)):
            return str(own)
        return "mode" if seems_labels(self.node) else "mean"

    def check_finished(self) -> None:
        if self.node.is_unfinished:
            raise MetadataError(f"{self.node.where}: {UNFINISHED}")
