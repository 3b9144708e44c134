"""A loopback server that plays a two-call skills episode after a fixed delay, and does no more.

It prints its address, and serves until its input closes. GET /busy gives the share of slot time
in use between the first call and the last.
"""

import json
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

_SLOTS, _DELAY = int(sys.argv[1]), float(sys.argv[2])
_LOAD = {"name": "load_skill", "arguments": '{"name": "shipping"}'}
_slots = threading.Semaphore(_SLOTS)
_spans: list[tuple[float, float]] = []


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        if self.path == "/busy":
            whole = max(end for _, end in _spans) - min(start for start, _ in _spans)
            self._send({"calls": len(_spans), "busy": len(_spans) * _DELAY / (whole * _SLOTS)})
        elif self.path == "/props":
            self._send({"total_slots": _SLOTS, "default_generation_settings": {"n_ctx": 16384}})
        else:
            self._send({"data": [{"id": "instant", "owned_by": "llamacpp"}]})

    def do_POST(self) -> None:
        size = int(self.headers["Content-Length"])
        loaded = json.loads(self.rfile.read(size))["messages"][-1]["role"] == "tool"
        with _slots:
            start = time.perf_counter()
            time.sleep(_DELAY)
            _spans.append((start, time.perf_counter()))
        calls = {"tool_calls": [{"id": "call_1", "type": "function", "function": _LOAD}]}
        message = {"content": "ANSWER: 20.16"} if loaded else {"content": None, **calls}
        choice = {
            "index": 0,
            "message": {"role": "assistant", **message},
            "finish_reason": "stop" if loaded else "tool_calls",
        }
        usage = {"prompt_tokens": size // 4, "completion_tokens": 9, "total_tokens": size // 4 + 9}
        head = {"id": "1", "object": "chat.completion", "created": 0, "model": "instant"}
        self._send({**head, "choices": [choice], "usage": usage})

    def _send(self, body: object) -> None:
        data = json.dumps(body)
        head = f"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: {len(data)}"
        self.wfile.write(f"{head}\r\n\r\n{data}".encode())


ThreadingHTTPServer.request_queue_size = 128
with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as _server:
    threading.Thread(target=_server.serve_forever, daemon=True).start()
    print(f"http://127.0.0.1:{_server.server_port}", flush=True)
    sys.stdin.read()
