"""A PDF as Markdown: its headings, lists and tables, without what runs along every page."""

import itertools
import logging
import re
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

import pdfplumber
import pypdfium2  # type: ignore[import-untyped]
from pdfminer.pdfdocument import PDFEncryptionError
from pdfplumber.utils.exceptions import PdfminerException

from kestrel_bench.authoring.importing import layout
from kestrel_bench.authoring.importing.common import Notes, pipe_table, with_footnotes
from kestrel_bench.authoring.importing.layout import BULLET, NUMBER, Piece, Row, joined, wraps
from kestrel_bench.authoring.importing.pages import read_page
from kestrel_bench.suites.files import MEGABYTE, TOO_BIG, UNPACKED_MEGABYTES, fault

MOST_PAGES = 2_000

_MARGIN = 100  # points from the top or the foot of a page
_ITEM = re.compile(rf"{NUMBER} |\d+(\.\d+)+\.? [A-Z]|[☐☑☒□✓✗] ")
_PAGE_NUMBER = re.compile(r"(?i)\b(?:page|p\.|sheet|seite|p[aá]gina) ?\d+( ?(of|/|von|de) ?\d+)?")
_RAISED = re.compile(r"\^(\d+)")


def from_pdf(path: Path, notes: Notes) -> str:
    """The Markdown of a PDF, in the order in which a person reads it."""
    pages, heights = _read(path, notes)
    sizes: Counter[float] = Counter()
    for piece in itertools.chain(*pages):
        sizes[piece.size] += len(piece.text) + sum(map(len, itertools.chain(*piece.grid)))
    body = max(sizes, key=lambda size: sizes[size], default=0)
    rows: list[Row] = []
    footnotes: list[tuple[str, str]] = []
    for page in _without_running_lines(pages, heights, body, notes):
        parts = list(layout.columns(_without_footnotes(page, body, footnotes)))
        if parts[1:]:
            notes.add("Compare the order of the columns", f"page {page[0].page}")
        rows += itertools.chain(*map(layout.rows, parts))
    text = "".join(_markdown(_blocks(rows, notes), body))
    if not text.strip():
        raise fault(path, None, "this has no upright text, and may be a scan. Run OCR on it.")
    if text.count("(cid:") > len(text) / 50:
        raise fault(path, None, "its fonts don't say which letters they draw. Run OCR on it.")
    return with_footnotes(text, footnotes)


def _read(path: Path, notes: Notes) -> tuple[list[list[Piece]], list[float]]:
    _check_unpacked_size(path)
    logging.getLogger("pdfminer").setLevel(logging.ERROR)  # it warns of every odd font
    pages, heights = [], []
    try:
        with pdfplumber.open(path) as pdf, closing(pypdfium2.PdfDocument(path)) as drawn:
            if len(drawn) > MOST_PAGES:
                raise fault(path, None, f"the limit is {MOST_PAGES:,} pages. Split the file.")
            for number, page in enumerate(pdf.pages, 1):
                with closing(page), closing(drawn[number - 1]) as picture:
                    pages.append(read_page(page, picture, notes))
                    heights.append(page.height)
                    text = "".join(char["text"] for char in page.chars)
                if not pages[-1]:
                    notes.add("Found no text (a scan needs OCR first)", f"page {number}")
                if "(cid:" in text:
                    notes.add("Correct the unknown letters, written (cid:...)", f"page {number}")
                if re.search("[\u0590-\u06ff]", text):
                    notes.add("Correct right-to-left text, which is reversed", f"page {number}")
    except PdfminerException as error:
        if isinstance(error.args[0], PDFEncryptionError):
            raise fault(path, None, "this is encrypted. Save it without a password.") from error
        raise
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
    pages: list[list[Piece]], heights: list[float], body: float, notes: Notes
) -> list[list[Piece]]:
    """Such a line recurs at one height in the margin, unchanged but for the page's number."""
    found = [
        (line, set_off, _keys(line, body))
        for page, height in zip(pages, heights, strict=True)
        for line, set_off in _margin_lines(page, height)
    ]
    seen = Counter(key for _, set_off, keys in found if set_off for key in keys)
    dropped, described = set[Piece](), set[int]()
    for line, _, keys in found:
        whole = joined(line)
        recurs = max(seen[key] for key in keys) >= max(2, len(pages) / 3)
        if (recurs and whole.size < body * 1.25) or _PAGE_NUMBER.fullmatch(whole.text):
            dropped.update(line)
            if round(whole.top) not in described:
                described.add(round(whole.top))
                end = "header" if whole.top < _MARGIN else "footer"
                notes.add(f"Left out a running {end}", f"from page {whole.page}", whole.text)
    return [[piece for piece in page if piece not in dropped] for page in pages]


def _margin_lines(page: list[Piece], height: float) -> Iterator[tuple[Row, bool]]:
    """The lines at the top and the foot, and whether a gap sets each off from the rest."""
    lines = layout.lines(page)
    for side in (lines, lines[::-1]):
        pending = []
        for line, inner in itertools.zip_longest(side[:4], side[1:5]):
            piece = line[0]
            outer = piece.top if side is lines else height - piece.bottom
            gap = max(inner[0].top - piece.bottom, piece.top - inner[0].bottom) if inner else height
            # A table's column names may be repeated on every page too.
            is_near = gap < (3 if piece.bold else 1.5) * piece.size
            heads_table = side is lines and line[1:] and inner and inner[1:] and is_near
            if piece.grid or outer > _MARGIN or heads_table:
                break
            pending.append(line)
            if gap > 6:
                yield from ((line, True) for line in pending)
                pending = []
        yield from ((line, False) for line in pending)


def _keys(line: Row, body: float) -> set[tuple[object, ...]]:
    """What a running line has in common with itself on other pages."""
    whole = joined(line)
    text, top = whole.text, round(whole.top)
    keys: set[tuple[object, ...]] = {(top, text)}
    # A fee or a day may also go up by one on each page, so a page number must look like one.
    is_named = _PAGE_NUMBER.search(text) or re.fullmatch(r"\d+ ?(of|/) ?\d+", line[-1].text)
    for number in re.finditer(r"\d{1,5}", text):
        before, after = text[: number.start()], text[number.end() :]
        follows_no_word = re.fullmatch(r"(.*[|·•])?[-\u2013\u2014[( ]*", before)
        stands_alone = follows_no_word and not re.match(r" ?\w", after)
        is_own_piece = any(piece.text == number[0] for piece in line)
        is_apart = is_own_piece or whole.size < body or before.endswith(("- ", "\u2013 "))
        if stands_alone or is_named or (is_apart and int(number[0]) == whole.page):
            keys.add((top, before, int(number[0]) - whole.page, after))
    return keys


def _without_footnotes(
    page: list[Piece], body: float, footnotes: list[tuple[str, str]]
) -> list[Piece]:
    """Move a page's footnotes to `footnotes`, so that they part no sentence and no table."""
    texts = (text for piece in page for text in (piece.text, *itertools.chain(*piece.grid)))
    if not (marks := set(_RAISED.findall(" ".join(texts)))):
        return page
    large = [piece for piece in page if piece.size >= body or piece.grid]
    foot = [p for p in page if not any(o.bottom > p.top and layout.overlap(o, p) for o in large)]
    taken, found = set[int](), dict[str, str]()
    for part in layout.columns(foot):
        mark = ""
        for line in layout.lines(part):
            first, _, rest = (text := joined(line).text).partition(" ")
            if first.rstrip(".") in marks - set(found):
                mark, text = first.rstrip("."), rest
            if mark:
                found[mark] = f"{found.get(mark, '')} {text}"
                taken.update(piece.order for piece in line)
    footnotes += found.items()

    def cited(text: str) -> str:
        return _RAISED.sub(lambda mark: f"[{mark[0]}]" if mark[1] in found else mark[0], text)

    return [
        replace(p, text=cited(p.text), grid=tuple(tuple(map(cited, row)) for row in p.grid))
        for p in page
        if p.order not in taken
    ]


def _turns(above: Piece, below: Piece) -> bool:
    """Whether a new page or column starts between two pieces."""
    return below.page != above.page or below.bottom <= above.top + 2 or below.top < above.top - 2


def _blocks(rows: list[Row], notes: Notes) -> list[Piece]:
    """Lines and tables. A table that runs over pages is one, with its column names once."""
    groups: list[list[Row]] = []
    for number, row in enumerate(rows):
        table = groups[-1] if groups and groups[-1][0][1:] else []
        if table and _is_overflow(table[-1], row):
            table[-1] = layout.extended(table[-1], row)
        elif table and _is_next_row(table, row, rows[number + 1 : number + 5]):
            table.append(row)
        else:
            groups.append([row])
    blocks: list[Piece] = []
    for group in groups:
        block = joined(group[0])
        if group[1:]:
            block = replace(block, text="", grid=layout.aligned(group))
            for row in group:
                notes.add("Compare the cells of a table that has no grid", f"page {row[0].page}")
        if blocks and _is_same_table(blocks[-1], block):
            blocks[-1] = replace(block, grid=_continued(blocks[-1].grid, block.grid))
            notes.add("Compare where a table was joined to the one before", f"page {block.page}")
        else:
            blocks.append(block)
    return blocks


def _is_overflow(row: Row, line: Row) -> bool:
    """Whether a line holds the ends of a row's cells, which ran on to the next page or column."""
    fits = all(
        p.text[:1].islower() and any(abs(p.left - c.left) < 1 for c in row[1:]) for p in line
    )
    return fits and (line[0].page != row[0].page or (len(line) == 1 and wraps(row[-1], line[0])))


def _is_next_row(table: list[Row], row: Row, below: list[Row]) -> bool:
    first, last, whole = joined(table[0]), joined(table[-1]), joined(row)
    if whole.grid or whole.size > 1.1 * first.size:
        return False
    if _turns(last, whole):
        is_near = not whole.bold or whole.text == first.text  # other column names start a table
    else:
        is_near = whole.top - last.bottom < 3 * last.size
    if row[1:]:
        return is_near
    # One filled cell is a row if it keeps to a column, and the table goes on below it.
    fits = sum(layout.overlap(whole, cell) for cell in max(table[-20:], key=len)) <= 1
    goes_on = next((not line[0].bold for line in below if line[1:]), False)
    return is_near and fits and goes_on and not whole.text.endswith((":", "."))


def _is_same_table(above: Piece, below: Piece) -> bool:
    """Whether a table goes on at the top of the next page or column."""
    same_width = abs((above.right - above.left) - (below.right - below.left)) < 10
    same_columns = above.grid and below.grid and len(above.grid[0]) == len(below.grid[0])
    return bool(same_columns) and same_width and _turns(above, below)


def _continued(above: layout.Grid, below: layout.Grid) -> layout.Grid:
    """One table from its two parts, without repeated column names or a row cut in two."""
    repeated = max(rows for rows in range(4) if above[:rows] == below[:rows])
    below = below[repeated:]
    if below and not all(below[0]) and all(cell[0].islower() for cell in below[0] if cell):
        mended = tuple(map(" ".join, zip(above[-1], below[0], strict=True)))
        return (*above[:-1], mended, *below[1:])
    return above + below


def _runs_on(above: Piece, below: Piece, near: list[Piece]) -> bool:
    """Whether only the edge of a column or a page parts two lines of one sentence."""
    if not above.text:
        return False
    turned = _turns(above, below)
    if above.size != below.size or _ITEM.match(below.text) or not (turned or wraps(above, below)):
        return False
    word = (below.right - below.left) * (len(below.text.split()[0]) + 3) / len(below.text)
    # The longest line of a price list also reaches the edge, but has no prose around it.
    prose = re.search(r"[.!?]( |$)", below.text) or any(p.text[:1].islower() for p in near)
    full = bool(prose) and len(above.text) > 25 and above.right + word > above.edge
    unfinished = not re.search(r"[.:!?。][\"'\u2019”)]*$", above.text)
    lower = below.text[0].islower()
    return (full and (unfinished or lower)) or (turned and unfinished and lower)


def _markdown(blocks: list[Piece], body: float) -> Iterator[str]:
    larger = sorted({b.size for b in blocks if b.size > body * 1.1 and not b.grid}, reverse=True)
    indents: list[float] = []
    above, above_level = Piece("", 0, 0, 0, 0), 0
    for number, block in enumerate(blocks):
        near = blocks[max(number - 40, 0) : number + 40]
        is_under, level = wraps(above, block) and not above.grid, 0
        bullet = re.match(rf"(?:{BULLET}|o) ", block.text)
        if block.size in larger:
            level = larger.index(block.size) + 1
        elif block.bold and re.fullmatch(r"\w.{0,80}[^.:!,]", block.text):
            level = 0 if is_under and not re.search(r"[.!?]$", above.text) else len(larger) + 1
        if block.grid:
            yield f"\n\n{pipe_table(block.grid)}"
        elif level:
            yield " " if is_under and level == above_level else f"\n\n{'#' * min(level, 6)} "
            yield block.text
        elif bullet:
            start = "\n" if indents or is_under else "\n\n"
            indents = [*(left for left in indents if left < block.left - 4), block.left]
            yield f"{start}{'  ' * (len(indents) - 1)}- {block.text[bullet.end() :]}"
        elif not above_level and _runs_on(above, block, near):
            yield block.text if re.search(r"\w-$", above.text) else f" {block.text}"
        else:
            indents = indents if is_under and indents and block.left > indents[0] else []
            yield "\n" if is_under and not above_level else "\n\n"
            yield re.sub("^#", r"\\#", block.text)
        above, above_level = block, level
