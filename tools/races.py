"""Simulate races with the product's own rule, and print the table of docs/decide.md.

python -m tools.races
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from decide.race import Race
from decide.scheduler import in_order
from kestrel_bench.core.text import table
from kestrel_bench.reports.published import EPISODES, FIGURES

_KINDS = 4


@dataclass(frozen=True)
class Case:
    """Candidates that are right or wrong independently, which is the hard case for pairing."""

    rates: Sequence[float]
    costs: Sequence[float] = (1.0, 1.2, 1.5, 2.0, 3.0)  # each episode's varies by 30%
    questions: int = 400
    margin: float = 0.1
    in_one_kind: bool = False  # the whole of each gap lies in a quarter of the questions
    loops: float = 0.0  # the share of episodes that cost twenty times as much


@dataclass(frozen=True)
class Outcome:
    """Shares of the races, but for the last."""

    exceeded: float  # the true gap is more than `at_worst` at the end
    exceeded_earlier: float  # the same, at a random earlier look
    settled: float
    within_margin: float  # the recommendation truly is
    cheapest: float  # the cheapest candidate is recommended
    median_episodes: float


_ARTICLE = [f.correct / EPISODES for f in FIGURES.values()], [f.tokens for f in FIGURES.values()]
CASES = {
    "The article's rates and tokens": Case(*_ARTICLE),
    "The same, on 50 questions": Case(*_ARTICLE, questions=50),
    "The same, on 400 with rare dear loops": Case(*_ARTICLE, loops=0.02),
    "Ties at 90%": Case([0.9] * 5),
    "Ties at 60%": Case([0.6] * 5),
    "Cheapest 9.9 points behind": Case([0.801] + [0.9] * 4),
    "Cheapest 10.1 behind": Case([0.799] + [0.9] * 4),
    "All but the dearest 10.1 behind": Case([0.799] * 4 + [0.9]),
    "The same, in one kind of question": Case([0.799] * 4 + [0.9], in_one_kind=True),
    "Two candidates, 10.1 apart": Case([0.799, 0.9], [1, 2]),
    "20 behind at a twentieth of the cost, margin 30": Case(
        [0.7] + [0.9] * 4, [1, 20, 24, 30, 40], margin=0.3
    ),
}


def simulate(case: Case, races: int = 1000) -> Outcome:
    """Play seeded races of one case to their ends."""
    rng, gaps = np.random.default_rng(42), max(case.rates) - np.array(case.rates)
    shape, blank = (races, case.questions, len(gaps)), {"problem": "", "cluster": ""}
    tasks = [{**blank, "words": str(n), "kind": str(n % _KINDS)} for n in range(case.questions)]
    hard = np.array([[task["kind"] == "0"] for [task] in in_order(tasks, 42)])
    chances = max(case.rates) - gaps * (_KINDS * hard if case.in_one_kind else 1)
    scores = (rng.random(shape) < chances).astype(np.int8)
    costs = rng.lognormal(0, 0.3, shape) * np.where(rng.random(shape) < case.loops, 20, 1)
    leads = scores[..., None, :] - scores[..., :, None]
    race, steps = Race(scores, costs * case.costs, leads, case.margin), []
    while (players := race.next_up(race.standing().needed)).any():
        race.play(players)
        steps.append(players)

    # Each race is played again up to a random one of its own steps.
    look = rng.integers(1, np.any(steps, axis=-1).sum(0) + 1)
    earlier = Race(scores, race.costs, leads, case.margin)
    for number, players in enumerate(steps):
        earlier.play(players & (number < look)[:, None])
    end, before = race.standing(), earlier.standing()
    return Outcome(
        exceeded=np.mean(gaps[end.recommended] > end.at_worst() + 1e-9),
        exceeded_earlier=np.mean(gaps[before.recommended] > before.at_worst() + 1e-9),
        settled=float(np.mean(end.settled)),
        within_margin=np.mean(gaps[end.recommended] <= case.margin),
        cheapest=np.mean(end.recommended == np.argmin(case.costs)),
        median_episodes=float(np.median(race.played.sum(-1))),
    )


if __name__ == "__main__":
    rows = []
    for name, case in CASES.items():
        *shares, episodes = vars(simulate(case)).values()
        rows.append([name, *(f"{share:.1%}" for share in shares), f"{episodes:,.0f}"])
    headers = ["Truth", "Beyond at_worst", "At an earlier look", "Settled", "Within the margin"]
    print(table(rows, [*headers, "Cheapest chosen", "Median episodes"]))
