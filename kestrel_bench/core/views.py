"""Which documents stood whole in a request, in time that grows only with the texts."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache

from kestrel_bench.core.client import Call
from kestrel_bench.core.suite import Document

_FEW = 8  # documents, for which a plain search is quicker than splitting a text into words


def documents_in_view(calls: Iterable[Call], documents: Sequence[Document]) -> list[list[str]]:
    """For each call, the names of the documents whose whole text stood in one of its messages."""

    @cache  # a conversation repeats its messages in every call
    def held(text: str) -> list[int]:
        candidates: Iterable[int] = range(len(documents))
        if len(documents) > _FEW:
            by_word = _by_rarest_word(tuple(documents))
            candidates = sorted(n for word in {"", *text.split()} for n in by_word.get(word, ()))
        found, start = [], 0
        for number in candidates:
            whole = documents[number].text.strip()
            # Documents mostly stand in their own order, so look on from the last one first.
            if (at := text.find(whole, start)) >= 0 or (start and (at := text.find(whole)) >= 0):
                found.append(number)
                start = at
        return found

    views = []
    for call in calls:
        texts = {
            m["content"] for m in call.request["messages"] if isinstance(m.get("content"), str)
        }
        numbers = {number for text in texts for number in held(text)}
        views.append([documents[number].name for number in sorted(numbers)])
    return views


@lru_cache(maxsize=4)
def _by_rarest_word(documents: tuple[Document, ...]) -> dict[str, list[int]]:
    # A first or last word may be joined to what stands round the document.
    inner = [set(doc.text.split()[1:-1]) for doc in documents]
    counts = Counter(word for words in inner for word in words)
    index = defaultdict(list)
    for number, words in enumerate(inner):
        index[min(words, key=counts.__getitem__, default="")].append(number)
    return index


def chooser_of_documents(calls: Sequence[tuple[str, bool, Sequence[str]]]) -> int | None:
    """Return the index of the call that last chose documents, or None if code chose them.

    Each call is given as its agent, whether it was offered tools, and the documents that it held.
    """
    agents, had_tools, documents = zip(*calls, strict=True)
    opener = max(index for index, agent in enumerate(agents) if agent == agents[0])
    # A router opens the episode with no tools and no documents, and names other agents in text.
    is_router = len(set(agents)) > 1 and not had_tools[opener] and not documents[opener]
    if is_router and (any(documents[opener + 1 : opener + 2]) or not any(had_tools)):
        return opener
    # An agent with tools could have fetched one more document when it answered.
    return max((index for index, tools in enumerate(had_tools) if tools), default=None)
