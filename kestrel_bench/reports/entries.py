"""What a report keeps of a `Record`: no transcript, so that 100,000 of them fit in memory."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from sys import intern
from typing import TypeVar

from kestrel_bench.core.records import Record

CODING = "coding"  # the round that is marked in hidden tests

_Item = TypeVar("_Item")
_Name = TypeVar("_Name")


@dataclass(frozen=True, slots=True)
class Entry:
    """A count is None where the server gave none; `score` is None for an error."""

    condition: str
    pattern: str
    round: str
    task: str
    seed: int
    cluster: str
    kind: str
    ending: str
    score: float | None
    answer: str | None  # as shown, so perhaps shortened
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

    @property
    def correct(self) -> bool:
        return self.score == 1

    @property
    def tokens(self) -> int | None:
        if self.prompt_tokens is None or self.completion_tokens is None:
            return None
        return self.prompt_tokens + self.completion_tokens


def entry_of(record: Record) -> Entry:
    return Entry(
        condition=intern(record.condition),
        pattern=intern(record.pattern),
        round=intern(record.round),
        task=intern(record.task),
        seed=record.seed,
        cluster=intern(record.cluster),
        kind=intern(record.kind),
        ending=intern(record.ending),
        score=None if record.score is None else float(record.score),
        answer=_shown(record.answer, 80),
        expected=_shown(record.expected, 80),
        passed=record.passed,
        writer=_shown(record.measures.get("writer"), 80),
        cause=_shown(record.cause, 80),
        explanation=_shown(record.explanation, 600),
        cut_offs=record.cut_offs,
        calls=len(record.calls),
        prompt_tokens=record.prompt_tokens,
        completion_tokens=record.completion_tokens,
        cached_tokens=record.cached_tokens,
        seconds=record.seconds,
    )


def grouped(items: Iterable[_Item], by: Callable[[_Item], _Name]) -> dict[_Name, list[_Item]]:
    groups: dict[_Name, list[_Item]] = {}
    for item in items:
        groups.setdefault(by(item), []).append(item)
    return groups


def natural(name: str) -> tuple[str, str]:
    """A sort key that puts size=500 before size=2000."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name), name


def _shown(value: object, limit: int) -> str | None:
    if value is None:
        return None
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    if isinstance(value, float):
        text = text.removesuffix(".0")
    return intern(text if len(text) <= limit else text[: limit - 3] + "...")
