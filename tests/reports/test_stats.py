import itertools
import random
from statistics import fmean

import pytest
from logs import PATTERNS, article, coding, record, scores, summary_of
from scipy.stats import binomtest

from kestrel_bench import Record
from kestrel_bench.reports import stats
from kestrel_bench.reports.entries import entry_of
from kestrel_bench.reports.rows import compare_pairs

ENTRY = entry_of(Record(record()))


def near(value, places=4):
    return pytest.approx(value, abs=0.5 * 10**-places)


def alone(values):
    return [[value] for value in values]


@pytest.mark.parametrize("seeds", [(42,), (42, 43, 44)])
@pytest.mark.parametrize(("right", "expected"), [(16, (0.8064, 1)), (9, (0.3318, 0.7690))])
def test_repeats_do_not_narrow_the_wilson_interval(tmp_path, seeds, right, expected):
    marks = [1] * right + [0] * (16 - right)
    [row] = summary_of(tmp_path, [r for s in seeds for r in scores("single", marks, seed=s)]).rows
    assert row.interval == near(expected)
    assert (row.correct, row.scored, row.tasks) == (right * len(seeds), 16 * len(seeds), 16)


def test_wilson_agrees_with_scipy():
    for n in (1, 2, 7, 30):
        for k in range(n + 1):
            expected = binomtest(k, n).proportion_ci(method="wilson")
            assert stats.wilson(k / n, n) == near(tuple(expected), 9)


@pytest.mark.parametrize(("a", "b", "p"), [(7, 0, 0.015625), (0, 5, 0.0625), (0, 0, 1), (3, 3, 1)])
def test_mcnemar_is_exact(a, b, p):
    assert stats.paired(alone([1] * a + [-1] * b + [0] * 9)) == near(p, 9)


def test_fisher_gives_the_chain_articles_values():
    assert stats.fisher(21, 30, 12, 30) == near(0.037, 3)
    assert stats.fisher(23, 30, 21, 30) == near(0.771, 3)


def test_holm_keeps_the_order_and_never_falls_with_rank():
    assert stats.holm([0.04, 0.01, 0.03, 0.9]) == near([0.09, 0.04, 0.09, 0.9])
    assert stats.holm([0.6, 0.7]) == [1, 1]
    assert stats.holm([]) == []


def test_the_permutation_test_equals_listing_every_swap():
    rng = random.Random(1)
    for _ in range(40):
        values = [-1, -2 / 3, -1 / 3, 0, 1 / 3, 1, 1, rng.random()]
        clusters = [rng.choices(values, k=rng.randint(1, 3)) for _ in range(rng.randint(1, 9))]
        sums = [sum(cluster) for cluster in clusters]
        totals = map(sum, itertools.product(*((total, -total) for total in sums)))
        expected = fmean(abs(total) >= abs(sum(sums)) - 1e-9 for total in totals)
        assert stats.paired(clusters) == near(expected, 9)


def test_the_approximation_for_many_clusters_is_close_to_the_exact_test(monkeypatch):
    rng = random.Random(2)
    sample = alone(rng.choices([-1, -1 / 3, 1 / 3, 2 / 3, 1], [5, 3, 3, 2, 5], k=300))
    exact = stats.paired(sample)
    monkeypatch.setattr(stats, "_MOST_SUMS", 0)
    assert 0.001 < exact < 0.5
    assert stats.paired(sample) != exact
    assert stats.paired(sample) == pytest.approx(exact, rel=0.1)


def test_pass_k_has_the_reference_values(tmp_path):
    successes = [0] * 14 + [1] * 12 + [2] * 10 + [3] * 4 + [4] * 10
    log = [r for n in range(4) for r in scores("single", [int(n < s) for s in successes], seed=n)]
    [row] = summary_of(tmp_path, log, temperature=0.7).rows
    assert row.pass_k == near((0.420, 0.273, 0.220, 0.200), 3)
    assert (row.agreed, row.repeated) == (24, 50)
    assert summary_of(tmp_path, log).rows[0].pass_k == ()


def test_the_articles_sixteen_against_nine_is_not_established(tmp_path):
    pairs = {(pair.a, pair.b): pair for pair in summary_of(tmp_path, article()).comparisons}
    pair = pairs["skills", "handoffs"]
    assert len(pairs) == 10
    assert (pair.p, pair.p_holm, pair.difference) == near((0.015625, 0.15625, 7 / 16), 9)
    half = 1.959964 * ((9 / 18 - (7 / 18) ** 2) / 18) ** 0.5  # Bonett and Price, written out
    assert pair.interval == near((7 / 18 - half, 7 / 18 + half))
    assert not pair.established


def test_a_task_with_more_seeds_weighs_no_more(tmp_path):
    log = [record(task="a", seed=seed) for seed in range(9)] + [record(task="b", score=0)]
    assert summary_of(tmp_path, log).rows[0].accuracy == 0.5


def test_tasks_of_one_template_count_as_one(tmp_path):
    log = [
        record(pattern, f"t{n}", score, cluster=f"c{n % 4}")
        for pattern, score in (("single", 1), ("skills", 0))
        for n in range(40)
    ]
    summary = summary_of(tmp_path, log)
    assert summary.rows[0].interval == near(stats.wilson(1, 4))
    assert summary.comparisons[0].p == near(0.125)


def test_pairs_use_only_what_both_finished(tmp_path):
    log = scores("single", [1, 1, 1, 0, 0]) + scores("skills", [0, None, 1, 0])
    log += scores("skills", [1, 1, 1], seed=43)
    [pair] = summary_of(tmp_path, log).comparisons
    assert (pair.tasks, pair.difference) == (3, near(1 / 3))


def test_baselines_choose_the_pairs_and_so_the_correction(tmp_path):
    log = scores("plain", [0] * 7) + scores("x", [1] * 7) + scores("y", [1] * 7)
    pairs = summary_of(tmp_path, log, baselines={"x": "plain", "y": "plain", "z": "x"}).comparisons
    assert [(c.a, c.b, c.p_holm) for c in pairs] == [(n, "plain", near(0.03125, 9)) for n in "xy"]


def test_hidden_cases_get_no_interval_and_no_test(tmp_path):
    log = [coding(name, passed) for name, passed in (("single", 60), ("skills", 0))]
    summary = summary_of(tmp_path, [*log, *scores("single", [1, 1, 1])])
    assert [row.interval for row in summary.rows if row.round == "coding"] == [None, None]
    assert summary.comparisons == []


def simulate(rng, chances, clusters, size=1, sway=0.0):
    """All ten pairs. `sway` is how far a template's luck moves one pattern on all its tasks."""

    def marks(chance):
        lucks = (chance + rng.choice((-sway, sway)) for _ in range(clusters))
        return [int(rng.random() < luck) for luck in lucks for _ in range(size)]

    tasks = [ENTRY._replace(task=str(n), cluster=str(n // size)) for n in range(clusters * size)]
    of = dict(zip(PATTERNS, map(marks, chances), strict=True))
    samples = {
        (a, b): list(zip(tasks, map(int.__sub__, of[a], of[b]), strict=True))
        for a, b in itertools.combinations(PATTERNS, 2)
    }
    return compare_pairs("", "questions", samples)


@pytest.mark.parametrize(("runs", "shape"), [(100, (16,)), (200, (100,)), (100, (12, 5, 0.4))])
def test_equal_patterns_are_seldom_called_different(runs, shape):
    rng = random.Random(42)
    called = [any(c.established for c in simulate(rng, [0.5] * 5, *shape)) for _ in range(runs)]
    assert fmean(called) <= 0.05


def test_a_twenty_point_gap_on_200_tasks_is_usually_found():
    rng = random.Random(42)
    firsts = [simulate(rng, [0.7, 0.5, 0.5, 0.5, 0.5], 200)[0] for _ in range(100)]
    assert fmean(pair.established for pair in firsts) >= 0.8
    assert fmean(pair.interval[0] <= 0.2 <= pair.interval[1] for pair in firsts) >= 0.9


def test_clustered_intervals_cover_the_truth_where_plain_ones_do_not():
    rng, clustered, naive = random.Random(42), [], []
    for _ in range(300):
        lucks = [rng.betavariate(1.2, 0.8) for _ in range(12)]  # the mean is 0.6
        sample = [[float(rng.random() < luck) for _ in range(10)] for luck in lucks]
        for found, units in ((clustered, sample), (naive, alone(itertools.chain(*sample)))):
            low, high = stats.interval(units)
            found.append(low <= 0.6 <= high)
    assert fmean(naive) < 0.8
    assert fmean(clustered) >= 0.93


def test_the_tasks_said_to_be_needed_usually_settle_a_gap():
    rng, seen = random.Random(42), [1] * 5 + [-1] + [0] * 10
    needed = stats.tasks_needed(alone(seen), pairs=10)
    settled = [stats.paired(alone(rng.choices(seen, k=needed))) <= 0.005 for _ in range(300)]
    assert 0.65 <= fmean(settled) <= 0.9
    assert stats.tasks_needed(alone([1, -1, 0]), pairs=10) is None
