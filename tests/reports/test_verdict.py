import pytest
from logs import article, coding, record, scores, summary_of


@pytest.fixture
def verdict(tmp_path):
    return lambda *logs: "\n".join(summary_of(tmp_path, [r for x in logs for r in x]).verdicts)


def right(pattern, correct, of=16, **fields):
    return scores(pattern, [1] * correct + [0] * (of - correct), **fields)


def test_the_articles_outcomes_name_skills_and_establish_nothing(verdict):
    best, evidence, code = verdict(article()).split("\n")
    assert best.startswith(
        "Questions: skills did best here. It got 48 of 48 right, at 4,391 tokens"
    )
    assert evidence.startswith("No difference is established.")
    assert "skills over handoffs by 44 points (corrected p = 0.16)" in evidence
    assert "about 28 tasks would settle it" in evidence
    assert code.startswith("Coding: skills did best here. It passed 60 of 60 hidden tests")
    assert "no difference is established" in code


def test_an_established_difference_names_the_better_pattern_first(verdict):
    text = verdict(right("single", 3), right("skills", 12))
    assert "Established: skills over single by 56 points (corrected p = 0.004)." in text


def test_the_score_comes_before_the_tokens(verdict):
    assert "skills did best" in verdict(right("single", 8, tokens=20), right("skills", 9))


def test_equal_scores_go_to_the_fewest_tokens(verdict):
    text = verdict(right("single", 9, tokens=500), right("skills", 9, tokens=499))
    assert "skills did best" in text
    assert "shared by single, at more tokens" in text


def test_a_full_tie_is_called_a_tie(verdict):
    assert "single and skills tied for best" in verdict(right("single", 9), right("skills", 9))


def test_unknown_tokens_do_not_win_a_tie(verdict):
    text = verdict(right("single", 9, tokens=None), right("skills", 9))
    assert "tied for best" in text
    assert "token counts are unknown" in text


def test_a_tie_is_broken_on_the_episodes_that_both_have_counts_for(verdict):
    dear = [record("single", "dear", tokens=None), record("skills", "dear", tokens=90_000)]
    assert "skills did best" in verdict(right("single", 9, tokens=200), right("skills", 9), dear)


def test_a_pattern_run_on_an_easy_subset_cannot_win(verdict):
    text = verdict(right("single", 10), right("router", 4, of=4, tokens=900))
    assert "single did best here. It got 4 of 4 right" in text
    assert "judged on the 4 episodes that every pattern finished" in text


def test_too_few_shared_tasks_give_no_verdict(verdict):
    text = verdict(right("single", 10), right("router", 2, of=2))
    assert text == "Questions: no verdict, because the patterns have finished 2 tasks in common."


@pytest.mark.parametrize(
    ("single", "skills"),
    [
        ([1, 1, 1, 0, 0], [1, 1, 0, None, None]),  # the other could pass it
        ([1, 1, 1, 0, 0], [1, 1, 0, 0, None]),  # or draw level, and be cheaper
        ([1, 1, 1, None, None], [1, 1, 0, 1, 1]),  # the leader may have failed where it erred
        ([1, 1, 1, 1, 1], [None] * 5),
    ],
)
def test_the_verdict_is_withheld_while_errors_could_change_it(verdict, single, skills):
    text = verdict(scores("single", single), scores("skills", skills))
    assert "withheld" in text
    assert "did best" not in text


def test_a_third_patterns_errors_cannot_hide_the_tasks_that_would_decide(verdict):
    log = scores("single", [1, 1, 1, 0, 0]) + scores("skills", [1, 1, 0, 1, 1])
    assert "withheld" in verdict(log, scores("router", [0, 0, 0, None, None]))


def test_errors_that_cannot_change_the_leader_do_not_withhold_it(verdict):
    text = verdict(scores("single", [1, 1, 1, 1, 0]), scores("skills", [0, 0, 1, 0, None]))
    assert "single did best" in text
    assert "The 1 error can't change who leads" in text


@pytest.mark.parametrize(("a", "b", "level"), [(0, 0, "0"), (1, 2, "0"), (16, 15, "full marks")])
def test_a_floor_or_a_ceiling_cannot_separate_the_patterns(verdict, a, b, level):
    text = verdict(right("single", a), right("skills", b))
    assert f"near {level}, so this suite can't separate them on this model" in text


def test_nobody_is_best_at_zero(verdict):
    assert "none did best" in verdict(right("single", 0), right("skills", 0, tokens=20))


def test_enough_tasks_can_separate_patterns_near_full_marks(verdict):
    text = verdict(right("single", 100, of=100), right("skills", 90, of=100))
    assert "Established: single over skills" in text
    assert "can't separate" not in text


def test_one_pattern_is_described_and_not_ranked(verdict):
    text = verdict(right("skills", 9, tokens=None), [coding(passed=31)])
    assert "skills got 9 of 16 right, at an unknown number of tokens" in text
    assert "skills passed 31 of 60 hidden tests" in text
    assert "best" not in text


def test_fractions_are_ranked_by_their_mean(verdict):
    text = verdict(scores("single", [1, 0, 0, 0]), scores("skills", [0.75] * 4))
    assert "skills did best here. It had a mean score of 75.0% and got 0 of 4 right" in text


def test_a_smoke_run_is_labelled_once_and_has_no_verdict(verdict):
    logs = [scores(p, [s, s], condition=c) for p, s in (("a", 1), ("b", 0)) for c in "xyz"]
    text = verdict(*logs, [coding(seed=seed, condition="x") for seed in range(3)])
    assert text.count("smoke run") == 1
    assert "best" not in text


def test_each_condition_has_its_own_verdict_in_numeric_order(verdict):
    logs = [
        right(pattern, correct, condition=f"size={size}")
        for size, marks in ((2000, (5, 9)), (500, (9, 5)))
        for pattern, correct in zip(("single", "skills"), marks, strict=True)
    ]
    small, large, smoke = verdict(*logs, [record(condition="size=9")]).split("\n")
    assert small.startswith("Questions (size=500): single did best")
    assert large.startswith("Questions (size=2000): skills did best")
    assert "smoke" in smoke
    assert "size=9" in smoke
