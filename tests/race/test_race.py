"""The race's rule and its order of questions. tools/speed/races.py has the full simulations."""

from collections import Counter
from copy import deepcopy

import numpy as np
import pytest

from decide.race import FAR, NEAR, Race
from decide.scheduler import in_order
from tools.speed.races import FIELDS, simulate


@pytest.mark.parametrize(
    "name",
    [
        "ties at 90%",
        "the cheapest 10.1 points behind",
        "gaps of 10.1 and 20 points in one kind",
        "ties, one 5.1% cheaper",
    ],
)
def test_at_most_one_race_in_twenty_ends_wrongly(name):
    assert simulate(FIELDS[name], races=60)[0] <= 0.05


def test_the_articles_race_settles_within_a_quarter_of_its_episodes():
    wrong, settled, episodes = simulate(FIELDS["the article's rates and mean tokens"], races=60)
    assert (wrong, settled) == (0, 1)
    assert episodes <= 500


def test_a_claim_at_its_boundary_is_made_no_more_often_than_its_share_of_the_risk():
    race, rng = Race(2, 0.1, (1000,)), np.random.default_rng(1)
    for _ in range(150):
        race.step((rng.random((1000, 2)) < [0.9, 1]).astype(float), np.ones((1000, 2)))
    assert 0 < race.shown[NEAR, :, 0, 1].mean() <= 0.05 / 3
    assert race.shown[FAR, :, 0, 1].mean() <= 0.05 / 3


@pytest.mark.parametrize(
    ("scores", "costs", "winner"),
    [
        ([0.95, 1], [100, 103], 1),  # equal costs, so the higher score
        ([0.95, 1], [100, 110], 0),
        ([0.7, 1], [100, 900], 1),
        ([0.95, 1], [0, 0], 1),
        ([0.95, 1], [0, 5], 0),
        ([0.86, 0.93, 1], [1, 2, 9], 1),  # the dearest stays until it has put out the cheapest
        ([1, 1], [np.nan, np.nan], -1),
        ([1, np.nan], [1, np.nan], -1),
    ],
)
def test_who_wins(scores, costs, winner):
    race = Race(len(scores), 0.1)
    while race.winner < 0 and race.rounds < 400:
        race.step(np.array(scores, float), np.array(costs, float))
    assert race.winner == winner


def task(words, kind="", problem="", cluster=""):
    return {"words": str(words), "kind": kind, "problem": problem, "cluster": cluster}


def test_every_stretch_has_the_suites_mix_whatever_the_files_order():
    tasks = [task(n, "rare" if n < 20 else "common") for n in range(100)]
    rounds = in_order(tasks, 1)
    assert rounds == in_order(tasks[::-1], 1) != in_order(tasks, 2)
    for start in range(0, 100, 10):
        assert Counter(first["kind"] for first, *_ in rounds[start : start + 10])["rare"] == 2


def test_a_problem_is_asked_once_and_a_template_is_one_round():
    same_words = [task("a"), task("a")]
    same_problem = [task(n, problem=f"p{n % 2}", cluster="fixed") for n in range(4)]
    one_template = [task(words, cluster="t") for words in "xyz"]
    rounds = in_order([*same_words, *same_problem, *one_template], 1)
    assert sorted(map(len, rounds)) == [1, 1, 1, 3]


@pytest.mark.parametrize("seed", range(10))
def test_a_race_is_never_called_hopeless_within_the_rounds_that_then_end_it(seed):
    luck = np.random.default_rng(seed)
    race, rates, before = Race(3, luck.uniform(0.1, 0.6)), [1, luck.random(), 0], []
    while race.winner < 0:
        before.append(deepcopy(race))
        race.step((luck.random(3) < rates) * 1.0, np.array([1.0, 9, 5]))
    assert all(then.could_end_within(race.rounds - then.rounds) for then in before)
    assert not before[0].could_end_within(2)
