"""Cut documents into sections that a small model can read at once."""

import random
import re
import textwrap
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, zip_longest

from kestrel_bench.core.suite import Document

_LONGEST = 900  # characters; a slow CPU takes some twenty seconds to read that
_SHORTEST = 300  # a shorter section runs on past a heading
# A line that starts in lower case continues the one above, unless that is a heading or is blank.
_LINE = re.compile(r"(?m)^(?:#.*|.+(?:\n *[a-zà-ÿ$€£(].*)*|)")
_SENTENCE = re.compile(r"(?s)\S.*?(?:(?<!\b\d)[.!?](?=\s+[A-ZÀ-Ý])|。|\Z)")


@dataclass(frozen=True)
class Section:
    doc: str
    text: str  # under the headings, and the table's header or list's lead-in, that apply to it

    def sentences(self) -> list[re.Match[str]]:
        """Return the parts that can be quoted: sentences, a list's items and a table's rows."""
        lines = (line for line in _LINE.finditer(self.text) if not _level(line[0]))
        found = (each for line in lines for each in _SENTENCE.finditer(self.text, *line.span()))
        return [each for each in found if re.search(r"\w", each[0])]

    def around(self, quote: str) -> list[re.Match[str]]:
        """Return the sentences in which a quote stands, whatever its case and punctuation."""
        pattern, sentences = r"[\W_]+".join(re.findall(r"[^\W_]+", quote)), self.sentences()
        for found in re.finditer(pattern, self.text, re.IGNORECASE) if pattern else ():
            if own := [s for s in sentences if s.start() < found.end() and found.start() < s.end()]:
                return own
        return []


def sections_of(documents: Iterable[Document]) -> list[Section]:
    """Return every section, in a fixed order whose start covers the documents evenly."""
    by_document = [[each for each in _cut(doc) if each.sentences()] for doc in documents]
    for sections in by_document:
        random.Random(0).shuffle(sections)
    return list(filter(None, chain.from_iterable(zip_longest(*by_document))))


def _cut(doc: Document) -> Iterator[Section]:
    headings: list[str] = []
    lead_ins: list[str] = []
    lines: list[str] = []
    size, last = 0, ""
    for line in _lines(doc.text):
        if level := _level(line):
            headings = [heading for heading in headings if _level(heading) < level]
        if line.strip():
            lead_ins = [each for each in lead_ins if _depth(each) < _depth(line)]
        if size + len(line) > _LONGEST or (level and size > _SHORTEST):
            yield Section(doc.name, "\n".join(lines).strip())
            lines, size = [*(headings or [f"# {doc.description}"]), *lead_ins], 0
        if level:
            headings.append(line)
        elif line.startswith("|") and not last.startswith("|"):
            lead_ins.append(line.removeprefix("|").lstrip())  # so that the rows are deeper
        elif line.rstrip("* ").endswith(":"):
            lead_ins.append(line)
        lines.append(line)
        size, last = size + len(line), line
    yield Section(doc.name, "\n".join(lines).strip())


def _lines(text: str) -> Iterator[str]:
    """The text's lines. One that is too long for a section is cut into sentences."""
    for line in _LINE.findall(text):
        if len(line) <= _LONGEST:
            yield line
        else:
            for sentence in _SENTENCE.findall(line):
                yield from textwrap.wrap(sentence, _LONGEST)


def _level(line: str) -> int:
    """A heading's level, or 0 for any other line."""
    return len(found[1]) if (found := re.match(r"(#{1,6}) ", line)) else 0


def _depth(line: str) -> int:
    """How far a line is indented, counting its bullet, its number or a row's first bar."""
    return len(line) - len(re.sub(r"^\s*(?:[-*+•] |\d+[.)] |\|)?", "", line))
