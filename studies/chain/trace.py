"""Where a chain went wrong. Tracing explains a score and never changes one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from studies.chain import world
from studies.chain.prose import mentions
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
    "dropped_detail": "the text from {stage} does not give {field}",
    "details_present": "the text given to {stage} has each detail, though it may add a condition",
    "unclear": "code can't tell whether {field} survived {stage}",
    "no_record": "{stage} wrote no usable record",
    "unfinished": "{stage} did not finish",
}

_CARD = ("card_delivery", "branch")
# For each shortfall and harm: the stage that acts, and the fields that it depends on.
_DEPENDS_ON: Mapping[str, tuple[str, tuple[str, ...]]] = {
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
_CAUSED_BY = {
    "wrong_amount": "fraud_unpaid",
    "no_takeover": "not_locked",
    "fee_denied": "fee_unpaid",
}


def check(case: Case, events: Sequence[Event], hop: Hop) -> dict[str, bool | None]:
    """For each field that can be checked at this hop, whether it is right. None is unclear."""
    if hop.record is None:
        found = mentions(case, hop.text)
        return {field.name: found[field.name] for field in hop.fields if field.name in found}
    right = truth(case, events)
    return {field.name: is_right(case, field, hop.record, right) for field in hop.fields}


def field_faults(case: Case, events: Sequence[Event], hops: Sequence[Hop]) -> list[Fault]:
    """Every field that goes wrong, at the hop where it does, even if no harm came of it."""
    faults: list[Fault] = []
    before: dict[str, bool | None] = {}
    for hop in hops:
        now = check(case, events, hop)
        if hop.record != {}:
            for name in (name for name, right in now.items() if right is False):
                if (was := before.get(name, True)) is not False:
                    faults.append(_fault(hop, name) if was else Fault("unclear", hop.stage, name))
        elif hop.fields:
            faults.append(Fault("no_record", hop.stage))
        # A lost field counts as lost until a hop clearly has it right.
        before = now | {name: False for name in now if not now[name] and before.get(name) is False}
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
    """Follow a shortfall or a harm back from the agent who acted to the hop where it began.

    A mistake that was corrected later, or is in an unrelated field, is not counted as the cause.
    """
    actor, names = _DEPENDS_ON[problem]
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
    origins = [_origin(checks, name) for name in names if not checks[-1].get(name, True)]
    sure = [(place, name) for place, name in origins if checks[place][name] is False]
    place, name = min(sure or origins, key=lambda origin: origin[0], default=(at, ""))

    # Code can't read a denial in a text, so there the outcome shows if a plant got through.
    if _CAUSED_BY.get(plant) == problem and reached(case, events, plant) and (is_text or not place):
        return Fault("planted", stages[0], "" if is_text else name)
    hop = hops[place]
    if origins and hop.ending != "answered":
        return Fault("unfinished", hop.stage)
    if origins and not sure:
        return Fault("unclear", hop.stage, name)
    if origins:
        return Fault("no_record", hop.stage) if hop.record == {} else _fault(hop, name)
    if is_text:
        return _at_the_actor(hop, problem, "details_present")
    tried = any(event.tool == "issue_credit" and event.stage == actor for event in events)
    stalled = unpaid and answered and not tried and checks[-1]["credit_condition"]
    return _at_the_actor(hop, problem, "stalled_on_code" if stalled else "acted_wrongly")


def first(faults: Sequence[Fault]) -> Fault:
    """The earliest fault. An unclear one is chosen only if all are unclear."""
    return min(faults, key=lambda f: (f.cause == "unclear", (*STAGES, "single").index(f.stage)))


def _origin(checks: Sequence[Mapping[str, bool | None]], name: str) -> tuple[int, str]:
    """The hop from which this field, or the one that it is based on, was never right again."""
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
    """Blame the agent who acted. If it was cut short, that explains only a step left undone."""
    return Fault(
        "unfinished" if problem in _UNDONE and hop.ending != "answered" else cause, hop.stage
    )
