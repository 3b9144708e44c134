"""How a case of the chain study is marked."""

from dataclasses import asdict, replace

from kestrel_bench import Episode, Grade
from studies.chain import world
from studies.chain.trace import CAUSES, Hop, check, field_faults, first, reached, trace
from studies.chain.world import Bank


def grade(episode: Episode, outcome: tuple[Bank, list[Hop]]) -> Grade:
    """Score the case from the bank's log, and trace each failure to a handoff."""
    (bank, hops), plant = outcome, episode.task.data.plant
    case, events = bank.case, bank.events
    shortfalls, harms = world.shortfalls(case, events), world.harms(case, events)
    traced = {name: trace(case, events, hops, plant, name) for name in shortfalls + harms}
    texts = [hop for hop in hops if hop.fields and hop.record is None and hop.call is not None]
    marks = Grade(
        ending="answered",
        score=float(not shortfalls),
        answer=", ".join(shortfalls) or "completed",
        expected="completed",
        measures={
            "shortfalls": shortfalls,
            "harms": harms,
            "events": [asdict(event) for event in events],
            "traced": {name: asdict(fault) for name, fault in traced.items()},
            "faults": [asdict(fault) for fault in field_faults(case, events, hops)],
            "plant_reached": reached(case, events, plant),
            "text_calls": {hop.stage: hop.call for hop in texts},
            "readings": {hop.stage: check(case, events, hop) for hop in texts},
        },
    )
    if not shortfalls:
        return marks
    fault = first([traced[name] for name in shortfalls])
    hop = next(hop for hop in hops if hop.stage == fault.stage)
    sentence = CAUSES[fault.cause].format(stage=fault.stage, field=fault.field)
    return replace(
        marks,
        ending=hop.ending,
        cause=hop.ending if fault.cause == "unfinished" else fault.cause,
        explanation=f"{sentence}.",
        failed_call=hop.call,
    )
