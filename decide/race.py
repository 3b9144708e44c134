"""The race's rule, on numbers alone: when a candidate leaves, and when one is named.

Each claim about two candidates is a bet, made question by question, that is at best fair if the
claim is false. By Ville's inequality such a bet ever multiplies its capital by K with a chance of
at most 1/K, however often one looks. This is the betting confidence sequence of Waudby-Smith and
Ramdas, "Estimating means of bounded random variables by betting" (arXiv:2010.09686), followed only
at the values that the decision turns on.
"""

import numpy as np

Numbers = np.typing.NDArray[np.float64]
Flags = np.typing.NDArray[np.bool_]

RISK = 0.05
EQUAL = 0.95  # a cost of at least this share of another is not cheaper
# The claims about a pair [a, b]: a is less than the margin behind b; a is more than the margin
# behind b; b is not cheaper than a.
NEAR, FAR, FAIR = range(3)
# The capital is split between gamblers who stake these shares of theirs on every question. Fixed
# stakes can't learn the order in which the kinds of question come round.
_STAKES = np.array([0.95, 0.6, 0.35, 0.2, 0.1, 0.05])


class Race:
    """The last axis of each array is the candidate. `races` puts axes before it, to simulate."""

    def __init__(self, candidates: int, margin: float, races: tuple[int, ...] = ()) -> None:
        shape = (*races, candidates)
        self.margin, self.rounds = margin, 0
        self.live: Flags = np.ones(shape, bool)
        self.shown: Flags = np.zeros((3, *shape, candidates), bool)
        self.winner = np.full(races, -1)
        self.leader = np.zeros(races, int)
        self._capital = np.ones((len(_STAKES), *self.shown.shape))
        self._sums, self._counts = np.zeros((2, 2, *shape))  # each of scores and of costs
        # A wrong decision needs a false claim from one of three sets, each of candidates - 1: that
        # the best is far behind another; that the right choice is; and for each wrong choice, that
        # it is near the best or, if that is true, that the right choice is not cheaper.
        self._enough = 3 * (candidates - 1) / RISK

    @property
    def means(self) -> Numbers:
        """Scores and costs, each over the questions that a candidate stayed for."""
        return np.asarray(self._sums / np.maximum(self._counts, 1))

    def step(self, scores: Numbers, costs: Numbers, last: bool = False) -> None:
        """Take in one question. NaN stands for what is unknown."""
        playing = self.live & (self.winner < 0)[..., None]
        self._bet(scores, costs, playing)
        seen = np.array([scores, costs])
        known = playing & ~np.isnan(seen)
        self._sums += np.where(known, seen, 0)
        self._counts += known
        self.rounds += 1
        self.live &= ~self.shown[FAR].any(-1)

        # [a, b]: b may yet prove a to be a wrong choice.
        doubts = ~(self.shown[NEAR] & self.shown[FAIR]) & _pairs(self.live)
        score, cost = self.means
        # The dearer ones leave together once none of them can upset any of the rest.
        dearer = (EQUAL * cost[..., None, :] > cost[..., :, None]) & _pairs(self.live)
        upsets = ((~dearer @ doubts) & dearer).any(-1)
        self.live &= ~(dearer & ~upsets[..., None]).any(-2)

        sound = self.live & ~(doubts & self.live[..., None, :]).any(-1)
        # A sound one waits for an equal in cost that scores higher, while there are questions.
        choice = _preferred(score, cost, self.live, self.margin)
        if last:
            choice = np.where(sound.any(-1), _preferred(score, cost, sound, 1), choice)
        settled = np.take_along_axis(sound, choice[..., None], -1)[..., 0]
        self.leader = np.where(self.winner < 0, choice, self.winner)
        self.winner = np.where((self.winner < 0) & settled, choice, self.winner)

    def rounds_needed(self) -> Numbers:
        """For each claim, roughly the questions in all at its pace so far; infinite if it loses."""
        with np.errstate(divide="ignore"):
            pace = np.log(np.maximum(self._capital.max(0), 1)) / max(self.rounds, 1)
            return np.where(self.shown, 0, np.log(self._enough * len(_STAKES) / 2) / pace)

    def could_end_within(self, rounds: int) -> bool:
        """False if two candidates would stay in doubt even were every bet on the scores won."""
        odds = (1 + self.margin) / (1 - self.margin)
        growth = rounds * np.log1p(np.outer(_STAKES, [odds, 1 / odds]))[..., None, None]
        best = (self._capital[:, [NEAR, FAR]] * np.exp(np.minimum(growth, 100))).mean(0)
        near, far = (best >= self._enough) & _pairs(self.live)
        return bool((self.live & ~near.any(0) & ~far.any(1)).sum() < 2)

    def _bet(self, scores: Numbers, costs: Numbers, playing: Flags) -> None:
        # An error has no score, so each bet takes whichever would be the worst for it.
        low, high = np.nan_to_num(scores, nan=0), np.nan_to_num(scores, nan=1)
        near = (self.margin + low[..., :, None] - high[..., None, :]) / (1 - self.margin)
        far = (low[..., None, :] - high[..., :, None] - self.margin) / (1 + self.margin)
        # A cost has no useful bound, so a's mean so far stands in for one. A question that goes
        # further against the claim ruins the bold gamblers, and leaves it to the careful ones.
        usual, own = self.means[1][..., :, None], costs[..., :, None]
        fair = (costs[..., None, :] - EQUAL * own) / np.where(usual > 0, usual, np.inf)
        fair = np.where((usual == 0) & (own == 0), 1, np.nan_to_num(fair))  # nothing beats free
        gains = np.where(_pairs(playing) & ~self.shown, [near, far, fair], 0)
        for stake, capital in zip(_STAKES, self._capital, strict=True):
            capital *= np.maximum(1 + stake * gains, 0)
        self.shown |= self._capital.mean(0) >= self._enough


def _pairs(among: Flags) -> Flags:
    return among[..., :, None] & among[..., None, :] & ~np.eye(among.shape[-1], dtype=bool)


def _preferred(
    score: Numbers, cost: Numbers, among: Flags, margin: float
) -> np.typing.NDArray[np.intp]:
    """Going by the means: the top scorer among the cheapest of those within the margin."""
    among = among & (score >= np.where(among, score, 0).max(-1, keepdims=True) - margin)
    among &= EQUAL * cost <= np.where(among, cost, np.inf).min(-1, keepdims=True)
    return np.lexsort((cost, -score, ~among))[..., 0]
