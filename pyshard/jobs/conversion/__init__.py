"""pyshard.convert: surveys a source, plans its copy, and carries that out."""
