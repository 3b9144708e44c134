"""Does a job survive being split five ways? A chain of agents works a bank fraud case."""

from studies.chain.arms import EXPERIMENT

__all__ = ["EXPERIMENT"]
