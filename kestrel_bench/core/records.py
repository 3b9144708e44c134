"""One line of episodes.jsonl. docs/records.md describes the format."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from kestrel_bench.core.client import Call, Exchange
from kestrel_bench.core.model import Json
from kestrel_bench.core.replies import MOST_TOKENS, Usage, has_reasoning
from kestrel_bench.core.tools import TOOLS
from kestrel_bench.core.views import chooser_of_documents

UNREADABLE = (LookupError, TypeError, ValueError, AttributeError, OverflowError, RecursionError)
_T = TypeVar("_T")
_Default = TypeVar("_Default")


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
    retried_usage: Sequence[Json] = ()  # as `Exchange.retried_usage`

    @property
    def exchange(self) -> Exchange:
        retried = self.retried_usage
        return Exchange(
            self.reply, self.fault, None, self.seconds, self.retries, retried_usage=retried
        )


class Record:
    """One logged episode. A count is None where the server gave none.

    `line` is its JSON, in which the fields of a later release survive. An invalid line raises
    one of `UNREADABLE`.
    """

    def __init__(self, line: Json) -> None:
        self.line = line = _upgraded(line)

        def read(name: str, kind: Callable[[Any], _T], default: _Default) -> _T | _Default:
            """A field that is missing or null gets its default, in `line` too."""
            if line.get(name) is None:
                line[name] = default
                return default
            return kind(line[name])

        self.key = key_of(line)
        _, self.pattern, self.round, self.task, self.seed = self.key
        self.condition = read("condition", str, "")
        self.cluster = read("cluster", str, "") or self.task
        self.problem, self.drafted_by = read("problem", str, ""), read("drafted_by", str, "")
        self.kind, self.topic = read("kind", str, ""), read("topic", str, "")
        self.turns = list(map(str, read("turns", list, [])))
        self.stale = read("stale", bool, False)
        self.moved = read("moved", bool, False) and self.stale  # it is now logged under another id
        self.ending = str(line["ending"])
        # None for an error, and for an episode that is unfinished.
        self.score: float | None = None if line["score"] is None else +line["score"]
        self.error_by = read("error_by", str, None)  # "server", "pattern" or "grader"
        self.unsure, self.marked_by = read("unsure", bool, False), read("marked_by", str, "code")
        self.answer: Any = line.setdefault("answer", None)
        self.expected: Any = line.setdefault("expected", None)
        # The answer and the expected one as a person reads them, where marks.csv may apply.
        self.given, self.reference = read("given", str, ""), read("reference", str, "")
        self.code_mark: Json = dict(line.setdefault("code_mark", None) or {})  # before a mark
        self.passed = read("passed", int, None)
        self.measures: Json = read("measures", dict, {})
        self.coding: Json = dict(line.setdefault("coding", None) or {})
        self.cause = read("cause", str, None)
        self.explanation = read("explanation", str, None)
        self.failed_call = read("failed_call", int, None)
        self.lost_to = read("lost_to", str, None)
        self.repairs: list[Json] = read("repairs", _objects, [])
        self.options: Json = read("options", dict, {})
        self.cut_offs = read("cut_offs", int, 0)
        self.prompt_tokens = read("prompt_tokens", int, None)
        self.completion_tokens = read("completion_tokens", int, None)
        self.cached_tokens = read("cached_tokens", int, None)
        self.seconds = read("seconds", float, 0.0)
        self.tool_results: list[Json] = read("tool_results", _objects, [])  # of --tools
        self.calls = [_decode_call(call, line["pool"]) for call in line["calls"]]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Record) and self.line == other.line

    @property
    def unfinished(self) -> bool:
        """Whether a budget stopped it before it had an answer."""
        return self.ending == "unfinished"

    @property
    def tokens(self) -> int | None:
        return Usage(self.prompt_tokens, self.completion_tokens).total_tokens

    def exchanges(self) -> Iterator[tuple[Json, Exchange]]:
        """Each request to a model or to a user's tool, with what came back."""
        yield from ((call.request, call.exchange) for call in self.calls)
        for used in self.tool_results:
            request = {"model": TOOLS, "name": used["name"], "arguments": used["arguments"]}
            yield request, Exchange({"result": used["result"]})

    def with_fields(self, **changes: object) -> "Record":
        """A changed copy, to append to the log."""
        return Record({**self.line, **changes})


def _upgraded(given: Json) -> Json:
    """A copy of the line, without the mistakes that earlier releases made in it."""
    line = dict(given)
    for name in ("prompt_tokens", "completion_tokens", "cached_tokens"):
        # 93fb70d logged whatever the server said, and one absurd count spoils the sum.
        counts = [(call.get("usage") or {}).get(name) for call in line["calls"]]
        if any(map(_is_absurd, counts)) or _is_absurd(line.get(name), len(counts)):
            line[name] = None
    if line["ending"] == "error" and not line.get("error_by"):
        # Up to 4c23b5f only the message told: that of an exception ends with its place.
        raised = re.search(r", line \d+\)\Z", line.get("explanation") or "")
        answered = all(call["reply"] or call.get("fault") for call in line["calls"])
        line["error_by"] = "pattern" if raised and answered else "server"
    if line.get("cause") == "unexplained":
        line["failed_call"] = None
    elif line.get("cause") == "doc_not_seen" and line.get("failed_call") == len(line["calls"]) - 1:
        # Up to 4c23b5f the last call was blamed, whoever had chosen the documents.
        calls = [(c.get("agent"), "tools" in c["request"], c.get("docs")) for c in line["calls"]]
        line["failed_call"] = chooser_of_documents(calls)
    return line


def _objects(values: Any) -> list[Json]:
    return [dict(value) for value in values]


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
        for old, new in zip(logged.line["calls"], fresh.line["calls"], strict=False)
    ]
    # What `explain` found holds for as long as the episode fails against the same answer.
    was, now = ((each.score, each.unsure, each.expected) for each in (logged, fresh))
    explained = logged if was == now else fresh
    kept = {"calls": calls, "lost_to": explained.lost_to, "repairs": explained.repairs}
    return logged.with_fields(**{**fresh.line, **kept})


def encode_calls(calls: Sequence[Call], in_view: Sequence[list[str]]) -> Json:
    """The fields of a record that its calls decide."""
    pool: dict[object, tuple[int, object]] = {}  # each text, message and tool list, stored once

    def put(value: object) -> int:
        key = value if isinstance(value, str) else (repr(value),)
        return pool.setdefault(key, (len(pool), value))[0]

    encoded = [_encode_call(call, docs, put) for call, docs in zip(calls, in_view, strict=True)]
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
    counts = {name: usage.get(name) for name in vars(Usage())}
    known = {name: int(n) for name, n in counts.items() if n is not None and not _is_absurd(n)}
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
        usage=Usage(**known),
        seconds=float(call.get("seconds") or 0),
        asked_for=str(call["asked_for"]) if "asked_for" in call else None,
        retried_usage=_objects(call.get("retried_usage", ())),
    )


def _encode_call(call: Call, docs: list[str], put: Callable[[object], int]) -> Json:
    request, exchange = dict(call.request), call.exchange
    request["messages"] = [
        put({**m, "content": put(m.get("content"))}) for m in request["messages"]
    ]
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
        "usage": {k: v for k, v in vars(call.usage).items() if v or k != "cache_write_tokens"},
        "seconds": exchange.seconds,
        **({} if call.asked_for is None else {"asked_for": call.asked_for}),
        **({"retried_usage": list(exchange.retried_usage)} if exchange.retried_usage else {}),
    }


def _was_cut_off(call: Call) -> bool:
    stopped_writing = call.reply.ending == "context_overflow" and call.exchange.response is not None
    return call.reply.ending == "cut_off" or stopped_writing


def _total(counts: Sequence[int | None]) -> int | None:
    known = [count for count in counts if count is not None]
    return sum(known) if known and len(known) == len(counts) else None
