import pytest
from logs import article, coding, record, scores, summary_of


@pytest.fixture
def verdict(tmp_path):
    def text(*logs):
        summary = summary_of(tmp_path, [line for log in logs for line in log])
        return "\n".join([*summary.verdicts, *summary.statistics])

    return text


def right(pattern, correct, of=16, **fields):
    return scores(pattern, [1] * correct + [0] * (of - correct), **fields)


def test_the_articles_outcomes_name_skills_and_claim_no_significance(verdict):
    best, code, statistics = verdict(article()).split("\n")
    assert best == (
        "skills did best: it got 48 of 48 right. The lead over single, subagents, handoffs and "
        "router could be luck. skills used 4,391 tokens a task, and no pattern used fewer."
    )
    assert code.endswith(
        "router passed 60 of 60 hidden tests; handoffs passed 0 of 60 hidden tests."
    )
    assert statistics.startswith("No difference is statistically significant.")
    assert "skills over handoffs by 44 points (corrected p = 0.16)" in statistics
    assert "about 28 tasks would settle it" in statistics


def test_a_significant_difference_names_the_better_pattern_first(verdict):
    text = verdict(right("single", 3), right("skills", 12))
    assert "The lead over single is statistically significant." in text
    assert "Significant: skills over single by 56 points (corrected p = 0.004)." in text


def test_the_score_comes_before_the_tokens_and_the_cheapest_is_named(verdict):
    text = verdict(right("single", 8, tokens=20), right("skills", 9))
    assert "skills did best" in text and "the fewest, single, got 8 of 16 right for 20" in text


@pytest.mark.parametrize("tokens", [110, 500, None])
def test_a_tie_is_called_a_tie_whatever_it_cost(verdict, tokens):
    text = verdict(right("single", 9, tokens=tokens), right("skills", 9))
    assert "single and skills tied for best" in text and "did best" not in text
    assert ("skills used 110" in text, "cost is unknown" in text) == (tokens == 500, not tokens)


def test_a_tie_in_mean_score_claims_no_equal_count(verdict):
    text = verdict(scores("single", [1, 0, 0]), scores("skills", [0.5, 0.5, 0]))
    assert "each had a mean score of 33.3%." in text


def test_the_verdict_says_that_its_leader_failed_the_coding_round(tmp_path):
    log = [*right("single", 3), *right("skills", 12), coding("single"), coding("skills", 0)]
    assert "skills passed 0 of 60 hidden tests" in summary_of(tmp_path, log).verdicts[1]


def test_a_coding_round_alone_is_no_smoke_run(verdict):
    text = verdict([coding("single"), coding("skills", 7)])
    assert "single passed 60 of 60" in text and "smoke" not in text


def test_a_run_that_was_cut_short_says_how_much_is_left(tmp_path):
    cell = {"condition": "", "round": "questions", "episodes": 16}
    planned = [{**cell, "pattern": name} for name in ("single", "skills", "router")]
    log = [*right("single", 3, of=4), *right("skills", 1, of=4)]
    assert (
        "40 of its 48 episodes are still" in summary_of(tmp_path, log, planned=planned).verdicts[1]
    )


@pytest.mark.parametrize(("open_marks", "words"), [(1, "cannot change"), (3, "could change")])
def test_it_says_whether_open_marks_could_change_it(verdict, open_marks, words):
    unsure = [record("skills", f"x{n}", 0, unsure=True) for n in range(open_marks)]
    wrong = [record("single", f"x{n}", 0) for n in range(open_marks)]
    text = verdict(right("single", 9), right("skills", 7), unsure, wrong)
    assert words in text and "bench.py review" in text


def test_no_gap_is_significant_only_because_marks_are_open(verdict):
    text = verdict(right("single", 16), right("skills", 0, unsure=True))
    assert "could be luck" in text and "Significant" not in text


def test_it_says_that_it_rests_on_drafts(verdict):
    text = verdict(right("single", 9, drafted_by="m"), right("skills", 7, drafted_by="m"))
    assert "unreviewed drafts: a model wrote 16 of the 16 questions" in text


@pytest.mark.parametrize(
    ("looks", "correct", "said"), [(0, 3, False), (2, 3, True), (2, 11, False)]
)
def test_an_extended_run_says_so_where_it_calls_a_gap_significant(tmp_path, looks, correct, said):
    summary = summary_of(tmp_path, [*right("single", correct), *right("skills", 12)], looks=looks)
    assert ("`decide`" in " ".join(summary.verdicts)) == said


def test_a_pattern_run_on_an_easy_subset_cannot_win(verdict):
    text = verdict(right("single", 10), right("router", 4, of=4, tokens=900))
    assert "tied for best on the 4 tasks that every pattern finished: each got 4 of 4" in text


def test_too_few_shared_tasks_give_no_verdict(verdict):
    text = verdict(right("single", 10), right("router", 2, of=2))
    assert text.startswith("There is no verdict: the patterns have only 2 tasks in common.")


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


@pytest.mark.parametrize(("a", "b", "level"), [(1, 2, "0"), (16, 15, "full marks")])
def test_a_floor_or_a_ceiling_cannot_separate_the_patterns(verdict, a, b, level):
    text = verdict(right("single", a), right("skills", b))
    assert f"near {level}, so this suite can't separate them" in text


def test_nobody_is_best_at_zero(verdict):
    text = verdict(right("single", 0), right("skills", 0, tokens=20))
    assert "single and skills each got none of the 16 tasks right" in text
    assert " best" not in text and "bench.py explain" in text


def test_enough_tasks_can_separate_patterns_near_full_marks(verdict):
    text = verdict(right("single", 100, of=100), right("skills", 90, of=100))
    assert "Significant: single over skills" in text
    assert "can't separate" not in text


def test_one_pattern_is_described_and_not_ranked(verdict):
    text = verdict(right("skills", 9, tokens=None), [coding(passed=31)])
    assert "skills got 9 of 16 right, and used an unknown number of tokens" in text
    assert "skills passed 31 of 60 hidden tests" in text
    assert "best" not in text and "--pattern all" in text


def test_fractions_are_ranked_by_their_mean(verdict):
    text = verdict(scores("single", [1, 0, 0, 0]), scores("skills", [0.75] * 4))
    assert "skills did best: it had a mean score of 75.0% and got 0 of 4 right" in text


def test_a_smoke_run_has_no_verdict(verdict):
    text = verdict(scores("a", [1, 1]), scores("b", [0, 0]))
    assert "smoke run" in text and "did best" not in text


def test_each_condition_has_its_own_verdict_in_numeric_order(verdict):
    logs = [
        right(pattern, correct, condition=f"size={size}")
        for size, marks in ((2000, (5, 9)), (500, (9, 5)))
        for pattern, correct in zip(("single", "skills"), marks, strict=True)
    ]
    smoke, small, large = verdict(*logs, [record(condition="size=9")]).split("\n")[:3]
    assert small.startswith("Questions (size=500): single did best")
    assert large.startswith("Questions (size=2000): skills did best")
    assert "smoke" in smoke
    assert "size=9" in smoke
