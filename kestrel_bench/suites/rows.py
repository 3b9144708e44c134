"""The rows of a JSONL or CSV file. A row that can't be read is added to a list of faults."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from statistics import mode
from typing import Any

from kestrel_bench.suites.files import BAD_JSON, JSON, MOST_FAULTS, Faults, Line, fault

Row = tuple[Line, dict[str, Any]]  # where it is, and its fields
READ_FIELDS = re.compile(r"id|question|turn(s|\d+)|answer|docs|template")

_ALIASES = {
    "questions": "question",
    "answers": "answer",
    "expected": "answer",
    "expectedanswer": "answer",
    "correctanswer": "answer",
    "questionid": "id",
    "doc": "docs",
    "document": "docs",
    "documents": "docs",
    "followup": "turn2",
}
COMMENT = ("#", "```")  # the second is the fence around text that was copied from a chat
_GAP = re.compile(r"(?:[\s,\[\]\u200b]+|(?:#|//|```).*)*")  # also lets the rows be one JSON list
_NEXT_OBJECT = re.compile(r"^\{|\Z", re.MULTILINE)
# What is left in two cells by an unquoted 28,40 or $1,250.
_SPLIT_NUMBER = re.compile(
    r"[^\w,]{0,3}(?:[A-Z]{2,3}\W?)?\d{1,9},(?:\d{1,4}(?: ?[^\w\s].*| [A-Z]{3})?|\d{3}\b.*)"
    r"|[$€£]\d+,\d\d .*"
)
_MAY_HOLD_NUMBERS = re.compile(
    r"id|docs|question|turns?\d*|case|page|section|line|row|no|number|points?|score|weight|level"
    r"|difficulty|priority"
)


def json_rows(text: str, faults: Faults) -> Iterator[Row]:
    """Yield each object of a JSONL file."""
    line, start, end = 1, 0, 0
    while (gap := _GAP.match(text, end)) and gap.end() < len(text) and len(faults) <= MOST_FAULTS:
        line += text.count("\n", start, gap.end())
        start = gap.end()
        try:
            row, end = JSON.raw_decode(text, start)
            if not isinstance(row, dict):
                raise TypeError('write each line as {"question": "...", "answer": ...}.')
        except (ValueError, RecursionError, TypeError) as error:
            cause = str(error) if isinstance(error, TypeError) else BAD_JSON.format(error)
            faults.append((line, cause))
            end = next(_NEXT_OBJECT.finditer(text, start + 1)).start()
            continue
        if cause := _repeated(fields := list(map(_field, row))):
            faults.append((line, cause))
        else:
            yield line, dict(zip(fields, row.values(), strict=True))


def find_header(
    path: Path, lines: list[str], fits: Callable[[list[str]], bool], example: str
) -> tuple[int, str, list[str]]:
    """Return the first line whose cells fit, the delimiter that gives them, and those cells."""
    for number, line in enumerate(lines[:100], 1):
        for delimiter in ",;\t|":
            cells = next(csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True))
            if fits(cells):
                return number, delimiter, [cell.strip() for cell in cells]
    raise fault(path, 1, f"no header names the columns. Start with the line: {example}")


def csv_cells(lines: list[str], first: int, delimiter: str, faults: Faults) -> dict[int, list[str]]:
    """Return the cells of each row from the line `first` on, by the line on which it starts."""
    reader = csv.reader(lines[first - 1 :], delimiter=delimiter, skipinitialspace=True, strict=True)
    rows = {}
    while (line := first + reader.line_num) <= len(lines):
        try:
            rows[line] = next(reader)
        except csv.Error as error:
            cause = f'the quotes are broken ({error}). Quote whole cells, and write "" for a quote.'
            faults.append((line, cause))
    return rows


def csv_rows(path: Path, text: str, faults: Faults) -> Iterator[Row]:
    """Yield each row of a CSV file of questions below its header."""
    lines = io.StringIO(text).readlines()
    first, delimiter, header = find_header(path, lines, is_header, "question,answer")
    fields = field_names(path, first, header)
    named = [index for index, field in enumerate(fields) if field]
    rows = {}
    for line, written in csv_cells(lines, first + 1, delimiter, faults).items():
        cells = [cell.strip() for cell in written]
        if any(cells) and cells != header and (any(cells[1:]) or not cells[0].startswith(COMMENT)):
            rows[line] = cells
    split = _split_numbers(rows, fields, text) if delimiter == "," else {}
    width = mode([*map(len, rows.values()), len(header)])
    for line, cells in rows.items():
        # An unquoted 28,40 pushes cells to the right, perhaps only an empty one over the edge.
        longer = len(cells) != width and max(len(cells), width) > len(header)
        if any(cells[named[-1] + 1 :]) or (longer and fields[named[-1]] != "answer"):
            cause = "the cells don't line up with the header. Put quotes around a cell that holds"
            faults.append((line, f"{cause} {delimiter!r}, and name every column."))
        elif line in split:
            cause = f"{split[line]} is ambiguous: it could be one number or two cells."
            faults.append((line, f"{cause} Put quotes around the answer."))
        else:
            yield line, {fields[index]: cells[index] for index in named if index < len(cells)}


def _split_numbers(rows: dict[int, list[str]], fields: list[str], text: str) -> dict[int, str]:
    """By line, each answer that may have lost its last digits to the next column."""
    at = fields.index("answer") + 1
    if at == len(fields) or _MAY_HOLD_NUMBERS.fullmatch(fields[at]):
        return {}
    numbered = {line: row for line, row in rows.items() if "".join(row[at : at + 1])[:1].isdigit()}
    pairs = {line: ",".join(row[at - 1 : at + 1]) for line, row in numbered.items()}
    fitting = {line: pair for line, pair in pairs.items() if _SPLIT_NUMBER.fullmatch(pair)}
    # The column may be one of numbers: it has them beside other answers too, or counts 1, 2, 3.
    figures = [line for line, row in numbered.items() if row[at].isdigit()]
    counts = len(figures) == len(rows) > 1 and any(len(row[at]) == 1 for row in rows.values())
    if counts or set(figures) - set(fitting):
        return {}
    lines = text.split("\n")
    spans = {line: lines[line - 1 : line + "".join(rows[line]).count("\n")] for line in fitting}
    return {line: pair for line, pair in fitting.items() if pair in "\n".join(spans[line])}


def is_header(cells: Iterable[str]) -> bool:
    """Whether these cells name a question's column and an answer's."""
    fields = set(map(_field, cells))
    return "answer" in fields and bool(fields & {"question", "turns", "turn1"})


def field_names(path: Path, line: int, names: Iterable[str]) -> list[str]:
    """Return the field that each column of a header stands for."""
    fields = [_field(name) for name in names]
    if cause := _repeated(fields):
        raise fault(path, line, cause)
    return fields


def _repeated(fields: list[str]) -> str:
    twice = [
        field for field, n in Counter(fields).items() if n > 1 and READ_FIELDS.fullmatch(field)
    ]
    return f"two fields both give the {twice[0]}. Remove or rename one." if twice else ""


def _field(name: str) -> str:
    """The field that a column's name stands for: `answer` for "Expected answer (USD)"."""
    bare = re.sub(r"(?<=[\w ])[(\[][^(\[]*[)\]]\s*$|[\W_]", "", name.lower())
    return _ALIASES.get(bare, bare)
