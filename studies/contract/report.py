"""The contract study's tables and plot."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from kestrel_bench.core.text import table
from kestrel_bench.reports.plot import bar_panels
from studies.shared import mean, measures_by_arm, shown

_STAGES = {"first_pass": "On the first pass", "outcome": "In the end"}
_OUTCOMES = {
    "Approved": ("approved",),
    "Creep or wrong target": ("scope_creep", "wrong_target"),
    "Wrong fix": ("wrong_fix",),
    "Gave up": ("gave_up",),
    "Blocked": ("blocked",),
}
_GUARDS = ("contract", "echo", "diff")


def report(folder: Path, records: Iterable[dict[str, Any]]) -> str:
    arms = {arm: runs for (_, arm), runs in measures_by_arm(records).items()}
    panels = {
        title: {
            label: {arm: mean(run[stage] in kinds for run in runs) for arm, runs in arms.items()}
            for label, kinds in _OUTCOMES.items()
            if (stage, label) != ("first_pass", "Blocked")
        }
        for stage, title in _STAGES.items()
    }
    if not (image := bar_panels(folder / "contract.png", panels, y_label="Changes", percent=True)):
        return ""
    parts = ["## What became of each change"]
    for title, shares in panels.items():
        rows = [[arm, *(shown(share[arm]) for share in shares.values())] for arm in arms]
        parts.append(table(rows, [title, *shares]))
    costs = [
        [
            arm,
            len(runs),
            shown(mean(run["planner_tokens"] for run in runs), ",.0f"),
            *(sum(guard in run["retries"] for run in runs) for guard in _GUARDS),
            sum(run["questions"] for run in runs),
        ]
        for arm, runs in arms.items()
    ]
    sent_back = [f"{guard.capitalize()} sent back" for guard in _GUARDS]
    parts.append(table(costs, ["Arm", "Runs", "Planner tokens", *sent_back, "Questions"]))
    return "\n\n".join([*parts, f"![What became of each change]({image})"])
