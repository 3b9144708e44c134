"""What the studies share: reading a reply, retrying after a check, and building report tables.

An arm is one of the patterns that a study compares. A guard is code that checks an agent's reply.
"""

import json
import re
from argparse import ArgumentParser
from collections.abc import Callable, Iterable, Mapping, Sized
from decimal import Decimal
from functools import partial
from typing import Any, TypeVar

from bench import Message, user
from kestrel_bench import Episode, Record
from kestrel_bench.cli.flags import SEED
from kestrel_bench.core.text import count, listed
from kestrel_bench.reports.parts import Records, table
from kestrel_bench.reports.tables import Table

T = TypeVar("T")

_OPENING = re.compile(r"[\[{]")
_NUMBER = re.compile(r"(-?)\$?\s?(-?)(\d{1,3}(?:,\d{3})+|\d+)(\.\d{1,9})?(?: [A-Za-z]+)?", re.ASCII)
_DEEPEST = 20
_LARGEST = 10**15  # beyond it a float can't hold whole numbers exactly


def add_task_seed(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--task-seed", type=SEED, default=1, metavar="N", help="picks the tasks; default 1"
    )


def read_json(text: str) -> object | None:
    """The last JSON object or array in a reply, whatever text or code fences surround it.

    A value that holds an object is preferred to one that doesn't, such as a footnote's "[1]".
    Broken JSON is not repaired. The result is always safe to log and to send on.
    """
    found: list[tuple[bool, object]] = []
    while opening := _OPENING.search(text):
        text = text[opening.start() :]  # or each error would count the lines before it again
        try:
            value, end = json.JSONDecoder().raw_decode(text)
            if _is_loggable(value):
                found.append(("{" in text[:end], value))
        except json.JSONDecodeError as error:
            # Skip to the error, so that a valid piece of a broken value isn't read as the whole.
            end = max(error.pos, 1)
        except (ValueError, RecursionError):  # thousands of digits, or of brackets
            return None
        text = text[end:]
    return max(reversed(found), key=lambda pair: pair[0])[1] if found else None


def _is_loggable(value: object, depth: int = 0) -> bool:
    """Whether JSON data is safe to log: not too deep, with no huge number or invalid text."""
    if isinstance(value, dict):
        return _is_loggable([*value, *value.values()], depth)
    if isinstance(value, list):
        return depth < _DEEPEST and all(_is_loggable(item, depth + 1) for item in value)
    if isinstance(value, str):
        return not re.search("[\ud800-\udfff]", value)
    return value is None or (isinstance(value, int | float) and abs(value) < _LARGEST)


def read_number(value: object) -> Decimal | None:
    """A number from a JSON field: 1240.5, "1240.50", "$1,240.50" or "6 weeks"."""
    if isinstance(value, int | float) and not isinstance(value, bool):
        return Decimal(str(value)) if abs(value) < _LARGEST else None
    found = _NUMBER.fullmatch(value.strip()) if isinstance(value, str) else None
    if not found or (found[1] and found[2]):
        return None
    return read_number(float("".join(found.groups("")).replace(",", "")))


def renew_budget(episode: Episode) -> None:
    """Give the next stage the full number of calls, whatever the earlier stages used."""
    episode.allow(episode.task.max_calls)


def tokens_written(episode: Episode, agents: Iterable[str]) -> int | None:
    """The completion tokens of these agents, or None if the server left any uncounted."""
    names = set(agents)
    counts = [call.usage.completion_tokens for call in episode.calls if call.agent in names]
    return None if None in counts else sum(filter(None, counts))


def guarded(
    history: list[Message],
    attempt: Callable[[], T],
    guard: Callable[[T], str | None],
    rejection: str,
    may_retry: Callable[[int], object] = lambda retries: retries < 1,
) -> tuple[T, str | None, int]:
    """Call `attempt`. While the guard finds a fault, send the agent `rejection` and try again.

    Returns the last attempt, its fault if it still has one, and the number of retries.
    """
    retries = 0
    while (fault := guard(result := attempt())) and may_retry(retries):
        history.append(user(rejection.format(fault=fault)))
        retries += 1
    return result, fault, retries


def described(patterns: Mapping[str, T], doc: str | None) -> dict[str, Any]:
    """The patterns, each given its line from the table in `doc` as its docstring."""
    lines = dict(re.findall(r"^ *(\w+)  +(.+)$", doc or "", re.MULTILINE))
    wrapped: dict[str, Any] = dict(patterns)
    for name in lines.keys() & patterns.keys():
        wrapped[name] = partial(wrapped[name])
        wrapped[name].__doc__ = f"{lines[name][0].upper()}{lines[name][1:]}."
    return wrapped


# ---- For a study's report ----------------------------------------------------------------------


def per_arm(arms: Mapping[str, T], cells: Callable[[T], Mapping[str, object]]) -> Table:
    """A table with a row for each arm, filled by `cells`."""
    return table({"Arm": arm, **cells(runs)} for arm, runs in arms.items())


def finding(what: str, shares: Mapping[str, float | None], arms: Mapping[str, Sized]) -> str:
    """A sentence that names the arms with the highest and the lowest share."""
    known = {arm: share for arm, share in shares.items() if share is not None}
    if not known:
        return ""
    ends = [
        f"{end:.0%} for {listed((arm for arm in known if known[arm] == end), most=4)}"
        for end in sorted({max(known.values()), min(known.values())}, reverse=True)
    ]
    runs = min(len(arms[arm]) for arm in known)
    doubt = "too few to rank them" if runs < 3 else "and only a significant gap ranks them"
    basis = f"That is from {count(runs, 'episode')} a pattern, {doubt}."
    return f"{what}: {', down to '.join(ends)}. {basis}"


def by_arm(records: Records, keep: Callable[[Record], Any]) -> dict[str, dict[str, list[Any]]]:
    """Group episodes by condition and arm. Only what `keep` returns is held, to save memory."""
    found: dict[str, dict[str, list[Any]]] = {}
    for record in records:
        arms = found.setdefault(record.condition, {})
        arms.setdefault(record.pattern, []).append(keep(record))
    return found


def mean(values: Iterable[float | None]) -> float | None:
    """The mean, or None if there is no value or if any is unknown."""
    given = list(values)
    return sum(filter(None, given)) / len(given) if given and None not in given else None


def formatted(value: float | None, form: str = ".0%") -> str | None:
    return None if value is None else format(value, form)


def average(values: Iterable[float | None], form: str = ".0%") -> str | None:
    """The mean as text for a table's cell: a whole percentage, unless `form` says otherwise."""
    return formatted(mean(values), form)
