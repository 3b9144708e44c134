"""Which pattern should you build? The candidates race on your questions, and one is recommended."""

from decide.candidates import EXPERIMENT

__all__ = ["EXPERIMENT"]
