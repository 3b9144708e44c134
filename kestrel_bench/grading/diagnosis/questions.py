"""Why a question was answered wrongly. Each cause is a fact about the calls, never a guess."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from decimal import Decimal
from itertools import combinations
from typing import Any

from kestrel_bench.core.episode import Episode
from kestrel_bench.core.suite import Question
from kestrel_bench.core.task import Grade
from kestrel_bench.core.text import listed
from kestrel_bench.grading.diagnosis.endings import explained
from kestrel_bench.grading.diagnosis.trace import (
    never_seen,
    numbers,
    request_text,
    sentence,
    unseen_clause,
)
from kestrel_bench.suites.answers import same_text

_Worked = Any  # calculator.Worked: the plumbing is handed the calculator and doesn't import it
_Without = Callable[[Collection[str]], _Worked]
_CENT = Decimal("0.01")


def diagnose_question(episode: Episode, grade: Grade, work: Callable[..., _Worked]) -> Grade:
    if grade.score == 1 or not episode.calls:
        return grade
    question: Question = episode.task.data
    last = len(episode.calls) - 1
    without = _calculator(episode, work)
    skipped = _skipped_rules(grade.answer, without) if without else []
    evidence = _skip_clause(grade.answer, without, skipped) if without and skipped else ""
    unseen = unseen_clause(never_seen(episode, question.docs))

    def because(cause: str, call: int | None, *clauses: str | None) -> Grade:
        return replace(grade, cause=cause, explanation=sentence(*clauses), failed_call=call)

    if grade.ending == "no_answer" and _concludes_rightly(episode):
        clause = "The reply has the right answer, but not as a last line of the form ANSWER: ..."
        return because("wrong_format", last, f"{clause} alone")
    if grade.ending != "answered":
        plain = explained(grade, episode.calls)
        return because(grade.ending, plain.failed_call, plain.explanation, unseen)
    if (index := _cut_off_specialist(episode)) is not None:
        clause = f"{episode.calls[index].agent} was cut off, and half a reply was passed on"
        return because("specialist_cut_off", index, clause, evidence, unseen)
    if unseen:
        return because("doc_not_seen", last, evidence, unseen)
    if without and (lost := _lost_figure(episode, without, skipped)):
        return because("fact_lost", *lost, evidence)
    if skipped:
        return because("rule_skipped", last, evidence)
    return replace(grade, failed_call=last)


def _calculator(episode: Episode, work: Callable[..., _Worked]) -> _Without | None:
    """The question worked without some rules, if the calculator really is its ground truth."""
    question: Question = episode.task.data

    def without(rules: Collection[str]) -> _Worked:
        return work(question.case, episode.suite.figures, rules)

    try:
        return without if question.case and without(()).value == question.answer else None
    except ValueError:
        return None


def _skipped_rules(answer: object, without: _Without) -> list[Any]:
    if not isinstance(answer, Decimal):
        return []
    rules = without(()).rules
    return [rule for rule in rules if abs(without([rule.name]).value - answer) <= _CENT / 2]


def _skip_clause(answer: Decimal, without: _Without, skipped: Sequence[Any]) -> str:
    noun = without(()).noun
    value = f"{answer:.0f} days" if noun == "delivery time" else f"${answer:,.2f}"
    return f"{value} is the {noun} without {listed((rule.label for rule in skipped), 'or', most=4)}"


def _concludes_rightly(episode: Episode) -> bool:
    """Whether the reply arrives at the right answer, and doesn't just mention it on the way."""
    text, answer = episode.calls[-1].reply.content, episode.task.data.answer
    labelled = re.findall(r"answer(?: is)?[\s*:]+([^\n]+)", text, re.IGNORECASE)
    if not isinstance(answer, Decimal):
        return any(same_text(given, answer) for given in [*labelled[-1:], *text.splitlines()[-1:]])
    if answer < 0 and not re.search(r"-\D?\d", text):
        return False
    if labelled and (stated := numbers(labelled[-1])):
        return set(stated) == {abs(answer)} or (stated[-1] == abs(answer) and "=" in labelled[-1])
    given = {*numbers(" ".join(episode.task.turns))}
    results = [number for number in numbers(text) if number not in given or number == answer]
    return results[-1:] == [abs(answer)]


def _cut_off_specialist(episode: Episode) -> int | None:
    """A cut-off call that held a needed document, and whose reply the answering agent was given."""
    final, needed = episode.calls[-1], set(episode.task.data.docs)
    given = [str(m["content"]) for m in final.request["messages"] if m["role"] in ("tool", "user")]
    # A specialist who was asked again and finished has made up for it.
    latest = {call.agent: index for index, call in enumerate(episode.calls)}
    for index in sorted(latest.values()):
        call = episode.calls[index]
        if (
            call.reply.ending in ("cut_off", "context_overflow")
            and (not needed or needed.intersection(episode.in_view[index]))
            and any(call.reply.content in text for text in given)
        ):
            return index
    return None


def _lost_figure(
    episode: Episode, without: _Without, skipped: Sequence[Any]
) -> tuple[int, str] | None:
    """The last call that held a figure which the answering agent never got, and the hop."""
    calls, in_view = episode.calls, episode.in_view
    arrived = {*numbers(request_text(calls[-1])), *numbers(" ".join(episode.task.turns))}
    # Where the answer is the calculator's but for one rule, the other rules' figures did arrive.
    used = {figure.name for rule in skipped for figure in without([rule.name]).figures}
    for figure in without(()).figures:
        holders = [index for index, names in enumerate(in_view) if figure.doc in names]
        # A limit travels as a judgment ("in time"), so its absence shows nothing.
        if figure.threshold or not figure.value or figure.name in used:
            continue
        if not holders or figure.doc in in_view[-1]:
            continue
        if not arrived.isdisjoint(_forms(figure, without)):
            continue
        index = holders[-1]
        receiver = calls[index + 1] if calls[index].reply.tool_calls else calls[-1]
        name = f"{figure.text} ({figure.name.replace('_', ' ')}, in {figure.doc})"
        return index, f"{name} was lost between {calls[index].agent} and {receiver.agent}"
    return None


def _forms(figure: Any, without: _Without) -> Iterator[Decimal]:
    """The numbers that can carry a figure: itself, a rate, and the sums and terms made with it."""
    yield figure.value
    if figure.text.endswith("%"):
        yield from (figure.value / 100, 1 - figure.value / 100, 100 - figure.value)
    names = [rule.name for rule in without(()).rules]
    subsets = (left for size in range(len(names) + 1) for left in combinations(names, size))
    partial = {frozenset(left): without(left) for left in subsets}
    for left, worked in partial.items():
        lesser = (partial[left | {name}] for name in names)
        terms = {abs(worked.value - less.value) for less in lesser if figure not in less.figures}
        if figure in worked.figures and any(terms):
            yield from (worked.value, *filter(None, terms))
