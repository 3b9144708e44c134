"""A request as the text that the model reads, by its chat template."""

import functools
import json
from collections.abc import Iterable
from datetime import datetime
from typing import Any, NoReturn

from jinja2 import Template, TemplateError, nodes
from jinja2.ext import Extension
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from kestrel_bench.core.errors import ServerError, UsageError
from kestrel_bench.core.model import Json

SEAM = "\ufdd0"  # a code point that Unicode keeps for a program's own use

_TODAY = datetime(2026, 1, 1)  # a template that prints the date must not change the requests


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
    template, controls = compile_template(source), [text for text in controls if len(text) > 1]
    try:
        return template.render(
            messages=_seamed([_for_template(message) for message in request["messages"]], controls),
            tools=_seamed(request.get("tools") or None, controls),
            add_generation_prompt=True,
            enable_thinking=thinking,
            bos_token=bos,
            eos_token=eos,
        )
    except Exception as error:  # a template is a program, and may raise anything
        raise ServerError(f"the chat template refused the request: {error}") from error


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


class _Generation(Extension):
    """transformers' tag around the text to train on, which changes nothing in a prompt."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> list[nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


@functools.lru_cache(maxsize=8)
def compile_template(source: str) -> Template:
    def raise_exception(message: str) -> NoReturn:
        raise TemplateError(message)

    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols", _Generation]
    )
    # Jinja's own tojson sorts keys and escapes HTML, which no model was trained on.
    environment.filters["tojson"] = functools.partial(json.dumps, ensure_ascii=False)
    environment.globals.update(raise_exception=raise_exception, strftime_now=_TODAY.strftime)
    try:
        return environment.from_string(source)
    except TemplateError as error:
        raise UsageError(
            f"The chat template isn't valid Jinja ({error}); "
            "name a working one in KESTREL_CHAT_TEMPLATE"
        ) from error
