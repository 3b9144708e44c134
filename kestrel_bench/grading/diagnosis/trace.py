"""What an episode's calls show: the numbers in a text, the replies heard, the documents seen."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal

from kestrel_bench.core.client import Call
from kestrel_bench.core.episode import Episode
from kestrel_bench.core.text import listed
from kestrel_bench.core.views import chooser_of_documents

NUMBER = (
    r"(?<![A-Za-z0-9_.])(?:[0-9]{1,3}(?:,[0-9]{3}){1,4}(?![0-9])|[0-9]{1,15})(?:\.[0-9]{1,12})?"
)
PRICE = rf"[$€£¥₹] ?{NUMBER}|{NUMBER} ?€"
CENT = Decimal("0.011")  # a cent, and what rounding on the way adds to it
_PASSAGE = 5  # words in a row, which a prompt doesn't share with a document by chance


@dataclass(frozen=True)
class Fault:
    """A cause, the index of the call that is blamed for it, and the evidence in words."""

    cause: str
    call: int | None
    evidence: str


def numbers(text: str) -> list[Decimal]:
    """Return the numbers that are written in digits, in order and without their signs."""
    return [Decimal(found.replace(",", "")) for found in re.findall(NUMBER, text)]


def request_text(call: Call) -> str:
    """Return all that the model read for a call, with the arguments of earlier tool calls."""
    texts = []
    for message in call.request["messages"]:
        texts.append(str(message.get("content") or ""))
        arguments = (used["function"]["arguments"] for used in message.get("tool_calls", ()))
        texts.extend(text.replace("\\n", "\n") for text in arguments)
    return "\n".join(texts)


def user_text(call: Call) -> str:
    """Return the user's messages in a call's request, joined."""
    return "\n".join(str(m["content"]) for m in call.request["messages"] if m["role"] == "user")


def last_turn(episode: Episode) -> int:
    """Return the index of the first call that was made for the user's last turn."""
    turn = episode.task.turns[-1]
    return next((index for index, call in enumerate(episode.calls) if turn in user_text(call)), 0)


def heard(episode: Episode) -> list[tuple[int, str]]:
    """Return the replies that the last call read, and its own, each with its call's index."""
    read, last = request_text(episode.calls[-1]), len(episode.calls) - 1
    latest = {call.reply.content: index for index, call in enumerate(episode.calls)}
    kept = ((index, text) for text, index in latest.items() if index == last or text in read)
    return sorted((index, text) for index, text in kept if text.strip())


def holds_a_needed_document(episode: Episode, call: int) -> bool:
    """Whether a call held a needed document. Where the suite names none, any counts."""
    needed = episode.task.data.docs
    return any(name in needed or not needed for name in episode.in_view[call])


def unseen(episode: Episode, needed: Iterable[str]) -> tuple[list[str], dict[str, str]]:
    """Of the documents that no request held whole: those never seen, and the parts of the rest."""
    whole = {name for names in episode.in_view for name in names}
    if not (lacking := [name for name in needed if name not in whole]):
        return [], {}
    documents = {doc.name: doc for doc in episode.suite.documents}
    messages = (message for call in episode.calls for message in call.request["messages"])
    texts = {str(m.get("content")) for m in messages if m["role"] != "assistant"}
    shown = _passages({line for text in texts for line in text.split("\n\n")})
    found = {name: shown & _passages([documents[name].text]) for name in lacking}
    if any(found.values()):  # a passage may have come from elsewhere
        shown -= _passages(
            [*episode.task.turns, *(call.reply.content for call in episode.calls)]
            + [doc.text if doc.name in whole else doc.description for doc in documents.values()]
        )
    parts = {name: "\n".join(map(" ".join, found[name] & shown)) for name in lacking}
    return [name for name in lacking if not parts[name]], {n: p for n, p in parts.items() if p}


def _passages(texts: Iterable[str]) -> set[tuple[str, ...]]:
    found: set[tuple[str, ...]] = set()
    for words in map(str.split, texts):
        found.update(zip(*(words[start:] for start in range(_PASSAGE)), strict=False))
    return found


def unseen_clause(never: Sequence[str], partly: Iterable[str]) -> str:
    """Such as "returns was never seen; shipping was seen in part"."""
    return "; ".join(
        f"{listed(names, most=4)} {'was' if len(names) == 1 else 'were'} {how}"
        for names, how in ((never, "never seen"), (list(partly), "seen in part"))
        if names
    )


def chooser(episode: Episode) -> int | None:
    """Return the index of the call that last chose documents, or None if code chose them."""
    views = zip(episode.calls, episode.in_view, strict=True)
    return chooser_of_documents([(c.agent, "tools" in c.request, docs) for c, docs in views])


def sentence(*clauses: str | None) -> str:
    """Join the clauses that aren't empty into one sentence."""
    return "; ".join(c.rstrip(".") for c in clauses if c).replace("; The ", "; the ") + "."
