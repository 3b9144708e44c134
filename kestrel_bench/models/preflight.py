"""A few small calls that find a server which would falsify the scores."""

from __future__ import annotations

import json
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass

from kestrel_bench.core.errors import ModelFault, ServerError
from kestrel_bench.core.model import Json, Model

_QUESTION = {"role": "user", "content": "Call get_weather with the city Oslo."}
_TOOL = {
    "type": "function",
    "function": {
        "name": "get_weather",
        "description": "Get the weather in a city.",
        "parameters": {
            "type": "object",
            "properties": {"city": {"type": "string"}},
            "required": ["city"],
        },
    },
}
_CALL = {
    "id": "weather01",  # Mistral's template takes nine letters and digits only
    "type": "function",
    "function": {"name": "get_weather", "arguments": '{"city": "Oslo"}'},
}
_WORD = " the"  # one token in any vocabulary
_PAUSES = (0.2, 1.0)  # before the second and third tries
_CUTS_SILENTLY = ("ollama", "lm-studio")

_FIXES = {
    "tools": {
        "embedded": "Choose a model made for tools, or name a template in KESTREL_CHAT_TEMPLATE.",
        "llama-server": "Update llama-server and give it --jinja and a template with tools "
        "(--chat-template-file, or KESTREL_CHAT_TEMPLATE when we start it).",
        "ollama": "Update Ollama, and pull a model for which `ollama show` lists tools.",
        "vllm": "Start vLLM with --enable-auto-tool-choice and the model's --tool-call-parser.",
        "lm-studio": "Update LM Studio, and load a model that it marks as trained for tool use.",
        "unknown": "Turn on the server's tool calling, with the parser for this model.",
    },
    "thinking": {
        "embedded": "Choose a model that can answer without it",
        "llama-server": "Start llama-server with --jinja --reasoning-budget 0",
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


def preflight(
    model: Model, *, thinking: bool, needs_tools: bool, prompts: Mapping[str, str], max_tokens: int
) -> list[Finding]:
    """`prompts` maps each pattern to the text of its largest opening request."""
    findings = list(_stated_context(model, prompts, max_tokens))
    try:
        plain = _ask(model, [_QUESTION], 12)
        findings += _thinking(model, plain, thinking)
        read = _tokens_read(plain)
        if read is None:
            problem = "The server reports no token usage, so costs and cut prompts can't be seen."
            findings.append(Finding(True, f"{problem} Update it, or the proxy in front of it."))
        if needs_tools:
            findings += _tools(model, read, 1024 if thinking else 64)
        if model.context is None and prompts and read is not None:
            findings += _probed_context(model, prompts, max_tokens)
    except ModelFault as fault:
        if fault.ending == "context_overflow":
            problem = f"The context can't hold even a short prompt ({fault.message})."
            findings.append(Finding(True, f"{problem} {_more_context(model, 0)}"))
        else:
            findings.append(Finding(False, f"A plain request got no reply ({fault.message})."))
    except ServerError as error:
        findings.append(Finding(True, f"A plain request failed ({error}). See the server's log."))
    return findings


def _ask(model: Model, messages: list[Json], limit: int, tools: bool = False) -> Json:
    request: Json = {"messages": messages, "max_tokens": limit, "temperature": 0, "seed": 0}
    if tools:
        request["tools"] = [_TOOL]
    for pause in _PAUSES:
        try:
            return model.complete(request)
        except ServerError as error:
            if not error.retry:
                raise
            time.sleep(pause)
    return model.complete(request)


def _tokens_read(reply: Json) -> int | None:
    usage = reply.get("usage")
    count = usage.get("prompt_tokens") if isinstance(usage, dict) else None
    return count if isinstance(count, int) and count > 0 else None


def _fix(topic: str, model: Model) -> str:
    return _FIXES[topic].get(model.server, _FIXES[topic]["unknown"])


def _thinking(model: Model, reply: Json, wanted: bool) -> Iterator[Finding]:
    message = reply["choices"][0]["message"]
    reasoning = message.get("reasoning_content") or message.get("reasoning") or ""
    text = re.sub(r"<think>\s*</think>", "", str(message.get("content")))
    thinks = bool(str(reasoning).strip() or re.search("</?think>", text))
    if thinks and not wanted:
        problem = "Thinking is on, though we asked for it to be off, and would use up the replies."
        yield Finding(True, f"{problem} {_fix('thinking', model)}, or run with --thinking.")
    elif wanted and not thinks:
        yield Finding(False, "The model showed no thinking, so --thinking may have no effect.")


def _tools(model: Model, read_without: int | None, limit: int) -> Iterator[Finding]:
    """A prompt that grows shows that the tools arrived, whatever the model then makes of them."""
    fix = _fix("tools", model)
    weak = "Expect low scores from the patterns that use tools."
    history: list[Json] = [
        _QUESTION,
        {"role": "assistant", "content": "", "tool_calls": [_CALL]},
    ]
    try:
        reply = _ask(model, [_QUESTION], limit, tools=True)
        choice, read = reply["choices"][0], _tokens_read(reply)
        if not choice["message"].get("tool_calls"):
            if read and read_without:
                ignored = read - read_without < 10
            else:
                ignored = model.details.get("template_has_tools") is False
            if ignored:
                yield Finding(True, f"Tools are ignored: they never reach the model. {fix}")
                return
            if model.server != "embedded" and _is_whole_call(str(choice["message"].get("content"))):
                yield Finding(True, f"The server left the model's tool call as text. {fix}")
                return
            yield Finding(False, f"The model made no tool call when asked for one. {weak}")
        result = {"role": "tool", "tool_call_id": _CALL["id"], "content": "Rain" + _WORD * 64}
        after = _tokens_read(_ask(model, [*history, result], 1, tools=True))
        if read and after and read <= after < read + 64:
            yield Finding(True, f"Tool results never reach the model. {fix}")
    except ModelFault as fault:
        if fault.ending == "context_overflow":
            raise
        yield Finding(False, f"The model failed at a tool call ({fault.message}). {weak}")
    except ServerError as error:
        yield Finding(True, f"A request with tools failed ({error}). {fix}")


def _is_whole_call(text: str) -> bool:
    """Whether `text` marks a call that a server should parse. A broken one is the model's fault."""
    if re.search(r"<tool_call>\s*<function=get_weather>.*</function>", text, re.DOTALL):
        return True
    marked = re.search(r"(<\|?tool_call\|?>|\[TOOL_CALLS]|<\|python_tag\|>)\s*", text)
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        call, _ = json.JSONDecoder().raw_decode(text[marked.end() :] if marked else "")
        return bool((call[0] if isinstance(call, list) else call)["name"] == "get_weather")
    return False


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
    text = prompts[pattern] + _WORD * max_tokens
    fix = _more_context(model, _estimate(text))
    try:
        first, second = (
            _tokens_read(_ask(model, [{"role": "user", "content": text + more}], 1)) or 0
            for more in ("", _WORD * 64)
        )
    except ModelFault as fault:
        if fault.ending == "context_overflow":
            problem = f"The context is too small for the prompt of {pattern} and a full reply."
            yield Finding(False, f"{problem} {fix}")
        return
    if second - first < 32:
        problem = f"The server silently cut a prompt of about {_estimate(text):,} tokens"
        yield Finding(True, f"{problem} to {second:,}. {fix}")
