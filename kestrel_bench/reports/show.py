"""The `show` command, which prints an episode's transcript in the terminal."""

from collections.abc import Iterator
from pathlib import Path

from kestrel_bench.core.errors import UsageError
from kestrel_bench.core.log import Log
from kestrel_bench.core.records import Record
from kestrel_bench.core.text import block, count, listed, plain
from kestrel_bench.reports.entries import natural
from kestrel_bench.reports.transcript import Step, explanation_of, facts_of, outcome_of, steps_of


def show(
    folder: Path, pattern: str, task: str, *, seed: int | None = None, condition: str | None = None
) -> str:
    """The transcript of each episode of the pattern on the task, or of one seed or condition."""
    log = Log(folder)
    if not (keys := [record.key for record in log]):
        raise UsageError(plain(f"{folder} has no episodes yet"))
    wanted = {"pattern": pattern, "task": task, "condition": condition, "seed": seed}
    matched: list[str] = []
    for field, value in wanted.items():
        if value is None:
            continue
        known = sorted({str(getattr(key, field)) or "''" for key in keys}, key=natural)
        if not (keys := [key for key in keys if getattr(key, field) == value]):
            among = f" for {', '.join(matched)}" if matched else ""
            missing = f"{folder} has no {field} {value!r}{among}"
            raise UsageError(plain(f"{missing}; choose from: {listed(known, 'or', most=30)}"))
        matched.append(str(value))
    keys.sort(key=lambda key: (natural(key.condition), natural(key.round), key.seed))
    return "\n\n\n".join("\n".join(_episode(record)) for record in log.standing(keys))


def _episode(record: Record) -> Iterator[str]:
    where = [record.round, record.condition, f"seed {record.seed}"]
    title = f"{record.pattern} on {record.task} ({', '.join(filter(None, where))})"
    outcome = plain(": ".join(filter(None, [outcome_of(record), explanation_of(record)])))
    yield f"==== {plain(title)}"
    yield from (plain(f"{name}: {value}") for name, value in facts_of(record, record.measures))
    for index, step in enumerate(steps_of(record)):
        yield from _call(index + 1, step, index == record.failed_call)
    # Last, because that is what a terminal still shows after a long transcript.
    failed = record.failed_call
    yield f"\nOutcome{f' (see call {failed + 1})' if isinstance(failed, int) else ''}: {outcome}"


def _call(number: int, step: Step, failed: bool) -> Iterator[str]:
    yield f"\n---- Call {number}: {plain(step.agent)}{'  <-- went wrong here' if failed else ''}"
    yield f"Documents in view: {plain(', '.join(step.docs)) or 'none'}"
    yield f"Tokens: {step.cost}"
    if step.earlier:
        yield f"After {count(step.earlier, 'earlier message')}"
    elif step.tools:
        yield f"Tools: {plain(', '.join(step.tools))}"
    for label, text in [*step.new, *step.reply]:
        yield f"[{plain(label)}]"
        # With the margin, a reply can't be mistaken for one of our own lines.
        yield from (f"  | {line}".rstrip() for line in block(text).split("\n") if text)
    if step.ending != "answered":
        yield f"Ended: {plain(step.ending)}"
