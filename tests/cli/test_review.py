"""`review`, and what its marks change with no model call."""

import shutil
from dataclasses import replace

import pytest
from marking import VAGUE, command, marks_in, rows_in, run, summary, write_suite

import bench
import decide
from kestrel_bench import Grade


@pytest.fixture
def suite(tmp_path):
    return write_suite(tmp_path / "suite")


def test_each_distinct_answer_is_shown_once_and_marked_for_every_pattern(tmp_path, suite, capsys):
    folder = run(tmp_path, single=VAGUE, skills=f"{VAGUE.upper()}.").folder
    assert "2 distinct answers wait for a mark: " in (said := capsys.readouterr().err)
    assert said.endswith(f" review {folder}\n")
    assert command("review", folder, keys="rw") == 0
    out, err = capsys.readouterr()
    asked = out[: out.rindex("[q] quit")]
    assert asked.count("Expected: Harbour depot") == 2 and "Where does 1 go?" in asked
    assert "single" not in asked and "skills" not in asked and "wait for" not in err
    assert marks_in(folder) == marks_in(folder, "skills") == ["right by user", "wrong by user"]
    row = {"question": "Where does 0 go?", "expected": "Harbour depot", "mark": "right"}
    assert rows_in(suite / "marks.csv")[0].items() >= {**row, "by": "user"}.items()


def test_marks_hold_in_a_later_run_and_a_repeated_one_writes_nothing(tmp_path, suite):
    folder = run(tmp_path, single=VAGUE).folder
    command("review", folder, keys="rw")
    log = (folder / "episodes.jsonl").read_bytes()
    assert not run(tmp_path, single=VAGUE).paid
    assert (folder / "episodes.jsonl").read_bytes() == log
    later = run(tmp_path, "--fresh", handoffs=VAGUE)
    assert marks_in(later.folder, "handoffs") == ["right by user", "wrong by user"]


@pytest.mark.parametrize(
    ("first", "answer", "change"),
    [
        ({}, VAGUE, {"answer": "Airport depot"}),
        ({}, VAGUE, {"words": "Where did {} come from?"}),
        ({"answer": "4 weeks"}, "4 or 5", {"answer": "4 months"}),
    ],
)
def test_a_changed_question_or_expected_answer_inherits_no_mark(
    tmp_path, first, answer, change, capsys
):
    write_suite(tmp_path / "suite", **first)
    command("review", run(tmp_path, single=answer).folder, keys="rr")
    write_suite(tmp_path / "suite", **change)
    assert marks_in(run(tmp_path, single=answer).folder) == ["open", "open"]
    assert "has 2 marks for a question or an expected answer that" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("keys", "marks"),
    [("", "oo"), ("rq", "ro"), ("sw", "ow"), ("rbwr", "wr"), (["Right", "", " W "], "rw")],
)
def test_keys_skip_go_back_and_quit_with_nothing_lost(tmp_path, suite, keys, marks):
    folder = run(tmp_path, single=VAGUE).folder
    assert command("review", folder, keys=keys) == 0
    assert "".join(mark[0] for mark in marks_in(folder)) == marks


def test_an_unknown_key_in_a_pipe_stops_before_marks_go_to_the_wrong_answers(tmp_path, suite):
    assert command("review", run(tmp_path, single=VAGUE).folder, keys="xr") == 2
    assert not (suite / "marks.csv").exists()


def test_the_user_overrules_code_and_deleting_the_row_undoes_it(tmp_path, suite):
    outcome = run(tmp_path, single="the quay")
    folder, before = outcome.folder, outcome.records
    command("review", folder, keys="rr")
    assert marks_in(folder) == ["wrong by code"] * 2
    command("review", folder, "--all", keys="r")
    assert marks_in(folder) == ["right by user", "wrong by code"]
    assert outcome.records[0].cause is None
    (suite / "marks.csv").write_text("question,answer,mark\n")
    command("report", folder)
    assert outcome.records == before


def test_where_most_patterns_agree_it_asks_whether_the_expected_answer_is_wrong(tmp_path, capsys):
    write_suite(tmp_path / "suite", 3, answer="$20")
    skills = ["25.00", "25", "30"].__getitem__
    folder = run(tmp_path, single="$25", skills=skills, handoffs="20").folder
    command("review", folder, keys="ew")
    out, err = capsys.readouterr()
    assert out.count("2 of 3 patterns gave this answer. Is the expected answer wrong?") == 2
    assert "Correct the suite's answer to '$25', for: Where does 0 go?" in err
    agreed = ["right by user", "wrong by user", "wrong by code"]
    assert marks_in(folder) == marks_in(folder, "skills") == agreed
    assert marks_in(folder, "handoffs") == ["wrong by user", "right by code", "right by code"]
    command("review", folder)
    assert "No answer waits" in capsys.readouterr().err


def test_csv_adds_rows_to_fill_in_which_report_then_applies(tmp_path, suite):
    folder, path = run(tmp_path, single=VAGUE).folder, suite / "marks.csv"
    for _ in range(2):
        assert command("review", folder, "--csv") == 0
    assert [(row["answer"], row["mark"]) for row in rows_in(path)] == [(VAGUE, "")] * 2
    path.write_text(path.read_text("utf-8-sig").replace('",,', '",Right,', 1))
    command("report", folder)
    assert marks_in(folder) == ["right by user", "open"]


def test_a_review_changes_the_verdict_and_the_gate(tmp_path):
    suite = write_suite(tmp_path / "suite", 12)
    answers = {"skills": "Harbour depot", "single": VAGUE}
    before = run(tmp_path, "--name", "before", "--fresh", **answers).folder
    after = run(tmp_path, "--name", "after", "--fresh", **answers | {"single": "no depot"}).folder
    verdicts = summary(before)["verdicts"]
    command("review", before, keys="r" * 12)
    assert summary(before)["verdicts"] != verdicts
    command("review", after, "--csv")
    text = (suite / "marks.csv").read_text("utf-8-sig")
    for mark, code in (("wrong", 1), ("right", 0)):
        (suite / "marks.csv").write_text(text.replace("no depot,,", f"no depot,{mark},"))
        assert command("compare", before, after, "--fail-on-regression") == code


def test_a_review_changes_the_race_and_the_next_race_is_steered_by_it(tmp_path):
    write_suite(tmp_path / "suite", 28)
    race = {"experiment": decide.EXPERIMENT, "single": VAGUE, "skills": "Harbour depot"}
    first = run(tmp_path, "--margin", 40, **race)
    assert summary(first.folder)["decision"]["pattern"] != "skills"
    command("review", first.folder, keys="w" * 28)
    assert summary(first.folder)["decision"]["pattern"] == "skills"
    second = run(tmp_path, "--margin", 40, "--fresh", **race)
    assert summary(second.folder)["decision"]["pattern"] == "skills"
    assert set(marks_in(second.folder)) == {"wrong by user"}
    assert len(second.records) < len(first.records)


def test_marks_on_a_shipped_suite_go_under_results(tmp_path):
    only = "--only", "warehouse-assembly"
    folder = run(tmp_path, *only, suite="handbook", single="some gate or other").folder
    command("review", folder, keys="w")
    assert len(rows_in(tmp_path / "results/handbook/marks.csv")) == 1
    assert marks_in(folder) == ["wrong by user"]


def test_a_moved_suite_is_asked_for_and_the_run_keeps_its_marks(tmp_path, suite, capsys):
    folder = run(tmp_path, single=VAGUE).folder
    command("review", folder, keys="r")
    moved = shutil.move(suite, tmp_path / "moved")
    assert command("report", folder) == 0 and marks_in(folder) == ["right by user", "open"]
    assert command("review", folder) == 2 and "--suite" in capsys.readouterr().err
    assert command("review", folder, "--suite", "handbook") == 2
    assert command("review", folder, "--suite", moved, keys="w") == 0
    assert marks_in(folder) == ["right by user", "wrong by user"]


def test_a_reply_is_marked_whole_and_stays_text_in_the_terminal(tmp_path, capsys):
    write_suite(tmp_path / "suite", 1, answer="Sorry!\nIt goes to the depot.", type="reply")
    folder = run(tmp_path, single="x\n\x1b[2Jtry the depot").folder
    capsys.readouterr()
    command("review", folder, keys="r")
    out = capsys.readouterr().out
    assert "\x1b" not in out and "            \\x1b[2Jtry the depot" in out
    assert marks_in(folder) == ["right by user"]


def test_a_grader_of_ones_own_can_leave_a_mark_open(tmp_path, suite):
    unsure = Grade(ending="answered", score=0, unsure=True, answer=[1, 2])
    own = replace(bench.EXPERIMENT, grade=lambda episode, reply: unsure)
    folder = run(tmp_path, experiment=own, single="x").folder
    command("review", folder, keys="rw")
    assert marks_in(folder) == ["right by user", "wrong by user"]
