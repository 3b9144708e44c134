"""What an ending alone says about a failure. It holds for every experiment."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from kestrel_bench.core.client import Call
from kestrel_bench.core.replies import was_withheld
from kestrel_bench.core.task import Grade

_ENDINGS = {
    "no_answer": "The {agent} finished without an answer in the form that was asked for",
    "cut_off": "The {agent} reached the reply limit before it finished",
    "step_limit": "The budget of calls ran out while the {agent} was still at work",
    "context_overflow": "The conversation of the {agent} outgrew the model's context",
    "empty": "The {agent} sent an empty reply",
    "refused": "The {agent} refused, or a content filter stopped it",
    "bad_output": "The {agent} wrote a tool call that could not be parsed",
}
_LOOP = 3  # times the same reply


def explained(grade: Grade, calls: Sequence[Call]) -> Grade:
    """The grade with a cause if and only if it is short of full marks."""
    if not 0 <= grade.score <= 1 or grade.ending not in {"answered", *_ENDINGS}:
        raise ValueError(f"the grader gave score {grade.score} and ending {grade.ending!r}")
    if grade.score == 1:
        return replace(grade, cause=None, explanation=None, failed_call=None)
    if grade.cause:
        return grade
    if grade.ending == "answered" or not calls:
        sentence = "The result is wrong, and no check found why."
        return replace(grade, cause="unexplained", explanation=sentence)
    alike = [index for index, call in enumerate(calls) if call.reply.ending == grade.ending]
    index = alike[-1] if alike else len(calls) - 1
    name, response = calls[index].agent, calls[index].exchange.response
    sentence = _ENDINGS[grade.ending].format(agent=name if name == "agent" else f"{name} agent")
    if grade.ending == "step_limit" and len(repeats := _repeats_of_last(calls)) >= _LOOP:
        sentence, index = f"{sentence}, giving the same reply {len(repeats)} times", repeats[0]
    elif grade.ending == "bad_output" and response and was_withheld(response):
        sentence += ". The server returned none of it, as Ollama does when the tool is unknown"
    elif grade.ending == "no_answer" and (failed := _failed_tool_call(calls)):
        index, error = failed
        sentence = f"{sentence}, after its tool call failed ({error})"
    return replace(grade, cause=grade.ending, explanation=f"{sentence}.", failed_call=index)


def _repeats_of_last(calls: Sequence[Call]) -> list[int]:
    said = [(c.agent, c.reply.content, [t.function for t in c.reply.tool_calls]) for c in calls]
    return [index for index, each in enumerate(said) if each == said[-1]]


def _failed_tool_call(calls: Sequence[Call]) -> tuple[int, str] | None:
    """The call and its error, if the last thing that the last agent read was a tool's error."""
    read = calls[-1].request["messages"][-1]
    if read["role"] != "tool" or not str(read["content"]).startswith("Error: "):
        return None
    for index, call in reversed(list(enumerate(calls[:-1]))):
        ids = [used.id for used in call.reply.tool_calls]
        if call.agent == calls[-1].agent and read.get("tool_call_id") in ids:
            return index, read["content"].removeprefix("Error: ").split(". ")[0].rstrip(".")[:80]
    return None
