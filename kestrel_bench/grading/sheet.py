"""The rows of marks.csv, which both we and the user edit. What we don't change stays as it is."""

import csv
import hashlib
import io
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from kestrel_bench.core.errors import UsageError
from kestrel_bench.core.log import write_whole
from kestrel_bench.core.text import block, spreadsheet
from kestrel_bench.suites.answers import TYPOGRAPHY
from kestrel_bench.suites.files import Faults, read_text, refuse
from kestrel_bench.suites.rows import csv_cells, find_header

_COLUMNS = ("question", "expected", "answer", "mark", "by")
_LONGEST_CELL = 30_000  # characters; Excel cuts a cell off at 32,767
# A spreadsheet would save these in another form: 007 as 7, and April 1 as 1-Apr.
_NUMBER_OR_DATE = re.compile(
    r"(?i)(?=.*\d)(?:[\W\det]|[ap]m|(?:jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec)[a-z]*\b)+"
)


class Sheet:
    """The file's rows, each known by the line on which it starts. The file need not exist."""

    def __init__(self, path: Path) -> None:
        self._path, self._version = path, _version_of(path)
        text = read_text(path, 100, []) if self._version else ""
        lines = io.StringIO(text if text.strip() else ",".join(_COLUMNS)).readlines()
        first, self._delimiter, _ = find_header(path, lines, _is_header, "question,answer,mark")
        faults: Faults = []
        self._rows = csv_cells(lines, first, self._delimiter, faults)
        refuse(path, faults)
        self._title, self._header = "".join(lines[: first - 1]), self._rows[first]
        if missing := [name for name in _COLUMNS if name not in map(comparable, self._header)]:
            width = max(map(len, self._rows.values()))
            self._header += [""] * (width - len(self._header)) + missing
        self._at = {name: list(map(comparable, self._header)).index(name) for name in _COLUMNS}

    def rows(self) -> Iterator[tuple[int, dict[str, str]]]:
        """Yield each row's line, and its cells by column."""
        for line, row in self._rows.items():
            if row != self._header[: len(row)]:  # a header repeats where two files were joined
                yield line, {name: "".join(row[n : n + 1]).strip() for name, n in self._at.items()}

    def put(self, line: int | None, **cells: str) -> int:
        """Write these cells in a row, or with None in a new one. Returns the row's line."""
        line = line or next(reversed(self._rows)) + 1
        row = self._rows.setdefault(line, [])
        row += [""] * (len(self._header) - len(row))
        for name, text in cells.items():
            row[self._at[name]] = _as_cell(text)
        return line

    def is_outdated(self) -> bool:
        """Whether someone else has changed the file since it was read or saved."""
        return self._version != _version_of(self._path)

    def save(self) -> None:
        """Write the file in one step, with the byte-order mark by which Excel knows UTF-8."""
        text = io.StringIO()
        csv.writer(text, delimiter=self._delimiter).writerows(self._rows.values())
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            write_whole(self._path.resolve(), f"\ufeff{self._title}{text.getvalue()}")
        except OSError as error:
            message = f"can't write {self._path}: {error.strerror}; close it, or make it writable"
            raise UsageError(message) from None
        self._version = _version_of(self._path)


def comparable(text: str) -> str:
    """The text without what case, spacing, typography or a trip through the file can change."""
    words = unicodedata.normalize("NFC", _shortened(text)).translate(TYPOGRAPHY).casefold().split()
    return " ".join(words).lstrip("' ").removesuffix(".")


def _is_header(cells: list[str]) -> bool:
    return {"question", "answer", "mark"} <= set(map(comparable, cells))


def _version_of(path: Path) -> tuple[int, int] | None:
    found = path.stat() if path.exists() else None
    return (found.st_mtime_ns, found.st_size) if found else None


def _shortened(text: str) -> str:
    text = block(text.strip())
    if len(text.lstrip("'")) <= _LONGEST_CELL:
        return text
    return f"{text[: _LONGEST_CELL // 2]}... {hashlib.sha256(text.encode()).hexdigest()}"


def _as_cell(text: str) -> str:
    """An apostrophe in front makes a spreadsheet leave a cell as it is."""
    text = _shortened(text)
    if len(text) < 40 and not text.startswith("'") and _NUMBER_OR_DATE.fullmatch(text):
        return f"'{text}"
    return str(spreadsheet(text))
