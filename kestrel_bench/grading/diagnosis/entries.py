"""With no calculator: the entry of a document that would have given the right answer."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import lru_cache
from itertools import islice, product

from kestrel_bench.core.episode import Episode
from kestrel_bench.grading.diagnosis.sums import figures_in, stated
from kestrel_bench.grading.diagnosis.trace import (
    Fault,
    has_words,
    last_turn,
    needed_documents,
    request_text,
    sentences,
)
from kestrel_bench.grading.diagnosis.working import Working, near

_MOST = 300  # entries tried
_DEDUCTS = re.compile(r"(?i)refund|deduct|\b(?:off|less|get back)\b")
_TABLE = re.compile(r"(?m)((?:^[ \t]{0,8}\|.*\n?){3,})")


@dataclass(frozen=True)
class Entry:
    """A cell of a table, or a clause of a paragraph or list."""

    doc: str
    text: str
    label: str  # a cell's row and column, or the clause
    lines: frozenset[object]  # those that it shares with its neighbours
    row: str = ""
    amount: Decimal = Decimal(0)
    kind: str = ""


@dataclass(frozen=True)
class Mend:
    right: Entry
    wrong: Entry | None
    fault: Fault | None  # if the request to the document's specialist is not to blame


@lru_cache(maxsize=1024)
def _entries(doc: str, text: str) -> list[Entry]:
    found = []
    for number, block in enumerate(b for part in _TABLE.split(text) for b in part.split("\n\n")):
        lines = [line.strip() for line in block.splitlines() if line.strip("|-: \t")]
        if lines and _TABLE.match(block):
            head, *rows = ([c.strip(" *") for c in line.strip("|").split("|")] for line in lines)
            for row, column in ((r, c) for r in rows for c in range(1, min(len(r), len(head)))):
                label = f"{row[0]}, {head[column]}"
                shared = frozenset({(doc, number, row[0]), (doc, number, column)})
                found.append(Entry(doc, row[column], label, shared, row[0]))
            continue
        prose = re.sub(r"\n(?![-*\d])", " ", "\n".join(x for x in lines if x[0] != "#"))
        clauses = (c for line in sentences(prose) for c in re.split(r"; |, (?:or|and|but) ", line))
        found += [Entry(doc, c, c, frozenset({(doc, number)})) for c in clauses]
    return found


def _in_documents(episode: Episode) -> list[Entry]:
    return [entry for doc in needed_documents(episode) for entry in _entries(doc.name, doc.text)]


def needed(episode: Episode) -> list[Entry]:
    """An entry for each figure of the documents that the question needs."""
    return [entry for doc in needed_documents(episode) for entry in _figures(doc.name, doc.text)]


@lru_cache(maxsize=1024)
def _figures(doc: str, text: str) -> list[Entry]:
    return [
        replace(entry, text=figure.text, amount=figure.amount, kind=figure.kind)
        for entry in _entries(doc, text)
        for figure in stated(entry.text)
    ]


def _pairs(
    episode: Episode, rights: Sequence[Entry], wrongs: Sequence[Entry]
) -> Iterator[tuple[Entry, Entry]]:
    """Neighbours. Where the question names a row of a table, the right one is in such a row."""
    asked = " ".join(episode.task.turns).casefold()
    cells = [entry for entry in _in_documents(episode) if entry.row.casefold() in asked]
    named = {line for cell in cells if has_words(asked, cell.row) for line in cell.lines}
    rights = [right for right in rights if len(right.lines & named) != 1]
    pairs = product(rights, wrongs[:_MOST])
    return islice(((a, b) for a, b in pairs if a.lines & b.lines and a.kind == b.kind), _MOST)


def _misread(right: Entry, wrong: Entry, call: int) -> Fault:
    place = f"{right.label} in {right.doc}" if right.row else f"in {right.doc}"
    return Fault("wrong_cell", call, f"{wrong.text} was read for {right.text} ({place})")


def swapped(episode: Episode, working: Working) -> Mend | None:
    """An entry that the working has in place of its neighbour, which makes the whole difference."""
    taken = {step.figure.amount: step.figure for step in working.steps if step.new}
    entries = needed(episode)
    wrongs = [e for e in entries if e.amount in taken or (e.kind == "%" and 1 - e.amount in taken)]
    for right, wrong in _pairs(episode, entries, wrongs):
        instead = {wrong.amount: right.amount}
        if wrong.kind == "%":
            instead = {1 - wrong.amount: 1 - right.amount} | instead
        if not working.uses(right.amount) and working.mended(instead):
            call = min(taken[amount].call for amount in instead if amount in taken)
            return Mend(right, wrong, _misread(right, wrong, call))
    return None


def misnamed(episode: Episode, answer: str) -> Mend | None:
    """The entry that has the right text, and the neighbour that has the one given."""
    entries, forms = _in_documents(episode), episode.task.data.answer
    if isinstance(forms, Decimal):
        return None  # the answer was NOT STATED
    if len(answer) > _MOST or any(has_words(answer, str(form)) for form in forms):
        return None  # "Harbour or Station"
    rights = [e for e in entries if any(has_words(e.text, str(form)) for form in forms)][:_MOST]
    wrongs = [e for e in entries if has_words(e.text, answer) or has_words(answer, e.text)]
    for right, wrong in _pairs(episode, rights, [e for e in wrongs if e not in rights]):
        calls = range(last_turn(episode), len(episode.calls))
        said = (i for i in calls if has_words(episode.calls[i].reply.content, wrong.text))
        fault = _misread(right, wrong, next(said, calls[-1]))
        return Mend(right, wrong, fault if right.row else None)
    return Mend(rights[0], None, None) if len(rights) == 1 else None


def left_out(episode: Episode, working: Working, unused: Sequence[Entry]) -> Mend | None:
    """A rule's charge or rate that the working doesn't use, and that makes the whole difference."""
    amounts = [*dict.fromkeys(s.figure.value for s in working.steps if s.figure.kind != "%")][-8:]
    gap, last = working.expected - working.answer, len(episode.calls) - 1
    for rule in [entry for entry in unused if entry.kind and not entry.row][:_MOST]:
        if rule.kind == "$":
            sign = -1 if _DEDUCTS.search(f"{episode.task.turns[-1]} {rule.label}") else 1
            fits = near(gap, (sign * rule.amount * count for count in working.counts))
        else:
            rates = (1 - rule.amount, 1 + rule.amount)
            fits = any(working.mended({a: a * rate}) for a in amounts for rate in rates)
        if fits:
            held = [index for index, names in enumerate(episode.in_view) if rule.doc in names]
            read = figures_in(request_text(episode.calls[last]))
            evidence = f"{rule.text} (in {rule.doc}) makes the difference, and"
            fault = Fault("rule_skipped", last, f"{evidence} was left out")
            if held and not figures_in(rule.text) & read:
                fault = Fault("fact_lost", held[-1], f"{evidence} was not passed on")
            return Mend(rule, None, fault)
    return None
