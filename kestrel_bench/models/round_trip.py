"""Which parts of a conversation reach the model, judged without a word from the model itself."""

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


def begun_calls(prompt: Callable[[Json], str]) -> list[Json]:
    """Requests whose reply is begun for the model, with a call as the template writes one."""
    marks = {QUESTION: " kestrel1", CALL: " kestrel2"}

    def after_question(request: Json) -> str:
        return prompt(request).partition(marks[CALL])[0].rpartition(marks[QUESTION])[2]

    history = conversation(FOLLOW_UP, marks)
    opened, called = after_question(conversation(OPENING, marks)), after_question(history)
    shared = os.path.commonprefix([opened, called])  # noqa: RUF071 (these are no paths)
    header = re.sub(r"[<\[][^>\]]{0,40}$", "", shared)  # whole tags only
    call = called.removeprefix(header)
    # Command R+ has a turn of its own before the reply's header, so the two texts part early.
    shown = max(size for size in range(len(call) + 1) if opened.endswith(call[:size]))
    # In gpt-oss a call is a message of its own, which can follow reasoning but not text.
    history["messages"][2]["reasoning_content"] = marks[QUESTION]
    steered = {"max_tokens": 1, "logit_bias": [["x", 100]]}  # the token stays inside the argument
    return [
        _begun(content=call[shown:]) | steered,
        _begun(content="", reasoning_content=after_question(history)) | steered,
        # Mistral Small's parser takes no half call, so the grammar leads on from the opening tag.
        _begun(content=call[shown:].partition(TOOL_NAME)[0]) | {"tool_choice": "required"},
    ]


def _begun(**reply: str) -> Json:
    request = conversation(OPENING)
    request["messages"].append({"role": "assistant", **reply})
    return {**request, "echo": True}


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
