"""A tiny conversation with a tool call, to test which parts of a request reach the model."""

import json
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
        name = "call00001"  # as in a run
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


def missing_parts(parts: tuple[str, ...], tokens_in: Callable[[Json], int]) -> list[str]:
    """The parts that don't reach the model: the prompt stays the same size when they grow."""
    before = tokens_in(conversation(parts))

    def growth(sizes: Mapping[str, int]) -> int:
        return tokens_in(conversation(parts, {part: WORD * sizes[part] for part in sizes})) - before

    # To save calls, all grow at once. The sizes differ, so a part shown twice can't hide another.
    sizes = {part: size for size, part in enumerate(parts, 4)}
    if growth(sizes) == sum(sizes.values()):
        return []
    return [part for part in parts if growth({part: 16}) < 8]
