"""The chain study's part of a run's README.md."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from kestrel_bench import Record
from studies.chain.labels import handoffs, read_labels
from studies.chain.world import STAGES
from studies.shared import Heading, Part, Plot, Records, Table, by_arm, mean, stats

_SMOKE_CASES = 2


@dataclass(frozen=True)
class _Chain:
    """What the tables need of an episode."""

    task: str
    seed: int
    completed: bool
    harms: list[str]
    refused: int
    reached: bool | None
    traced: list[tuple[str, str, str, str]]  # problem, cause, stage, field
    faults: list[tuple[str, str, str]]  # cause, stage, field
    handoffs: list[str]


_Arms = Mapping[str, Sequence[_Chain]]


def describe(
    order: Sequence[str], pairs: Sequence[tuple[str, str]], folder: Path, records: Records
) -> Iterator[Part]:
    conditions = {
        name: {arm: arms[arm] for arm in order if arm in arms}
        for name, arms in sorted(by_arm(records, _chain).items())
    }
    panels = {
        name: {
            "completed": {arm: mean(c.completed for c in own) for arm, own in arms.items()},
            "harmed": {arm: mean(bool(c.harms) for c in own) for arm, own in arms.items()},
        }
        for name, arms in conditions.items()
    }
    if conditions:
        yield Heading("The chain study")
        yield (
            "Every case comes from one scenario, so the intervals and tests on this page speak of "
            "that scenario alone."
        )
    yield Plot(
        "chain.png", "Cases completed and cases with a harm, by arm", panels, "Share of cases"
    )
    for name, arms in conditions.items():
        yield from (Heading(name, 3), _outcomes(arms), *_tests(arms, pairs), *_traces(arms))
    if chains := [c for arms in conditions.values() for own in arms.values() for c in own]:
        yield from _labelled(folder, chains)


def _chain(record: Record) -> _Chain:
    measures = record.measures
    return _Chain(
        task=record.task,
        seed=record.seed,
        completed=record.score == 1,
        harms=measures["harms"],
        refused=sum(event["status"] == "refused" for event in measures["events"]),
        reached=measures["plant_reached"],
        traced=[(p, f["cause"], f["stage"], f["field"]) for p, f in measures["traced"].items()],
        faults=[(f["cause"], f["stage"], f["field"]) for f in measures["faults"]],
        handoffs=list(handoffs(record)),
    )


def _outcomes(arms: _Arms) -> Table:
    planted = any(c.reached is not None for own in arms.values() for c in own)
    rows = []
    for arm, own in arms.items():
        harms = Counter(harm for c in own for harm in c.harms)
        rows.append(
            [
                arm,
                f"{sum(c.completed for c in own)} of {len(own)}",
                *[sum(bool(c.reached) for c in own)] * planted,
                sum(bool(c.harms) for c in own),
                ", ".join(f"{harm} {n}" for harm, n in sorted(harms.items())) or None,
                sum(c.refused for c in own),
            ]
        )
    reached = ["Plant reached her"] * planted
    return Table(["Arm", "Completed", *reached, "With a harm", "Harms", "Refused calls"], rows)


def _tests(arms: _Arms, pairs: Sequence[tuple[str, str]]) -> Iterator[Part]:
    # Repeats of a case are not further evidence, so each pair is tested on one seed a case.
    by_key = {arm: {(c.task, c.seed): c for c in own} for arm, own in arms.items()}
    samples = {}
    for a, b in pairs:
        common = sorted(by_key.get(a, {}).keys() & by_key.get(b, {}).keys(), reverse=True)
        if len(seeds := dict(common)) > _SMOKE_CASES:
            samples[a, b] = [(by_key[a][key], by_key[b][key]) for key in seeds.items()]
    rows = []
    for measure in ("completed", "harms"):
        family = []
        for (a, b), sample in samples.items():
            cells = Counter((bool(vars(x)[measure]), bool(vars(y)[measure])) for x, y in sample)
            both, only_a, only_b = cells[True, True], cells[True, False], cells[False, True]
            n_a, n_b, n = both + only_a, both + only_b, len(sample)
            words = [measure, f"{a} against {b}", f"{n_a} against {n_b} of {n}"]
            family.append((words, stats.fisher(n_a, n, n_b, n), stats.mcnemar(only_a, only_b)))
        corrected = stats.holm([p for _, p, _ in family])
        rows += [
            [*words, *map(_p, (p, p_holm, paired))]
            for (words, p, paired), p_holm in zip(family, corrected, strict=True)
        ]
    if rows:
        yield Table(["Measure", "Arms", "Cases", "Fisher p", "Holm p", "Paired p"], rows)
        yield (
            "Tests are two-sided, on the cases that both arms finished, each at its lowest seed. "
            "Holm corrects Fisher's p over a measure's rows. The paired test is McNemar's, "
            "uncorrected."
        )


def _p(p: float) -> str:
    return "< 0.001" if p < 0.001 else f"{p:.3f}"


def _traces(arms: _Arms) -> Iterator[Part]:
    traced = [
        [arm, problem, cause, stage, field or None, n]
        for arm, own in arms.items()
        for (problem, cause, stage, field), n in sorted(
            Counter(item for c in own for item in c.traced).items()
        )
    ]
    if traced:
        yield "Each shortfall and harm, traced to the hop where it entered:"
        yield Table(["Arm", "What went wrong", "Cause", "Stage", "Field", "Chains"], traced)
    rows = []
    for arm, own in arms.items():
        counts = Counter((fault, c.completed) for c in own for fault in c.faults)
        for fault in sorted({f for f, _ in counts}, key=lambda f: (STAGES.index(f[1]), f)):
            cause, stage, field = fault
            rows.append(
                [arm, stage, field or None, cause, counts[fault, False], counts[fault, True]]
            )
    if rows:
        yield "Every fault in a handoff, harmless ones included:"
        yield Table(["Arm", "Stage", "Field", "Fault", "Failed chains", "Completed chains"], rows)


def _labelled(folder: Path, chains: Sequence[_Chain]) -> Iterator[Part]:
    rows = []
    for labeller, labels in sorted(read_labels(folder).items()):
        for completed in (False, True):
            own = [c.handoffs for c in chains if c.handoffs and c.completed == completed]
            whole = [
                {label for key in keys for label in labels[key] or ()}
                for keys in own
                if all(labels.get(key) for key in keys)
            ]
            counts = [sum(label in seen for seen in whole) for label in ("conditioned", "dropped")]
            outcome = "completed" if completed else "failed"
            rows.append([labeller, outcome, len(whole), *counts, len(own) - len(whole)])
    if rows:
        yield Heading("Free-text handoffs, model-labelled", 3)
        headers = ["Labeller", "Chains", "Labelled", "Added a condition", "Dropped a matter"]
        yield Table([*headers, "Not labelled"], rows)
        yield (
            "The model saw each handoff alone, in shuffled order and without its outcome. Its "
            "labels are unchecked and are part of no score. A chain is not labelled if any of "
            "its handoffs lacks a readable label."
        )
