"""Which parts of a conversation reach the model, judged without a word from the model itself."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Mapping

from kestrel_bench.core.model import Json

TOOL_NAME, CITY = "get_weather", "Oslo"
WORD = " the"  # one token in any vocabulary
SYSTEM, QUESTION, TOOLS = "the system prompt", "the question", "the tools"
CALL, RESULT = "the earlier tool call", "the tool's result"

# The requests that a pattern makes.
PLAIN = (SYSTEM, QUESTION)
OPENING = (*PLAIN, TOOLS)
FOLLOW_UP = (*OPENING, CALL, RESULT)


def conversation(parts: tuple[str, ...], added: Mapping[str, str] | None = None) -> Json:
    """A request that has these parts, each with any `added` text at its end."""
    more = {part: (added or {}).get(part, "") for part in FOLLOW_UP}
    messages: list[Json] = [
        {"role": "system", "content": f"Be brief{more[SYSTEM]}"},
        {"role": "user", "content": f"Call {TOOL_NAME} with the city {CITY}{more[QUESTION]}"},
    ]
    if CALL in parts:
        name = "weather01"  # Mistral's template takes nine letters and digits only
        function = {"name": TOOL_NAME, "arguments": json.dumps({"city": CITY + more[CALL]})}
        call = {"id": name, "type": "function", "function": function}
        messages.append({"role": "assistant", "content": "", "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": name, "content": f"Rain{more[RESULT]}"})
    if TOOLS not in parts:
        return {"messages": messages}
    city = {"type": "string", "description": "City"}  # some templates insist on a description
    tool = {
        "name": TOOL_NAME,
        "description": f"Get weather{more[TOOLS]}",
        "parameters": {"type": "object", "properties": {"city": city}, "required": ["city"]},
    }
    return {"messages": messages, "tools": [{"type": "function", "function": tool}]}


def begun_calls(prompt: Callable[[Json], str]) -> list[Json]:
    """Requests whose reply is begun for the model, with a call as the template writes one."""
    marks = {QUESTION: " kestrel1", CALL: " kestrel2"}
    opened, called = (
        prompt(conversation(parts, marks)).partition(marks[CALL])[0].rpartition(marks[QUESTION])[2]
        for parts in (OPENING, FOLLOW_UP)
    )
    shared = os.path.commonprefix([opened, called])  # noqa: RUF071 (these are no paths)
    header = re.sub(r"[<\[][^>\]]{0,40}$", "", shared)  # whole tags only
    request = conversation(OPENING)
    # In gpt-oss a call is a message of its own, which can follow reasoning but not text.
    replies = [
        {"content": called.removeprefix(header)},
        {"content": "", "reasoning_content": called},
    ]
    return [
        {**request, "messages": [*request["messages"], {"role": "assistant", **reply}]}
        for reply in replies
    ]


def missing_from_text(parts: tuple[str, ...], prompt: Callable[[Json], str]) -> list[str]:
    """Where the server shows its prompt, the model need read nothing."""
    marks = {part: f" kestrel{number}" for number, part in enumerate(parts)}
    text = prompt(conversation(parts, marks))
    return [part for part in parts if marks[part].strip() not in text]


def missing_from_count(parts: tuple[str, ...], count: Callable[[Json], int]) -> list[str]:
    """A part arrives if the prompt's token count grows with it.

    Reading is slow on a CPU, so all parts first grow at once, each by a size of its own lest one
    that is shown twice hide one that is dropped. Only a wrong sum costs a request for each.
    """
    before = count(conversation(parts))

    def growth(sizes: Mapping[str, int]) -> int:
        return count(conversation(parts, {part: WORD * n for part, n in sizes.items()})) - before

    sizes = {part: size for size, part in enumerate(parts, 4)}
    if growth(sizes) == sum(sizes.values()):
        return []
    return [part for part in parts if growth({part: 16}) < 8]
