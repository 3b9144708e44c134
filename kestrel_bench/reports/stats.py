"""Confidence intervals and significance tests. docs/results.md describes the method.

A sample is a list of clusters, and a cluster is a list with one value for each of its tasks. Tasks
in one cluster, such as questions from one template, are not treated as independent.
"""

import math
from collections import Counter
from collections.abc import Sequence
from statistics import NormalDist, fmean

Clusters = Sequence[Sequence[float]]
Interval = tuple[float, float]

ALPHA = 0.05
_POWER = 0.8
_Z = NormalDist().inv_cdf(1 - ALPHA / 2)
_GRID = 720_720_000  # a mean over up to 16 seeds is a whole number of these parts
_MOST_SUMS = 500_000
_NORMAL = 5_000  # from this many tasks, Connor's approximation is as good as exact


def wilson(share: float, n: float) -> Interval:
    """The 95% Wilson interval. Unlike scipy's, it takes counts that aren't whole."""
    centre = share + _Z**2 / (2 * n)
    half = _Z * math.sqrt(share * (1 - share) / n + (_Z / (2 * n)) ** 2)
    low, high = ((centre + side) / (1 + _Z**2 / n) for side in (-half, half))
    return (0.0 if share == 0 else low, 1.0 if share == 1 else high)


def interval(shares: Clusters) -> Interval:
    """The 95% Wilson interval for the mean, with clustered tasks counting as fewer tasks."""
    tasks, (mean, variance) = sum(map(len, shares)), _mean_and_variance(shares)
    fewest = tasks**2 / sum(len(cluster) ** 2 for cluster in shares)  # if a cluster's tasks agreed
    if len(shares) in (1, tasks) or mean in (0, 1):
        return wilson(mean, fewest)
    from scipy.special import stdtrit  # Student's t; scipy.stats takes a second longer to import

    # Korn and Graubard: a variance that was estimated from few clusters counts for less.
    freedom = len(shares) - 1
    effective = mean * (1 - mean) / variance * freedom / len(shares) if variance else tasks
    effective = min(effective, tasks) * (_Z / float(stdtrit(freedom, 1 - ALPHA / 2))) ** 2
    return wilson(mean, max(effective, fewest))


def difference_interval(differences: Clusters) -> Interval:
    """Bonett and Price's 95% interval for a paired difference, by cluster.

    One made-up win and one loss keep it from shrinking to a point when all tasks agree.
    """
    size = round(fmean(map(len, differences)))
    mean, variance = _mean_and_variance([*differences, [1.0] * size, [-1.0] * size])
    half = _Z * math.sqrt(variance)
    return max(mean - half, -1.0), min(mean + half, 1.0)


def mcnemar(only_a: int, only_b: int) -> float:
    """McNemar's exact two-sided p-value, from how many tasks each side alone got right."""
    from scipy.special import betainc

    fewer, more = sorted((only_a, only_b))
    return 1.0 if fewer == more else min(1.0, 2 * float(betainc(more, fewer + 1, 0.5)))


def paired(differences: Clusters) -> float:
    """The two-sided permutation test that swaps the sides of whole clusters.

    Where every cluster that differs does so by the same amount, that is McNemar's test.
    """
    sums = [total for cluster in differences if (total := round(math.fsum(cluster) * _GRID))]
    sizes = Counter(map(abs, sums))
    if len(sizes) <= 1:
        return mcnemar(sum(total > 0 for total in sums), sum(total < 0 for total in sums))
    import numpy as np
    from scipy.stats import binom, norm

    # Equal differences add up to a binomial, so the swaps can be counted without listing them.
    totals = np.zeros(1)
    chances: np.typing.NDArray[np.number] = np.ones(1)  # bincount's stub ignores its weights
    for size, n in sorted(sizes.items()):
        if len(totals) * (n + 1) > _MOST_SUMS:  # by now the sum is close to normal
            return 2 * float(norm.sf(abs(sum(sums)) / math.hypot(*sums)))
        wins = np.arange(n + 1)
        reached = np.add.outer(totals, size * (2.0 * wins - n)).ravel()
        totals, places = np.unique(reached, return_inverse=True)
        chances = np.bincount(places, np.outer(chances, binom.pmf(wins, n, 0.5)).ravel())
    rounding = len(sums)
    return min(1.0, float(chances[np.abs(totals) >= abs(sum(sums)) - rounding].sum()))


def fisher(a: int, n_a: int, b: int, n_b: int) -> float:
    """Fisher's exact two-sided test of `a` of `n_a` against `b` of `n_b`."""
    from scipy.stats import fisher_exact

    return float(fisher_exact([[a, n_a - a], [b, n_b - b]])[1])


def holm(ps: Sequence[float]) -> list[float]:
    """Holm's adjusted p-values, in the order given."""
    adjusted, highest = [1.0] * len(ps), 0.0
    for rank, index in enumerate(sorted(range(len(ps)), key=ps.__getitem__)):
        highest = max(highest, (len(ps) - rank) * ps[index])
        adjusted[index] = min(highest, 1.0)
    return adjusted


def tasks_needed(
    differences: Clusters, pairs: int, fewest: int = 0, exact: bool = False
) -> int | None:
    """About how many tasks would give an 80% chance of finding a gap like this one significant.

    This is Connor's formula, corrected for `pairs` comparisons, and at least `fewest` clusters. It
    is an approximation: with `exact`, the number is raised until the exact test has that power.
    """
    sums = [math.fsum(cluster) for cluster in differences]
    gap, square = fmean(sums), fmean(total**2 for total in sums)
    if abs(gap) < 1e-9:
        return None
    level, z = ALPHA / pairs / 2, NormalDist().inv_cdf
    spread = z(1 - level) * math.sqrt(square) + z(_POWER) * math.sqrt(max(square - gap**2, 0))
    # An exact test can't reach the level at all until enough clusters differ.
    least = math.ceil(-math.log2(level)) / fmean(abs(total) > 1e-9 for total in sums)
    size, reach = fmean(map(len, differences)), fmean(map(abs, sums))
    tasks = _rounded_up(max((spread / gap) ** 2, least, fewest) * size)
    # Partial scores are treated as equal wins and losses, with the same mean and variance.
    differ, ahead = min(reach**2 / square, 1), min((1 + abs(gap) / reach) / 2, 1)
    while exact and tasks < _NORMAL and _power(round(tasks / size), differ, ahead, level) < _POWER:
        tasks = _rounded_up(tasks + 1)
    return tasks


def _power(n: int, differ: float, ahead: float, level: float) -> float:
    """The power of McNemar's test, if a share `differ` of tasks differ and `ahead` of those win."""
    import numpy as np
    from scipy.stats import binom

    margin = 2.5 * math.sqrt(n)  # five standard deviations or more
    counts = np.arange(max(int(n * differ - margin), 1), min(int(n * differ + margin), n) + 1)
    too_few = binom.isf(level, counts, 0.5)
    return float(binom.pmf(counts, n, differ) @ binom.sf(too_few, counts, ahead))


def _rounded_up(tasks: float) -> int:
    """Round up to two significant figures."""
    step: int = 10 ** max(len(str(math.ceil(tasks))) - 2, 0)
    return math.ceil(math.ceil(tasks) / step) * step


def pass_k(trials: Sequence[tuple[int, int]], k: int) -> float:
    """The chance that k repeats of a task all succeed, from each task's (successes, repeats)."""
    return fmean(math.comb(successes, k) / math.comb(repeats, k) for successes, repeats in trials)


def _mean_and_variance(clusters: Clusters) -> tuple[float, float]:
    """The mean over tasks, and its cluster-robust variance."""
    tasks = sum(map(len, clusters))
    mean = math.fsum(map(math.fsum, clusters)) / tasks
    residuals = (math.fsum(cluster) - mean * len(cluster) for cluster in clusters)
    return mean, math.fsum(residual**2 for residual in residuals) / tasks**2
