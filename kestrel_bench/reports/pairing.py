"""Match each episode of one run with the episode of another run that was asked the same."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from kestrel_bench.core.text import count, wrapped
from kestrel_bench.reports.entries import Entry, grouped, value_text
from kestrel_bench.reports.summary import Summary


class Pair(NamedTuple):
    before: Entry
    after: Entry

    @property
    def is_scored(self) -> bool:
        return self.before.score is not None and self.after.score is not None

    @property
    def is_loss(self) -> bool:
        return (self.after.score or 0) < (self.before.score or 0)


def paired(before: Summary, after: Summary) -> list[Pair]:
    """Return the episodes that share a pattern, condition, seed and question, scored or not."""
    has_turns = all(e.turns for e in (*before.entries, *after.entries) if e.score is not None)
    same_tasks = all(before.run[part] == after.run[part] for part in ("experiment", "suite"))

    def question(entry: Entry) -> object:
        """Its words. Where a log lacks them, its id serves if both runs had the same tasks."""
        if same_tasks and not (has_turns and entry.turns):
            return entry.task
        return tuple(" ".join(entry.turns).split())

    ours, theirs = (
        grouped(filter(question, run.entries), lambda e: (e.group, e.seed, question(e)))
        for run in (before, after)
    )
    return [pair for key, own in ours.items() for pair in _matched(own, theirs.get(key, []))]


def _matched(own: Sequence[Entry], theirs: Sequence[Entry]) -> Iterator[Pair]:
    """Pair tasks that have the same words: by id where possible, and never one twice."""
    left = {entry.task: entry for entry in theirs}
    renamed = [entry for entry in own if entry.task not in left]
    yield from (Pair(entry, left.pop(entry.task)) for entry in own if entry.task in left)
    yield from map(Pair, renamed, left.values())


def flipped(pairs: Iterable[Pair]) -> list[Pair]:
    """Return the pairs whose scores differ, the losses first."""
    flips = (pair for pair in pairs if pair.is_scored and pair.before.score != pair.after.score)
    return sorted(flips, key=lambda pair: not pair.is_loss)


def describe_changes(pairs: Sequence[Pair]) -> str:
    """For a terminal: how many episodes got worse and how many better, and then each of them."""
    flips = flipped(pairs)
    compared, losses = sum(p.is_scored for p in pairs), sum(pair.is_loss for pair in flips)
    tally = f"{losses:,} got worse and {len(flips) - losses:,} better"
    paragraphs = [f"Of {count(compared, 'paired episode')}, {tally}."]
    for pair in flips:
        before, after = pair
        place = " ".join(filter(None, (after.condition, after.pattern, after.task)))
        cause = f" ({after.cause})" if after.cause else ""
        change = f"{place}, seed {after.seed}: {before.score:.2g} to {after.score:.2g}{cause}."
        asked = value_text(" ".join(" ".join(after.turns).split()), 300)
        paragraphs.append(wrapped(f"{change} {asked}", "Worse:  " if pair.is_loss else "Better: "))
    return "\n".join(paragraphs)
