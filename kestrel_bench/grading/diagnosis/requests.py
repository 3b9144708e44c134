"""What a supervisor's requests left out of the user's facts, or changed."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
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
    r"the[yir]*|th(?:an|at|is|ere)|wh(?:at|ich|en|ere|o)|how|much|many|does|ha(?:s|ve)|with|from"
    r"|will|would|y?our|you|costs?|prices?|total|each|more|also|only|need|want|about|charges?|pays?"
    r"|paid|been|and|for|are|can|per|any|all|not|but|its|get|was"
)
_NAME = re.compile(r"(?<=[a-z,] )[A-Z][a-z]+\b")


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
    return Fault("request_omitted", request.asker, f'{request.specialist} was not told "{what}"')


def _changed(request: Request, given: str, true: str) -> Fault:
    evidence = f"{request.specialist} was told {given}, where the user said {true}"
    return Fault("request_changed", request.asker, evidence)


# ---- With the calculator, which knows the facts and what each of them changes ------------------


def miscarried_fact(solver: Solver, requests: Sequence[Request], answer: Decimal) -> Fault | None:
    faults = list(_miscarried(solver, requests, answer)) if requests else []
    # A change that gives the very answer goes before one that only could have mattered.
    follows = solver.clause(answer, "that follows")
    exact = [replace(f, evidence=f"{f.evidence}; {follows}") for f, fits in faults if fits]
    return min(exact or [f for f, _ in faults], key=lambda f: (f.call, f.cause), default=None)


def _miscarried(
    solver: Solver, requests: Sequence[Request], answer: Decimal
) -> Iterator[tuple[Fault, bool]]:
    episode, truth = solver.episode, solver.truth
    said = " ".join(episode.task.turns)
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
                if (other := solver.given(**{name: given})) is None:
                    continue
                fits = near(answer, [other.value])
                used = name == "price" and other.value in numbers(request.report)
                if fits or used or (_owner(truth, other, true) == doc and _lacks(solver, other)):
                    yield _changed(request, words, users[true]), fits
            # The specialist says that it had to guess, or itself arrives at the wrong answer.
            assumed = any(_ASSUMES.search(r.report) or answer in numbers(r.report) for r in own)
            for guess in () if told else unstated_values(name, true):
                other = solver.given(**{name: guess})
                if other and _owner(truth, other, true) == doc:
                    fits = near(answer, [other.value])
                    if _lacks(solver, other, fits) or (fits and assumed):
                        yield _omitted(own[-1], users[true]), fits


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
) -> Iterator[Fault | None]:
    said = " ".join(episode.task.turns)
    last = set(numbers(episode.task.turns[-1]))
    for doc in needed_documents(episode):
        if not (own := _latest(requests, doc.name)):
            continue
        request, sent = own[-1], " ".join(each.text for each in own)
        # What the supervisor had been told by then, it may pass on.
        known = " ".join([said, *(r.report for r in requests if r.asker < request.asker)])
        passed, heard = set(numbers(sent)), set(numbers(known))
        stale = set(numbers(said)) - last if request.current else set()
        dropped = [fact for fact in _quantities(said) if fact[0] not in passed]
        for (true, unit, words), (given, its_unit, other) in product(dropped, _quantities(sent)):
            alike = unit == its_unit
            if (alike and given in stale and true in last) or (
                given not in heard and (alike or (working and working.mended({given: true})))
            ):
                yield _changed(request, other, words)
        places = [doc.text] if any(_ASSUMES.search(each.report) for each in own) else []
        if mend and mend.right.doc == doc.name and not _made_up_for(request, mend, working):
            yield _misled(request, said, sent, known, mend, doc.text.casefold())
            places += [mend.right.label] if mend.wrong else []
        for true, unit, words in dropped:
            if working and unit in " ".join(places).casefold() and not working.uses(true):
                yield _omitted(request, words)


def _made_up_for(request: Request, mend: Mend, working: Working | None) -> bool:
    """Whether the report has the right entry all the same, and not the wrong answer."""
    has_it = not figures_in(mend.right.text).isdisjoint(figures_in(request.report))
    return has_it and working is not None and working.answer not in numbers(request.report)


def _misled(
    request: Request, said: str, sent: str, known: str, mend: Mend, doc: str
) -> Fault | None:
    """The request lacks the user's word that leads to the right entry."""
    right, wrong = _stems(mend.right.label), _stems(mend.wrong.label if mend.wrong else "")
    users, passed, heard = _stems(said), _stems(sent), _stems(known)
    cues = [stem for stem in users if stem in right and stem not in wrong]
    # A word that the document uses throughout, such as "boat", picks out no entry.
    lures = [
        s for s in passed if s in wrong and s not in right and (mend.right.row or doc.count(s) < 3)
    ]
    names, others = ([*_stems(" ".join(_NAME.findall(text)))] for text in (said, sent))
    gone = [stem for stem in names if stem in doc and stem not in passed]
    rivals = [stem for stem in others if stem in doc and stem not in heard]
    # A name may lead there by its meaning: Saturday to Weekend.
    if mend.wrong and not cues and passed.keys().isdisjoint(right.keys() - wrong.keys()):
        cues, lures = names, others
    elif gone and rivals:
        cues, lures = gone, rivals
    if not (lost := [users[stem] for stem in cues if stem not in passed]):
        return None
    new = [passed[stem] for stem in lures if stem not in heard]
    return _changed(request, new[0], lost[0]) if new else _omitted(request, lost[0])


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
