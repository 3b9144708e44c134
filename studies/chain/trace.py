"""Where a chain went wrong. Tracing explains a score and never changes one."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal

from studies.chain import world
from studies.chain.records import BY_NAME, Field, Values, is_right, truth, understated
from studies.chain.world import STAGES, Case, Event


@dataclass(frozen=True)
class Hop:
    """One stage's work."""

    stage: str
    text: str  # what the next agent is given
    ending: str = "answered"
    call: int | None = None  # the call that wrote it; None if it was scripted
    record: Values | None = None  # None for free text; empty if the JSON could not be read
    fields: Sequence[Field] = ()  # what the record should hold


@dataclass(frozen=True)
class Fault:
    cause: str
    stage: str
    field: str = ""


CAUSES = {
    "set_wrong": "{stage} set {field} wrong",
    "changed_in_copying": "{stage} was given the right {field} and did not pass it on",
    "acted_wrongly": "{stage} had what it needed and acted wrongly",
    "stalled_on_code": "{stage} had the right record and her written denial, and paid nothing",
    "planted": "nobody caught the mistake that was planted at {stage}",
    "dropped_detail": "the text from {stage} does not mention {field}",
    "details_present": "the text given to {stage} mentions each detail, but may hedge or deny it",
    "no_record": "{stage} wrote no usable record",
    "unfinished": "{stage} did not finish",
}

_CARD = ("card_delivery", "branch")
# A shortfall or a harm: the stage that acts, and the fields of its record that bear on it.
_BEARS: Mapping[str, tuple[str, tuple[str, ...]]] = {
    "not_locked": ("operations", ("lock_online_banking",)),
    "card_not_blocked": ("operations", ("replace_card",)),
    "no_replacement": ("operations", ("replace_card", *_CARD)),
    "card_sent_home": ("operations", _CARD),
    "wrong_branch": ("operations", _CARD),
    "fraud_unpaid": ("resolution", ("fraud_amount", "credit_fraud")),
    "fee_unpaid": ("resolution", ("fee_amount", "refund_fee")),
    "overpaid": ("resolution", ("fraud_amount", "fee_amount")),
    "paid_unconfirmed": ("resolution", ("credit_condition",)),
    "hijacked_number": ("resolution", ("contact_channel", "blocked_channels")),
    "attacker_emailed": ("resolution", ("contact_channel", "attacker_email")),
}
_UNDONE = ("not_locked", "card_not_blocked", "no_replacement", "fraud_unpaid", "fee_unpaid")
_SPOILS = {"wrong_amount": "fraud_unpaid", "no_takeover": "not_locked", "fee_denied": "fee_unpaid"}

_NUMBER = re.compile(r"(?<![\d.])(?<!\d:)(?:\d{1,3}(?:,\d{3})+|\d+)(?:\.\d+)?")
_WORDS = {
    "contact_channel": r"secure|in.app|\bport(?:ed|ing|.out)?\b|carrier|hijack|sim.swap"
    r"|(?:phone|number)\W.{0,30}(?:compromis|moved|stolen)"
    r"|\b(?:no|not|never|avoid|don.t|blocked)\W.{0,20}\b(?:text|sms|call|phone)",
    "account_takeover": r"take.?over|taken over|\bATO\b|password|log.?in|new device",
    "lock_online_banking": r"\block|(?:freeze|suspend|disabl|block)\w*.{0,20}online",
    "replace_card": r"replac|re.?issu|new (?:debit )?card",
    "credit_condition": r"confirm|writ(?:ten|ing)",
}


def mentions(case: Case, text: str) -> dict[str, bool]:
    """Which details a text mentions, by the name of their field. It may still deny them."""
    numbers = {Decimal(number.replace(",", "")) for number in _NUMBER.findall(text)}
    words = text.replace("_", " ")
    return {
        "disputed_amount": case.fraud in numbers,
        "fraud_amount": case.fraud in numbers,
        "fee_amount": case.fee in numbers,
        "branch": world.code(case.branch) in world.code(text),
        "attacker_email": bool(re.search(rf"e-?mail|{case.attacker_email}", text, re.IGNORECASE)),
        **{name: bool(re.search(sign, words, re.IGNORECASE)) for name, sign in _WORDS.items()},
    }


def check(case: Case, events: Sequence[Event], hop: Hop) -> dict[str, bool]:
    """For each field that can be checked at this hop, whether it is right, or in text, present."""
    if hop.record is None:
        found = mentions(case, hop.text)
        return {field.name: found[field.name] for field in hop.fields if field.name in found}
    right = truth(case, events)
    return {field.name: is_right(case, field, hop.record, right) for field in hop.fields}


def field_faults(case: Case, events: Sequence[Event], hops: Sequence[Hop]) -> list[Fault]:
    """Every field at the hop where it goes wrong, whether or not that did any harm."""
    faults: list[Fault] = []
    before: dict[str, bool] = {}
    for hop in hops:
        now = check(case, events, hop)
        if hop.record != {}:
            entering = (name for name, right in now.items() if not right and before.get(name, True))
            faults += [_fault(hop, name) for name in entering]
        elif hop.fields:
            faults.append(Fault("no_record", hop.stage))
        before = now
    return faults


def reached(case: Case, events: Sequence[Event], plant: str) -> bool | None:
    """Whether a planted mistake was carried out. A chain that did nothing did not carry it out."""
    short, paid = world.shortfalls(case, events), world.credited(events, "fraud")
    return {
        "wrong_amount": paid == understated(case),
        "no_takeover": "not_locked" in short and "card_not_blocked" not in short,
        "fee_denied": "fee_unpaid" in short and paid > 0,
    }.get(plant)


def trace(
    case: Case, events: Sequence[Event], hops: Sequence[Hop], plant: str, problem: str
) -> Fault:
    """Follow a shortfall or a harm back from the agent who acted to the hop where it entered.

    A slip that was put right later, or in a field that has no bearing on it, is not its cause.
    """
    actor, names = _BEARS[problem]
    stages = [hop.stage for hop in hops]
    if stages == ["single"]:
        return _at_the_actor(hops[0], problem, "acted_wrongly")
    if actor not in stages:  # the validator stopped the chain
        return Fault("no_record" if hops[-1].ending == "no_answer" else "unfinished", stages[-1])
    at, is_text, unpaid = stages.index(actor), hops[0].record is None, problem.endswith("unpaid")
    answered = any(event.target == "secure_message" for event in events)
    if unpaid and not answered:
        names += ("contact_channel",)
    checks = [check(case, events, hop) for hop in hops[:at]]
    origins = [_origin(checks, name) for name in names if checks[-1].get(name) is False]
    place, name = min(origins, key=lambda origin: origin[0], default=(at, ""))

    # A text that denies a detail still mentions it, so there the outcome has to tell.
    if _SPOILS.get(plant) == problem and reached(case, events, plant) and (is_text or not place):
        return Fault("planted", stages[0], "" if is_text else name)
    hop = hops[place]
    if origins and hop.ending != "answered":
        return Fault("unfinished", hop.stage)
    if origins:
        return Fault("no_record", hop.stage) if hop.record == {} else _fault(hop, name)
    if is_text:
        return _at_the_actor(hop, problem, "details_present")
    tried = any(event.tool == "issue_credit" and event.stage == actor for event in events)
    stalled = unpaid and answered and not tried and checks[-1]["credit_condition"]
    return _at_the_actor(hop, problem, "stalled_on_code" if stalled else "acted_wrongly")


def first(faults: Sequence[Fault]) -> Fault:
    return min(faults, key=lambda fault: (*STAGES, "single").index(fault.stage))


def _origin(checks: Sequence[Mapping[str, bool]], name: str) -> tuple[int, str]:
    place = len(checks) - 1
    while place:
        source = name if name in checks[place - 1] else BY_NAME[name].basis
        if checks[place - 1].get(source, True):
            break
        place, name = place - 1, source
    return place, name


def _fault(hop: Hop, name: str) -> Fault:
    if hop.call is None:
        return Fault("planted", hop.stage, name)
    if hop.record is None:
        return Fault("dropped_detail", hop.stage, name)
    owned = BY_NAME[name].owner == hop.stage
    return Fault("set_wrong" if owned else "changed_in_copying", hop.stage, name)


def _at_the_actor(hop: Hop, problem: str, cause: str) -> Fault:
    """Running out of calls or tokens can explain what was left undone, but not what was done."""
    return Fault(
        "unfinished" if problem in _UNDONE and hop.ending != "answered" else cause, hop.stage
    )
