"""pyshard.convert and pyshard.downsample: long jobs that can be resumed, here or on Dask."""
