"""Why an episode fell short, where its calls show that plainly. No model is asked."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from decimal import Decimal

from kestrel_bench.core.episode import Episode
from kestrel_bench.core.task import Grade
from kestrel_bench.grading.diagnosis import handovers, trace, working
from kestrel_bench.grading.diagnosis.coding import diagnose_coding
from kestrel_bench.grading.diagnosis.endings import explained, first_failed_tool_call
from kestrel_bench.grading.diagnosis.shop import Calculator, Shop, shop_for
from kestrel_bench.grading.diagnosis.trace import Fault, numbers, request_text, sentence

_WRONG_FORMAT = "The reply has the right answer, but not as a last line of the form ANSWER: ..."


def diagnose(episode: Episode, grade: Grade, work: Calculator) -> Grade:
    """Add the cause of a failure to its grade. `work` is calculator.work. No score changes."""
    if episode.workspace:
        return diagnose_coding(episode, grade, episode.workspace)
    try:
        return _diagnose_question(episode, grade, work)
    except Exception as error:  # only wrong answers get here, so an `error` would raise the score
        return replace(grade, cause="unexplained", explanation=f"The diagnosis failed: {error!r}.")


def _diagnose_question(episode: Episode, grade: Grade, work: Calculator) -> Grade:
    """The cause comes from the first of a few short checks that finds a fault."""
    if grade.score == 1 or not episode.calls:
        return grade
    question, last = episode.task.data, len(episode.calls) - 1
    text, answered = episode.calls[last].reply.content, grade.ending == "answered"
    numeric = isinstance(question.answer, Decimal)

    def because(fault: Fault, *more: str | None) -> Grade:
        explanation = sentence(fault.evidence, *more)
        return replace(grade, cause=fault.cause, explanation=explanation, failed_call=fault.call)

    may_be_form = grade.ending == "no_answer" or (answered and not numeric)
    if may_be_form and working.concludes_rightly(text, question):
        return because(Fault("wrong_format", last, f"{_WRONG_FORMAT} alone"))

    never, partly = trace.unseen(episode, question.docs)
    seen = trace.unseen_clause(never, partly)
    ended = explained(replace(grade, cause=None), episode.calls)
    by_ending = Fault(str(ended.cause), ended.failed_call, ended.explanation or "")
    if not answered and grade.ending != "no_answer":
        return because(by_ending, seen)

    answer = grade.answer if answered else None
    if isinstance(answer, Decimal) and abs(answer) >= 10**15:
        answer = None  # too long to compute with
    shop, ending = shop_for(episode, work), None if answered else by_ending.evidence
    skipped = shop.skipped_clause(answer) if shop else ""

    if cut_off := handovers.cut_off_specialist(episode):
        return because(cut_off, skipped, seen, ending)
    if never or (partly and _lacks_the_passage(episode, shop, partly)):
        failed = first_failed_tool_call(episode.calls, never)
        call, error = failed or (trace.chooser(episode), "")
        after = f"a tool call failed ({error})" if answered and failed else ""
        return because(Fault("doc_not_seen", call, ending or skipped), after, seen)
    fault = None if answer is None else next(filter(None, _faults(episode, answer, shop)), None)
    return because(fault or by_ending, seen)


def _faults(episode: Episode, answer: object, shop: Shop | None) -> Iterator[Fault | None]:
    """The checks, from the strongest evidence down."""
    yield working.overridden(episode, answer)
    if not (isinstance(answer, Decimal) and isinstance(episode.task.data.answer, Decimal)):
        return
    yield working.false_sum(episode, answer)
    requests = handovers.requests_of(episode)
    if any(request.has_other_numbers for request in requests):
        return  # the specialist may have been right about the changed facts
    yield handovers.omitted_fact(episode, requests, answer, shop)
    if shop or not requests:  # else a changed word in a request would look the same
        yield handovers.lost_figure(episode, answer, shop)
    yield shop.skipped_rule(answer) if shop else None
    yield working.invented_figure(episode, answer)


def _lacks_the_passage(episode: Episode, shop: Shop | None, parts: Mapping[str, str]) -> bool:
    """Whether the parts of documents that were seen are known not to be the ones needed."""
    if not shop:
        quote = " ".join(episode.task.data.quote.split())
        return bool(quote) and not any(
            quote in " ".join(request_text(call).split()) for call in episode.calls
        )
    needed = (f for f in shop.truth.figures if f.doc in parts and not f.threshold)
    return any(figure.value not in numbers(parts[figure.doc]) for figure in needed)
