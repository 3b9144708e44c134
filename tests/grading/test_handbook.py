"""The shipped handbook, and how model-written, model-labelled answers to it are marked.

The questions and both sets of answers were written without sight of the grader. One set answers the
product's own prompt. The other's writer saw the expected answers, and was asked to reword them.
"""

import json
from collections import Counter
from pathlib import Path

import pytest

import bench
from kestrel_bench import main
from kestrel_bench.core.suite import Question
from kestrel_bench.suites.built_in import find_suite
from kestrel_bench.suites.documents import read_documents
from kestrel_bench.suites.load import load_suite

FOLDER = find_suite("handbook")
SUITE = load_suite(FOLDER)


def marks(name, kind):
    lines = Path(__file__).with_name(f"model_labelled_{name}.jsonl").read_text("utf-8")
    answers = {row["id"]: row[kind] for row in map(json.loads, lines.splitlines())}
    return Counter(bench.mark(f"ANSWER: {answers[q.id]}", q)[1] for q in SUITE.questions)


def test_the_documents_are_what_import_makes_of_the_word_file(tmp_path):
    source = str(FOLDER / "handbook.docx")
    assert main(bench.EXPERIMENT, ["import", source, "--to", str(tmp_path), "--split", "500"]) == 0
    assert read_documents(tmp_path / "docs", []) == SUITE.documents


def test_a_third_of_the_questions_need_two_documents_and_all_have_a_topic():
    assert Counter(len(question.docs) for question in SUITE.questions) == {1: 40, 2: 20}
    assert all(question.topic for question in SUITE.questions)


def test_each_expected_answer_is_marked_right():
    assert all(bench.mark(f"ANSWER: {q.expected}", q)[1] for q in SUITE.questions)


@pytest.mark.parametrize(("name", "most_open"), [("handbook", 9), ("handbook_reworded", 27)])
def test_no_near_miss_is_right_and_no_right_answer_is_wrong(name, most_open):
    short, chatty = marks(name, "short"), marks(name, "chatty")
    assert marks(name, "near_miss")[True] == short[False] == chatty[False] == 0
    assert short[None] <= most_open


@pytest.mark.parametrize(
    ("asked", "expected", "given", "mark"),
    [
        ("What is the hotel limit?", "$190/night", "$190", True),
        ("What is the hotel limit?", "$190/night", "$190 a week", None),
        ("What is the hotel limit?", "$190/night", "$190 per item", None),
        ("Which sites have parking?", "Leeds, York and Hull", "Hull, Leeds, York", True),
        ("What do I need?", "A visa and a passport", "passport and visa", True),
        ("What do I need?", "A visa and a passport", "passport or visa", None),
        ("Who signs, and who pays?", "Ann and Bo", "Bo and Ann", None),
        ("In which order do they sign?", "Ann and Bo", "Bo, Ann", None),
        ("What are the two fees?", "$5 and $9", "$5, $9", True),
        ("What are the two fees?", "$5 and $9", "$9, $5", None),
        ("Who approves it?", "The Legal department", "Legal", True),
        ("Who approves it?", "The Legal team", "Legal director", None),
    ],
)
def test_a_rate_a_list_or_a_teams_name_may_be_written_another_way(asked, expected, given, mark):
    assert bench.mark(f"ANSWER: {given}", Question("q", (asked,), (expected,)))[1] is mark
