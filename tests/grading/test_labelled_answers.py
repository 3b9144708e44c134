"""Replies that a model wrote and labelled without sight of the grader, and how they are marked."""

import json
from collections import Counter
from pathlib import Path

import pytest

import bench
from kestrel_bench.suites.questions import read_questions


def marked(tmp_path, name):
    """Each row of a file, with the mark that its reply gets."""
    rows = list(map(json.loads, Path(__file__).with_name(name).read_text("utf-8").splitlines()))
    path = tmp_path / "questions.jsonl"
    path.write_text("\n".join(json.dumps(row | {"id": n}) for n, row in enumerate(rows)))
    questions = read_questions(path, (), [])
    return [(row, bench.mark(row["reply"], q)[1]) for row, q in zip(rows, questions, strict=True)]


@pytest.mark.parametrize(("name", "right", "left_open"), [("answers", 55, 0), ("typed", 29, 7)])
def test_no_mark_is_against_the_label(tmp_path, name, right, left_open):
    rows = marked(tmp_path, f"model_labelled_{name}.jsonl")
    marks = Counter((row["label"], mark) for row, mark in rows)
    assert marks["wrong", True] == marks["right", False] == 0
    assert (marks["right", True], marks["right", None]) == (right, left_open)


def test_clear_cases_are_decided_and_hard_ones_are_never_mismarked(tmp_path):
    for row, mark in marked(tmp_path, "model_labelled_marks.jsonl"):
        assert mark is row["right"] or (mark is None and not row["sure"]), row
