"""The public Well."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from pyshard.engine.copying.budget import DEFAULT_MEMORY
from pyshard.ome.base import OmeNode
from pyshard.ome.image import Image
from pyshard.ome.members import Members
from pyshard.ome.stored.containers import StoredWell
from pyshard.ome.writing import plates
from pyshard.ome.writing.images import ArrayOptions, ImageOptions, RunOptions
from pyshard.ome.writing.sources import Pixels


class Well(OmeNode[StoredWell]):
    """The fields of view of one well."""

    @property
    def row(self) -> str | None:
        """None if the well was opened without its plate."""
        return self._stored.position[0]

    @property
    def column(self) -> str | None:
        return self._stored.position[1]

    @property
    def images(self) -> Mapping[str, Image]:
        """By path, in the well's order."""
        stored = self._stored
        stored.load()
        return Members(stored.where, "image", stored.image_paths, stored.image, Image)

    @property
    def acquisitions(self) -> dict[str, int | None]:
        """The id of each image's acquisition."""
        return dict(self._stored.model)

    def write_image(
        self,
        name: str,
        data: Any,
        *,
        acquisition: int | None = None,
        axes: Any = None,
        scale: Sequence[float] | Mapping[str, float] | None = None,
        translation: Sequence[float] | Mapping[str, float] | None = None,
        units: str | Mapping[str, str] | None = None,
        levels: int | None = None,
        factors: int | Sequence[int] | None = None,
        method: str = "mean",
        channels: Sequence[Any] | None = None,
        attributes: Mapping[str, Any] | None = None,
        chunks: Any = "auto",
        shards: Any = "auto",
        compressors: Any = "auto",
        fill_value: Any = None,
        overwrite: bool = False,
        memory: int | str = DEFAULT_MEMORY,
        progress: bool = False,
        client: Any = None,
    ) -> Image:
        """Adds a field, which the well lists once it is whole. The options are `write_image`'s."""
        field = plates.add_field(
            self._stored,
            name,
            acquisition,
            Pixels.of(data),
            attributes,
            ImageOptions(axes, scale, translation, units, levels, factors, method, None, channels),
            ArrayOptions(chunks, shards, compressors, fill_value),
            RunOptions(overwrite, memory, progress, client),
        )
        return Image(field)

    def create_image(
        self,
        name: str,
        shape: Any,
        dtype: Any,
        *,
        acquisition: int | None = None,
        axes: Any = None,
        scale: Sequence[float] | Mapping[str, float] | None = None,
        translation: Sequence[float] | Mapping[str, float] | None = None,
        units: str | Mapping[str, str] | None = None,
        levels: int | None = None,
        factors: int | Sequence[int] | None = None,
        method: str = "mean",
        channels: Sequence[Any] | None = None,
        attributes: Mapping[str, Any] | None = None,
        chunks: Any = "auto",
        shards: Any = "auto",
        compressors: Any = "auto",
        fill_value: Any = None,
        overwrite: bool = False,
        memory: int | str = DEFAULT_MEMORY,
        progress: bool = False,
        client: Any = None,
    ) -> Image:
        """Adds an empty field. The options are `create_image`'s."""
        field = plates.add_field(
            self._stored,
            name,
            acquisition,
            Pixels.empty(shape, dtype),
            attributes,
            ImageOptions(axes, scale, translation, units, levels, factors, method, None, channels),
            ArrayOptions(chunks, shards, compressors, fill_value),
            RunOptions(overwrite, memory, progress, client),
        )
        return Image(field)
