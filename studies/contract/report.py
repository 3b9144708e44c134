"""The contract study's tables and plot."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from kestrel_bench.reports.parts import Heading, Part, Plot, Records, table
from studies.shared import average, by_arm, finding, formatted, mean, per_arm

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
    arms = by_arm(records, lambda record: _OLD_LOGS | record.measures).get("", {})
    panels = {title: _shares(arms, stage) for stage, title in _STAGES.items()}
    hard = {arm: own for arm, runs in arms.items() if (own := [r for r in runs if r["hard"]])}
    if arms:
        yield finding("Changes approved", panels["In the end"]["Approved"], arms)
        caption, ends_first = "What became of each change", dict(reversed(panels.items()))
        yield from (Plot("contract.png", caption, ends_first, stacked=True), Heading(caption))
        yield from (_table(title, shares) for title, shares in panels.items())
        if hard:
            yield _table("Hard changes, first pass", _shares(hard, "first_pass"))
        yield per_arm(arms, _costs)
        yield (
            "Rejected: a contract or read-back failed its check twice, so no work began. Unclear: "
            "code could not be sure of a read-back or an expected result, and let it through."
        )


def _shares(arms: dict[str, list[Any]], stage: str) -> dict[str, dict[str, float | None]]:
    return {
        label: {arm: mean(run[stage] in kinds for run in runs) for arm, runs in arms.items()}
        for label, kinds in _OUTCOMES.items()
        if (stage, label) != ("first_pass", "Blocked")
    }


def _table(title: str, shares: dict[str, dict[str, float | None]]) -> Part:
    arms = shares["Approved"]
    return table({title: arm} | {k: formatted(shares[k][arm]) for k in shares} for arm in arms)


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
