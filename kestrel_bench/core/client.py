"""The OpenAI-shaped client that an episode gets. It records every call, live or replayed."""

from __future__ import annotations

import json
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from kestrel_bench.core.errors import ModelFault, ServerError
from kestrel_bench.core.model import Json, Model
from kestrel_bench.core.replies import Reply, Usage, read_reply, read_usage

_RETRY_WAITS = (0.5, 2.0, 6.0)


@dataclass(frozen=True)
class Exchange:
    """What came back for one request: a response, the model's fault, or the server's error."""

    response: Json | None = None
    fault: Json | None = None  # ending and message
    error: ServerError | None = None
    seconds: float = 0.0
    retries: tuple[str, ...] = ()


@dataclass(frozen=True)
class Call:
    agent: str
    request: Json
    exchange: Exchange
    reply: Reply
    usage: Usage


@dataclass(frozen=True)
class _Choice:
    message: Reply


@dataclass(frozen=True)
class _Response:
    choices: tuple[_Choice]
    usage: Usage


@dataclass
class Client:
    send: Callable[[Json], Exchange]
    contexts: Mapping[str, int | None]  # by model: "main", and perhaps "second"
    calls: list[Call] = field(default_factory=list)

    @property
    def chat(self) -> Client:
        return self

    @property
    def completions(self) -> Client:
        return self

    def create(
        self,
        *,
        messages: Iterable[Json],
        model: str = "main",
        tools: Sequence[Json] = (),
        metadata: Mapping[str, str] | None = None,
        **sampling: Any,
    ) -> _Response:
        """Call the model. `metadata["agent"]` names the caller in the log, and is not sent."""
        model = model if model in self.contexts else "main"
        request: Json = {"model": model, "messages": [dict(m) for m in messages], **sampling}
        if tools:
            request["tools"] = list(tools)
        exchange = self.send(request)
        if exchange.response is not None:
            usage = read_usage(exchange.response)
            reply = read_reply(request, exchange.response, usage, self.contexts[model])
        else:
            usage = Usage()
            reply = Reply(ending=exchange.fault["ending"] if exchange.fault else "error")
        call = Call((metadata or {}).get("agent", "agent"), request, exchange, reply, usage)
        self.calls.append(call)
        if exchange.error:
            raise exchange.error
        self._check_nothing_was_dropped(call)
        return _Response((_Choice(reply),), usage)

    def _check_nothing_was_dropped(self, call: Call) -> None:
        now = call.usage.prompt_tokens
        for earlier in self.calls[:-1]:
            before = earlier.usage.prompt_tokens
            if now and before and now < before and _extends(call.request, earlier.request):
                context = self.contexts[call.request["model"]]
                size = f"{context:,} tokens" if context else f"about {before:,} tokens"
                raise ServerError(
                    f"the server cut the prompt silently: it counted {before:,} tokens, then "
                    f"{now:,} for a longer request. Its context is {size}; raise it to 16,384"
                )


def _extends(request: Json, earlier: Json) -> bool:
    start = earlier["messages"]
    return (
        all(request.get(part) == earlier.get(part) for part in ("model", "tools"))
        and len(request["messages"]) > len(start)
        and request["messages"][: len(start)] == start
    )


class Live:
    """Sends requests to the models, `jobs` at a time.

    Calls queue here and not in the server, where the wait would count against their time-out.
    """

    def __init__(self, models: Mapping[str, Model], jobs: int) -> None:
        self.models = models
        self.stopped = threading.Event()
        self._slots = threading.Semaphore(jobs)

    def __call__(self, request: Json) -> Exchange:
        complete = self.models[request["model"]].complete
        body = {name: value for name, value in request.items() if name != "model"}
        retries: list[str] = []
        while True:
            with self._slots:
                if self.stopped.is_set():
                    return Exchange(error=ServerError("the run was stopped", gone=True))
                start = time.perf_counter()
                response = fault = error = None
                try:
                    response = complete(body)
                except ModelFault as caught:
                    fault = {"ending": caught.ending, "message": caught.message}
                except ServerError as caught:
                    error = caught
                seconds = round(time.perf_counter() - start, 4)
            if error is None or not error.retry or len(retries) == len(_RETRY_WAITS):
                return Exchange(response, fault, error, seconds, tuple(retries))
            self.stopped.wait(_RETRY_WAITS[len(retries)])
            retries.append(str(error))


class Mismatch(BaseException):
    """Today's code sent a request that the log lacks. No `except Exception` may swallow this."""


class Replay:
    """Answers each request with the logged reply to the very same request, once."""

    def __init__(self, logged: Iterable[tuple[Json, Exchange]]) -> None:
        self._left: defaultdict[str, deque[Exchange]] = defaultdict(deque)
        for request, exchange in logged:
            self._left[_content(request)].append(exchange)

    def __call__(self, request: Json) -> Exchange:
        if not (waiting := self._left.get(_content(request))):
            raise Mismatch
        return waiting.popleft()

    @property
    def used_up(self) -> bool:
        return not any(self._left.values())


def _content(request: Json) -> str:
    # Keys are sorted at the top alone: their order inside a tool's schema changes the prompt.
    return json.dumps(sorted(request.items()))
