"""What `episode.client` takes and returns, in the shapes that code for OpenAI's client expects."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from kestrel_bench.core.model import Json
from kestrel_bench.core.replies import Reply, Usage

# Options of OpenAI's client that say how to send a request, and are no part of it.
_TRANSPORT = ("timeout", "extra_headers", "extra_query", "stream", "stream_options")


@dataclass(frozen=True)
class Choice:
    message: Reply
    index: int = 0

    @property
    def finish_reason(self) -> str:
        return self.message.finish_reason


@dataclass(frozen=True)
class Response:
    choices: tuple[Choice]
    usage: Usage
    model: str
    id: str
    created: int = 0  # not the time, since a resumed episode must see the same
    object: str = "chat.completion"

    def model_dump(self, **options: Any) -> Json:
        (choice,) = self.choices
        message = choice.message.as_message()
        only = {"index": 0, "message": message, "finish_reason": choice.finish_reason}
        return {**vars(self), "choices": [only], "usage": self.usage.model_dump()}

    to_dict = model_dump

    def as_stream(self) -> Iterator[Any]:
        """The whole reply as one chunk."""
        from openai.types.chat import ChatCompletionChunk

        chunk = {**self.model_dump(), "object": "chat.completion.chunk"}
        delta = chunk["choices"][0]["delta"] = chunk["choices"][0].pop("message")
        for index, call in enumerate(delta.get("tool_calls", ())):
            call["index"] = index
        yield ChatCompletionChunk.construct(**chunk)


def request_fields(given: Json) -> Json:
    """The keywords of `create` as fields of a request. None and `openai.omit` mean not given."""
    fields = {**given, **(given.get("extra_body") or {}), "extra_body": None}
    if limit := fields.pop("max_completion_tokens", None):
        fields["max_tokens"] = limit
    return {
        name: value
        for name, value in fields.items()
        if name not in _TRANSPORT and (value or isinstance(value, int | float))
    }


def message_as_json(message: Any) -> Json:
    """A message that was written as a dict, or returned by an earlier call, or is a mix of both."""
    fields = _as_json(message)
    if calls := fields.pop("tool_calls", None):
        fields["tool_calls"] = [_as_json(call) for call in calls]
    return fields


def _as_json(value: Any) -> Json:
    return dict(value.model_dump(exclude_none=True) if hasattr(value, "model_dump") else value)
