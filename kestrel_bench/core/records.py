"""One line of episodes.jsonl. docs/records.md describes the format."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from kestrel_bench.core.client import Call, Exchange
from kestrel_bench.core.model import Json
from kestrel_bench.core.replies import has_reasoning
from kestrel_bench.core.suite import Document


class Key(NamedTuple):
    condition: str
    pattern: str
    round: str
    task: str
    seed: int


def key_of(record: Json) -> Key:
    return Key(*(record[name] for name in Key._fields))


def encode_calls(calls: Sequence[Call], documents: Sequence[Document]) -> Json:
    """The fields of a record that its calls decide."""
    pool = _Pool([], {})
    encoded = [_encode_call(call, pool, documents) for call in calls]
    # A request that was turned away as too long cost nothing; any other missing count is unknown.
    paid = [c for c in calls if c.exchange.response or c.reply.ending != "context_overflow"]
    return {
        "cut_offs": sum(_was_cut_off(call) for call in calls),
        "prompt_tokens": _total([call.usage.prompt_tokens for call in paid]),
        "completion_tokens": _total([call.usage.completion_tokens for call in paid]),
        "cached_tokens": _total([call.usage.cached_tokens for call in paid]),
        "seconds": round(sum(call.exchange.seconds for call in calls), 4),
        "calls": encoded,
        "pool": pool.values,
    }


def request_of(record: Json, call: Json) -> Json:
    """A logged call's request, with the pooled messages and tools put back."""
    pool, request = record["pool"], dict(call["request"])
    request["messages"] = [
        {**pool[index], "content": pool[pool[index]["content"]]} for index in request["messages"]
    ]
    if "tools" in request:
        request["tools"] = pool[request["tools"]]
    return request


def exchanges_of(record: Json) -> Iterator[tuple[Json, Exchange]]:
    for call in record["calls"]:
        retries = tuple(call["retries"])
        exchange = Exchange(call["reply"], call["fault"], None, call["seconds"], retries)
        yield request_of(record, call), exchange


@dataclass(frozen=True)
class _Pool:
    """Each distinct text, message and tool list of an episode, stored once."""

    values: list[Any]
    places: dict[object, int]

    def put(self, value: object) -> int:
        key = value if isinstance(value, str) else (repr(value),)
        if key not in self.places:
            self.places[key] = len(self.values)
            self.values.append(value)
        return self.places[key]


def _encode_call(call: Call, pool: _Pool, documents: Sequence[Document]) -> Json:
    request, exchange = dict(call.request), call.exchange
    request["messages"] = [
        pool.put({**message, "content": pool.put(message.get("content"))})
        for message in request["messages"]
    ]
    if "tools" in request:
        request["tools"] = pool.put(request["tools"])
    return {
        "agent": call.agent,
        "docs": documents_in_view(call, documents),
        "request": request,
        "reply": exchange.response,
        "ending": call.reply.ending,
        "thinking": exchange.response is not None and has_reasoning(exchange.response),
        "fault": exchange.fault,
        "retries": list(exchange.retries),
        "usage": dict(vars(call.usage)),
        "seconds": exchange.seconds,
    }


def documents_in_view(call: Call, documents: Sequence[Document]) -> list[str]:
    """The documents whose whole text stands in the call's request."""
    texts = [m["content"] for m in call.request["messages"] if isinstance(m.get("content"), str)]
    return [doc.name for doc in documents if any(doc.text.strip() in text for text in texts)]


def _was_cut_off(call: Call) -> bool:
    stopped_writing = call.reply.ending == "context_overflow" and call.exchange.response is not None
    return call.reply.ending == "cut_off" or stopped_writing


def _total(counts: Sequence[int | None]) -> int | None:
    known = [count for count in counts if count is not None]
    return sum(known) if known and len(known) == len(counts) else None
