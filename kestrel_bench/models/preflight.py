"""A few small calls that find a server which would falsify the scores."""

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

FORCED = "The round trip works, but the model made a tool call only when forced to."

_CALL_TOKENS = 48  # the longest forms of our call take about 35
_THINKING_SECONDS = 30
_UNPARSED: Json = {"choices": [{"message": {}}]}
_WEAK = "Expect low scores from the patterns that use tools."
# The marks around reasoning of gpt-oss, Gemma 4, Mistral, Seed, Kimi, Command and others.
_MARKUP = re.compile(
    r"<\|channel\|>(analysis|commentary|final)|<\|message\|>|<\|channel>|<channel\|>"
    r"|\[/?THINK]|◁/?think▷|assistantfinal"
    r"|<[/|]*(\w{1,12}[:_])?(think|thinking|thought)[\w|]{0,12}>",
    re.IGNORECASE,
)
_CALL_MARK = re.compile(r"<[^<>\s]{0,20}(tool|function|python_tag|invoke)|\[TOOL_CALLS]")
_PAUSES = (0.2, 1.0)  # before the second and third tries
_CUTS_SILENTLY = ("ollama", "lm-studio")

_FIXES = {
    "template": {
        "embedded": "Drop --engine embedded to try the default engine, llama-server, "
        "or name a template that renders all of it in KESTREL_CHAT_TEMPLATE.",
        "llama-server": "Give llama-server --jinja and a template that renders all of it "
        "(--chat-template-file, or KESTREL_CHAT_TEMPLATE when we start it), "
        "or choose another model.",
        "ollama": "Correct the TEMPLATE in its Modelfile, or pull a model for which "
        "`ollama show` lists tools.",
        "vllm": "Start vLLM with a --chat-template that renders all of it, "
        "--enable-auto-tool-choice and the model's --tool-call-parser.",
        "lm-studio": "Correct the model's prompt template in LM Studio, or load another model.",
        "unknown": "Correct the server's chat template, or the proxy in front of it.",
    },
    "markup": {
        "embedded": "Drop --engine embedded: the default engine, llama-server, knows more forms.",
        "llama-server": "Update llama-server, and give it --jinja, --reasoning-format auto "
        "and the model's own template.",
        "ollama": "Update Ollama, and pull the model from its library.",
        "vllm": "Start vLLM with the model's --reasoning-parser.",
        "lm-studio": "Update LM Studio, and turn on the model's reasoning parsing there.",
        "unknown": "Turn on the server's reasoning parser for this model.",
    },
    "tools": {
        "embedded": "Drop --engine embedded: the default engine, llama-server, knows more forms.",
        "llama-server": "Update llama-server and give it --jinja and a template with tools "
        "(--chat-template-file, or KESTREL_CHAT_TEMPLATE when we start it).",
        "ollama": "Update Ollama, and pull a model for which `ollama show` lists tools.",
        "vllm": "Start vLLM with --enable-auto-tool-choice and the model's --tool-call-parser.",
        "lm-studio": "Update LM Studio, and load a model that it marks as trained for tool use.",
        "unknown": "Turn on the server's tool calling, with the parser for this model.",
    },
    "thinking": {
        "embedded": "Choose a model that can answer without it",
        "llama-server": "Choose a model or template that can answer without it, "
        "or start llama-server with --jinja --reasoning-budget 0",
        "ollama": "Update Ollama or pull a model that can answer without it",
        "vllm": "Serve a model whose template honours enable_thinking",
        "lm-studio": "Turn it off in the model's settings in LM Studio",
        "unknown": "Turn it off on the server",
    },
    "context": {
        "embedded": "Raise --ctx to {size} if the model allows.",
        "llama-server": "Give each slot {size} tokens: --ctx when we start llama-server, "
        "else its -c divided by its -np.",
        "ollama": "Restart it as `OLLAMA_CONTEXT_LENGTH={size} ollama serve`.",
        "vllm": "Start vLLM with --max-model-len {size}.",
        "lm-studio": "Load the model again with `lms load --context-length {size}`.",
        "unknown": "Raise the server's context to {size} tokens.",
    },
}


@dataclass(frozen=True)
class Finding:
    fatal: bool  # the server is at fault, and scores from it would mislead
    message: str


class _Unfit(Exception):
    """The server is at fault, and further calls would only show the same fault again."""


def preflight(
    model: Model,
    *,
    thinking: bool,
    needs_tools: bool,
    prompts: Mapping[str, str],
    max_tokens: int,
    calls: bool = True,
) -> list[Finding]:
    """`prompts` maps each pattern to the text of its largest opening request.

    Without `calls`, for a server that has passed before, only its stated context is checked.
    """
    findings = list(_stated_context(model, prompts, max_tokens))
    if not calls:
        return findings
    try:
        shown = _shows_prompt(model)
        if shown:
            for parts in (FOLLOW_UP, OPENING, PLAIN) if needs_tools else (PLAIN,):
                _check_arrival(model, parts, shown)
        started = time.perf_counter()
        plain = _try(model, conversation(PLAIN), 12)
        seconds = time.perf_counter() - started
        if plain is not _UNPARSED:
            _tokens_read(plain)
        _check_reasoning(model, plain, thinking)
        if thinking and not has_reasoning(plain):
            note = "The model showed no thinking, so --thinking may have no effect."
            findings.append(Finding(False, note))
        if needs_tools:
            affordable = int(12 * _THINKING_SECONDS / max(seconds, 0.01)) if thinking else 0
            limit = max(_CALL_TOKENS, min(1024, affordable))
            findings += _tools(model, thinking, limit, shown)
        elif not shown:
            _check_arrival(model, PLAIN, shown)
        if model.context is None and prompts:
            findings += _probed_context(model, prompts, max_tokens)
    except _Unfit as unfit:
        findings.append(Finding(True, str(unfit)))
    except ModelFault as fault:
        if fault.ending == "context_overflow":
            problem = f"The context can't hold even a short prompt ({fault.message})."
            findings.append(Finding(True, f"{problem} {_more_context(model, 0)}"))
        else:
            problem = f"A short request got no reply ({fault.message})"
            findings.append(Finding(False, f"{problem}, so the server is not fully tested."))
    except ServerError as error:
        findings.append(Finding(True, f"A plain request failed ({error}). See the server's log."))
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
        raise _Unfit(
            "The server reports no token usage, so costs and cut prompts can't be seen. "
            "Update it, or the proxy in front of it."
        )
    return count


def _fix(topic: str, model: Model) -> str:
    return _FIXES[topic].get(model.server, _FIXES[topic]["unknown"])


def _shows_prompt(model: Model) -> bool:
    """An old llama-server has no page for it, and a proxy may not pass the page on."""
    try:
        return bool(model.prompt and model.prompt(conversation(PLAIN)))
    except ServerError as error:  # a template that refuses is shown too, by its refusal
        return not error.gone and bool(re.search("template|jinja", str(error), re.IGNORECASE))


def _check_arrival(model: Model, parts: tuple[str, ...], shown: bool) -> None:
    fix = _fix("template", model)
    where = {PLAIN: "", OPENING: " with tools", FOLLOW_UP: " after a tool call"}[parts]
    try:
        if shown and model.prompt:
            missing = round_trip.missing_from_text(parts, model.prompt)
        else:
            missing = round_trip.missing_from_count(
                parts, lambda request: _tokens_read(_ask(model, request, 1))
            )
    except ServerError as error:
        raise _Unfit(f"A request{where} was refused ({error}). {fix}") from error
    if not shown and len(missing) == len(parts):
        raise _Unfit(
            "The server's token usage doesn't grow with the prompt: it cuts even a short one, "
            f"or miscounts. {_more_context(model, 0)}"
        )
    if missing:
        culprit = "The chat template" if shown else "The server or its chat template"
        raise _Unfit(f"{culprit} leaves {listed(missing)} out of the prompt{where}. {fix}")


def _content(reply: Json) -> str:
    return without_reasoning(str(reply["choices"][0]["message"].get("content") or ""))


def _check_reasoning(model: Model, reply: Json, wanted: bool) -> None:
    if mark := _MARKUP.search(_content(reply)):
        problem = f"The server's parser left the markup {mark[0]} in the reply's text."
        raise _Unfit(f"{problem} {_fix('markup', model)}")
    if has_reasoning(reply) and not wanted:
        problem = "Thinking is on, though we asked for it to be off, and would use up the replies."
        raise _Unfit(f"{problem} {_fix('thinking', model)}, or run with --thinking.")


def _tools(model: Model, thinking: bool, limit: int, shown: bool) -> list[Finding]:
    """The model is blamed only once the server is cleared as far as it can be."""
    try:
        doubt = _call_doubt(model, thinking, limit, shown)
    except ServerError as error:
        fix = "" if error.gone else f" {_fix('tools', model)}"
        raise _Unfit(f"A request with tools failed ({error}).{fix}") from error
    try:
        if not shown:
            _check_arrival(model, FOLLOW_UP, shown)  # while the opening is in the server's cache
    except ModelFault as fault:
        if not doubt or fault.ending == "context_overflow":
            raise
    return [doubt] if doubt else []


def _call_doubt(model: Model, thinking: bool, limit: int, shown: bool) -> Finding | None:
    reply = _try(model, conversation(OPENING), limit)
    fix = _fix("tools", model)
    _check_reasoning(model, reply, thinking)
    if _calls(reply):
        return None
    text, cut = _content(reply), _was_cut(reply)
    thinks = cut and has_reasoning(reply) and not text.strip()
    if shown and model.server == "llama-server":
        forced = _forced_call(model)
        if _calls(forced):
            return None if thinks else Finding(False, f"{FORCED} {_WEAK}")
        if not (cut := _was_cut(forced)):
            return Finding(True, f"The server returns no tool call even when it forces one. {fix}")
    # The embedded engine has already shown that it reads the template's own form.
    if model.server != "embedded" and not cut and _is_whole_call(text):
        if _CALL_MARK.search(text):
            return Finding(True, f"The server left the model's tool call as text. {fix}")
        problem = "A tool call came as bare text: the server missed it, or the model left its form."
        return Finding(False, f"{problem} {_WEAK} {fix}")
    if cut:
        problem = f"No tool call came within {limit} tokens"
        return Finding(False, f"{problem}, so the server's parser is untested.")
    return Finding(False, f"The model made no readable tool call when asked for one. {_WEAK}")


def _forced_call(model: Model) -> Json:
    """llama-server's reply to a call that takes no skill from the model, which tests its parser."""
    for request in round_trip.begun_calls(model.prompt) if model.prompt else ():
        with suppress(ServerError):  # not every build or setting continues a reply
            if _calls(reply := _try(model, request, request.get("max_tokens", _CALL_TOKENS))):
                return reply
    # Its grammar then insists on a call, though it allows any amount of text before it.
    request = {**conversation(OPENING), "tool_choice": "required", "thinking_budget_tokens": 0}
    return _try(model, request, _CALL_TOKENS)


def _was_cut(reply: Json) -> bool:
    return bool(reply["choices"][0].get("finish_reason") == "length")


def _calls(reply: Json) -> bool:
    return bool(reply["choices"][0]["message"].get("tool_calls"))


def _try(model: Model, request: Json, limit: int) -> Json:
    """Output that the server can't parse counts as an empty reply."""
    try:
        return _ask(model, request, limit)
    except ModelFault as fault:
        if fault.ending == "context_overflow":
            raise
        return _UNPARSED


def _is_whole_call(text: str) -> bool:
    """Whether `text` holds the call that was asked for, in any form. A broken one doesn't count."""
    if start := re.search(r'\{\s*"', text):
        try:
            json.JSONDecoder().raw_decode(text, start.start())
        except (ValueError, RecursionError):
            return False
    arguments = rf"city\b[^ ].{{0,60}}{round_trip.CITY}|</function>"
    return round_trip.TOOL_NAME in text and bool(re.search(arguments, text, re.DOTALL))


def _estimate(text: str) -> int:
    return len(text.encode("utf-8", "replace")) // 4


def _more_context(model: Model, need: int) -> str:
    return _fix("context", model).format(size=max(16384, 1 << need.bit_length()))


def _stated_context(model: Model, prompts: Mapping[str, str], max_tokens: int) -> Iterator[Finding]:
    context, sizes = model.context, {name: _estimate(text) for name, text in prompts.items()}
    tight = [name for name, size in sizes.items() if context and size + max_tokens > context]
    if not context or not tight:
        return
    over = [name for name in tight if sizes[name] >= context]
    largest = max(sizes.values())
    if model.server in _CUTS_SILENTLY:
        fatal, effect = True, "This server can drop what doesn't fit without saying so."
    elif over:
        # One pattern that outgrows a fair context is a result. A context that suits none is not.
        fatal = context <= max_tokens or len(over) == len(sizes) > 1
        effect = f"Episodes of {', '.join(over)} will end in context_overflow."
    else:
        fatal, effect = False, "A long reply or conversation will run out of room."
    yield Finding(
        fatal,
        f"A context of {context:,} tokens is too small for {', '.join(tight)}: prompts of up to "
        f"about {largest:,} and replies of up to {max_tokens:,}. {effect} "
        + _more_context(model, largest + max_tokens),
    )


def _probed_context(model: Model, prompts: Mapping[str, str], max_tokens: int) -> Iterator[Finding]:
    """Send as much as a run will, then a little more: a count that doesn't follow was cut."""
    pattern = max(prompts, key=lambda name: len(prompts[name]))
    text = prompts[pattern] + WORD * max_tokens
    fix = _more_context(model, _estimate(text))
    try:
        first, second = (
            _tokens_read(_ask(model, {"messages": [{"role": "user", "content": text + more}]}, 1))
            for more in ("", WORD * 64)
        )
    except ModelFault as fault:
        if fault.ending == "context_overflow":
            problem = f"The context is too small for the prompt of {pattern} and a full reply."
            yield Finding(False, f"{problem} {fix}")
        return
    if second - first < 32:
        problem = f"The server silently cut a prompt of about {_estimate(text):,} tokens"
        yield Finding(True, f"{problem} to {second:,}. {fix}")
