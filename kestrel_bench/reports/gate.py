"""The gate for CI: did a change make things worse? docs/gate.md has the rules.

A gate is about the questions that the team has, so every question counts by itself, whatever its
template. Only the episodes of one question, across seeds and patterns, are tested as a group.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from kestrel_bench.core.errors import UsageError
from kestrel_bench.core.model import Json
from kestrel_bench.core.text import count, listed, p_value, plain, wrapped
from kestrel_bench.reports import stats
from kestrel_bench.reports.entries import CODING, Entry, Group, grouped
from kestrel_bench.reports.pairing import Pair, describe_changes, flipped, paired
from kestrel_bench.reports.summary import Summary, summarise
from kestrel_bench.reports.tables import Table

PASSED, FAILED, UNCHECKED = 0, 1, 2  # exit codes
_HEADLINES = {PASSED: "Passed", FAILED: "Failed", UNCHECKED: "Could not check"}
_MOST_MISSING = 1 / 10  # of a pattern's episodes in a round
_CODING_DROP = 10  # points
_FEWEST_QUESTIONS = 6  # with five, even a loss on every one is not significant
POOLED = Group("", "questions", "all patterns together")


class Scores(NamedTuple):
    """One episode's score in each run. `before` is None where only AFTER scored it."""

    group: Group
    task: str
    before: float | None
    after: float
    open_before: str | None = None  # the answer, if its mark is open: a score of 0 may become 1
    open_after: str | None = None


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
    open_marks = sum((s.open_before is not None) + (s.open_after is not None) for s in scores)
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
    for group, task, before, after, open_before, open_after in scores:
        if open_after is not None:
            after = float(for_after)
        if open_before is not None:  # two open marks on one answer will be settled alike
            before = after if open_after and open_after == open_before else float(not for_after)
        settled.append(Scores(group, task, before, after))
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
    before, after = map(summarise, folders)
    pairs = paired(before, after)
    scores, gaps = list(_scores(after, pairs)), list(_gaps(before, after, pairs))
    code, reasons = decide(scores, limits, list(_new_crashes(after, pairs)), gaps)
    verdict, changes = f"{_HEADLINES[code]}: {' '.join(reasons)}", changes_in(scores)
    notes = gaps * (code == FAILED)
    notes += [f"BEFORE: {note}" for note in before.notes]
    notes += [f"AFTER: {note}" for note in after.notes]
    if as_json:
        content = {
            "before": before.folder.name,
            "after": after.folder.name,
            "paired": sum(pair.is_scored for pair in pairs),
            "regression": code == FAILED,
            "exit_code": code,
            "verdict": verdict,
            "comparisons": [_change_as_json(*item) for item in changes.items()],
            "flipped": list(map(_flip_as_json, flipped(pairs))),
            "notes": notes,
        }
        return json.dumps(content, indent=1, allow_nan=False), code
    parts = [
        plain(verdict),
        wrapped(f"BEFORE is {before.folder.name}, and AFTER is {after.folder.name}."),
        Table(_change_as_line(*item) for item in changes.items()).for_terminal(),
        describe_changes(pairs),
        "\n".join(wrapped(note, "Note: ") for note in notes),
    ]
    return "\n\n".join(filter(None, parts)), code


def _scores(after: Summary, pairs: Sequence[Pair]) -> Iterator[Scores]:
    earlier = {new: (old.score, old.open_answer) for old, new in pairs}
    for new in after.entries:
        if new.score is not None:
            score, open_answer = earlier.get(new, (None, None))
            yield Scores(new.group, new.task, score, new.score, open_answer, new.open_answer)


def _new_crashes(after: Summary, pairs: Sequence[Pair]) -> Iterator[str]:
    known = {pair.after for pair in pairs if pair.before.crashed}
    new = (entry for entry in after.entries if entry.crashed and entry not in known)
    for group, own in grouped(new, lambda entry: entry.group).items():
        yield f"{group} newly crashes in {count(len(own), 'episode')}, with {own[0].explanation}."


def _gaps(before: Summary, after: Summary, pairs: Sequence[Pair]) -> Iterator[str]:
    """Name each group of which over a tenth could not be compared, and say why."""
    fates: defaultdict[Group, Counter[str]] = defaultdict(Counter)  # "" is for those compared
    for old, new in pairs:
        if new.score is None:
            fates[new.group][f"{_why_unscored(new)} in AFTER"] += 1
        elif old.score is None and not old.crashed:  # a mended crash is no loss
            fates[new.group][f"{_why_unscored(old)} in BEFORE"] += 1
        else:
            fates[new.group][""] += 1
    matched = Counter(pair.after.group for pair in pairs)
    for run, other in ((before, "AFTER"), (after, "BEFORE")):
        for group, number in (Counter(entry.group for entry in run.entries) - matched).items():
            fates[group][f"missing from {other}"] = number
    for group, number in (before.planned | after.planned).items():
        fates[group] += Counter({"played in neither run": max(number - fates[group].total(), 0)})
    for group, own in fates.items():
        if (lacking := own.total() - own[""]) and lacking / own.total() > _MOST_MISSING:
            why = listed(f"{number:,} {fate}" for fate, number in own.items() if fate)
            yield f"{group} lacks {lacking:,} of {count(own.total(), 'episode')}: {why}."


def _why_unscored(entry: Entry) -> str:
    if entry.unfinished:
        return "left unfinished by the budget"
    return "crashed" if entry.crashed else "ended in an error"


def _change_as_line(group: Group, change: Change) -> Json:
    return {
        "Pattern": group,
        "Tasks": len(change.changes),
        "Change in points": f"{change.points:+.1f}",
        "p (Holm)": None if change.p_holm is None else p_value(change.p_holm),
    }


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
        **pair.after.group._asdict(),
        "seed": pair.after.seed,
        "question": "\n\n".join(pair.after.turns),
        "before": {name: getattr(pair.before, name) for name in fields},
        "after": {name: getattr(pair.after, name) for name in fields},
    }
