"""The formats: documents, types, codecs, the chunk grid and selections. Nothing here does I/O."""
