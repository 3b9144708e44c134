from datetime import date, time
from decimal import Decimal

import pytest
from openpyxl import Workbook

from kestrel_bench.core.errors import UsageError
from kestrel_bench.suites.load import load_suite


def load(folder, book):
    (folder / "docs").mkdir()
    (folder / "docs" / "hire.md").write_text("# Hire")
    book.save(folder / "Questions.XLSX")
    return load_suite(folder)


def workbook(*rows):
    book = Workbook()
    for row in rows:
        book.active.append(row)
    return book


def test_answers_are_read_as_the_spreadsheet_shows_them(tmp_path):
    cases = [
        (2.675, '"$"#,##0.00', Decimal("2.68")),
        (0.1 + 0.2, "General", Decimal("0.3")),
        (1.234, "General", Decimal("1.234")),
        (0, "General", Decimal(0)),
        (0.125, "0.0%", Decimal("12.5")),
        (0.01125, "0.000%", Decimal("1.125")),
        (0.256, ".00", Decimal("0.26")),
        (1234.5, "#,##0.00\\ [$€-407]", Decimal("1234.5")),
        (date(2026, 3, 4), "yyyy", Decimal(2026)),
        (date(2026, 3, 4), "dddd", ("Wednesday",)),
        (time(0, 5, 30), "mm:ss", ("05:30",)),
        (42, "00000", ("00042",)),
        (date(2026, 3, 4), "dd/mm/yyyy", ("2026-03-04",)),
        (date(2026, 3, 1), "mmm yyyy", ("March 2026",)),
        (time(21, 30), "h:mm AM/PM", ("9:30 PM",)),
    ]
    book = workbook(["Question", "Answer"], *([f"q{n}", case[0]] for n, case in enumerate(cases)))
    for row, (_, form, _) in enumerate(cases, 2):
        book.active.cell(row, 2).number_format = form
    assert [q.answer for q in load(tmp_path, book).questions] == [case[2] for case in cases]


def test_titles_merged_cells_and_several_sheets_are_read(tmp_path):
    book = workbook(["Our quiz"], [], ["question", "answer"], ["Prices"], ["a", 5], ["b"])
    book.active.merge_cells("A4:B4")
    book.active.merge_cells("B5:B6")
    book.create_sheet("Notes").append(["To do"])
    more = book.create_sheet("More")
    more.append(["answer", "question"])
    more.append([7, "c"])
    suite = load(tmp_path, book)
    assert [(*q.turns, q.answer) for q in suite.questions] == [("a", 5), ("b", 5), ("c", 7)]
    assert '"Notes"' in suite.notes[0]


def test_a_formula_that_was_never_calculated_is_refused(tmp_path):
    with pytest.raises(UsageError, match="B2 was never calculated"):
        load(tmp_path, workbook(["question", "answer"], ["a", "=1+1"]))


@pytest.mark.parametrize("form", ['0.0,,"M"', "000\\-0000", '"INV-"0000', '"Yes";;"No"'])
def test_a_format_that_shows_something_else_than_the_number_is_refused(tmp_path, form):
    book = workbook(["question", "answer"], ["a", 1500000])
    book.active["B2"].number_format = form
    with pytest.raises(UsageError, match="B2 has the format"):
        load(tmp_path, book)


def test_a_csv_beside_the_workbook_is_read_instead(tmp_path):
    (tmp_path / "questions.csv").write_text("question,answer\na,1\n")
    (tmp_path / "questions.drafted.xlsx").touch()
    suite = load(tmp_path, workbook(["question", "answer"], ["a", 2]))
    assert suite.questions[0].answer == 1
    assert "XLSX is not read" in suite.notes[0]
    assert "drafted.xlsx is not read" in suite.notes[1]


def test_answers_that_show_other_numbers_than_they_hold_are_refused_together(tmp_path):
    cells = [(28.4, "0"), (0.125, "0%"), (0.004, "0.00"), (28, "0")]
    book = workbook(["question", "answer"], *([f"q{n}", cell[0]] for n, cell in enumerate(cells)))
    for row, (_, form) in enumerate(cells, 2):
        book.active.cell(row, 2).number_format = form
    with pytest.raises(UsageError, match=r"B2 holds 28.4 but shows 28.*\n.*B3.*\n.*B4.*$"):
        load(tmp_path, book)


@pytest.mark.parametrize("hidden", [[3], [2, 4]])
def test_hidden_rows_are_left_out_with_a_note(tmp_path, hidden):
    book = workbook(["question", "answer"], ["a", 2], ["b", 3], ["c", 4])
    for row in hidden:
        book.active.row_dimensions[row].hidden = True
    suite = load(tmp_path, book)
    assert {q.answer for q in suite.questions} == {2, 3, 4} - set(hidden)
    assert f"{len(hidden)} hidden row" in suite.notes[0]
