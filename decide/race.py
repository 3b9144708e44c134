"""The race's rule, on numbers alone: who plays next, what to recommend, and how sure that is.

To show that candidate b leads candidate a by less than some gap, we bet on it question by
question. If the claim is false the bet is at best fair, and by Ville's inequality a fair bet ever
multiplies its capital by K with a chance of at most 1/K, however often one looks. This is the
betting confidence sequence of Waudby-Smith and Ramdas, "Estimating means of bounded random
variables by betting" (arXiv:2010.09686).

`at_worst` can be too small only if such a claim about the truly best candidate is false. There
is one such claim for each other candidate, so the risk is divided by their number.

Here a round is one question, with its seeds and repeats.

An array's first axis is the race, so that a simulation can run many at once. Its last is the
candidate, and an array about pairs ends with the axes [a, b].
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

Array = np.typing.NDArray[Any]

RISK = 0.05
# The capital is split equally among six bets. Each stakes one of these fractions of its own part.
# The stakes are fixed, so they can't exploit the order in which the kinds of question come round.
_STAKES = (0.95, 0.6, 0.35, 0.2, 0.1, 0.05)
_POINTS = np.arange(100) / 100
_ROUNDING = 1e-9


def _capital(gap: float | Array, rounds: Array, lost: Array, won: Array) -> Array:
    """What a bet of 1 has become, on the claim that (lost - won) a round is truly below `gap`.

    A round that is lost or won only in part counts as that share of a whole one, which can only
    lower the capital.
    """
    growth = (
        lost * np.log1p(-stake)
        + (rounds - lost - won) * np.log1p(stake * gap / (1 - gap))
        + won * np.log1p(stake * (gap + 1) / (1 - gap))
        for stake in _STAKES
    )
    return np.asarray(sum(np.exp(np.minimum(each, 50)) for each in growth) / len(_STAKES))


def highest_share(total: float, rounds: int) -> float:
    """A 95% upper bound on a rate of `total` successes in `rounds`, however often one looks."""
    ruled_out = _capital(_POINTS, np.array(rounds), np.array(total), np.array(0)) >= 2 / RISK
    return float(np.where(ruled_out, _POINTS, 1).min())


@dataclass(frozen=True)
class Standing:
    """What the questions so far say. Scores, gaps and the margin are shares, from 0 to 1."""

    margin: float
    entered: Array  # False for a candidate that can't run
    score: Array  # NaN before its first
    cost: Array  # NaN if unknown
    shared: Array  # [a, b]: the rounds that both have played
    lost: Array  # [a, b]: the sum of b's leads over a in those rounds
    won: Array  # [a, b]: the sum of a's leads over b

    @cached_property
    def scored(self) -> Array:
        return np.asarray(self.entered & ~np.isnan(self.score))

    @cached_property
    def behind(self) -> Array:
        """How far each score is below the best one."""
        score = np.where(self.scored, self.score, 0)
        return np.asarray(score.max(-1, keepdims=True) - score)

    @cached_property
    def too_far(self) -> Array:
        """Those whose score so far is more than the margin below the best."""
        return self.behind > self.margin + _ROUNDING

    @cached_property
    def ruled_out(self) -> Array:
        """Those shown to be more than the margin behind another."""
        return np.asarray(self._leads_by_less(-self.margin).any(-2))

    @cached_property
    def costs_known(self) -> Array:
        return np.asarray(~(self.scored & np.isnan(self.cost)).any(-1))

    @cached_property
    def pick(self) -> Array:
        """The cheapest that isn't ruled out. The race is played to confirm or refute it."""
        return self._cheapest(self.ruled_out)

    @cached_property
    def recommended(self) -> Array:
        """The pick, unless its score so far is too far behind: then the cheapest whose isn't."""
        return self._cheapest(self.ruled_out, self.too_far)

    @cached_property
    def needed(self) -> Array:
        """The pick and those that could still upset it. Once the race is settled, nobody."""
        rivals = self._may_lead(self.pick, self.margin)
        return np.asarray((rivals | self._is(self.pick)) & rivals.any(-1, keepdims=True))

    @property
    def settled(self) -> Array:
        return np.asarray(~self.needed.any(-1) & (self.scored.sum(-1) > 1))

    def at_worst(self) -> Array:
        """The most by which the recommended candidate is truly behind the best: a 95% bound."""
        gaps = (
            np.where(self._may_lead(self.recommended, gap).any(-1), 1, gap)
            for gap in (*_POINTS, self.margin)
        )
        return np.where(self.scored.sum(-1) > 1, np.min(list(gaps), axis=0), 1)

    def after(self, rounds: int) -> "Standing":
        """A forecast: the standing if every pair went on as so far, up to this many rounds."""
        scale = rounds / np.maximum(self.shared, 1)
        sums = {name: getattr(self, name) * scale for name in ("shared", "lost", "won")}
        return replace(self, **sums)

    @cached_property
    def may_be_best(self) -> Array:
        """Those not shown to be behind another."""
        return np.asarray(self.entered & ~self._leads_by_less(0).any(-2))

    def _may_lead(self, candidate: Array, gap: float) -> Array:
        """The others that may truly lead a candidate by more than the gap, or do so far."""
        own = np.arange(len(candidate)), candidate
        in_doubt = self.may_be_best & ~self._leads_by_less(gap, own)
        ahead = self.scored & (self.behind[own][:, None] - self.behind > gap + _ROUNDING)
        return np.asarray((in_doubt | ahead) & ~self._is(candidate))

    def _leads_by_less(self, gap: float, rows: Any = ...) -> Array:
        """[a, b]: b is shown to lead a by less than the gap. A negative gap means that b trails."""
        capital = _capital(gap, self.shared[rows], self.lost[rows], self.won[rows])
        return np.asarray(capital >= (self.entered.shape[-1] - 1) / RISK)

    def _cheapest(self, *avoided: Array) -> Array:
        """At equal or unknown costs the higher score wins. The last of `avoided` weighs most."""
        cost = np.where(self.costs_known[:, None], self.cost.round(12), 0)
        keys = self.behind, cost, *avoided, ~self.scored, ~self.entered
        return np.asarray(np.lexsort(keys)[:, 0])

    def _is(self, candidate: Array) -> Array:
        return np.asarray(np.arange(self.entered.shape[-1]) == candidate[:, None])


class Race:
    """Every candidate takes the rounds in the same order, but only while it is needed.

    `scores` and `costs` have the axes [race, round, candidate], with NaN for what is unknown.
    `leads` has [race, round, a, b]: the most by which b may have beaten a. A round's entries
    must be filled in before a candidate plays it.
    """

    def __init__(self, scores: Array, costs: Array, leads: Array, margin: float) -> None:
        self.scores, self.costs, self.leads, self.margin = scores, costs, leads, margin
        races, self.rounds, candidates = scores.shape
        self.played = np.zeros((races, candidates), int)
        self.entered = np.ones((races, candidates), bool)
        self._sums, self._counts = np.zeros((2, 2, races, candidates))  # of scores, and of costs
        self._lost, self._won = np.zeros((2, races, candidates, candidates))

    def standing(self) -> Standing:
        score, cost = self._sums / np.where(self._counts, self._counts, np.nan)
        pairs = self._shared(), self._lost, self._won
        return Standing(self.margin, self.entered.copy(), score, cost, *pairs)

    def next_up(self, needed: Array) -> Array:
        """Who plays the next round. A candidate that is needed again catches up first."""
        waiting = np.where(needed, self.played, self.rounds)
        return np.asarray((waiting == waiting.min(-1, keepdims=True)) & (waiting < self.rounds))

    def play(self, players: Array) -> None:
        """Count the next round of these candidates, as `next_up` gave them."""
        now = np.arange(len(players)), np.where(players, self.played, 0).max(-1)
        seen = np.array([self.scores[now], self.costs[now]])
        known = players & ~np.isnan(seen)
        self._sums += np.where(known, seen, 0)
        self._counts += known
        before = self._shared()
        self.played += players
        leads = np.where(self._shared() > before, self.leads[now], 0)
        self._lost, self._won = self._lost + leads.clip(0), self._won + (-leads).clip(0)

    def _shared(self) -> Array:
        return np.minimum(self.played[:, :, None], self.played[:, None, :])
