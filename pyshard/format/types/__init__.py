"""Data types, fill values, and the values that users hand over."""
