"""The keyword options of OME-Zarr's writers, declared as those in pyshard/options.py are, and the
records that they become."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, TypedDict

from pyshard.jobs.job import JobOptions
from pyshard.ome.spec.axes import AxesLike
from pyshard.ome.spec.channels import ChannelsLike
from pyshard.ome.spec.transforms import VectorLike
from pyshard.ome.writing.images import ArrayOptions, ImageOptions
from pyshard.ome.writing.labels import LabelOptions
from pyshard.options import PROGRESS, ChunkKeywords, Option, RunKeywords, StoreKeywords, picked

_Attributes = Annotated[
    Mapping[str, Any] | None, Option(None, "JSON values of your own, to store beside OME's.")
]


class _ImageKeywords(TypedDict, total=False):
    axes: Annotated[
        AxesLike | None,
        Option(
            None,
            """The dimensions, as letters such as "czyx" or as mappings with "name", "type" and
            "unit". Not needed for "yx" and "tczyx", nor if the data names its own.""",
        ),
    ]
    scale: Annotated[
        VectorLike | None,
        Option(None, "The first level's voxel size, for each axis or by name; by default 1."),
    ]
    translation: Annotated[
        VectorLike | None,
        Option(None, "The centre of its first voxel, for each axis or by name; by default 0."),
    ]
    units: Annotated[
        str | Mapping[str, str] | None,
        Option(None, 'The unit of space, such as "micrometer", or units by the names of axes.'),
    ]
    levels: Annotated[
        int | None,
        Option(
            None, "How many in all; by default enough that the last is at most 256 voxels long."
        ),
    ]
    factors: Annotated[
        int | Sequence[int] | None,
        Option(
            None,
            """By how much each level is smaller, for each axis or for all of space. By default
            the finest axes are halved, so that voxels tend towards cubes.""",
        ),
    ]
    method: Annotated[
        str,
        Option(
            "mean", 'What makes a lower level: "mean", "median", "mode", "min", "max", "stride".'
        ),
    ]
    channels: Annotated[
        ChannelsLike | None,
        Option(
            None,
            """For each, a label, or a mapping with "label", "color" and "window". A window that
            is not given is fitted to the data, or without data is the type's range.""",
        ),
    ]


class _LabelKeywords(TypedDict, total=False):
    axes: Annotated[
        str | Sequence[str] | None, Option(None, "The names of the image's axes that it has.")
    ]
    level: Annotated[
        int | None,
        Option(
            None,
            """The image's level whose resolution it has. By default the first that has the data's
            shape, or without data the first of all.""",
        ),
    ]
    method: Annotated[
        str, Option("mode", 'What makes a lower level: "mode", "median", "min", "max" or "stride".')
    ]
    colors: Annotated[
        Mapping[int, Sequence[int]] | None, Option(None, "RGBA from 0 to 255, by label value.")
    ]
    properties: Annotated[
        Mapping[int, Mapping[str, Any]] | None, Option(None, "JSON objects, by label value.")
    ]
    attributes: _Attributes


class _LevelKeywords(ChunkKeywords, total=False):
    fill_value: Annotated[object, Option(None, "What is read where nothing is stored; 0 if None.")]


class _OverwriteKeywords(TypedDict, total=False):
    overwrite: Annotated[
        bool,
        Option(
            False, "Replaces an image that is there, and its labels, once the new one is whole."
        ),
    ]


class _WriteKeywords(_OverwriteKeywords, RunKeywords, total=False):
    progress: Annotated[bool, Option(False, PROGRESS)]


class FieldKeywords(_WriteKeywords, _LevelKeywords, _ImageKeywords, total=False):
    """Those of a new image in a well."""

    attributes: _Attributes


class RootKeywords(StoreKeywords, total=False):
    """Those of an image or a plate that is made in a store of its own."""

    version: Annotated[
        str, Option("0.5", 'Of OME-Zarr: "0.4", which has no shards, "0.5" or "0.6".')
    ]
    name: Annotated[str | None, Option(None, "The name in its metadata; by default its folder's.")]


class RootImageKeywords(FieldKeywords, RootKeywords):
    """Those of `write_image` and `create_image`."""


class CreateLabelsKeywords(_LabelKeywords, _LevelKeywords, _OverwriteKeywords):
    """Those of `Image.create_labels`."""


class WriteLabelsKeywords(_LabelKeywords, _LevelKeywords, _WriteKeywords):
    """Those of `Image.write_labels`."""


def image_options(keywords: FieldKeywords, name: str | None) -> ImageOptions:
    return ImageOptions(name=name, **picked(_ImageKeywords, keywords))


def label_options(keywords: CreateLabelsKeywords) -> LabelOptions:
    return LabelOptions(**picked(_LabelKeywords, keywords))


def array_options(keywords: FieldKeywords | CreateLabelsKeywords) -> ArrayOptions:
    return ArrayOptions(**picked(_LevelKeywords, keywords))


def run_options(keywords: FieldKeywords | CreateLabelsKeywords) -> JobOptions:
    return JobOptions(**picked(_WriteKeywords, keywords))
