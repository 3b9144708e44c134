"""`episode.base_url`: an OpenAI endpoint on loopback, whose calls are the episode's own.

A framework may catch, wrap or retry any HTTP error. So a failure that is not the model's is held
here, and raised when the episode closes, whatever the pattern made of it.
"""

import json
import os
import secrets
import selectors
import socket
import threading
from collections import Counter
from collections.abc import Callable, Collection
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, replace
from hashlib import sha256
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from urllib.request import getproxies

from kestrel_bench.core.client import Client, Mismatch, request_text
from kestrel_bench.core.episode import Episode
from kestrel_bench.core.errors import Paused, ServerError, UsageError
from kestrel_bench.core.model import Json
from kestrel_bench.core.outcome import REFUSALS
from kestrel_bench.core.records import UNREADABLE
from kestrel_bench.core.replies import as_object
from kestrel_bench.core.threads import DaemonThreads
from kestrel_bench.proxy.wire import as_stream, completion, read_request

_FIXES = {
    "/responses": "use OpenAIChatCompletionsModel in the Agents SDK, or use_responses_api=False "
    "in LangChain",
    "/embeddings": "give the embedding model a server of its own",
}
_SEEDS = 2**32 - 1  # llama.cpp takes this number itself to mean a random seed
_HUNG_UP = (
    "the agent hung up on a call to episode.base_url; raise its client's time-out, and let it wait "
    "for every reply"
)


class _Refused(Exception):
    """A request is turned away because of what the model did. The argument is the ending."""


@dataclass(eq=False)
class _Owed:
    """A reply that its caller has yet to get."""

    request: Json
    reply: Future[Json]
    caller: socket.socket


class Endpoint(ThreadingTCPServer):
    """The server behind one episode's `base_url`. It listens from creation until `close`."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, episode: Episode, given: Collection[str] = ()) -> None:
        """`given` names the sampling fields that the user gave as flags, which no agent changes."""
        super().__init__(("127.0.0.1", 0), _Handler)
        self.root = f"/{secrets.token_hex(16)}/v1"
        self.url = f"http://127.0.0.1:{self.server_address[1]}{self.root}"
        self.client, self._task, self._sampling = episode.client, episode.task, episode.sampling
        self._flags = {name: episode.sampling[name] for name in given}
        self._calls_left: Callable[[], int] = lambda: episode.calls_left
        self.refused: set[str] = set()  # endings
        self._fault: Exception | None = None
        self._missed = self._closed = False
        self._busy = 0
        self._owed: list[_Owed] = []
        self._asked: Counter[str] = Counter()
        self._state = threading.Condition()
        _bypass_proxies()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def answer(self, body: Json, caller: socket.socket) -> Json:
        """Make a framework's chat request as one of the episode's calls; return the response."""
        request = read_request(body, self._sampling, self._flags, self._task)
        agent = str(as_object(body.get("metadata")).get("agent", ""))
        with self._state:
            # A client that timed out asks again. That is the same call, and is paid for once.
            again = (o for o in self._owed if o.request == request and _hung_up(o.caller))
            if owed := next(again, None):
                owed.caller = caller
            else:
                self._state.wait_for(lambda: self._calls_left() > self._busy or not self._busy)
                if self._fault or self._closed:
                    raise self._fault or ServerError("the episode is over")
                if not self._calls_left():
                    raise _Refused("step_limit")
                text = request_text(request)
                self._asked[text] += 1
                name = sha256(f"{self._asked[text]}{text}".encode()).hexdigest()[:20]
                sent = request
                if request["temperature"] and request["seed"] == self._sampling["seed"]:
                    # An agent that asks again wants another sample, which needs another seed.
                    sent = {**request, "seed": (request["seed"] + self._asked[text] - 1) % _SEEDS}
                self._busy += 1
                reply = DaemonThreads().submit(self._call, sent, agent, name)
                self._owed.append(owed := _Owed(request, reply, caller))
        try:
            return owed.reply.result()
        finally:
            with self._state:
                if owed.caller is caller and not _hung_up(caller):
                    self._owed.remove(owed)

    def _call(self, request: Json, agent: str, name: str) -> Json:
        try:
            call = self.client.call(request, agent)
        except Mismatch:
            self._missed = True
            raise _Refused("step_limit") from None  # as it may have been, among parallel calls
        except Exception as error:
            self.hold(error)
            raise
        finally:
            with self._state:
                self._busy -= 1
                self._state.notify_all()
        if call.exchange.fault and call.reply.ending == "context_overflow":
            raise _Refused("context_overflow")
        return completion(call, request, name)

    def hold(self, error: Exception) -> None:
        """Keep the first failure that is not the model's, for `close` to raise."""
        ours = isinstance(error, (ServerError, UsageError, Paused))
        self._fault = self._fault or (error if ours else ServerError(repr(error)))

    def close(self, finished: bool) -> None:
        """Wait for the calls under way, which are paid for, and raise what was held."""
        self.shutdown()
        self.server_close()
        with self._state:
            self._closed = True
            abandoned = bool(self._owed)
            self._state.wait_for(lambda: not self._busy)
        _arrange(self.client)
        if self._missed and self._calls_left():
            raise Mismatch
        if self._fault:
            raise self._fault
        if finished and abandoned and not self.refused:
            raise ServerError(_HUNG_UP)


class _Handler(BaseHTTPRequestHandler):
    server: Endpoint

    def do_GET(self) -> None:
        if self._route() == "/models":
            models = [{"id": name, "object": "model"} for name in self.server.client.contexts]
            self._send(200, json.dumps({"object": "list", "data": models}))
        else:
            self._refuse(404, "there is no such page")

    def do_POST(self) -> None:
        length = self.headers.get("Content-Length", "")
        data = self.rfile.read(int(length) if length.isdecimal() else 0)
        if (route := self._route()) is None:
            return self._refuse(404, "this is not the episode's address; use episode.base_url")
        try:
            self._chat(route, data)
        except _Refused as refusal:
            (ending,) = refusal.args
            self.server.refused.add(ending)
            self._refuse(400, REFUSALS[ending])
        except Exception as error:
            self.server.hold(error)
            self._refuse(400, str(error))

    def _chat(self, route: str, data: bytes) -> None:
        if route != "/chat/completions":
            fix = _FIXES.get(route, "set the framework to OpenAI's Chat Completions")
            raise ServerError(f"episode.base_url serves /chat/completions, not {route}; {fix}")
        try:
            body = json.loads(data)
            whole = self.server.answer(body, self.connection)
        except UNREADABLE as error:
            raise ServerError(f"episode.base_url got no valid chat request: {error!r}") from error
        if body.get("stream"):
            with_usage = as_object(body.get("stream_options")).get("include_usage")
            self._send(200, as_stream(whole, bool(with_usage)), "text/event-stream")
        else:
            self._send(200, json.dumps(whole))

    def _route(self) -> str | None:
        before, root, route = self.path.partition("?")[0].partition(self.server.root)
        return "/" + route.strip("/") if root and not before else None

    def _refuse(self, status: int, message: str) -> None:
        """Answer with 400 or 404, which clients don't retry: we have retried already."""
        code = "context_length_exceeded" if message == REFUSALS["context_overflow"] else None
        error = {"message": message, "type": "invalid_request_error", "code": code}
        self._send(status, json.dumps({"error": error}))

    def _send(self, status: int, text: str, kind: str = "application/json") -> None:
        with suppress(OSError):
            self.send_response_only(status)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(text)))  # it is ASCII
            self.end_headers()
            self.wfile.write(text.encode())


def _hung_up(caller: socket.socket) -> bool:
    try:
        with selectors.DefaultSelector() as selector:
            selector.register(caller, selectors.EVENT_READ)
            return bool(selector.select(0)) and not caller.recv(1, socket.MSG_PEEK)
    except (OSError, ValueError):
        return True


def _arrange(client: Client) -> None:
    """Put replayed calls in the log's order, and name each agent by its system prompt."""
    client.calls.sort(key=lambda call: call.exchange.place)
    numbers: dict[str, int] = {}
    for index, call in enumerate(client.calls):
        if not call.agent:
            system = [m for m in call.request["messages"][:1] if m["role"] == "system"]
            prompt = request_text({"messages": system, "fresh": call.request.get("fresh", ())})
            number = numbers.setdefault(prompt, len(numbers) + 1)
            client.calls[index] = replace(call, agent=f"agent{number if number > 1 else ''}")


def _bypass_proxies() -> None:
    """A framework's client would send even a call to loopback through the user's proxy."""
    proxies = getproxies()
    if proxies.keys() & {"http", "all"} and "127.0.0.1" not in (direct := proxies.get("no", "")):
        os.environ["no_proxy"] = direct if direct == "*" else f"{direct},127.0.0.1".lstrip(",")
