"""What the studies share: reading a reply, retrying after a guard, and summing up their arms."""

import json
import re
from argparse import ArgumentParser
from collections.abc import Callable, Iterable, Mapping, Sequence, Sized
from decimal import Decimal
from functools import partial
from typing import Any, TypeVar

from bench import Message, user
from kestrel_bench import Episode, Record
from kestrel_bench.cli.flags import SEED
from kestrel_bench.core.text import count, listed
from kestrel_bench.reports.parts import Records, table
from kestrel_bench.reports.tables import Table
from kestrel_bench.sandbox import Call, Result, run_calls

T = TypeVar("T")

_OPENING = re.compile(r"[\[{]")
_NUMBER = re.compile(r"(-?)\$?\s?(-?)(\d{1,3}(?:,\d{3})+|\d+)(\.\d{1,9})?(?: [A-Za-z]+)?", re.ASCII)
_DEEPEST = 20
_LARGEST = 10**15  # beyond it a float can't hold whole numbers exactly


def add_task_seed(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--task-seed", type=SEED, default=1, metavar="N", help="generates the tasks; default 1"
    )


class _Unnumbered(str):
    """A JSON error counts the lines before it, which is quadratic over many errors in one text."""

    def count(self, *_: object) -> int:
        return 0

    rfind = count


def read_json(text: str) -> object | None:
    """The last JSON object or array in a reply, whatever prose or fences stand around it.

    One with an object in it wins over one without, such as a footnote's "[1]". Nothing is
    repaired, and the result is always safe to log and to send on.
    """
    found: list[tuple[bool, object]] = []
    position, text = 0, _Unnumbered(text)
    while opening := _OPENING.search(text, position):
        try:
            value, position = json.JSONDecoder().raw_decode(text, opening.start())
        except json.JSONDecodeError as error:
            # Go on from the fault, so that the sound start of a broken value isn't taken for it.
            position = max(error.pos, opening.end())
            continue
        except (ValueError, RecursionError):  # thousands of digits, or of brackets
            return None
        if is_plain(value):
            found.append(("{" in text[opening.start() : position], value))
    return max(reversed(found), key=lambda pair: pair[0])[1] if found else None


def is_plain(value: object, depth: int = 0) -> bool:
    """Whether this is shallow JSON data, with ordinary numbers and text that can be encoded."""
    if isinstance(value, dict):
        return all(isinstance(key, str) for key in value) and is_plain(
            [*value, *value.values()], depth
        )
    if isinstance(value, list):
        return depth < _DEEPEST and all(is_plain(item, depth + 1) for item in value)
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
    """Give a stage a turn's full budget, so that no arm pays there for its earlier calls."""
    episode.allow(episode.task.max_calls)


def tokens_written(episode: Episode, agents: Iterable[str]) -> int | None:
    """None if the server left any of these agents' replies uncounted."""
    names = set(agents)
    counts = [call.usage.completion_tokens for call in episode.calls if call.agent in names]
    return None if None in counts else sum(filter(None, counts))


def sandboxed(episode: Episode, files: Mapping[str, str], calls: Sequence[Call]) -> list[Result]:
    return run_calls(files, calls, unsafe=episode.unsafe)


def guarded(
    history: list[Message],
    attempt: Callable[[], T],
    guard: Callable[[T], str | None],
    rejection: str,
    may_retry: Callable[[int], object] = lambda retries: retries < 1,
) -> tuple[T, str | None, int]:
    """Attempt, and while the guard finds a `{fault}`, tell the agent so and attempt again.

    Returns the last attempt, its fault if it still has one, and the number of retries.
    """
    retries = 0
    while (fault := guard(result := attempt())) and may_retry(retries):
        history.append(user(rejection.format(fault=fault)))
        retries += 1
    return result, fault, retries


def described(patterns: Mapping[str, T], doc: str | None) -> dict[str, Any]:
    """The patterns, each with its line from the table in a module's docstring as its own."""
    lines = dict(re.findall(r"^ *(\w+)  +(.+)$", doc or "", re.MULTILINE))
    wrapped: dict[str, Any] = dict(patterns)
    for name in lines.keys() & patterns.keys():
        wrapped[name] = partial(wrapped[name])
        wrapped[name].__doc__ = f"{lines[name][0].upper()}{lines[name][1:]}."
    return wrapped


# ---- For a study's report ----------------------------------------------------------------------


def per_arm(arms: Mapping[str, T], cells: Callable[[T], Mapping[str, object]]) -> Table:
    return table({"Arm": arm, **cells(runs)} for arm, runs in arms.items())


def finding(what: str, shares: Mapping[str, float | None], arms: Mapping[str, Sized]) -> str:
    """The arms with the highest and the lowest share, in a sentence."""
    known = {arm: share for arm, share in shares.items() if share is not None}
    if not known:
        return ""
    ends = [
        f"{end:.0%} for {listed((arm for arm in known if known[arm] == end), most=4)}"
        for end in sorted({max(known.values()), min(known.values())}, reverse=True)
    ]
    runs = min(len(arms[arm]) for arm in known)
    doubt = "too few to rank them" if runs < 3 else "with no test of significance"
    basis = f"That is from {count(runs, 'episode')} a pattern, {doubt}."
    return f"{what}: {', down to '.join(ends)}. {basis}"


def by_arm(
    records: Records, keep: Callable[[Record], Any] = lambda record: record.measures
) -> dict[str, dict[str, list[Any]]]:
    """What is kept of each episode, by condition and arm. Its calls are large, and let go."""
    found: dict[str, dict[str, list[Any]]] = {}
    for record in records:
        arms = found.setdefault(record.condition, {})
        arms.setdefault(record.pattern, []).append(keep(record))
    return found


def mean(values: Iterable[float | None]) -> float | None:
    """None if there is no value, or if any is unknown."""
    given = list(values)
    return sum(filter(None, given)) / len(given) if given and None not in given else None


def formatted(value: float | None, form: str = ".0%") -> str | None:
    return None if value is None else format(value, form)


def average(values: Iterable[float | None], form: str = ".0%") -> str | None:
    return formatted(mean(values), form)
