from argparse import Namespace

import pytest
from fake_server import completion
from logs import record, write_run
from scripted import View, faithful, play

from kestrel_bench.reports.summary import summarise
from shops import LEVELS, command
from studies.doc_size import EXPERIMENT, Gap, _gap, order, tasks


def sweep(results, flags, **more):
    outcome = play(results, *flags.split(), experiment=EXPERIMENT, **more)
    assert outcome.code == 0
    return outcome, (outcome.folder / "study.md").read_text(encoding="utf-8")


def planned(**given):
    usual = {"level": "easy", "sizes": [150], "distractors": [0], "questions": 4, "task_seed": 1}
    return list(tasks(Namespace(**usual | given, quick=False)))


@pytest.mark.pixels
def test_a_quick_run_is_two_small_sizes_with_plots_and_no_claim(tmp_path):
    outcome, page = sweep(tmp_path, "--quick")
    assert [record.score for record in outcome.records] == [1] * 20
    assert {record.condition for record in outcome.records} == {
        f"level=easy distractors=0 size={size}" for size in (150, 400)
    }
    assert "a smoke run" in page
    assert "flip" not in page
    assert "Fewer" not in page
    for what in ("tokens", "accuracy"):
        name = f"{what}-level-easy-distractors-0.png"
        assert f"({name})" in (outcome.folder / "README.md").read_text(encoding="utf-8")
        assert (outcome.folder / name).read_bytes().startswith(b"\x89PNG")
    assert sweep(tmp_path, "--quick")[0].requests == []


def test_every_condition_has_the_same_questions_and_its_own_documents():
    found = planned(sizes=[400, 150, 400], distractors=[0, 2])
    assert len(found) == 16
    assert len({(task.id, task.data.turns, task.data.answer) for task in found}) == 4
    assert len({task.suite.documents for task in found}) == 4
    assert {task.round for task in found} == {"questions"}


def test_the_task_seed_is_part_of_the_ids():
    assert not {task.id for task in planned()} & {task.id for task in planned(task_seed=2)}


def test_a_size_that_the_context_cannot_hold_is_shown_as_not_run(tmp_path):
    flags = "--level easy --sizes 150 3000 --distractors 0 --questions 4 --pattern skills,subagents"
    outcome, page = sweep(tmp_path, flags, context=8192)
    assert {record.condition for record in outcome.records} == {"level=easy distractors=0 size=150"}
    assert "Not run, because the context is too small: 3,000 tokens a document." in page
    assert "A flip cannot be seen yet" in page


def test_a_size_below_the_rules_own_is_refused(tmp_path, capsys):
    outcome = play(tmp_path, "--sizes", 500, 2000, experiment=EXPERIMENT)
    assert (outcome.code, outcome.requests) == (2, [])
    assert "give --sizes of 1000 or more, or use --level easy" in capsys.readouterr().err


def test_a_flip_is_found_between_the_sizes_where_it_happens(tmp_path):
    def rereads(body):
        """Skills sends its documents once more, which costs more the longer they are."""
        view = View(body)
        if "load_skill" in view.tools and view.called and "wait" not in dict(view.called):
            return completion(body, calls=[("wait", {})])
        return faithful(body)

    flags = "--level easy --sizes 150 2000 --distractors 0 --questions 12"
    _, page = sweep(tmp_path, f"{flags} --pattern skills,subagents", respond=rereads)
    assert "changes between 150 and 2,000 tokens a document, from skills to subagents." in page


def test_the_gap_in_tokens_counts_each_problem_once(tmp_path):
    spent = {"skills": [100] * 7 + [900] * 4, "subagents": [200] * 11}
    place = {"condition": "level=easy distractors=0 size=150", "cluster": "fee"}
    log = [
        record(pattern, f"q{n}", tokens=tokens, problem=f"p{min(n, 7)}", **place)
        for pattern, own in spent.items()
        for n, tokens in enumerate(own)
    ]
    gap = _gap(summarise(write_run(tmp_path, log)).entries)
    assert gap == Gap(150, 200, 200, pytest.approx(1))
    gap = _gap(summarise(write_run(tmp_path, [r for r in log if r["problem"] != "p7"])).entries)
    assert gap.p == pytest.approx(2**-6)


def test_a_model_that_gave_no_counts_supports_no_claim(tmp_path):
    flags = "--level easy --sizes 150 400 --distractors 0 --questions 3 --pattern skills,subagents"
    _, page = sweep(tmp_path, flags, respond=lambda body: completion(body, "No.", usage=None))
    assert "A flip cannot be seen yet" in page


@pytest.mark.parametrize(
    ("gaps", "said"),
    [
        ([(1, 2, 0), (3, 4, 0)], "does not flip from 1,000 to 2,000 tokens a document: skills"),
        ([(2, 1, 0), (4, 3, 0)], "subagents never used more tokens. Read"),
        ([(1, 2, 0), (3, 3, 1), (6, 5, 0)], "between 1,000 and 3,000 tokens a document, from sk"),
        ([(1, 2, 0), (4, 3, 0), (5, 6, 0)], "; and between 2,000 and 3,000"),
        ([(1, 2, 0), (4, 3, 0.2)], "At 2,000 the gap is not statistically significant"),
        ([(1, 1, 1), (2, 2, 1)], "the same number of tokens"),
    ],
)
def test_the_order_is_told_as_it_is(gaps, said):
    assert said in order([Gap(1000 * n, *gap) for n, gap in enumerate(gaps, 1)])


@pytest.mark.parametrize("level", LEVELS)
def test_the_scripted_model_gets_full_marks_on_a_written_shop_in_every_pattern(level, tmp_path):
    shop = tmp_path / "shop"
    command([str(shop), "--level", level, "--questions", "4", "--distractors", "1"])
    outcome = play(tmp_path / "results", "--suite", shop, "--round", "questions")
    assert [record.score for record in outcome.records] == [1] * 20
