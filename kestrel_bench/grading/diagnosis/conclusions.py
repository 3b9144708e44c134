"""What a reply concludes, whatever its form. Nothing here changes a score."""

import re
from decimal import Decimal

from kestrel_bench.core.episode import Episode
from kestrel_bench.core.suite import Question
from kestrel_bench.grading.answers import LONGEST_LINE, changes, number_in, without_markup
from kestrel_bench.grading.diagnosis.trace import (
    NUMBER,
    Fault,
    heard,
    holds_a_needed_document,
    last_turn,
    numbers,
)
from kestrel_bench.grading.typed import is_right

_TAIL = 4_000  # characters; a conclusion comes at the end
_LABEL = re.compile(r"answer(?: is)?[\s*:]{1,9}([^\n]+)", re.IGNORECASE)
# A result may be followed by its parts: "$211.20, after a fee of $28.80".
_PARTS = re.compile(r"[\w *]{0,16}(?:: |\(|(?:, |(?<!and) )(?:after|includ))[^\n=]{0,120}\D*")


def concludes_rightly(text: str, question: Question) -> bool:
    """Whether a reply arrives at the expected answer, on its answer line or in prose."""
    text = text[-_TAIL:]
    if isinstance(question.answer, Decimal):
        return _concluded_number(text, question) == question.answer
    lines = _LABEL.findall(text)[-1:] or _sentences(text)
    # A reply may open with its answer, or close with it and then add a courtesy.
    pieces = (without_markup(line[:LONGEST_LINE]) for line in [*lines[-2:], *lines[:1]])
    return any(is_right(piece, question) for piece in pieces)


def _sentences(text: str) -> list[str]:
    return [part for part in re.split(r"(?<=[.!?]) |\n", text) if part.strip()]


def _concluded_number(text: str, question: Question) -> Decimal | None:
    """The number that a reply arrives at, as against those that it mentions on the way."""
    if (labelled := _LABEL.findall(text)) and numbers(labelled[-1]):
        return number_in(without_markup(labelled[-1][:LONGEST_LINE]), question.turns[-1])
    asked = {*numbers(" ".join(question.turns))} - {question.answer}
    found = [each for each in re.finditer(rf"[$€£¥₹]?{NUMBER}", text) if _value(each) not in asked]
    right = [each for each in found if _value(each) == question.answer]
    # After a price, "within 5 days" or "20% off" is a remark.
    if right and not right[-1][0][0].isdigit():
        found = [each for each in found if not each[0][0].isdigit()]
    found = [each for each in right if _PARTS.fullmatch(text[each.end() :])] or found
    if not found:
        return None
    before, after = text[: found[-1].start()], text[found[-1].end() :]
    beside = [*before.split()[-1:], *after.partition("\n")[0].split(". ")[0].split()[:1]]
    is_negative = re.search(r"[^\d\s] ?[-\u2212]$", before[-4:])
    if is_negative or changes(" ".join(beside)) or re.match(r"[^\W\d]|/\d", after):
        return None  # "not 2", "2 dozen", "2k"
    return _value(found[-1])


def _value(found: re.Match[str]) -> Decimal:
    return numbers(found[0])[0]


def overridden(episode: Episode, answer: object) -> Fault | None:
    """Find `overridden`: another agent, who held a needed document, reported the right answer."""
    question, calls, start = episode.task.data, episode.calls, last_turn(episode)
    for index, text in reversed(heard(episode)):
        is_report = index >= start and calls[index].agent != calls[-1].agent
        knows = holds_a_needed_document(episode, index)
        if is_report and knows and _reports_rightly(episode, text[-_TAIL:], answer):
            evidence = f"{calls[index].agent} reported the right answer, {question.expected}"
            evidence += f", and {calls[-1].agent} didn't give it"
            return Fault("overridden", len(calls) - 1, evidence)
    return None


def _reports_rightly(episode: Episode, text: str, answer: object) -> bool:
    question = episode.task.data
    if not isinstance(expected := question.answer, Decimal):
        # A report may quote the whole rule before it settles on one side of it.
        lines = _sentences(text)
        wrong = [n for n, line in enumerate(lines) if str(answer).casefold() in line.casefold()]
        return concludes_rightly("\n".join(lines[max(wrong, default=-1) + 1 :]), question)
    concluded, said = _concluded_number(text, question), numbers(text)
    if expected not in said or answer in (concluded, said[-1]):
        return False
    needed = (doc.text for doc in episode.suite.documents if doc.name in question.docs)
    if question.docs and expected not in numbers(" ".join([*question.turns, *needed])):
        return True  # it can only have been worked out
    # Else it may be a figure that was only quoted, or one document's share of the answer.
    is_whole = len(question.docs) < 2 or expected in numbers(" ".join(question.turns))
    return concluded == expected and answer not in said and is_whole
