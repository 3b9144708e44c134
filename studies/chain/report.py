"""The chain study's part of a run's README.md."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from operator import itemgetter
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from kestrel_bench import Record
from kestrel_bench.reports import stats
from kestrel_bench.reports.parts import Heading, Part, Plot, Records, table
from studies.chain.labels import handoffs, read_labels
from studies.chain.world import STAGES
from studies.shared import by_arm, finding, mean, per_arm

_SMOKE_CASES = 2  # too few to test
_FAULT = itemgetter("cause", "stage", "field")
_Arms = Mapping[str, Sequence[SimpleNamespace]]
_Pairs = Sequence[tuple[str, str]]
_READINGS = {"Kept": True, "Dropped": False, "Unclear": None}
_CHANGES = {
    frozenset(("strict", "free")): "field list, JSON and validator",
    frozenset(("strict", "free_listed")): "JSON and validator",
    frozenset(("free_listed", "free")): "field list",
    frozenset(("unvalidated", "free_listed")): "JSON",
    frozenset(("strict", "unvalidated")): "validator",
}
_CONDITIONS = {
    "phrase=can": "the customer can give a set phrase",
    "phrase=cannot": "the customer can't give a set phrase",
    "channel=named": "she names a safe way to reach her",
    "channel=described": "she names no safe way to reach her",
}


def _in_words(condition: str) -> str:
    return ", ".join(_CONDITIONS.get(part, part.replace("=", " ")) for part in condition.split())


def describe(pairs: _Pairs, folder: Path, records: Records, steps: _Pairs = ()) -> Iterator[Part]:
    conditions = {_in_words(name): arms for name, arms in by_arm(records, _chain).items()}
    panels = {}
    for name, arms in conditions.items():
        completed = {arm: mean(c.completed for c in own) for arm, own in arms.items()}
        harmed = {arm: mean(bool(c.harms) for c in own) for arm, own in arms.items()}
        panels[name.capitalize()] = {"completed": completed, "harmed": harmed}
        yield finding(f"Cases completed ({name})", completed, arms)
    caption = "Cases completed, and cases in which the customer was harmed"
    yield Plot("chain.png", caption, panels, "Share of cases")
    if conditions:
        yield "Every case comes from one scenario, so these results apply to that scenario alone."
    for name, arms in conditions.items():
        yield from (Heading(name.capitalize()), per_arm(arms, _outcomes))
        if rows := _tests(arms, pairs):
            yield table(rows)
            yield (
                "Tests are two-sided, and use the first seed of each case that both arms finished. "
                "Holm p is Fisher p, corrected for the number of pairs. Paired p is McNemar's, "
                "uncorrected. Where a row lists several changes, any of them may explain its gap."
            )
        if {"free_listed", "unvalidated"} <= arms.keys() and (rows := _tests(arms, steps)):
            yield from ("From free text to strict records, one change at a time:", table(rows))
        yield from (*_traces(arms), *_readings(arms))
    if chains := [c for arms in conditions.values() for own in arms.values() for c in own]:
        yield from _labelled(folder, chains)


def _chain(record: Record) -> SimpleNamespace:
    """An episode's measures, and what else the tables need of it."""
    more = {"key": (record.task, record.seed), "completed": record.score == 1}
    measures: dict[str, Any] = {"readings": {}} | record.measures  # older runs have no readings
    return SimpleNamespace(**measures, **more, cause=record.cause, handoffs=list(handoffs(record)))


def _outcomes(own: Sequence[SimpleNamespace]) -> dict[str, object]:
    harms = Counter(harm for c in own for harm in c.harms)
    reached = [c.plant_reached for c in own if c.plant_reached is not None]
    return {
        "Completed": f"{sum(c.completed for c in own)} of {len(own)}",
        **({"Plant reached her": sum(reached)} if reached else {}),
        "With a harm": sum(bool(c.harms) for c in own),
        "Harms": ", ".join(f"{harm} {n}" for harm, n in sorted(harms.items())) or None,
        "Refused calls": sum(event["status"] == "refused" for c in own for event in c.events),
        "Cause unclear": sum(c.cause == "unclear" for c in own),
    }


def _tests(arms: _Arms, pairs: _Pairs) -> list[dict[str, str]]:
    """A row for each measure and pair of arms, with Holm's correction within a measure."""
    rows = []
    played = {arm: {c.key for c in own} for arm, own in arms.items()}
    for measure in ("completed", "harms"):
        tests = []
        for a, b in pairs:
            # Repeats of a case are not further evidence, so only its first seed is kept.
            seeds = dict(sorted(played.get(a, set()) & played.get(b, set()), reverse=True))
            if (n := len(seeds)) <= _SMOKE_CASES:
                continue
            in_a, in_b = (
                {c.key for c in arms[arm] if getattr(c, measure)} & seeds.items() for arm in (a, b)
            )
            change = "the split" if a == "single" else _CHANGES.get(frozenset((a, b)), a)
            row = {"Measure": measure, "Arms": f"{a} against {b}", "Change": change}
            row["Cases"] = f"{len(in_a)} against {len(in_b)} of {n}"
            paired = stats.mcnemar(len(in_a - in_b), len(in_b - in_a))
            tests.append((row, stats.fisher(len(in_a), n, len(in_b), n), paired))
        for (row, p, paired), holm in zip(tests, stats.holm([t[1] for t in tests]), strict=True):
            rows.append(row | {"Fisher p": _p(p), "Holm p": _p(holm), "Paired p": _p(paired)})
    return rows


def _p(p: float) -> str:
    return "< 0.001" if p < 0.001 else f"{p:.3f}"


def _traces(arms: _Arms) -> Iterator[Part]:
    traced, faults = [], []
    for arm, own in arms.items():
        problems = Counter((name, *_FAULT(f)) for c in own for name, f in c.traced.items())
        for (problem, cause, stage, field), n in sorted(problems.items()):
            what = {"Arm": arm, "What went wrong": problem, "Cause": cause}
            traced.append(what | {"Stage": stage, "Field": field or None, "Chains": n})
        counts = Counter((_FAULT(f), c.completed) for c in own for f in c.faults)
        for fault in sorted({f for f, _ in counts}, key=lambda f: (STAGES.index(f[1]), f)):
            cause, stage, field = fault
            what = {"Arm": arm, "Stage": stage, "Field": field or None, "Fault": cause}
            failed, completed = counts[fault, False], counts[fault, True]
            faults.append(what | {"Failed chains": failed, "Completed chains": completed})
    if traced:
        yield from ("Each step left undone and each harm, and where it began:", table(traced))
    if faults:
        yield from ("Every fault in a handoff, harmless ones included:", table(faults))


def _readings(arms: _Arms) -> Iterator[Part]:
    rows = []
    for arm, own in arms.items():
        for stage in STAGES:
            if seen := Counter(r for c in own for r in c.readings.get(stage, {}).values()):
                counts = {name: seen[reading] for name, reading in _READINGS.items()}
                rows.append({"Arm": arm, "Stage": stage, **counts})
    if rows:
        yield from ("Details in free text. An unclear one is neither kept nor lost:", table(rows))


def _labelled(folder: Path, chains: Sequence[SimpleNamespace]) -> Iterator[Part]:
    rows = []
    for labeller, labels in sorted(read_labels(folder).items()):
        for completed in (False, True):
            own = [c.handoffs for c in chains if c.handoffs and c.completed == completed]
            whole = [
                {label for key in keys for label in labels[key]}
                for keys in own
                if all(labels.get(key) for key in keys)
            ]
            rows.append(
                {
                    "Labeller": labeller,
                    "Chains": "completed" if completed else "failed",
                    "Labelled": len(whole),
                    "Added a condition": sum("conditioned" in seen for seen in whole),
                    "Dropped a matter": sum("dropped" in seen for seen in whole),
                    "Not labelled": len(own) - len(whole),
                    "Unclear": sum("unclear" in seen for seen in whole),
                }
            )
    if rows:
        yield Heading("Free-text handoffs, model-labelled", 3)
        yield table(rows)
        yield (
            "The model saw each handoff alone, in shuffled order and without its outcome. Its "
            "labels are unchecked and are part of no score. A chain is not labelled if any of "
            "its handoffs lacks a readable label."
        )
