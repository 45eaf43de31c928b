"""Converts xarray datasets, and NetCDF and HDF5 files. Only files.py loads without xarray."""
