"""Zarr v2 and v3 documents, and the one model that both become."""
