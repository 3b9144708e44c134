"""compare BEFORE AFTER as a gate for CI."""

import json
import math
import os
import random
import shutil

import pytest
from logs import PATTERNS, coding, record, scores, write_run
from scripted import in_order, play

import bench
from kestrel_bench import main
from kestrel_bench.core.log import find_run
from kestrel_bench.reports.entries import Group
from kestrel_bench.reports.gate import FAILED, Limits, Scores, decide

GATE = "--fail-on-regression"


def asked(marks, pattern="skills", ids=None, **fields):
    return [
        record(pattern, f"q{ids[n] if ids else n}", mark, turns=[f"Question {n}?"], **fields)
        for n, mark in enumerate(marks)
    ]


def five(marks, **fields):
    return [line for pattern in PATTERNS for line in asked(marks, pattern, **fields)]


def with_last(number, lines, **fields):
    return lines[:-number] + [line | fields for line in lines[-number:]]


def code_run(passed, **fields):
    return [coding(passed=passed, turns=["Write it."], **fields)]


ERROR = {"score": None, "ending": "error", "error_by": "server"}
CRASH = ERROR | {"error_by": "pattern", "explanation": "KeyError: 'x' (mine.py, line 3)"}
OLD_CRASH = CRASH | {"error_by": None}  # as 4c23b5f logged it
UNFINISHED = {"score": None, "ending": "unfinished"}
OPEN = {"score": 0, "unsure": True, "answer": "five or so"}
GOOD, SINGLE = asked([1] * 40), asked([1] * 40, "single")


@pytest.fixture
def gate(tmp_path, capsys):
    def run(before, after, *flags, **header):
        write_run(tmp_path / "a", before, **header)
        write_run(tmp_path / "b", after, model="another", suite="1" * 64, **header)
        code = main(bench.EXPERIMENT, ["compare", "a", "b", "--results", str(tmp_path), *flags])
        out, err = capsys.readouterr()
        return code, json.loads(out) if "--json" in flags else out or err

    return run


@pytest.mark.parametrize(
    ("before", "after", "code", "why"),
    [
        (GOOD, GOOD, 0, "no loss is statistically significant"),
        (asked([0] * 8), asked([1] * 8), 0, "no loss"),
        (GOOD, with_last(5, GOOD, score=0), 0, "no loss"),
        (GOOD, with_last(6, GOOD, score=0), 1, "skills fell by 15.0 points"),
        # One pattern's loss isn't hidden by another's gain.
        (GOOD + asked([0] * 40, "single"), asked([0] * 40) + SINGLE, 1, "skills fell by 100.0"),
        # Crashes.
        (GOOD + SINGLE, with_last(40, GOOD, **CRASH) + SINGLE, 1, "skills newly crashes in 40"),
        (GOOD, with_last(14, GOOD, **OLD_CRASH), 1, "in 14 episodes, with KeyError"),
        (asked([0] * 40), with_last(1, GOOD, **CRASH), 1, "newly crashes in 1 episode"),
        (SINGLE, SINGLE + with_last(1, GOOD, **CRASH), 1, "skills newly crashes"),
        (with_last(2, GOOD, **CRASH), with_last(2, GOOD, **CRASH), 0, "No pattern newly"),
        (with_last(18, GOOD, **CRASH), with_last(18, GOOD, **CRASH), 2, "18 crashed in AFTER"),
        (with_last(18, GOOD, **CRASH), GOOD, 0, "No pattern newly"),
        # Coding.
        (GOOD + code_run(60), GOOD + code_run(0), 1, "skills (coding) fell by 100.0"),
        (code_run(60), code_run(53), 1, "fell by 11.7"),
        (code_run(48), code_run(42), 0, "coding fell by at most 10"),
        (GOOD + code_run(60), GOOD, 2, "skills (coding) lacks 1 of 1"),
        # What is missing.
        (GOOD, with_last(38, GOOD, **ERROR), 2, "38 ended in an error in AFTER"),
        (with_last(5, GOOD, **ERROR), GOOD, 2, "5 ended in an error in BEFORE"),
        (GOOD, with_last(4, GOOD, **ERROR), 0, "no loss"),
        (GOOD, with_last(5, GOOD, **ERROR | {"error_by": "grader"}), 2, "lacks 5 of 40"),
        (GOOD, with_last(3, GOOD[:38], **UNFINISHED), 2, "budget in AFTER and 2 missing from"),
        (GOOD + SINGLE, GOOD, 2, "single lacks 40 of 40 episodes: 40 missing from AFTER"),
        (GOOD, GOOD[:4], 2, "36 missing from AFTER"),
        (GOOD[:20], GOOD, 2, "20 missing from BEFORE"),
        (GOOD + SINGLE, asked([0] * 8), 1, "skills fell by 100.0"),
        (GOOD, asked([0] * 40, seed=7), 2, "missing"),
        (GOOD, asked([0] * 40, stale=True), 2, "missing"),
        (GOOD, with_last(40, GOOD, turns=["Other words?"]), 2, "missing"),
        ([], [], 2, "No episode"),
        # A test that could not have failed.
        (asked([1] * 5), asked([0] * 5), 2, "skills has 5 questions"),
        (five([1] * 5), five([0] * 5), 2, "5 questions"),
        (five([1] * 2) + code_run(60), five([1] * 2) + code_run(60), 2, "2 questions"),
        (with_last(35, GOOD, score=0), asked([0] * 40), 2, "so few right answers"),
        (GOOD + asked([0] * 40, "single"), GOOD + asked([0] * 40, "single"), 0, "no loss"),
        # Open marks.
        (GOOD, with_last(8, GOOD, **OPEN), 2, "8 open marks could change"),
        (with_last(8, GOOD, **OPEN), with_last(8, GOOD, score=0), 2, "8 open marks"),
        (with_last(8, GOOD, **OPEN), with_last(8, GOOD, **OPEN | {"answer": "6?"}), 2, "16 open"),
        (with_last(20, GOOD, **OPEN), with_last(20, GOOD, **OPEN), 0, "no loss"),
        (GOOD, with_last(5, GOOD, **OPEN), 0, "no loss"),
        (GOOD, with_last(8, asked([0] * 40), **OPEN), 1, "skills fell by 80.0"),
    ],
)
def test_the_exit_code_and_the_first_line(gate, before, after, code, why):
    found, text = gate(before, after, GATE)
    first = text.splitlines()[0]
    assert (found, first.split(":")[0]) == (code, ["Passed", "Failed", "Could not check"][code])
    assert why in first
    found, content = gate(before, after, "--json")
    assert (found, content["exit_code"], content["verdict"]) == (0, code, first)


@pytest.mark.parametrize("templates", [1, 5])
def test_questions_of_one_template_count_by_themselves(gate, templates):
    def run(mark):
        return [line | {"cluster": n % templates + 1} for n, line in enumerate(asked([mark] * 100))]

    assert gate(run(1), run(0), GATE)[0] == 1


@pytest.mark.parametrize("shift", [0, 9])  # the same questions flip in each pattern, or others
def test_small_losses_in_every_pattern_add_up(gate, shift):
    def run(marks):
        turned = (marks[n * shift :] + marks[: n * shift] for n in range(5))
        return [line for each in zip(turned, PATTERNS, strict=True) for line in asked(*each)]

    code, text = gate(run([0] * 3 + [1] * 49), run([1] * 3 + [0] * 12 + [1] * 37), GATE)
    assert (code, text.splitlines()[0].count("fell")) == (1, 1)
    assert text.startswith("Failed: The score of all patterns together fell by 17.3 points")


@pytest.mark.parametrize(
    ("after", "flags", "code"),
    [
        (with_last(2, GOOD, score=0), ["--max-drop", "5"], 0),
        (with_last(3, GOOD, score=0), ["--max-drop", "5"], 1),
        (with_last(1, GOOD, score=0), ["--max-drop", "0", GATE], 1),
        (with_last(4, GOOD, score=0), ["--min-score", "90"], 0),
        (with_last(5, GOOD, score=0), ["--min-score", "90%"], 1),
        (with_last(5, GOOD, **OPEN), ["--min-score", "90"], 2),
        (with_last(6, GOOD, score=0), ["--max-drop", "50"], 1),
        (GOOD[:20], ["--min-score", "10"], 2),
        *((GOOD, ["--min-score", bad], 2) for bad in ("0.9", "101", "nan", "-1", "")),
    ],
)
def test_plain_thresholds(gate, after, flags, code):
    assert gate(GOOD, after, *flags)[0] == code


def test_a_threshold_makes_a_few_questions_enough(gate):
    assert gate(GOOD[:5], GOOD[:5], "--max-drop", "10")[0] == 0
    assert gate(GOOD[:5], asked([0] * 5), "--max-drop", "10")[0] == 1
    assert gate(GOOD[:5], asked([0] * 5), "--max-drop", "100")[0] == 2


def test_two_runs_that_were_cut_short_alike_do_not_pass(gate):
    planned = [{"condition": "", "round": "questions", "pattern": "skills", "episodes": 40}]
    code, text = gate(GOOD[:20], GOOD[:20], GATE, planned=planned)
    assert (code, "20 played in neither run" in text) == (2, True)
    assert gate(GOOD, GOOD, GATE, planned=planned)[0] == 0


def simulated_failures(drop, runs=2000):
    """The share of pairs of runs that fail: five patterns on 50 questions of varying difficulty."""
    rng, failures = random.Random(drop), 0
    groups = [Group("", "questions", pattern) for pattern in PATTERNS]
    for _ in range(runs):
        easiness, drawn = [rng.gauss(0, 1.5) for _ in range(50)], []
        for group, skill in zip(groups, (0.2, 0.6, 1.0, 1.4, 1.8), strict=True):
            rates = [1 / (1 + math.exp(-skill - each)) for each in easiness]
            kept = 1 - drop / (sum(rates) / len(rates))  # so that the mean rate falls by `drop`
            drawn += [
                Scores(group, task, rng.random() < rate, rng.random() < rate * kept)
                for task, rate in enumerate(rates)
            ]
        failures += decide(drawn, Limits())[0] == FAILED
    return failures / runs


def test_the_gate_rarely_fails_an_unchanged_system():
    assert simulated_failures(0) <= 0.05


def test_the_gate_catches_a_drop_of_15_points():
    assert simulated_failures(0.15) >= 0.9


def test_questions_pair_by_their_words_and_not_by_their_ids(gate):
    marks = [1, 1, 1, 0, 0, 0]
    after = asked([0, *marks[1:5], 1], ids=range(5, -1, -1)) + asked([1], "single")
    _, text = gate(asked(marks), after)
    text = " ".join(text.split())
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


def test_logs_without_their_questions_pair_by_id_only_on_the_same_suite(gate, tmp_path):
    before, after = scores("skills", [1] * 6), scores("skills", [0] * 6)
    assert gate(before, after, GATE)[0] == 2
    runs = [str(tmp_path / "a"), str(write_run(tmp_path / "b", after))]
    assert main(bench.EXPERIMENT, ["compare", *runs, GATE]) == 1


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
    assert "Of 16 paired episodes, 16 got worse" in " ".join(capsys.readouterr().out.split())

    for length, code in (["--quick"], 2), (["--round", "questions"], 0):  # in a new folder
        play(results, "--pattern", "single", *length, "--name", "after")
        assert main(bench.EXPERIMENT, command) == code
        assert "2 runs are named after; taking the latest" in capsys.readouterr().err

    # Going back to the earlier change plays nothing, but makes its run the latest again.
    first = play(results, *flags, "--name", "after")
    assert not first.requests
    assert main(bench.EXPERIMENT, command) == 1


@pytest.mark.parametrize("times", [("2026-01-02", "2026-01-01"), ("2026-01-02", None), (None,) * 2])
@pytest.mark.parametrize("names", ["ab", "ba"])
def test_the_latest_run_of_a_name_is_not_the_one_last_touched(tmp_path, times, names):
    new, old = (
        write_run(tmp_path / name, GOOD[:3], name="after", last_run=time)
        for name, time in zip(names, times, strict=True)
    )
    os.utime((new if times[0] else old) / "episodes.jsonl", (1, 1))
    assert main(bench.EXPERIMENT, ["report", str(old)]) == 0
    assert find_run("after", tmp_path) == new


@pytest.mark.parametrize("names", ["abc", "aa", "a"])
def test_the_gate_takes_two_runs(tmp_path, capsys, names):
    runs = [str(write_run(tmp_path / name, GOOD)) for name in names]
    assert main(bench.EXPERIMENT, ["compare", *runs, GATE]) == 2
    assert "two different runs" in capsys.readouterr().err
