"""Match each episode of one run with the episode of another run that was asked the same."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from sys import intern
from typing import NamedTuple

from kestrel_bench.core.log import Log
from kestrel_bench.core.records import Key, Record
from kestrel_bench.core.text import as_text, wrapped
from kestrel_bench.reports.entries import Entry, value_text
from kestrel_bench.reports.summary import Summary, summarise


class Details(NamedTuple):
    """What pairing needs of an episode, beyond its `Entry`."""

    turns: str | None  # None in a record that is older than that field
    opening: str  # the first turn, as far as the first request shows it
    crashed: bool  # the pattern's own code raised an exception
    open_answer: str | None  # the whole answer, while its mark is open


@dataclass(frozen=True)
class Run:
    folder: Path
    summary: Summary
    details: Mapping[Key, Details]

    def about(self, entry: Entry) -> Details:
        """Return the details of one of this run's episodes."""
        key = Key(entry.condition, entry.pattern, entry.round, entry.task, entry.seed)
        return self.details[key]


class Pair(NamedTuple):
    before: Entry
    after: Entry
    question: str

    @property
    def is_scored(self) -> bool:
        return self.before.score is not None and self.after.score is not None

    @property
    def is_loss(self) -> bool:
        return (self.after.score or 0) < (self.before.score or 0)


def load(folder: Path) -> Run:
    """Read the run in a folder."""
    details = {record.key: _details(record) for record in Log(folder) if not record.stale}
    return Run(folder, summarise(folder), details)


def _details(record: Record) -> Details:
    messages = record.calls[0].request["messages"] if record.calls else []
    first = next((str(m["content"]) for m in messages if m.get("role") == "user"), "")
    return Details(
        turns=intern("\n\n".join(record.turns)) if record.turns else None,
        opening=intern(first.rpartition("\n\n")[0]),  # the last paragraph is the prompt's own
        crashed=record.error_by == "pattern",
        open_answer=as_text(record.answer) if record.unsure else None,
    )


def paired(before: Run, after: Run) -> list[Pair]:
    """Return the episodes that share a pattern, condition, seed and question, scored or not."""
    has_turns = all(
        run.about(entry).turns is not None
        for run in (before, after)
        for entry in run.summary.entries
        if entry.score is not None
    )
    headers = before.summary.run, after.summary.run
    same_tasks = all(headers[0][part] == headers[1][part] for part in ("experiment", "suite"))

    def by_question(run: Run) -> dict[tuple[object, ...], list[Entry]]:
        groups: dict[tuple[object, ...], list[Entry]] = {}
        for entry in run.summary.entries:
            details = run.about(entry)
            words = details.turns if has_turns else "" if same_tasks else details.opening
            if words or same_tasks:  # with no words, only the id says what a task is
                question = tuple(words.split()) if words else entry.task
                place = (entry.condition, entry.pattern, entry.round, entry.seed, question)
                groups.setdefault(place, []).append(entry)
        return groups

    theirs = by_question(after)
    return [
        Pair(one, other, after.about(other).turns or after.about(other).opening)
        for place, own in by_question(before).items()
        for one, other in _matched(own, theirs.get(place, []))
    ]


def _matched(own: Sequence[Entry], theirs: Sequence[Entry]) -> Iterator[tuple[Entry, Entry]]:
    """Pair tasks that have the same words: by id where possible, and never one twice."""
    left = {entry.task: entry for entry in theirs}
    renamed = [entry for entry in own if entry.task not in left]
    yield from ((entry, left.pop(entry.task)) for entry in own if entry.task in left)
    yield from zip(renamed, left.values(), strict=False)


def flipped(pairs: Iterable[Pair]) -> list[Pair]:
    """Return the pairs whose scores differ, the losses first."""
    flips = (pair for pair in pairs if pair.is_scored and pair.before.score != pair.after.score)
    return sorted(flips, key=lambda pair: not pair.is_loss)


def describe_flip(pair: Pair) -> str:
    """Return a paragraph for a terminal that says which episode changed, and how."""
    before, after, question = pair
    place = " ".join(filter(None, (after.condition, after.pattern, after.task)))
    cause = f" ({after.cause})" if after.cause else ""
    change = f"{place}, seed {after.seed}: {before.score:.2g} to {after.score:.2g}{cause}."
    label = "Worse:  " if pair.is_loss else "Better: "
    return wrapped(f"{change} {value_text(' '.join(question.split()), 300)}", label)
