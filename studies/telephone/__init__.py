"""Do a brief's distinctive constraints survive research, planning, design and specification?"""

from studies.telephone.arms import EXPERIMENT

__all__ = ["EXPERIMENT"]
