"""What --base-url means, however it was typed."""

import hashlib
import ipaddress
import re
from dataclasses import dataclass
from urllib.parse import urlsplit

from kestrel_bench.core.errors import UsageError

_THIS_MACHINE = ("localhost", "127.0.0.1", "::1", "0.0.0.0", "::")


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


def is_loopback(host: str) -> bool:
    """Whether the host is this machine, judged without looking up its name."""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")
    return address.is_loopback or address.is_unspecified
