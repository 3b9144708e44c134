"""A few small calls before a run, to find a server that would falsify the scores."""

import json
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass

from kestrel_bench.core.errors import ModelFault, ServerError
from kestrel_bench.core.model import Json, Model
from kestrel_bench.core.replies import has_reasoning, read_usage, without_reasoning
from kestrel_bench.core.text import listed
from kestrel_bench.models import round_trip
from kestrel_bench.models.round_trip import FOLLOW_UP, OPENING, PLAIN, WORD, conversation

_PAUSES = (0.2, 1.0)  # seconds before the second and third tries
# The marks around reasoning of gpt-oss, Gemma 4, Mistral, Seed, Kimi, Command and others.
_MARKUP = re.compile(
    r"<\|channel\|>(analysis|commentary|final)|<\|message\|>|<\|channel>|<channel\|>"
    r"|\[/?THINK]|◁/?think▷|assistantfinal"
    r"|<[/|]*(\w{1,12}[:_])?(think|thinking|thought)[\w|]{0,12}>",
    re.IGNORECASE,
)
_CALL_TAG = re.compile(r"<[^<>\s]{0,20}(tool|function|python_tag|invoke)|\[TOOL_CALLS]")
_SET_UP = {
    "embedded": "Drop --engine embedded to use the default engine, llama-server.",
    "llama-server": "Update llama-server and give it --jinja and another template "
    "(--chat-template-file, or KESTREL_CHAT_TEMPLATE when we start it), or choose another model.",
    "ollama": "Update Ollama, and use a model for which `ollama show` lists tools.",
    "vllm": "Start vLLM with --enable-auto-tool-choice and the model's --tool-call-parser, "
    "--reasoning-parser and --chat-template.",
    "lm-studio": "Update LM Studio, and check the model's template and reasoning settings there.",
    "unknown": "Check the server's chat template and parsers, and any proxy in front of it.",
}
_MORE_CONTEXT = {
    "embedded": "Raise --ctx to {} if the model allows.",
    "llama-server": "Give each slot {} tokens: --ctx if we start it, else -c divided by -np.",
    "ollama": "Restart it as `OLLAMA_CONTEXT_LENGTH={} ollama serve`.",
    "vllm": "Start vLLM with --max-model-len {}.",
    "lm-studio": "Load the model again with `lms load --context-length {}`.",
    "unknown": "Raise the server's context to {} tokens.",
}


@dataclass(frozen=True)
class Finding:
    fatal: bool  # the server is at fault, and scores from it would mislead
    message: str


def preflight(
    model: Model,
    *,
    thinking: bool,
    needs_tools: bool,
    prompts: Mapping[str, int],
    max_tokens: int,
    longest: int = 0,
    calls: bool = True,
) -> list[Finding]:
    """Test the model's server. Without `calls`, only the context that it states is checked.

    `prompts` has the tokens in each pattern's first request, and `longest` those in the longest
    request that the run is expected to reach.
    """
    needed = max([longest, *prompts.values()]) + max_tokens
    findings = list(_check_stated_context(model, prompts, max_tokens, needed))
    if not calls or any(finding.fatal for finding in findings):
        return findings
    try:
        findings += _check_thinking(model, thinking)
        _check_parts_arrive(model, FOLLOW_UP if needs_tools else PLAIN)
        if needs_tools:
            findings += _check_tool_call(model, thinking)
        if prompts and not model.context:
            findings += _probe_context(model, needed)
    except ModelFault as fault:
        fatal = fault.ending == "context_overflow"
        advice = _more_context(model, needed) if fatal else "The server is not fully tested."
        findings.append(Finding(fatal, f"A short request failed ({fault.message}). {advice}"))
    except ServerError as error:
        fix = "" if error.gone else f" {_SET_UP[model.server]}"
        findings.append(Finding(True, f"The server failed the preflight: {error}.{fix}"))
    return findings


def _ask(model: Model, request: Json, limit: int) -> Json:
    request = {**request, "max_tokens": limit, "temperature": 0, "seed": 0}
    for pause in _PAUSES:
        try:
            return model.complete(request)
        except ServerError as error:
            if not error.retry:
                raise
            time.sleep(pause)
    return model.complete(request)


def _tokens_read(reply: Json) -> int:
    if not (count := read_usage(reply).prompt_tokens):
        raise ServerError("it reports no token usage, so costs and cut prompts can't be seen")
    return count


def _text(reply: Json) -> str:
    text = without_reasoning(str(reply["choices"][0]["message"].get("content") or ""))
    if mark := _MARKUP.search(text):
        raise ServerError(f"its parser left the markup {mark[0]} in the reply's text")
    return text


def _check_thinking(model: Model, wanted: bool) -> Iterator[Finding]:
    limit = 12
    try:
        reply = _ask(model, {"messages": [{"role": "user", "content": "What is 17 * 23?"}]}, limit)
        _tokens_read(reply)
        # Some hosts return no thoughts. All that shows is an empty reply that used its whole limit.
        used_up = _was_cut(reply) or (read_usage(reply).completion_tokens or 0) >= limit
        thinks = (not _text(reply) and used_up) or has_reasoning(reply)
    except ModelFault as fault:
        if fault.ending != "cut_off":
            raise
        thinks = True  # OpenAI sends an error in place of that empty reply
    if thinks and not wanted:
        fix = "Turn it off on the server or with --extra-body, or run with --thinking"
        raise ServerError(f"thinking is on, though we asked for it to be off. {fix}", gone=True)
    if wanted and not thinks:
        yield Finding(False, "The model showed no thinking, so --thinking may have no effect.")


def _was_cut(reply: Json) -> bool:
    return bool(reply["choices"][0].get("finish_reason") == "length")


def _check_parts_arrive(model: Model, parts: tuple[str, ...]) -> None:
    def tokens_in(request: Json) -> int:
        with suppress(ServerError):  # an old server or a proxy may not show its prompts
            if model.prompt and (text := model.prompt(request)):
                return text.count(WORD)
        return _tokens_read(_ask(model, request, 1))

    if missing := round_trip.missing_parts(parts, tokens_in):
        raise ServerError(f"it leaves {listed(missing)} out of the prompt, or doesn't count them")


def _check_tool_call(model: Model, thinking: bool) -> Iterator[Finding]:
    limit = 128 if thinking else 48  # the longest forms of this call take about 35 tokens
    with suppress(ModelFault):
        reply = _ask(model, conversation(OPENING), limit)
        text = _text(reply)
        if reply["choices"][0]["message"].get("tool_calls"):
            return
        if _was_cut(reply):
            yield Finding(False, f"No tool call came in {limit} tokens, so calls are untested.")
            return
        if model.server != "embedded" and _CALL_TAG.search(text) and _is_whole_call(text):
            raise ServerError("it left the model's tool call as text")
    problem = "The model made no readable tool call when asked for one."
    yield Finding(False, f"{problem} Expect low scores from the patterns that use tools.")


def _is_whole_call(text: str) -> bool:
    """Whether `text` holds the call that was asked for, in any form. A broken one doesn't count."""
    if start := re.search(r'\{\s*"', text):
        try:
            json.JSONDecoder().raw_decode(text, start.start())
        except (ValueError, RecursionError):
            return False
    arguments = rf"city\b[^ ].{{0,60}}{round_trip.CITY}|</function>"
    return round_trip.TOOL_NAME in text and bool(re.search(arguments, text, re.DOTALL))


def _more_context(model: Model, needed: int) -> str:
    return _MORE_CONTEXT[model.server].format(max(16384, 1 << needed.bit_length()))


def _check_stated_context(
    model: Model, prompts: Mapping[str, int], max_tokens: int, needed: int
) -> Iterator[Finding]:
    if not (context := model.context) or not prompts or needed <= context:
        return
    if model.server in ("ollama", "lm-studio"):
        fatal, effect = True, "This server can drop what doesn't fit without saying so."
    elif over := [pattern for pattern, size in prompts.items() if size >= context]:
        # One pattern that outgrows a fair context is a result. A context that suits none is not.
        fatal = context <= max_tokens or len(over) == len(prompts) > 1
        effect = f"Episodes of {', '.join(over)} will end in context_overflow."
    else:
        fatal, effect = False, "A long reply or conversation will run out of room."
    problem = f"The context is {context:,} tokens, and the run may need about {needed:,}."
    yield Finding(fatal, f"{problem} {effect} {_more_context(model, needed)}")


def _probe_context(model: Model, needed: int) -> Iterator[Finding]:
    """Send as many tokens as the run may need, and see whether the server counts them all."""
    fix = _more_context(model, needed)
    request = {"messages": [{"role": "user", "content": WORD * needed}]}
    try:
        read = _tokens_read(_ask(model, request, 1))
    except ModelFault as fault:
        if fault.ending != "context_overflow":
            raise
        yield Finding(False, f"The run may need {needed:,} tokens, more than the context. {fix}")
        return
    if read < needed:
        problem = f"The server silently cut a prompt of {needed:,} tokens to {read:,}."
        yield Finding(True, f"{problem} {fix}")
