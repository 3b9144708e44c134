"""The order in which a page is read: down each column of text, and along each row of a table.

Positions decide. The order of drawing only settles whether text side by side is two columns or a
table's row, since office programs draw a whole column, or a whole row, before the next.
"""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial

BULLET = r"[-*\u2013•◦▪▫■●○‣·§➢\ue000-\uf8ff]"  # Symbol and Wingdings use the private area
NUMBER = r"\(?(?:\d{1,3}|[A-Za-z]|[ivx]+|[IVX]+)[.)]"
FIGURE = re.compile(r"\W*\d[\d\W]*")
_MARKER = rf"(?:{BULLET}|[o☐☑☒□✓✗]|{NUMBER})"
_CLAUSE = re.compile(rf"{_MARKER}|\d{{1,3}}(\.\d+)*\.?|(Article|Section|Clause|§) ?[\dIVX.]+")
_TALLEST_CELL = 12  # lines; anything taller is a column of the page

Grid = tuple[tuple[str, ...], ...]


@dataclass(frozen=True)
class Piece:
    """Text with no wide gap in it, or else a table. Lengths are in points, from the top left."""

    text: str
    left: float
    right: float
    top: float
    bottom: float
    size: float = 0
    bold: bool = False
    order: int = 0  # when it was drawn
    page: int = 0
    edge: float = 0  # where the longest line of its column ends
    grid: Grid = ()


Row = list[Piece]  # pieces that stand side by side


def joined(pieces: list[Piece]) -> Piece:
    """One piece for all of these, in the type of the longest."""
    return replace(
        max(pieces, key=lambda piece: len(piece.text)),
        text=" ".join(piece.text for piece in pieces),
        left=min(piece.left for piece in pieces),
        right=max(piece.right for piece in pieces),
        top=min(piece.top for piece in pieces),
        bottom=max(piece.bottom for piece in pieces),
        bold=all(piece.bold for piece in pieces),
    )


def wraps(above: Piece, below: Piece) -> bool:
    """Whether one line stands under another as the lines of a paragraph do."""
    close = -0.5 < (below.top - above.bottom) / max(above.size, 1) < 0.6
    return close and above.size == below.size and below.left < above.right


def lines(pieces: Iterable[Piece], shared: float = 0.5) -> list[Row]:
    """Pieces that share this part of their height, from the top down and from left to right."""
    found: list[Row] = []
    bottom = 0.0
    for piece in sorted(pieces, key=lambda piece: piece.top):
        if not found or piece.top + shared * piece.size > bottom:
            found.append([])
            bottom = piece.bottom
        found[-1].append(piece)
        bottom = max(bottom, piece.bottom)
    return [sorted(line, key=lambda piece: piece.left) for line in found]


def columns(pieces: list[Piece]) -> Iterator[list[Piece]]:
    """The parts of a page in reading order, each of which is read from its top to its foot."""
    bands = lines(pieces, shared=0.1)
    starts = Counter(round(p.left) for band in bands for p in band if p.left > band[0].right)
    sections = [
        (x, _section(list(run), x))
        for x in sorted(x for x, _ in starts.most_common(30))
        for is_crossed, run in itertools.groupby(bands, partial(_is_crossed, x))
        if not is_crossed
    ]
    x, found = max(sections, key=lambda section: len(section[1]), default=(0, []))
    if not found:
        yield from filter(None, [pieces])
        return
    inside, top = set(found), joined(found).top
    above = [piece for piece in pieces if piece not in inside and piece.top < top]
    below = [piece for piece in pieces if piece not in inside and piece.top >= top]
    left, right = _sides(found, x)
    # Moved under the left column, a table or a list goes on in the same positions.
    shift = joined(right).left - joined(left).left
    right = [replace(p, left=p.left - shift, right=p.right - shift) for p in right]
    for part in (above, left, right, below):
        yield from columns(part)


def _is_crossed(x: float, band: Row) -> bool:
    return any(piece.left < x - 2 and piece.right > x - 6 for piece in band)


def _sides(pieces: list[Piece], x: float) -> tuple[list[Piece], list[Piece]]:
    return [p for p in pieces if p.left < x - 2], [p for p in pieces if p.left >= x - 2]


def _section(bands: list[Row], x: float) -> list[Piece]:
    """The first stretch of these bands that is set in columns, with a column starting at `x`."""
    parts: list[tuple[list[Piece], list[Piece], list[Piece]]] = []
    for left, right in (_sides(part, x) for part in _drawn_apart(bands)):
        if left:
            parts.append((left, right, []))
        elif parts:  # the right side is the longer one
            parts[-1][2].extend(right)
    in_cells = 0
    for n, (left, right, tail) in enumerate(parts):
        if right and max(p.order for p in left) < min(p.order for p in right):
            tallest = max(len(lines(left)), len(lines(right)))
            neighbours = parts[max(n - 1, 0) : n] + parts[n + 1 : n + 2]
            is_row = any(abs(p.left - x) < 2 for _, cells, _ in neighbours for p in cells)
            if tallest > (_TALLEST_CELL if is_row else 1) and _is_text(left) and _is_text(right):
                return left + right + tail
            in_cells += len(left + right) * (tallest > 1)
    if 2 * in_cells > sum(map(len, bands)):
        return []
    # The order of drawing tells nothing, so there must be prose on both sides.
    tabled = [_is_table_row(band, x) for band in bands]
    tabled = [row and sum(tabled[max(n - 1, 0) : n + 2]) > 1 for n, row in enumerate(tabled)]
    cuts = [
        n
        for n in range(1, len(bands))
        if tabled[n] != tabled[n - 1] or _starts_section(bands[n - 1], bands[n], x)
    ]
    for start, end in itertools.pairwise([0, *cuts, len(bands)]):
        left, right = _sides(part := list(itertools.chain(*bands[start:end])), x)
        if _is_prose(left) and _is_prose(right) and sum(abs(p.left - x) < 2 for p in right) > 1:
            return part
    return []


def _drawn_apart(bands: list[Row]) -> list[list[Piece]]:
    """Cut wherever all that stands above was drawn before all that stands below."""
    parts: list[tuple[int, list[Piece]]] = []
    for band in bands:
        last, part = max(piece.order for piece in band), band
        while parts and parts[-1][0] > min(piece.order for piece in part):
            order, earlier = parts.pop()
            last, part = max(last, order), earlier + part
        parts.append((last, part))
    return [part for _, part in parts]


def _is_table_row(band: Row, x: float) -> bool:
    """Whether there are only short texts here, on both sides, of which none ends a sentence."""
    return all(_sides(band, x)) and all(len(p.text) < 18 and p.text[-1:] not in ".:" for p in band)


def _starts_section(above: Row, band: Row, x: float) -> bool:
    """Whether this is a heading after a gap, with nothing beside it."""
    line, last = joined(band), joined(above)
    stands_out = line.bold or line.size > last.size
    return stands_out and line.right < x and line.top - last.bottom > 1.5 * last.size


def _is_text(side: list[Piece]) -> bool:
    """Whether this could be a column: it holds a table, a list, or lines of several words."""
    found = [_cells(line) for line in lines(side)]
    wordy = sum(c.text.count(" ") > 1 or bool(re.match(f"{_MARKER} ", c.text)) for c, *_ in found)
    table_rows = [line for line in found if line[1:]]
    is_table = len(_drawn_apart(table_rows)) > max(2, len(found) / 3)
    return 2 * wordy >= len(found) or is_table or _is_prose(side)


def _is_prose(side: list[Piece]) -> bool:
    """Whether sentences run from line to line here, or a ruled table stands here."""
    found = [_cells(line) for line in lines(side)]
    flowing = sum(
        wraps(joined(above), joined(below))
        and len(above[0].text) >= 18
        and re.match(r"[^\W\d]", start := below[0].text[:1]) is not None
        and not start.isupper()
        for above, below in itertools.pairwise(found)
    )
    has_stop = any(re.search(r"[.!?。,;]( |$)", piece.text) for piece in side)
    is_sentences = len(found) > 2 and all(re.search(r" .* .*\.$", line[0].text) for line in found)
    return (has_stop and 6 * flowing >= len(found)) or is_sentences or any(p.grid for p in side)


def _cells(line: Row) -> Row:
    """A line with each bullet or clause number joined to its text."""
    cells = line[:1]
    for piece in line[1:]:
        last = cells[-1]
        numbers_line = last is line[0] and _is_close(line[1:]) and _CLAUSE.fullmatch(last.text)
        is_marker = numbers_line or re.fullmatch("[•◦▪●☐☑☒\ue000-\uf8ff]", last.text)
        is_text = len(piece.text) > 1 and not FIGURE.fullmatch(piece.text)
        if is_marker and is_text and piece.left - last.right < 4 * piece.size:
            cells[-1] = joined([last, piece])
        else:
            cells.append(piece)
    return cells


def _is_close(line: Row, widest: float = 1.5) -> bool:
    """Whether the gaps in a line are no wider than the stretched spaces of justified text."""
    return all(b.left - a.right < widest * b.size for a, b in itertools.pairwise(line))


def rows(column: list[Piece]) -> Iterator[Row]:
    """A column's lines of text, each as one piece, and the rows of its tables that have no grid."""
    edge = max(piece.right for piece in column)
    tables = [[piece] for piece in column if piece.grid]
    text = [replace(piece, edge=edge) for piece in column if not piece.grid]
    found = sorted([*map(_cells, lines(text)), *tables], key=lambda line: line[0].top)
    start = 0
    while start < len(found):
        end = start + 1
        while found[start][1:] and end < len(found) and _goes_on(found[start:end], found[end]):
            end += 1
        if _is_table(group := found[start:end]):
            yield from _table_rows(group)
        else:
            yield from ([joined(line)] for line in group)
        start = end


def overlap(one: Piece, other: Piece) -> bool:
    """Whether one piece stands at least partly above the other."""
    return one.left < other.right and other.left < one.right


def _goes_on(table: list[Row], line: Row) -> bool:
    """Whether a line belongs to the table above it: it has cells, or is a cell's next line."""
    last, whole = joined(table[-1]), joined(line)
    if line[1:]:
        return whole.top - last.bottom < 3 * last.size
    touched = [cell for cell in max(table[-20:], key=len) if overlap(cell, whole)]
    return not whole.grid and len(touched) <= 1 and wraps(replace(last, right=whole.right), whole)


def _is_table(group: list[Row]) -> bool:
    wide = [line for line in group if line[1:]]
    if not all(_is_close(line, 3.5) for line in wide):
        return True
    # Narrow gaps part cells only if they line up, and no sentence runs across them.
    cells = [cell for line in wide for cell in line[1:]]
    lefts = Counter(round(cell.left) for cell in cells)
    rights = Counter(round(cell.right) for cell in cells if FIGURE.fullmatch(cell.text))
    lined_up = max([*lefts.values(), *rights.values()], default=0) >= max(2, 0.6 * len(wide))
    is_spread = sum(not _is_close(line) for line in wide) >= min(2, len(group))
    whole = [joined(line) for line in group]
    is_justified = sum(whole[0].edge - line.right < 2 for line in whole) >= len(whole) - 1
    if _is_prose(whole):
        return lined_up and not is_justified
    return lined_up or is_spread


def _table_rows(group: list[Row]) -> list[Row]:
    """Join the lines of each row, where a cell's text takes more than one."""
    gaps = [joined(b).top - joined(a).bottom for a, b in itertools.pairwise(group)]
    width, widest = max(map(len, group)), max(gaps, default=0)
    found = [group[0]]
    for line, gap in zip(group[1:], gaps, strict=True):
        signs = [gap < widest - 1.5, len(line) < width, any(c.text[0].islower() for c in line)]
        # A figure under a filled cell starts a row of its own.
        figures = [piece for piece in line if FIGURE.fullmatch(piece.text)]
        is_new = any(overlap(figure, cell) for figure in figures for cell in found[-1])
        if gap < 0 or (gap < 0.6 * line[0].size and sum(signs) > 1 and not is_new):
            found[-1] = extended(found[-1], line)
        else:
            found.append(line)
    return found


def extended(row: Row, line: Row) -> Row:
    """The row with each piece of a further line added to the cell above it."""
    row = row.copy()
    for piece in line:
        if above := [n for n, cell in enumerate(row) if overlap(cell, piece)]:
            row[above[0]] = joined([row[above[0]], piece])
        else:
            row.append(piece)
    return sorted(row, key=lambda cell: cell.left)


def aligned(table: list[Row]) -> Grid:
    """The fullest rows show where the columns are, so that an empty cell keeps its place."""
    names = joined(table[0]).text
    table = [table[0], *(row for row in table[1:] if joined(row).text != names)]
    width = max(map(len, table))
    full = [row for row in table if len(row) == width]
    spans = [joined(list(column)) for column in zip(*full, strict=True)]
    if any(itertools.starmap(overlap, itertools.pairwise(spans))):
        apart: list[Piece] = []  # no row is full, so the gaps that run down the table must tell
        for cell in sorted(itertools.chain(*table[1:]), key=lambda cell: cell.left):
            if apart and cell.left < apart[-1].right:
                apart[-1] = replace(apart[-1], right=max(apart[-1].right, cell.right))
            else:
                apart.append(cell)
        spans = max(spans, apart, key=len)
    grid = []
    for row in table:
        cells, place = [""] * len(spans), -1
        for index, cell in enumerate(row):
            shared = [min(cell.right, span.right) - max(cell.left, span.left) for span in spans]
            free = range(place + 1, len(spans) - len(row) + index + 1)
            cells[place := max(free, key=shared.__getitem__)] = cell.text
        grid.append(tuple(cells))
    return tuple(grid)
