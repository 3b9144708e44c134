"""What each kind of server says of itself and of one model."""

import hashlib
import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote

from kestrel_bench.core.model import Json
from kestrel_bench.core.replies import as_object

# Fetches a page of the server by its path, and perhaps a body and time-out. A missing page is {}.
Page = Callable[..., Json]

_SAMPLERS = ("top_k", "top_p", "min_p", "typical_p", "dry_multiplier", "xtc_probability")


@dataclass(frozen=True)
class Served:
    """What a server says about itself and one of its models."""

    kind: str
    context: int | None = None
    slots: int | None = None
    identity: Json = field(default_factory=dict)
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


def llama_server(entry: Json, page: Page) -> Served:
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
        count(settings.get("n_ctx")),
        count(props.get("total_slots")),
        identity,
        parallel_calls=caps.get("supports_parallel_tool_calls") is not False,
    )


def lm_studio(entry: Json, page: Page) -> Served:
    """Read the model's format from LM Studio, and its context if it is loaded."""
    model = row(page("/api/v0/models"), "data", "id", entry["id"])
    identity = {key: model.get(key) for key in ("quantization", "compatibility_type")}
    context = count(model.get("loaded_context_length"))
    return Served("lm-studio", context, None, identity, may_cut=True)


def vllm(entry: Json, page: Page) -> Served:
    """Read the version and the context from vLLM."""
    identity = {"build": page("/version").get("version"), "root": without_path(entry.get("root"))}
    return Served("vllm", count(entry.get("max_model_len")), None, identity)


def unknown(entry: Json) -> Served:
    """Any other server, of which only its list of models tells anything."""
    # What OpenRouter, Groq and Mistral call the context.
    sizes = (entry.get(key) for key in ("context_length", "context_window", "max_context_length"))
    return Served(
        "unknown",
        next(filter(None, map(count, sizes)), None),
        identity={"context": None},  # stored runs are named without it
        may_cut=True,
    )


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


def row(page: Json, key: str, column: str, wanted: str) -> Json:
    """The first of those objects whose `column` is `wanted`, or an empty one."""
    return next((each for each in rows(page, key) if each.get(column) == wanted), {})


def count(value: Any) -> int | None:
    """The value if it is a positive whole number."""
    return value if type(value) is int and value > 0 else None
