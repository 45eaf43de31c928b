"""Everything that creates or changes OME-Zarr."""
