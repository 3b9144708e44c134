"""Reading a server's error: whose fault it is, and whether and when to ask again."""

import json
import re
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from typing import TypeVar

from kestrel_bench.core.errors import LONGEST_WAIT, CallFailed, ModelFault, ServerError
from kestrel_bench.core.replies import as_object

_Failure = TypeVar("_Failure", bound=CallFailed)

# Errors that are the model's fault, by ending; the first match wins. llama-server's "Context size
# has been exceeded" is left out on purpose: it means that other requests filled a shared cache.
_MODEL_FAULTS = {
    "context_overflow": (
        r"exceed_context_size_error|context_length_exceeded|maximum (context|model|prompt) length"
        r"|context length (is|of) only"
        r"|(exceed\w*|(longer|greater|larger) than)[\w\s'(),]{1,40}"
        r"(context[ _](length|size|window|limit)|max_model_len|max_seq_len)"
        r"|(input|prompt)[\w\s'(),:]{1,50}(exceed\w*|(longer|greater) than) (the )?"
        r"(max\w* (\w+ ){0,2}(length|tokens)|configured limit|(model's )?(token )?limit)"
        r"|(input|prompt) (\(\d+ tokens\) )?(is )?too long|exceeded model token limit"
        r"|reduce the length of the messages|`inputs` (tokens \+|must have less than)"
    ),
    "cut_off": (
        r"(failed to parse JSON|error parsing tool call).*unexpected (end of JSON|EOF)"  # Ollama
        r"|XML syntax error.*unexpected EOF"
        r"|max_tokens or model output limit was reached"  # OpenAI, when reasoning took it all
    ),
    "bad_output": (
        r"does not match the expected .* format|failed to parse input at pos"  # llama-server
        r"|error parsing tool call|XML syntax error|failed to parse JSON: invalid char"  # Ollama
        r"|tool_use_failed|output_parse_failed"  # Groq
    ),
    "refused": r"content_filter|content_policy_violation",
}


class BadAnswer(ServerError):
    """The server answered, but not with what was asked for."""

    def __init__(self, message: str, status: int = 200, wait: float = 0.0) -> None:
        retry = status in (200, 408, 409, 429) or status >= 500
        gone = 300 <= status < 400 or 401 <= status <= 405
        super().__init__(message, retry, gone, wait)
        self.status = status


def billed(failure: _Failure, usage: object = None) -> _Failure:
    """Mark a failure as one that came after the model may have worked, so that a budget counts it.

    `usage` is the server's own count of the tokens, if it sent one.
    """
    failure.usage = as_object(usage) or None
    failure.may_be_billed = failure.usage is None
    return failure


def read_refusal(
    status: int, text: str, headers: Mapping[str, str], clean: Callable[[object], str]
) -> ServerError | ModelFault:
    """The exception for an error reply. `clean` makes the server's words fit for a log."""
    try:
        body = json.loads(text, parse_constant=lambda _: None)
        body = body[0] if isinstance(body, list) else body  # Gemini wraps it in a list
        error = body.get("error") or body
    except (ValueError, AttributeError, IndexError, RecursionError):
        body, error = {}, text
    wait = _asked_wait(headers, text) if status == 429 or status >= 500 else 0.0
    failure = _classify(status, error, wait, clean)
    if isinstance(failure, ModelFault):
        model_ran = failure.ending != "context_overflow"
    else:  # 503 and 529 mean that the server is too busy to start
        model_ran = status in (200, 408) or (status >= 500 and status not in (503, 529))
    usage = body.get("usage") or as_object(error).get("usage")
    return billed(failure, usage) if usage or model_ran else failure


def _classify(
    status: int, error: object, wait: float, clean: Callable[[object], str]
) -> ServerError | ModelFault:
    labels = ""
    if isinstance(error, dict):
        labels = f"{error.get('type')} {error.get('code')}"
        param = error.get("param")
        error = error.get("message") or error
        if isinstance(param, str) and param not in str(error):
            error = f"{param}: {error}"
    message = f"HTTP {status}: {clean(error)}"
    if 300 <= status < 400:
        return BadAnswer(f"HTTP {status}: a redirect, which is not followed", status)
    if status in (401, 403):
        return BadAnswer(f"{message} (set KESTREL_API_KEY to the server's key)", status)
    if "insufficient_quota" in labels:  # a 429 that no wait cures
        return ServerError(message, gone=True)
    if status in (200, 400, 413, 422, 500) and "rate_limit" not in labels:
        # Only the start is searched: the rest may quote the request.
        start = f"{labels} {error}"[:400]
        for ending, sign in _MODEL_FAULTS.items():
            if re.search(sign, start, re.IGNORECASE | re.DOTALL):
                return ModelFault(ending, message)
    if wait > LONGEST_WAIT:
        limit = f"it asks for a wait of {wait:,.0f} s, and a call waits {LONGEST_WAIT} s at most"
        return ServerError(f"{message} ({limit})", gone=True)
    return BadAnswer(message, status, wait)


def _asked_wait(headers: Mapping[str, str], text: str) -> float:
    in_body = re.search(r'"retryDelay":\s*"([\d.]+)s"', text)  # Gemini sends no header
    after = headers.get("retry-after") or (in_body[1] if in_body else "")
    for number, unit in ((headers.get("retry-after-ms", ""), 0.001), (after, 1)):
        if re.fullmatch(r"\d+(\.\d+)?", number):
            return float(number) * unit
    with suppress(ValueError, OverflowError):
        if date := parsedate_tz(after):
            return max(0.0, mktime_tz(date) - time.time())
    return 0.0
