"""A logged episode, call by call. Each call lists only the messages that are new to its agent."""

import json
from collections.abc import Iterator
from typing import Any

from kestrel_bench.core.model import Json
from kestrel_bench.core.records import LoggedCall, Record
from kestrel_bench.core.replies import Usage, as_object, without_reasoning
from kestrel_bench.core.text import as_text
from kestrel_bench.reports.entries import answer_text


class Step:
    """One call. `new` and `reply` hold pairs of a label and a text."""

    def __init__(self, call: LoggedCall, agents_last: LoggedCall | None) -> None:
        messages, tools = call.request["messages"], _list(call.request.get("tools"))
        self.agent, self.docs, self.ending = call.agent, call.docs, call.ending
        self.tools = [as_text(_function(tool).get("name")) for tool in tools]
        self.cost = _cost(call.usage, call.seconds)
        self.earlier = _already_read(messages, agents_last) if agents_last else 0  # left out
        unread = messages[self.earlier :]
        self.new = [part for each in unread for part in _parts(each, as_text(each.get("role")))]
        self.reply = _reply(call)


def steps_of(record: Record) -> Iterator[Step]:
    """A step for each of the episode's calls, in order."""
    last: dict[str, LoggedCall] = {}  # by agent
    for call in record.calls:
        yield Step(call, last.get(call.agent))
        last[call.agent] = call


def outcome_of(record: Record) -> str:
    """`stale`, `error`, `unfinished`, `unsure`, `correct`, or the cause of the failure."""
    if record.stale or record.unsure:
        return "stale" if record.stale else "unsure"
    if record.score is None:
        return "unfinished" if record.unfinished else "error"
    return "correct" if record.score == 1 else record.cause or "unexplained"


def explanation_of(record: Record) -> str:
    """Why the episode had that outcome; empty for a correct one."""
    if record.stale:
        return "Today's code would send other requests, so the tables leave this episode out."
    return record.explanation or ""


def facts_of(record: Record, measures: Json) -> list[tuple[str, str]]:
    """An episode's score, cost and measures, as pairs of a name and a value."""
    facts: dict[str, str | None] = {"Ending": record.ending}
    if record.passed is not None:
        facts["Hidden tests"] = f"{record.passed} of {record.expected}"
    elif record.expected is not None:
        facts["Answer"] = "none" if record.answer is None else answer_text(record.answer)
        facts["Expected"] = answer_text(record.expected)
    if record.score and record.score < 1:
        facts["Score"] = str(round(record.score, 4))
    if record.marked_by != "code":
        facts["Marked by"] = record.marked_by
    if record.lost_to:
        facts["Lost to"] = record.lost_to
    facts["Calls"] = str(len(record.calls))
    facts["Tokens"] = _cost(record, record.seconds)
    return [(name, as_text(value)) for name, value in [*facts.items(), *rounded(measures).items()]]


def rounded(value: Any) -> Any:
    """The same JSON value, with every number rounded to four decimal places."""
    return json.loads(json.dumps(value), parse_float=lambda digits: round(float(digits), 4))


def _cost(counts: Record | Usage, seconds: float) -> str:
    cached = f" ({counts.cached_tokens:,} cached)" if counts.cached_tokens else ""
    both = counts.prompt_tokens, counts.completion_tokens
    sent, written = ("?" if tokens is None else f"{tokens:,}" for tokens in both)
    return f"{sent} in{cached}, {written} out, {seconds:,.1f} s"


def _already_read(messages: list[Json], last: LoggedCall) -> int:
    """How many of the first messages the agent was sent, or wrote itself, in its last call."""
    sent, same = last.request["messages"], 0
    while same < min(len(messages), len(sent)) and messages[same] == sent[same]:
        same += 1
    if same < len(sent) or same == len(messages):
        return same
    following, said = messages[same], without_reasoning(as_text(_said(last).get("content"))).strip()
    is_own = following.get("role") == "assistant" and as_text(following.get("content")) == said
    return same + is_own


def _reply(call: LoggedCall) -> list[tuple[str, str]]:
    said = _said(call)
    asides = [
        *(("retried after", error) for error in call.retries),
        ("reasoning", said.get("reasoning_content") or said.get("reasoning")),
        ("refusal", said.get("refusal")),
        ("fault", as_object(call.fault).get("message")),
        ("unreadable reply", None if said else as_text(call.reply)),
    ]
    parts = [(label, as_text(text)) for label, text in asides if text]
    return parts + _parts(said, "reply") if said else parts


def _parts(message: Json, label: str) -> list[tuple[str, str]]:
    content, calls = as_text(message.get("content")), message.get("tool_calls") or []
    parts = [(label, content)] if content or not calls else []
    for call in calls if isinstance(calls, list) else [calls]:
        if function := _function(call):
            name = as_text(function.get("name"))
            parts.append((f"calls {name}", _arguments(function.get("arguments"))))
        else:
            parts.append(("unreadable tool call", as_text(call)))
    return parts


def _arguments(raw: object) -> str:
    """One argument a line, so that a saved file reads as code and not as a JSON string."""
    try:
        given = json.loads(raw) if isinstance(raw, str) else raw
    except (ValueError, RecursionError):
        given = None
    if not isinstance(given, dict):
        return as_text(raw)
    pairs = ((name, as_text(value)) for name, value in given.items())
    return "\n".join(name + (":\n" if "\n" in text else ": ") + text for name, text in pairs)


def _said(call: LoggedCall) -> Json:
    choices = _list(as_object(call.reply).get("choices"))
    return as_object(as_object(choices[0]).get("message")) if choices else {}


def _function(value: object) -> Json:
    return as_object(as_object(value).get("function"))


def _list(value: object) -> list[Any]:
    return value if isinstance(value, list) else []
