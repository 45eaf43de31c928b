"""The groups of an OME-Zarr hierarchy as they are stored, which the public classes wrap."""
