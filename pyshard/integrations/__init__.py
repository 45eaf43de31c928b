"""What zarr-python and xarray call."""
