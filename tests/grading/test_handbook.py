"""The shipped handbook, and how model-written, model-labelled answers to it are marked."""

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


def marks(kind):
    lines = Path(__file__).with_name("model_labelled_handbook.jsonl").read_text("utf-8")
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


def test_no_near_miss_is_right_and_few_right_answers_are_wrong_or_open():
    short, chatty = marks("short"), marks("chatty")
    assert marks("near_miss")[True] == 0
    assert short[False] + chatty[False] <= 0.02 * 120
    assert short[None] <= 60 / 5


@pytest.mark.parametrize(
    ("asked", "expected", "given", "mark"),
    [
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
def test_a_list_or_a_teams_name_may_be_written_another_way(asked, expected, given, mark):
    assert bench.mark(f"ANSWER: {given}", Question("q", (asked,), (expected,)))[1] is mark
