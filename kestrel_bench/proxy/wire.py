"""Converts a framework's chat request to the form that we log, and a call to its response."""

import json
import re
import time
from collections.abc import Iterator
from datetime import date
from itertools import count

from kestrel_bench.core.client import Call, request_text
from kestrel_bench.core.errors import ServerError
from kestrel_bench.core.model import Json
from kestrel_bench.core.replies import read_tool_call
from kestrel_bench.core.task import Task
from kestrel_bench.models.chat import with_chosen_tools

# The fields that can change a reply. Others, such as `user`, are neither sent nor logged.
_FIELDS = re.compile(
    r"model|tools|tool_choice|parallel_tool_calls|response_format|max_tokens|temperature|seed|stop"
    r"|top_[pk]|min_p|logit_bias|\w+_penalty"
)
_FRESH = re.compile(
    r"(?P<day>\d{4}-\d\d-\d\d)[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?"
    r"|(?i:[\da-f]{8}-?[\da-f]{4}-?[1467][\da-f]{3}-?[89ab][\da-f]{3}-?[\da-f]{12}(?![\da-f]))"
    r"|(?<![\d.])(?P<epoch>\d{10})(?:\.\d+|\d{3})?(?!\d)"
)
_DAY = 86400  # seconds, and more than any time zone's offset
_STARTED = time.time()


def read_request(body: Json, sampling: Json, flags: Json, task: Task) -> Json:
    """The request to send and log. `sampling` fills its gaps, and the user's `flags` overrule it.

    So that it can be replayed, its tool calls are numbered in order, and the UUIDs and times that
    the framework made up are listed under `fresh`.
    """
    if body.get("n") not in (None, 1):
        raise ServerError("episode.base_url gives one reply a call; in place of n, call again")
    if body.get("functions"):
        raise ServerError("episode.base_url takes no `functions`; send them as `tools`")
    limit: int = body.get("max_completion_tokens") or body.get("max_tokens") or 0
    body = {**body, "max_tokens": None, **flags}
    if limit > 0:  # llama.cpp takes -1 for no limit
        body["max_tokens"] = min(limit, flags.get("max_tokens", limit))
    given = {k: v for k, v in body.items() if _FIELDS.fullmatch(k) and v not in (None, [])}
    if not (messages := _one_system_message(list(_messages(body["messages"])))):
        raise ValueError("there are no messages")
    request = with_chosen_tools({"model": "main", "messages": messages, **sampling, **given})
    found = [each[0] for each in _FRESH.finditer(request_text(request)) if _is_new(each)]
    if found:  # one that stands in the suite is part of the work
        own = "\n".join([*task.turns, *(doc.text for doc in task.suite.documents)])
        found = [value for value in found if value not in own]
    return {**request, "fresh": found} if found else request


def _is_new(found: re.Match[str]) -> bool:
    """A UUID of a random kind may always be new, but a time only if it is about now."""
    first, last = _STARTED - _DAY, time.time() + _DAY
    if found["day"]:
        return str(date.fromtimestamp(first)) <= found["day"] <= str(date.fromtimestamp(last))
    return not found["epoch"] or first <= int(found["epoch"]) <= last


def _messages(given: list[Json]) -> Iterator[Json]:
    numbers, ids = count(1), dict[object, list[str]]()
    for old in given:
        role = "system" if old["role"] == "developer" else old["role"]
        new: Json = {"role": role, "content": _text(old.get("content"))}
        for raw in old.get("tool_calls") or ():
            call = read_tool_call(raw, next(numbers))
            ids.setdefault(raw.get("id"), []).append(call.id)
            new.setdefault("tool_calls", []).append(call.as_json())
        if role == "tool":  # ids may repeat, so each result takes the first call that lacks one
            new["tool_call_id"] = (ids.get(old.get("tool_call_id")) or ["call00000"]).pop(0)
        elif old.get("name"):
            new["name"] = old["name"]
        yield new


def _one_system_message(messages: list[Json]) -> list[Json]:
    """Merge the system messages into one at the start, the only place where Qwen3.5 takes it."""
    texts = [message["content"] for message in messages if message["role"] == "system"]
    others = [message for message in messages if message["role"] != "system"]
    if not any(message["role"] == "system" for message in messages[1:]):
        return messages
    if others and others[-1]["role"] == "assistant" and messages[-1]["role"] == "system":
        # If the assistant's message came last, a server would continue it instead of replying.
        return _one_system_message([*messages[:-1], {**messages[-1], "role": "user"}])
    return [{"role": "system", "content": "\n\n".join(texts)}, *others]


def _text(content: str | list[Json] | None) -> str:
    if content is None or isinstance(content, str):
        return content or ""
    if other := [part["type"] for part in content if part["type"] not in ("text", "refusal")]:
        raise ServerError(f"episode.base_url takes only text; leave out the {other[0]} part")
    return "\n".join(part[part["type"]] for part in content)


def completion(call: Call, request: Json, name: str) -> Json:
    """The response to a call. Its ids hold `name`, since frameworks merge what shares an id."""
    # A replayed reply may quote a value of the logged request, which the framework no longer knows.
    today = dict(zip(call.request.get("fresh", ()), request.get("fresh", ()), strict=True))

    def renewed(text: str) -> str:
        return _FRESH.sub(lambda old: today.get(old[0], old[0]), text)

    reply, usage = call.reply, call.usage
    message: Json = {"role": "assistant", "content": renewed(reply.content)}
    for index, used in enumerate(reply.tool_calls):
        raw = {**used.as_json(), "id": f"call_{name}_{index}", "index": index}
        arguments = used.written if used.arguments is None else used.function.arguments
        raw["function"]["arguments"] = renewed(arguments)
        message.setdefault("tool_calls", []).append(raw)
    read, written = usage.prompt_tokens or 0, usage.completion_tokens or 0
    counts = {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
    return {
        "id": f"chatcmpl-{name}",
        "object": "chat.completion",
        "created": int(time.time()),
        "model": call.request["model"],
        "choices": [{"index": 0, "message": message, "finish_reason": reply.finish_reason}],
        "usage": counts,
    }


def as_stream(whole: Json, with_usage: bool) -> str:
    """Server-sent events. The reply comes in one piece, since it is logged before it is given."""
    (choice,) = whole["choices"]
    chunk = {**whole, "object": "chat.completion.chunk", "usage": None}
    deltas = [(choice["message"], None), (Json(), choice["finish_reason"])]
    chunks = [
        {**chunk, "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}
        for delta, finish in deltas
    ]
    if with_usage:
        chunks.append({**chunk, "choices": [], "usage": whole["usage"]})
    return "".join(f"data: {event}\n\n" for event in [*map(json.dumps, chunks), "[DONE]"])
