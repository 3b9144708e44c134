"""What can be seen on a PDF's page, as pieces of text and ruled tables."""

import itertools
import re
import statistics
import unicodedata
from bisect import bisect
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from pdfminer.utils import decode_text
from pdfplumber.page import Page
from pdfplumber.table import Table, merge_edges
from pdfplumber.utils.geometry import objects_to_bbox
from pdfplumber.utils.pdfinternals import resolve, resolve_all
from pdfplumber.utils.text import LIGATURES, extract_words
from pypdfium2 import PdfPage  # type: ignore[import-untyped]

from kestrel_bench.authoring.importing.common import HIDDEN, PICTURES, STRUCK, TICKS, Notes
from kestrel_bench.authoring.importing.layout import FIGURE, Grid, Piece, joined, lines

_Item = dict[str, Any]  # a character or a line, as pdfplumber gives it
_Note = Callable[[str, str], None]  # takes what happened, and the text that it happened to
_NEAREST_FIRST = sorted(range(-12, 13), key=abs)  # points that a raised mark may be off its line
# A word's characters are drawn one after another, touch, and are alike in these ways.
_ALIKE = ["non_stroking_color", "size", "base", "turn"]
_ONE_WORD = {"use_text_flow": True, "x_tolerance_ratio": 0.1, "extra_attrs": _ALIKE}
_SPELLINGS = str.maketrans(LIGATURES) | TICKS


def read_page(page: Page, drawn: PdfPage, notes: Notes) -> list[Piece]:
    """The pieces of one page, in no order. `drawn` is the same page, for rendering."""

    def note(what: str, text: str) -> None:
        notes.add(what, f"page {page.page_number}", text)

    turn = statistics.mode(map(_turn, page.chars)) if page.chars else 0
    if turn:  # a wide table, printed sideways
        source = page.page_obj
        source.rotate = source.attrs["Rotate"] = (source.rotate + 90 * turn) % 360
        page = Page(page.pdf, source, page.page_number)
        drawn.set_rotation(source.rotate)
    # A shaded box is no ruling, though a thin one is.
    ruled = page.filter(
        lambda o: o["object_type"] != "rect" or o["stroke"] or min(o["width"], o["height"]) < 3
    )
    fields, strikes = _annotations(page, note)
    chars = _visible(page, drawn, note) + fields
    chars = _not_struck(chars, ruled.horizontal_edges + strikes, note)
    pieces = []
    borders = _borders(ruled)
    settings = {"explicit_vertical_lines": borders, "explicit_horizontal_lines": borders}
    tables = ruled.find_tables(settings)
    for table in sorted(tables, key=lambda table: table.bbox[3] - table.bbox[1]):  # inner first
        left, top, right, bottom = box = table.bbox  # which is worked out anew on each use
        if grid := _grid(table, inside := [char for char in chars if _inside(char, box)], note):
            chars = [char for char in chars if not _inside(char, box)]
            usual = _piece("", inside)
            pieces.append(
                Piece("", left, right, top, bottom, usual.size, order=usual.order, grid=grid)
            )
    # Sideways text is kept where it is a row of column names. Alone, it is a stamp or a watermark.
    sideways = _pieces([char for char in chars if char["turn"]], note)
    for piece in sideways:
        others = (other for other in sideways if other is not piece)
        if any(abs(o.top - piece.top) < 2 or abs(o.bottom - piece.bottom) < 2 for o in others):
            pieces.append(piece)
        else:
            note("Left out sideways text", piece.text)
    dots = [s for s in page.curves + page.rects if 2 < s["height"] < 8 and 2 < s["width"] < 8]
    pieces += [_bulleted(p, dots) for p in _pieces([c for c in chars if not c["turn"]], note)]
    if pieces and page.images:
        note(PICTURES, "")
    return [replace(piece, page=page.page_number) for piece in pieces]


def _annotations(page: Page, note: _Note) -> tuple[list[_Item], list[_Item]]:
    """What is filled in a form, as characters; and what a reviewer struck out, as lines."""
    fields: list[_Item] = []
    strikes = []
    for mark in filter(None, map(resolve, resolve(page.page_obj.annots) or ())):
        kind = getattr(mark.get("Subtype"), "name", "")
        if kind == "StrikeOut":
            corners = resolve_all(mark.get("QuadPoints", []))  # eight numbers for each line of text
            strikes += [_middle(page, corners[n : n + 8]) for n in range(0, len(corners), 8)]
        elif kind == "Widget" and not resolve(mark.get("F", 0)) & 2:  # the flag for a hidden field
            value = resolve(mark.get("V", resolve(mark.get("Parent", {})).get("V")))
            text = " ".join(decode_text(value).split()) if isinstance(value, bytes) else ""
            if state := getattr(resolve(mark.get("AS")), "name", ""):
                text = "☐" if state == "Off" else "☒"
            y = (field := _middle(page, resolve_all(mark["Rect"])))["top"]
            field.update(text=text, top=y - 5, bottom=y + 5, base=y + 3, size=10, turn=0)
            field.update(start=field["x0"], end=field["x1"], fontname="", mcid=None, order=-2)
            fields.append(field)
        elif kind not in ("Link", "Popup", "Widget"):
            note("Left out comments", "")
    return fields, strikes


def _middle(page: Page, corners: list[float]) -> _Item:
    """The line across the middle of a box, whose corners are given as x, y, x, y and so on."""
    xs, ys = corners[::2], corners[1::2]
    left, top = page.point2coord((min(xs), statistics.mean(ys)))
    return {"x0": left, "x1": left + max(xs) - min(xs), "top": top}


def _visible(page: Page, drawn: PdfPage, note: _Note) -> list[_Item]:
    """The characters that leave a mark when the page is rendered, which hidden ones don't."""
    drawn.set_cropbox(*page.page_obj.mediabox)
    scale = min(1.5, 2000 / max(page.width, page.height))
    picture = drawn.render(scale, grayscale=True, draw_annots=False).to_numpy()
    x, y = page.mediabox[:2]

    def leaves_a_mark(char: _Item) -> bool:
        edges = (char["top"] - y, char["bottom"] - y, char["x0"] - x, char["x1"] - x)
        top, bottom, left, right = (max(round(edge * scale), 0) for edge in edges)
        box = picture[top : bottom + 1, left : right + 1]
        is_legible = max(char["width"], char["height"]) > 1.5
        return bool(is_legible and box.size and box.max() - box.min() > 8)

    chars = [_placed(char, order) for order, char in enumerate(page.chars)]
    straight = [char for char in chars if char["turn"] in (0, 1, -1)]
    # A word is judged whole: a full stop is faint, and a scan's text lies only near its letters.
    words = extract_words(straight, return_chars=True, **_ONE_WORD)
    hidden = [w for w in words if statistics.fmean(map(leaves_a_mark, w["chars"])) < 0.5]
    if text := " ".join(word["text"] for word in hidden).strip():
        note(HIDDEN, text)
    if text := "".join(char["text"] for char in chars if char["turn"] in (None, 2)).strip():
        note("Left out slanted text, such as a watermark", text)
    gone = {char["order"] for word in hidden for char in word["chars"]}
    return [char for char in straight if char["order"] not in gone]


def _placed(char: _Item, order: int) -> _Item:
    """Add a character's `start`, `end` and baseline, on a page that is turned to read it."""
    if (turn := _turn(char)) in (1, -1):
        start, end = sorted((-turn * char["top"], -turn * char["bottom"]))
        base, size = max(turn * char["x0"], turn * char["x1"]), char["width"]
    else:
        start, end = char["x0"], char["x1"]
        base, size = char["bottom"] + char["y0"] - char["matrix"][5], char["size"]
    return dict(char, order=order, turn=turn, start=start, end=end, base=base, size=size)


def _turn(char: _Item) -> int | None:
    """The quarter turns to the left by which a character is turned, or None if it is slanted."""
    across, up = char["matrix"][:2]
    if abs(up) <= 0.1 * abs(across):
        return 2 if across * char["adv"] < 0 else 0
    return None if abs(across) > 0.1 * abs(up) else 1 if up > 0 else -1


def _not_struck(chars: list[_Item], rules: list[_Item], note: _Note) -> list[_Item]:
    at = defaultdict(list)
    for rule in rules:
        at[round(rule["top"])].append(rule)
    kept, struck = [], ""
    for char in chars:
        middle = range(*(round(char["base"] - char["size"] * part) + 1 for part in (0.55, 0.18)))
        x = (char["x0"] + char["x1"]) / 2
        if not char["turn"] and any(r["x0"] < x < r["x1"] for y in middle for r in at.get(y, ())):
            struck += char["text"]
        else:
            kept.append(char)
    if struck.strip():
        note(STRUCK, struck)
    return kept


def _borders(page: Page) -> list[_Item]:
    """The outer lines that a table lacks if only its inner lines are drawn."""
    edges = merge_edges([*page.horizontal_edges, *page.vertical_edges], 3, 3, 3, 3)
    rules = [edge for edge in edges if edge["orientation"] == "h"]
    borders = []
    for upright in (edge for edge in edges if edge["orientation"] == "v" and edge["height"] > 8):
        x, top, bottom = upright["x0"], upright["top"], upright["bottom"]
        met = [
            r for r in rules if r["x0"] - 3 < x < r["x1"] + 3 and top - 3 < r["top"] < bottom + 3
        ]
        if met:
            left, right = min(rule["x0"] for rule in met), max(rule["x1"] for rule in met)
            borders += [upright | {"x0": side, "x1": side} for side in (left, right)]
            across = met[0] | {"x0": left, "x1": right, "width": right - left}
            ends = [y for y in (top, bottom) if all(abs(rule["top"] - y) > 3 for rule in met)]
            borders += [across | {"top": y, "bottom": y} for y in ends]
    return borders


def _bulleted(piece: Piece, dots: list[_Item]) -> Piece:
    """A browser draws a list's bullets as shapes."""
    for dot in dots:
        if piece.top < dot["top"] < piece.bottom and 0 < piece.left - dot["x1"] < piece.size:
            return replace(piece, text=f"• {piece.text}", left=dot["x0"])
    return piece


def _inside(char: _Item, box: tuple[float, float, float, float]) -> bool:
    x, y = (char["x0"] + char["x1"]) / 2, (char["top"] + char["bottom"]) / 2
    return bool(box[0] <= x < box[2] and box[1] <= y < box[3])


def _grid(table: Table, chars: list[_Item], note: _Note) -> Grid:
    """A merged cell is repeated in each place that it covers. Empty if the rules make no grid."""
    lefts, tops = (sorted({cell[side] for cell in table.cells}) for side in (0, 1))
    grid: list[list[list[str]]] = [[[] for _ in lefts] for _ in tops]
    for row in table.rows:
        near = [char for char in chars if _inside(char, row.bbox)]
        for cell in filter(None, row.cells):
            found = _pieces([char for char in near if _inside(char, cell)], note)
            across = [x for x, left in enumerate(lefts) if cell[0] <= left < cell[2]]
            # A banded table rules only some rows. In the others, the text keeps to the columns.
            starts = [bisect(lefts, piece.left) - 1 for piece in found]
            banded = len({*starts}) > 1 and starts == [bisect(lefts, p.right) - 1 for p in found]
            for x in across:
                own = [p for n, p in enumerate(found) if starts[n] == x or not banded]
                for y in (y for y, top in enumerate(tops) if cell[1] <= top < cell[3]):
                    grid[y][x] = [joined(line).text for line in lines(own)]
    # With no rules between the rows, a whole column would be taken for one cell.
    stacked = sum(
        any(line[:1].isupper() for line in row[0][1:])
        and any(cell[1:] and all(map(FIGURE.fullmatch, cell)) for cell in row[1:])
        for row in grid
    )
    is_one_row = len(tops) < 3 and all(cell[1:] for cell in grid[-1])
    if len(lefts) < 2 or is_one_row or 3 * stacked >= len(grid) or not chars:
        return ()
    return tuple(tuple(" ".join(cell) for cell in row) for row in grid)


def _pieces(chars: list[_Item], note: _Note) -> list[Piece]:
    """Join characters that stand side by side, in whatever order they were drawn."""
    has_spaces = any(char["text"] == " " for char in chars)
    return [_piece(_spelled(run, has_spaces), run) for run in _runs(chars, note)]


def _runs(chars: list[_Item], note: _Note) -> Iterator[list[_Item]]:
    """Sweep along the lines, adding each character to the run that ends just before it."""
    by_line: dict[tuple[int, int], list[_Item]] = {}  # the latest run, by its turn and its height
    spaces = {char["order"] for char in chars if not char["text"].strip()}
    for char in sorted((c for c in chars if c["text"].strip()), key=lambda char: char["start"]):
        turn, height, spaced = char["turn"], round(char["base"]), char["order"] - 1 in spaces
        for line in ((turn, height + step) for step in _NEAREST_FIRST):
            if (run := by_line.get(line)) and _follows(run[-1], char, spaced):
                del by_line[line]
                break
        else:
            run = []
        if (turn, height) in by_line:
            yield by_line[turn, height]
        by_line[turn, height] = run
        char["spaced"] = spaced and bool(run) and char["start"] > run[-1]["end"]
        if run and _covers(char, run[-1]):  # bold made by printing twice, or a correction
            under, char = sorted((run.pop(), char), key=lambda char: char["order"])
            if under["text"] != char["text"]:
                note("Compare text that is printed over other text", "")
        run.append(char)
    yield from by_line.values()


def _follows(last: _Item, char: _Item, spaced: bool) -> bool:
    size = max(last["size"], char["size"], 1)
    # A tagged file marks each cell, and a browser's cells can be as close as words.
    widest = 0.7 if spaced or char["mcid"] == last["mcid"] else 0.2
    rise = abs(last["base"] - char["base"]) / size
    highest = 0.65 if min(last["size"], char["size"]) < 0.85 * size else 0.4
    return bool((char["start"] - last["end"]) / size < widest and rise < highest)


def _covers(char: _Item, last: _Item) -> bool:
    shared = min(last["end"], char["end"]) - char["start"]
    narrowest = min(c["end"] - c["start"] for c in (char, last))
    is_accent = any(unicodedata.category(c["text"][0]) in ("Sk", "Lm", "Mn") for c in (char, last))
    return bool(shared > 0.5 * narrowest > 0 and not is_accent)


def _spelled(run: list[_Item], has_spaces: bool) -> str:
    text: str = run[0]["text"]
    # If spaces are written out, a small gap after every letter is only wide lettering.
    gaps = [b["start"] - a["end"] for a, b in itertools.pairwise(run) if not b["spaced"]]
    spread = min(max(min(gaps, default=0), 0), 0.25 * run[0]["size"]) if has_spaces else 0
    for last, char in itertools.pairwise(run):
        size = max(last["size"], char["size"], 1)
        gap = (char["start"] - last["end"] - spread) / size
        rise = (last["base"] - char["base"]) / size
        if char["spaced"] or gap > (0.04 if re.fullmatch(r"\d+\.", text) else 0.15):  # 10. 5 days
            text += " "
        elif rise > 0.2 and char["size"] < 0.85 * size and char["text"].isdigit():
            text += "^"  # or a footnote's mark would turn 50 into 501
        elif rise < -0.2 and last["size"] < 0.85 * size and text.isdigit():
            text += " "  # the mark before a footnote
        text += char["text"]
    return text.translate(_SPELLINGS)


def _piece(text: str, run: list[_Item]) -> Piece:
    usual = sorted(run, key=lambda char: char["size"])[len(run) // 2]
    bold = all("bold" in str(char["fontname"]).lower() for char in run)
    left, top, right, bottom = objects_to_bbox(run)
    if not usual["turn"]:  # a raised mark doesn't make its line taller
        top, bottom = usual["top"], usual["bottom"]
    return Piece(text, left, right, top, bottom, round(usual["size"] * 2) / 2, bold, usual["order"])
