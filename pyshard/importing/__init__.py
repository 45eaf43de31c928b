"""`convert`, and the readers of the formats that are not Zarr."""
