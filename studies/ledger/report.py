"""The ledger study's tables and plot."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from studies import shared
from studies.shared import Heading, Part, Plot, average, by_arm, mean, per_arm, shown, table


def describe(folder: Path, records: shared.Records) -> Iterator[Part]:
    lines = {}
    for condition, arms in by_arm(records).items():
        lines[condition] = {arm: _by_hop(runs) for arm, runs in arms.items()}
        by_hop = table(
            {"Intact after": arm, **{f"Hop {hop}": shown(share) for hop, share in line.items()}}
            for arm, line in lines[condition].items()
        )
        yield Heading(f"What arrived: {condition}")
        yield from (per_arm(arms, _state), by_hop, per_arm(arms, _work))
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


def _state(runs: list[Any]) -> dict[str, object]:
    spread = sorted(Counter(run["arrived"] for run in runs).items(), reverse=True)
    return {
        "Runs": len(runs),
        "Intact": average(run["arrived"] / run["records"] for run in runs),
        "Perfect": average(run["arrived"] == run["records"] for run in runs),
        "Empty": average(run["arrived"] == 0 for run in runs),
        "Empty success": average(run["empty_success"] for run in runs),
        "Stopped": average(run["stopped_at"] is not None for run in runs),
        "Accounts: runs": ", ".join(f"{arrived}: {count}" for arrived, count in spread),
    }


def _work(runs: list[Any]) -> dict[str, object]:
    return {
        "Handoff tokens": average((run["handoff_tokens"] for run in runs), ",.0f"),
        "Answered in head": average(run["in_head"] for run in runs),
        "Answered with tool": average(run["with_tool"] for run in runs),
        "Fallbacks": sum(run["fallbacks"] for run in runs),
    }
