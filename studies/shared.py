"""What the studies share: the task seed, reading a model's reply, and summing up measures."""

from __future__ import annotations

import json
import re
from argparse import ArgumentParser
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

from kestrel_bench import Episode
from kestrel_bench.cli.flags import SEED

_OPENING = re.compile(r"[\[{]")
_NUMBER = re.compile(r"(-?)\$?\s?(-?)(\d{1,3}(?:,\d{3})+|\d+)(\.\d{1,9})?(?: [A-Za-z]+)?", re.ASCII)
_DEEPEST = 20
_LARGEST = 10**15  # beyond it a float can't hold whole numbers exactly


def add_task_seed(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--task-seed", type=SEED, default=1, metavar="N", help="generates the tasks; default 1"
    )


def read_json(text: str) -> object | None:
    """The last JSON object or array in a reply, whatever prose or fences stand around it.

    One with an object in it wins over one without, such as a footnote's "[1]". Nothing is
    repaired, and the result is always safe to log and to send on.
    """
    found: list[tuple[bool, object]] = []
    position = 0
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


def measures_by_arm(records: Iterable[dict[str, Any]]) -> dict[tuple[str, str], list[Any]]:
    """Each episode's measures, by condition and arm. The calls, which are large, are let go."""
    groups: dict[tuple[str, str], list[Any]] = {}
    for record in records:
        groups.setdefault((record["condition"], record["pattern"]), []).append(record["measures"])
    return groups


def mean(values: Iterable[float | None]) -> float | None:
    """None if there is no value, or if any is unknown."""
    given = list(values)
    return sum(filter(None, given)) / len(given) if given and None not in given else None


def shown(value: float | None, form: str = ".0%") -> str | None:
    return None if value is None else format(value, form)
