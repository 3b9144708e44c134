"""The contract study's tables and plot."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from studies import shared
from studies.shared import Heading, Part, Plot, average, by_arm, mean, per_arm, shown, table

_STAGES = {"first_pass": "On the first pass", "outcome": "In the end"}
_OUTCOMES = {
    "Approved": ("approved",),
    "Creep or wrong target": ("scope_creep", "wrong_target"),
    "Wrong fix": ("wrong_fix",),
    "Gave up": ("gave_up",),
    "Blocked": ("blocked",),
}
_GUARDS = ("contract", "echo", "diff")


def describe(folder: Path, records: shared.Records) -> Iterator[Part]:
    arms = by_arm(records).get("", {})
    panels = {
        title: {
            label: {arm: mean(run[stage] in kinds for run in runs) for arm, runs in arms.items()}
            for label, kinds in _OUTCOMES.items()
            if (stage, label) != ("first_pass", "Blocked")
        }
        for stage, title in _STAGES.items()
    }
    if arms:
        yield Heading("What became of each change")
        for title, shares in panels.items():
            yield table({title: arm} | {k: shown(shares[k][arm]) for k in shares} for arm in arms)
        yield per_arm(arms, _costs)
    yield Plot("contract.png", "What became of each change", panels, "Changes")


def _costs(runs: list[Any]) -> dict[str, object]:
    return {
        "Runs": len(runs),
        "Planner tokens": average((run["planner_tokens"] for run in runs), ",.0f"),
        **{f"{g.title()} sent back": sum(g in run["retries"] for run in runs) for g in _GUARDS},
        "Questions": sum(run["questions"] for run in runs),
    }
