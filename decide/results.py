"""What the race keeps of an episode: its score, how sure that is, and its cost."""

import json
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from kestrel_bench import Record
from kestrel_bench.core.model import Json
from kestrel_bench.core.prices import Prices, money
from kestrel_bench.core.records import LoggedCall
from kestrel_bench.grading.marks import Answer


@dataclass(frozen=True)
class Result:
    """NaN stands for a figure that is unknown."""

    score: float = math.nan  # 0 for an open mark and for an unfinished episode; NaN for an error
    least: float = 0.0  # the score may turn out to be anything from `least` to `most`
    most: float = 1.0
    cost: float = math.nan  # in the race's unit
    cost_if_cached: float = math.nan  # if a prompt cache kept all that it could
    open_answer: str = ""  # while the mark is open: equal for answers that will get one mark
    unfinished: bool = False
    error: str = ""  # its message
    too_long: bool = False  # the first prompt didn't fit the context, and not for a long question
    cause: str | None = None  # of a wrong answer
    drafted: bool = False  # a model wrote the question


ABSENT = Result()


def unit_of(run: Json) -> str:
    """What a race counts as cost: "money" where it has prices, and otherwise its --cost."""
    return "money" if run["prices"] else str(run["plan"]["options"].get("cost", "tokens"))


def result_of(record: Record, prices: Prices, unit: str) -> Result:
    """An unfinished episode counts as wrong, at what it has cost so far, until it is finished."""
    if record.score is None and not record.unfinished:
        return Result(error=record.explanation or "an error")
    score, is_open = record.score or 0.0, record.unsure or record.unfinished
    unread = [call for call in record.calls[:1] if call.ending == "context_overflow"]
    cost, cost_if_cached = _costs(record, prices, unit)
    answer = Answer.of(record)
    return Result(
        score=score,
        least=score,
        most=1.0 if is_open else score,
        cost=cost,
        cost_if_cached=cost_if_cached,
        open_answer=repr(answer.key if answer else record.key) if record.unsure else "",
        unfinished=record.unfinished,
        too_long=any(call.reply is None and _is_mostly_fixed(call, record) for call in unread),
        cause=None if is_open or score == 1 else record.cause or record.ending,
        drafted=bool(record.drafted_by),
    )


def mean(values: Iterable[float]) -> float:
    """The mean of the values that are known, or NaN if none is."""
    known = [value for value in values if not math.isnan(value)]
    return sum(known) / len(known) if known else math.nan


def _is_mostly_fixed(call: LoggedCall, record: Record) -> bool:
    return 10 * sum(map(len, record.turns[:1])) < len(json.dumps(call.request, ensure_ascii=False))


def _costs(record: Record, prices: Prices, unit: str) -> tuple[float, float]:
    """The episode's cost, and its cost with an ideal prompt cache."""
    if unit == "time":
        return record.seconds, record.seconds
    paid = money(record, prices) if prices else record.tokens
    if paid is None or record.tokens is None:
        return math.nan, math.nan
    cached = list(_with_ideal_cache(record.calls))
    if prices:
        return paid, sum(prices[call.request["model"]].of_usage(call.usage) or 0 for call in cached)
    ideal = record.tokens - sum(call.usage.cached_tokens or 0 for call in cached)
    if unit == "uncached":
        return (ideal if record.cached_tokens is None else paid - record.cached_tokens), ideal
    return paid, ideal


def _with_ideal_cache(calls: Iterable[LoggedCall]) -> Iterator[LoggedCall]:
    """The calls, as if the cache held their tools, system prompts and the episode's earlier calls.

    Tokens are shared out by characters, so this is an estimate.
    """
    earlier: set[int] = set()
    for call in calls:
        tools = json.dumps(call.request.get("tools", ""))
        prefix, size, held = hash((call.request["model"], tools)), len(tools), len(tools)
        for message in call.request["messages"]:
            text = json.dumps(message, ensure_ascii=False)
            prefix, size = hash((prefix, text)), size + len(text)
            if prefix in earlier or (message["role"] == "system" and held + len(text) == size):
                held = size
            earlier.add(prefix)
        tokens = round((call.usage.prompt_tokens or 0) * held / size)
        cached = max(tokens, call.usage.cached_tokens or 0)
        yield replace(call, usage=replace(call.usage, cached_tokens=cached, cache_write_tokens=0))
