"""What an ending alone says about a failure. It holds for every experiment."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from kestrel_bench._client import Call
from kestrel_bench._experiment import Grade

ENDINGS = {
    "no_answer": "{agent} finished without an answer in the form that was asked for",
    "cut_off": "{agent} reached the reply limit before it finished",
    "step_limit": "the budget of calls ran out while {agent} was still at work",
    "context_overflow": "the conversation of {agent} outgrew the model's context",
    "empty": "{agent} sent an empty reply",
    "refused": "{agent} refused, or a content filter stopped it",
    "bad_output": "{agent} wrote a tool call that could not be parsed; if it looks well formed, "
    "check the server's tool parser",
}


def explained(grade: Grade, calls: Sequence[Call]) -> Grade:
    """The grade with a cause if and only if it is short of full marks."""
    if not 0 <= grade.score <= 1 or grade.ending not in {"answered", *ENDINGS}:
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
    sentence = ENDINGS[grade.ending].format(agent=calls[index].agent)
    return replace(grade, cause=grade.ending, explanation=f"{sentence}.", failed_call=index)
