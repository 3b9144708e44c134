"""A request as the text that the model reads, by its chat template."""

import functools
import json
from collections.abc import Iterable
from typing import Any

from jinja2 import TemplateError, Undefined

from kestrel_bench.core.errors import ServerError, UsageError
from kestrel_bench.core.model import Json
from kestrel_bench.models.catalogue import DATE
from kestrel_bench.models.embedded.llama import library

SEAM = "\ufdd0"  # a code point that Unicode keeps for a program's own use


def render(
    source: str,
    request: Json,
    thinking: bool = False,
    bos: str = "",
    eos: str = "",
    controls: Iterable[str] = (),
) -> str:
    """The prompt for a chat completion request, as transformers would render it.

    Where the request spells one of the `controls`, such as `<|im_end|>`, a SEAM is put inside it.
    Tokenise the parts between seams one by one, and that text stays text.
    """
    formatter = compile_template(source, bos, eos)
    controls = [text for text in controls if len(text) > 1]
    try:
        rendered = formatter(
            messages=_seamed([_for_template(message) for message in request["messages"]], controls),
            tools=_seamed(request.get("tools") or None, controls),
            enable_thinking=thinking,
            # The formatter would define these as None, and transformers doesn't define them.
            **dict.fromkeys(("functions", "function_call", "tool_choice"), Undefined()),
        )
    except Exception as error:  # a template is a program, and may raise anything
        raise ServerError(f"the chat template refused the request: {error}") from error
    return str(rendered.prompt)


def _seamed(value: Any, controls: list[str]) -> Any:
    if isinstance(value, dict):
        return {_seamed(key, controls): _seamed(item, controls) for key, item in value.items()}
    if isinstance(value, list):
        return [_seamed(item, controls) for item in value]
    if isinstance(value, str):
        for control in controls:
            value = value.replace(control, control[0] + SEAM + control[1:])
    return value


def _for_template(message: Json) -> Json:
    """Templates expect text where the API allows null, and arguments as a mapping."""
    message = {**message, "content": message.get("content") or ""}
    if calls := message.pop("tool_calls", None):
        message["tool_calls"] = [{**c, "function": _with_mapping(c["function"])} for c in calls]
    return message


def _with_mapping(function: Json) -> Json:
    arguments = function["arguments"]
    if isinstance(arguments, str):
        arguments = json.loads(arguments or "{}")
    return {**function, "arguments": arguments}


@functools.lru_cache(maxsize=8)
def compile_template(source: str, bos: str = "", eos: str = "") -> Any:
    """llama-cpp-python's formatter for this template, with our date for today's."""
    try:
        formatter = library().llama_chat_format.Jinja2ChatFormatter(source, eos, bos)
    except TemplateError as error:
        raise UsageError(
            f"The chat template isn't valid Jinja ({error}); "
            "name a working one in KESTREL_CHAT_TEMPLATE"
        ) from error
    formatter.strftime_now = DATE.strftime
    return formatter
