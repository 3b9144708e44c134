"""Reads a server's raw response into types that code for OpenAI's client can use."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from kestrel_bench.core.model import Json

_THINKING = re.compile(r"<think>.*?(?:</think>|\Z)", re.DOTALL)
_CALL_AS_TEXT = re.compile(r"<tool_call>|<function=|\[TOOL_CALLS\]|<\|python_tag\|>")
_BARE_CALL = re.compile(
    r'\s*(?:```\w*\s*)?(?:\[\s*)?\{\s*"name"\s*:\s*"[^"]*"\s*,\s*"(?:arguments|parameters)"\s*:'
)
MOST_TOKENS = 10**8  # in one call; more is a wrapped -1, or another mark for "unknown"
_CONTEXT_SLACK = 8  # servers stop a few tokens short of a full context
_REASONING_FIELDS = (
    "reasoning_content",
    "reasoning",
    "reasoning_details",
    "thinking",
    "thinking_blocks",
)
_FINISH = {"cut_off": "length", "context_overflow": "length", "refused": "content_filter"}
_EMPTY_THOUGHT = 3  # tokens: the two tags and a blank line
_SHORTEST_CALL = 8  # tokens; an empty reply with an empty thought has fewer


@dataclass(frozen=True)
class Function:
    name: str
    arguments: str  # always a JSON object: a server fails on a history that holds anything else


@dataclass(frozen=True)
class ToolCall:
    id: str
    function: Function
    arguments: Json | None  # None unless the model wrote a JSON object
    extra_content: Json | None = field(default=None, repr=False)  # Gemini wants it back
    written: str = field(default="", repr=False, compare=False)  # the arguments, digit for digit

    type = "function"

    def as_json(self, **options: Any) -> Json:
        call = {"id": self.id, "type": "function", "function": dict(vars(self.function))}
        return {**call, "extra_content": self.extra_content} if self.extra_content else call

    model_dump = as_json

    def texts(self) -> dict[str, str]:
        """The arguments that are text or numbers, all as text. A number keeps its own digits."""
        given = self.arguments or {}
        digits = json.loads(self.written, parse_float=str) if given and self.written else given
        return {
            name: _without_exponent(digits.get(name, value), value)
            if isinstance(value, float)
            else str(value)
            for name, value in given.items()
            if isinstance(value, str | int | float) and not isinstance(value, bool)
        }


@dataclass(frozen=True)
class Reply:
    """An assistant message without its reasoning. Only an `answered` one has tool calls."""

    content: str = ""
    ending: str = "answered"
    tool_calls: tuple[ToolCall, ...] = ()

    # So that code written for OpenAI's messages works on it.
    role = "assistant"
    refusal = function_call = None

    @property
    def finish_reason(self) -> str:
        return "tool_calls" if self.tool_calls else _FINISH.get(self.ending, "stop")

    def as_message(self, **options: Any) -> Json:
        message: Json = {"role": "assistant", "content": self.content}
        if self.tool_calls:
            message["tool_calls"] = [call.as_json() for call in self.tool_calls]
        return message

    model_dump = to_dict = as_message


@dataclass(frozen=True)
class Usage:
    """Token counts; None where the server gave none."""

    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    cached_tokens: int | None = None  # of the prompt tokens, those read from the server's cache
    cache_write_tokens: int | None = None  # and those written to it, which some hosts bill higher

    @property
    def total_tokens(self) -> int | None:
        if self.prompt_tokens is None or self.completion_tokens is None:
            return None
        return self.prompt_tokens + self.completion_tokens

    def model_dump(self, **options: Any) -> Json:
        names = ("prompt_tokens", "completion_tokens", "total_tokens")
        return {name: getattr(self, name) for name in names}


@dataclass(frozen=True)
class Choice:
    message: Reply
    finish_reason: str
    index: int = 0


@dataclass(frozen=True)
class Response:
    """What `episode.client` returns, in the shape of OpenAI's `ChatCompletion`."""

    choices: tuple[Choice]
    usage: Usage
    model: str
    id: str
    created: int = 0  # not the time, since a resumed episode must see the same
    object: str = "chat.completion"

    def model_dump(self, **options: Any) -> Json:
        choices = [{**vars(each), "message": each.message.as_message()} for each in self.choices]
        return {**vars(self), "choices": choices, "usage": self.usage.model_dump()}

    to_dict = model_dump

    def as_stream(self) -> Iterator[Any]:
        """The whole reply as one chunk."""
        from openai.types.chat import ChatCompletionChunk

        chunk = {**self.model_dump(), "object": "chat.completion.chunk"}
        delta = chunk["choices"][0]["delta"] = chunk["choices"][0].pop("message")
        for index, call in enumerate(delta.get("tool_calls", ())):
            call["index"] = index
        yield ChatCompletionChunk.construct(**chunk)


def without_reasoning(text: str) -> str:
    # A template may open the block itself, so that only its end is in the reply.
    return _THINKING.sub("", text).rpartition("</think>")[2]


def has_reasoning(response: Json) -> bool:
    """Whether the model thought first, by any of the signs that servers give."""
    message, usage = response["choices"][0]["message"], as_object(response.get("usage"))
    content = _text(message.get("content"))
    thoughts = content.partition("</think>")[0] if "think>" in content else ""
    parts = message.get("content") if isinstance(message.get("content"), list) else ()
    details = as_object(usage.get("completion_tokens_details"))
    counted = details.get("reasoning_tokens") or usage.get("reasoning_tokens")
    return (
        bool(thoughts.replace("<think>", "").strip())
        or any(_holds_words(message.get(name)) for name in _REASONING_FIELDS)
        or any(_is_reasoning(part) and _holds_words(part) for part in parts)
        or max(_count(counted) or 0, _only_in_total(usage)) > _EMPTY_THOUGHT
    )


def _is_reasoning(part: object) -> bool:
    kind = str(as_object(part).get("type"))
    return "thinking" in kind or "reasoning" in kind or as_object(part).get("thought") is True


def _holds_words(value: object) -> bool:
    """Whether reasoning, in any of its nestings, is more than an empty block."""
    if isinstance(value, dict):
        value = [value.get(key) for key in ("text", "thinking", "reasoning", "summary", "data")]
    if isinstance(value, list):
        return any(map(_holds_words, value))
    return isinstance(value, str) and bool(value.strip())


def read_usage(response: Json) -> Usage:
    """The counts of a response, which may hold nothing else. Reasoning counts as completion."""
    usage = as_object(response.get("usage"))
    message = response["choices"][0]["message"] if response.get("choices") else {}
    wrote = any(
        message.get(part) for part in ("content", "tool_calls", "reasoning_content", "reasoning")
    )
    prompt = _count(usage.get("prompt_tokens")) or None  # a prompt of 0 tokens was not counted
    completion = _count(usage.get("completion_tokens"))
    if hidden := _only_in_total(usage):
        completion = (completion or 0) + hidden
    if completion == 0 and (wrote or prompt is None):
        completion = None
    details = as_object(usage.get("prompt_tokens_details"))
    cached, stored = _count(details.get("cached_tokens")), _count(details.get("cache_write_tokens"))
    if cached is None:
        cached = _count(as_object(response.get("timings")).get("cache_n"))
    cached = cached if prompt and (cached or 0) <= prompt else None
    return Usage(prompt, completion, cached, stored or None)


def _only_in_total(usage: Json) -> int:
    """Gemini and xAI count reasoning in the total, and not in the completion tokens."""
    total, prompt = _count(usage.get("total_tokens")), _count(usage.get("prompt_tokens"))
    written = _count(usage.get("completion_tokens")) or 0
    return max(0, total - prompt - written) if total and prompt else 0


def read_reply(request: Json, response: Json, usage: Usage, context: int | None) -> Reply:
    choice = response["choices"][0]
    message, finish = choice["message"], choice.get("finish_reason")
    content = without_reasoning(_text(message.get("content"))).strip()
    raw_calls = message.get("tool_calls") or []
    written, limit = usage.completion_tokens, request.get("max_tokens")
    used_up = written is not None and limit is not None and written >= limit

    if str(finish).startswith(("content_filter", "refusal")) or message.get("refusal"):
        return Reply(content, "refused")
    if finish in ("model_length", "model_context_window_exceeded"):  # Mistral's, and Anthropic's
        return Reply(content, "context_overflow")
    if finish == "length" or (used_up and (raw_calls or finish == "tool_calls")):
        held = (usage.prompt_tokens or 0) + (written or 0)
        full = context is not None and not used_up and held >= context - _CONTEXT_SLACK
        return Reply(content, "context_overflow" if full else "cut_off")
    if not isinstance(raw_calls, list):
        return Reply(content, "bad_output")
    if raw_calls:
        # Servers give random, repeated or no ids. Ours count up, so that requests can be replayed.
        first = sum(len(earlier.get("tool_calls", ())) for earlier in request["messages"])
        calls = tuple(read_tool_call(raw, n) for n, raw in enumerate(raw_calls, first + 1))
        return Reply(content, tool_calls=calls)
    if _CALL_AS_TEXT.search(content) or (request.get("tools") and _BARE_CALL.match(content)):
        return Reply(content, "bad_output")
    if not content and request.get("tools") and was_withheld(response):
        return Reply(content, "bad_output")
    return Reply(content, "answered" if content else "empty")


def was_withheld(response: Json) -> bool:
    """Whether the server kept the model's output back, as Ollama does a call to an unknown tool."""
    message = response["choices"][0]["message"]
    text, written = _text(message.get("content")), read_usage(response).completion_tokens or 0
    returned = text.strip() or message.get("tool_calls") or has_reasoning(response)
    return not returned and written - len(text) >= _SHORTEST_CALL


def read_tool_call(raw: object, number: int) -> ToolCall:
    function = as_object(as_object(raw).get("function"))
    arguments = _arguments(function.get("arguments"))
    text = json.dumps(arguments or {}, ensure_ascii=False)
    name = _text(function.get("name")) or "unnamed"
    extra = as_object(as_object(raw).get("extra_content")) or None
    written = _text(raw_text) if isinstance(raw_text := function.get("arguments"), str) else ""
    # Mistral wants an id of 9 letters.
    return ToolCall(f"call{number:05}", Function(name, text), arguments, extra, written)


def _without_exponent(digits: object, value: float) -> str:
    """12.50 stays so, and 1e3 is 1000. A float of 0 may have an exponent too large to expand."""
    if "e" not in (text := str(digits)).lower():
        return text
    return f"{Decimal(text):f}" if value else "0"


def _arguments(raw: object) -> Json | None:
    if raw is None or (isinstance(raw, str) and not raw.strip()):
        return {}
    try:
        value = json.loads(raw) if isinstance(raw, str) else raw
        value = json.loads(_text(json.dumps(value, ensure_ascii=False, allow_nan=False)))
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def _text(value: object) -> str:
    if isinstance(value, list):
        value = "".join(
            _text(as_object(part).get("text")) for part in value if not _is_reasoning(part)
        )
    # Half a surrogate pair is valid JSON, but can be neither sent back nor printed.
    return value.encode("utf-8", "replace").decode() if isinstance(value, str) else ""


def as_object(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def _count(value: object) -> int | None:
    return value if type(value) is int and 0 <= value <= MOST_TOKENS else None
