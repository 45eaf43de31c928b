"""TIFF, OME-TIFF, ImageJ stacks and folders of planes, read through tifffile, as OME-Zarr."""
