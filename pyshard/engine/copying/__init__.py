"""The one copy: fills an array from a source, shard by shard and in bounded memory."""
