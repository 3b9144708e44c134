"""A running OpenAI-shaped server: which kind it is, what it serves, and how to call it."""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote, urlsplit

from kestrel_bench.core.errors import ModelFault, ServerError, UsageError
from kestrel_bench.core.model import Json, Model, ModelChoice
from kestrel_bench.models.connection import BadAnswer, Connection

ADAPTER = 1  # raise it when a change here can change a reply

_VLLM_SLOTS = 16  # it doesn't say, and batches far more
_LOAD_SECONDS = 600
_SAMPLERS = ("top_k", "top_p", "min_p", "typical_p", "dry_multiplier", "xtc_probability")
_NO_PENALTY = {
    "llama-server": {"repeat_penalty": 1.0},
    "lm-studio": {"repeat_penalty": 1.0},
    "vllm": {"repetition_penalty": 1.0},
}


@dataclass(frozen=True)
class _Served:
    """What a server says of itself and of one model."""

    context: int | None = None
    slots: int | None = None
    identity: Json = field(default_factory=dict)
    details: Json = field(default_factory=dict)


@contextmanager
def open_remote(
    choice: ModelChoice, say: Callable[[str], None], key: str | None = None
) -> Iterator[Model]:
    """Open the model at `choice.base_url`. `key` is for a server that we started."""
    url = _checked_url(choice.base_url or "")
    if key is None:
        key = os.environ.get("KESTREL_API_KEY", "").strip()
    if not (key.isascii() and key.isprintable()):
        raise UsageError("KESTREL_API_KEY holds a character that no key has: set it again.")
    with closing(Connection(url, key)) as connection:
        try:
            model = _open(connection, url, choice, say)
        except (ServerError, ModelFault) as error:
            raise UsageError(
                f"No usable server at {url}: {error.args[-1]}. "
                "See that it is running and has loaded its model, or correct --base-url."
            ) from None
        yield model


def _checked_url(typed: str) -> str:
    typed = typed.strip()
    try:
        url = urlsplit(typed if "://" in typed else f"http://{typed}")
        valid = url.scheme in ("http", "https") and url.hostname and url.port != 0
        (url.hostname or "").encode("idna")
    except ValueError:
        valid = False
    if not valid or not typed.isprintable() or " " in typed:
        raise UsageError("--base-url is not an address: give one like http://localhost:8080/v1.")
    if "@" in url.netloc or url.query or url.fragment:
        raise UsageError("--base-url takes no password or query: put a key in KESTREL_API_KEY.")
    path = url.path.rstrip("/").removesuffix("/chat/completions")
    return f"{url.scheme}://{url.netloc}{path}"


def _open(
    connection: Connection, url: str, choice: ModelChoice, say: Callable[[str], None]
) -> Model:
    base, entries = _listing(connection, url, choice.model)
    root = base.removesuffix("/v1")

    def page(path: str) -> Json:
        try:
            return connection.send(root + path)
        except BadAnswer as error:
            # Passing over a hiccup would take the server for another and start a second run.
            if error.status in (429, 503):
                raise
        return {}

    server = _kind(entries, page)
    asked, entry = _pick(choice.model, entries, server)
    served_id = entry["id"]
    if server == "llama-server":
        served = _llama_server(entry, page)
    elif server == "ollama":
        # Its context is settled, and stated, only once the model is loaded.
        with suppress(ServerError):
            connection.send(f"{root}/api/generate", {"model": asked}, _LOAD_SECONDS)
        served = _ollama(served_id, page)
    elif server == "lm-studio":
        served = _lm_studio(served_id, page)
        if served.context is None:
            hello = {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 1}
            connection.send(f"{base}/chat/completions", {"model": asked, **hello}, _LOAD_SECONDS)
            served = _lm_studio(served_id, page)
    elif server == "vllm":
        build = {"build": page("/version").get("version"), "root": _without_path(entry.get("root"))}
        served = _Served(_count(entry.get("max_model_len")), None, build)
    else:
        served = _Served()

    name = _without_path(served_id).rstrip("/").rpartition("/")[2] or "model"
    if server == "llama-server" and asked != served_id:
        say(f"Warning: this llama-server has only {name}, and answers with it under any name.")
    slots = served.slots or choice.jobs or (_VLLM_SLOTS if server == "vllm" else 1)
    # With more calls in flight than the server is known to take, each may wait for the others.
    queue = max(1.0, (choice.jobs or 1) / (served.slots or (slots if server == "vllm" else 1)))
    return Model(
        name=name,
        server=server,
        identity={
            "model": _without_path(served_id),
            "engine": server,
            "adapter": ADAPTER,
            "context": served.context,
            "exact": choice.exact,
            "thinking": choice.thinking,
            **served.identity,
        },
        details={"slots": slots, **served.details},
        context=served.context,
        slots=1 if choice.exact else slots,
        complete=_completer(connection, base, asked, server, served.context, choice, queue),
    )


def _listing(connection: Connection, url: str, typed: str) -> tuple[str, list[Json]]:
    """The address that the API is under, and the models there."""
    bases = [url] if url.endswith("/v1") else [f"{url}/v1", url]
    for base in bases:
        try:
            listing = connection.send(f"{base}/models")
        except BadAnswer as error:
            if error.status not in (200, 404, 405):
                raise
        else:
            if "data" in listing:
                return base, [e for e in _rows(listing, "data") if isinstance(e.get("id"), str)]
    if typed == "auto":
        raise UsageError(f"{url} lists no models: correct --base-url, or name one with --model.")
    return bases[0], []


def _kind(entries: list[Json], page: Callable[[str], Json]) -> str:
    owners = [entry.get("owned_by") for entry in entries]
    if "vllm" in owners:
        return "vllm"
    if "llamacpp" in owners:
        return "llama-server"
    # LM Studio answers any path with 200, so each page is judged by what it holds.
    if any("state" in row for row in _rows(page("/api/v0/models"), "data")):
        return "lm-studio"
    if "version" in page("/api/version"):
        return "ollama"
    return "unknown"


def _pick(typed: str, entries: list[Json], server: str) -> tuple[str, Json]:
    """The name to send, and the server's entry for the model that will answer."""
    chat = [entry for entry in entries if "embed" not in entry["id"].lower()] or entries
    names = ", ".join(repr(entry["id"]) for entry in chat[:20])
    if typed == "auto" and len(chat) == 1:
        return chat[0]["id"], chat[0]
    for entry in entries:
        known = [entry["id"], *(entry.get("aliases") or [])]
        if typed in known or entry["id"].lower() in (typed.lower(), f"{typed.lower()}:latest"):
            return typed, entry
    if typed != "auto" and server == "unknown":
        return typed, {"id": typed}
    if server == "llama-server" and len(entries) == 1:
        return typed, entries[0]
    if not entries:
        raise UsageError("The server has no model: load or pull one there first.")
    problem = "has several models" if typed == "auto" else f"has no model {typed!r}"
    raise UsageError(f"The server {problem}: give --model one of {names}.")


def _llama_server(entry: Json, page: Callable[[str], Json]) -> _Served:
    props = page("/props")
    if props.get("role") == "router":
        props = page(f"/props?model={quote(entry['id'], safe='')}")
    settings = _table(props, "default_generation_settings")
    template = json.dumps([props.get("chat_template"), props.get("chat_template_tool_use")])
    caps = _table(props, "chat_template_caps")
    identity = {
        "build": props.get("build_info"),
        "file": _without_path(props.get("model_path")),  # an alias can stand for any model
        "template": hashlib.sha256(template.encode()).hexdigest(),
        "samplers": {key: _table(settings, "params").get(key) for key in _SAMPLERS},
    }
    details = {"template_has_tools": caps.get("supports_tools")}
    return _Served(
        _count(settings.get("n_ctx")), _count(props.get("total_slots")), identity, details
    )


def _ollama(model: str, page: Callable[[str], Json]) -> _Served:
    loaded, pulled = (
        _row(page(path), "models", "name", model) for path in ("/api/ps", "/api/tags")
    )
    identity = {"build": page("/api/version").get("version"), "digest": pulled.get("digest")}
    return _Served(_count(loaded.get("context_length")), None, identity)


def _lm_studio(model: str, page: Callable[[str], Json]) -> _Served:
    row = _row(page("/api/v0/models"), "data", "id", model)
    identity = {key: row.get(key) for key in ("quantization", "compatibility_type")}
    return _Served(_count(row.get("loaded_context_length")), None, identity)


def _completer(
    connection: Connection,
    base: str,
    model: str,
    server: str,
    context: int | None,
    choice: ModelChoice,
    queue: float,
) -> Callable[[Json], Json]:
    fields: Json = {
        "model": model,
        "presence_penalty": 0,
        "frequency_penalty": 0,
        "chat_template_kwargs": {"enable_thinking": choice.thinking},
        **_NO_PENALTY.get(server, {}),
    }
    if not choice.thinking:
        fields["reasoning_effort"] = "none"
    if choice.exact:
        fields["cache_prompt"] = False
    url = f"{base}/chat/completions"

    def send(request: Json, seconds: float) -> Json:
        try:
            return connection.send(url, request, seconds)
        except BadAnswer as error:
            # Older servers know no effort below "low", and think only if the template says so.
            named = re.search("reasoning.effort|think value", str(error))
            if error.retry or not named or "reasoning_effort" not in request:
                raise
            reply = send(_without(request, "reasoning_effort"), seconds)
            fields.pop("reasoning_effort", None)
            return reply
        except ModelFault as fault:
            # vLLM refuses a prompt that fits if the reply's limit doesn't. The other engines write
            # until the context is full, and so does vLLM when it is given no limit.
            if (server, fault.ending) != (
                "vllm",
                "context_overflow",
            ) or "max_tokens" not in request:
                raise
            return send(_without(request, "max_tokens"), seconds)

    def complete(body: Json) -> Json:
        request = {**body, **fields}
        if body.get("tools"):
            request.setdefault("parallel_tool_calls", True)
        characters = sum(len(message.get("content") or "") for message in body["messages"])
        reply = send(request, queue * time_limit(characters, body.get("max_tokens") or 4096))
        choices = reply.get("choices")
        first = choices[0] if isinstance(choices, list) and choices else None
        message = first.get("message") if isinstance(first, dict) else None
        if server == "lm-studio" and _is_blank(message, reply):
            if context and characters > 2 * context:
                raise ModelFault("context_overflow", f"the prompt exceeds {context} tokens")
            raise ServerError("the reply has neither text nor usage", retry=True)
        if not isinstance(message, dict):
            if isinstance(first, dict) and first.get("finish_reason") == "content_filter":
                raise ModelFault("refused", "the server's content filter withheld the reply")
            raise ServerError("the reply holds no message", retry=True)
        if isinstance(first, dict) and first.get("finish_reason") in ("error", "abort"):
            raise ServerError("the server gave up in the middle of the reply", retry=True)
        if "model" in reply:
            reply["model"] = _without_path(reply["model"])
        return reply

    return complete


def time_limit(characters: int, max_tokens: int) -> float:
    """Seconds for a call, ample for a CPU that reads five tokens a second and writes one."""
    return 120 + characters / 4 / 5 + max_tokens


def _is_blank(message: Any, reply: Json) -> bool:
    """Whether the server neither read nor wrote, which is how LM Studio can report an overflow."""
    wrote = isinstance(message, dict) and any(_without(message, "role").values())
    return not wrote and not _table(reply, "usage").get("prompt_tokens")


def _without_path(model: Any) -> str:
    """A model's id, less the folder if it is a file's path."""
    text = model if isinstance(model, str) else ""
    if re.match(r"[/~.\\]|[A-Za-z]:[/\\]", text) or text.endswith(".gguf"):
        return re.split(r"[/\\]", text.rstrip("/\\"))[-1].removesuffix(".gguf")
    return text


def _without(table: Json, key: str) -> Json:
    return {name: value for name, value in table.items() if name != key}


def _table(page: Json, key: str) -> Json:
    value = page.get(key)
    return value if isinstance(value, dict) else {}


def _rows(page: Json, key: str) -> list[Json]:
    value = page.get(key)
    return [row for row in value if isinstance(row, dict)] if isinstance(value, list) else []


def _row(page: Json, key: str, column: str, wanted: str) -> Json:
    return next((row for row in _rows(page, key) if row.get(column) == wanted), {})


def _count(value: Any) -> int | None:
    return value if type(value) is int and value > 0 else None
