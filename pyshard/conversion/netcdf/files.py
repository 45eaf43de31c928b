"""Whether a source is NetCDF or HDF5, and its files, of which only a few are open at a time."""

from __future__ import annotations

import contextlib
import glob
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from pyshard._native import system
from pyshard.conversion.file_stamps import stamp
from pyshard.datasets.coding import inherit_time_units
from pyshard.errors import CorruptDataError, NotFoundError, PyshardError, UnsupportedError, require
from pyshard.jobs.snapshots import source_changed
from pyshard.stores.location import join
from pyshard.stores.scratch import named_errors

if TYPE_CHECKING:
    import xarray as xr
    from xarray.backends import AbstractDataStore

MOST_OPEN = 8
_SUFFIXES = (".nc", ".nc3", ".nc4", ".cdf", ".netcdf", ".h5", ".hdf5", ".hdf", ".he5")
_ENGINES = {b"\x89HDF": "h5netcdf", b"CDF\1": "scipy", b"CDF\2": "scipy", b"CDF\5": "netcdf4"}
_PACKAGES = {"h5netcdf": ("h5netcdf", "h5py"), "scipy": ("scipy",), "netcdf4": ("netCDF4",)}
_SMALL_BYTES = 2048  # such a variable is kept in memory, which saves opening its file again


def _signature(path: str) -> bytes:
    with named_errors(path), open(path, "rb") as file:
        return file.read(4)


def dataset_files(source: object) -> list[str]:
    """Returns the paths of a file, a list of them or a pattern, and none for any other source."""
    if isinstance(source, list | tuple):
        if not source or not all(isinstance(each, str | os.PathLike) for each in source):
            raise TypeError("a list to convert must have the paths of one or more NetCDF files")
        paths = [os.path.expanduser(os.fsdecode(each)) for each in source]
        for path in paths:
            if not os.path.exists(path):
                raise NotFoundError(f"{path}: there is no such file on this machine")
            if not dataset_files(path):
                raise ValueError(f"{path}: it is no NetCDF file, and only those can be joined")
        return paths
    if not isinstance(source, str | os.PathLike):
        return []
    path = os.path.expanduser(os.fsdecode(source))
    has_suffix = path.lower().endswith(_SUFFIXES)
    if os.path.isfile(system.given_for_os(path)):
        return [path] if has_suffix or _signature(path) in _ENGINES else []
    return sorted(filter(os.path.isfile, glob.glob(path))) if has_suffix else []


def numbered(path: str) -> tuple[list[str], list[int]]:
    """Splits a path into its words and its numbers, by which 2 sorts ahead of 10."""
    parts = re.split(r"([0-9]+)", path)
    return parts[::2], list(map(int, parts[1::2]))


class DatasetFile:
    """Its groups by path. Characters are joined into strings, and nothing else is decoded."""

    def __init__(self, path: str, in_use: list[DatasetFile]) -> None:
        self.path, self.stamp, self._in_use = path, stamp(path), in_use
        # An HDF5 file may begin with a block of its user's.
        self._engine = _ENGINES.get(_signature(path), "h5netcdf")
        for package in ("xarray", *_PACKAGES[self._engine]):
            require(package, "netcdf", f"reading {path}")
        self.variables: dict[str, xr.Variable] = {}
        self.attributes: dict[str, Mapping[str, Any]] = {}  # of each group
        self.unlimited: set[str] = set()
        self._store: AbstractDataStore | None = None
        with self.reading():
            try:
                self._store = self._open()
                self._add_group("", self._store)
            except (KeyError, TypeError):  # which name no member
                if self._engine == "h5netcdf":
                    _check_members(path)
                raise

    def _open(self) -> AbstractDataStore:
        """Unlike a Dataset, xarray's store loads nothing, and can be closed more than once."""
        from xarray import backends

        if self._engine == "h5netcdf":
            # Many writers call their UTF-8 ASCII, so strings are decoded later.
            return backends.H5NetCDFStore.open(
                self.path, phony_dims="sort", decode_vlen_strings=False
            )
        if self._engine == "scipy":
            return backends.ScipyDataStore(os.path.abspath(self.path))
        return backends.NetCDF4DataStore.open(os.path.abspath(self.path))

    def _add_group(self, group: str, store: Any) -> None:
        raw, self.attributes[group] = store.load()
        for name, variable in raw.items():
            inner = variable.dtype.metadata or {}
            if (
                "ref" in inner
                or variable.dtype.subdtype
                or inner.get("vlen", str) not in (str, bytes)
            ):
                raise UnsupportedError(
                    f"{self.path}: the variable {join(group, name)!r} holds references or lists, "
                    "for which Zarr has no type"
                )
            if "vlen" in inner:
                variable.attrs.setdefault("_Encoding", "utf-8")
        self.variables |= {join(group, name): each for name, each in _with_strings(raw).items()}
        self.unlimited.update(store.get_encoding().get("unlimited_dims", ()))
        for name in list(getattr(store.ds, "groups", ())):
            self._add_group(join(group, name), store.get_child_store(name))

    @contextlib.contextmanager
    def reading(self) -> Iterator[None]:
        """Wraps each use of its values. xarray opens a closed file again when it needs it."""
        in_use = self._in_use
        in_use[:] = [*(each for each in in_use if each is not self), self]
        if len(in_use) > MOST_OPEN:
            in_use.pop(0).close()
        try:
            yield
        except (PyshardError, MemoryError):
            raise
        except Exception as error:  # the readers raise all kinds for a damaged file
            if stamp(self.path) != self.stamp:
                raise source_changed(self.path) from None
            raise CorruptDataError(
                f"{self.path}: it cannot be read as NetCDF or HDF5: {error}"
            ) from error
        finally:
            if self._engine == "scipy":  # it maps the file, whose pages would add up in memory
                self.close()

    def close(self) -> None:
        if self._store is not None:
            self._store.close()


def _check_members(path: str) -> None:
    import h5py

    with h5py.File(path) as file:

        def if_odd(name: str) -> str | None:
            member = file.get(name)
            return name if member is None or getattr(member, "shape", ()) is None else None

        odd = file.visit_links(if_odd)
    if odd:
        raise UnsupportedError(f"{path}: {odd!r} is a link to nothing, or a dataset with no shape")


def _with_strings(raw: Mapping[str, xr.Variable]) -> dict[str, xr.Variable]:
    from xarray import conventions

    for variable in raw.values():
        variable.encoding.pop("dtype", None)  # or xarray would load all strings at once
    decoded, _, _ = conventions.decode_cf_variables(
        {name: each for name, each in raw.items() if not each.dtype.names},  # it would cast those
        {},
        mask_and_scale=False,
        decode_times=False,
        decode_coords=False,
        decode_timedelta=False,
    )
    variables = {name: decoded.get(name, each) for name, each in raw.items()}
    for variable in variables.values():
        if variable.nbytes <= _SMALL_BYTES:
            variable.load()
    inherit_time_units({name: each.attrs for name, each in variables.items()})
    return variables


@contextlib.contextmanager
def opened(paths: Sequence[str]) -> Iterator[list[DatasetFile]]:
    in_use: list[DatasetFile] = []
    try:
        yield [DatasetFile(path, in_use) for path in paths]
    finally:
        for file in in_use:
            file.close()
