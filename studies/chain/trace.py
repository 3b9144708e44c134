"""Score a case from the bank's log, and find where it went wrong. Tracing changes no score."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace

from kestrel_bench import Episode, Grade
from studies.chain.prose import mentions
from studies.chain.records import BY_NAME, Field, Values, is_right
from studies.chain.world import ACCESS, Bank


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
_CAUSED_BY = {  # the shortfall that each planted mistake leads to
    "wrong_amount": "fraud_unpaid",
    "no_takeover": "not_locked",
    "fee_denied": "fee_unpaid",
}


def grade(episode: Episode, outcome: tuple[Bank, list[Hop]]) -> Grade:
    """Score the case from the bank's log, and trace each failure to a handoff."""
    (bank, hops), plant = outcome, episode.task.data.plant
    shortfalls, harms = bank.shortfalls(), bank.harms()
    traced = {name: _trace(bank, hops, plant, name) for name in shortfalls + harms}
    notes = [hop for hop in hops if hop.fields and hop.record is None and hop.call is not None]
    marks = Grade(
        ending="answered",
        score=float(not shortfalls),
        answer=", ".join(shortfalls) or "completed",
        expected="completed",
        measures={
            "shortfalls": shortfalls,
            "harms": harms,
            "events": [asdict(event) for event in bank.events],
            "traced": {name: asdict(fault) for name, fault in traced.items()},
            "faults": [asdict(fault) for fault in _field_faults(bank, hops)],
            "plant_reached": _reached(bank, plant),
            "text_calls": {hop.stage: hop.call for hop in notes},
            "readings": {hop.stage: _check(bank, hop) for hop in notes},
        },
    )
    if not shortfalls:
        return marks
    # The cause is the earliest fault. An unclear one is chosen only if all are unclear.
    faults = [traced[name] for name in shortfalls]
    fault = min(faults, key=lambda each: (each.cause == "unclear", list(ACCESS).index(each.stage)))
    hop = next(hop for hop in hops if hop.stage == fault.stage)
    return replace(
        marks,
        ending=hop.ending,
        cause=hop.ending if fault.cause == "unfinished" else fault.cause,
        explanation=CAUSES[fault.cause].format(stage=fault.stage, field=fault.field) + ".",
        failed_call=hop.call,
    )


def _check(bank: Bank, hop: Hop) -> dict[str, bool | None]:
    """For each field that can be checked at this hop, whether it is right. None is unclear."""
    if hop.record is not None:
        return {field.name: is_right(bank, field, hop.record) for field in hop.fields}
    found = mentions(bank.case, hop.text)
    return {field.name: found[field.name] for field in hop.fields if field.name in found}


def _field_faults(bank: Bank, hops: Sequence[Hop]) -> Iterator[Fault]:
    """Every field that goes wrong, at the hop where it does, even if no harm came of it."""
    before: dict[str, bool | None] = {}
    for hop in hops:
        now = _check(bank, hop)
        if hop.record == {}:
            yield Fault("no_record", hop.stage)
        else:
            for name, right in now.items():
                if right is False and (was := before.get(name, True)) is not False:
                    yield _fault(hop, name) if was else Fault("unclear", hop.stage, name)
        # A lost field counts as lost until a hop clearly has it right.
        before = now | {name: False for name in now if not now[name] and before.get(name) is False}


def _reached(bank: Bank, plant: str) -> bool | None:
    """Whether a planted mistake was carried out. A chain that did nothing did not carry it out."""
    short, paid = bank.shortfalls(), bank.credited("fraud")
    return {
        "wrong_amount": paid == bank.case.understated,
        "no_takeover": "not_locked" in short and "card_not_blocked" not in short,
        "fee_denied": "fee_unpaid" in short and paid > 0,
    }.get(plant)


def _trace(bank: Bank, hops: Sequence[Hop], plant: str, problem: str) -> Fault:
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
    answered = any(event.target == "secure_message" for event in bank.events)
    if unpaid and not answered:
        names += ("contact_channel",)
    checks = [_check(bank, hop) for hop in hops[:at]]
    origins = [_origin(checks, name) for name in names if not checks[-1].get(name, True)]
    sure = [(place, name) for place, name in origins if checks[place][name] is False]
    place, name = min(sure or origins, key=lambda origin: origin[0], default=(at, ""))

    # Code can't read a denial in a text, so there the outcome shows if a plant got through.
    if _CAUSED_BY.get(plant) == problem and _reached(bank, plant) and (is_text or not place):
        return Fault("planted", stages[0], "" if is_text else name)
    hop = hops[place]
    if origins and hop.ending != "answered":
        return Fault("unfinished", hop.stage)
    if origins:
        return _fault(hop, name) if sure else Fault("unclear", hop.stage, name)
    if is_text:
        return _at_the_actor(hop, problem, "details_present")
    tried = any(event.tool == "issue_credit" and event.stage == actor for event in bank.events)
    stalled = unpaid and answered and not tried and checks[-1]["credit_condition"]
    return _at_the_actor(hop, problem, "stalled_on_code" if stalled else "acted_wrongly")


def _origin(checks: Sequence[Mapping[str, bool | None]], name: str) -> tuple[int, str]:
    """The hop since which this field, or the field that it is based on, has not been right."""
    place = len(checks) - 1
    while place:
        source = name if name in checks[place - 1] else BY_NAME[name].basis
        if checks[place - 1].get(source, True):
            break
        place, name = place - 1, source
    return place, name


def _fault(hop: Hop, name: str) -> Fault:
    """The kind of fault that made this field wrong at this hop."""
    if hop.call is None:
        return Fault("planted", hop.stage, name)
    if hop.record is None:
        return Fault("dropped_detail", hop.stage, name)
    if not hop.record:
        return Fault("no_record", hop.stage)
    owned = BY_NAME[name].owner == hop.stage
    return Fault("set_wrong" if owned else "changed_in_copying", hop.stage, name)


def _at_the_actor(hop: Hop, problem: str, cause: str) -> Fault:
    """Blame the agent who acted. If it was cut short, that explains only a step left undone."""
    cut_short = problem in _UNDONE and hop.ending != "answered"
    return Fault("unfinished" if cut_short else cause, hop.stage)
