"""Arrays and groups as nodes: finding, walking, creating, replacing, resizing and deleting them."""
