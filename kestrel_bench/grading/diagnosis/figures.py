"""Faults in the figures of a working that show without a calculator, and so on any suite."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from decimal import Decimal
from functools import lru_cache
from itertools import permutations, product

from kestrel_bench.core.episode import Episode
from kestrel_bench.core.suite import Document
from kestrel_bench.grading.diagnosis.trace import Fault, sentences
from kestrel_bench.grading.diagnosis.working import Stated, Working, near, stated

_RECENT = 12  # figures that an unwritten sum may draw on
_MOST_CELLS = 2_000


def false_sum(working: Working) -> Fault | None:
    """The first wrong sum, if it or the wrong sums together make the whole of the difference."""
    errors = [slip.stated - slip.true for slip in working.slips]
    for slip, error in zip(working.slips, errors, strict=True):
        if working.accounts_for(error):
            return Fault("arithmetic", slip.call, slip.clause)
    gap = abs(working.answer - working.expected)
    if len(errors) == 2 and any(
        near(gap, (effect + abs(errors[1]), abs(effect - abs(errors[1]))))
        for effect in working.effects(errors[0])
    ):
        return Fault("arithmetic", working.slips[0].call, working.slips[0].clause)
    return None


def needed_documents(episode: Episode) -> list[Document]:
    """Where the suite doesn't say, any that was seen."""
    names = set(episode.task.data.docs) or {name for seen in episode.in_view for name in seen}
    return [doc for doc in episode.suite.documents if doc.name in names]


@lru_cache(maxsize=4096)
def figures_in(text: str) -> frozenset[tuple[Decimal, str]]:
    return frozenset((each.value, each.kind) for each in stated(text, most=None))


def unfounded(episode: Episode, working: Working, amounts: Collection[Decimal]) -> list[Stated]:
    """Figures that stand in no document or question, and follow from none that came before."""
    asked = stated(" ".join(episode.task.turns))
    sources = [figures_in(doc.text) for doc in episode.suite.documents]
    sources.append(frozenset((each.value, each.kind) for each in asked))
    needed = {each for doc in needed_documents(episode) for each in figures_in(doc.text)}
    rates = sorted(value for value, kind in needed if kind == "%")[:_RECENT]
    marked = {kind for _, kind in needed}  # a table may give its unit in the heading alone
    found, before = [], dict.fromkeys((each.value, each.kind) for each in asked)
    for each in working.figures:
        value = each.value
        if (value, each.kind) in before:
            continue
        forms = {(value, each.kind), (value, "" if each.kind not in marked else each.kind)}
        if each.kind == "%":
            forms |= {(100 - value, "%"), (value - 100, "%")}
        elif not each.kind:
            forms |= {(value, "$"), (value, "%"), (abs(100 - 100 * value), "%"), (100 * value, "%")}
        if 0 < value < 10**6 and all(forms.isdisjoint(source) for source in sources):
            recent = [*before][-_RECENT:] + [(rate, "%") for rate in rates]
            made = each.kind != "%" and near(value, _one_step(recent, each.kind))
            if not (made or value in working.results or near(value, amounts)):
                found.append(each)
        before[value, each.kind] = None
        if len(before) > 5 * _RECENT:
            break
    return found


def _one_step(figures: Collection[tuple[Decimal, str]], kind: str) -> Iterator[Decimal]:
    for (a, a_kind), (b, b_kind) in permutations(figures, 2):
        if b_kind == "%" != a_kind:
            yield from (a * b / 100, a - a * b / 100, a + a * b / 100)
        elif not b_kind:
            yield from (a * b, a / 2)
        if a_kind == b_kind == kind:
            yield from (a + b, a - b)


def invented(
    episode: Episode, working: Working, strays: Collection[Stated], replaces: bool
) -> Fault | None:
    """An unfounded figure that was added, or (if `replaces`) that stood in for a document's."""
    unused = sorted(
        (value, kind)
        for doc in (needed_documents(episode) if replaces else ())
        for value, kind in figures_in(doc.text)
        if not working.first(value, kind)
    )[:_MOST_CELLS]
    gap = abs(working.answer - working.expected)
    for stray in strays:
        rights = [value for value, kind in unused if kind == stray.kind or not stray.kind]
        scales = working.effects(Decimal(1), stray.kind)
        for right in (Decimal(0), *rights):
            # The answer itself may be a sum done in the head, and done wrongly.
            if near(gap, (abs(stray.value - right) * scale for scale in scales)) and (
                stray.value != working.answer or right == working.expected
            ):
                return Fault("invented_figure", stray.call, f"{stray.text} stands in no document")
    return None


@lru_cache(maxsize=4096)
def tables(text: str) -> list[list[list[str]]]:
    """The Markdown tables of a document, each as rows of cells with the heading first."""
    return [
        [
            [cell.strip(" *") for cell in line.strip().strip("|").split("|")]
            for line in block.splitlines()
            if line.strip("|-: \t")
        ]
        for block in re.findall(r"(?m)(?:^[ \t]{0,8}\|.*\n?){3,}", text)
    ]


def has_words(text: str, words: str) -> bool:
    return bool(words) and bool(re.search(rf"(?<!\w){re.escape(words)}s?(?!\w)", text, re.I))


def neighbours(episode: Episode) -> Iterator[tuple[str, str, str]]:
    """Each cell in a row that the question names, another of its row or column, and the place."""
    asked = " ".join(episode.task.turns)
    folded = asked.casefold()
    for doc in needed_documents(episode):
        for head, *rows in filter(None, tables(doc.text)):
            named = [r for r in rows if r[0].casefold() in folded and has_words(asked, r[0])]
            # A row may be a range, such as "2 to 10 kg", which no question names.
            for row, column in product(named or rows[:12], range(1, len(head))):
                beside = [other[column] for other in rows if column < len(other)] + row[1:]
                for cell in dict.fromkeys(beside) if column < len(row) else ():
                    if cell != row[column]:
                        yield row[column], cell, f"{row[0]}, {head[column]} in {doc.name}"


def wrong_cell(episode: Episode, working: Working) -> Fault | None:
    """A cell that the working has in place of its neighbour, which makes the whole difference."""
    used = {each.value for each in working.figures}
    given = {each.value for each in stated(" ".join(episode.task.turns))}
    for right, wrong, place in neighbours(episode):
        if len(figures_in(right)) != 1 or len(figures_in(wrong)) != 1:
            continue
        [(true, kind)], [(taken, _)] = figures_in(right), figures_in(wrong)
        evidence = f"{wrong} was read for {right} ({place})"
        first = working.first(taken, kind or "$") if taken not in given else None
        if (taken, true) == (working.answer, working.expected):
            return Fault("wrong_cell", first.call if first else len(episode.calls) - 1, evidence)
        if first and true not in used and working.accounts_for(taken - true, kind):
            return Fault("wrong_cell", first.call, evidence)
    return None


def statements(doc: Document) -> list[str]:
    return [line for line in sentences(doc.text) if not line.startswith("#")]
