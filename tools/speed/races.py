"""How often `studies.decide` ends wrongly, and how soon it ends, in seeded simulated races."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from decide.race import EQUAL, Race
from decide.scheduler import in_order
from kestrel_bench.reports.published import EPISODES, FIGURES

RACES, QUESTIONS, MARGIN = 1_000, 400, 0.1
_KINDS = 4


@dataclass(frozen=True)
class Field:
    """Candidates that are right or wrong independently, which is the hard case for pairing."""

    rates: Sequence[float]
    costs: Sequence[float] = (1.0, 1.2, 1.5, 2.0, 3.0)
    in_one_kind: bool = False  # the whole of each gap lies in a quarter of the questions
    spread: float = 0.3  # of the logarithm of an episode's cost
    loops: float = 0.0  # the share of the first candidate's episodes that cost six times as much


_ARTICLE = [f.correct / EPISODES for f in FIGURES.values()], [f.tokens for f in FIGURES.values()]
FIELDS = {
    "ties at 90%": Field([0.9] * 5),
    "ties at 60%": Field([0.6] * 5),
    "the cheapest 10.1 points behind": Field([0.799, 0.9, 0.9, 0.9, 0.9]),
    "the cheapest 9.9 points behind": Field([0.801, 0.9, 0.9, 0.9, 0.9]),
    "all but the dearest 10.1 points behind": Field([0.799] * 4 + [0.9]),
    "gaps of 10.1 and 20 points in one kind": Field(
        [0.749, 0.849, 0.95, 0.95, 0.95], in_one_kind=True
    ),
    "gaps of 20 points in one kind": Field([0.75, 0.75, 0.95, 0.95, 0.95], in_one_kind=True),
    "ties, one 5.1% cheaper": Field([0.95] * 5, [0.949, 1, 1, 1, 1]),
    "ties, one 7% dearer by rare loops": Field(
        [0.95] * 5, [1.07, 1, 2, 2, 2], spread=0, loops=0.02
    ),
    "the article's rates and mean tokens": Field(*_ARTICLE, spread=0),
    "the article's, with tokens that vary by 30%": Field(*_ARTICLE),
}


def simulate(field: Field, races: int = RACES) -> tuple[float, float, float]:
    """The shares of races that end wrongly and that settle, and the median one's episodes."""
    rates, costs, rng = np.array(field.rates), np.array(field.costs), np.random.default_rng(42)
    race, shape = Race(len(rates), MARGIN, (races,)), (races, len(rates))
    blank = {"problem": "", "cluster": ""}
    tasks = [{**blank, "words": str(n), "kind": str(n % _KINDS)} for n in range(QUESTIONS)]
    loops = field.loops * (np.arange(len(rates)) == 0)
    episodes = np.zeros(races)
    for number, [task] in enumerate(in_order(tasks, 42), 1):
        share = _KINDS * (task["kind"] == "0") if field.in_one_kind else 1
        scores = rng.random(shape) < rates.max() - share * (rates.max() - rates)
        luck = rng.lognormal(-(field.spread**2) / 2, field.spread, shape)
        luck *= (1 + 5 * (rng.random(shape) < loops)) / (1 + 5 * loops)
        if (race.winner >= 0).all():
            break
        episodes += race.live.sum(-1) * (race.winner < 0)
        race.step(scores.astype(float), costs * luck, last=number == QUESTIONS)
    behind, settled = rates.max() - rates, race.winner >= 0
    wrong = (behind > MARGIN) | (costs[behind < MARGIN].min() < EQUAL * costs)
    median = np.median(episodes)
    return float((settled & wrong[race.winner]).mean()), float(settled.mean()), float(median)


def measure() -> Iterator[tuple[str, str]]:
    for name, field in FIELDS.items():
        wrong, settled, episodes = simulate(field)
        yield (
            f"{RACES:,} races on {QUESTIONS} questions: {name}",
            f"{wrong:.1%} wrong, {settled:.1%} settled, median {episodes:,.0f} episodes",
        )
