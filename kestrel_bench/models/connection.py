"""HTTP to one server: the key, the time-out, and the waits that it asks for."""

import json
import re
import ssl
import time
from concurrent import futures
from urllib.parse import parse_qsl, urlsplit

import httpx2

from kestrel_bench.core.errors import ServerError
from kestrel_bench.core.model import Json
from kestrel_bench.core.threads import DaemonThreads
from kestrel_bench.models.address import is_loopback
from kestrel_bench.models.refusals import BadAnswer, read_refusal

_CONNECT_SECONDS = 10


class Connection:
    """Talks to the server at `url` and to no other. Safe to share between threads."""

    def __init__(self, url: str, key: str, query: str = "") -> None:
        """`query` goes with every request."""
        host, self._query = urlsplit(url).hostname or "", query
        headers = {"Content-Type": "application/json", "User-Agent": "kestrel-bench"}
        if key:
            headers["Authorization"] = f"Bearer {key}"
            if "api-version=" in query:  # Azure's dated API takes a key under this name
                headers["api-key"] = key
        # Loading the system's certificates takes 50 ms. With no use for TLS, none is trusted.
        no_tls = is_loopback(host) and urlsplit(url).scheme == "http"
        self._client = httpx2.Client(
            headers=headers,
            verify=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT) if no_tls else True,
            trust_env=not is_loopback(host),
            limits=httpx2.Limits(max_connections=None),
        )
        self._resume_at = 0.0
        # Some gateways take their key in the query.
        values = [value for name, value in parse_qsl(query) if name != "api-version"]
        secrets = [re.escape(s) for s in (key, query, *(v for v in values if len(v) > 7)) if s]
        self._secret = re.compile(
            "|".join([*secrets, rf"(?<![\w-])(?i:{re.escape(host)})(?![\w-])(:\d+)?"])
        )

    def close(self) -> None:
        self._client.close()

    def wait_left(self) -> float:
        """Seconds until the time that the server named for the next request."""
        return max(0.0, self._resume_at - time.monotonic())

    def send(self, url: str, body: Json | None = None, seconds: float = 30) -> Json:
        """GET, or POST if there is a body. `seconds` is for the whole call."""
        while wait := self.wait_left():
            time.sleep(wait)
        if self._query:
            url += ("&" if "?" in url else "?") + self._query
        try:
            # The library's time-outs are for each read, which a reply that trickles never reaches.
            response, text = DaemonThreads().submit(self._fetch, url, body, seconds).result(seconds)
        except (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError) as error:
            message = f"cannot connect to the server ({self._clean(error)})"
            raise ServerError(message, retry=True, gone=True) from None
        except (httpx2.TimeoutException, futures.TimeoutError):
            raise ServerError(f"no reply within {seconds:.0f} s", retry=True) from None
        except httpx2.HTTPError as error:
            raise ServerError(f"the connection broke ({self._clean(error)})", retry=True) from None
        if response.is_success:
            try:
                reply = json.loads(text, parse_constant=lambda _: None)
            except (ValueError, RecursionError):
                reply = None
            if not isinstance(reply, dict):
                raise BadAnswer(f"the reply is not a JSON object: {self._clean(text)}")
            if reply.get("choices") or not reply.get("error"):
                return reply
        refusal = read_refusal(response.status_code, text, response.headers, self._clean)
        if isinstance(refusal, ServerError):
            self._resume_at = max(self._resume_at, time.monotonic() + refusal.wait)
        raise refusal

    def _fetch(self, url: str, body: Json | None, seconds: float) -> tuple[httpx2.Response, str]:
        deadline, data = time.monotonic() + seconds, bytearray()
        method, content = ("GET", None) if body is None else ("POST", json.dumps(body).encode())
        timeout = httpx2.Timeout(seconds, connect=_CONNECT_SECONDS)
        with self._client.stream(method, url, content=content, timeout=timeout) as response:
            for chunk in response.iter_bytes():
                if time.monotonic() > deadline:  # hang up, so that the server stops writing
                    raise futures.TimeoutError
                data += chunk
        # Like llama.cpp, a server may cut a reply in the middle of a character.
        return response, data.decode("utf-8", "replace")

    def _clean(self, text: object) -> str:
        """One short line, fit for a log that may be shared."""
        line = " ".join(self._secret.sub("***", str(text)).split())[:400]
        return "".join(char if char.isprintable() else "?" for char in line)
