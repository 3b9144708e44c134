"""Does exact state survive a chain of agents? Five kinds of handoff carry the same ledger."""

from studies.ledger.arms import EXPERIMENT

__all__ = ["EXPERIMENT"]
