"""Does a contract keep an implementer on target? A planner hands over a change in eight ways."""

from studies.contract.arms import EXPERIMENT

__all__ = ["EXPERIMENT"]
