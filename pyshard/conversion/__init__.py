"""convert: from Zarr or TIFF, into sharded Zarr or an .ozx file."""
