"""A `Record` without its transcript, so that a report can hold 100,000 episodes in memory."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from sys import intern, maxsize
from typing import NamedTuple, TypeVar

from kestrel_bench.core.prices import Prices, money
from kestrel_bench.core.records import Key, Record
from kestrel_bench.core.text import as_text

CODING = "coding"  # the round that hidden tests score

_Item = TypeVar("_Item")
_Name = TypeVar("_Name")
_Episode = TypeVar("_Episode", bound="Entry | Key")


class Group(NamedTuple):
    """One pattern's episodes in one round."""

    condition: str
    round: str
    pattern: str

    def __str__(self) -> str:
        within = [self.condition, "" if self.round == "questions" else self.round]
        return self.pattern + (f" ({', '.join(filter(None, within))})" if any(within) else "")


class Entry(NamedTuple):
    """One episode. A count is None if the server gave none, and `score` if it wasn't scored."""

    condition: str
    pattern: str
    round: str
    task: str
    seed: int
    cluster: str
    problem: str  # the same for questions that differ only in wording; empty outside a shop
    kind: str
    topic: str
    ending: str
    score: float | None
    unfinished: bool
    crashed: bool  # the pattern's own code raised an exception
    unsure: bool
    marked_by: str
    lost_to: str | None
    drafted_by: str  # the model that wrote the question, if one did
    turns: tuple[str, ...]  # the question; the first release didn't log it
    answer: str | None  # as text, perhaps shortened
    open_answer: str | None  # the whole answer, while its mark is open
    expected: str | None
    passed: int | None
    writer: str | None
    cause: str | None
    explanation: str | None
    cut_offs: int
    calls: int
    tokens: int | None
    prompt_tokens: int | None
    completion_tokens: int | None
    cached_tokens: int | None
    seconds: float
    money: float | None  # dollars; None without prices

    @property
    def correct(self) -> bool:
        return self.score == 1

    @property
    def group(self) -> Group:
        return Group(self.condition, self.round, self.pattern)


ByPattern = Mapping[str, Sequence[Entry]]


def entry_of(record: Record, prices: Prices | None = None) -> Entry:
    """The record as an entry. Long texts are shortened, and other fields are copied."""
    own = {
        "crashed": record.error_by == "pattern",
        "turns": tuple(map(intern, record.turns)),
        "answer": answer_text(record.answer, 80),
        "open_answer": as_text(record.answer) if record.unsure else None,
        "expected": answer_text(record.expected, 80),
        "writer": value_text(record.measures.get("writer"), 80),
        "cause": value_text(record.cause, 80),
        "explanation": value_text(record.explanation, 600),
        "calls": len(record.calls),
        "money": money(record, prices) if prices else None,
    }
    values = (own[name] if name in own else getattr(record, name) for name in Entry._fields)
    return Entry._make(intern(value) if isinstance(value, str) else value for value in values)


def by_round(entries: Iterable[Entry]) -> dict[tuple[str, str], ByPattern]:
    """Each pattern's entries, for each condition and round."""
    rounds = grouped(entries, lambda entry: (entry.condition, entry.round))
    return {key: grouped(own, lambda entry: entry.pattern) for key, own in rounds.items()}


def count_tasks(entries: Iterable[Entry]) -> int:
    return len({entry.task for entry in entries})


def grouped(items: Iterable[_Item], by: Callable[[_Item], _Name]) -> dict[_Name, list[_Item]]:
    """The items in lists, by the key that `by` gives each, in order of first appearance."""
    groups: dict[_Name, list[_Item]] = {}
    for item in items:
        groups.setdefault(by(item), []).append(item)
    return groups


def in_order(entries: Iterable[_Episode], patterns: Sequence[str]) -> list[_Episode]:
    """Sorted, so that no figure and no table depends on the order of the log."""
    rank, first = cache(natural), {name: place for place, name in enumerate(patterns)}

    def key(entry: Entry | Key) -> tuple[object, ...]:
        round_ = entry.round == CODING, rank(entry.round)
        pattern = first.get(entry.pattern, len(patterns)), rank(entry.pattern)
        return rank(entry.condition), *round_, *pattern, rank(entry.task), entry.seed

    return sorted(entries, key=key)


def natural(name: str) -> tuple[str, str]:
    """A sort key that puts size=500 before size=2000."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name), name


def value_text(value: object, limit: int = maxsize) -> str | None:
    """The value as text, cut to `limit` characters. None stays None."""
    if value is None:
        return None
    text = as_text(value).removesuffix(".0" if isinstance(value, float) else "")
    return text if len(text) <= limit else text[: limit - 3] + "..."


def answer_text(value: object, limit: int = maxsize) -> str | None:
    """Like `value_text`, but a list of accepted answers is joined with semicolons."""
    if isinstance(value, list) and value and all(isinstance(each, str) for each in value):
        value = "; ".join(value)
    return value_text(value, limit)
