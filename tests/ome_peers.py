"""Other projects' packages, which only CI must have."""

from conftest import unavailable


def peer(name):
    try:
        return __import__(name, fromlist=["_"])
    except ImportError:
        return unavailable(f"{name} is not installed")
