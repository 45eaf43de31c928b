"""Long jobs over whole arrays: cut into a task for each target shard, and bounded in memory."""
