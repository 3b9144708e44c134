"""What in the documents a question could be about, and in which order to ask."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import chain, zip_longest
from typing import NamedTuple, TypeVar

from kestrel_bench.core.suite import Document
from kestrel_bench.grading.words import COUNTING
from kestrel_bench.reports.entries import grouped
from kestrel_bench.suites.answers import DATE, readings

_PASSAGE = 900  # characters; a CPU takes some twenty seconds to read that
_LONGEST = 500  # characters of one fact, or of a quote with its lead-in
_VISIT = 3  # calls in a row on one passage, which the server then has in its cache
_Item = TypeVar("_Item")
_Statement = tuple[tuple[str, ...], str, str, str]  # its lead-ins, bullet, words and quote

# A line, with the lines into which its sentence was wrapped.
_LINE = re.compile(r"^.+(?:(?<![.:!?|])\n *(?!\d+[.)] |[a-z][.)] )[a-zà-ÿ\d$€£(].*)*", re.MULTILINE)
_HEADING = re.compile(r" {0,3}(#{1,6}) +(.*)")
_BULLET = re.compile(r"(\s*)((?:[-*+•>]|\d{1,2}(?:\.\d{1,2})*[.)])\s+)?")
_SENTENCE = re.compile(r"\S.*?(?:[.!?](?=\s+[A-ZÀ-Ý])|。|\Z)", re.DOTALL)
_COUNT = rf"(?:\d+(?:[.,]\d+)*|{'|'.join(COUNTING)})"
RANGE = re.compile(rf"(?i)(?<![\w.,-])({_COUNT})(?: to | ?[-\u2013] ?)[$€£]?({_COUNT})\b(?!-\d)")
# Digits that are no amount by themselves: times, fractions, codes, and millions.
_NO_AMOUNT = re.compile(
    rf"(?i)(?<![\w.,])(?:\d+(?:[:/-]\d+)+|{_COUNT} (?:hundred|thousand|[mb]illion)\b"
    r"|\d[\d.,]*(?:k|m|bn|st|nd|rd|th)\b)|\b[a-z]+-\d+|\b[a-z]+ty-[a-z]+"
    r"|\bone[ -](?:way|of|time)\b|\b(?:for|select|choose|the|this|that|which|no|new|any) one\b"
)
_FIGURE = re.compile(
    r"(?i)(?<![a-z\d.,_])(?P<minus>(?<![^\s(])[-\u2212])?(?:(?P<sign>[$€£¥₹]) ?)?"
    rf"(?P<digits>(?:\d{{1,3}}(?:[ \xa0\u202f']\d{{3}}\b)+(?:[.,]\d+)?)|\d+(?:[.,]\d+)*"
    rf"|(?:{'|'.join(COUNTING)})\b)(?=[ \xa0-]?(?P<unit>[$€£¥₹%]|[a-z]+(?: days?)?)?)"
)
_UNITS = {
    "$": r"\$|dollars?|usd",
    "€": "€|euros?|eur",
    "£": "£|gbp",
    "¥": "¥|yen|jpy",
    "₹": "₹|rupees?|inr",
    "%": "%|percent",
    "cents": "cents?",
    "minutes": "min(ute)?s?",
    "hours": "h|hrs?|hours?",
    "days": "(calendar )?days?",
    "business days": "(business|working) days?",
    "weeks": "weeks?",
    "months": "months?",
    "years": "years?",
    "kg": "kg|kilo(gram)?s?",
    "gb": "gb|gigabytes?",
}


class Figure(NamedTuple):
    value: Decimal
    unit: str  # a key of _UNITS, or ""


@dataclass(frozen=True)
class Fact:
    doc: str
    passage: str  # what the model reads around it
    headings: tuple[str, ...]
    leads: tuple[str, ...]  # the lines that it hangs from: "Gold members:", or a table's header
    text: str
    quote: str  # cut from the document, so word for word
    figures: tuple[Figure, ...]

    @property
    def in_full(self) -> str:
        return " ".join(" ".join([*self.leads, self.text]).replace("**", "").split())


def figures_in(text: str) -> tuple[Figure, ...]:
    text = text.replace("*", "")
    for other in (DATE, RANGE, _NO_AMOUNT):
        text = other.sub(";", text)
    found = []
    for match in _FIGURE.finditer(text):
        digits = match["digits"].lower()
        values = {Decimal(COUNTING.index(digits))} if digits in COUNTING else set()
        values = values or set(readings(digits).values())
        if len(values) == 1 or (values and "," in digits):  # 1,250 is whole; 1.250 could be either
            written = (match["sign"] or match["unit"] or "").lower()
            unit = next((name for name, form in _UNITS.items() if re.fullmatch(form, written)), "")
            found.append(Figure(-max(values) if match["minus"] else max(values), unit))
    return tuple(found)


def facts_in(doc: Document) -> Iterator[Fact]:
    for headings, lines in _sections(doc.text):
        for shown, held in _passages(_statements(doc.text, lines)):
            passage = "\n".join([" > ".join(headings) or doc.description, *shown])
            for leads, _, text, quote in held:
                if quote and ((figures := figures_in(text)) or len(text) > 25):
                    yield Fact(doc.name, passage, headings, leads, text, quote, figures)


def _passages(statements: Iterable[_Statement]) -> Iterator[tuple[list[str], list[_Statement]]]:
    """The lines that the model reads at once, and the statements that they hold."""
    shown: list[str] = []
    held: list[_Statement] = []
    for leads, bullet, text, quote in statements:
        if sum(map(len, shown)) + len(text) > _PASSAGE:
            yield shown, held
            shown, held = list(leads), []
        shown.append(bullet + text)
        held.append((leads, bullet, text, quote))
    yield shown, held


def _sections(text: str) -> Iterator[tuple[tuple[str, ...], list[tuple[int, int]]]]:
    """The headings above each section, and where its lines start and end."""
    above: dict[int, str] = {}
    lines: list[tuple[int, int]] = []
    for line in _LINE.finditer(text):
        start = line.start()
        if heading := _HEADING.match(line[0]):
            yield tuple(above.values()), lines
            level, lines = len(heading[1]), []
            above = {k: v for k, v in above.items() if k < level} | {level: heading[2][:100]}
            start += heading.end() + 1
        if re.search(r"\w", text[start : line.end()]):
            lines.append((start, line.end()))
    yield tuple(above.values()), lines


def _statements(text: str, lines: list[tuple[int, int]]) -> Iterator[_Statement]:
    """A lead-in itself has no quote."""
    open_leads: list[tuple[int, int, str]] = []  # depth, start, words
    in_table = False
    for start, end in lines:
        marks = _BULLET.match(text, start, end)
        assert marks  # all of it is optional
        start, line = marks.end(), text[marks.end() : end]
        is_row = line.startswith("|")
        is_header, in_table = is_row and not in_table, is_row
        depth = len(marks[1]) + bool(marks[2]) + is_row + (is_row and not is_header)
        open_leads = [lead for lead in open_leads if lead[0] < depth][-3:]
        leads = tuple(words for _, _, words in open_leads)
        if is_header or (line.rstrip("*").endswith(":") and len(line) <= _LONGEST):
            open_leads.append((depth, start, line[:_LONGEST]))
            yield leads, marks[0], line[:_LONGEST], ""
        elif len(line) <= (_LONGEST if is_row else _LONGEST // 2):
            first = open_leads[-1][1] if open_leads else start
            yield leads, marks[0], line, text[first if end - first <= _LONGEST else start : end]
        else:
            for sentence in _SENTENCE.findall(line):
                if len(sentence) <= _LONGEST:
                    yield leads, "", sentence, sentence


def subjects(facts: Sequence[Fact]) -> Iterator[tuple[Fact, ...]]:
    """One fact or two for each call: figures first, spread over the documents."""
    pairs = _pairs(facts)
    for promise in range(3):
        for visit in _visits(fact for fact in facts if _promise(fact) == promise):
            yield from ((fact,) for fact in visit)
            if pair := next(pairs, None):
                yield pair
    yield from pairs


def _promise(fact: Fact) -> int:
    """How likely a line is to give one short answer; 0 is the most."""
    if fact.figures or RANGE.search(fact.text):
        return 0
    return 1 if re.search(r"\*\*|[\d\"“:|]", fact.text) else 2


def _visits(facts: Iterable[Fact]) -> Iterator[list[Fact]]:
    turns: Counter[tuple[str, int]] = Counter()
    visits = []
    for name, in_doc in grouped(facts, lambda fact: fact.doc).items():
        passages = grouped(in_doc, lambda fact: fact.passage)
        # A fee or a deadline makes a better question than "There are three kinds".
        for own in sorted(passages.values(), key=lambda own: -sum(map(_has_digits, own))):
            own.sort(
                key=lambda fact: (not any(f.unit for f in fact.figures), not _has_digits(fact))
            )
            for lap, start in enumerate(range(0, len(own), _VISIT)):
                turns[name, lap] += 1
                visit = own[start : start + _VISIT]
                visits.append(((lap, turns[name, lap], not _has_digits(visit[0])), visit))
    return (visit for _, visit in sorted(visits, key=lambda each: each[0]))


def _has_digits(fact: Fact) -> bool:
    return bool(fact.figures and re.search(r"\d", fact.text))


def _pairs(facts: Sequence[Fact]) -> Iterator[tuple[Fact, Fact]]:
    """Facts of two documents whose figures can be added, which is what code can check."""
    units: defaultdict[str, defaultdict[str, list[Fact]]] = defaultdict(lambda: defaultdict(list))
    for fact in facts:
        for unit in sorted({figure.unit for figure in fact.figures if figure.value} - {"", "%"}):
            units[unit][fact.doc].append(fact)
    rows = [list(_in_turn(docs.values())) for docs in units.values()]
    for step, first in ((1, 0), (1, 1), (2, 0), (2, 1), (3, 0), (3, 1)):
        near = (zip(row[first::2], row[first + step :: 2], strict=False) for row in rows)
        yield from ((a, b) for a, b in _in_turn(near) if a.doc != b.doc)


def _in_turn(groups: Iterable[Iterable[_Item]]) -> Iterator[_Item]:
    return (item for item in chain.from_iterable(zip_longest(*groups)) if item is not None)
