"""What a supervisor's requests left out of the user's facts, or changed."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import product

from kestrel_bench.core.episode import Episode
from kestrel_bench.core.suite import Document
from kestrel_bench.grading.diagnosis.facts import read_fact, unstated_values
from kestrel_bench.grading.diagnosis.figures import (
    figures_in,
    has_words,
    needed_documents,
    statements,
    tables,
)
from kestrel_bench.grading.diagnosis.reworking import Solver, Worked, arrived
from kestrel_bench.grading.diagnosis.trace import (
    NUMBER,
    Fault,
    last_turn,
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
)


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


def miscarried_fact(
    solver: Solver, requests: Sequence[Request], answer: Decimal | None
) -> Fault | None:
    faults = list(_miscarried(solver, requests, answer)) if requests else []
    # A change that gives the very answer goes before one that only could have mattered.
    exact = [fault for fault, fits in faults if fits] or [fault for fault, _ in faults]
    return min(exact, key=lambda fault: (fault.call, fault.cause), default=None)


def _miscarried(
    solver: Solver, requests: Sequence[Request], answer: Decimal | None
) -> Iterator[tuple[Fault, bool]]:
    episode, truth = solver.episode, solver.truth
    said = " ".join(episode.task.turns)

    def judged(fault: Fault, other: Worked) -> tuple[Fault, bool]:
        if answer is None or not near(answer, [other.value]):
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
            assumed = any(_ASSUMES.search(each.report) for each in own)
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


def changed_words(episode: Episode, requests: Sequence[Request]) -> Fault | None:
    """A number or a name in the place of the user's, which the specialist then went by."""
    said = " ".join(episode.task.turns)
    for doc in needed_documents(episode) if requests else ():
        own = _latest(requests, doc.name)
        sent = " ".join(request.text for request in own)
        for request in own:
            for (tag, true, words), (other_tag, given, other) in product(
                _tagged(said, doc), _tagged(request.text, doc)
            ):
                ignored = isinstance(given, Decimal) and not _states(request.report, given)
                if tag != other_tag or _states(sent, true) or ignored:
                    continue
                last = episode.task.turns[-1]
                stale = request.current and _states(last, true) and not _states(last, given)
                if (stale and _states(said, given)) or not has_words(
                    f"{said} {_reports(requests, request)}", other
                ):
                    return _changed(request, other, words)
    return None


def _reports(requests: Sequence[Request], request: Request) -> str:
    """What the supervisor had been told by then, and so may pass on."""
    return " ".join(each.report for each in requests if each.asker < request.asker)


def _tagged(text: str, doc: Document) -> list[tuple[str, Decimal | str, str]]:
    """Facts, each with what marks its kind: a unit, a noun, or the table whose row it names."""
    found: list[tuple[str, Decimal | str, str]] = []
    pattern = rf"(\b[A-Z][a-z]+ |[$€£¥₹])?({NUMBER})(%|[ -][a-z]+)?"
    for each in list(re.finditer(pattern, text))[:40]:
        before, after = (each[1] or "").strip(), (each[3] or "").strip(" -").rstrip("s")
        value = numbers(each[2])[0]
        if before:
            found.append((before, value, each[1] + each[2]))
        if after and (not before or before.isalpha()):
            found.append((after, value, each[2] + each[3]))
    for number, (head, *rows) in enumerate(filter(None, tables(doc.text))):
        for axis, labels in (("row", [row[0] for row in rows]), ("column", head[1:])):
            named = (x for x in labels if x.casefold() in text.casefold() and has_words(text, x))
            found += [(f"{axis} {number}", label, label) for label in named]
    return found


def _states(text: str, fact: Decimal | str) -> bool:
    return fact in numbers(text) if isinstance(fact, Decimal) else has_words(text, fact)


def omitted_words(
    episode: Episode,
    requests: Sequence[Request],
    working: Working | None,
    is_right: Callable[[str], bool],
) -> Fault | None:
    """A word or number of the user's that a specialist lacked, and that leads to the answer."""
    said = " ".join(episode.task.turns)
    for doc in needed_documents(episode) if requests else ():
        if not (own := _latest(requests, doc.name)):
            continue
        sent, lines = " ".join(each.text for each in own).casefold(), statements(doc)
        reports = " ".join(each.report for each in own)
        topic = f"{doc.name} {doc.text.partition(chr(10))[0]}".casefold()
        for word in list(dict.fromkeys(re.findall(r"[^\W\d]{4,}", said.casefold())))[:100]:
            stem = word[: max(4, len(word) - 3)]
            if stem in sent or stem in topic or _COMMON.fullmatch(word):
                continue
            rules = [line for line in lines if word in line.casefold() and has_words(line, word)]
            if len(rules) <= 3 and any(
                _would_mend(working, line) if working else is_right(line) and not is_right(reports)
                for line in rules
            ):
                return _omitted(own[-1], f'"{word}"')
        for tag, value, words in _tagged(said, doc) if working else ():
            unused = working and all(each.value != value for each in working.figures)
            about = isinstance(value, Decimal) and tag.casefold() in doc.text.casefold()
            if about and unused and not _states(sent, value) and _ASSUMES.search(reports):
                return _omitted(own[-1], f'"{words}"')
    return None


def _would_mend(working: Working, rule: str) -> bool:
    """Whether a figure of the rule, which the working lacks, would make the whole difference."""
    gap = abs(working.answer - working.expected)
    for value, kind in figures_in(rule):
        if not kind or not value or working.first(value, kind):
            continue
        taken = {each.value for each in working.figures if each.kind == kind}
        if (kind == "$" and gap < 30 * value and not gap % value) or any(
            working.accounts_for(value - other, kind) for other in [Decimal(0), *sorted(taken)[:20]]
        ):
            return True
    return False
