"""The layout of the chart of accuracy against tokens, which plot.png and the page both draw."""

import math
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

from kestrel_bench.core.text import plain
from kestrel_bench.reports.entries import CODING, grouped
from kestrel_bench.reports.rows import Row
from kestrel_bench.reports.summary import Summary

WIDTH, HEIGHT, FONT = 330, 200, 11  # of the area between the axes, and of its text; y runs down
COLOURS = ["#2f6db3", "#d9772b", "#2a8c6a", "#b0489b", "#7463c4", "#c24a45"]
COLOURS += ["#1f8fa8", "#8c6d3f", "#7d8f26", "#6b7785", "#c9668a", "#b58f12"]

_Box = tuple[float, float, float, float]  # left, top, right, bottom
_LINE = FONT + 3
_MOST_PANELS = 12


@dataclass(frozen=True)
class Point:
    colour: str
    x: float
    y: float
    interval: tuple[float, float] | None
    label: str
    label_at: tuple[float, float]  # the middle of the end that faces the point
    label_left: bool
    leader: bool  # the label is too far away to do without a line


@dataclass(frozen=True)
class Panel:
    title: str
    measure: str
    rows: list[Row]
    ticks: list[tuple[float, str]]
    points: list[Point]  # for the rows that have a score and a token count


def panels_of(summary: Summary) -> tuple[list[Panel], str]:
    """A panel for each condition and round, and a sentence on those there was no room for."""
    patterns = [*(summary.run.get("patterns") or []), *(row.pattern for row in summary.rows)]
    names = list(dict.fromkeys(patterns))
    groups = list(grouped(summary.rows, lambda row: (row.condition, row.round)).values())
    rest = f"These are the first {_MOST_PANELS} of {len(groups):,} panels; README.md has every row."
    panels = [_panel(rows, names) for rows in groups[:_MOST_PANELS]]
    return panels, rest if len(groups) > _MOST_PANELS else ""


def colour_of(name: str, names: list[str]) -> str:
    return COLOURS[names.index(name) % len(COLOURS)]


def share_of(row: Row) -> float | None:
    return row.mean_score if row.round == CODING else row.accuracy


def shortened(text: str, most: int) -> str:
    """Cut in the middle, since variants of a pattern tend to differ at the end."""
    text, half = plain(text), (most - 1) // 2
    return text if len(text) <= most else f"{text[:half]}…{text[-half:]}"


def _panel(rows: list[Row], names: list[str]) -> Panel:
    first = rows[0]
    known = [
        (row, row.avg_tokens, share)
        for row in rows
        if row.avg_tokens is not None and (share := share_of(row)) is not None
    ]
    most = max([4.0, *(tokens * 1.15 for _, tokens, _ in known)])
    unit = 10 ** math.floor(math.log10(most / 4))
    step = next(unit * size for size in (1, 2, 5, 10) if unit * size * 5 >= most)
    steps = math.ceil(most / step)
    ticks = [(WIDTH * n / steps, f"{step * n:,}") for n in range(steps + 1)]

    spots = [(WIDTH * tokens / (step * steps), _y(share)) for _, tokens, share in known]
    spans = [row.interval and (_y(row.interval[1]), _y(row.interval[0])) for row, _, _ in known]
    taken: list[_Box] = [(x - 5, y - 5, x + 5, y + 5) for x, y in spots]
    bars = [(x - 1, s[0], x + 1, s[1]) for (x, _), s in zip(spots, spans, strict=True) if s]
    points = []
    for (row, _, _), (x, y), span in zip(known, spots, spans, strict=True):
        label = shortened(row.pattern, 25)
        taken.append(box := _place(label, x, y, taken, bars))
        left = box[0] < x
        at = (box[2] if left else box[0], box[1] + _LINE / 2)
        far = math.dist(at, (x, y)) > _LINE
        points.append(Point(colour_of(row.pattern, names), x, y, span, label, at, left, far))
    title = " · ".join(filter(None, [first.round.capitalize(), first.condition]))
    measure = "Hidden tests passed" if first.round == CODING else "Correct"
    return Panel(plain(title), measure, rows, ticks, points)


def _y(share: float) -> float:
    return HEIGHT * (1 - share)


def _place(label: str, x: float, y: float, taken: Sequence[_Box], bars: Sequence[_Box]) -> _Box:
    """The nearest room for a label, clear of the others and if it can be of the intervals."""
    width = FONT * sum(map(_ems, label))
    options = []
    for gap, left, lines in product((8, 20, 36, 56), (False, True), range(-30, 31)):
        start, top = x - gap - width if left else x + gap, y + (lines - 1) * _LINE / 2
        box = (start, top, start + width, top + _LINE)
        outside = start < 2 or box[2] > WIDTH + 10 or not -_LINE <= top <= HEIGHT - _LINE
        clashes = outside + _overlaps(box, taken)
        distance = math.hypot(gap, y - top - _LINE / 2) + 30 * _overlaps(box, bars)
        options.append((clashes, distance, left, box))
    return min(options)[-1]


def _ems(character: str) -> float:
    if character in "MWmw@%…" or unicodedata.east_asian_width(character) in ("W", "F"):
        return 1.0
    return 0.4 if character in "fijlrt.-" else 0.64 if character.islower() else 0.75


def _overlaps(a: _Box, boxes: Sequence[_Box]) -> int:
    return sum(a[0] < b[2] and b[0] < a[2] and a[1] < b[3] and b[1] < a[3] for b in boxes)
