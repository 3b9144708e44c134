"""Drafted questions have files of their own, so that the user's file is never written to."""

import csv
import io
import json
import re
from collections.abc import Iterable, Mapping
from decimal import Decimal
from pathlib import Path

from kestrel_bench.core.log import write_whole
from kestrel_bench.core.suite import Question
from kestrel_bench.core.text import count, spreadsheet

_NAME = re.compile(r"questions\.drafted(?:-(\d{1,6}))?\.csv", re.IGNORECASE)
_COLUMNS = ("question", "answer", "type", "docs", "quote", "drafted_by")
_HEADER = "\ufeff" + ",".join(_COLUMNS)  # without the mark, Excel doesn't take it for UTF-8


def drafted_files(folder: Path) -> list[Path]:
    return sorted((path for path in folder.iterdir() if _NAME.fullmatch(path.name)), key=_number)


def with_drafts(
    own: tuple[Question, ...], drafts: tuple[Question, ...], notes: list[str]
) -> tuple[Question, ...]:
    """A draft that the user has copied into their own file counts once, as it stands there."""
    ids, asked = {q.id for q in own}, {q.turns for q in own}
    new = tuple(q for q in drafts if q.id not in ids and q.turns not in asked)
    if twice := len(drafts) - len(new):
        notes.append(f"Left out: {count(twice, 'drafted row')} that another file has too.")
    return own + new


def row_of(question: Question) -> dict[str, str]:
    """Cells that a spreadsheet neither runs nor turns into something else."""
    answer = question.answer
    if isinstance(answer, Decimal):
        cell = re.sub(r"(\.\d{3})$", r"\g<1>0", f"{answer:f}")  # 1.125 could be a thousand
    elif len(answer) == 1 and re.fullmatch(
        r"(?i)(?!(nan|null|inf\w*|true|false)$)[a-z ]+", answer[0]
    ):
        cell = answer[0]
    else:  # 5-7 would become a date, and 007 a 7
        cell = json.dumps(answer, ensure_ascii=False)
    texts = (question.type, ", ".join(question.docs), question.quote, question.drafted_by)
    cells = [spreadsheet(question.turns[0]), cell, *map(spreadsheet, texts)]
    return dict(zip(_COLUMNS, map(str, cells), strict=True))


def add_row(folder: Path, row: Mapping[str, str]) -> None:
    """Add to the last file, or start another if a spreadsheet has saved that one in its own way."""
    files = drafted_files(folder)
    path, text = folder / "questions.drafted.csv", _HEADER + "\r\n"
    if files:
        saved = files[-1].read_bytes().decode(errors="replace")
        if saved.splitlines()[:1] == [_HEADER] and saved.endswith("\n") and "\ufffd" not in saved:
            path, text = files[-1], saved
        else:
            path = folder / f"questions.drafted-{_number(files[-1]) + 1}.csv"
    write_whole(path, text + _line(row[column] for column in _COLUMNS))


def _line(cells: Iterable[str]) -> str:
    line = io.StringIO()
    # All in quotes: a spreadsheet that splits at ; or a tab must not find a formula after one.
    csv.writer(line, quoting=csv.QUOTE_ALL).writerow(cells)
    return line.getvalue()


def _number(path: Path) -> int:
    return int(re.sub(r"\D", "", path.name) or 1)
