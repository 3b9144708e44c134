"""The contract study's tables and plot."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from studies.shared import Heading, Part, Plot, Records, Table, average, by_arm, mean, shown

_STAGES = {"first_pass": "On the first pass", "outcome": "In the end"}
_OUTCOMES = {
    "Approved": ("approved",),
    "Creep or wrong target": ("scope_creep", "wrong_target"),
    "Wrong fix": ("wrong_fix",),
    "Gave up": ("gave_up",),
    "Blocked": ("blocked",),
}
_GUARDS = ("contract", "echo", "diff")
_COSTS = [
    "Arm",
    "Runs",
    "Planner tokens",
    *(f"{g.title()} sent back" for g in _GUARDS),
    "Questions",
]


def describe(folder: Path, records: Records) -> Iterator[Part]:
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
            rows = [[arm, *(shown(share[arm]) for share in shares.values())] for arm in arms]
            yield Table([title, *shares], rows)
        yield Table(_COSTS, [[arm, *_costs(runs)] for arm, runs in arms.items()])
    yield Plot("contract.png", "What became of each change", panels, "Changes")


def _costs(runs: list[Any]) -> Iterator[object]:
    yield from (len(runs), average(runs, "planner_tokens", ",.0f"))
    yield from (sum(guard in run["retries"] for run in runs) for guard in _GUARDS)
    yield sum(run["questions"] for run in runs)
