"""Replies that a model wrote and labelled without sight of the grader, and how they are marked."""

import json
from collections import Counter
from pathlib import Path

import pytest

import bench
from kestrel_bench.suites.questions import read_questions


@pytest.mark.parametrize(
    ("name", "right", "accepted", "wrong"), [("answers", 55, 55, 40), ("typed", 36, 34, 24)]
)
def test_no_wrong_answer_is_accepted_and_few_right_ones_rejected(
    tmp_path, name, right, accepted, wrong
):
    lines = Path(__file__).with_name(f"model_labelled_{name}.jsonl").read_text("utf-8")
    rows = [json.loads(line) for line in lines.splitlines()]
    path = tmp_path / "questions.jsonl"
    path.write_text("\n".join(json.dumps(row | {"id": n}) for n, row in enumerate(rows)))
    marked = Counter(
        (row["label"], bench.mark(row["reply"], question)[1])
        for row, question in zip(rows, read_questions(path, (), []), strict=True)
    )
    assert (marked["wrong", True], marked["wrong", False]) == (0, wrong)
    assert (marked["right", True], marked["right", False]) == (accepted, right - accepted)
