"""The `show` command, which prints an episode's transcript in the terminal."""

from collections.abc import Iterator
from pathlib import Path

from kestrel_bench.core.errors import UsageError
from kestrel_bench.core.log import Log
from kestrel_bench.core.model import Json
from kestrel_bench.core.records import Record
from kestrel_bench.core.text import block, count, plain
from kestrel_bench.reports.entries import natural
from kestrel_bench.reports.transcript import Step, explanation_of, facts_of, outcome_of, steps_of

_MOST_LISTED = 30


def show(
    folder: Path, pattern: str, task: str, *, seed: int | None = None, condition: str | None = None
) -> str:
    """The transcript of each episode of the pattern on the task, or of one seed or condition."""
    given = {"pattern": pattern, "task": task, "condition": condition, "seed": seed}
    wanted = {field: value for field, value in given.items() if value is not None}
    known: dict[str, set[str]] = {field: set() for field in wanted}
    found = []
    for record in Log(folder):
        for field, value in wanted.items():
            known[field].add(str(getattr(record, field)))
            if getattr(record, field) != value:
                break
        else:
            found.append(record)
    if not found:
        raise UsageError(plain(_missing(folder, wanted, known)))
    found.sort(key=lambda r: (natural(r.condition), natural(r.round), natural(str(r.seed))))
    return "\n\n\n".join("\n".join(_episode(record)) for record in found)


def _missing(folder: Path, wanted: Json, known: dict[str, set[str]]) -> str:
    """An error message that names the first field with no match, and the values that it has."""
    if not (reached := [field for field in wanted if known[field]]):
        return f"{folder} has no episodes yet"
    *matched, field = reached
    among = " for " + ", ".join(str(wanted[each]) for each in matched) if matched else ""
    names = [name or "''" for name in sorted(known[field], key=natural)]
    more = f" and {len(names) - _MOST_LISTED:,} more" if len(names) > _MOST_LISTED else ""
    return (
        f"{folder} has no {field} {wanted[field]!r}{among}; "
        f"choose from: {', '.join(names[:_MOST_LISTED])}{more}"
    )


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
