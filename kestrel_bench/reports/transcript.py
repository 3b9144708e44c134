"""A logged episode as a reader wants it: call by call, without what an agent had already read."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import Any

from kestrel_bench.core.model import Json
from kestrel_bench.core.records import request_of
from kestrel_bench.core.replies import as_object, without_reasoning


@dataclass(frozen=True)
class Step:
    """One call. `new` and `reply` hold pairs of a label and a text."""

    agent: str
    docs: list[str]
    tools: list[str]
    cost: str
    ending: str
    earlier: int  # messages before the new ones, all of which the agent's last call held or wrote
    new: list[tuple[str, str]]
    reply: list[tuple[str, str]]


def steps_of(record: Json) -> list[Step]:
    steps = []
    last: dict[str, tuple[list[Json], Json]] = {}  # by agent: what it was sent, and what it said
    for call in _list(record.get("calls")):
        call = as_object(call)
        agent, said = _text(call.get("agent")), _message_in(call.get("reply"))
        try:
            request = request_of(record, call)
        except (LookupError, TypeError, ValueError):  # the line was edited by hand
            request = {"messages": [{"role": "log", "content": "This request can't be read."}]}
        messages = request["messages"]
        earlier = _already_read(messages, *last.get(agent, ([], {})))
        last[agent] = messages, said
        step = Step(
            agent=agent,
            docs=[_text(doc) for doc in _list(call.get("docs"))],
            tools=[_text(_function(tool).get("name")) for tool in _list(request.get("tools"))],
            cost=cost_of(as_object(call.get("usage")), call.get("seconds")),
            ending=_text(call.get("ending")),
            earlier=earlier,
            new=[part for m in messages[earlier:] for part in _parts(m, _text(m.get("role")))],
            reply=_reply(call, said),
        )
        steps.append(step)
    return steps


def outcome_of(record: Json) -> str:
    """`stale`, `error`, `correct`, or the cause of the failure."""
    if record.get("stale"):
        return "stale"
    if record["score"] is None:
        return "error"
    return "correct" if record["score"] == 1 else _text(record.get("cause")) or "unexplained"


def explanation_of(record: Json) -> str:
    if record.get("stale"):
        return "Today's code would send other requests, so the tables leave this episode out."
    return _text(record.get("explanation"))


def facts_of(record: Json) -> list[tuple[str, str]]:
    """The marks and the cost of an episode, as pairs of a name and a value."""
    facts = {"Ending": _text(record["ending"])}
    if record.get("passed") is not None:
        facts["Hidden tests"] = f"{record['passed']} of {record.get('expected')}"
    elif record.get("expected") is not None:
        facts["Answer"] = "none" if record.get("answer") is None else _value(record["answer"])
        facts["Expected"] = _value(record["expected"])
    if isinstance(record["score"], float) and 0 < record["score"] < 1:
        facts["Score"] = str(round(record["score"], 4))
    facts["Calls"] = str(len(_list(record["calls"])))
    facts["Tokens"] = cost_of(record, record.get("seconds"))
    measures = as_object(record.get("measures"))
    return [*facts.items(), *((name, _text(value)) for name, value in measures.items())]


def cost_of(counts: Json, seconds: object) -> str:
    sent, written, cached = (counts.get(f"{k}_tokens") for k in ("prompt", "completion", "cached"))
    cost = f"{_count(sent)} in"
    cost += f" ({_count(cached)} cached)" if cached else ""
    cost += f", {_count(written)} out"
    return f"{cost}, {seconds:,.1f} s" if isinstance(seconds, int | float) else cost


def _already_read(messages: list[Json], sent: list[Json], said: Json) -> int:
    same = 0
    while same < min(len(messages), len(sent)) and messages[same] == sent[same]:
        same += 1
    if not sent or same < len(sent) or same == len(messages):
        return same
    following, content = messages[same], without_reasoning(_text(said.get("content"))).strip()
    is_own = following.get("role") == "assistant" and _text(following.get("content")) == content
    return same + is_own


def _reply(call: Json, said: Json) -> list[tuple[str, str]]:
    parts = [("retried after", _text(error)) for error in _list(call.get("retries"))]
    aside = {"reasoning": said.get("reasoning_content") or said.get("reasoning")}
    aside["refusal"] = said.get("refusal")
    aside["fault"] = as_object(call.get("fault")).get("message")
    parts += [(label, _text(text)) for label, text in aside.items() if text]
    if said:
        parts += _parts(said, "reply")
    elif call.get("reply") is not None:
        parts.append(("unreadable reply", _text(call["reply"])))
    return parts


def _parts(message: Json, label: str) -> list[tuple[str, str]]:
    content, calls = _text(message.get("content")), message.get("tool_calls") or []
    parts = [(label, content)] if content or not calls else []
    for call in calls if isinstance(calls, list) else [calls]:
        if function := _function(call):
            name = _text(function.get("name"))
            parts.append((f"calls {name}", _arguments(function.get("arguments"))))
        else:
            parts.append(("unreadable tool call", _text(call)))
    return parts


def _arguments(raw: object) -> str:
    """One argument a line, so that a saved file reads as code and not as a JSON string."""
    try:
        given = json.loads(raw) if isinstance(raw, str) else raw
    except (ValueError, RecursionError):
        given = None
    if not isinstance(given, dict):
        return _text(raw)
    pairs = ((name, _text(value)) for name, value in given.items())
    return "\n".join(name + (":\n" if "\n" in text else ": ") + text for name, text in pairs)


def _message_in(response: object) -> Json:
    choices = _list(as_object(response).get("choices"))
    return as_object(as_object(choices[0]).get("message")) if choices else {}


def _function(value: object) -> Json:
    return as_object(as_object(value).get("function"))


def _value(value: object) -> str:
    return _text(value).removesuffix(".0") if isinstance(value, float) else _text(value)


def _count(value: object) -> str:
    return f"{value:,}" if isinstance(value, int) else "?"


def _text(value: object) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    try:
        return json.dumps(value, ensure_ascii=False)
    except RecursionError:
        return "(nested too deeply to show)"


def _list(value: object) -> list[Any]:
    return value if isinstance(value, list) else []
