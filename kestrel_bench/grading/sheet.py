"""A CSV file that both we and the user's spreadsheet edit. What we don't change stays as it is."""

import csv
import hashlib
import io
import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path

from kestrel_bench.core.errors import UsageError
from kestrel_bench.core.log import write_whole
from kestrel_bench.core.text import block, listed, spreadsheet
from kestrel_bench.suites.answers import TYPOGRAPHY
from kestrel_bench.suites.files import fault, read_text

_LONGEST_CELL = 30_000  # characters; Excel cuts a cell off at 32,767
# A spreadsheet would save these in another form: 007 as 7, and April 1 as 1-Apr.
_NUMBER_OR_DATE = re.compile(
    r"(?i)(?=.*\d)(?:[\W\det]|[ap]m|(?:jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec)[a-z]*\b)+"
)


class Sheet:
    """The rows below a header, by their place. A missing file is an empty sheet."""

    def __init__(self, path: Path, columns: Sequence[str], needed: Sequence[str]) -> None:
        """The file must have the `needed` columns. Any other of `columns` is added."""
        self.path, self._version = path, _version_of(path)
        text = read_text(path, 100, []) if self._version else ""
        lines = io.StringIO(text if text.strip() else ",".join(columns)).readlines()
        start, self._delimiter = _find_header(path, lines, needed)
        self._title = "".join(lines[:start])
        reader = csv.reader(
            lines[start:], delimiter=self._delimiter, skipinitialspace=True, strict=True
        )
        self._rows: list[list[str]] = []
        self.lines = [start + 1]  # where each row starts in the file
        try:
            for row in reader:
                self._rows.append(row)
                self.lines.append(start + reader.line_num + 1)
        except csv.Error as error:
            cause = f'the quotes are broken ({error}). Quote whole cells, and write "" for a quote.'
            raise fault(path, self.lines[-1], cause) from None
        header = self._rows[0]
        if missing := [name for name in columns if name not in map(comparable, header)]:
            header += [""] * (max(map(len, self._rows)) - len(header)) + missing
        self._at = {name: list(map(comparable, header)).index(name) for name in columns}

    def rows(self) -> Iterator[tuple[int, dict[str, str]]]:
        """Yield each row's place, and its cells by column."""
        for place, row in enumerate(self._rows[1:], 1):
            if row != self._rows[0][: len(row)]:  # a header repeats where two files were joined
                yield place, {name: "".join(row[n : n + 1]).strip() for name, n in self._at.items()}

    def put(self, place: int | None, **cells: str) -> int:
        """Write these cells in a row, or with None in a new one. Returns the row's place."""
        if place is None:
            place = len(self._rows)
            self._rows.append([])
        row = self._rows[place]
        row += [""] * (len(self._rows[0]) - len(row))
        for name, text in cells.items():
            row[self._at[name]] = _as_cell(text)
        return place

    @property
    def is_outdated(self) -> bool:
        """Whether someone else has changed the file since it was read or saved."""
        return self._version != _version_of(self.path)

    def save(self) -> None:
        """Write the file in one step, with the byte-order mark by which Excel knows UTF-8."""
        text = io.StringIO()
        csv.writer(text, delimiter=self._delimiter).writerows(self._rows)
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            write_whole(self.path.resolve(), f"\ufeff{self._title}{text.getvalue()}")
        except OSError as error:
            raise UsageError(
                f"can't write {self.path}: {error.strerror}; close it, or make it writable"
            ) from None
        self._version = _version_of(self.path)


def comparable(text: str) -> str:
    """The text without what case, spacing, typography or a trip through the file can change."""
    words = unicodedata.normalize("NFC", _shortened(text)).translate(TYPOGRAPHY).casefold().split()
    return " ".join(words).lstrip("' ").removesuffix(".")


def _find_header(path: Path, lines: Sequence[str], needed: Sequence[str]) -> tuple[int, str]:
    """The header's line, below any title, and the delimiter that makes it one."""
    for number, line in enumerate(lines[:100]):
        for delimiter in ",;\t|":
            cells = next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True))
            if set(needed) <= set(map(comparable, cells)):
                return number, delimiter
    raise fault(path, 1, f"no header names the columns {listed(needed)}. Add that line.")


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
