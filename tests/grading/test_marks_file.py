"""marks.csv as people and spreadsheets save it."""

import csv
import io
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from marking import rows_in

from kestrel_bench.core.errors import UsageError
from kestrel_bench.core.suite import Question
from kestrel_bench.grading.marks import Answer, Mark, Marks

QUESTION = Question("café", ("Hello.", "How long?"), Decimal(4), unit="weeks")
ANSWER = Answer.to(QUESTION, "a month, café")
ROW = '"Hello. How long?",4 weeks,"a month, café"'
HEADER = "question,expected,answer,mark,by\n"


def read(tmp_path, text, encoding="utf-8"):
    (tmp_path / "marks.csv").write_bytes(text.encode(encoding))
    return Marks(tmp_path / "marks.csv", [QUESTION])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "text",
    [
        f"{HEADER}{ROW},right,user",
        f"My marks\r\n\r\n{HEADER}{ROW}, Yes \r\n,,,,\r\n{HEADER}",
        "Mark;Answer;Question\nTRUE;A month,  café.;hello. how long?\n",
        "question\tanswer\tmark\tby\ncafé\ta month, café\tr\t\n",
    ],
)
def test_the_forms_that_people_save_give_the_same_mark(tmp_path, text, encoding):
    assert read(tmp_path, text, encoding).get(ANSWER) == Mark(True)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"{HEADER}{ROW},maybe,", 'line 2: "maybe" is no mark'),
        (f"{HEADER}q,e,a month, or so,right", 'line 2: "or so" is no mark'),
        (f"{HEADER}{ROW},right,\n\n{ROW},wrong,", "line 4: line 2 gives this answer the opposite"),
        (f'{HEADER}q,e,"a,right\nq,e,b,wrong', "line 2: the quotes are broken"),
        (f"{HEADER}q,e,,right", "needs the question and the answer"),
        ("question,answer,verdict\nq,a,right", "no header names the columns"),
    ],
)
def test_a_doubtful_file_is_refused_with_its_line(tmp_path, text, cause):
    with pytest.raises(UsageError, match=cause):
        read(tmp_path, text)


@pytest.mark.parametrize("step", [1, -1])
def test_the_users_mark_wins_over_a_judges(tmp_path, step):
    marks = read(tmp_path, HEADER + "".join([f"{ROW},wrong,big\n", f"{ROW},right,\n"][::step]))
    marks.save({ANSWER: Mark(False, "bigger")})
    assert marks.get(ANSWER) == Marks(marks.path).get(ANSWER) == Mark(True)


def test_a_typed_row_is_tied_to_the_question_and_answer_of_the_day(tmp_path):
    path = read(tmp_path, 'question,answer,mark\ncafé,"a month, café",right').path
    for changed in ({"unit": "days"}, {"turns": ("How soon?",)}):
        question = Question(**vars(QUESTION) | changed)
        marks = Marks(path, [question])
        assert (marks.get(Answer.to(question, ANSWER.given)), marks.lapsed()) == (None, 1)
    assert Marks(path).get(ANSWER) == Mark(True)


def test_saving_keeps_the_users_notes_and_what_was_edited_meanwhile(tmp_path):
    marks = read(tmp_path, HEADER)
    marks.path.write_text("Ours\nquestion;answer;mark;My Notes\n# ask HR\nq;a;wrong;28,40\n")
    marks.save({Answer("p", "e", "b"): Mark(True)})
    assert marks.path.read_text("utf-8-sig").splitlines() == [
        *("Ours", "question;answer;mark;My Notes;expected;by", "# ask HR", "q;a;wrong;28,40"),
        "p;b;right;;e;user",
    ]


@pytest.mark.parametrize(
    "text", ["=1+1", "@x", "-5 or so", "007", "4/5", "April 1", "10 pm", "1E3"]
)
def test_a_spreadsheet_can_neither_run_nor_convert_a_cell(tmp_path, text):
    Marks(tmp_path / "marks.csv").save({Answer("q", text, text): None})
    (row,) = rows_in(tmp_path / "marks.csv")
    assert row["answer"] == row["expected"] == f"'{text}"


def test_curly_quotes_make_no_other_answer():
    assert Answer("q", "e", "it\u2019s \u201cfine\u201d") == Answer("q", "e", """It's "fine".""")


def test_answers_too_long_for_a_cell_stay_apart(tmp_path):
    marks = {Answer("q", "e", "=" * 200_000 + end): Mark(end == "a") for end in "ab"}
    Marks(path := tmp_path / "marks.csv").save(marks)
    assert {answer: Marks(path).get(answer) for answer in marks} == marks


TEXTS = st.text(st.sampled_from("aé1 ,;\"'=.\n\r\t\0\x1b\ufeff\u0301\u2028\ud800#"), max_size=8)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(TEXTS, TEXTS, TEXTS, st.sampled_from(",;\t"), st.booleans())
def test_any_mark_survives_a_spreadsheet(tmp_path_factory, asked, expected, said, delimiter, right):
    path, answer = tmp_path_factory.mktemp("m") / "marks.csv", Answer(f"{asked}?", expected, said)
    if said.strip():
        Marks(path).save({answer: Mark(right)})
        rows, text = csv.reader(io.StringIO(path.read_text("utf-8-sig"))), io.StringIO()
        csv.writer(text, delimiter=delimiter, quoting=csv.QUOTE_ALL).writerows(rows)
        path.write_bytes(text.getvalue().encode())
        assert Marks(path).get(answer) == Mark(right)
