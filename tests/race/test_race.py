"""The race's rule and its order of questions. `python -m tools.races` runs every simulation."""

from collections import Counter

import numpy as np
import pytest

from decide.race import Race, highest_share
from decide.scheduler import in_order
from tools.races import CASES, simulate


@pytest.mark.parametrize(
    "name", ["Two candidates, 10.1 apart", "The same, in one kind of question"]
)
def test_the_true_gap_exceeds_at_worst_in_at_most_one_race_in_twenty(name):
    outcome = simulate(CASES[name], races=150)
    assert max(outcome.exceeded, outcome.exceeded_earlier) <= 0.05


def test_the_articles_race_settles_within_an_eighth_of_its_episodes():
    outcome = simulate(CASES["The article's rates and tokens"])
    assert outcome.settled >= 0.97 and outcome.median_episodes <= 250


def test_fifty_questions_give_a_good_recommendation():
    assert simulate(CASES["The same, on 50 questions"], races=200).within_margin >= 0.95


def test_a_wide_margin_buys_the_cheap_one():
    case = CASES["20 behind at a twentieth of the cost, margin 30"]
    assert simulate(case, races=30).cheapest > 0.9


def race_of(scores, costs, margin=0.1):
    scores = np.array(scores, float)
    leads = scores[..., None, :] - scores[..., :, None]
    return Race(scores, np.broadcast_to(np.array(costs, float), scores.shape), leads, margin)


def test_the_bound_holds_at_every_look_at_once():
    race = race_of(np.random.default_rng(1).random((1000, 150, 2)) < [0.899, 1], [1, 2])
    ever = np.zeros(1000, bool)
    for _ in range(150):
        race.play(np.ones((1000, 2), bool))
        ever |= race.standing().settled & (race.standing().pick == 0)
    assert 0 < ever.mean() <= 0.05


def finished(race):
    while (players := race.next_up(race.standing().needed)).any():
        race.play(players)
        standing = race.standing()
        assert standing.behind[0, standing.recommended[0]] <= race.margin + 1e-9
    return standing


@pytest.mark.parametrize(
    ("scores", "costs", "winner"),
    [
        ([0.95, 1], [100, 101], 0),
        ([0.95, 1], [100, 100], 1),  # equal costs, so the higher score
        ([0.95, 1], [np.nan, np.nan], 1),
        ([0.95, 1], [1, np.nan], 1),
        ([0.7, 1], [100, 900], 1),
        ([0.95, 1], [0, 5], 0),
        ([0.7, 0.97, 1], [1, 2, 9], 1),
    ],
)
def test_who_wins(scores, costs, winner):
    standing = finished(race_of([[scores] * 400], costs))
    assert (standing.settled[0], standing.recommended[0]) == (True, winner)
    assert 0.1 >= standing.at_worst()[0] >= max(scores) - scores[winner] - 1e-9


def test_a_candidate_stops_once_it_cannot_upset_the_pick_and_catches_up_if_it_can_again():
    race = race_of([[[0.75, 0.7, 1]] * 400], [1, 2, 3], margin=0.2)
    finished(race)
    assert race.played[0, 1] < 50 < race.played[0, 0]
    # The second is soon no threat to the first, which then turns out to have dear episodes.
    race = race_of([[[0.8, 0.75, 1]] * 400], [[1, 2, 9]] * 40 + [[900, 2, 9]] * 360, margin=0.3)
    assert finished(race).recommended[0] == 1 and race.played[0, 1] > race.played[0, 0] == 41


def test_a_range_narrows_around_the_score():
    assert 1 == highest_share(5, 5) > highest_share(45, 50) > highest_share(450, 500) > 0.9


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
