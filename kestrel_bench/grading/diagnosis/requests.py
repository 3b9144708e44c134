"""What a supervisor's requests left out of the user's facts, or changed."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import islice, product

from kestrel_bench.core.episode import Episode
from kestrel_bench.grading.diagnosis.entries import Mend
from kestrel_bench.grading.diagnosis.facts import read_fact, unstated_values
from kestrel_bench.grading.diagnosis.reworking import Solver, Worked, arrived
from kestrel_bench.grading.diagnosis.sums import figures_in
from kestrel_bench.grading.diagnosis.trace import (
    NUMBER,
    Fault,
    in_digits,
    last_turn,
    needed_documents,
    numbers,
    request_text,
    user_text,
)
from kestrel_bench.grading.diagnosis.working import Working, near

_ASSUMES = re.compile(
    r"assum|(?:not|n't) (?:been )?(?:give|provide|specif|state|say|mention|told|tell)"
    r"|\bno \w+ (?:\w+ )?(?:was |is )?(?:given|provided|specified|stated|mentioned)",
    re.IGNORECASE,
)
# Words that a faithful request may drop or swap.
_COMMON = re.compile(
    r"what|which|when|where|much|many|does|have|with|from|that|this|there|will|would|your|their"
    r"|costs?|prices?|total|each|more|than|also|only|need|want|about|charges?|pays?|paid|been|they"
    r"|the|and|for|are|how|can|per|you|our|any|all|not|but|was|has|its|who|get|pay"
)
_NAME = re.compile(r"(?<=[a-z,] )[A-Z][a-z]+")


@dataclass(frozen=True)
class Request:
    """A tool call whose text was all that a specialist was told."""

    asker: int
    specialist: str
    docs: Sequence[str]
    text: str
    report: str
    current: bool  # made in the user's last turn


def requests_of(episode: Episode) -> list[Request]:
    found, start, asker = [], last_turn(episode), None
    for index, call in enumerate(episode.calls):
        text = user_text(call)
        if asker is not None and call.agent != episode.calls[asker].agent:
            used = episode.calls[asker].reply.tool_calls
            sent = (value for each in used for value in (each.arguments or {}).values())
            if text in sent:
                docs, report = episode.in_view[index], call.reply.content
                found.append(Request(asker, call.agent, docs, text, report, index >= start))
                continue
        if call.reply.tool_calls:
            asker = index
    return found


def _latest(requests: Sequence[Request], doc: str) -> list[Request]:
    """A specialist remembers nothing, so an earlier turn's requests count only if none follows."""
    own = [request for request in requests if doc in request.docs]
    return [request for request in own if request.current] or own


def _omitted(request: Request, what: str) -> Fault:
    return Fault("request_omitted", request.asker, f"{request.specialist} was not told {what}")


def _changed(request: Request, given: str, true: str) -> Fault:
    evidence = f"{request.specialist} was told {given}, where the user said {true}"
    return Fault("request_changed", request.asker, evidence)


# ---- With the calculator, which knows the facts and what each of them changes ------------------


def miscarried_fact(solver: Solver, requests: Sequence[Request], answer: Decimal) -> Fault | None:
    faults = list(_miscarried(solver, requests, answer)) if requests else []
    # A change that gives the very answer goes before one that only could have mattered.
    exact = [fault for fault, fits in faults if fits] or [fault for fault, _ in faults]
    return min(exact, key=lambda fault: (fault.call, fault.cause), default=None)


def _miscarried(
    solver: Solver, requests: Sequence[Request], answer: Decimal
) -> Iterator[tuple[Fault, bool]]:
    episode, truth = solver.episode, solver.truth
    said = " ".join(episode.task.turns)

    def judged(fault: Fault, other: Worked) -> tuple[Fault, bool]:
        if not near(answer, [other.value]):
            return fault, False
        evidence = f"{fault.evidence}; {solver.clause(answer, 'that follows')}"
        return Fault(fault.cause, fault.call, evidence), True

    for name, value in episode.task.data.case["arguments"].items():
        true = Decimal(str(value)) if isinstance(value, float) else value
        users = read_fact(name, said)
        if true not in users:
            continue
        for doc in dict.fromkeys(rule.doc for rule in truth.rules):
            own = _latest(requests, doc)
            if not own or any(true in read_fact(name, each.text, true) for each in own):
                continue
            told = [(each, *fact) for each in own for fact in read_fact(name, each.text).items()]
            # What was true when it was sent is no change.
            told = [fact for fact in told if fact[0].current or fact[1] not in users]
            for request, given, words in told:
                if (other := _given(solver, name, given)) is None:
                    continue
                fault, fits = judged(_changed(request, words, users[true]), other)
                if fits or (_owner(truth, other, true) == doc and _lacks(solver, other)):
                    yield fault, fits
                elif name == "price" and other.value in numbers(request.report):
                    yield fault, False
            # The specialist says that it had to guess, or itself arrives at the wrong answer.
            assumed = any(_ASSUMES.search(r.report) or answer in numbers(r.report) for r in own)
            for guess in unstated_values(name, true):
                other = _given(solver, name, guess)
                if other is None or _owner(truth, other, true) != doc:
                    continue
                fault, fits = judged(_omitted(own[-1], f'"{users[true]}"'), other)
                if not told and (_lacks(solver, other, fits) or (fits and assumed)):
                    yield fault, fits


def _given(solver: Solver, name: str, value: object) -> Worked | None:
    """The question with another fact, if that is a valid one and changes the answer."""
    try:
        other = solver.given(**{name: value})
    except ValueError:
        return None
    return other if other.value != solver.truth.value else None


def _owner(truth: Worked, other: Worked, fact: object) -> str | None:
    """The document that needs the fact: the first with a rule or figure that hangs on it."""
    rules = [rule for rule in truth.rules if rule not in other.rules]
    rules.sort(key=lambda rule: str(fact) not in rule.name)
    figures = [figure for figure in truth.figures if figure not in other.figures]
    gained = [rule for rule in other.rules if rule not in truth.rules]
    return next((str(each.doc) for each in (*rules, *figures, *gained)), None)


def _lacks(solver: Solver, other: Worked, fits: bool = False) -> bool:
    """Whether the reports lack what the fact brings in. If not, the specialist made up for it."""
    gone = [f for f in solver.truth.figures if f not in other.figures and f.value]
    if fits:  # the answer shows that no sum carried it, whatever a number may look like
        read = figures_in(request_text(solver.episode.calls[-1]))
        gone = [figure for figure in gone if not figure.threshold] or gone
        return not gone or any(not figures_in(f.text) & read for f in gone)
    return any(not figure.threshold and not arrived(solver, figure) for figure in gone)


# ---- Without it: the user's numbers and words against the request's ----------------------------


def miscarried_words(
    episode: Episode, requests: Sequence[Request], working: Working | None, mend: Mend | None
) -> Fault | None:
    for doc in needed_documents(episode):
        if not (own := _latest(requests, doc.name)):
            continue
        said, sent = " ".join(episode.task.turns), " ".join(each.text for each in own)
        # What the supervisor had been told by then, it may pass on.
        known = " ".join([said, *(r.report for r in requests if r.asker < own[-1].asker)])
        passed = numbers(sent)
        dropped = [fact for fact in _quantities(said) if fact[0] not in passed]
        for (true, unit, words), (given, other_unit, other) in product(dropped, _quantities(sent)):
            last = numbers(episode.task.turns[-1])
            stale = own[-1].current and true in last and given in {*numbers(said)} - {*last}
            if (unit == other_unit and (stale or given not in numbers(known))) or (
                working and given not in numbers(known) and working.mended({given: true})
            ):
                return _changed(own[-1], other, words)
        swapped = mend and mend.right.doc == doc.name
        reported = figures_in(own[-1].report)
        if mend and working and working.answer not in numbers(own[-1].report):
            swapped = (
                swapped and not figures_in(mend.right.text) & reported
            )  # else it was put right
        if mend and swapped and (fault := _misled(own[-1], said, sent, known, mend)):
            return fault
        guessed = any(_ASSUMES.search(each.report) for each in own)
        for true, unit, words in dropped:
            unused = working and not working.uses(true)
            decides = mend and swapped and mend.wrong and unit in mend.right.label.casefold()
            if unused and (decides or (guessed and unit in doc.text.casefold())):
                return _omitted(own[-1], f'"{words}"')
    return None


def _misled(request: Request, said: str, sent: str, known: str, mend: Mend) -> Fault | None:
    """The request lacks the user's word that leads to the right entry."""
    right, wrong = _stems(mend.right.label), _stems(mend.wrong.label if mend.wrong else "")
    users, passed, heard = _stems(said), _stems(sent), _stems(known)
    cues = [stem for stem in users if stem in right and stem not in wrong]
    lures = [stem for stem in passed if stem in wrong and stem not in right]
    # A name may lead there by its meaning: Saturday to Weekend.
    if mend.wrong and not cues and passed.keys().isdisjoint(right.keys() - wrong.keys()):
        cues, lures = ([*_stems(" ".join(_NAME.findall(text)))] for text in (said, sent))
    if not (lost := [users[stem] for stem in cues if stem not in passed]):
        return None
    new = [passed[stem] for stem in lures if stem not in heard]
    return _changed(request, new[0], lost[0]) if new else _omitted(request, f'"{lost[0]}"')


def _stems(text: str) -> dict[str, str]:
    words = re.findall(r"[^\W\d]{3,}", text)
    kept = (word for word in words if not _COMMON.fullmatch(word.casefold()))
    return {re.sub("(?:ing|ed|e?s|e)$", "", word.casefold())[:5]: word for word in kept}


def _quantities(text: str) -> list[tuple[Decimal, str, str]]:
    """Each number, with the sign or the word that says what it counts, and as it is written."""
    pattern = rf"(?:([$€£¥₹])|(?<=[a-z,] )([A-Z][a-z]+) )?({NUMBER})(?(1)|(?(2)|[ -]?(%|[a-z]+)?))"
    return [
        (numbers(each[3])[0], (each[1] or each[2] or each[4] or "#").lower().rstrip("s"), each[0])
        for each in islice(re.finditer(pattern, in_digits(text)), 40)
    ]
