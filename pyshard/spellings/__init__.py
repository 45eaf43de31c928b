"""What zarr-python calls the things that arrays and groups do here under other names."""
