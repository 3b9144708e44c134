"""A loopback server that answers chat requests from a script, dressed as a real one."""

from __future__ import annotations

import json
import socket
import struct
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

RESET = object()  # the reply that drops the connection
MODEL = "scripted"
_COUNTED = object()


@dataclass(frozen=True)
class Raw:
    """Any HTTP reply. A body that isn't text or bytes is sent as JSON."""

    status: int
    body: object = ""
    content_type: str = "application/json"
    headers: dict = field(default_factory=dict)
    trickle: float = 0  # seconds between one byte and the next


@dataclass
class Server:
    url: str  # ends in the API's root
    pages: dict  # what GET answers, by path; a test may change it
    requests: list = field(default_factory=list)  # chat bodies, in order of arrival
    headers: list = field(default_factory=list)  # of every request, with lower-case names
    paths: list = field(default_factory=list)  # of every request, with the query


def count_tokens(body):
    """About four characters a token, over the messages and the tools."""
    text = json.dumps(body["messages"]) + (json.dumps(body["tools"]) if body.get("tools") else "")
    return len(text) // 4


def completion(body, content="", calls=(), finish=None, usage=_COUNTED):
    """A reply to `body`. Arguments given as a string are sent as they are; usage=None omits it."""
    message = {"role": "assistant", "content": content}
    if calls:
        message["tool_calls"] = [
            {
                "id": f"call_{len(body['messages'])}_{index}",
                "type": "function",
                "function": {
                    "name": name,
                    "arguments": arguments if isinstance(arguments, str) else json.dumps(arguments),
                },
            }
            for index, (name, arguments) in enumerate(calls)
        ]
    finish = finish or ("tool_calls" if calls else "stop")
    reply = {
        "id": "chatcmpl-0",
        "object": "chat.completion",
        "created": 0,
        "model": body.get("model", MODEL),
        "choices": [{"index": 0, "message": message, "finish_reason": finish}],
    }
    if usage is _COUNTED:
        written = (content or "") + (json.dumps(message["tool_calls"]) if calls else "")
        sent, got = count_tokens(body), len(written) // 4 + 1
        usage = {"prompt_tokens": sent, "completion_tokens": got, "total_tokens": sent + got}
    if usage is not None:
        reply["usage"] = usage
    return reply


def _pages(kind, slots, context):
    """The pages by which each kind of server describes itself. context=None states none."""
    entry = {"id": MODEL, "object": "model"}
    pages = {"/v1/models": {"object": "list", "data": [entry]}}
    if kind == "llama-server":
        entry["owned_by"] = "llamacpp"
        pages["/props"] = {
            "default_generation_settings": {"n_ctx": context},
            "total_slots": slots,
            "build_info": "b0-scripted",
            "chat_template": "scripted",
        }
    elif kind == "vllm":
        entry.update(owned_by="vllm", max_model_len=context)
        pages["/version"] = {"version": "0.0"}
    elif kind == "ollama":
        entry["owned_by"] = "library"
        pages["/api/version"] = {"version": "0.0"}
        pages["/api/tags"] = {"models": [{"name": MODEL, "digest": "abc"}]}
        pages["/api/ps"] = {"models": [{"name": MODEL, "context_length": context}]}
    elif kind == "lm-studio":
        entry["owned_by"] = "organization_owner"
        loaded = {"id": MODEL, "state": "loaded", "loaded_context_length": context}
        pages["/api/v0/models"] = {"data": [loaded]}
    else:
        assert kind == "unknown", kind
    return pages


@contextmanager
def serve(respond, *, slots=1, context=16384, kind="llama-server", root="/v1", host="127.0.0.1"):
    """Serve `respond(body)`, which gives a completion, a `Raw` or `RESET`.

    `slots` is only what the server says of itself: every request gets a thread.
    """
    connections, over = set(), threading.Event()

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def handle(self):
            connections.add(self.connection)
            with suppress(ConnectionError):
                super().handle()
            connections.discard(self.connection)

        def do_GET(self):
            self.answer(
                server.pages.get(
                    self.path if self.path in server.pages else self.path.partition("?")[0],
                    Raw(404, "Not Found", "text/plain"),
                )
            )

        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if self.path.partition("?")[0] != f"{root}/chat/completions":
                return self.do_GET()
            server.requests.append(body)
            self.answer(respond(body))

        def answer(self, reply):
            server.headers.append({name.lower(): value for name, value in self.headers.items()})
            server.paths.append(self.path)
            if reply is RESET:
                linger = struct.pack("ii", 1, 0)
                self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
                self.connection.close()
                self.close_connection = True
                return
            raw = reply if isinstance(reply, Raw) else Raw(200, reply)
            data = raw.body if isinstance(raw.body, (str, bytes)) else json.dumps(raw.body)
            data = data.encode() if isinstance(data, str) else data
            headers = {"Content-Type": raw.content_type, "Content-Length": len(data), **raw.headers}
            head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
            head = f"HTTP/1.1 {raw.status} -\r\n{head}\r\n".encode()
            for piece in [head, *(bytes([b]) for b in data)] if raw.trickle else [head + data]:
                self.wfile.write(piece)
                time.sleep(raw.trickle)

    class Listener(ThreadingHTTPServer):
        request_queue_size = 128

    def accept():  # serve_forever would see a shutdown only at its next poll
        while not over.is_set():
            listener.handle_request()

    with Listener((host, 0), Handler) as listener:
        server = Server(f"http://{host}:{listener.server_port}{root}", _pages(kind, slots, context))
        server.pages[f"{root}/models"] = server.pages.pop("/v1/models")
        (accepting := threading.Thread(target=accept, daemon=True)).start()
        try:
            yield server
        finally:
            over.set()
            socket.create_connection(listener.server_address).close()
            accepting.join()
            # Otherwise a kept-alive connection would go on being answered.
            for connection in list(connections):
                with suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)
