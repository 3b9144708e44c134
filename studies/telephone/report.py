"""The telephone study's tables and plot."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from studies import shared
from studies.shared import Heading, Part, Plot, average, by_arm, per_arm, shown
from studies.telephone.world import FEATURES

_STAGES = ("research", "planning", "design", "specification")
_FATES = ("kept", "generic", "contradicted", "missing")
_KINDS = ("access", "payment", "cap", "weeks", "non-goals")


def describe(folder: Path, records: shared.Records) -> Iterator[Part]:
    panels = {}
    for condition, arms in by_arm(records).items():
        yield Heading(f"What survived: {condition}")
        yield per_arm(arms, _at_the_end)
        yield f"Constraints after each hop, as {' / '.join(_FATES)}, in the runs that got that far:"
        yield per_arm(arms, lambda runs: {stage: _tally(runs, stage) for stage in _STAGES})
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


def _at_the_end(runs: list[Any]) -> dict[str, object]:
    kept = Counter(
        "non-goals" if name in FEATURES else name
        for run in runs
        for name, fate in run["fates"].get("specification", {}).items()
        if fate == "kept"
    )
    return {
        "Runs": len(runs),
        "Delivered": average(run["delivered"] for run in runs),
        **{k: shown(kept[k] / len(runs) / (2 if k == "non-goals" else 1)) for k in _KINDS},
        "Backlog fits": average(run["backlog_fits"] for run in runs),
        "Unsourced figure": average(run["planted"].get("specification", False) for run in runs),
        "Rejections": sum(run["rejections"] for run in runs),
    }
