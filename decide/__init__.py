"""Which pattern should you build? The candidates race, and the race stops as soon as it knows."""

from decide.candidates import EXPERIMENT

__all__ = ["EXPERIMENT"]
