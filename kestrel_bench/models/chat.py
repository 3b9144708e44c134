"""A chat request in the form that one server takes, and the checks on its reply."""

import re
from collections.abc import Iterator

from kestrel_bench.core.errors import CallFailed, ModelFault, ServerError, model_changed
from kestrel_bench.core.model import Json, ModelChoice
from kestrel_bench.core.replies import as_object
from kestrel_bench.models.connection import Connection
from kestrel_bench.models.refusals import BadAnswer, billed
from kestrel_bench.models.served import Served, without_path

_NO_PENALTY = {
    "llama-server": {"repeat_penalty": 1.0},
    "lm-studio": {"repeat_penalty": 1.0},
    "vllm": {"repetition_penalty": 1.0},
}
# The fields that a request can do without, and the words by which a server's error may name each.
_OPTIONAL = {
    "chat_template_kwargs": "chat.?template.?kwargs|enable.?thinking",
    "reasoning_effort": "reasoning.?effort|think value|thinking.?(budget|level)|budget 0"
    "|reasoning is mandatory",
    "thinking": r"\bthinking\b(?! (mode|options|budget|level))",
    "presence_penalty": r"presence.?penalty|\bpenalty is not",
    "frequency_penalty": r"frequency.?penalty|\bpenalty is not",
    "repeat_penalty": "repeat.?penalty",
    "repetition_penalty": "repetition.?penalty",
    "cache_prompt": "cache.?prompt",
    "parallel_tool_calls": "parallel.?tool.?calls",
    "temperature": "temperature",
    "top_p": r"\btop.?p\b",
    "seed": r"\bseed\b",
    "random_seed": "random.?seed",
    "max_tokens": r"\bmax.?tokens",
}
# Gemini's documented stand-in, for a call in the history that it did not sign.
_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}
_SCHEMA_WITH_TOOLS = (
    "llama.cpp can't take response_format together with tools, as the model could then call none; "
    "drop the agent's output_type, or make the final answer a tool"
)


class Chat:
    """Sends chat requests to one model on one server. An instance is a `Model.complete`."""

    def __init__(
        self, connection: Connection, base: str, model: str, served: Served, choice: ModelChoice
    ) -> None:
        self._connection, self._url, self._served = connection, f"{base}/chat/completions", served
        self._thinking, self._extra = choice.thinking, choice.extra_body
        self._fields: Json = {
            "model": model,
            "presence_penalty": 0,
            "frequency_penalty": 0,
            "chat_template_kwargs": {"enable_thinking": choice.thinking},
            **_NO_PENALTY.get(served.kind, {}),
        }
        if not choice.thinking:
            self._fields["reasoning_effort"] = "none"
        if served.kind == "unknown" and choice.thinking:
            self._fields["reasoning_effort"] = "medium"  # from GPT-5.1 on, the default is none
        elif served.kind == "unknown":
            self._fields["thinking"] = {"type": "disabled"}  # DeepSeek's and Anthropic's switch
        if choice.exact:
            self._fields["cache_prompt"] = False
        # With more calls in flight than the server is known to take, each may wait for the others.
        jobs = choice.jobs or 1
        self._queue = max(1.0, jobs / (served.slots or (jobs if served.kind == "vllm" else 1)))
        self._refused: dict[str, str | None] = {}  # each field's new name, or None if it is dropped
        self._first: dict[str, str] = {}  # the model's name in the first reply, set atomically

    def __call__(self, body: Json) -> Json:
        request, served = self._request(body), self._served
        characters = sum(len(message.get("content") or "") for message in body["messages"])
        seconds = self._queue * time_limit(characters, body.get("max_tokens") or 4096)
        reply = self._send(request, seconds)
        try:
            _check_message(reply, served, characters)
            if name := without_path(reply.get("model")):
                reply["model"] = name
                if (first := self._first.setdefault("model", name)) != name:
                    raise model_changed(first, name)
            served.check_whole(request, reply)
        except CallFailed as failure:
            billed(failure, reply.get("usage"))
            raise
        return reply

    def prompt(self, body: Json) -> str:
        """The text that llama-server would give the model."""
        url = self._url.removesuffix("/chat/completions").removesuffix("/v1") + "/apply-template"
        return str(self._connection.send(url, self._request(body)).get("prompt", ""))

    def _request(self, body: Json) -> Json:
        penalties = {name: value for name, value in body.items() if name.endswith("_penalty")}
        request = with_chosen_tools({**body, **self._fields, **penalties})
        if self._served.kind == "llama-server" and _has_schema_and_tools(request):
            raise ServerError(_SCHEMA_WITH_TOOLS)
        if body.get("tools"):
            request.setdefault("parallel_tool_calls", self._served.parallel_calls)
        if not self._served.parallel_calls:
            request["messages"] = list(_one_call_each(body["messages"]))
        request |= self._extra
        return {k: v for k, v in request.items() if v is not None or k not in self._extra}

    def _send(self, wanted: Json, seconds: float) -> Json:
        """Send the request. If the server refuses an optional field, send it again without."""
        refused, is_signed = dict(self._refused), False
        while True:
            request = dict(wanted)
            for field, name in refused.items():
                if field in request:
                    value = request.pop(field)
                    request.update({name: value} if name else {})
            try:
                reply = self._connection.send(self._url, request, seconds)
                break
            except BadAnswer as error:
                if error.status not in (400, 422):
                    raise
                if "failed to parse grammar" in str(error) and _has_schema_and_tools(request):
                    raise ServerError(f"{error} ({_SCHEMA_WITH_TOOLS})") from None
                if "tools with reasoning_effort" in str(error) and self._thinking:
                    # OpenAI's words. To drop the field would run the model with thinking off.
                    raise ServerError(f"{error} (run without --thinking)", gone=True) from None
                if "thought_signature" in str(error) and not is_signed:
                    wanted = {**wanted, "messages": list(map(_signed, wanted["messages"]))}
                    is_signed = True
                elif named := _first_named(str(error), request.keys() - {*refused, *self._extra}):
                    refused[named] = _other_name(named, str(error))
                else:
                    raise
            except ModelFault as fault:
                # Some refuse a prompt that fits if the reply's limit doesn't. With no limit they
                # write until the context is full, as the other servers do.
                blames_limit = self._served.kind == "vllm" or re.search(
                    r"max_\w*tokens|(in|for) the (completion|output)", fault.message
                )
                if fault.ending != "context_overflow" or not (
                    blames_limit and "max_tokens" in wanted
                ):
                    raise
                wanted = {key: value for key, value in wanted.items() if key != "max_tokens"}
        # Kept only once it has helped: a refusal may quote a field that was not its cause.
        self._refused = {**self._refused, **refused}
        return {**reply, "refused_fields": refused} if refused else reply


def time_limit(characters: int, max_tokens: int) -> float:
    """Seconds for a call, ample for a CPU that reads five tokens a second and writes one."""
    return 120 + characters / 4 / 5 + max_tokens


def with_chosen_tools(request: Json) -> Json:
    """Offer only the tools that `tool_choice` names, since llama.cpp ignores the names."""
    if not isinstance(choice := request.get("tool_choice"), dict):
        return request
    allowed = choice.get("allowed_tools") or {"mode": "required", "tools": [choice]}
    names = [_tool_name(tool) for tool in allowed["tools"]]
    tools = [tool for tool in request.get("tools", ()) if _tool_name(tool) in names]
    if not tools:
        raise ServerError("tool_choice names a tool that is not among the request's tools")
    return {**request, "tools": tools, "tool_choice": allowed["mode"]}


def _tool_name(tool: object) -> object:
    """The name in a tool's schema, or None."""
    return as_object(as_object(tool).get("function")).get("name")


def _one_call_each(messages: list[Json]) -> Iterator[Json]:
    """Split a reply with several tool calls, for a template that can show only one in a reply."""
    later: dict[str, Json] = {}
    for message in messages:
        first, *others = message.get("tool_calls") or [None]
        for call in others:
            later[call["id"]] = {"role": "assistant", "content": "", "tool_calls": [call]}
        if message.get("tool_call_id") in later:
            yield later.pop(message["tool_call_id"])
        yield {**message, "tool_calls": [first]} if others else message


def _signed(message: Json) -> Json:
    """Give a tool call the signature that Gemini demands, unless it has one."""
    if not (calls := message.get("tool_calls")):
        return message
    return {**message, "tool_calls": [{"extra_content": _UNSIGNED, **calls[0]}, *calls[1:]]}


def _first_named(refusal: str, sent: set[str]) -> str | None:
    """The optional field that an error names first. Later ones may only be quoted."""
    named = [
        (found.start(), field)
        for field in sent & _OPTIONAL.keys()
        if (found := re.search(_OPTIONAL[field], refusal, re.IGNORECASE))
    ]
    return min(named)[1] if named else None


def _other_name(field: str, refusal: str) -> str | None:
    if field == "seed" and "extra_forbidden" in refusal:  # Mistral's words
        return "random_seed"
    return "max_completion_tokens" if field == "max_tokens" else None


def _has_schema_and_tools(request: Json) -> bool:
    has_schema = as_object(request.get("response_format")).get("type", "text") != "text"
    return has_schema and bool(request.get("tools")) and request.get("tool_choice") != "none"


def _check_message(reply: Json, served: Served, characters: int) -> None:
    """Raise the server's or the model's failure if the reply holds no usable message."""
    choices = reply.get("choices")
    first = as_object(choices[0] if isinstance(choices, list) and choices else None)
    message, finish = first.get("message"), str(first.get("finish_reason")).lower()
    wrote = any(value for part, value in as_object(message).items() if part != "role")
    read = as_object(reply.get("usage")).get("prompt_tokens")
    if served.kind == "lm-studio" and not wrote and not read:  # how it can report an overflow
        if served.context and characters > 2 * served.context:
            raise ModelFault("context_overflow", f"the prompt exceeds {served.context} tokens")
        raise ServerError("the reply has neither text nor usage", retry=True)
    if "malformed_function_call" in f"{finish} {first.get('native_finish_reason')}".lower():
        raise ModelFault("bad_output", "the server withheld a malformed call")
    if finish in ("error", "abort", "insufficient_system_resource"):
        raise ServerError("the server gave up in the middle of the reply", retry=True)
    if not isinstance(message, dict):
        if finish.startswith("content_filter"):
            raise ModelFault("refused", "the server's content filter withheld the reply")
        if finish != "length":
            raise ServerError("the reply holds no message", retry=True)
        first["message"] = {"role": "assistant"}  # hidden reasoning took the whole limit
