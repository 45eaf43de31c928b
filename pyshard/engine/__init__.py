"""Reads, writes, batches and copies the chunks of one array, in a folder or in any other store."""
