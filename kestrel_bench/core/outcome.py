"""Works out how an episode ended when its pattern returns plain text or its framework raises."""

import traceback
from collections.abc import Sequence

from kestrel_bench.core.client import Call
from kestrel_bench.core.replies import Reply, as_object

# The endpoint's error messages. We look for them in a traceback, since frameworks wrap errors.
REFUSALS = {
    "context_overflow": "context_length_exceeded: the prompt exceeds this run's context window",
    "step_limit": "this episode's budget of calls is used up",
}
# The exceptions by which the OpenAI client, its Agents SDK and LangChain report a model's failure.
_RAISED = {
    "MaxTurnsExceeded": "step_limit",
    "GraphRecursionError": "step_limit",
    "ModelCallLimitExceededError": "step_limit",
    "ToolCallLimitExceededError": "step_limit",
    "LengthFinishReasonError": "cut_off",
    "ModelRefusalError": "refused",
    "ModelBehaviorError": "bad_output",
    "OutputParserException": "bad_output",
    "StructuredOutputError": "bad_output",
}


def reply_from_text(text: str, calls: Sequence[Call], ran_out: bool) -> Reply:
    """The reply to mark, given the text that a pattern returned.

    If the last call failed, so does the episode, unless the text came from an earlier reply that
    was complete. `ran_out` says that the episode asked for more calls than it was allowed.
    """
    if not (text := text.strip()):
        return Reply(ending=_last_failure(calls, ran_out) or "empty")
    for call in reversed(calls):
        reply, whole = call.reply, text == call.reply.content
        # A vote among samples of one prompt still counts if only the last sample failed.
        voted = not ran_out and call.request["messages"] == calls[-1].request["messages"]
        sound = reply.ending == "answered" and (voted or text in reply.content)
        if (whole or sound) and not reply.tool_calls:
            return Reply(text, reply.ending)
    return Reply(text, _last_failure(calls, ran_out) or "answered")


def ending_from_error(error: Exception, calls: Sequence[Call], ran_out: bool) -> str | None:
    """The ending, if the model's failure caused this exception. Otherwise None."""
    trace = "".join(traceback.format_exception(error))
    signs = [_last_failure(calls, ran_out)]
    signs += [ending for ending, words in REFUSALS.items() if words in trace]
    signs += [_RAISED.get(kind.__name__) for kind in type(error).__mro__ if calls]
    return next(filter(None, signs), None)


def _last_failure(calls: Sequence[Call], ran_out: bool) -> str | None:
    if not calls:
        return None
    reply, tools = calls[-1].reply, calls[-1].request.get("tools", ())
    if ran_out and reply.ending != "context_overflow":  # retrying an overflow uses up the calls
        return "step_limit"
    offered = [as_object(as_object(tool).get("function")).get("name") for tool in tools]
    if any(c.arguments is None or c.function.name not in offered for c in reply.tool_calls):
        return "bad_output"
    return None if reply.ending == "answered" else reply.ending
