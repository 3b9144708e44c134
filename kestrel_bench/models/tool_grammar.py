"""Our grammar for tool calls on llama.cpp's server, in place of its own.

After a call, its grammar allows only another call or the end of the reply. A model that wants to go
on in prose therefore opens another call, again and again, up to the reply's limit. Ours holds a
call to the tools' names and parameters too, but leaves the model free once the call is closed.

`tool_choice: "none"` keeps the tools in the prompt and makes room for our grammar. It also turns
off the server's parser, so we read the calls ourselves.
"""

import json
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from kestrel_bench.core.errors import ModelFault, ServerError, UsageError
from kestrel_bench.core.model import Json, Model, ModelChoice
from kestrel_bench.core.replies import as_object
from kestrel_bench.models.refusals import BadAnswer
from kestrel_bench.models.round_trip import FOLLOW_UP, conversation
from kestrel_bench.models.tool_calls import call_form, parse_reply, stop_strings

VERSION = 1  # raise it when a change here or in tool_calls.py can change a reply

_NONE = {"tool_choice": "none"}
_JSON_RULES = r"""
ws ::= [ \t\n]{0,20}
value ::= string | number | object | array | "true" | "false" | "null"
string ::= "\"" ([^"\\\x00-\x1F] | "\\" (["\\/bfnrt] | "u" [0-9a-fA-F]{4}))* "\""
number ::= "-"? ("0" | [1-9] [0-9]*) ("." [0-9]+)? ([eE] [-+]? [0-9]+)?
object ::= "{" ws (string ws ":" ws value ws ("," ws string ws ":" ws value ws)*)? "}"
array ::= "[" ws (value ws ("," ws value ws)*)? "]"
"""


def with_our_grammar(model: Model, choice: ModelChoice) -> Model:
    """The model under our grammar, if it is on llama-server and writes a form that we know."""
    if {"tool_choice", "grammar", "response_format"} & set(choice.extra_body or ()):
        return model  # the user's own fields would replace ours, or clash with them
    if model.server != "llama-server" or not model.prompt or not (form := _form(model.prompt)):
        return model
    return replace(
        model,
        complete=partial(_complete, model.complete, form, choice.thinking),
        identity={**model.identity, "grammar": VERSION, "stop": "prose after a tool call"},
    )


def grammar(tools: list[Json], form: str, thinking: bool = False) -> str:
    """A reply in GBNF: any text, except that `<tool_call>` must begin a call of one of `tools`."""
    write = _json_call if form == "json" else _xml_call
    calls = " | ".join(write(as_object(tool.get("function"))) for tool in tools)
    rules = [
        f"root ::= {'thought0' if thinking else 'text0'}",
        *_text_until("thought", "</think>", "text0"),
        *_text_until("text", "<tool_call>", f'ws ({calls}) ws "</tool_call>" text0'),
        *_text_until("argument", "</parameter>", "ws", may_end=False),
    ]
    return "\n".join(rules) + _JSON_RULES


def _text_until(name: str, tag: str, then: str, may_end: bool = True) -> Iterator[str]:
    """Rules for any text up to `tag`. Each one's number says how much of the tag is written."""
    for done, letter in enumerate(tag):
        following = f"{name}{done + 1}" if done + 1 < len(tag) else then
        options = [f'"{letter}" {following}', f"[^<{letter}] {name}0"]
        options += [f'"<" {name}1'] if done else []
        yield f"{name}{done} ::= " + " | ".join([*options, '""'] if may_end else options)


def _json_call(tool: Json) -> str:
    def member(key: str, value: str) -> str:
        return f'{_literal(_literal(key))} ws ":" ws {value} ws'

    properties, least = _parameters(tool)
    arguments = "object" if properties is None else '"{" ws "}"'
    if properties:
        one = " | ".join(member(key, _json_value(each)) for key, each in properties.items())
        some = f'({one}) ("," ws ({one})){{{max(0, least - 1)},{len(properties) - 1}}}'
        arguments = f'"{{" ws ({some}){"" if least else "?"} "}}"'
    name = member("name", _literal(_literal(tool.get("name"))))
    return f'"{{" ws {name} "," ws {member("arguments", arguments)} "}}"'


def _json_value(schema: object) -> str:
    if choices := as_object(schema).get("enum"):
        return "(" + " | ".join(_literal(_literal(choice)) for choice in choices) + ")"
    return "string" if as_object(schema).get("type") == "string" else "value"


def _xml_call(tool: Json) -> str:
    properties, least = _parameters(tool)
    arguments = '("<parameter=" [^<>\\n]+ ">" argument0)*' if properties is None else ""
    if properties:
        tags = " | ".join(_literal(f"<parameter={key}>") for key in properties)
        arguments = f"(({tags}) argument0){{{least},{len(properties)}}}"
    opening = _literal(f"<function={tool.get('name')}>")
    return f'{opening} ws {arguments} "</function>"'


def _parameters(tool: Json) -> tuple[Json | None, int]:
    """The tool's parameters, or None if it takes any, and how many of them are required."""
    schema = as_object(tool.get("parameters"))
    if not isinstance(named := schema.get("properties"), dict) or schema.get(
        "additionalProperties"
    ):
        return None, 0
    return named, sum(key in (schema.get("required") or ()) for key in named)


def _literal(value: object) -> str:
    """JSON and GBNF quote text alike, so to quote twice gives the rule for a JSON value."""
    return json.dumps(value, ensure_ascii=False)


def _form(prompt: Callable[[Json], str]) -> str:
    request = conversation(FOLLOW_UP)
    try:
        form = call_form(prompt)
        return form if form and prompt(request) == prompt(request | _NONE) else ""
    except (ServerError, ModelFault) as error:
        # An old server shows no prompt, and the preflight reports a template that refuses. But to
        # pass over a busy server would change the identity, and so start a second run.
        if isinstance(error, BadAnswer) and error.status not in (429, 502, 503, 504):
            return ""
        raise UsageError(f"The server did not show its prompt ({error}): try again.") from None


def _complete(complete: Callable[[Json], Json], form: str, thinking: bool, body: Json) -> Json:
    if not body.get("tools") or _needs_its_grammar(body):
        return complete(body)
    stops = stop_strings(body, after_calls=not thinking)
    rules = grammar(body["tools"], form, thinking)
    response = complete({**body, **_NONE, "grammar": rules, "stop": stops})
    choice = response["choices"][0]
    stopped = choice.get("finish_reason") == "stop"
    text = choice["message"].get("content") or ""
    read = parse_reply(text, body["tools"], turn=len(body["messages"]), stopped=stopped)
    if "tool_calls" in read:
        choice["message"] |= read
        if stopped:
            choice["finish_reason"] = "tool_calls"
    return response


def _needs_its_grammar(body: Json) -> bool:
    """Whether the request forces a call or a format, or begins the reply for the model."""
    return (
        body.get("tool_choice") not in (None, "auto")
        or body.get("parallel_tool_calls") is False
        or bool(body.get("response_format"))
        or body["messages"][-1].get("role") == "assistant"
    )
