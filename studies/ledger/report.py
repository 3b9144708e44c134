"""The ledger study's tables and plot."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from studies.shared import Heading, Part, Plot, Records, Table, average, by_arm, mean, shown

_STATE = ["Arm", "Runs", "Intact", "Perfect", "Empty", "Empty success", "Stopped", "Accounts: runs"]
_WORK = ["Arm", "Handoff tokens", "Answered in head", "Answered with tool", "Fallbacks"]


def describe(folder: Path, records: Records) -> Iterator[Part]:
    lines = {}
    for condition, arms in by_arm(records).items():
        lines[condition] = by_hop = {arm: _by_hop(runs) for arm, runs in arms.items()}
        hops = [f"Hop {hop}" for hop in next(iter(by_hop.values()))]
        shares = [[arm, *map(shown, line.values())] for arm, line in by_hop.items()]
        yield Heading(f"What arrived: {condition}")
        yield Table(_STATE, [[arm, *_state(runs)] for arm, runs in arms.items()])
        yield Table(["Intact after", *hops], shares)
        yield Table(_WORK, [[arm, *_work(runs)] for arm, runs in arms.items()])
    if lines:
        yield (
            "An empty run delivered no account intact. It is an empty success if every call also "
            "returned normally, and stopped if the orchestrator raised an alarm. The last column "
            "is the distribution: how many accounts arrived, and in how many runs."
        )
    labels = "Accounts intact", "Hop (0 is the extractor)"
    yield Plot("ledger.png", "Accounts intact after each hop", lines, *labels)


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
        average(runs, "empty_success"),
        shown(mean(run["stopped_at"] is not None for run in runs)),
        ", ".join(f"{arrived}: {count}" for arrived, count in spread),
    ]


def _work(runs: list[Any]) -> list[object]:
    return [
        average(runs, "handoff_tokens", ",.0f"),
        average(runs, "in_head"),
        average(runs, "with_tool"),
        sum(run["fallbacks"] for run in runs),
    ]
