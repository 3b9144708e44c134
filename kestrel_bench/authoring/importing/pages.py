"""A PDF's page as pieces of text and ruled tables, in the order in which they were drawn.

Office programs draw in reading order: column after column, and cell after cell.
"""

import re
import unicodedata
from bisect import bisect
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from pdfplumber.page import Page
from pdfplumber.table import Table

BULLET = r"[-*\u2013•◦▪▫■□●○‣·§➢✓\ue000-\uf8ff]"  # Symbol and Wingdings use the private area

_Char = dict[str, Any]
_MARKER = re.compile(rf"(?:{BULLET}|o|\(?(?:\d{{1,3}}|[a-z]|[ivx]+)[.)]) ?")


@dataclass(frozen=True)
class Piece:
    """Text on one line with no wide gap in it, or else a ruled table."""

    text: str
    left: float
    right: float
    top: float
    bottom: float
    size: float = 0
    bold: bool = False
    grid: tuple[tuple[str, ...], ...] = ()


def read_page(page: Page, notes: list[str]) -> list[Piece]:
    # A shaded box is no ruling, though a thin one is.
    ruled = page.filter(
        lambda o: o["object_type"] != "rect" or o["stroke"] or min(o["width"], o["height"]) < 3
    )
    chars = list(_chars(page, ruled.horizontal_edges, notes))
    tables = {table: grid for table in ruled.find_tables() if (grid := _grid(table, chars))}
    pieces, loose, placed = [], [], set()
    for char in chars:
        table = next((table for table in tables if _inside(char, table.bbox)), None)
        if table is None:
            loose.append(char)
        elif table not in placed:
            placed.add(table)
            left, top, right, bottom = table.bbox
            pieces += [*_pieces(loose), Piece("", left, right, top, bottom, grid=tables[table])]
            loose = []
    dots = [s for s in page.curves + page.rects if 2 < s["height"] < 8 and 2 < s["width"] < 8]
    return [_bulleted(piece, dots) for piece in (*pieces, *_pieces(loose))]


def _bulleted(piece: Piece, dots: list[dict[str, Any]]) -> Piece:
    """A browser draws a list's bullets as shapes."""
    for dot in dots:
        if piece.top < dot["top"] < piece.bottom and 0 < piece.left - dot["x1"] < piece.size:
            return replace(piece, text=f"• {piece.text}", left=dot["x0"])
    return piece


def _chars(page: Page, rules: list[dict[str, Any]], notes: list[str]) -> Iterator[_Char]:
    at: dict[int, list[dict[str, Any]]] = {}
    for rule in rules:
        at.setdefault(round(rule["top"]), []).append(rule)
    seen = set()
    for char in page.chars:
        place = (char["text"], round(char["x0"]), round(char["top"]))
        baseline = char["bottom"] + char["y0"] - char["matrix"][5]  # from the top, as rules are
        middle = range(*(round(baseline - char["size"] * part) + 1 for part in (0.55, 0.18)))
        x = (char["x0"] + char["x1"]) / 2
        if abs(char["matrix"][1]) > 0.1 * abs(char["matrix"][0]):
            notes.append("Text that is slanted or sideways, such as a watermark, was left out.")
        elif any(rule["x0"] < x < rule["x1"] for y in middle for rule in at.get(y, ())):
            notes.append("Text that is struck out was left out.")
        elif place not in seen:  # some programs make bold by printing twice
            seen.add(place)
            yield char


def _inside(char: _Char, box: tuple[float, float, float, float]) -> bool:
    x, y = (char["x0"] + char["x1"]) / 2, (char["top"] + char["bottom"]) / 2
    return bool(box[0] <= x < box[2] and box[1] <= y < box[3])


def _grid(table: Table, chars: list[_Char]) -> tuple[tuple[str, ...], ...]:
    """A merged cell is repeated in each place that it covers. Empty if the rules make no grid."""
    lefts, tops = (sorted({cell[side] for cell in table.cells}) for side in (0, 1))
    grid: list[list[list[Piece]]] = [[[] for _ in lefts] for _ in tops]
    for row in table.rows:
        near = [char for char in chars if _inside(char, row.bbox)]
        for cell in filter(None, row.cells):
            lines = list(_pieces(char for char in near if _inside(char, cell)))
            across = [x for x, left in enumerate(lefts) if cell[0] <= left < cell[2]]
            # A banded table rules only some rows. In the others, the text keeps to the columns.
            starts = [bisect(lefts, line.left) - 1 for line in lines]
            banded = len({*starts}) > 1 and starts == [bisect(lefts, p.right) - 1 for p in lines]
            for y in (y for y, top in enumerate(tops) if cell[1] <= top < cell[3]):
                for x in across:
                    own = [line for line, start in zip(lines, starts, strict=True) if start == x]
                    grid[y][x] = own if banded else lines
    # With no rules between the rows, a whole column would be taken for one cell.
    if len(lefts) < 2 or (len(tops) < 3 and all(len(lines) > 1 for lines in grid[-1])):
        return ()
    return tuple(tuple(" ".join(p.text for p in lines) for lines in row) for row in grid)


def _pieces(chars: Iterable[_Char]) -> Iterator[Piece]:
    text, spaced = "", False
    run: list[_Char] = []
    for char in chars:
        if not char["text"].strip():
            spaced = True
            continue
        if run:
            last = run[-1]
            size = max(last["size"], char["size"], 1)
            gap, rise = (char["x0"] - last["x1"]) / size, (last["bottom"] - char["bottom"]) / size
            # A justified line stretches its spaces, and a list's marker stands off from its text.
            # A tagged file marks each cell, and a browser's cells can be as close as words.
            unspaced = 0.6 if char["mcid"] == last["mcid"] else 0.2
            widest = 3 if _MARKER.fullmatch(text) else 1.5 if spaced else unspaced
            if abs(rise) > 0.6 or not -1 < gap < widest:
                yield _piece(text, run)
                text, run = "", []
            elif spaced or gap > (0.04 if re.fullmatch(r"\d+\.", text) else 0.15):  # 10. 5 days
                text += " "
            elif rise > 0.2 and char["size"] < 0.85 * size and char["text"].isdigit():
                text += "^"  # or a footnote's mark would turn 50 into 501
        ligature = "\ufb00" <= char["text"] <= "\ufb06"
        text += unicodedata.normalize("NFKC", char["text"]) if ligature else char["text"]
        run.append(char)
        spaced = False
    if run:
        yield _piece(text, run)


def _piece(text: str, run: list[_Char]) -> Piece:
    usual = sorted(run, key=lambda char: char["size"])[len(run) // 2]
    bold = all("bold" in str(char["fontname"]).lower() for char in run)
    size = round(usual["size"] * 2) / 2
    return Piece(text, run[0]["x0"], run[-1]["x1"], usual["top"], usual["bottom"], size, bold)
