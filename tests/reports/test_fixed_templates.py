"""Where templates are fixed by design, as in a generated shop, the unit is the distinct problem."""

import json
import re
from argparse import Namespace
from dataclasses import replace
from functools import cache

import findings
import pytest
from logs import PATTERNS, record, summary_of, write_run
from scripted import play

import bench
import shops
from kestrel_bench.reports import stats
from kestrel_bench.reports.compare import compare
from kestrel_bench.reports.tables import comparison_table
from kestrel_bench.suites.load import load_suite
from shops.recipes import ITEMS
from studies import doc_size, remedies

questions = cache(findings.questions)
LINE = record()


def logged(pattern, tasks, right, recorded=True):
    return [
        LINE
        | {"pattern": pattern, "task": task.id, "cluster": task.cluster, "score": int(right(task))}
        | ({"problem": task.problem} if recorded else {})
        for task in tasks
    ]


def one_fails_three_documents(tasks, recorded=True):
    return [
        line
        for name in PATTERNS
        for line in logged(
            name, tasks, lambda task, name=name: (name, task.kind) != ("router", "3 docs"), recorded
        )
    ]


def made_up(outcomes):
    """Two patterns, from each task's template, problem and two scores."""
    return [
        LINE
        | {"pattern": name, "task": f"q{n}", "cluster": cluster, "problem": problem, "score": s}
        for n, (cluster, problem, *marks) in enumerate(outcomes)
        for name, s in zip(("single", "skills"), marks, strict=True)
    ]


def problems_of(folder):
    tasks = bench.tasks(Namespace(suite=load_suite(folder), quick=False))
    return [task.problem for task in tasks if task.round == "questions"]


def test_failing_every_three_document_question_is_established(tmp_path):
    summary = summary_of(tmp_path, one_fails_three_documents(questions("standard", 48)))
    assert [pair.b for pair in summary.comparisons if pair.established] == ["router"] * 4
    pair = summary.comparisons[-1]
    assert (pair.difference, pair.p, pair.p_templates) == pytest.approx((0.25, 2**-11, 2**-5))
    assert pair.interval[0] > 0
    text = " ".join(summary.statistics)
    assert "apply to questions like this suite's. For new kinds of question" in text
    assert "shown for no pair" in text
    assert comparison_table(summary.comparisons).columns["p_templates"][-1] == "0.031"


def test_a_run_that_does_not_record_its_problems_keeps_the_test_by_template(tmp_path):
    summary = summary_of(tmp_path, one_fails_three_documents(questions("standard", 48), False))
    pair = summary.comparisons[-1]
    assert (pair.p, pair.p_templates) == pytest.approx((2**-5, 2**-5))
    assert (pair.problems, pair.established) == (None, False)
    assert "p_templates" not in " ".join(summary.statistics)
    assert "p_templates" not in comparison_table(summary.comparisons).columns


def test_a_gap_in_every_template_also_holds_for_new_kinds(tmp_path):
    log = made_up((f"t{n % 8}", f"p{n}", 0, 1) for n in range(16))
    summary = summary_of(tmp_path, log)
    assert "shown for skills over single (corrected p_templates = 0.008)" in summary.statistics[-1]
    assert summary.rows[1].interval == pytest.approx(stats.wilson(1, 16))


def test_a_repeated_problem_counts_once_in_p_the_gap_and_its_interval(tmp_path):
    others = [("t", f"p{n}", 1, 1) for n in range(4)]
    [once] = summary_of(tmp_path, made_up([("t", "same", 1, 0), *others])).comparisons
    summary = summary_of(tmp_path, made_up([("t", "same", 1, 0)] * 20 + others))
    assert list(map(vars, summary.comparisons)) == [vars(once) | {"tasks": 24}]
    assert (once.problems, once.difference, once.p) == (5, 0.2, 1)
    assert "has too few: the 24 tasks that were run pose only 5" in summary.statistics[-1]


def test_questions_added_to_a_shop_stay_in_their_own_clusters(tmp_path):
    log = made_up([("t", f"p{n}", 1, 0) for n in range(4)] + [("mine", "", 1, 0)] * 9)
    assert summary_of(tmp_path, log).comparisons[0].p == pytest.approx(2**-4)


@pytest.mark.parametrize(
    ("first", "second", "p"), [(1, 1, "<0.001"), (1, 0, "0.031"), (0, 1, "0.031")]
)
def test_two_runs_are_paired_by_problem_if_both_record_it(tmp_path, first, second, p):
    tasks = questions("standard", 48)
    a = write_run(tmp_path / "a", logged("skills", tasks, lambda task: True, first))
    b = write_run(tmp_path / "b", logged("skills", tasks, lambda t: t.kind != "3 docs", second))
    text = compare([a, b], published=False)
    assert re.search(rf"skills #1 +skills #2 .* {p} +{p} ", text.replace("< ", "<"))
    assert ("p_templates" in text) == (first and second)


def test_the_same_problem_is_the_same_words_but_for_the_product_and_the_phrasing():
    products = "|".join(rf"{item}\b" for items in ITEMS.values() for item in items)
    phrasings = "How much does it|What does it|does it take to ship a|will a|take to ship"
    tasks = questions("easy", 240)
    words = [" ".join(re.sub(f"{products}|{phrasings}", "", str(t.turns)).split()) for t in tasks]
    problems = [task.problem for task in tasks]
    assert len(set(words)) == len(set(problems)) == len(set(zip(words, problems, strict=True)))
    assert len(set(problems)) < len(tasks)


def test_a_run_on_a_shop_records_its_problems(tmp_path):
    shops.command([str(tmp_path / "shop"), "--level", "easy", "--questions", "3"])
    flags = ("--suite", tmp_path / "shop", "--round", "questions", "--pattern", "single,skills")
    outcome = play(tmp_path / "results", *flags)
    assert {r.problem for r in outcome.records} == {t.problem for t in questions("easy", 3)}
    [pair] = json.loads((outcome.folder / "summary.json").read_text("utf-8"))["comparisons"]
    assert (pair["problems"], pair["p_templates"]) == (3, 1)


def test_the_studies_on_a_shop_name_its_problems():
    flags = Namespace(level="easy", sizes=[150], distractors=[0], questions=3, quick=False)
    shop = replace(shops.generate(1, 3, "easy"), coding=None)
    expected = [task.problem for task in questions("easy", 3)]
    for study, more in ((doc_size, {"task_seed": 1}), (remedies, {"suite": shop})):
        tasks = study.EXPERIMENT.tasks(Namespace(**vars(flags), **more))
        assert [task.problem for task in tasks] == expected


def test_a_users_templates_are_clusters_unless_the_suite_says_that_they_are_fixed(tmp_path):
    shops.command([str(tmp_path), "--level", "easy", "--questions", "1"])
    path = tmp_path / "questions.jsonl"
    ours = json.loads(path.read_text("utf-8"))
    own = [ours | {"id": n, "turns": [text], "template": "mine"} for n, text in enumerate("ABA")]
    path.write_text("\n".join(map(json.dumps, [ours, *own])), "utf-8")
    assert list(map(bool, problems_of(tmp_path))) == [True, False, False, False]
    (tmp_path / "shop.json").unlink()
    assert not any(problems_of(tmp_path))
    (tmp_path / "suite.yaml").write_text("business: a farm\ntemplates: fix\n", "utf-8")
    assert not any(problems_of(tmp_path))
    assert "its only value is fixed" in load_suite(tmp_path).notes[0]
    (tmp_path / "suite.yaml").write_text("templates: Fixed\n", "utf-8")
    _, a, b, a_again = problems_of(tmp_path)
    assert a == a_again != b


@pytest.mark.parametrize(("patterns", "sway"), [(2, 0), (5, 0), (2, 0.35)])
def test_equal_patterns_are_seldom_called_different_on_a_shop(patterns, sway):
    shop = findings.Shop(questions("easy", 240)[:48])
    assert findings.false_findings(shop, patterns, sway, runs=300) <= 0.06


def test_the_tasks_needed_find_a_true_gap_on_a_shop():
    _, found = findings.power(questions("easy", 240), 0.9, 2, uneven=False, runs=1000)
    assert 0.77 <= found <= 0.9
