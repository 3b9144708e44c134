"""HTTP to one server, with each failure laid at the right door."""

from __future__ import annotations

import ipaddress
import json
import re
from typing import Any
from urllib.parse import urlsplit

import openai

from kestrel_bench.core.errors import ModelFault, ServerError
from kestrel_bench.core.model import Json

# llama-server's "Context size has been exceeded" is left out on purpose: it says that other
# requests have filled a cache that the slots share.
_MODEL_FAULTS = {
    "context_overflow": re.compile(
        r"exceed_context_size_error|exceeds the available context size"  # llama-server
        r"|context_length_exceeded|maximum (context|model) length|context length is only"  # vLLM
        r"|context length of only|greater than the context length"  # LM Studio
        r"|exceeds (the )?(max(imum)? )?context length|longer than the context length",  # Ollama
        re.IGNORECASE,
    ),
    "bad_output": re.compile(
        r"does not match the expected .* format|failed to parse input at pos"  # llama-server
        r"|error parsing tool call|XML syntax error",  # Ollama
        re.IGNORECASE,
    ),
    "refused": re.compile(r"content_filter|content_policy_violation"),
}
_CONNECT_SECONDS = 10


class BadAnswer(ServerError):
    """The server answered, but not with what was asked for."""

    def __init__(self, message: str, status: int = 200) -> None:
        retry = status in (200, 408, 409, 429) or status >= 500
        super().__init__(message, retry, gone=300 <= status < 400 or 401 <= status <= 405)
        self.status = status


class Connection:
    """Talks to the server at `url` and to no other. Safe to share between threads."""

    def __init__(self, url: str, key: str) -> None:
        host = urlsplit(url).hostname or ""
        headers = {"Content-Type": "application/json", "User-Agent": "kestrel-bench"}
        if key:
            headers["Authorization"] = f"Bearer {key}"

        class Client(openai.OpenAI):
            # The SDK's own headers hold OPENAI_* variables, which are meant for another server.
            @property
            def default_headers(self) -> dict[str, Any]:
                return headers

        self._options: Any = {} if key else {"headers": {"Authorization": openai.Omit()}}
        self._client = Client(
            base_url=url,
            api_key=key or "none",
            max_retries=0,
            http_client=openai.DefaultHttpxClient(
                follow_redirects=False, trust_env=not _is_loopback(host)
            ),
        )
        secrets = [rf"(?<![\w-])(?i:{re.escape(host)})(?![\w-])(:\d+)?"]
        self._secret = re.compile("|".join([re.escape(key), *secrets] if key else secrets))

    def close(self) -> None:
        self._client.close()

    def send(self, url: str, body: Json | None = None, seconds: float = 30) -> Json:
        """GET, or POST if there is a body. Bytes go both ways: the SDK's types cost CPU."""
        timeout = openai.Timeout(seconds, connect=_CONNECT_SECONDS)
        options: Any = {**self._options, "timeout": timeout}
        try:
            if body is None:
                data = self._client.get(url, cast_to=bytes, options=options)
            else:
                content = json.dumps(body).encode()
                data = self._client.post(url, cast_to=bytes, content=content, options=options)
        except openai.APIStatusError as error:
            raise self._fault(error.status_code, error.response.text) from None
        except openai.APIConnectionError as error:
            cause = error.__cause__ or error
            if type(cause).__name__ in ("ConnectError", "ConnectTimeout", "ProxyError"):
                message = f"cannot connect to the server ({self._clean(cause)})"
                raise ServerError(message, retry=True, gone=True) from None
            if isinstance(error, openai.APITimeoutError):
                raise ServerError(f"no reply within {seconds:.0f} s", retry=True) from None
            raise ServerError(f"the connection broke ({self._clean(cause)})", retry=True) from None
        try:
            # Like llama.cpp, a server may cut a reply in the middle of a character.
            reply = json.loads(data.decode("utf-8", "replace"), parse_constant=lambda _: None)
        except (ValueError, RecursionError):
            reply = None
        if not isinstance(reply, dict):
            start = self._clean(data.decode("utf-8", "replace"))
            raise BadAnswer(f"the reply is not a JSON object: {start}")
        if reply.get("error") and not reply.get("choices"):
            raise self._fault(200, json.dumps(reply))
        return reply

    def _fault(self, status: int, text: str) -> Exception:
        try:
            error = json.loads(text)
            error = error.get("error") or error
        except (ValueError, AttributeError, RecursionError):
            error = text
        labels = ""
        if isinstance(error, dict):
            labels = f"{error.get('type')} {error.get('code')}"
            error = error.get("message") or error
        message = f"HTTP {status}: {self._clean(error)}"
        if 300 <= status < 400:
            return BadAnswer(f"HTTP {status}: a redirect, which is not followed", status)
        if status in (401, 403):
            return BadAnswer(f"{message} (set KESTREL_API_KEY to the server's key)", status)
        if status in (200, 400, 413, 422, 500):
            # Only the start is searched: the rest may quote the request.
            start = f"{labels} {error}"[:400]
            for ending, sign in _MODEL_FAULTS.items():
                if sign.search(start):
                    return ModelFault(ending, message)
        return BadAnswer(message, status)

    def _clean(self, text: object) -> str:
        """One short line, fit for a log that may be shared."""
        line = " ".join(self._secret.sub("***", str(text)).split())[:400]
        return "".join(char if char.isprintable() else "?" for char in line)


def _is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")
    return address.is_loopback or address.is_unspecified
