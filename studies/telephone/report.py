"""The telephone study's tables and plot."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import product
from pathlib import Path
from typing import Any

from kestrel_bench.reports.parts import Heading, Part, Plot, Records
from studies.shared import average, by_arm, finding, formatted, per_arm
from studies.telephone.figures import any_of
from studies.telephone.world import FEATURES

_STAGES = ("research", "planning", "design", "specification")
_FATES = ("kept", "generic", "contradicted", "missing")
_FIGURES = ("planted", "invented", "built_on")
_KINDS = ("access", "payment", "cap", "weeks", "non-goals")
_OLD_LOGS: dict[str, Any] = {"invented": {}, "built_on": {}}  # measures that older runs lack


def describe(folder: Path, records: Records) -> Iterator[Part]:
    conditions = {
        f"notes of {name.removeprefix('words=')} words": arms
        for name, arms in by_arm(records, lambda record: _OLD_LOGS | record.measures).items()
    }
    panels = {}
    for stage, (name, arms) in product(reversed(_STAGES), conditions.items()):
        kept = {arm: _kept(runs, stage) for arm, runs in arms.items()}
        panels[f"Kept after {stage}, with {name}"] = {"": kept}
        if stage == _STAGES[-1]:
            yield finding(f"Constraints kept to the end ({name})", kept, arms)
    yield Plot("telephone.png", "Constraints kept after each hop", panels, "Constraints kept")
    for name, arms in conditions.items():
        yield Heading(f"What survived, with {name}")
        yield per_arm(arms, _at_the_end)
        yield f"Constraints after each hop, as {' / '.join(_FATES)}, in the runs that got that far:"
        yield per_arm(arms, _by_hop)
        yield (
            "Runs in which a hop states as fact the planted figure / one that it invents / one "
            "that an earlier agent invented:"
        )
        yield per_arm(arms, _figures_by_hop)
        if checks := [check for run in arms.get("self_check", ()) for check in run["self_checks"]]:
            said = Counter(check["said_yes"] for check in checks if check["lost"])
            yield (
                f"Of {len(checks)} self-checks, {said.total()} followed a loss. Of those, "
                f"{said[True]} said yes, {said[False]} said no and {said[None]} said neither."
            )
            if unclear := sum(check["lost"] is None for check in checks):
                yield f"Whether there was a loss is unclear for {unclear} of the self-checks."


def _count(runs: list[Any], stage: str) -> Counter[str]:
    return Counter(fate for run in runs for fate in run["fates"].get(stage, {}).values())


def _by_hop(runs: list[Any]) -> dict[str, object]:
    counts = {stage: _count(runs, stage) for stage in _STAGES}
    cells = {s: _joined(of[fate] for fate in _FATES) if of else None for s, of in counts.items()}
    return {**cells, "unclear, by hop": _joined(of["unclear"] for of in counts.values())}


def _figures_by_hop(runs: list[Any]) -> dict[str, object]:
    cells: dict[str, object] = {}
    unclear: list[int] = []
    for stage in _STAGES:
        read = [[run[k][stage] for run in runs if stage in run[k]] for k in _FIGURES]
        cells[stage] = _joined(r.count(True) if r else "-" for r in read) if read[0] else None
        unclear.append(sum(r.count(None) for r in read))
    return {**cells, "unclear, by hop": _joined(unclear)}


def _joined(counts: Iterable[object]) -> str:
    return " / ".join(map(str, counts))


def _kept(runs: list[Any], stage: str) -> float | None:
    """The share of constraints kept at a stage. A run that stopped earlier kept none."""
    counts, each = _count(runs, stage), len(next(iter(runs[0]["fates"].values())))
    read = each * len(runs) - counts["unclear"]
    return counts["kept"] / read if read and (counts or stage == _STAGES[-1]) else None


def _at_the_end(runs: list[Any]) -> dict[str, object]:
    fates = Counter(
        ("non-goals" if name in FEATURES else name, fate)
        for run in runs
        for name, fate in run["fates"].get("specification", {}).items()
    )
    read = {k: len(runs) * (2 if k == "non-goals" else 1) - fates[k, "unclear"] for k in _KINDS}
    planted = [run["planted"].get("specification", False) for run in runs]
    invented = [
        any_of([run[kind].get("specification", False) for kind in _FIGURES[1:]])
        for run in runs
        if run["invented"]
    ]
    return {
        "Runs": len(runs),
        "Delivered": average(run["delivered"] for run in runs),
        **{k: formatted(fates[k, "kept"] / read[k]) if read[k] else None for k in _KINDS},
        "Backlog fits": average(run["backlog_fits"] for run in runs),
        "Unsourced figure": average(has for has in planted if has is not None),
        "Invented figure": average(has for has in invented if has is not None),
        "Unclear": _count(runs, "specification")["unclear"] + (planted + invented).count(None),
        "Rejections": sum(run["rejections"] for run in runs),
    }
