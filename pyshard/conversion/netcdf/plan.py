"""Stores a Dataset, or the dataset in some files, as a consolidated group."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from pyshard import endpoints
from pyshard.conversion import from_zarr, plan
from pyshard.conversion.file_stamps import FilesSnapshot
from pyshard.conversion.netcdf import attributes, files
from pyshard.conversion.netcdf.variables import Contents, Variable
from pyshard.conversion.storage_choice import KEEP, LayoutOptions, chosen_shapes
from pyshard.endpoints import Endpoint
from pyshard.engine.factory import open_engine
from pyshard.engine.settings import Settings
from pyshard.errors import UnsupportedError, printable
from pyshard.format import shapes
from pyshard.format.documents import Document
from pyshard.format.metadata import new_documents
from pyshard.format.metadata.xarray_conventions import FILL
from pyshard.format.types import dtypes
from pyshard.groups import Group, checked_name
from pyshard.jobs.job import Copy, Job, JobOptions
from pyshard.nodes import consolidated, drafts
from pyshard.nodes.drafts import Draft, NewTree
from pyshard.nodes.transaction import Destination
from pyshard.stores import Location
from pyshard.stores.resolve import from_path


def _fill_value(variable: Variable) -> object:
    """Chunks that hold only missing values are then not stored."""
    dtype = variable.source.dtype
    if dtype.kind in "iuf" and FILL in variable.attributes:
        with contextlib.suppress(TypeError, ValueError, OverflowError), np.errstate(all="ignore"):
            return np.array(variable.attributes[FILL], dtype).item()
    return np.nan if dtype.kind == "f" else None


def _array_document(store: Location, variable: Variable, layout: LayoutOptions) -> Document:
    names, shape, dtype = variable.dimensions, variable.source.shape, variable.source.dtype

    def document(chunks: Any, shards: Any) -> Document:
        return new_documents.array_document(
            shape=shape,
            dtype=dtypes.as_argument(dtype),
            chunks=chunks,
            shards=shards,
            compressors="auto" if layout.compressors == KEEP else layout.compressors,
            fill_value=_fill_value(variable),
            dimension_names=names or None,
        )

    usual = open_engine(drafts.array(store, document("auto", "auto")).node, Settings())
    own = layout._replace(chunks=layout.chunks or "auto").for_member(usual, False)
    if isinstance(own.chunks, dict) or (own.chunks == "auto" and isinstance(own.shards, dict)):
        # Along the axes that are not named, chunks grow to their usual size.
        chunks, shards = (
            {k: v for k, v in each.items() if k in names} if isinstance(each, dict) else each
            for each in (own.chunks if own.chunks != "auto" else {}, own.shards)
        )
        chunks, _ = shapes.for_new_array(shape, dtype.itemsize, names, chunks, shards or None)
        own = own._replace(chunks=chunks)
    return document(*chosen_shapes(usual, own.by_axis(usual, names)))


def _check_layout(layout: LayoutOptions, variables: Sequence[Variable]) -> None:
    for option, lengths in layout.given(dict).items():
        shapes.check_known(lengths, option, itertools.chain(*(v.dimensions for v in variables)))
    for option, shape in layout.given(tuple).items():
        if all(len(each.dimensions) != len(shape) for each in variables):
            raise ValueError(f"{option} {shape} has {len(shape)} dimensions, and no variable has")


@contextlib.contextmanager
def _naming(what: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, UnsupportedError) as error:
        kind = UnsupportedError if isinstance(error, UnsupportedError) else ValueError
        raise kind(f"{what}: {error}") from None


def _drafts(contents: Contents, root: Location, layout: LayoutOptions) -> dict[str, Draft]:
    """Adds to the notes of `contents`."""
    _check_layout(layout, list(contents.variables.values()))

    def as_json(what: str, given: Mapping[str, Any], dtype: np.dtype | None = None) -> Document:
        plain, notes = attributes.as_json(given, dtype)
        contents.notes += [f"{what}: {note}" for note in notes]
        return plain

    tree = {}
    for path, given in contents.groups.items():
        with _naming(what := f"the group {path or '/'!r}"):
            store = root.child(path and checked_name(path))
            tree[path] = drafts.group(store, 3, as_json(what, given))
    for path, variable in contents.variables.items():
        with _naming(what := f"the variable {path!r}"):
            store = root.child(checked_name(path))
            own = as_json(what, variable.attributes, variable.source.dtype)
            tree[path] = drafts.array(store, _array_document(store, variable, layout), own)
    entries = {p: consolidated.Entry(d.node.key, d.node.document, {}) for p, d in tree.items()}
    document = consolidated.with_copies(entries[""].document, entries)
    return tree | {"": drafts.of_document(root, "group", document)}


def convert(
    source: xr.Dataset | xr.DataTree | list[str],
    new: Endpoint,
    layout: LayoutOptions,
    options: JobOptions,
) -> Group | str:
    """Returns the new group, or for a dry run the plan."""
    paths = source if isinstance(source, list) else []
    for path in paths:
        endpoints.check_apart(from_path(path), new.store)
    runner = options.runner(new.store, new.store, new.settings.threads)
    place = Destination(new.store, new.settings)
    if not options.resume:  # before a survey that may take long
        root = {"": drafts.group(new.store, 3)}
        place.check(NewTree(root, overwrite=options.overwrite, needs_empty_folder=True))
    with files.opened(paths) as opened:
        contents, snapshot = Contents(runner.memory, new.store), None
        if isinstance(source, list):
            contents.add_files(opened)
            snapshot = FilesSnapshot({file.path: file.stamp for file in opened})
        else:
            contents.add_datasets(source)
        tree = _drafts(contents, new.store, layout)
        copies = {path: Copy(each.source, snapshot) for path, each in contents.variables.items()}
        name = endpoints.job_id(new.store, [tree[""].node.raw])  # it has all other documents
        job = Job("convert", runner, tree, copies, name, verifies=options.verify)

        def describe() -> str:
            given = paths[0] if len(paths) == 1 else f"{len(paths)} files" if paths else "a dataset"
            lines = [f"{given} -> {new.store}"]
            for path, copy in copies.items():
                target = open_engine(tree[path].node, new.settings)
                names = ", ".join(contents.variables[path].dimensions)
                text = plan.describe_layout(copy, target, runner)
                lines.append(f"  {path}({names}): {text}")
            return "\n".join(map(printable, lines + [f"note: {note}" for note in contents.notes]))

        change = job.change(
            options.overwrite, options.resume, needs_empty_folder=True, keeps_names=True
        )
        text = from_zarr.carry_out(job, change, None, new, place, options, describe, contents.notes)
    return text or Group(tree[""].node, new.settings)
