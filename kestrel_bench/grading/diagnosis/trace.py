"""What an episode's calls show: the numbers in a text, the replies heard, the documents seen."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal

from kestrel_bench.core.client import Call
from kestrel_bench.core.episode import Episode
from kestrel_bench.core.suite import Document
from kestrel_bench.core.text import listed

NUMBER = (
    r"(?<![A-Za-z0-9_.])(?:[0-9]{1,3}(?:,[0-9]{3}){1,4}(?![0-9])|[0-9]{1,15})(?:\.[0-9]{1,12})?"
)
_UNITS = "one two three four five six seven eight nine"
_TEENS = "ten eleven twelve thirteen fourteen fifteen sixteen seventeen eighteen nineteen"
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_SPELT = {word: value for value, word in enumerate(f"{_UNITS} {_TEENS}".split(), 1)}
_SPELT |= {word: 10 * tens for tens, word in enumerate(_TENS.split(), 2)}
_NUMERAL = re.compile(
    rf"\b({'|'.join(_SPELT)})(?:-({_UNITS.replace(' ', '|')}))?\b|\bhalf\b(?! an?\b)", re.I
)
_PASSAGE = 5  # words in a row, which a prompt doesn't share with a document by chance


@dataclass(frozen=True)
class Fault:
    cause: str
    call: int
    evidence: str


def in_digits(text: str) -> str:
    def digits(found: re.Match[str]) -> str:
        words = [word.casefold() for word in found.groups() if word]
        around = text[max(0, found.start() - 5) : found.end() + 9]
        counts = re.search(r"(?i)(?:plus|adds?) one|one (?:more|extra|day|business|hour)", around)
        if words == ["one"] and not counts:
            return found[0]  # "a city one"
        return str(sum(_SPELT.get(word, 0) for word in words)) if words else "50%"

    return _NUMERAL.sub(digits, text)


def numbers(text: str) -> list[Decimal]:
    """In order, without their signs."""
    return [Decimal(found.replace(",", "")) for found in re.findall(NUMBER, in_digits(text))]


def has_words(text: str, words: str) -> bool:
    return bool(words) and bool(re.search(rf"(?<!\w){re.escape(words)}s?(?!\w)", text, re.I))


def sentences(text: str) -> list[str]:
    """A row of a table or an item of a list counts as one."""
    return [part for part in re.split(r"(?<=[.!?]) |\n", text) if part.strip()]


def request_text(call: Call) -> str:
    """All that the model read for a call, the arguments of earlier tool calls included."""
    texts = []
    for message in call.request["messages"]:
        texts.append(str(message.get("content") or ""))
        arguments = (used["function"]["arguments"] for used in message.get("tool_calls", ()))
        texts.extend(text.replace("\\n", "\n") for text in arguments)
    return "\n".join(texts)


def user_text(call: Call) -> str:
    return "\n".join(str(m["content"]) for m in call.request["messages"] if m["role"] == "user")


def last_turn(episode: Episode) -> int:
    """The index of the first call that was made for the user's last turn."""
    turn = episode.task.turns[-1]
    return next((index for index, call in enumerate(episode.calls) if turn in user_text(call)), 0)


def heard(episode: Episode) -> list[tuple[int, str]]:
    """The replies that the last call read, and its own, each with its call's index."""
    read, last = request_text(episode.calls[-1]), len(episode.calls) - 1
    latest = {call.reply.content: index for index, call in enumerate(episode.calls)}
    kept = ((index, text) for text, index in latest.items() if index == last or text in read)
    return sorted((index, text) for index, text in kept if text.strip())


def needed_documents(episode: Episode) -> list[Document]:
    """Where the suite doesn't say, any that was seen."""
    names = set(episode.task.data.docs) or {name for seen in episode.in_view for name in seen}
    return [doc for doc in episode.suite.documents if doc.name in names]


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
    return "; ".join(
        f"{listed(names, most=4)} {'was' if len(names) == 1 else 'were'} {how}"
        for names, how in ((never, "never seen"), (list(partly), "seen in part"))
        if names
    )


def sentence(*clauses: str | None) -> str:
    return "; ".join(c.rstrip(".") for c in clauses if c).replace("; The ", "; the ") + "."
