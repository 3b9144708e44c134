"""Which documents a call was shown in full, and which call chose them."""

from collections.abc import Iterable, Sequence
from functools import lru_cache

from kestrel_bench.core.client import Call
from kestrel_bench.core.suite import Document


def documents_in_view(calls: Iterable[Call], documents: Sequence[Document]) -> list[list[str]]:
    """For each call, the names of the documents whose whole text stood in one of its messages."""
    texts, views = tuple(doc.text for doc in documents), []
    for call in calls:
        contents = (message.get("content") for message in call.request["messages"])
        held = {n for each in contents if isinstance(each, str) for n in _found_in(each, texts)}
        views.append([documents[n].name for n in sorted(held)])
    return views


@lru_cache(maxsize=128)  # a conversation repeats its messages, and episodes share their prompts
def _found_in(content: str, texts: tuple[str, ...]) -> list[int]:
    return [index for index, text in enumerate(texts) if text.strip() in content]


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
