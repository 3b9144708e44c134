"""Drafted questions have files of their own, so that the user's file is never written to."""

import csv
import io
import json
import re
from pathlib import Path

from kestrel_bench.core.log import write_whole
from kestrel_bench.core.text import spreadsheet
from kestrel_bench.suites.answers import DATE

_NAME = re.compile(r"questions\.drafted(?:-(\d{1,6}))?\.csv", re.IGNORECASE)
_HEADER = "\ufeffquestion,answer,docs,quote,drafted_by"  # \ufeff tells Excel that it is UTF-8
# Answers that a spreadsheet leaves alone, and that have one reading: words, or a simple amount.
_PLAIN = re.compile(
    r"(?!(nan|null|inf\w*|true|false)$)[a-z][a-z' ]*"
    r"|[$€£]?(0|[1-9][0-9]{0,11})(\.[0-9]{1,2})?%?(?! [ap]m?$)( [a-z ]+)?",
    re.IGNORECASE,
)


def drafted_files(folder: Path) -> list[Path]:
    """Return a suite's files of drafts, the oldest first."""
    return sorted((path for path in folder.iterdir() if _NAME.fullmatch(path.name)), key=_number)


def add_row(folder: Path, question: str, answer: str, doc: str, quote: str, model: str) -> None:
    """Add a draft to the last file, or to a new one if a spreadsheet has saved that its own way."""
    if not _PLAIN.fullmatch(answer) or DATE.search(answer):
        answer = json.dumps([answer], ensure_ascii=False)  # or 5-7 would become a date, and 007 a 7
    row = io.StringIO()
    # All in quotes: a spreadsheet that splits at ; or a tab must not find a formula after one.
    cells = map(spreadsheet, (question, answer, doc, quote, model))
    csv.writer(row, quoting=csv.QUOTE_ALL).writerow(cells)
    files = drafted_files(folder)
    path, text = folder / "questions.drafted.csv", _HEADER + "\r\n"
    if files:
        saved = files[-1].read_bytes().decode(errors="replace")
        if saved.splitlines()[:1] == [_HEADER] and saved.endswith("\n") and "\ufffd" not in saved:
            path, text = files[-1], saved
        else:
            path = folder / f"questions.drafted-{_number(files[-1]) + 1}.csv"
    write_whole(path, text + row.getvalue())


def _number(path: Path) -> int:
    return int(re.sub(r"\D", "", path.name) or 1)
