"""Why a question was answered wrongly: the first of a few short checks that finds a fault."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from decimal import Decimal

from kestrel_bench.core.episode import Episode
from kestrel_bench.core.task import Grade
from kestrel_bench.grading.diagnosis import conclusions, figures, handovers
from kestrel_bench.grading.diagnosis.endings import explained, first_failed_tool_call
from kestrel_bench.grading.diagnosis.shop import Calculator, Shop, shop_for
from kestrel_bench.grading.diagnosis.trace import (
    Fault,
    chooser,
    numbers,
    request_text,
    sentence,
    unseen,
    unseen_clause,
)

_WRONG_FORMAT = "The reply has the right answer, but not as a last line of the form ANSWER: ..."


def diagnose_question(episode: Episode, grade: Grade, work: Calculator) -> Grade:
    """Return the grade with its cause, the evidence and the call that is blamed."""
    if grade.score == 1 or not episode.calls:
        return grade
    question, last = episode.task.data, len(episode.calls) - 1
    text, answered = episode.calls[last].reply.content, grade.ending == "answered"
    numeric = isinstance(question.answer, Decimal)

    def because(fault: Fault, *more: str | None) -> Grade:
        explanation = sentence(fault.evidence, *more)
        return replace(grade, cause=fault.cause, explanation=explanation, failed_call=fault.call)

    may_be_form = grade.ending == "no_answer" or (answered and not numeric)
    if may_be_form and conclusions.concludes_rightly(text, question):
        return because(Fault("wrong_format", last, f"{_WRONG_FORMAT} alone"))

    never, partly = unseen(episode, question.docs)
    seen = unseen_clause(never, partly)
    ended = explained(replace(grade, cause=None), episode.calls)
    plain = Fault(str(ended.cause), ended.failed_call, ended.explanation or "")
    if not answered and grade.ending != "no_answer":
        return because(plain, seen)

    answer = grade.answer if answered else None
    if isinstance(answer, Decimal) and abs(answer) >= 10**15:
        answer = None  # too long to compute with
    shop, ending = shop_for(episode, work), None if answered else plain.evidence
    skipped = shop.skipped_clause(answer) if shop else ""

    if cut_off := handovers.cut_off_specialist(episode):
        return because(cut_off, skipped, seen, ending)
    if never or (partly and _lacks_the_passage(episode, shop, partly)):
        failed = first_failed_tool_call(episode.calls, never)
        call, error = failed or (chooser(episode), "")
        after = f"a tool call failed ({error})" if answered and failed else ""
        return because(Fault("doc_not_seen", call, ending or skipped), after, seen)
    fault = None if answer is None else next(filter(None, _faults(episode, answer, shop)), None)
    return because(fault or plain, seen)


def _faults(episode: Episode, answer: object, shop: Shop | None) -> Iterator[Fault | None]:
    """The checks, from the strongest evidence down."""
    yield conclusions.overridden(episode, answer)
    if not (isinstance(answer, Decimal) and isinstance(episode.task.data.answer, Decimal)):
        return
    yield figures.false_sum(episode, answer)
    requests = handovers.requests_of(episode)
    if any(request.has_other_numbers for request in requests):
        return  # the specialist may have been right about the changed facts
    yield handovers.omitted_fact(episode, requests, answer, shop)
    if shop or not requests:  # else a changed word in a request would look the same
        yield handovers.lost_figure(episode, answer, shop)
    yield shop.skipped_rule(answer) if shop else None
    yield figures.invented_figure(episode, answer)


def _lacks_the_passage(episode: Episode, shop: Shop | None, parts: Mapping[str, str]) -> bool:
    """Whether the parts of documents that were seen are known not to be the ones needed."""
    if not shop:
        quote = " ".join(episode.task.data.quote.split())
        return bool(quote) and not any(
            quote in " ".join(request_text(call).split()) for call in episode.calls
        )
    needed = (f for f in shop.truth.figures if f.doc in parts and not f.threshold)
    return any(figure.value not in numbers(parts[figure.doc]) for figure in needed)
