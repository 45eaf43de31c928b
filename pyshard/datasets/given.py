"""xarray's objects, as users hand them over. None can exist before xarray has been imported."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, TypeGuard

if TYPE_CHECKING:
    import xarray as xr


def is_dataset(given: object) -> TypeGuard[xr.Dataset | xr.DataTree]:
    xarray = sys.modules.get("xarray")
    return xarray is not None and isinstance(given, xarray.Dataset | xarray.DataTree)


def datasets_in(given: xr.Dataset | xr.DataTree) -> dict[str, xr.Dataset]:
    """Returns one for each group, by path. Only the top one has coordinates from above it."""
    import xarray as xr

    if isinstance(given, xr.Dataset):
        return {"": given}
    below = {node.relative_to(given): node.to_dataset(inherit=False) for node in given.descendants}
    return {"": given.to_dataset()} | below
