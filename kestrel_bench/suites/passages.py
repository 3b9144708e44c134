"""A suite's documents as passages, ranked by BM25."""

import re
import textwrap
import unicodedata
from collections.abc import Callable, Iterator
from functools import lru_cache

from kestrel_bench.core.suite import Document

_PASSAGE = 1000  # characters, without its headings
_HITS = 5
# Chinese, Japanese and Thai have no spaces, so there each character is a term.
_TERM = re.compile(r"[\u0e00-\u0eff\u3040-\u9fff]|[^\W_\u0e00-\u0eff\u3040-\u9fff]+")


@lru_cache(maxsize=2)
def searcher(documents: tuple[Document, ...]) -> Callable[[str], list[str]]:
    """Return a search for the best passages. Ties keep the documents' order, so a run replays."""
    import bm25s

    texts = [text for doc in documents for text in passages(doc)]
    index = bm25s.BM25()
    index.index([_terms(text) for text in texts], show_progress=False)

    def search(query: str) -> list[str]:
        if not (terms := _terms(query)):
            return []
        scores = index.get_scores(terms)
        return [texts[n] for n in (-scores).argsort(kind="stable")[:_HITS] if scores[n] > 0]

    return search


def passages(doc: Document) -> Iterator[str]:
    """Yield passages that each lie within one section, headed by its document and headings."""
    headings: dict[int, str] = {}
    for section in re.split(r"^(?=#{1,6} )", doc.text, flags=re.MULTILINE):
        if heading := re.match(r"(#{1,6}) (.{0,200})$", section, re.MULTILINE):
            level, section = len(heading[1]), section[heading.end() :]
            headings = {n: text for n, text in headings.items() if n < level} | {level: heading[2]}
        title = " > ".join([doc.name, *headings.values()])
        blocks = (part for block in re.split(r"\n\s*\n", section) for part in _cut(block.strip()))
        for text in _packed(blocks, "\n\n"):
            yield f"[{title}]\n{text}"


def _cut(block: str) -> Iterator[str]:
    """A long paragraph or table, in parts. Each part of a table keeps the header."""
    header = re.match(r"\|.{0,500}\n\|[-:| ]{1,500}\n", block)
    start = header[0] if header else ""
    lines = block[len(start) :].splitlines()
    pieces = (piece for line in lines for piece in textwrap.wrap(line, _PASSAGE))
    return (start + text for text in _packed(pieces, "\n"))


def _packed(pieces: Iterator[str], joint: str) -> Iterator[str]:
    text = ""
    for piece in pieces:
        if text and len(text) + len(piece) > _PASSAGE:
            yield text
            text = ""
        text = joint.join(filter(None, [text, piece]))
    if text:
        yield text


def _terms(text: str) -> list[str]:
    return list(map(stem, _TERM.findall(unicodedata.normalize("NFKC", text).casefold())))


@lru_cache(maxsize=2**16)
def stem(word: str) -> str:
    """Return an English word without its ending: "refunded" becomes "refund"."""
    import snowballstemmer

    return str(snowballstemmer.stemmer("english").stemWord(word))  # threads can't share a stemmer
