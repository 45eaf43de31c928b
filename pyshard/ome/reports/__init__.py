"""What can be told about stored OME-Zarr: shapes, files, facts and pictures."""
