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
from pdfplumber.utils.pdfinternals import resolve, resolve_all
from pypdfium2 import PdfPage  # type: ignore[import-untyped]

from kestrel_bench.authoring.importing.common import HIDDEN, PICTURES, STRUCK, TICKS, Notes
from kestrel_bench.authoring.importing.layout import FIGURE, Grid, Piece, joined, lines

_Item = dict[str, Any]  # a character or a line, as pdfplumber gives it
_Note = Callable[[str, str], None]  # takes what happened, and the text that it happened to
_NEAREST_FIRST = sorted(range(-12, 13), key=abs)  # points that a raised mark may be off its line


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
    for table in sorted(
        ruled.find_tables(settings), key=lambda table: table.bbox[3] - table.bbox[1]
    ):
        if grid := _grid(table, inside := [c for c in chars if _inside(c, table.bbox)], note):
            chars = [char for char in chars if not _inside(char, table.bbox)]
            (left, top, right, bottom), usual = table.bbox, _piece("", inside)
            pieces.append(
                Piece("", left, right, top, bottom, usual.size, order=usual.order, grid=grid)
            )
    # Sideways text is kept where it is a row of column names. Alone, it is a stamp or a watermark.
    sideways = _pieces([char for char in chars if char["turn"]], note)
    for piece in sideways:
        if any(other is not piece and _is_level(other, piece) for other in sideways):
            pieces.append(piece)
        else:
            note("Left out sideways text", piece.text)
    dots = [s for s in page.curves + page.rects if 2 < s["height"] < 8 and 2 < s["width"] < 8]
    pieces += [_bulleted(p, dots) for p in _pieces([c for c in chars if not c["turn"]], note)]
    if pieces and page.images:
        note(PICTURES, "")
    return [replace(piece, page=page.page_number) for piece in pieces]


def _is_level(one: Piece, other: Piece) -> bool:
    return abs(one.top - other.top) < 2 or abs(one.bottom - other.bottom) < 2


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
            fields.append(field | {"fontname": "", "mcid": None, "order": -2})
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

    def is_seen(char: _Item) -> bool:
        edges = (char["top"] - y, char["bottom"] - y, char["x0"] - x, char["x1"] - x)
        top, bottom, left, right = (max(round(edge * scale), 0) for edge in edges)
        box = picture[top : bottom + 1, left : right + 1]
        return bool(box.size and box.max() - box.min() > 8)

    # A word is judged whole: a full stop is faint, and a scan's text lies only near its letters.
    words: list[list[_Item]] = []
    for order, char in enumerate(page.chars):
        base = char["bottom"] + char["y0"] - char["matrix"][5]  # from the top, as lines are
        char.update(order=order, turn=_turn(char), base=base)
        if words and _is_one_word(words[-1][-1], char):
            words[-1].append(char)
        else:
            words.append([char])
    seen, hidden, slanted = [], "", ""
    for word in words:
        text, first = "".join(char["text"] for char in word), word[0]
        is_legible = max(first["width"], first["height"]) > 1.5
        if first["turn"] in (None, 2):
            slanted += text
        elif text.isspace() or (is_legible and 2 * sum(map(is_seen, word)) >= len(word)):
            seen += word
        else:
            hidden += f"{text} "
    for what, text in ((HIDDEN, hidden), ("Left out slanted text, such as a watermark", slanted)):
        if text.strip():
            note(what, text)
    return seen


def _turn(char: _Item) -> int | None:
    """The quarter turns to the left by which a character is turned, or None if it is slanted."""
    across, up = char["matrix"][:2]
    if abs(up) <= 0.1 * abs(across):
        return 2 if across * char["adv"] < 0 else 0
    return None if abs(across) > 0.1 * abs(up) else 1 if up > 0 else -1


def _is_one_word(last: _Item, char: _Item) -> bool:
    alike = all(last[key] == char[key] for key in ("non_stroking_color", "size", "base", "turn"))
    touching = abs(char["x0"] - last["x1"]) < 0.1 * char["size"]
    return alike and touching and not (last["text"].isspace() or char["text"].isspace())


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
        box = row.bbox
        near = [char for char in chars if _inside(char, box)]
        for cell in filter(None, row.cells):
            found = _pieces([char for char in near if _inside(char, cell)], note)
            across = [x for x, left in enumerate(lefts) if cell[0] <= left < cell[2]]
            # A banded table rules only some rows. In the others, the text keeps to the columns.
            starts = [bisect(lefts, piece.left) - 1 for piece in found]
            banded = len({*starts}) > 1 and starts == [bisect(lefts, p.right) - 1 for p in found]
            for x in across:
                own = [
                    p for p, start in zip(found, starts, strict=True) if start == x or not banded
                ]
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
    upright = [char for char in chars if not char["turn"]]
    pieces = [_piece(_spelled(run, has_spaces), run) for run in _runs(upright, note)]
    for turn in (1, -1):
        turned = [_upright(char) for char in chars if char["turn"] == turn]
        for run in sorted(_runs(turned, note), key=lambda run: run[0]["base"]):
            piece = _piece(_spelled(run, has_spaces), run)
            (top, bottom), (left, right) = (
                sorted((-turn * piece.left, -turn * piece.right)),
                sorted((turn * piece.top, turn * piece.bottom)),
            )
            pieces.append(replace(piece, left=left, right=right, top=top, bottom=bottom))
    return pieces


def _upright(char: _Item) -> _Item:
    """Where a sideways character stands once the page is turned to read it."""
    left, right = sorted(-char["turn"] * char[edge] for edge in ("top", "bottom"))
    top, bottom = sorted(char["turn"] * char[edge] for edge in ("x0", "x1"))
    return char | {
        "x0": left,
        "x1": right,
        "top": top,
        "bottom": bottom,
        "base": bottom,
        "size": bottom - top,
    }


def _runs(chars: list[_Item], note: _Note) -> Iterator[list[_Item]]:
    """Sweep from left to right, adding each character to the run that ends just before it."""
    by_height: dict[int, list[_Item]] = {}
    spaces = {char["order"] for char in chars if not char["text"].strip()}
    for char in sorted((c for c in chars if c["text"].strip()), key=lambda char: char["x0"]):
        height = round(char["base"])
        for y in (height + step for step in _NEAREST_FIRST):
            if (run := by_height.get(y)) and _follows(run[-1], char, char["order"] - 1 in spaces):
                del by_height[y]
                break
        else:
            run = []
        if height in by_height:
            yield by_height[height]
        by_height[height] = run
        char["spaced"] = char["order"] - 1 in spaces and bool(run) and char["x0"] > run[-1]["x1"]
        if run and _covers(char, run[-1]):  # bold made by printing twice, or a correction
            under, char = sorted((run.pop(), char), key=lambda char: char["order"])
            if under["text"] != char["text"]:
                note("Compare text that is printed over other text", "")
        run.append(char)
    yield from by_height.values()


def _follows(last: _Item, char: _Item, spaced: bool) -> bool:
    size = max(last["size"], char["size"], 1)
    # A tagged file marks each cell, and a browser's cells can be as close as words.
    widest = 0.7 if spaced or char["mcid"] == last["mcid"] else 0.2
    rise = abs(last["base"] - char["base"]) / size
    highest = 0.65 if min(last["size"], char["size"]) < 0.85 * size else 0.4
    return bool((char["x0"] - last["x1"]) / size < widest and rise < highest)


def _covers(char: _Item, last: _Item) -> bool:
    shared = min(last["x1"], char["x1"]) - char["x0"]
    is_accent = any(unicodedata.category(c["text"][0]) in ("Sk", "Lm", "Mn") for c in (char, last))
    return bool(shared > 0.5 * min(c["x1"] - c["x0"] for c in (char, last)) > 0 and not is_accent)


def _spelled(run: list[_Item], has_spaces: bool) -> str:
    text = run[0]["text"]
    # If spaces are written out, a small gap after every letter is only wide lettering.
    gaps = [b["x0"] - a["x1"] for a, b in itertools.pairwise(run) if has_spaces and not b["spaced"]]
    spread = min(max(min(gaps, default=0), 0), 0.25 * run[0]["size"])
    for last, char in itertools.pairwise(run):
        size = max(last["size"], char["size"], 1)
        gap, rise = (char["x0"] - last["x1"] - spread) / size, (last["base"] - char["base"]) / size
        if char["spaced"] or gap > (0.04 if re.fullmatch(r"\d+\.", text) else 0.15):  # 10. 5 days
            text += " "
        elif rise > 0.2 and char["size"] < 0.85 * size and char["text"].isdigit():
            text += "^"  # or a footnote's mark would turn 50 into 501
        elif rise < -0.2 and last["size"] < 0.85 * size and text.isdigit():
            text += " "  # the mark before a footnote
        text += char["text"]
    ligatures = re.sub(
        "[\ufb00-\ufb06]", lambda found: unicodedata.normalize("NFKC", found[0]), text
    )
    return ligatures.translate(TICKS)


def _piece(text: str, run: list[_Item]) -> Piece:
    usual = sorted(run, key=lambda char: char["size"])[len(run) // 2]
    bold = all("bold" in str(char["fontname"]).lower() for char in run)
    box = (run[0]["x0"], run[-1]["x1"], usual["top"], usual["bottom"])
    return Piece(text, *box, round(usual["size"] * 2) / 2, bold, usual["order"])
