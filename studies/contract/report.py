"""The contract study's tables and plot."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from kestrel_bench.reports.parts import Heading, Part, Plot, Records, table
from studies.shared import average, by_arm, finding, mean, per_arm

_STAGES = {"first_pass": "On the first pass", "outcome": "In the end"}
_OUTCOMES = {
    "Approved": ("approved",),
    "Creep or wrong target": ("scope_creep", "wrong_target"),
    "Wrong fix": ("wrong_fix",),
    "Gave up": ("gave_up",),
    "Blocked": ("blocked",),
    "Rejected": ("rejected",),
}
_GUARDS = ("contract", "echo", "diff")
_OLD_LOGS = {"hard": False, "unclear": (), "out_of_turns": False}  # measures that older runs lack


def describe(folder: Path, records: Records) -> Iterator[Part]:
    if not (arms := by_arm(records, lambda record: _OLD_LOGS | record.measures).get("")):
        return
    approved = {
        title: {arm: mean(run[stage] == "approved" for run in runs) for arm, runs in arms.items()}
        for stage, title in _STAGES.items()
    }
    yield finding("Changes approved", approved["In the end"], arms)
    # Only approvals are drawn, since a long bar of any colour looks like success.
    yield Plot("contract.png", "Changes approved", {"Changes approved": approved})
    yield Heading("What became of each change")
    yield from (_outcomes(title, stage, arms) for stage, title in _STAGES.items())
    if hard := {arm: own for arm, runs in arms.items() if (own := [r for r in runs if r["hard"]])}:
        yield _outcomes("Hard changes, first pass", "first_pass", hard)
    yield per_arm(arms, _costs)
    yield (
        "Rejected: a contract or read-back failed its check twice, so no work began. Unclear: "
        "code could not be sure of a read-back or an expected result, and let it through."
    )


def _outcomes(title: str, stage: str, arms: dict[str, list[Any]]) -> Part:
    labels = [label for label in _OUTCOMES if (stage, label) != ("first_pass", "Blocked")]
    return table(
        {title: arm}
        | {label: average(run[stage] in _OUTCOMES[label] for run in runs) for label in labels}
        for arm, runs in arms.items()
    )


def _costs(runs: list[Any]) -> dict[str, object]:
    return {
        "Runs": len(runs),
        "Planner tokens": average((run["planner_tokens"] for run in runs), ",.0f"),
        **{f"{g.title()} sent back": sum(g in run["retries"] for run in runs) for g in _GUARDS},
        "Questions": sum(run["questions"] for run in runs),
        **{
            f"{part.title()} unclear": sum(part in run["unclear"] for run in runs)
            for part in ("echo", "acceptance")
        },
        "Out of turns": sum(run["out_of_turns"] for run in runs),
    }
