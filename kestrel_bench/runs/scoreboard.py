"""The line that each finished episode gets, with the running score of every pattern."""

from collections import Counter
from collections.abc import Iterable

from kestrel_bench.core.progress import say
from kestrel_bench.core.records import Record, missing_models
from kestrel_bench.core.text import count


class Scoreboard:
    def __init__(self, earlier: Iterable[Record], thinking: bool) -> None:
        """`earlier` are the episodes that needed no call. `thinking` is the user's flag."""
        self._right: Counter[str] = Counter()
        self._scored: Counter[str] = Counter()
        self._unsure: Counter[str] = Counter()
        self._thinking = thinking
        self._warned: set[str] = set()
        for record in earlier:
            self._count(record)

    def show(self, record: Record) -> None:
        self._count(record)
        name = " ".join(filter(None, [record.pattern, record.condition, record.task]))
        took = f"{count(len(record.calls), 'call')}, {record.seconds:.0f} s"
        scores = ", ".join(map(self._score, self._scored))
        say(f"{name}: {_result(record)} ({took})." + (f" So far: {scores}" if scores else ""))
        for warning in sorted(_warnings(record, self._thinking) - self._warned):
            self._warned.add(warning)
            say(warning)

    def _score(self, pattern: str) -> str:
        unsure = f" ({self._unsure[pattern]} unsure)" if self._unsure[pattern] else ""
        return f"{pattern} {self._right[pattern]}/{self._scored[pattern]}{unsure}"

    def _count(self, record: Record) -> None:
        if record.score is not None:
            self._scored[record.pattern] += 1
            self._right[record.pattern] += record.score == 1
            self._unsure[record.pattern] += record.unsure


def _result(record: Record) -> str:
    if record.score is None:
        return "set aside, unfinished" if record.unfinished else "error"
    if record.passed is not None:
        return f"passed {record.passed} of {record.expected}"
    if record.unsure:
        return "unsure"
    if record.score in (0, 1):
        return "right" if record.score else "wrong"
    return f"scored {record.score:.0%}"


def _warnings(record: Record, thinking: bool) -> set[str]:
    warnings = {f"warning: {sentence}" for sentence in missing_models(record)}
    if record.ending == "error":
        warnings.add(f"error: {record.explanation}")
    if not thinking and any(call.thinking for call in record.calls):
        warnings.add(
            "warning: thinking is on. Reasoning is never graded but uses up the reply limit; "
            "`check` names the fix for this server."
        )
    if any(call.ending == "bad_output" for call in record.calls):
        warnings.add(
            "warning: a tool call could not be parsed (bad_output). If `show` has it well formed, "
            "check the server's tool parser."
        )
    return warnings
