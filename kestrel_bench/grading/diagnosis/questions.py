"""Why a question was answered wrongly: the earliest fault in the calls that wasn't put right."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from decimal import Decimal

from kestrel_bench.core.episode import Episode
from kestrel_bench.core.task import Grade
from kestrel_bench.grading.diagnosis import conclusions, entries, figures, requests, reworking
from kestrel_bench.grading.diagnosis.endings import explained, first_failed_tool_call
from kestrel_bench.grading.diagnosis.reworking import Solver, Worked
from kestrel_bench.grading.diagnosis.trace import (
    Fault,
    heard,
    numbers,
    request_text,
    sentence,
    unseen,
    unseen_clause,
)
from kestrel_bench.grading.diagnosis.working import Working, read_working


def diagnose_question(episode: Episode, grade: Grade, work: Callable[..., Worked]) -> Grade:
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
        clause = "The reply has the right answer, but not as a last line of the form ANSWER: ..."
        return because(Fault("wrong_format", last, f"{clause} alone"))

    never, partly = unseen(episode, question.docs)
    seen = unseen_clause(never, partly)
    ended = explained(replace(grade, cause=None), episode.calls)
    plain = Fault(grade.ending, ended.failed_call or 0, ended.explanation or "")
    if not answered and grade.ending != "no_answer":
        return because(plain, seen)

    answer = grade.answer
    if not answered and numeric and not conclusions.ASKS_BACK.search(text):
        answer = conclusions.concluded_number(text, question)
    if isinstance(answer, Decimal) and abs(answer) >= 10**15:
        answer = None  # too long to compute with
    solver = reworking.solver_for(episode, work)
    skipped, skip = [], ""
    if solver and isinstance(answer, Decimal):
        skipped = reworking.skipped_rules(solver, answer)
        skip = reworking.skip_clause(solver, answer, skipped)
    ending = None if answered else plain.evidence

    if cut_off := _cut_off_specialist(episode):
        return because(cut_off, skip, seen, ending)
    if never or (partly and _lacks_the_passage(episode, solver, partly)):
        failed = first_failed_tool_call(episode.calls, never)
        call, error = failed or (last, "")
        after = f"a tool call failed ({error})" if answered and failed else ""
        return because(Fault("doc_not_seen", call, ending or skip), after, seen)
    fault = None if answer is None else next(filter(None, _faults(episode, answer, solver)), None)
    if fault and (answered or fault.cause != "unexplained"):
        return because(fault, skip if fault.cause == "fact_lost" else "", seen, ending)
    return because(replace(plain, cause="unexplained", call=last) if answered else plain, seen)


def _faults(episode: Episode, answer: object, solver: Solver | None) -> Iterator[Fault | None]:
    """The checks, from the strongest evidence down. Each finds only a fault that lasted."""
    yield conclusions.overridden(episode, heard(episode), answer)  # so all before it was put right
    sent, working = requests.requests_of(episode), None
    if isinstance(answer, Decimal) and isinstance(episode.task.data.answer, Decimal):
        working = read_working(episode, answer)
        yield figures.false_sum(working)
    if solver and working:
        yield requests.miscarried_fact(solver, sent, working.answer)
        yield from _by_calculator(solver, working)
        return
    fault = None
    mend = entries.swapped(episode, working) if working else entries.misnamed(episode, str(answer))
    if working and not (mend and mend.right.row):  # a neighbour in prose is weaker evidence
        unused = [each for each in entries.needed(episode) if not working.uses(each.amount)]
        strays = figures.unfounded(episode, working, [working.expected])
        fault = figures.invented(working, strays, [e.amount for e in unused])
        fault = fault or figures.unwritten_sum(episode, working)
        if not (fault or mend):
            fault = figures.misplaced_rate(working)
        mend = None if fault else mend or entries.left_out(episode, working, unused)
    yield from requests.miscarried_words(episode, sent, working, mend)
    yield mend.fault if mend else fault


def _by_calculator(solver: Solver, working: Working) -> Iterator[Fault | None]:
    episode = solver.episode
    strays = figures.unfounded(episode, working, reworking.amounts(solver.truth))
    skipped = reworking.skipped_rules(solver, working.answer)
    fault = reworking.reworked(solver, working, strays)
    fault = fault or reworking.misread(solver, working)
    complete = reworking.has_every_figure(solver, working)
    others = [solver.without([rule.name]).value for rule in solver.truth.rules if not complete]
    terms = [abs(working.expected - other) for other in others if other]
    fault = fault or figures.invented(working, strays, terms)
    lost = reworking.lost_figure(solver, skipped)
    # A figure that its holder got wrong was not lost on the way.
    if lost and not (fault and episode.in_view[fault.call] == episode.in_view[lost.call]):
        yield fault if fault and fault.call < lost.call and episode.in_view[fault.call] else lost
    yield fault
    yield figures.unwritten_sum(episode, working) if complete else None


def _lacks_the_passage(episode: Episode, solver: Solver | None, parts: Mapping[str, str]) -> bool:
    """Whether the parts of documents that were seen are known not to be the ones needed."""
    if not solver:
        quote = " ".join(episode.task.data.quote.split())
        return bool(quote) and not any(
            quote in " ".join(request_text(call).split()) for call in episode.calls
        )
    needed = (f for f in solver.truth.figures if f.doc in parts and not f.threshold)
    return any(figure.value not in numbers(parts[figure.doc]) for figure in needed)


def _cut_off_specialist(episode: Episode) -> Fault | None:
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
            evidence = f"{call.agent} was cut off, and half a reply was passed on"
            return Fault("specialist_cut_off", index, evidence)
    return None
