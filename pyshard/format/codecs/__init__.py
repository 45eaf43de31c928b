"""The codecs: their settings, their chains, and those that run in Python."""
