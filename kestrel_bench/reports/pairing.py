"""Each episode of one run beside the episode of another that was asked the same."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from sys import intern
from typing import NamedTuple

from kestrel_bench.core.log import Log
from kestrel_bench.core.records import Key, Record
from kestrel_bench.reports.entries import CODING, Entry, grouped
from kestrel_bench.reports.rows import Differences, differences, tasks_in
from kestrel_bench.reports.summary import Summary, summarise
from kestrel_bench.reports.verdict import smoke_conditions

Cell = tuple[str, str, str]  # condition, round and pattern


class Asked(NamedTuple):
    turns: str | None  # None in a record that is older than that field
    opening: str  # the first turn, as far as the first request shows it


@dataclass(frozen=True)
class Run:
    folder: Path
    summary: Summary
    asked: Mapping[Key, Asked]  # of each scored episode


class Pair(NamedTuple):
    before: Entry
    after: Entry
    question: str


def load(folder: Path) -> Run:
    return Run(folder, summarise(folder), {r.key: _asked(r) for r in Log(folder).scored()})


def _asked(record: Record) -> Asked:
    messages = record.calls[0].request["messages"] if record.calls else []
    first = next((str(m["content"]) for m in messages if m.get("role") == "user"), "")
    opening = first.rpartition("\n\n")[0]  # the last paragraph is the prompt's own
    turns = intern("\n\n".join(record.turns)) if record.turns else None
    return Asked(turns, intern(opening))


def paired(before: Run, after: Run) -> list[Pair]:
    """The scored episodes of one pattern, condition and seed that were asked the same words."""
    logged = all(asked.turns is not None for run in (before, after) for asked in run.asked.values())
    headers = before.summary.run, after.summary.run
    same_tasks = all(headers[0][part] == headers[1][part] for part in ("experiment", "suite"))

    def shelved(run: Run) -> dict[tuple[Key, str], list[Entry]]:
        shelves: dict[tuple[Key, str], list[Entry]] = {}
        for entry in run.summary.entries:
            if asked := run.asked.get(key := _key(entry)):
                words = asked.turns if logged else "" if same_tasks else asked.opening
                if words or same_tasks:  # with no words, only the id says what a task is
                    name = key._replace(task="") if words else key
                    shelves.setdefault((name, " ".join((words or "").split())), []).append(entry)
        return shelves

    theirs = shelved(after)
    return [
        Pair(one, other, (asked := after.asked[_key(other)]).turns or asked.opening)
        for name, own in shelved(before).items()
        for one, other in _matched(own, theirs.get(name, []))
    ]


def _matched(own: Sequence[Entry], theirs: Sequence[Entry]) -> Iterator[tuple[Entry, Entry]]:
    """Of tasks in the same words, each takes its own id first, and none is used twice."""
    left = {entry.task: entry for entry in theirs}
    renamed = [entry for entry in own if entry.task not in left]
    yield from ((entry, left.pop(entry.task)) for entry in own if entry.task in left)
    yield from zip(renamed, left.values(), strict=False)


def samples_of(before: Run, after: Run, pairs: Sequence[Pair]) -> dict[Cell, Differences]:
    """BEFORE's scores less AFTER's, wherever there are enough to test."""
    smoke = smoke_conditions(before.summary.entries) | smoke_conditions(after.summary.entries)
    testable = (p for p in pairs if p.before.round != CODING and p.before.condition not in smoke)
    cells = grouped(testable, lambda p: (p.before.condition, p.before.round, p.before.pattern))
    samples = {
        cell: differences(
            (pair.before for pair in own),
            (pair.after._replace(task=pair.before.task) for pair in own),
        )
        for cell, own in cells.items()
    }
    return {cell: sample for cell, sample in samples.items() if tasks_in(sample) > 1}


def _key(entry: Entry) -> Key:
    return Key(entry.condition, entry.pattern, entry.round, entry.task, entry.seed)
