"""Tool calls on llama.cpp's server, without the grammar that it would hold them to.

After a call, that grammar allows only another call or the end of the reply. A model that wants to
go on in prose therefore opens another call, again and again, up to the reply's limit.
`tool_choice: "none"` keeps the tools in the prompt, but turns off the grammar and with it the
server's parser, so we read the calls ourselves.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from kestrel_bench.core.errors import ModelFault, ServerError, UsageError
from kestrel_bench.core.model import Json, Model
from kestrel_bench.models.refusals import BadAnswer
from kestrel_bench.models.round_trip import FOLLOW_UP, conversation
from kestrel_bench.models.tool_calls import parse_reply, stop_strings, tags_each_call

_NO_GRAMMAR = {"tool_choice": "none"}


def without_grammar(model: Model, thinking: bool) -> Model:
    """The model with the grammar turned off, if it is on llama-server and we can read its calls."""
    if model.server != "llama-server" or not model.prompt or not _can_do_without(model.prompt):
        return model
    identity = {**model.identity, **_NO_GRAMMAR, "stop": "prose after a tool call"}
    return replace(model, complete=partial(_complete, model.complete, thinking), identity=identity)


def _can_do_without(prompt: Callable[[Json], str]) -> bool:
    request = conversation(FOLLOW_UP)
    try:
        return tags_each_call(prompt) and prompt(request) == prompt(request | _NO_GRAMMAR)
    except (ServerError, ModelFault) as error:
        # An old server shows no prompt, and the preflight reports a template that refuses. But to
        # pass over a busy server would change the identity, and so start a second run.
        if isinstance(error, BadAnswer) and error.status not in (429, 502, 503, 504):
            return False
        raise UsageError(f"The server did not show its prompt ({error}): try again.") from None


def _complete(complete: Callable[[Json], Json], thinking: bool, body: Json) -> Json:
    if not body.get("tools") or _needs_grammar(body):
        return complete(body)
    stops = stop_strings(body, after_calls=not thinking)
    response = complete({**body, **_NO_GRAMMAR, "stop": stops})
    choice = response["choices"][0]
    stopped = choice.get("finish_reason") == "stop"
    text = choice["message"].get("content") or ""
    read = parse_reply(text, body["tools"], turn=len(body["messages"]), stopped=stopped)
    if "tool_calls" in read:
        choice["message"] |= read
        if stopped:
            choice["finish_reason"] = "tool_calls"
    return response


def _needs_grammar(body: Json) -> bool:
    """Whether the request forces a call or a format, or begins the reply for the model."""
    return (
        body.get("tool_choice") not in (None, "auto")
        or body.get("parallel_tool_calls") is False
        or bool(body.get("response_format"))
        or body["messages"][-1].get("role") == "assistant"
    )
