"""A model's raw reply as an OpenAI-shaped message: reasoning, text and tool calls.

Three forms are read between `<tool_call>` and `</tool_call>`: Qwen3.5's XML, earlier Qwen's JSON
object and SmolLM2's JSON list. Nothing is repaired, because a repair would move a score.
"""

import json
import re
import string
from collections.abc import Callable
from typing import Any

from kestrel_bench.core.model import Json
from kestrel_bench.models.round_trip import CALL, CITY, FOLLOW_UP, TOOL_NAME, TOOLS, conversation

_OPEN = re.compile(r"\s*<tool_call>\s*")
_CLOSE = re.compile(r"\s*</tool_call>")
_FUNCTION = re.compile(r"<function=([^<>\n]+)>")
_FUNCTION_END = re.compile(r"\s*</function>")
# One line break at each end belongs to the form; any other white space is the value's own.
_PARAMETER = re.compile(
    r"\s*<parameter=([^<>\n]+)>\n?(.*?)\n?</parameter>(?=\s*(?:<parameter=|</function>))", re.S
)

# A stop string can't say "anything but another call", so each way to begin prose is listed.
_PROSE = [*(c for c in string.printable.strip() if c != "<"), "<tool_r", "<tools", "</"]
_AFTER_CALLS = [f"</tool_call>{gap}{start}" for gap in ("", " ", "\n", "\n\n") for start in _PROSE]

_Call = tuple[str, Any]


def stop_strings(request: Json, after_calls: bool) -> list[str]:
    """The request's own stop strings and, if asked, those that end a reply after its last call.

    What follows the calls is a guess at their results, which takes time and is dropped anyway.
    Don't ask for these while a model thinks, since it may draft a call in its reasoning.
    """
    own = request.get("stop") or []
    stops = [stop for stop in ([own] if isinstance(own, str) else own) if stop]
    return stops + _AFTER_CALLS if after_calls else stops


def parse_reply(
    text: str, tools: list[Json], thinking: bool = False, turn: int = 0, stopped: bool = False
) -> Json:
    """Split a reply into reasoning, text and calls. It ends at the first prose after a call.

    `thinking` says that the prompt opened a think block, and `turn` keeps the calls' ids apart.
    `stopped` says that a stop string may have taken the last call's closing tag with it.
    If any call can't be read, none is made and all of them stay in `content`.
    """
    message: Json = {"role": "assistant"}
    if thinking or text.lstrip().startswith("<think>"):
        reasoning, _, text = text.lstrip().removeprefix("<think>").partition("</think>")
        text = text.lstrip("\n")
        if reasoning.strip():
            message["reasoning_content"] = reasoning.strip()
    try:
        message["content"], calls = _split(text, tools, stopped) if tools else (text, [])
    except (ValueError, RecursionError):
        message["content"], calls = text, []
    if calls:
        message["tool_calls"] = [
            {
                "id": f"call_{turn}_{index}",
                "type": "function",
                "function": {"name": name, "arguments": json.dumps(arguments, ensure_ascii=False)},
            }
            for index, (name, arguments) in enumerate(calls)
        ]
    return message


def reads_calls(prompt: Callable[[Json], str]) -> bool:
    """Whether we can read a call as the template writes it, which is how the model learnt to."""
    request = conversation(FOLLOW_UP, {CALL: " kestrel1", TOOLS: " kestrel2"})
    before, found, after = (text := prompt(request)).partition(" kestrel1")
    if not found:  # it shows no earlier call, so only its words on the tools can tell the form
        return "<tool_call>" in text or "kestrel2" not in text
    call = "".join(
        [*before.rpartition("<tool_call>")[1:], found, *after.partition("</tool_call>")[:2]]
    )
    read = [each["function"] for each in parse_reply(call, request["tools"]).get("tool_calls", [])]
    return read == [{"name": TOOL_NAME, "arguments": json.dumps({"city": CITY + found})}]


def call_form(prompt: Callable[[Json], str]) -> str:
    """`json` or `xml`, if the template gives each call a tag of its own and we can read it."""
    shown = re.search(r"<tool_call>\s*(\{|<function=)", prompt(conversation(FOLLOW_UP)))
    if not shown or not reads_calls(prompt):
        return ""
    return "json" if shown[1] == "{" else "xml"


def _split(text: str, tools: list[Json], stopped: bool) -> tuple[str, list[_Call]]:
    prose = text.partition("<tool_call>")[0]
    if prose == text:
        return text, []
    calls, at = [], len(prose)
    while opening := _OPEN.match(text, at):
        if function := _FUNCTION.match(text, opening.end()):
            found, at = _xml_call(text, function, tools)
        else:
            found, at = _json_calls(text, opening.end())
        calls += found
        at = _after(_CLOSE, text + "</tool_call>" * stopped, at)
    return (prose if calls else prose + text[at:]).strip(), calls


def _json_calls(text: str, at: int) -> tuple[list[_Call], int]:
    value, at = json.JSONDecoder().raw_decode(text, at)
    calls = value if isinstance(value, list) else [value]
    if not all(isinstance(call, dict) and isinstance(call.get("name"), str) for call in calls):
        raise ValueError("a call without a name")
    return [(call["name"], call.get("arguments", {})) for call in calls], at


def _xml_call(text: str, function: re.Match[str], tools: list[Json]) -> tuple[list[_Call], int]:
    name, at, arguments = function[1], function.end(), {}
    tool: Json = next((t["function"] for t in tools if t["function"]["name"] == name), {})
    schemas = tool.get("parameters", {}).get("properties", {})
    while parameter := _PARAMETER.match(text, at):
        arguments[parameter[1]] = _typed(parameter[2], schemas.get(parameter[1], {}))
        at = parameter.end()
    return [(name, arguments)], _after(_FUNCTION_END, text, at)


def _typed(value: str, schema: Json) -> Any:
    """The XML form writes 7 and "7" alike, so only the schema can tell them apart."""
    if any("string" in option.get("type", "string") for option in schema.get("anyOf", [schema])):
        return value
    # Qwen3.5's template shows earlier calls with Python's spelling, and the model follows it.
    spelt = {"True": "true", "False": "false", "None": "null"}.get(value.strip(), value)
    try:
        return json.loads(spelt)
    except ValueError:
        return value


def _after(tag: re.Pattern[str], text: str, at: int) -> int:
    if not (match := tag.match(text, at)):
        raise ValueError("a call that isn't closed")
    return match.end()
