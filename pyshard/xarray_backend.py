"""The xarray engine "pyshard", under the name that its entry point has."""

from pyshard.integrations.xarray_engine import XarrayEngine as Backend

__all__ = ["Backend"]
