"""What a reply concludes, whatever its form. Nothing here moves a score."""

import re
from dataclasses import replace
from decimal import Decimal

from kestrel_bench.core.episode import Episode
from kestrel_bench.core.suite import Question
from kestrel_bench.grading.answers import LONGEST_LINE, changes, number_in, plain
from kestrel_bench.grading.diagnosis.sums import figures_in, stated
from kestrel_bench.grading.diagnosis.trace import (
    Fault,
    has_words,
    in_digits,
    last_turn,
    needed_documents,
    numbers,
    sentences,
)
from kestrel_bench.grading.typed import read_value
from kestrel_bench.suites.answers import same_text

_TAIL = 4_000  # characters; a conclusion comes at the end
_LABEL = re.compile(r"answer(?: is)?[\s*:]{1,9}([^\n]+)", re.IGNORECASE)
_POINTER = re.compile(r"\W*(?:(?:see|as) (?:\w+ )?above|short answer)\W*", re.IGNORECASE)
_PARTS = re.compile(r"[\w *]{0,16}(?:: |\(|(?:, |(?<!and) )(?:after|includ))[^\n=]{0,120}\D*")
ASKS_BACK = re.compile(r"(?i)(?:(?:could|can) you|please) (?:tell|provide|confirm|specify|give)")
_ASIDE = re.compile(r"[.!,;] | \(| - |\u2014")


def _is_answer(piece: str, question: Question) -> bool:
    """Whether the grader would read this piece as the right text, date, option or set."""
    value = read_value(plain(piece[:LONGEST_LINE]), question)
    if isinstance(question.answer, Decimal) or not isinstance(value, str | tuple):
        return False
    if isinstance(value, tuple):
        return set(value) == set(question.answer)
    return same_text(value, question.answer)


def _readings(line: str) -> list[str]:
    """A line, and how it opens if what follows takes nothing back: "North. Anything else?"."""
    line = plain(line[:LONGEST_LINE])
    opening, *rest = _ASIDE.split(line, maxsplit=1)
    start = " ".join(" ".join(rest).split()[:2])
    withdrawn = changes(start.partition(" ")[0].rstrip("?")) or re.match(
        r"(?i)and\b|actually|wait|sorry|but\b|\S*\d|\S+$", start
    )
    return [line] if withdrawn else [line, opening]


def concluded_number(text: str, question: Question) -> Decimal | None:
    """The number that a reply arrives at, as against those that it mentions on the way."""
    text, expected = in_digits(text[-_TAIL:]), question.answer
    if (labelled := _LABEL.findall(text)) and numbers(labelled[-1]):
        given = (number_in(piece, question.turns[-1]) for piece in _readings(labelled[-1]))
        return next((number for number in given if number is not None), None)
    asked = {*numbers(" ".join(question.turns))}
    found = [e for e in stated(text, most=None) if e.value not in asked or e.value == expected]
    # After an amount, "within 5 days" or "20% off" is a remark.
    counted = re.search(r"how (?:many|long)|percent", question.turns[-1], re.IGNORECASE)
    found = [e for e in found if counted or e.kind == "$" or e.value == expected] or found
    if not found:
        return None
    # The result may be followed by its parts: "$211.20, after a fee of $28.80".
    right = [
        e for e in found if e.value == expected and _PARTS.fullmatch(text.rpartition(e.text)[2])
    ]
    found = right or found
    before, _, after = text.rpartition(found[-1].text)
    beside = [*before.split()[-1:], *after.partition("\n")[0].split(". ")[0].split()[:1]]
    if changes(" ".join(beside)) or re.match(r"[^\W\d]|/\d", after):
        return None  # "not 2", "2 dozen", "2k"
    return -found[-1].value if re.search(r"[^\d\s] ?[-\u2212]$", before[-4:]) else found[-1].value


def concludes_rightly(text: str, question: Question) -> bool:
    if isinstance(question.answer, Decimal):
        return concluded_number(text, question) == question.answer
    text = text[-_TAIL:]
    labelled = [piece for piece in _LABEL.findall(text) if not _POINTER.fullmatch(piece)]
    lines = labelled[-1:] or [line for line in sentences(text) if not _LABEL.search(line)]
    # A reply may open with its answer, or close with it and then add a courtesy.
    for line in [*lines[-2:], *lines[:1]]:
        if any(_is_answer(piece, question) for piece in _readings(line)):
            return True
    named = [line for line in lines if any(has_words(line, form) for form in question.answer)]
    return bool(named) and _asserts(plain(named[-1][:LONGEST_LINE]), question)


def _asserts(sentence: str, question: Question) -> bool:
    """Whether a sentence gives an accepted form, undenied and as no part of a longer name."""
    if isinstance(question.answer, Decimal) or question.form not in ("text", "date"):
        return False
    if len(sentence.split()) < 4 or not _is_answer(sentence, replace(question, type="contains")):
        return False
    for form in question.answer:
        pattern = rf"(?<![\w-])(\w+ )?(?i:{re.escape(form)})(?![\w-])((?:,| and)? \w+)?"
        if form.casefold() not in ("yes", "no") and (found := re.search(pattern, sentence)):
            beside = [found[1] if found.start() else "", found[2]]
            if not any(words and words.split()[-1][0].isupper() for words in beside):
                return True
    return False


def overridden(episode: Episode, replies: list[tuple[int, str]], answer: object) -> Fault | None:
    """Another agent, who held a needed document, had reported the right answer."""
    question, calls, start = episode.task.data, episode.calls, last_turn(episode)
    needed = {doc.name for doc in needed_documents(episode)}
    for index, text in reversed(replies):
        held = needed.intersection(episode.in_view[index])
        if index < start or calls[index].agent == calls[-1].agent or not held:
            continue
        if _reports_rightly(episode, text, answer):
            number = isinstance(question.answer, Decimal)
            right = question.answer if number else question.answer[0]
            evidence = f"{calls[index].agent} reported the right answer, {right}"
            return Fault(
                "overridden", len(calls) - 1, f"{evidence}, and {calls[-1].agent} didn't give it"
            )
    return None


def _reports_rightly(episode: Episode, text: str, answer: object) -> bool:
    question = episode.task.data
    if not isinstance(expected := question.answer, Decimal):
        # A report may quote the whole rule before it settles on one side of it.
        lines = sentences(text[-_TAIL:])
        taken = [i for i, line in enumerate(lines) if has_words(line, str(answer))]
        return concludes_rightly("\n".join(lines[max(taken, default=-1) + 1 :]), question)
    concluded, said = concluded_number(text, question), [each.value for each in stated(text)]
    if expected not in said or answer in (concluded, said[-1]):
        return False
    sources = [*question.turns, *(doc.text for doc in needed_documents(episode))]
    if all(value != expected for source in sources for value, _ in figures_in(source)):
        return True  # it can only have been worked out
    # A figure that was only quoted, beside the one that was taken, is no report of the answer.
    stressed = numbers(" ".join(re.findall(r"\*\*([^*\n]{1,80})\*\*", text)))[-1:] == [expected]
    quoted = answer in said and answer not in numbers(" ".join(question.turns))
    alone = len(question.docs) < 2 or not expected or expected in numbers(" ".join(question.turns))
    return (concluded == expected or stressed) and not quoted and alone
