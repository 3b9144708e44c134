"""A PDF as Markdown: its headings, lists and tables, without what runs along every page."""

import itertools
import logging
import re
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pdfplumber
from pdfminer.pdfdocument import PDFEncryptionError
from pdfplumber.utils.exceptions import PdfminerException

from kestrel_bench.authoring.importing.pages import BULLET, Piece, read_page
from kestrel_bench.authoring.importing.tables import pipe_table
from kestrel_bench.core.text import listed
from kestrel_bench.suites.files import MEGABYTE, TOO_BIG, UNPACKED_MEGABYTES, fault

MOST_PAGES = 2_000

_Row = list[Piece]  # pieces that stand side by side
_MARGIN = 0.12  # of a page's height
_TALLEST_CELL = 8  # lines; anything taller is a column of the page
_CLAUSE = re.compile(r"\d{1,3}(\.\d+)*\.?")
_ITEM = re.compile(r"\(?(\d{1,3}|[a-z]|[ivx]+)[.)] |\d+(\.\d+)+\.? [A-Z]")
_PAGE_NUMBER = re.compile(r"(?i)page \d+( ?(of|/) ?\d+)?")


def from_pdf(path: Path, notes: list[str]) -> str:
    pages, heights = _read(path, notes)
    sizes: Counter[float] = Counter()
    for piece in itertools.chain(*pages):
        sizes[piece.size] += len(piece.text)
    body = max(sizes, key=lambda size: sizes[size], default=0)
    blank = [str(number) for number, page in enumerate(pages, 1) if not page]
    pages = _without_running_lines(pages, heights, body, notes)
    rows = [_rows(page) for page in pages]
    for above, below in itertools.pairwise(filter(None, rows)):
        if above:
            _take_overflow(above[-1], below)
    text = "".join(_markdown(rows, body))
    if not text.strip():
        raise fault(path, None, "this has no upright text, and may be a scan. Run OCR on it.")
    if unknown := len(re.findall(r"\(cid:\d+\)", text)):
        if unknown > len(text) / 50:
            raise fault(path, None, "its fonts don't say which letters they draw. Run OCR on it.")
        notes.append("Some letters can't be read. Search for (cid: and correct them.")
    unruled = [
        str(number)
        for number, page in enumerate(rows, 1)
        if any(above[1:] and below[1:] for above, below in itertools.pairwise(page))
    ]
    if unruled:
        notes.append(f"Check the columns of the unruled tables on page {listed(unruled, most=10)}.")
    if blank:
        notes.append(f"No text on page {listed(blank, most=10)}. A scan needs OCR first.")
    return text


def _read(path: Path, notes: list[str]) -> tuple[list[list[Piece]], list[float]]:
    _check_unpacked_size(path)
    logging.getLogger("pdfminer").setLevel(logging.ERROR)  # it warns of every odd font
    pages, heights, pictured = [], [], []
    try:
        with pdfplumber.open(path) as pdf:
            if len(pdf.pages) > MOST_PAGES:
                raise fault(path, None, f"the limit is {MOST_PAGES:,} pages. Split the file.")
            for page in pdf.pages:
                pages.append(read_page(page, notes))
                heights.append(page.height)
                if pages[-1] and any(i["height"] > page.height * _MARGIN for i in page.images):
                    pictured.append(str(page.page_number))
                page.close()
    except PdfminerException as error:
        if isinstance(error.args[0], PDFEncryptionError):
            raise fault(path, None, "this is encrypted. Save it without a password.") from error
        raise
    if pictured:
        notes.append(f"Left out the pictures on page {listed(pictured, most=10)}.")
    return pages, heights


def _check_unpacked_size(path: Path) -> None:
    """The library would unpack a stream of any size. It never unpacks a picture."""
    room = UNPACKED_MEGABYTES * MEGABYTE
    for part in path.read_bytes().split(b"endstream"):
        head, _, stream = part.partition(b"stream")
        if not re.search(rb"/Subtype\s*/Image", head[-1000:]):
            with suppress(zlib.error):
                room -= len(zlib.decompressobj().decompress(stream.lstrip(b"\r\n"), room + 1))
        if room < 0:
            raise fault(path, None, TOO_BIG)


def _without_running_lines(
    pages: list[list[Piece]], heights: list[float], body: float, notes: list[str]
) -> list[list[Piece]]:
    """Such a line recurs at one height in the margin, unchanged but for the page's number."""
    found = [
        (number, line, set_off, _keys(line, number))
        for number, (page, height) in enumerate(zip(pages, heights, strict=True))
        for line, set_off in _margin_lines(page, height)
    ]
    seen = Counter(key for _, _, set_off, keys in found if set_off for key in keys)
    dropped, examples = set[tuple[int, Piece]](), dict[int, str]()
    for number, line, _, keys in found:
        text = " ".join(piece.text for piece in line)
        recurs = max(seen[key] for key in keys) >= max(2, len(pages) / 3)
        if (recurs and line[0].size < body * 1.25) or _PAGE_NUMBER.fullmatch(text):
            dropped |= {(number, piece) for piece in line}
            examples.setdefault(round(line[0].top), f'"{text}"')
    if examples:
        notes.append(f"Left out the running lines {listed(examples.values(), most=4)}.")
    return [[p for p in page if (number, p) not in dropped] for number, page in enumerate(pages)]


def _margin_lines(page: list[Piece], height: float) -> Iterator[tuple[_Row, bool]]:
    """The lines at the top and the foot, and whether a gap sets each off from the rest."""
    ordered = sorted(page, key=lambda piece: (round(piece.top), piece.left))
    lines = [list(line) for _, line in itertools.groupby(ordered, lambda piece: round(piece.top))]
    for side in (lines, lines[::-1]):
        pending = []
        for line, inner in itertools.zip_longest(side[:4], side[1:5]):
            piece = line[0]
            outer = piece.top if side is lines else height - piece.bottom
            if piece.grid or outer > height * _MARGIN:
                break
            pending.append(line)
            if not inner or max(inner[0].top - piece.bottom, piece.top - inner[0].bottom) > 6:
                yield from ((line, True) for line in pending)
                pending = []
        yield from ((line, False) for line in pending)


def _keys(line: _Row, page: int) -> set[tuple[object, ...]]:
    text, top = " ".join(piece.text for piece in line), round(line[0].top)
    numbers = re.finditer(r"\d{1,5}", text)
    return {(top, text)} | {
        (top, text[: n.start()], int(n[0]) - page, text[n.end() :]) for n in numbers
    }


def _rows(pieces: list[Piece]) -> list[_Row]:
    """Lines of text, and the rows of tables that have no ruling."""
    rows: list[_Row] = []
    for piece in pieces:
        row = rows[-1] if rows else []
        if not row or piece.grid or row[0].grid:
            rows.append([piece])
        elif row[1:] and _wraps(row[-1], piece) and piece.left > row[-2].right:
            row[-1] = _joined([row[-1], piece])
        elif piece.left < row[-1].right or piece.top > max(cell.bottom for cell in row) - 2:
            rows.append([piece])
        elif row[1:] and piece.bottom > min(cell.top for cell in row):
            row.append(piece)
        elif lines := _first_cell(rows, piece):
            rows[-len(lines) :] = [[_joined(lines), piece]]
        else:
            rows.append([piece])
    return [[_joined(row)] if _is_clause(row) else row for row in rows]


def _take_overflow(row: _Row, page: list[_Row]) -> None:
    """Give a page's last row the lines of its cell that ran on to the next page."""
    for column, cell in enumerate(row[1:], 1):
        while page and [(p.grid, round(p.left - cell.left)) for p in page[0]] == [((), 0)]:
            row[column] = _joined([row[column], *page.pop(0)])


def _is_clause(row: _Row) -> bool:
    """A numbered heading or paragraph, which looks like a row of two cells."""
    number, text = row[0], row[-1]
    near = len(row) == 2 and text.left - number.right < 4 * text.size
    return near and bool(_CLAUSE.fullmatch(number.text)) and text.text[0].isalpha()


def _first_cell(rows: list[_Row], beside: Piece) -> list[Piece]:
    """The last lines, if they are a cell to the left of this piece and not a column of text."""
    lines: list[Piece] = []
    for line, *others in reversed(rows[-_TALLEST_CELL - 1 :]):
        if others or line.grid or line.right > beside.left:
            break
        if lines and (abs(lines[0].top - beside.top) < 2 or not _wraps(line, lines[0])):
            break
        lines.insert(0, line)
    return lines if 0 < len(lines) <= _TALLEST_CELL and lines[0].top < beside.bottom else []


def _wraps(above: Piece, below: Piece) -> bool:
    close = -0.5 < (below.top - above.bottom) / max(above.size, 1) < 0.6
    return close and above.size == below.size and below.left < above.right


def _joined(pieces: list[Piece]) -> Piece:
    return replace(
        pieces[0],
        text=" ".join(piece.text for piece in pieces),
        left=min(piece.left for piece in pieces),
        right=max(piece.right for piece in pieces),
        bottom=max(piece.bottom for piece in pieces),
        bold=all(piece.bold for piece in pieces),
    )


def _blocks(pages: list[list[_Row]]) -> list[Piece]:
    """Lines and tables. A table that runs over pages is one, with its header once."""
    blocks: list[Piece] = []
    for wide, group in itertools.groupby(itertools.chain(*pages), lambda row: len(row) > 1):
        rows = list(group)
        if wide and rows[1:]:
            blocks.append(replace(rows[0][0], grid=_aligned(rows)))
        else:
            blocks += map(_joined, rows)
    starts = {id(page[0][0].grid) for page in pages if page}
    merged: list[Piece] = []
    for block in blocks:
        above = merged[-1].grid if merged else ()
        runs_on = above and block.grid and id(block.grid) in starts
        if runs_on and len(above[0]) == len(block.grid[0]):
            rest = block.grid[1:] if block.grid[0] == above[0] else block.grid
            merged[-1] = replace(merged[-1], grid=above + rest)
        else:
            merged.append(block)
    return merged


def _aligned(rows: list[_Row]) -> tuple[tuple[str, ...], ...]:
    """The fullest rows show where the columns are, so that an empty cell keeps its place."""
    width = max(map(len, rows))
    full = [row for row in rows if len(row) == width]
    columns = [_joined(list(column)) for column in zip(*full, strict=True)]
    apart: list[Piece] = []  # where no row is full, the gaps that run down the table show them
    for cell in sorted(itertools.chain(*rows[1:]), key=lambda cell: cell.left):
        if apart and cell.left < apart[-1].right:
            apart[-1] = replace(apart[-1], right=max(apart[-1].right, cell.right))
        else:
            apart.append(cell)
    if len(apart) > width:
        columns, width = apart, len(apart)
    grid = []
    for row in rows:
        cells = [""] * width
        for index, cell in enumerate(row):
            shared = [min(cell.right, c.right) - max(cell.left, c.left) for c in columns]
            place = index if len(row) == width else shared.index(max(shared))
            cells[place] = f"{cells[place]} {cell.text}".strip()
        grid.append(tuple(cells))
    return (grid[0], *(row for row in grid[1:] if row != grid[0]))


def _runs_on(above: Piece, below: Piece, near: list[Piece], new_page: bool) -> bool:
    """Whether only the edge of a column or a page parts two lines of one sentence."""
    if not above.text or above.grid:
        return False
    turned = new_page or (below.top < above.top and below.left > above.right)
    if above.size != below.size or _ITEM.match(below.text) or not (turned or _wraps(above, below)):
        return False
    edge = max(piece.right for piece in (above, *near) if piece.left <= above.right)
    word = (below.right - below.left) * (len(below.text.split()[0]) + 3) / len(below.text)
    # The longest line of a price list also reaches the edge, but has no prose around it.
    prose = re.search(r"[.!?]( |$)", below.text) or any(p.text[:1].islower() for p in near)
    full = bool(prose) and len(above.text) > 30 and above.right + word > edge
    unfinished = not re.search(r"[.:!?。][\"'\u2019”)]*$", above.text)
    lower = below.text[0].islower()
    return (full and (unfinished or lower)) or (turned and unfinished and lower)


def _markdown(pages: list[list[_Row]], body: float) -> Iterator[str]:
    blocks = _blocks(pages)
    larger = sorted({b.size for b in blocks if b.size > body * 1.1 and not b.grid}, reverse=True)
    indents: list[float] = []
    above, above_level = Piece("", 0, 0, 0, 0), 0
    starts = {_joined(page[0]) for page in pages if page}
    for number, block in enumerate(blocks):
        near = blocks[max(number - 40, 0) : number + 40]
        wraps, level = _wraps(above, block) and not above.grid, 0
        bullet = re.match(rf"(?:{BULLET}|o) ", block.text)
        if block.size in larger:
            level = larger.index(block.size) + 1
        elif block.bold and re.fullmatch(r"\w.{0,80}[^.:!,]", block.text):
            level = 0 if wraps and not re.search(r"[.!?]$", above.text) else len(larger) + 1
        if block.grid:
            yield f"\n\n{pipe_table(block.grid)}"
        elif level:
            yield " " if wraps and level == above_level else f"\n\n{'#' * min(level, 6)} "
            yield block.text
        elif bullet:
            start = "\n" if indents or wraps else "\n\n"
            indents = [*(left for left in indents if left < block.left - 4), block.left]
            yield f"{start}{'  ' * (len(indents) - 1)}- {block.text[bullet.end() :]}"
        elif not above_level and _runs_on(above, block, near, block in starts):
            yield block.text if re.search(r"\w-$", above.text) else f" {block.text}"
        else:
            indents = indents if wraps and indents and block.left > indents[0] else []
            yield "\n" if wraps and not above_level else "\n\n"
            yield re.sub("^#", r"\\#", block.text)
        above, above_level = block, level
