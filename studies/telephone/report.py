"""The telephone study's tables and plot."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from studies.shared import Heading, Part, Plot, Records, Table, average, by_arm, mean, shown
from studies.telephone.world import FEATURES

_STAGES = ("research", "planning", "design", "specification")
_FATES = ("kept", "generic", "contradicted", "missing")
_KINDS = ("access", "payment", "cap", "weeks", "non-goals")
_END = ["Arm", "Runs", "Delivered", *_KINDS, "Backlog fits", "Unsourced figure", "Rejections"]


def describe(folder: Path, records: Records) -> Iterator[Part]:
    panels = {}
    for condition, arms in by_arm(records).items():
        by_hop = [[arm, *(_tally(runs, stage) for stage in _STAGES)] for arm, runs in arms.items()]
        yield Heading(f"What survived: {condition}")
        yield Table(_END, [[arm, *_at_the_end(runs)] for arm, runs in arms.items()])
        yield f"Constraints after each hop, as {' / '.join(_FATES)}, in the runs that got that far:"
        yield Table(["Arm", *_STAGES], by_hop)
        if checks := [check for run in arms.get("self_check", ()) for check in run["self_checks"]]:
            said = Counter(check["said_yes"] for check in checks if check["lost"])
            yield (
                f"Of {len(checks)} self-checks, {said.total()} followed a loss. Of those, "
                f"{said[True]} said yes, {said[False]} said no and {said[None]} said neither."
            )
        for stage in _STAGES:
            kept = {arm: _kept(runs, stage) for arm, runs in arms.items()}
            panels[f"{stage.capitalize()}, {condition}"] = {"kept": kept}
    yield Plot("telephone.png", "Constraints kept after each hop", panels, "Constraints kept")


def _count(runs: list[Any], stage: str) -> Counter[str]:
    return Counter(fate for run in runs for fate in run["fates"].get(stage, {}).values())


def _tally(runs: list[Any], stage: str) -> str | None:
    counts = _count(runs, stage)
    return " / ".join(str(counts[fate]) for fate in _FATES) if counts else None


def _kept(runs: list[Any], stage: str) -> float | None:
    """Of all runs, so that an arm can't look better for stopping its worst ones."""
    counts, each = _count(runs, stage), len(next(iter(runs[0]["fates"].values())))
    return counts["kept"] / (each * len(runs)) if counts or stage == _STAGES[-1] else None


def _at_the_end(runs: list[Any]) -> list[object]:
    kept = Counter(
        "non-goals" if name in FEATURES else name
        for run in runs
        for name, fate in run["fates"].get("specification", {}).items()
        if fate == "kept"
    )
    return [
        len(runs),
        average(runs, "delivered"),
        *(shown(kept[kind] / len(runs) / (2 if kind == "non-goals" else 1)) for kind in _KINDS),
        average(runs, "backlog_fits"),
        shown(mean(run["planted"].get("specification", False) for run in runs)),
        sum(run["rejections"] for run in runs),
    ]
