"""What an episode's calls show: the numbers in a text, and the documents that were seen."""

from __future__ import annotations

import re
from collections.abc import Iterable
from decimal import Decimal

from kestrel_bench.core.client import Call
from kestrel_bench.core.episode import Episode
from kestrel_bench.core.text import listed

_NUMBER = re.compile(r"(?<![\w.])(?:\d{1,3}(?:,\d{3})+(?!\d)|\d{1,15})(?:\.\d+)?", re.ASCII)


def numbers(text: str) -> list[Decimal]:
    """In order, without their signs."""
    return [Decimal(found.replace(",", "")) for found in _NUMBER.findall(text)]


def request_text(call: Call) -> str:
    """All that the model read for a call, the arguments of earlier tool calls included."""
    texts = []
    for message in call.request["messages"]:
        texts.append(str(message.get("content") or ""))
        arguments = (used["function"]["arguments"] for used in message.get("tool_calls", ()))
        texts.extend(text.replace("\\n", "\n") for text in arguments)
    return "\n".join(texts)


def never_seen(episode: Episode, needed: Iterable[str]) -> list[str]:
    seen = {name for names in episode.in_view for name in names}
    return [name for name in needed if name not in seen]


def unseen_clause(names: list[str]) -> str:
    verb = "was" if len(names) == 1 else "were"
    return f"{listed(names, most=4)} {verb} never seen" if names else ""


def sentence(*clauses: str | None) -> str:
    return "; ".join(clause.rstrip(".") for clause in clauses if clause) + "."
