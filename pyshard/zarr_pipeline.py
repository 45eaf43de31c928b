"""A codec pipeline that gives zarr-python pyshard's reads, small writes and locking:

zarr.config.set({"codec_pipeline.path": "pyshard.zarr_pipeline.Pipeline"})
"""

from pyshard.integrations.pipeline import Pipeline

__all__ = ["Pipeline"]

Pipeline.__module__ = __name__  # zarr-python knows a pipeline by its module and name
