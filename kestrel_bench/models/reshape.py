"""Rewriting a request that some servers would refuse or misread. No argument is changed."""

from collections.abc import Iterator

from kestrel_bench.core.errors import ServerError
from kestrel_bench.core.model import Json
from kestrel_bench.core.replies import as_object

# Gemini's documented stand-in, for a call in the history that it did not sign.
_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}


def with_chosen_tools(request: Json) -> Json:
    """Offer only the tools that `tool_choice` names, since llama.cpp ignores the names."""
    if not isinstance(choice := request.get("tool_choice"), dict):
        return request
    allowed = choice.get("allowed_tools") or {"mode": "required", "tools": [choice]}
    names = [tool_name(tool) for tool in allowed["tools"]]
    tools = [tool for tool in request.get("tools", ()) if tool_name(tool) in names]
    if not tools:
        raise ServerError("tool_choice names a tool that is not among the request's tools")
    return {**request, "tools": tools, "tool_choice": allowed["mode"]}


def tool_name(tool: object) -> object:
    """The name in a tool's schema, or None."""
    return as_object(as_object(tool).get("function")).get("name")


def one_system_message(messages: list[Json]) -> list[Json]:
    """Merge the system messages into one at the start, the only place where Qwen3.5 takes it."""
    texts = [message["content"] for message in messages if message["role"] == "system"]
    others = [message for message in messages if message["role"] != "system"]
    if not any(message["role"] == "system" for message in messages[1:]):
        return messages
    if others and others[-1]["role"] == "assistant" and messages[-1]["role"] == "system":
        # If the assistant's message came last, a server would continue it instead of replying.
        return one_system_message([*messages[:-1], {**messages[-1], "role": "user"}])
    return [{"role": "system", "content": "\n\n".join(texts)}, *others]


def one_call_each(messages: list[Json]) -> Iterator[Json]:
    """Split a reply with several tool calls, for a template that can show only one in a reply."""
    later: dict[str, Json] = {}
    for message in messages:
        first, *others = message.get("tool_calls") or [None]
        for call in others:
            later[call["id"]] = {"role": "assistant", "content": "", "tool_calls": [call]}
        if message.get("tool_call_id") in later:
            yield later.pop(message["tool_call_id"])
        yield {**message, "tool_calls": [first]} if others else message


def signed(message: Json) -> Json:
    """Give a tool call the signature that Gemini demands, unless it has one."""
    if not (calls := message.get("tool_calls")):
        return message
    return {**message, "tool_calls": [{"extra_content": _UNSIGNED, **calls[0]}, *calls[1:]]}
