"""compare BEFORE AFTER as a gate for CI."""

import json
import shutil

import pytest
from logs import call, record, write_run
from scripted import in_order, play

import bench
from kestrel_bench import main

GATE = "--fail-on-regression"


def asked(marks, pattern="skills", ids=None, **fields):
    return [
        record(pattern, f"q{ids[n] if ids else n}", mark, turns=[f"Question {n}?"], **fields)
        for n, mark in enumerate(marks)
    ]


@pytest.fixture
def gate(tmp_path, capsys):
    def run(before, after, *flags):
        write_run(tmp_path / "a", before)
        write_run(tmp_path / "b", after, model="another", suite="1" * 64)
        code = main(bench.EXPERIMENT, ["compare", "a", "b", "--results", str(tmp_path), *flags])
        out = capsys.readouterr().out
        return code, json.loads(out) if "--json" in flags else " ".join(out.split())

    return run


@pytest.mark.parametrize(
    ("before", "after", "code"),
    [
        (asked([1] * 8), asked([0] * 6 + [1] * 2), 1),
        (asked([1] * 8), asked([0] * 5 + [1] * 3), 0),  # p = 0.0625
        (asked([0] * 8), asked([1] * 8), 0),
        (asked([1] * 6) + asked([1] * 6, "single"), asked([0] * 6) + asked([1] * 6, "single"), 0),
        (asked([1]), asked([0]), 0),
        (asked([1] * 8), asked([0] * 8, seed=7), 2),
        (asked([1] * 8), asked([0] * 8, "single"), 2),
        (asked([1] * 8), asked([None] * 8), 2),
        (asked([1] * 8), asked([0] * 8, stale=True), 2),
        (asked([1] * 8), [line | {"turns": ["Other words?"]} for line in asked([0] * 8)], 2),
    ],
)
def test_the_exit_code(gate, before, after, code):
    assert gate(before, after, GATE)[0] == code
    assert gate(before, after, "--json")[0] == 0


def test_questions_pair_by_their_words_and_not_by_their_ids(gate):
    marks = [1, 1, 1, 0, 0, 0]
    after = asked([0, *marks[1:5], 1], ids=range(5, -1, -1)) + asked([1], "single")
    _, text = gate(asked(marks), after)
    assert "Worse: skills q5, seed 42: 1 to 0 (unexplained). Question 0? Better: skills q0" in text
    assert "Of 6 paired episodes, 1 got worse and 1 better" in text
    assert "#2: The other run has no match for 1 episode (single 1)" in text


def test_a_repeated_question_keeps_its_id_and_is_paired_once(gate):
    def same(**marks):
        return [record(task=task, score=mark, turns=["Same?"]) for task, mark in marks.items()]

    _, found = gate(same(a=0, b=1, c=1), same(b=1, z=0), "--json")
    assert (found["paired"], found["flipped"]) == (2, [])


def test_a_program_gets_the_same_as_json(gate):
    code, found = gate(asked([1] * 8), asked([0] * 6 + [1] * 2), "--json", GATE)
    [test] = found["comparisons"]
    assert (code, found["regression"], len(found["flipped"])) == (1, True, 6)
    assert (test["pattern"], test["difference"], test["p_holm"]) == ("skills", -0.75, 2**-5)
    assert test["interval"][0] < -0.75 < test["interval"][1] < 0
    flip = found["flipped"][0]
    assert (flip["question"], flip["before"]["score"], flip["after"]["score"]) == (
        "Question 0?",
        1,
        0,
    )


def test_a_log_without_its_questions_pairs_by_its_first_requests(gate):
    def old(mark, closing):
        calls = ([call("Be brief.", f"Question {n}?\n\n{closing}")] for n in range(6))
        return [record(task=f"{mark}{n}", score=mark, calls=each) for n, each in enumerate(calls)]

    assert gate(old(1, "Answer."), old(0, "Answer, please."), GATE)[0] == 1


def test_a_named_run_is_the_before_of_a_change_to_documents_and_prompts(
    tmp_path, capsys, monkeypatch
):
    suite, results = tmp_path / "suite", tmp_path / "results"
    shutil.copytree(bench.SUITE / "docs/policies", suite / "docs")
    shutil.copy(bench.SUITE / "questions.jsonl", suite)
    flags = ("--pattern", "single", "--suite", suite)
    play(results, *flags, "--name", "before")
    with (suite / "docs/returns.md").open("a") as document:
        document.write("\nOne more rule.\n")
    monkeypatch.setattr(bench, "ASK_FOR_ANSWER", "Be quick.\n\nANSWER: <{form}>")
    play(results, *flags, "--name", "after", respond=in_order({"content": "ANSWER: -1"}))
    command = ["compare", "before", "after", GATE, "--results", str(results)]
    assert main(bench.EXPERIMENT, command) == 1
    assert "Of 16 paired episodes, 16 got worse" in capsys.readouterr().out

    play(results, "--pattern", "single", "--quick", "--name", "after")
    assert main(bench.EXPERIMENT, command) == 2
    assert "2 runs are named after" in capsys.readouterr().err


def test_the_gate_takes_two_runs(tmp_path, capsys):
    runs = [str(write_run(tmp_path / name, asked([1]))) for name in "abc"]
    assert main(bench.EXPERIMENT, ["compare", *runs, GATE]) == 2
    assert "only two runs" in capsys.readouterr().err
