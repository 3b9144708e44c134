"""What each kind of server says of itself and of one model."""

import hashlib
import json
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote

from kestrel_bench.core.errors import ServerError
from kestrel_bench.core.model import Json
from kestrel_bench.core.replies import as_object, read_usage

# Fetches a page of the server by its path, and perhaps a body and time-out. A missing page is {}.
Page = Callable[..., Json]

LOAD_SECONDS = 600
_NO_PENALTY_SINCE = (0, 32, 10)  # an earlier Ollama gives 1.1 to a model that sets none
_SAMPLERS = ("top_k", "top_p", "min_p", "typical_p", "dry_multiplier", "xtc_probability")


@dataclass(frozen=True)
class Served:
    """What a server says about itself and one of its models."""

    kind: str
    context: int | None
    identity: Json
    slots: int | None = None
    details: Json = field(default_factory=dict)
    may_cut: bool = False  # as `Model.may_cut`
    parallel_calls: bool = True
    # Given a request and its reply, it raises if the server cut the prompt.
    check_whole: Callable[[Json, Json], None] = lambda request, reply: None


def kind_of(entries: list[Json], page: Page) -> str:
    """Recognise the server, from the entries in its list of models and from its other pages."""
    owners = [entry.get("owned_by") for entry in entries]
    if "vllm" in owners:
        return "vllm"
    if "llamacpp" in owners:
        return "llama-server"
    # LM Studio answers any path with 200, so each page is judged by what it holds.
    if any("state" in row for row in rows(page("/api/v0/models"), "data")):
        return "lm-studio"
    if "version" in page("/api/version"):
        return "ollama"
    return "unknown"


def describe(kind: str, entry: Json, page: Page, say: Callable[[str], None]) -> Served:
    """Ask a server of this kind about the model that has this entry in its list."""
    if kind == "llama-server":
        return _llama_server(entry, page)
    if kind == "ollama":
        return _ollama(entry, page, say)
    if kind == "lm-studio":  # it states a context only for a model that is loaded
        model = _row(page("/api/v0/models"), "data", "id", entry["id"])
        identity = {key: model.get(key) for key in ("quantization", "compatibility_type")}
        return Served(kind, _count(model.get("loaded_context_length")), identity, may_cut=True)
    if kind == "vllm":
        build, root = page("/version").get("version"), without_path(entry.get("root"))
        return Served(kind, _count(entry.get("max_model_len")), {"build": build, "root": root})
    # What OpenRouter, Groq and Mistral call the context. Stored runs are named without it.
    sizes = (entry.get(key) for key in ("context_length", "context_window", "max_context_length"))
    context = next(filter(None, map(_count, sizes)), None)
    return Served(kind, context, {"context": None}, may_cut=True)


def _llama_server(entry: Json, page: Page) -> Served:
    """Read the context, slots, template and samplers from llama-server."""
    props = page("/props")
    if props.get("role") == "router":
        props = page(f"/props?model={quote(entry['id'], safe='')}")
    settings = as_object(props.get("default_generation_settings"))
    template = json.dumps([props.get("chat_template"), props.get("chat_template_tool_use")])
    caps = as_object(props.get("chat_template_caps"))
    identity = {
        "build": props.get("build_info"),
        "file": without_path(props.get("model_path")),  # an alias can stand for any model
        "template": hashlib.sha256(template.encode()).hexdigest(),
        "samplers": {key: as_object(settings.get("params")).get(key) for key in _SAMPLERS},
    }
    return Served(
        "llama-server",
        _count(settings.get("n_ctx")),
        identity,
        slots=_count(props.get("total_slots")),
        parallel_calls=caps.get("supports_parallel_tool_calls") is not False,
    )


def _ollama(entry: Json, page: Page, say: Callable[[str], None]) -> Served:
    """Ollama's OpenAI API hides its context, its repeat penalty and what it cuts from a prompt."""
    model, version = entry["id"], page("/api/version").get("version")
    # Ollama states the context only once the model is loaded.
    with suppress(ServerError):
        page("/api/generate", {"model": model}, LOAD_SECONDS)
    shown = page("/api/show", {"model": model})
    digest = _row(page("/api/tags"), "models", "name", model).get("digest")
    context = _count(_running_entry(model, digest, shown, page).get("context_length"))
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
    renders = _ollama_prompt(hello, page, truncate=False) is not None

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


def _running_entry(model: str, digest: object, shown: Json, page: Page) -> Json:
    """The running model's entry. It may be listed under another name for the same weights."""

    def weights(description: Json) -> list[str]:
        return re.findall(r"^FROM (.+)", str(description.get("modelfile")), re.MULTILINE)

    running = page("/api/ps")
    if named := _row(running, "models", "name", model):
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
    sent, whole = (_ollama_prompt(request, page, truncate) for truncate in (True, False))
    if sent is None or whole is None:
        raise ServerError("Ollama failed to show the prompt, which it may have cut", retry=True)
    return sent != whole


def _ollama_prompt(request: Json, page: Page, truncate: bool) -> object:
    body = {
        "model": request["model"],
        "messages": list(map(_ollama_message, request["messages"])),
        "tools": request.get("tools"),
        "think": False if request.get("reasoning_effort") == "none" else None,
        "truncate": truncate,
        "stream": False,
        "_debug_render_only": True,
        "options": {"num_predict": 1},  # for a build that knows no such flag, and answers
    }
    shown = page("/api/chat", body, LOAD_SECONDS).get("_debug_info")
    return as_object(shown).get("rendered_template")


def _ollama_message(message: Json) -> Json:
    calls = [
        {"function": {**call["function"], "arguments": json.loads(call["function"]["arguments"])}}
        for call in message.get("tool_calls") or ()
    ]
    return {**message, "tool_calls": calls}


def without_path(model: Any) -> str:
    """A model's id, less the folder if it is a file's path."""
    text = model if isinstance(model, str) else ""
    if re.match(r"[/~.\\]|[A-Za-z]:[/\\]", text) or text.endswith(".gguf"):
        return re.split(r"[/\\]", text.rstrip("/\\"))[-1].removesuffix(".gguf")
    return text


def rows(page: Json, key: str) -> list[Json]:
    """The objects in the page's list under `key`."""
    value = page.get(key)
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def _row(page: Json, key: str, column: str, wanted: str) -> Json:
    """The first of those objects whose `column` is `wanted`, or an empty one."""
    return next((each for each in rows(page, key) if each.get(column) == wanted), {})


def _count(value: Any) -> int | None:
    """The value if it is a positive whole number."""
    return value if type(value) is int and value > 0 else None
