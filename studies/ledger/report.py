"""The ledger study's tables and plot."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from kestrel_bench.core.text import markdown, table
from kestrel_bench.reports.plot import line_panels
from studies.shared import mean, measures_by_arm, shown

_STATE = ["Arm", "Runs", "Intact", "Perfect", "Empty", "Empty success", "Stopped", "Accounts: runs"]
_WORK = ["Arm", "Handoff tokens", "Answered in head", "Answered with tool", "Fallbacks"]


def report(folder: Path, records: Iterable[dict[str, Any]]) -> str:
    conditions: dict[str, dict[str, list[Any]]] = {}
    for (condition, arm), runs in measures_by_arm(records).items():
        conditions.setdefault(condition, {})[arm] = runs
    lines = {
        condition: {arm: _by_hop(runs) for arm, runs in arms.items()}
        for condition, arms in conditions.items()
    }
    image = line_panels(
        folder / "ledger.png",
        lines,
        x_label="Hop (0 is the extractor)",
        y_label="Accounts intact",
        percent=True,
    )
    if not image:
        return ""
    parts = []
    for condition, arms in conditions.items():
        hops = [f"Hop {hop}" for hop in next(iter(lines[condition].values()))]
        by_hop = [[arm, *map(shown, line.values())] for arm, line in lines[condition].items()]
        parts += [
            f"## What arrived: {markdown(condition)}",
            table([[arm, *_state(runs)] for arm, runs in arms.items()], _STATE),
            table(by_hop, ["Intact after", *hops]),
            table([[arm, *_work(runs)] for arm, runs in arms.items()], _WORK),
        ]
    legend = (
        "An empty run delivered no account intact. It is an empty success if every call also "
        "returned normally, and stopped if the orchestrator raised an alarm. The last column is "
        "the distribution: how many accounts arrived, and in how many runs."
    )
    return "\n\n".join([*parts, legend, f"![Accounts intact after each hop]({image})"])


def _by_hop(runs: list[Any]) -> dict[int, float | None]:
    hops = range(len(runs[0]["intact"]))
    return {hop: mean(run["intact"][hop] / run["records"] for run in runs) for hop in hops}


def _state(runs: list[Any]) -> list[object]:
    spread = sorted(Counter(run["arrived"] for run in runs).items(), reverse=True)
    return [
        len(runs),
        shown(mean(run["arrived"] / run["records"] for run in runs)),
        shown(mean(run["arrived"] == run["records"] for run in runs)),
        shown(mean(run["arrived"] == 0 for run in runs)),
        shown(mean(run["empty_success"] for run in runs)),
        shown(mean(run["stopped_at"] is not None for run in runs)),
        ", ".join(f"{arrived}: {count}" for arrived, count in spread),
    ]


def _work(runs: list[Any]) -> list[object]:
    return [
        shown(mean(run["handoff_tokens"] for run in runs), ",.0f"),
        shown(mean(run["in_head"] for run in runs)),
        shown(mean(run["with_tool"] for run in runs)),
        sum(run["fallbacks"] for run in runs),
    ]
