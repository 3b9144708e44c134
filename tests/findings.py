"""How often the comparisons find a difference on a generated shop, in seeded simulated runs.

A pattern is a chance for each template. Questions that are the same problem go the same way, as
they would at temperature 0, which is the case in which counting them twice would mislead.
"""

from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

import bench
import shops
from kestrel_bench import Record, Task
from kestrel_bench.reports import stats
from kestrel_bench.reports.entries import entry_of
from kestrel_bench.reports.rows import compare_pairs, differences

Chances = np.typing.NDArray[np.float64]  # by pattern and problem

GAP = 0.2


class Shop:
    """A shop's first questions, as a run of them would be logged."""

    def __init__(self, tasks: Sequence[Task]) -> None:
        line = {"pattern": "", "round": "", "seed": 0, "ending": "", "score": 0, "calls": []}
        wrong = [
            entry_of(Record({**line, "task": t.id, "cluster": t.cluster, "problem": t.problem}))
            for t in tasks
        ]
        self._entries = [(entry, entry._replace(score=1)) for entry in wrong]
        names = [task.problem for task in tasks]
        _, firsts, self._problems = np.unique(names, return_index=True, return_inverse=True)
        self.templates = np.unique([t.cluster for t in tasks], return_inverse=True)[1][firsts]
        self._known: dict[tuple[int, ...], float] = {}

    def established(self, chances: Chances, runs: int) -> np.typing.NDArray[np.bool_]:
        """By run and pair."""
        right = np.random.default_rng(42).random((runs, *chances.shape)) < chances
        ps = [self._ps(right[:, a], right[:, b]) for a, b in combinations(range(len(chances)), 2)]
        return np.array([stats.holm(family) for family in zip(*ps, strict=True)]) <= stats.ALPHA

    def _ps(self, a: np.typing.NDArray[np.bool_], b: np.typing.NDArray[np.bool_]) -> list[float]:
        """With scores of 0 or 1, p depends only on the problems that each side alone got right.

        So the reports' comparison is made for the first run with those counts, and then reused.
        """
        ps = []
        for run, counts in enumerate(np.sort([(a > b).sum(1), (a < b).sum(1)], axis=0).T.tolist()):
            if (key := tuple(counts)) not in self._known:
                marks = (side[run, self._problems].tolist() for side in (a, b))
                logs = ([e[m] for e, m in zip(self._entries, own, strict=True)] for own in marks)
                [pair] = compare_pairs("", "", {("a", "b"): differences(*logs)})
                self._known[key] = pair.p
            ps.append(self._known[key])
        return ps


def questions(level: str, count: int) -> list[Task]:
    suite = replace(shops.generate(1, count, level), coding=None)
    return list(bench.tasks(Namespace(suite=suite, quick=False)))


def false_findings(shop: Shop, patterns: int, sway: float, runs: int) -> float:
    """The share of runs with any finding between patterns that all get 60% of the problems right.

    With `sway`, each does up to that much better on its own half of the templates, and worse on
    the rest.
    """
    rng, templates = np.random.default_rng(patterns), shop.templates.max() + 1
    liked = np.array([rng.permutation(templates)[shop.templates] % 2 for _ in range(patterns)])
    lean = liked - liked.mean(axis=1, keepdims=True)
    chances = 0.6 + sway * lean / np.abs(lean).max(axis=1, keepdims=True)
    return float(shop.established(chances, runs).any(axis=1).mean())


def power(
    tasks: Sequence[Task], best: float, patterns: int, uneven: bool, runs: int
) -> tuple[int, float]:
    """The tasks needed if one pattern leads the next by `GAP`, and the share found at that size.

    Any others lie halfway between, so that Holm's steps give little help. An `uneven` gap is twice
    as large in every other template, and absent from the rest.
    """
    behind = [best - 2 * GAP, best] if uneven else [best - GAP] * 2
    wins = round(100 * sum(best * (1 - chance) for chance in behind))
    losses = round(100 * sum((1 - best) * chance for chance in behind))
    true_rates = [[1.0]] * wins + [[-1.0]] * losses + [[0.0]] * (200 - wins - losses)
    needed = stats.tasks_needed(true_rates, patterns * (patterns - 1) // 2, exact=True)
    assert needed
    last = list(dict.fromkeys(task.problem for task in tasks))[needed - 1]
    shop = Shop(tasks[: [task.problem for task in tasks].index(last) + 1])
    share = shop.templates % 2 if uneven else np.ones(needed)
    gap = GAP * share / share.mean()
    chances = np.array([best - part * gap for part in (0, 1, *[0.5] * (patterns - 2))])
    return needed, float(shop.established(chances, runs)[:, 0].mean())
