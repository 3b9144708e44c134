"""Requests to one server, through the `openai` client. Retrying is left to the caller."""

import ipaddress
import json
import re
import ssl
import time
from contextlib import closing
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import httpx2

from kestrel_bench.core.errors import ServerError
from kestrel_bench.core.model import Json
from kestrel_bench.models.refusals import BadAnswer, billed, read_refusal

_CONNECT_SECONDS = 10


class Connection:
    """Talks to the server at `url` and to no other. Safe to share between threads."""

    def __init__(self, url: str, key: str, query: str = "") -> None:
        """`query` is added to the address of every request."""
        import openai  # it takes a second, which commands that call no model shouldn't pay

        host, self._query = urlsplit(url).hostname or "", query
        # Loading the system's certificates takes 50 ms. With no use for TLS, none is trusted.
        no_tls = is_loopback(host) and urlsplit(url).scheme == "http"
        transport = httpx2.Client(
            follow_redirects=False,
            verify=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT) if no_tls else True,
            trust_env=not is_loopback(host),
            limits=httpx2.Limits(max_connections=None),
        )
        self._client = openai.OpenAI(
            base_url=url, api_key="unused", max_retries=0, http_client=transport
        )
        # The client makes headers out of OPENAI_* variables, so we leave out all of its own.
        self._headers: dict[str, Any] = {
            **{name.lower(): openai.omit for name in self._client.default_headers},
            "content-type": "application/json",
            "user-agent": "kestrel-bench",
            "authorization": f"Bearer {key}" if key else openai.omit,
        }
        if key and "api-version=" in query:  # Azure's dated API takes a key under this name
            self._headers["api-key"] = key
        self._resume_at = 0.0
        # Some gateways take their key in the query.
        values = [value for name, value in parse_qsl(query) if name != "api-version"]
        secrets = [re.escape(s) for s in (key, query, *(v for v in values if len(v) > 7)) if s]
        self._secret = re.compile(
            "|".join([*secrets, rf"(?<![\w-])(?i:{re.escape(host)})(?![\w-])(:\d+)?"])
        )

    def close(self) -> None:
        """Close every open connection to the server."""
        self._client.close()

    def wait_left(self) -> float:
        """Seconds until the time that the server named for the next request."""
        return max(0.0, self._resume_at - time.monotonic())

    def send(self, url: str, body: Json | None = None, seconds: float = 30) -> Json:
        """GET, or POST if there is a body. Raises `ServerError` or `ModelFault` on failure."""
        while wait := self.wait_left():
            time.sleep(wait)
        if self._query:
            url += ("&" if "?" in url else "?") + self._query
        response, text = self._fetch(url, body, seconds)
        if response.is_success:
            try:
                reply = json.loads(text, parse_constant=lambda _: None)
            except (ValueError, RecursionError):
                reply = None
            if not isinstance(reply, dict):
                raise billed(BadAnswer(f"the reply is not a JSON object: {self._clean(text)}"))
            if reply.get("choices") or not reply.get("error"):
                return reply
        refusal = read_refusal(response.status_code, text, response.headers, self._clean)
        if isinstance(refusal, ServerError):
            self._resume_at = max(self._resume_at, time.monotonic() + refusal.wait)
        raise refusal

    def _fetch(self, url: str, body: Json | None, seconds: float) -> tuple[httpx2.Response, str]:
        import openai

        deadline, data = time.monotonic() + seconds, bytearray()
        timeout = openai.Timeout(seconds, connect=_CONNECT_SECONDS)
        how: dict[str, Any] = {"options": {"headers": self._headers, "timeout": timeout}}
        if body is not None:  # the client's own encoder fails on half a surrogate pair
            how["content"] = json.dumps(body).encode()
        request = self._client.get if body is None else self._client.post
        try:
            with closing(request(url, cast_to=httpx2.Response, stream=True, **how)) as response:
                # The time-out is for each read, and some hosts send spaces to stay within it.
                for chunk in response.iter_bytes():
                    if time.monotonic() > deadline:
                        raise httpx2.ReadTimeout("the reply took too long")
                    data += chunk
        except openai.APIStatusError as error:
            return error.response, error.response.text
        except openai.APIConnectionError as error:
            raise self._failure(error.__cause__, seconds) from None
        except httpx2.HTTPError as error:
            raise self._failure(error, seconds) from None
        # A server may cut a reply in the middle of a character, as llama.cpp does.
        return response, data.decode("utf-8", "replace")

    def _failure(self, cause: BaseException | None, seconds: float) -> ServerError:
        if isinstance(cause, (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError)):
            message = f"cannot connect to the server ({self._clean(cause)})"
            return ServerError(message, retry=True, gone=True)
        if isinstance(cause, httpx2.TimeoutException):
            return billed(ServerError(f"no reply within {seconds:.0f} s", retry=True))
        return billed(ServerError(f"the connection broke ({self._clean(cause)})", retry=True))

    def _clean(self, text: object) -> str:
        """One short line without the key or the host, since a log may be shared."""
        line = " ".join(self._secret.sub("***", str(text)).split())[:400]
        return "".join(char if char.isprintable() else "?" for char in line)


def is_loopback(host: str) -> bool:
    """Whether the host is this machine, judged without looking up its name."""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")
    return address.is_loopback or address.is_unspecified
