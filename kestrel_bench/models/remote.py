"""Opening the model at --base-url, on a running OpenAI-compatible server."""

import hashlib
import os
import re
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from urllib.parse import urlsplit

from kestrel_bench.core.errors import ModelFault, ServerError, UsageError
from kestrel_bench.core.model import Json, Model, ModelChoice
from kestrel_bench.models import served
from kestrel_bench.models.chat import Chat
from kestrel_bench.models.connection import Connection, is_loopback
from kestrel_bench.models.refusals import BadAnswer

ADAPTER = 1  # raise it when a change here can change a reply

_THIS_MACHINE = ("localhost", "127.0.0.1", "::1", "0.0.0.0", "::")
_VLLM_SLOTS = 16  # it doesn't say, and batches far more
_HELLO = {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 1}


@dataclass(frozen=True)
class Address:
    url: str  # without the query, which may hold a key
    query: str
    bases: tuple[str, ...]  # what the API may be under, the likeliest first
    host: str  # tells servers apart without naming them; empty for this machine's own


def read_address(typed: str) -> Address:
    """Parse --base-url, with or without its scheme, /v1 or /chat/completions."""
    typed = typed.strip()
    try:
        parts = urlsplit(typed if "://" in typed else f"http://{typed}")
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        (parts.hostname or "").encode("idna")
    except ValueError:
        valid = False
    if not valid or not typed.isprintable() or " " in typed or "#" in typed:
        raise UsageError("--base-url is not an address: give one like http://localhost:8080/v1.")
    if "@" in parts.netloc:
        raise UsageError("--base-url takes no password: put a key in KESTREL_API_KEY.")
    whole = parts.path.rstrip("/")
    path = whole.removesuffix("/chat/completions")
    url = f"{parts.scheme}://{parts.netloc}{path}"
    if path.endswith("/v1"):
        bases: tuple[str, ...] = (url,)
    elif path != whole or (path and parts.query) or re.search(r"/v\d|/deployments/", path):
        bases = (url, f"{url}/v1")
    else:
        bases = (f"{url}/v1", url)

    name = (parts.hostname or "").rstrip(".")
    # On loopback the port is often whichever was free.
    port = "" if is_loopback(name) or parts.port in (None, 80, 443) else f":{parts.port}"
    place = ("" if name in _THIS_MACHINE else name) + port + path.removesuffix("/v1")
    host = hashlib.sha256(place.encode()).hexdigest()[:8] if place else ""
    return Address(url, parts.query, bases, host)


@contextmanager
def open_remote(
    choice: ModelChoice, say: Callable[[str], None], key: str | None = None
) -> Iterator[Model]:
    """Open the model at `choice.base_url`. `key` is for a server that we started."""
    address = read_address(choice.base_url or "")
    if key is None:
        key = os.environ.get(choice.key_variable, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise UsageError(f"{choice.key_variable} holds a character that no key has: set it again.")
    with closing(Connection(address.url, key, address.query)) as connection:
        try:
            model = _open(connection, address, choice, say)
        except (ServerError, ModelFault) as error:
            raise UsageError(
                f"No usable server at {address.url}: {error.args[-1]}. "
                "See that it is running and has loaded its model, or correct --base-url."
            ) from None
        yield model


def _open(
    connection: Connection, address: Address, choice: ModelChoice, say: Callable[[str], None]
) -> Model:
    typed = choice.model
    if typed == "auto" and (deployment := re.search(r"/deployments/([^/]+)$", address.url)):
        typed = deployment[1]  # Azure's dated API has the model in the address
    base, entries, barred = _listing(connection, address, typed)

    def page(path: str, body: Json | None = None, seconds: float = 30) -> Json:
        try:
            return _patiently(connection, base.removesuffix("/v1") + path, body, seconds)
        except BadAnswer as error:
            # To ignore a brief failure would change the identity, and so start a second run.
            if error.status in (429, 503):
                raise
        return {}

    kind = served.kind_of(entries, page)
    asked, entry = _pick(typed, entries, kind)
    server = served.describe(kind, entry, page, say)
    if kind == "lm-studio" and server.context is None:  # a call makes it load the model
        connection.send(f"{base}/chat/completions", {"model": asked, **_HELLO}, served.LOAD_SECONDS)
        server = served.describe(kind, entry, page, say)
    chat = Chat(connection, base, asked, server, choice)
    if barred:  # only a call tells a wrong key from one that may not list the models
        chat({**_HELLO, "max_tokens": 16})

    served_id = served.without_path(entry["id"])
    name = served_id.rstrip("/").rpartition("/")[2] or "model"
    if kind == "llama-server" and asked != entry["id"]:
        say(f"Warning: this llama-server has only {name}, and answers with it under any name.")
    slots = server.slots or choice.jobs or (_VLLM_SLOTS if kind == "vllm" else 1)

    def activity() -> str:
        wait = connection.wait_left()
        return f"waiting {wait:.0f} s, as the server asks" if wait else ""

    return Model(
        name=name,
        server=kind,
        identity={
            "model": served_id,
            "engine": kind,
            "adapter": ADAPTER,
            "context": server.context,
            "exact": choice.exact,
            "thinking": choice.thinking,
            **server.identity,
            **({"extra_body": choice.extra_body} if choice.extra_body else {}),
        },
        details={"slots": slots, "host": address.host, **server.details},
        context=server.context,
        slots=1 if choice.exact else slots,
        complete=chat,
        activity=activity,
        prompt=chat.prompt if kind == "llama-server" else None,
        wait_left=connection.wait_left,
        may_cut=server.may_cut,
    )


def _patiently(
    connection: Connection, url: str, body: Json | None = None, seconds: float = 30
) -> Json:
    """Send, and if the server asks for a wait, send once more after it."""
    try:
        return connection.send(url, body, seconds)
    except ServerError as error:
        if not error.wait:
            raise
    return connection.send(url, body, seconds)


def _listing(connection: Connection, address: Address, typed: str) -> tuple[str, list[Json], bool]:
    """The address that the API is under, the models there, and whether we may not see them."""
    barred = None
    for base in address.bases:
        try:
            listing = _patiently(connection, f"{base}/models")
        except BadAnswer as error:
            # Anthropic's list wants headers of its own, and a restricted key may only chat.
            if error.status in (400, 401, 403):
                barred = barred or error
            elif error.status not in (200, 404, 405):
                raise
        else:
            if "data" in listing:
                entries = served.rows(listing, "data")
                return base, [each for each in entries if isinstance(each.get("id"), str)], False
    if typed == "auto":
        why = f" ({barred})" if barred else ""
        raise UsageError(
            f"{address.url} lists no models{why}: correct --base-url, or name one with --model."
        )
    return address.bases[0], [], barred is not None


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
