"""One line of episodes.jsonl. docs/records.md describes the format."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from kestrel_bench.core.client import Call, Exchange
from kestrel_bench.core.model import Json
from kestrel_bench.core.replies import MOST_TOKENS, Usage, has_reasoning

UNREADABLE = (LookupError, TypeError, ValueError, AttributeError, OverflowError, RecursionError)
_COUNTS = tuple(vars(Usage()))
_Value = TypeVar("_Value")
_Else = TypeVar("_Else")


class Key(NamedTuple):
    condition: str
    pattern: str
    round: str
    task: str
    seed: int


def key_of(line: Json) -> Key:
    names = (line.get("condition") or "", line["pattern"], line["round"], line["task"])
    return Key._make([*map(str, names), int(line["seed"])])


@dataclass(frozen=True)
class LoggedCall:
    agent: str
    docs: list[str]  # the documents whose whole text stood in the request
    request: Json  # as sent, with the pooled messages and tools put back
    reply: Any  # the server's raw response, or None
    ending: str
    thinking: bool
    fault: Json | None  # why there was no reply: an ending and a message
    retries: tuple[str, ...]
    usage: Usage
    seconds: float
    asked_for: str | None = None  # as `Call.asked_for`

    @property
    def exchange(self) -> Exchange:
        return Exchange(self.reply, self.fault, None, self.seconds, self.retries)


class Record(dict[str, Any]):
    """One logged episode. Read its attributes; a count is None where the server gave none.

    It is also the line itself, as a dict, so that fields of a later release survive and a
    `report` that reads by key keeps working. A line that is no record raises one of `UNREADABLE`.
    """

    def __init__(self, line: Json) -> None:
        super().__init__(line)
        self.setdefault("condition", "")
        self.key = key_of(self)
        self.condition, self.pattern, self.round, self.task, self.seed = self.key
        self.cluster = self._field("cluster", str, self.task) or self.task
        self.problem = self._field("problem", str, "")
        self.drafted_by = self._field("drafted_by", str, "")
        self.kind = self._field("kind", str, "")
        self.turns = list(map(str, self.get("turns") or ()))  # empty in a log of the first release
        self.stale = self._field("stale", bool, False)
        self.moved = self.stale and bool(self.get("moved"))  # it now stands under another id
        self.ending = str(self["ending"])
        self.score: float | None = None if self["score"] is None else +self["score"]  # None: error
        self.answer: Any = self.setdefault("answer", None)
        self.expected: Any = self.setdefault("expected", None)
        self.passed = self._field("passed", int, None)
        self.measures: Json = self._field("measures", dict, {})
        self.coding: Json = dict(self.get("coding") or {})
        self.cause = self._field("cause", str, None)
        self.explanation = self._field("explanation", str, None)
        self.failed_call = self._field("failed_call", int, None)
        self.options: Json = self._field("options", dict, {})
        self.cut_offs = self._field("cut_offs", int, 0)
        self.prompt_tokens = self._tokens("prompt_tokens")
        self.completion_tokens = self._tokens("completion_tokens")
        self.cached_tokens = self._tokens("cached_tokens")
        self.seconds = self._field("seconds", float, 0.0)
        self.calls = [_decode_call(call, self["pool"]) for call in self["calls"]]

    def _tokens(self, name: str) -> int | None:
        """A release logged whatever the server said, and one absurd count spoils the sum."""
        counts = [(call.get("usage") or {}).get(name) for call in self["calls"]]
        if any(_is_absurd(count) for count in counts) or _is_absurd(self.get(name), len(counts)):
            self[name] = None
        return self._field(name, int, None)

    def _field(self, name: str, kind: Callable[[Any], _Value], default: _Else) -> _Value | _Else:
        value = self.setdefault(name, default)
        return default if value is None else kind(value)


def _is_absurd(count: Any, calls: int = 1) -> bool:
    return count is not None and not 0 <= count <= MOST_TOKENS * max(calls, 1)


def missing_models(record: Record) -> set[str]:
    """A sentence for each model that was asked for and that the run lacks."""
    return {
        f"An agent of {record.pattern} asked for the model {call.asked_for!r}, which this run "
        "doesn't have, so the main model answered."
        for call in record.calls
        if call.asked_for is not None
    }


def regraded(logged: Record, fresh: Record) -> Record:
    """A replayed record, with whatever the logged one held that this release doesn't know."""
    calls = [
        {name: value for name, value in old.items() if name != "asked_for"} | new
        for old, new in zip(logged["calls"], fresh["calls"], strict=False)
    ]
    line = {**logged, **fresh, "calls": calls}
    line.pop("moved", None)
    return Record(line)


def encode_calls(calls: Sequence[Call], in_view: Sequence[list[str]]) -> Json:
    """The fields of a record that its calls decide."""
    pool: dict[object, tuple[int, object]] = {}  # each text, message and tool list, stored once

    def put(value: object) -> int:
        key = value if isinstance(value, str) else (repr(value),)
        return pool.setdefault(key, (len(pool), value))[0]

    # A conversation repeats the very same texts in every call, so each is looked at only once.
    known: dict[tuple[object, ...], int] = {}

    def put_message(message: Json) -> int:
        if (same := (*message, *map(id, message.values()))) not in known:
            known[same] = put({**message, "content": put(message.get("content"))})
        return known[same]

    pairs = zip(calls, in_view, strict=True)
    encoded = [_encode_call(call, put, put_message, docs) for call, docs in pairs]
    # A request that was turned away as too long cost nothing; any other missing count is unknown.
    paid = [c for c in calls if c.exchange.response or c.reply.ending != "context_overflow"]
    return {
        "cut_offs": sum(_was_cut_off(call) for call in calls),
        "prompt_tokens": _total([call.usage.prompt_tokens for call in paid]),
        "completion_tokens": _total([call.usage.completion_tokens for call in paid]),
        "cached_tokens": _total([call.usage.cached_tokens for call in paid]),
        "seconds": round(sum(call.exchange.seconds for call in calls), 4),
        "calls": encoded,
        "pool": [value for _, value in pool.values()],
    }


def _decode_call(call: Json, pool: list[Any]) -> LoggedCall:
    request, usage = dict(call["request"]), call.get("usage") or {}
    counts = {name: usage[name] for name in _COUNTS if usage.get(name) is not None}
    request["messages"] = [
        {**pool[index], "content": pool[pool[index]["content"]]} for index in request["messages"]
    ]
    if "tools" in request:
        request["tools"] = pool[request["tools"]]
    return LoggedCall(
        agent=str(call.get("agent", "agent")),
        docs=list(map(str, call.get("docs") or ())),
        request=request,
        reply=call["reply"],
        ending=str(call.get("ending", "answered")),
        thinking=bool(call.get("thinking")),
        fault=dict(call["fault"]) if call.get("fault") else None,
        retries=tuple(map(str, call.get("retries") or ())),
        usage=Usage(
            **{name: int(count) for name, count in counts.items() if not _is_absurd(count)}
        ),
        seconds=float(call.get("seconds") or 0),
        asked_for=str(call["asked_for"]) if "asked_for" in call else None,
    )


def _encode_call(
    call: Call, put: Callable[[object], int], put_message: Callable[[Json], int], docs: list[str]
) -> Json:
    request, exchange = dict(call.request), call.exchange
    request["messages"] = list(map(put_message, request["messages"]))
    if "tools" in request:
        request["tools"] = put(request["tools"])
    return {
        "agent": call.agent,
        "docs": docs,
        "request": request,
        "reply": exchange.response,
        "ending": call.reply.ending,
        "thinking": exchange.response is not None and has_reasoning(exchange.response),
        "fault": exchange.fault,
        "retries": list(exchange.retries),
        "usage": dict(vars(call.usage)),
        "seconds": exchange.seconds,
        **({} if call.asked_for is None else {"asked_for": call.asked_for}),
    }


def _was_cut_off(call: Call) -> bool:
    stopped_writing = call.reply.ending == "context_overflow" and call.exchange.response is not None
    return call.reply.ending == "cut_off" or stopped_writing


def _total(counts: Sequence[int | None]) -> int | None:
    known = [count for count in counts if count is not None]
    return sum(known) if known and len(known) == len(counts) else None
