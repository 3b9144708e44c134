"""The gate for CI: did a change make things worse? docs/gate.md has the rules.

A gate is about the questions that the team has, so every question counts by itself, whatever its
template. Only the episodes of one question, across seeds and patterns, are tested as a group.
"""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from kestrel_bench.core.errors import UsageError
from kestrel_bench.core.model import Json
from kestrel_bench.core.text import count, listed, p_value, plain, table, wrapped
from kestrel_bench.reports import stats
from kestrel_bench.reports.entries import CODING, Entry, grouped
from kestrel_bench.reports.pairing import Pair, Run, describe_flip, flipped, load, paired

PASSED, FAILED, UNCHECKED = 0, 1, 2  # exit codes
_HEADLINES = {PASSED: "Passed", FAILED: "Failed", UNCHECKED: "Could not check"}
_MOST_MISSING = 1 / 10  # of a pattern's episodes in a round
_CODING_DROP = 10  # points
_FEWEST_QUESTIONS = 6  # with five, even a loss on every one is not significant


class Group(NamedTuple):
    """One pattern's episodes in one round."""

    condition: str
    round: str
    pattern: str

    def __str__(self) -> str:
        within = [self.condition, "" if self.round == "questions" else self.round]
        return self.pattern + (f" ({', '.join(filter(None, within))})" if any(within) else "")


POOLED = Group("", "questions", "all patterns together")


class Scores(NamedTuple):
    """One episode's score in each run. `before` is None where only AFTER scored it."""

    group: Group
    task: str
    before: float | None
    after: float
    open_before: bool = False  # the mark is open, so the score is 0 and may become 1
    open_after: bool = False
    same_answer: bool = False  # two open marks on one answer will be settled alike


class Limits(NamedTuple):
    max_drop: float | None = None  # points
    min_score: float | None = None  # percent


@dataclass(frozen=True)
class Change:
    """How a group's score moved. The p-values are two-sided, and None for coding."""

    changes: stats.Clusters  # AFTER less BEFORE, with a list for each task
    p: float | None = None
    p_holm: float | None = None

    @property
    def points(self) -> float:
        return round(100 * fmean(change for task in self.changes for change in task), 9)

    @property
    def is_significant(self) -> bool:
        return self.p_holm is not None and self.p_holm <= stats.ALPHA


def decide(
    scores: Sequence[Scores], limits: Limits, crashes: Sequence[str] = (), gaps: Sequence[str] = ()
) -> tuple[int, list[str]]:
    """Return the exit code and its reasons. `crashes` and `gaps` are reasons already found."""
    open_marks = sum(each.open_before + each.open_after for each in scores)
    at_best = _settled(scores, for_after=True) if open_marks else scores
    changes = changes_in(at_best)
    if reasons := [*crashes, *_failures(at_best, changes, limits)]:
        return FAILED, reasons
    if gaps:
        return UNCHECKED, list(gaps)
    if not changes:
        return UNCHECKED, ["No episode was scored in both runs."]
    if open_marks and _fails(_settled(scores, for_after=False), limits):
        marks = count(open_marks, "open mark")
        return UNCHECKED, [f"{marks} could change the result. Run `review` on both runs."]
    if too_few := _too_few(at_best, changes, limits):
        return UNCHECKED, [f"{too_few} Add questions, or set --max-drop or --min-score."]
    return PASSED, [_what_held(changes, limits)]


def changes_in(scores: Iterable[Scores]) -> dict[Group, Change]:
    """Test each group, with Holm's correction, and then all the patterns together.

    Either test finds a loss by chance at most 2.5% of the time, so the two make at most 5%.
    """
    by_task: dict[Group, dict[object, list[float]]] = {}
    pooled: dict[object, list[float]] = {}
    for group, task, before, after, *_ in scores:
        if before is not None:
            by_task.setdefault(group, {}).setdefault(task, []).append(after - before)
            if group.round != CODING:
                pooled.setdefault((group.condition, group.round, task), []).append(after - before)
    changes = {group: Change(list(tasks.values())) for group, tasks in by_task.items()}
    ps = {group: stats.paired(c.changes) for group, c in changes.items() if group.round != CODING}
    for (group, p), p_holm in zip(ps.items(), stats.holm(list(ps.values())), strict=True):
        changes[group] = Change(changes[group].changes, p, p_holm)
    if len(ps) > 1:
        p = stats.paired(tasks := list(pooled.values()))
        changes[POOLED] = Change(tasks, p, p)
    return changes


def _failures(
    scores: Sequence[Scores], changes: Mapping[Group, Change], limits: Limits
) -> Iterator[str]:
    for group, change in changes.items():
        fell = f"The score of {group} fell by {-change.points:.1f} points"
        if change.points < 0 and change.is_significant:
            yield f"{fell}, which is statistically significant."
        elif limits.max_drop is not None and -change.points > limits.max_drop:
            yield f"{fell}, which is over --max-drop {limits.max_drop:g}."
        elif group.round == CODING and -change.points > _CODING_DROP:
            yield f"{fell}, which is over the {_CODING_DROP} that coding allows."
    if limits.min_score is not None:
        for group, own in grouped(scores, lambda each: each.group).items():
            if (percent := round(100 * fmean(each.after for each in own), 9)) < limits.min_score:
                yield f"{group} scored {percent:.1f}%, under --min-score {limits.min_score:g}."


def _fails(scores: Sequence[Scores], limits: Limits) -> bool:
    return any(_failures(scores, changes_in(scores), limits))


def _settled(scores: Iterable[Scores], for_after: bool) -> list[Scores]:
    """The scores if every open mark were settled in favour of AFTER, or else against it."""
    settled = []
    for each in scores:
        after = float(for_after) if each.open_after else each.after
        before = float(not for_after) if each.open_before else each.before
        settled.append(Scores(each.group, each.task, after if each.same_answer else before, after))
    return settled


def _too_few(scores: Sequence[Scores], changes: Mapping[Group, Change], limits: Limits) -> str:
    """Say so if no answers in AFTER could have failed the gate, since it has then shown nothing."""
    tested = {group: change for group, change in changes.items() if group.round != CODING}
    if limits == Limits():
        for pattern, groups in grouped(tested, lambda group: group.pattern).items():
            if (tasks := sum(len(tested[group].changes) for group in groups)) < _FEWEST_QUESTIONS:
                return f"{pattern} has {count(tasks, 'question')}, too few for a significant loss."
    if not tested or any(change.is_significant for change in tested.values()):  # a clear gain
        return ""
    all_wrong = [Scores(s.group, s.task, s.before, 0.0) for s in scores if s.group.round != CODING]
    if _fails(all_wrong, limits):
        return ""
    return "BEFORE has so few right answers that losing them all would not be significant."


def _what_held(changes: Mapping[Group, Change], limits: Limits) -> str:
    held = ["No pattern newly crashes"]
    if any(group.round != CODING for group in changes):
        held.append("no loss is statistically significant")
    if limits.max_drop is not None:
        held.append(f"no score fell by over {limits.max_drop:g} points")
    if any(group.round == CODING for group in changes):
        held.append(f"coding fell by at most {_CODING_DROP} points")
    if limits.min_score is not None:
        held.append(f"no score is under {limits.min_score:g}%")
    return f"{listed(held)}."


def gate(folders: Sequence[Path], limits: Limits, as_json: bool) -> tuple[str, int]:
    """Judge the second run against the first. Return what to print, and the exit code."""
    if len(folders) != 2 or folders[0].resolve() == folders[1].resolve():
        raise UsageError("the gate and --json take two different runs: BEFORE AFTER")
    before, after = map(load, folders)
    pairs = paired(before, after)
    scores = list(_scores(before, after, pairs))
    crashes, gaps = list(_new_crashes(before, after, pairs)), list(_gaps(before, after, pairs))
    code, reasons = decide(scores, limits, crashes, gaps)
    verdict = f"{_HEADLINES[code]}: {' '.join(reasons)}"
    notes = gaps * (code == FAILED)
    notes += [f"BEFORE: {note}" for note in before.summary.notes]
    notes += [f"AFTER: {note}" for note in after.summary.notes]
    changes, flips = changes_in(scores), flipped(pairs)
    compared = sum(pair.is_scored for pair in pairs)
    if as_json:
        content = {
            "before": before.folder.name,
            "after": after.folder.name,
            "paired": compared,
            "regression": code == FAILED,
            "exit_code": code,
            "verdict": verdict,
            "comparisons": [_change_as_json(*item) for item in changes.items()],
            "flipped": list(map(_flip_as_json, flips)),
            "notes": notes,
        }
        return json.dumps(content, indent=1, allow_nan=False), code
    losses = sum(pair.is_loss for pair in flips)
    tally = (
        f"BEFORE is {before.folder.name}, and AFTER is {after.folder.name}. Of "
        f"{count(compared, 'paired episode')}, {losses:,} got worse and {len(flips) - losses:,} "
        "better."
    )
    parts = [plain(verdict), wrapped(tally), _table(changes), "\n".join(map(describe_flip, flips))]
    parts.append("\n".join(wrapped(note, "Note: ") for note in notes))
    return "\n\n".join(filter(None, parts)), code


def _group(entry: Entry) -> Group:
    return Group(entry.condition, entry.round, entry.pattern)


def _scores(before: Run, after: Run, pairs: Sequence[Pair]) -> Iterator[Scores]:
    earlier = {pair.after: pair.before for pair in pairs if pair.is_scored}
    for entry in after.summary.entries:
        if entry.score is not None:
            old, answer = earlier.get(entry), after.about(entry).open_answer
            old_answer = before.about(old).open_answer if old else None
            yield Scores(
                _group(entry),
                entry.task,
                old.score if old else None,
                entry.score,
                open_before=old_answer is not None,
                open_after=answer is not None,
                same_answer=bool(answer) and answer == old_answer,
            )


def _new_crashes(before: Run, after: Run, pairs: Sequence[Pair]) -> Iterator[str]:
    known = {pair.after for pair in pairs if before.about(pair.before).crashed}
    new = (e for e in after.summary.entries if after.about(e).crashed and e not in known)
    for group, own in grouped(new, _group).items():
        yield f"{group} newly crashes in {count(len(own), 'episode')}, with {own[0].explanation}."


def _gaps(before: Run, after: Run, pairs: Sequence[Pair]) -> Iterator[str]:
    """Name each group of which over a tenth could not be compared, and say why."""
    checked: Counter[Group] = Counter()
    gaps: Counter[tuple[Group, str]] = Counter()
    for old, new, _ in pairs:
        if new.score is None:
            gaps[_group(new), f"{_why_unscored(after, new)} in AFTER"] += 1
        elif old.score is None and not before.about(old).crashed:  # a mended crash is no loss
            gaps[_group(old), f"{_why_unscored(before, old)} in BEFORE"] += 1
        else:
            checked[_group(new)] += 1
    matched = Counter(_group(pair.after) for pair in pairs)
    logged = matched.copy()
    for run, other in ((before, "AFTER"), (after, "BEFORE")):
        for group, number in (Counter(map(_group, run.summary.entries)) - matched).items():
            gaps[group, f"missing from {other}"] = number
            logged[group] += number
    for group, number in ((_planned(before) | _planned(after)) - logged).items():
        gaps[group, "played in neither run"] = number
    for group, keys in grouped(gaps, lambda key: key[0]).items():
        lacking = sum(gaps[key] for key in keys)
        if lacking / (total := lacking + checked[group]) > _MOST_MISSING:
            why = listed(f"{gaps[key]:,} {key[1]}" for key in keys)
            yield f"{group} lacks {lacking:,} of {count(total, 'episode')}: {why}."


def _planned(run: Run) -> Counter[Group]:
    rows = run.summary.run["planned"]
    return Counter({Group(r["condition"], r["round"], r["pattern"]): r["episodes"] for r in rows})


def _why_unscored(run: Run, entry: Entry) -> str:
    if entry.unfinished:
        return "left unfinished by the budget"
    return "crashed" if run.about(entry).crashed else "ended in an error"


def _table(changes: Mapping[Group, Change]) -> str:
    rows = [
        (group, len(c.changes), f"{c.points:+.1f}", None if c.p_holm is None else p_value(c.p_holm))
        for group, c in changes.items()
    ]
    headers = ("Pattern", "Tasks", "Change in points", "p (Holm)")
    return table(rows, headers, markdown=False) if rows else ""


def _change_as_json(group: Group, change: Change) -> Json:
    return {
        **group._asdict(),
        "tasks": len(change.changes),
        "p": change.p,
        "p_holm": change.p_holm,
        "established": change.is_significant,
        "difference": change.points / 100,
        "interval": stats.difference_interval(change.changes),
        "regression": change.is_significant and change.points < 0,
    }


def _flip_as_json(pair: Pair) -> Json:
    fields = ("task", "score", "answer", "expected", "cause")
    return {
        **_group(pair.after)._asdict(),
        "seed": pair.after.seed,
        "question": pair.question,
        "before": {name: getattr(pair.before, name) for name in fields},
        "after": {name: getattr(pair.after, name) for name in fields},
    }
