"""The rows of a JSONL or CSV file of questions, each with its line number."""

import csv
import io
import itertools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from kestrel_bench.suites.files import JSON, fault, json_fault

Row = tuple[int | str, dict[str, Any]]  # in a workbook, the line may also name its sheet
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
ASIDE = ("#", "```")  # a comment, or the fence around text copied from a chat
_GAP = re.compile(r"(?:[\s,\[\]\u200b]+|(?:#|//|```).*)*")  # also lets the rows be one JSON list


def json_rows(path: Path, text: str) -> Iterator[Row]:
    line, start, end = 1, 0, 0
    while (gap := _GAP.match(text, end)) and gap.end() < len(text):
        line += text.count("\n", start, gap.end())
        start = gap.end()
        try:
            row, end = JSON.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            raise json_fault(path, line, error) from error
        if not isinstance(row, dict):
            raise fault(path, line, 'write each line as {"question": "...", "answer": ...}.')
        yield line, dict(zip(field_names(path, line, row), row.values(), strict=True))


def csv_rows(path: Path, text: str) -> Iterator[Row]:
    lines = io.StringIO(text)
    first, delimiter, header = _header(path, lines)
    fields = field_names(path, first, header)
    named = [index for index, field in enumerate(fields) if field]
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    width = None
    while True:
        line = first + reader.line_num + 1
        try:
            cells = [cell.strip() for cell in next(reader)]
        except StopIteration:
            return
        except csv.Error as error:
            cause = f'the quotes are broken ({error}). Quote whole cells, and write "" for a quote.'
            raise fault(path, line, cause) from error
        filled = [cell for cell in cells if cell]
        if not filled or cells == header or (len(filled) == 1 and cells[0].startswith(ASIDE)):
            continue
        # An unquoted 28,40 pushes cells to the right, perhaps only an empty one over the edge.
        width = width or len(cells)
        longer = len(cells) != width and max(len(cells), width) > len(header)
        if any(cells[named[-1] + 1 :]) or (longer and fields[named[-1]] != "answer"):
            cause = "the cells don't line up with the header. Put quotes around a cell that holds"
            raise fault(path, line, f"{cause} {delimiter!r}, and name every column.")
        yield line, {fields[index]: cells[index] for index in named if index < len(cells)}


def _header(path: Path, lines: Iterable[str]) -> tuple[int, str, list[str]]:
    """Skip any title rows. The delimiter is the one that makes a line name the needed columns."""
    for number, line in enumerate(itertools.islice(lines, 100), 1):
        for delimiter in ",;\t|":
            cells = next(csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True))
            if is_header(cells):
                return number, delimiter, [cell.strip() for cell in cells]
    raise fault(path, 1, "no header names the columns. Start with the line: question,answer")


def is_header(cells: Iterable[str]) -> bool:
    fields = set(map(_field, cells))
    return "answer" in fields and bool(fields & {"question", "turns", "turn1"})


def field_names(path: Path, line: int, names: Iterable[str]) -> list[str]:
    fields = [_field(name) for name in names]
    seen = set()
    for field in fields:
        if field in seen and READ_FIELDS.fullmatch(field):
            raise fault(path, line, f"two fields both give the {field}. Remove or rename one.")
        seen.add(field)
    return fields


def _field(name: str) -> str:
    """`Expected answer (USD)` is `answer`."""
    bare = re.sub(r"(?<=[\w ])[(\[][^(\[]*[)\]]\s*$|[\W_]", "", name.lower())
    return _ALIASES.get(bare, bare)
