"""The OpenAI-shaped client that an episode gets. It records every call, live or replayed."""

from __future__ import annotations

import json
import re
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, overload

from kestrel_bench.core.errors import LONGEST_WAIT, ModelFault, Paused, ServerError, UsageError
from kestrel_bench.core.model import Json, Model
from kestrel_bench.core.replies import Choice, Reply, Response, Usage, read_reply, read_usage

_RETRY_WAITS = (0.5, 2.0, 6.0)
# Options of OpenAI's client that say how to send a request, and are no part of it.
_TRANSPORT = ("timeout", "extra_headers", "extra_query", "stream", "stream_options")
# Each match is at least one token. Chinese and Japanese have no spaces, so four characters match.
_WORD = re.compile(r"[\u2e80-\ud7ff]{1,4}|[^\s\u2e80-\ud7ff]+")


@dataclass(frozen=True)
class Exchange:
    """What came back for one request: a response, the model's fault, or the server's error."""

    response: Json | None = None
    fault: Json | None = None  # ending, message and perhaps usage
    error: ServerError | None = None
    seconds: float = 0.0
    retries: Sequence[str] = ()  # what went wrong with each earlier attempt
    may_cut: bool = False  # as `Model.may_cut`
    place: int = 0  # where a replayed call stands in the episode's log
    request: Json | None = None  # as logged, if it held `fresh` values
    retried_usage: Sequence[Json] = ()  # of failed attempts; the budget pays, not the pattern

    @property
    def usage(self) -> Usage:
        return read_usage(self.response or {"usage": (self.fault or {}).get("usage")})


@dataclass(frozen=True)
class Call:
    agent: str
    request: Json
    exchange: Exchange
    reply: Reply
    usage: Usage
    asked_for: str | None = None  # the model named, if the run lacks it and the main one answered


@dataclass
class Client:
    send: Callable[[Json], Exchange]
    contexts: Mapping[str, int | None]  # by model: "main", and perhaps "second"
    calls: list[Call] = field(default_factory=list)
    sampling: Json = field(default_factory=dict)  # for a request that sets none of its own
    note_agent: Callable[[str], None] = lambda agent: None  # told before each call
    user_tools: Sequence[str] = ()  # their names
    # Kept, since a pattern that catches one of these must still not be scored.
    failures: list[Exception] = field(default_factory=list)

    @property
    def chat(self) -> Client:
        """Itself, so that `client.chat.completions.create` works."""
        return self

    completions = chat

    @overload
    def create(self, *, stream: Literal[True], **fields: Any) -> Iterator[Any]: ...
    @overload
    def create(self, **fields: Any) -> Response: ...
    def create(
        self,
        *,
        messages: Iterable[Any] = (),
        model: str = "main",
        metadata: Mapping[str, str] | None = None,
        **fields: Any,
    ) -> Response | Iterator[Any]:
        """Call the model, as with OpenAI's client. `metadata["agent"]` names the caller."""
        request: Json = {"model": model, "messages": [_as_json(each) for each in messages]}
        request |= self.sampling | _request_fields(fields)
        names = [tool.get("function", {}).get("name") for tool in request.get("tools", ())]
        if taken := [name for name in self.user_tools if names.count(name) > 1]:
            raise UsageError(f"a pattern has its own tool {taken[0]}; rename the one in --tools")
        call = self.call(request, (metadata or {}).get("agent", "agent"))
        choice, name = Choice(call.reply, call.reply.finish_reason), f"chatcmpl-{len(self.calls)}"
        response = Response((choice,), call.usage, call.request["model"], name)
        return response.as_stream() if fields.get("stream") else response

    def call(self, request: Json, agent: str) -> Call:
        """Send a whole request, and record the call."""
        self.note_agent(agent)
        try:
            return self._call(request, agent)
        except (ServerError, Paused) as failure:
            self.failures.append(failure)
            raise

    def _call(self, request: Json, agent: str) -> Call:
        model = request["model"]
        model, asked_for = (model, None) if model in self.contexts else ("main", str(model))
        request = {**request, "model": model}
        exchange = self.send(request)
        request = exchange.request or request  # the log keeps what the model really read
        usage = exchange.usage
        if exchange.response is not None:
            reply = read_reply(request, exchange.response, usage, self.contexts[model])
        else:
            reply = Reply(ending=exchange.fault["ending"] if exchange.fault else "error")
        call = Call(agent, request, exchange, reply, usage, asked_for)
        self.calls.append(call)
        if exchange.error:
            raise exchange.error
        self._check_nothing_was_dropped(call)
        return call

    def _check_nothing_was_dropped(self, call: Call) -> None:
        """Raise if the prompt grew by too few tokens, which means that the server cut it."""
        now, context = call.usage.prompt_tokens, self.contexts[call.request["model"]]
        earlier = next((c for c in self.calls[-2::-1] if _extends(call.request, c.request)), None)
        if not (now and earlier and (before := earlier.usage.prompt_tokens)):
            return
        old = earlier.request["messages"]
        added = call.request["messages"][len(old) :]
        if context and before + _most_tokens(added) <= context:
            return  # it had no cause to cut, so a low count is the template's doing
        least = 0
        if call.exchange.may_cut:
            # A template may shorten a text that it has shown already.
            least = _least_tokens(m for m in added if context or not _repeats(m, old))
        if any(message["role"] == "user" for message in added):
            # After a new user message, a template may drop the text beside earlier tool calls.
            least -= _most_tokens(
                m["content"] for m in old if m.get("tool_calls") and m.get("content")
            )
        if now < before + least:
            size = f"{context:,} tokens" if context else f"about {max(before, now):,} tokens"
            raise ServerError(
                f"the server cut the prompt silently: it counted {before:,} tokens, then {now:,} "
                f"for a longer request, which is too few. Its context is {size}; raise it to "
                f"{max(16384, 2 * (context or max(before, now))):,}"
            )


def _request_fields(given: Json) -> Json:
    """The keywords of `create` as fields of a request. None and `openai.omit` mean not given."""
    fields = {**given, **(given.get("extra_body") or {}), "extra_body": None}
    if limit := fields.pop("max_completion_tokens", None):
        fields["max_tokens"] = limit
    return {
        name: value
        for name, value in fields.items()
        if name not in _TRANSPORT and (value or isinstance(value, int | float))
    }


def _as_json(value: Any) -> Json:
    """A message or tool call: a dict, one that an earlier call returned, or a mix of both."""
    fields = dict(value.model_dump(exclude_none=True) if hasattr(value, "model_dump") else value)
    if calls := fields.pop("tool_calls", None):
        fields["tool_calls"] = [_as_json(call) for call in calls]
    return fields


def _least_tokens(messages: Iterable[Json]) -> int:
    """The fewest tokens that any model counts. Some templates omit a message with tool calls."""
    texts = [str(m.get("content") or "") for m in messages if not m.get("tool_calls")]
    return sum(min(len(_WORD.findall(text)), len(text) // 4) for text in texts)


def _most_tokens(parts: Iterable[object]) -> int:
    return sum(len(str(part).encode("utf-8", "replace")) + 16 for part in parts)


def _repeats(message: Json, earlier: Iterable[Json]) -> bool:
    return any(message.get("content") == each.get("content") for each in earlier)


def _extends(request: Json, earlier: Json) -> bool:
    start = earlier["messages"]
    return (
        all(request.get(part) == earlier.get(part) for part in ("model", "tools", "tool_choice"))
        and len(request["messages"]) > len(start)
        and request["messages"][: len(start)] == start
    )


class Live:
    """Sends requests to the models, `jobs` at a time, and tries again where that may help.

    Calls queue here and not in the server, where the wait would count against their time-out.
    `spend(request, attempt)` makes each attempt, so that a budget can hold it back.
    """

    def __init__(
        self,
        models: Mapping[str, Model],
        jobs: int,
        spend: Callable[[Json, Callable[[], Json]], Json] = lambda request, attempt: attempt(),
    ) -> None:
        self.models, self._spend = models, spend
        self.stopped = threading.Event()
        self._slots = threading.Semaphore(jobs)

    def __call__(self, request: Json) -> Exchange:
        retries: list[str] = []
        retried_usage: list[Json] = []
        pauses, waited = iter(_RETRY_WAITS), 0.0
        while True:
            exchange, pause = self._attempt(request), None
            if (error := exchange.error) and error.usage:
                retried_usage.append(error.usage)
            if error and error.wait:  # a wait that the server asks for doesn't count as a retry
                waited += max(error.wait, 1)
                pause = error.wait if waited <= LONGEST_WAIT else None
            elif error and error.retry:
                pause = next(pauses, None)
            if pause is None:
                return replace(exchange, retries=tuple(retries), retried_usage=retried_usage)
            self.stopped.wait(pause)
            retries.append(str(error))

    def _attempt(self, request: Json) -> Exchange:
        model = self.models[request["model"]]
        body = {name: value for name, value in request.items() if name not in ("model", "fresh")}
        start = 0.0

        def complete() -> Json:
            nonlocal start
            start = time.perf_counter()  # only now, so that waiting isn't charged to the model
            return model.complete(body)

        fault: Json | None = None
        response = error = None
        with self._slots:
            while (wait := model.wait_left()) and not self.stopped.wait(wait):
                pass
            if self.stopped.is_set():
                raise Paused
            try:
                response = self._spend(request, complete)
            except ModelFault as caught:
                fault = {"ending": caught.ending, "message": caught.message}
                fault |= {"usage": caught.usage} if caught.usage else {}
            except ServerError as caught:
                error = caught
        seconds = round(time.perf_counter() - start, 4)
        return Exchange(response, fault, error, seconds, may_cut=model.may_cut)


class Mismatch(BaseException):
    """Today's code sent a request that the log lacks. No `except Exception` may swallow this."""


class Replay:
    """Answers each request with the logged reply to the very same request, once."""

    def __init__(self, logged: Iterable[tuple[Json, Exchange]]) -> None:
        self._left: defaultdict[str, deque[Exchange]] = defaultdict(deque)
        for place, (request, exchange) in enumerate(logged):
            exchange = replace(exchange, place=place, request=request.get("fresh") and request)
            self._left[request_text(request)].append(exchange)

    def __call__(self, request: Json) -> Exchange:
        if not (waiting := self._left.get(request_text(request))):
            raise Mismatch
        return waiting.popleft()

    @property
    def used_up(self) -> bool:
        return not any(self._left.values())


def request_text(request: Json) -> str:
    """What replay compares. `fresh` lists the UUIDs and times that a framework put in a request."""
    # Keys are sorted at the top alone: their order inside a tool's schema changes the prompt.
    text = json.dumps(sorted(item for item in request.items() if item[0] != "fresh"))
    parts, start = [], 0
    for value in request.get("fresh", ()):  # in the text's order
        if (at := text.find(value, start)) >= 0:
            parts.append(text[start:at])
            start = at + len(value)
    return "\0".join([*parts, text[start:]])
