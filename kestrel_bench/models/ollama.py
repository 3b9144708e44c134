"""Ollama, whose OpenAI API hides its context, its penalty, and what it cuts from a prompt."""

import json
import re
from collections.abc import Callable
from contextlib import suppress

from kestrel_bench.core.errors import ServerError
from kestrel_bench.core.model import Json
from kestrel_bench.core.replies import as_object, read_usage
from kestrel_bench.models.served import Page, Served, count, row, rows

LOAD_SECONDS = 600
_NO_PENALTY_SINCE = (0, 32, 10)  # earlier versions give 1.1 to a model that sets none


def ollama(entry: Json, page: Page, say: Callable[[str], None]) -> Served:
    """Load the model, read its settings, and warn if it has a repeat penalty."""
    model, version = entry["id"], page("/api/version").get("version")
    # Ollama states the context only once the model is loaded.
    with suppress(ServerError):
        page("/api/generate", {"model": model}, LOAD_SECONDS)
    shown = page("/api/show", {"model": model})
    digest = row(page("/api/tags"), "models", "name", model).get("digest")
    context = count(_loaded(model, digest, shown, page).get("context_length"))
    stated = re.search(r"^repeat_penalty\s+(\d+\.?\d*)", str(shown.get("parameters")), re.MULTILINE)
    numbers = tuple(map(int, re.findall(r"\d{1,9}", str(version))[:3]))
    default = 1.0 if numbers >= _NO_PENALTY_SINCE else 1.1
    penalty = float(stated[1]) if stated else default if shown else None
    if penalty not in (1, None):
        say(
            f"Warning: Ollama gives {model} a repeat_penalty of {penalty:g}, which works against "
            "copying a figure and which no request can turn off. Write a Modelfile with the lines "
            f"`FROM {model}` and `PARAMETER repeat_penalty 1`, run `ollama create NAME`, and give "
            "--model NAME."
        )
    hello = {"model": model, "messages": [{"role": "user", "content": "Hello"}]}
    renders = _rendered(hello, page, truncate=False) is not None

    def check_whole(request: Json, reply: Json) -> None:
        if context and (
            _overran(reply, context) or (renders and _dropped(request, reply, context, page))
        ):
            raise ServerError(
                f"the server cut the prompt silently, to fit its context of {context:,} tokens; "
                f"raise OLLAMA_CONTEXT_LENGTH, or the model's num_ctx, to {max(16384, 2 * context)}"
            )

    return Served(
        "ollama",
        context,
        identity={"build": version, "digest": digest},
        details={"repeat_penalty": penalty},
        may_cut=not (renders and context),
        check_whole=check_whole,
    )


def _loaded(model: str, digest: object, shown: Json, page: Page) -> Json:
    """The running model's entry. It may be listed under another name for the same weights."""

    def weights(description: Json) -> list[str]:
        return re.findall(r"^FROM (.+)", str(description.get("modelfile")), re.MULTILINE)

    running = page("/api/ps")
    if named := row(running, "models", "name", model):
        return named
    for each in rows(running, "models"):
        if (digest and each.get("digest") == digest) or (
            weights(shown)
            and weights(page("/api/show", {"model": each.get("name")})) == weights(shown)
        ):
            return each
    return {}


def _overran(reply: Json, context: int) -> bool:
    """Whether Ollama cut tokens out of the prompt, at the start or to make room for the reply."""
    usage = read_usage(reply)
    read, written = usage.prompt_tokens or 0, usage.completion_tokens or 0
    # A reply that ran on to its limit is scored, as it is where the context's end stops it.
    finished = reply["choices"][0].get("finish_reason") != "length"
    return read >= context or (finished and read + written > context + 1)


def _dropped(request: Json, reply: Json, context: int, page: Page) -> bool:
    """Whether Ollama left out whole messages, judged by its prompt with and without truncation."""
    # The message that didn't fit has no more tokens than bytes, and some for the template.
    largest = max(len(json.dumps(message)) for message in request["messages"]) + 256
    if (read_usage(reply).prompt_tokens or context) + largest < context:
        return False
    sent, whole = (_rendered(request, page, truncate) for truncate in (True, False))
    if sent is None or whole is None:
        raise ServerError("Ollama failed to show the prompt, which it may have cut", retry=True)
    return sent != whole


def _rendered(request: Json, page: Page, truncate: bool) -> object:
    body = {
        "model": request["model"],
        "messages": list(map(_native, request["messages"])),
        "tools": request.get("tools"),
        "think": False if request.get("reasoning_effort") == "none" else None,
        "truncate": truncate,
        "stream": False,
        "_debug_render_only": True,
        "options": {"num_predict": 1},  # for a build that knows no such flag, and answers
    }
    return as_object(page("/api/chat", body, LOAD_SECONDS).get("_debug_info")).get(
        "rendered_template"
    )


def _native(message: Json) -> Json:
    calls = [
        {"function": {**call["function"], "arguments": json.loads(call["function"]["arguments"])}}
        for call in message.get("tool_calls") or ()
    ]
    return {**message, "tool_calls": calls}
