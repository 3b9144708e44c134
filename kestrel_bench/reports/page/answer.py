"""The first screen: which pattern, how sure that is, and at what cost, with no statistics."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from kestrel_bench.core.prices import dollars
from kestrel_bench.core.text import count, listed
from kestrel_bench.reports.cost import mean
from kestrel_bench.reports.entries import CODING, Entry, grouped
from kestrel_bench.reports.page.terms import PATTERNS
from kestrel_bench.reports.rows import Comparison
from kestrel_bench.reports.summary import Summary
from kestrel_bench.reports.verdict import scored, smoke_conditions, standing

_Field = Mapping[str, Sequence[Entry]]
_MOST = 3  # answers, for a run of many conditions


class Tile(NamedTuple):
    question: str
    answer: str
    reason: str


def answers_of(summary: Summary) -> Iterator[tuple[str, list[Tile]]]:
    """A title and three tiles for each round in which the verdict names a pattern."""
    smoke = smoke_conditions(summary.entries)
    judged = (e for e in summary.entries if e.condition not in smoke and e.round != CODING)
    groups = grouped(judged, lambda entry: (entry.condition, entry.round))
    # Some of many would pass for the whole, and a race has a decision in place of these tests.
    if len(groups) > _MOST or "plan" in summary.run:
        return
    for (condition, round_), group in groups.items():
        field, leaders = standing(group)
        if leaders:
            pairs = [
                c for c in summary.comparisons if (c.condition, c.round) == (condition, round_)
            ]
            tiles = [_which(field, leaders), _sure(field, leaders, pairs), _cost(field, leaders[0])]
            yield f"{round_} {condition}" if condition or len(groups) > 1 else "", tiles


def _which(field: _Field, leaders: Sequence[str]) -> Tile:
    own = field[leaders[0]]
    if len(leaders) > 1:
        return Tile("Which pattern?", listed(leaders, "or", 3), f"Each {scored(own)}.")
    what = PATTERNS.get(leaders[0], "") if own[0].round == "questions" else ""
    rank = f"the best of {len(field)} here" if len(field) > 1 else "and is the only one that ran"
    return Tile("Which pattern?", leaders[0], f"{what} It {scored(own)}, {rank}.")


def _sure(field: _Field, leaders: Sequence[str], pairs: Sequence[Comparison]) -> Tile:
    wins = {(c.a, c.b) if c.difference > 0 else (c.b, c.a) for c in pairs if c.established}
    others = [name for name in field if name not in leaders]
    if not others:
        return Tile("How sure?", "Not known", "No other pattern did worse or cost more.")
    beaten = [name for name in others if all((leader, name) in wins for leader in leaders)]
    close = [name for name in others if name not in beaten]
    reasons = []
    if beaten:
        reasons.append(f"Its lead over {listed(beaten, most=5)} is too large to put down to luck.")
    if close:
        tasks = count(len({entry.task for entry in field[leaders[0]]}), "task")
        reasons.append(
            f"These {tasks} don't show that it is better than {listed(close, 'or', 5)}: "
            "on others, the order could change."
        )
    level = "Not sure" if not beaten else "Partly sure" if close else "Sure"
    return Tile("How sure?", level, " ".join(reasons))


def _cost(field: _Field, leader: str) -> Tile:
    own = field[leader]
    means = {name: mean(entry.tokens for entry in entries) for name, entries in field.items()}
    known = {name: tokens for name, tokens in means.items() if tokens}
    seconds = f"A task took {mean(entry.seconds for entry in own):,.1f} seconds."
    if leader not in known:
        return Tile("At what cost?", "Unknown", f"The server counted no tokens. {seconds}")
    answer, reasons = f"{known[leader]:,.0f} tokens a task", []
    if (money := mean(entry.money for entry in own)) is not None:
        answer, reasons = f"{dollars(1000 * money)} per 1,000 tasks", [f"It uses {answer}."]
    if (fewest := min(known, key=known.__getitem__)) != leader:
        reasons.append(f"The fewest was {known[fewest]:,.0f}, by {fewest}.")
    elif len(known) > 1:
        reasons.append("No other pattern used fewer.")
    reasons += ["A token is a word or part of one that the model reads or writes.", seconds]
    return Tile("At what cost?", answer, " ".join(reasons))
