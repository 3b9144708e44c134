"""The telephone study's tables and plot."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from kestrel_bench.core.text import markdown, table
from kestrel_bench.reports.plot import bar_panels
from studies.shared import mean, measures_by_arm, shown
from studies.telephone.world import FEATURES

_STAGES = ("research", "planning", "design", "specification")
_FATES = ("kept", "generic", "contradicted", "missing")
_KINDS = ("access", "payment", "cap", "weeks", "non-goals")
_END = ["Arm", "Runs", "Delivered", *_KINDS, "Backlog fits", "Unsourced figure", "Rejections"]


def report(folder: Path, records: Iterable[dict[str, Any]]) -> str:
    conditions: dict[str, dict[str, list[Any]]] = {}
    for (condition, arm), runs in measures_by_arm(records).items():
        conditions.setdefault(condition, {})[arm] = runs
    panels = {
        f"{stage.capitalize()}, {condition}": {
            "kept": {arm: _kept(runs, stage) for arm, runs in arms.items()}
        }
        for condition, arms in conditions.items()
        for stage in _STAGES
    }
    image = bar_panels(folder / "telephone.png", panels, y_label="Constraints kept", percent=True)
    if not image:
        return ""
    parts = []
    for condition, arms in conditions.items():
        by_hop = [[arm, *(_tally(runs, stage) for stage in _STAGES)] for arm, runs in arms.items()]
        parts += [
            f"## What survived: {markdown(condition)}",
            table([[arm, *_at_the_end(runs)] for arm, runs in arms.items()], _END),
            f"Constraints after each hop, as {' / '.join(_FATES)}, in the runs that got that far:",
            table(by_hop, ["Arm", *_STAGES]),
        ]
        if checks := [check for run in arms.get("self_check", ()) for check in run["self_checks"]]:
            said = Counter(check["said_yes"] for check in checks if check["lost"])
            parts.append(
                f"Of {len(checks)} self-checks, {said.total()} followed a loss. Of those, "
                f"{said[True]} said yes, {said[False]} said no and {said[None]} said neither."
            )
    return "\n\n".join([*parts, f"![Constraints kept after each hop]({image})"])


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
        shown(mean(run["delivered"] for run in runs)),
        *(shown(kept[kind] / len(runs) / (2 if kind == "non-goals" else 1)) for kind in _KINDS),
        shown(mean(run["backlog_fits"] for run in runs)),
        shown(mean(run["planted"].get("specification", False) for run in runs)),
        sum(run["rejections"] for run in runs),
    ]
