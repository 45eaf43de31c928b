"""Reads and writes the chunks of one array, in a folder or in any other store."""
