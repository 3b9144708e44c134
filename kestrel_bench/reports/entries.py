"""A `Record` without its transcript, so that a report can hold 100,000 episodes in memory."""

import re
from collections.abc import Callable, Iterable
from sys import intern, maxsize
from typing import NamedTuple, TypeVar

from kestrel_bench.core.prices import Prices, money
from kestrel_bench.core.records import Record
from kestrel_bench.core.text import as_text

CODING = "coding"  # the round that hidden tests score

_Item = TypeVar("_Item")
_Name = TypeVar("_Name")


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
    unsure: bool
    marked_by: str
    lost_to: str | None
    drafted: bool  # a model wrote the question
    answer: str | None  # as text, perhaps shortened
    expected: str | None
    passed: int | None
    writer: str | None
    cause: str | None
    explanation: str | None
    cut_offs: int
    calls: int
    prompt_tokens: int | None
    completion_tokens: int | None
    cached_tokens: int | None
    seconds: float
    money: float | None  # dollars; None without prices
    question: str | None  # its last turn, perhaps shortened; None if the log lacks it

    @property
    def correct(self) -> bool:
        return self.score == 1

    @property
    def unfinished(self) -> bool:
        return self.ending == "unfinished"

    @property
    def tokens(self) -> int | None:
        if self.prompt_tokens is None or self.completion_tokens is None:
            return None
        return self.prompt_tokens + self.completion_tokens


def entry_of(record: Record, prices: Prices | None = None) -> Entry:
    """The record as an entry. Long texts are shortened, and other fields are copied."""
    values = vars(record) | {
        "answer": answer_text(record.answer, 80),
        "expected": answer_text(record.expected, 80),
        "question": value_text(" ".join(record.turns[-1].split()), 200) if record.turns else None,
        "writer": value_text(record.measures.get("writer"), 80),
        "cause": value_text(record.cause, 80),
        "explanation": value_text(record.explanation, 600),
        "drafted": bool(record.drafted_by),
        "calls": len(record.calls),
        "money": money(record, prices) if prices else None,
    }
    kept = (values[name] for name in Entry._fields)
    return Entry._make(intern(value) if isinstance(value, str) else value for value in kept)


def grouped(items: Iterable[_Item], by: Callable[[_Item], _Name]) -> dict[_Name, list[_Item]]:
    """The items in lists, by the key that `by` gives each, in order of first appearance."""
    groups: dict[_Name, list[_Item]] = {}
    for item in items:
        groups.setdefault(by(item), []).append(item)
    return groups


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
