"""An image's levels and coordinates, of any version, as one model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from pyshard.errors import MetadataError
from pyshard.format.boxes import Shape
from pyshard.format.documents import Document, field
from pyshard.ome.spec import axes, transforms
from pyshard.ome.spec.axes import Axis
from pyshard.ome.spec.namespace import member_path, objects, ome_part, own_version, with_ome
from pyshard.ome.spec.transforms import Placement

_STEPS = "coordinateTransformations"
_SYSTEM = "physical"  # the name of a new image's coordinate system
_MAKER = "pyshard.downsample"
_SKIPS_FILL = {"skip_fill_value": True}


class Multiscale:
    """One entry of "multiscales". Transformations are parsed only when they are asked for."""

    def __init__(self, document: Document) -> None:
        self.document = document
        self.datasets = objects(document, "datasets")
        if not self.datasets:
            raise ValueError("'datasets' is empty")
        self.paths = [member_path(dataset.get("path")) for dataset in self.datasets]
        self.system = None if document.get("coordinateSystems") is None else self._first_system()
        listed = field(self.system or document, "axes", list, None)
        self.axes = None if listed is None else tuple(map(axes.from_json, listed))
        # What each level must have, where the file fixes it.
        self.ndim = None if self.system or listed is None else len(listed)

    def _first_system(self) -> Document:
        """0.6: the coordinate system that the first level maps into."""
        systems = objects(self.document, "coordinateSystems")
        steps = objects(self.datasets[0], _STEPS, [])
        output = steps[-1].get("output") if steps else None
        name = output.get("name") if isinstance(output, dict) else output
        named = [system for system in systems if system.get("name") == name]
        if not named and (name is not None or len(systems) != 1):
            raise ValueError(f"the first level maps into {name!r:.100}, no coordinate system here")
        system = (named or systems)[0]
        field(system, "axes", list)
        return system

    @property
    def name(self) -> str | None:
        name = self.document.get("name")
        return None if name is None else str(name)

    @property
    def own_method(self) -> str | None:
        """The one that pyshard made the levels with. Other writers' "type" is free text."""
        made, method = self.document.get("metadata"), self.document.get("type")
        return str(method) if isinstance(made, dict) and made.get("method") == _MAKER else None

    @property
    def skips_fill(self) -> bool:
        """Whether the fill value marks pixels with no data, which lower levels leave out."""
        return bool(self.own_method) and self.document["metadata"].get("kwargs") == _SKIPS_FILL

    def _shared(self, ndim: int) -> Placement:
        # In 0.6 the shared ones lead on to other coordinate systems, with other axes.
        return transforms.from_json([] if self.system else objects(self.document, _STEPS, []), ndim)

    def placements(self, ndim: int) -> list[Placement | None]:
        """With the transformations that all levels share. None where the file gives none."""
        own = [objects(dataset, _STEPS, []) for dataset in self.datasets]
        shared = self._shared(ndim) if any(own) else Placement.identity(ndim)
        return [transforms.from_json(steps, ndim).then(shared) if steps else None for steps in own]

    def first_placement(self, ndim: int) -> Placement:
        own = transforms.from_json(objects(self.datasets[0], _STEPS, []), ndim)
        return own.then(self._shared(ndim))

    def _dataset(self, old: Document, placement: Placement) -> Document:
        own = placement.within(self._shared(len(placement.scale)))
        steps = objects(old, _STEPS, [])
        if self.system is None:
            return old | {_STEPS: transforms.to_json(own, steps)}
        ends = {"input": {"path": old["path"]}, "output": {"name": self.system.get("name")}}
        return old | {_STEPS: [transforms.linked_json(own, steps[0] if len(steps) == 1 else ends)]}

    def with_lower_levels(self, placed: Mapping[str, Placement]) -> Document:
        lower = [self._dataset({"path": path}, each) for path, each in placed.items()]
        return self.document | {"datasets": [self.datasets[0], *lower]}

    def with_placements(self, placements: Sequence[Placement]) -> Document:
        return self.document | {"datasets": list(map(self._dataset, self.datasets, placements))}

    def with_units(self, units: Mapping[str, str | None]) -> Document:
        """None removes an axis's unit."""

        def changed(entry: Document | str) -> Document | str:
            axis = axes.from_json(entry)
            if axis.name not in units:
                return entry
            new = (axes.to_json(axis) if isinstance(entry, str) else entry) | {
                "unit": units[axis.name]
            }
            return {key: value for key, value in new.items() if (key, value) != ("unit", None)}

        holder = self.system or self.document
        new = holder | {"axes": list(map(changed, field(holder, "axes", list)))}
        if self.system is None:
            return new
        systems = objects(self.document, "coordinateSystems")
        return self.document | {"coordinateSystems": [new if s is holder else s for s in systems]}


def method_fields(method: str, maker_version: str, skips_fill: bool = False) -> Document:
    more = {"kwargs": _SKIPS_FILL} if skips_fill else {}
    return {"type": method, "metadata": {"method": _MAKER, "version": maker_version} | more}


def new_entry(
    version: str, name: str, image_axes: Sequence[Axis], placed: Mapping[str, Placement]
) -> Document:
    listed = {"axes": list(map(axes.to_json, image_axes))}
    coordinates = (
        {"coordinateSystems": [{"name": _SYSTEM} | listed]} if version == "0.6" else listed
    )
    datasets = {"datasets": [{"path": path} for path in placed]}
    outline = Multiscale(own_version(version) | {"name": name} | coordinates | datasets)
    return outline.with_placements(list(placed.values()))


def check_dimensions(shape: Shape, ndim: int | None, where: str) -> None:
    if ndim not in (None, len(shape)):
        raise MetadataError(
            f"{where}: it has {len(shape)} dimensions, and its image has {ndim} axes"
        )


def parse_all(ome: Document) -> list[Multiscale]:
    return [Multiscale(entry) for entry in objects(ome, "multiscales")]


def parse_first(ome: Document) -> Multiscale:
    entries = objects(ome, "multiscales")
    if not entries:
        raise ValueError("'multiscales' is empty")
    return Multiscale(entries[0])


def with_first(attributes: Document, version: str, entry: Document) -> Document:
    others = objects(ome_part(attributes), "multiscales")[1:]
    return with_ome(attributes, version, {"multiscales": [entry, *others]})
