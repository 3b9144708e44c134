"""What an ending alone says about a failure. It holds for every experiment."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import takewhile

from kestrel_bench.core.client import Call
from kestrel_bench.core.replies import ToolCall, was_withheld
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
    """Return the grade with a cause if it is short of full marks, and with none if it isn't."""
    if not 0 <= grade.score <= 1 or grade.ending not in {"answered", *_ENDINGS}:
        raise ValueError(f"the grader gave score {grade.score} and ending {grade.ending!r}")
    if grade.score == 1:
        return replace(grade, cause=None, explanation=None, failed_call=None)
    if grade.cause:
        return grade
    if grade.ending == "answered" or not calls:
        sentence = "The result is wrong, and no check found why."
        return replace(grade, cause="unexplained", explanation=sentence, failed_call=None)
    alike = [index for index, call in enumerate(calls) if call.reply.ending == grade.ending]
    index = alike[-1] if alike else len(calls) - 1
    name, response = calls[index].agent, calls[index].exchange.response
    sentence = _ENDINGS[grade.ending].format(agent=name if name == "agent" else f"{name} agent")
    if grade.ending == "step_limit" and len(repeats := _repeats_of_last(calls)) >= _LOOP:
        sentence, index = f"{sentence}, giving the same reply {len(repeats)} times", repeats[0]
    elif grade.ending == "bad_output" and response and was_withheld(response):
        sentence += ". The server returned none of it, as Ollama does when the tool is unknown"
    if (failed := first_failed_tool_call(calls)) and failed[0] <= index:
        index, error = failed
        sentence = f"{sentence}, after its tool call failed ({error})"
    return replace(grade, cause=grade.ending, explanation=f"{sentence}.", failed_call=index)


def _repeats_of_last(calls: Sequence[Call]) -> list[int]:
    said = [(c.agent, c.reply.content, [t.function for t in c.reply.tool_calls]) for c in calls]
    return [index for index, each in enumerate(said) if each == said[-1]]


def first_failed_tool_call(
    calls: Sequence[Call], unseen: Collection[str] = ()
) -> tuple[int, str] | None:
    """Return the first call whose tool call failed and wasn't put right, and its error.

    A later success of the same agent puts a failure right, unless it named an `unseen` document.
    """
    standing: dict[str, tuple[int, str]] = {}
    waiting: dict[str, tuple[int, ToolCall]] = {}  # ids may repeat, so a result is read once
    for now, call in enumerate(calls):
        messages = reversed(call.request["messages"])
        results = [*takewhile(lambda message: message["role"] == "tool", messages)]
        for result in reversed(results):
            if not (made := waiting.pop(result.get("tool_call_id", ""), None)):
                continue
            (index, used), text = made, str(result["content"])
            agent = calls[index].agent
            if text.startswith("Error: "):
                wanted = f"{used.function.name} {used.function.arguments}".lower()
                key = "" if any(name in wanted for name in unseen) else agent
                error = text.removeprefix("Error: ").split(". ")[0].rstrip(".")[:80]
                if not error.endswith("taken over"):  # the first of two transfers did go through
                    standing.setdefault(key, (index, error))
            elif agent in standing and standing[agent][0] < index:
                del standing[agent]
        waiting.update((used.id, (now, used)) for used in call.reply.tool_calls)
    return min(standing.values(), default=None)
