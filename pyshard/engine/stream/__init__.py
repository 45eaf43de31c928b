"""Frames on their way into an array: buffered by layers, reduced, and stored in the background."""
