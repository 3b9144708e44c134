"""Read the drafts in a model's reply, and check each one against its quote."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from kestrel_bench.authoring.drafting.sections import Section
from kestrel_bench.core.suite import Question
from kestrel_bench.grading import words
from kestrel_bench.grading.matching import is_harmless, without
from kestrel_bench.grading.terms import Amount, Term, terms_in
from kestrel_bench.grading.typed import is_right
from kestrel_bench.suites.answers import NO, YES, same_text

_MOST_WORDS, _MOST_CHARACTERS = 6, 60  # of an answer
_POINTER = re.compile(r"(?i)\b(?:the|this) (passage|text|excerpt|quote|section|table|document)\b")


class Draft(NamedTuple):
    quote: str
    question: str
    answer: str


class Rejected(Exception):
    """A draft is not kept. The message says why."""


def drafts_in(reply: str) -> Iterator[Draft]:
    """Yield each complete draft, even if the JSON has prose around it or was cut off."""
    decoder = json.JSONDecoder(strict=False, parse_int=str, parse_float=str)
    for brace in re.finditer("{", reply):
        with suppress(ValueError, KeyError, RecursionError):
            found = decoder.raw_decode(reply, brace.start())[0]
            fields = {name.lower(): value for name, value in found.items()}
            texts = [fields[name] for name in Draft._fields]
            if all(isinstance(text, str) for text in texts):
                yield Draft._make(map(_tidied, texts))


def _tidied(text: str) -> str:
    printable = "".join(char if char.isprintable() else " " for char in text)
    return " ".join(printable.replace("**", "").split())


def checked(draft: Draft, section: Section, others: Iterable[Question]) -> Draft:
    """Return the draft with its quote in the document's own words, or raise `Rejected`."""
    if not (sentences := section.around(draft.quote)):
        raise Rejected("the quote is not in the document")
    quote = section.text[sentences[0].start() : sentences[-1].end()]
    question, answer = draft.question, draft.answer.rstrip(".。")
    asked, given = terms_in(question), terms_in(answer)
    # In a restaurant's rules, "the table" points to nothing on the page.
    pointers = (word.lower() not in section.text.lower() for word in _POINTER.findall(question))
    if any(pointers) or len(asked) < 2 or question[0] in "[#=+-@":
        raise Rejected("the question doesn't stand alone")
    is_long = len(answer.split()) > _MOST_WORDS or len(answer) > _MOST_CHARACTERS
    if is_long or not given or same_text(answer.partition(",")[0], (*YES, *NO)):
        raise Rejected("there is no short answer that code can check")
    if not _is_stated(answer, quote, asked):
        raise Rejected("the answer is not in the quote")
    if all(_has(asked, term) for term in _figures(given) or given):
        raise Rejected("the question gives the answer away")
    draft = Draft(quote, question, answer)
    if any(_repeats(draft, other) for other in others):
        raise Rejected("the question repeats another")
    return draft


def _is_stated(answer: str, quote: str, asked: list[Term]) -> bool:
    """Whether the quote has the answer. Beside a figure, the question's words may stand too."""
    given, quoted = terms_in(answer), terms_in(re.sub(r"[*`]|^\d+[.)] ", "", quote))
    if not (figures := _figures(given)):
        # Chinese and Japanese have no spaces, so a whole clause is one term.
        is_part = bool(re.search("[\u3040-\u9fff]", answer)) and answer in quote
        return is_part or all(term in quoted for term in given)
    if len(figures) == 1:
        quoted = _without_ranges(quoted)
    rest = [term for term in given if term not in figures and term not in quoted]
    return all(_has(quoted, figure) for figure in figures) and is_harmless(rest, asked, words.UNITS)


def _without_ranges(terms: list[Term]) -> list[Term]:
    """Leave out each range, so that "5 days" is not found in "5 to 7 days"."""
    ends: set[int] = set()
    for at, (low, word, high) in enumerate(zip(terms, terms[1:], terms[2:], strict=False)):
        if word == "to" and isinstance(low, Amount) and isinstance(high, Amount):
            ends |= {at, at + 2}
    return [term for at, term in enumerate(terms) if at not in ends]


def _figures(terms: list[Term]) -> list[Term]:
    return [term for term in terms if not isinstance(term, str)]


def _has(terms: list[Term], term: Term) -> bool:
    return without(terms, [term]) is not None


def _repeats(draft: Draft, other: Question) -> bool:
    ours, theirs = _key_terms(draft.question), _key_terms(other.turns[-1])
    # Gold and silver members may have the same limit, so two quotes mean two questions.
    is_alike = 3 * len(ours & theirs) >= 2 * min(len(ours), len(theirs))
    same_fact = draft.quote == other.quote if other.quote else is_alike
    return ours == theirs or (same_fact and bool(is_right(draft.answer, other)))


@lru_cache(maxsize=16384)
def _key_terms(question: str) -> frozenset[Term]:
    return frozenset(terms_in(question)) - words.PREPOSITIONS - {"?", "what", "how", "much", "does"}
