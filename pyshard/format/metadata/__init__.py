"""The documents of Zarr 2 and 3: what stored ones mean, and how new ones are written."""
