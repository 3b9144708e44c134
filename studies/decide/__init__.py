"""Another name for `python bench.py decide`."""

from decide import EXPERIMENT

__all__ = ["EXPERIMENT"]
