"""Long jobs over whole arrays: cut into a task for each target shard, and bounded in memory."""

from pyshard.bulk.conversion import convert
from pyshard.bulk.downsampling import downsample

__all__ = ["convert", "downsample"]
