"""Every picture in a report. Each panel is a file of its own, as wide as a phone's screen."""

from __future__ import annotations

import io
import math
import textwrap
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from kestrel_bench.core.log import write_whole
from kestrel_bench.core.text import plain
from kestrel_bench.reports.entries import CODING, grouped
from kestrel_bench.reports.rows import Row

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Series = Mapping[str, Mapping[Any, float | None]]  # name: x: y

_MOST_PANELS = 12
_COLOURS = ["#2f6db3", "#d9772b", "#2a8c6a", "#b0489b", "#8c8c8c", "#b58f12", "#c24a45", "#1f8fa8"]
_WIDTH = 3.7  # inches; the page shows 100 pixels for each
_LOST_TO = {
    "documents": "lacked a document",
    "handoff": "misled by the conversation",
    "limit": "hit a limit",
    "model": "beyond the model",
    "form": "wrong form",
}
_STYLE = {
    "text.parse_math": False,
    "font.size": 8.5,
    "axes.prop_cycle": f"cycler(color={_COLOURS})",
    "axes.edgecolor": "#c9c7c0",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "ytick.left": False,
    "legend.frameon": False,
}


class Plot(NamedTuple):
    """A study's picture: lines over a numeric x if there is an `x_label`, and otherwise bars."""

    name: str  # of its file
    caption: str
    panels: Mapping[str, Series]  # by title. A y that is None or absent is not drawn as zero
    y_label: str = ""
    x_label: str = ""
    percent: bool = True
    stacked: bool = False  # bars of shares that add up

    def save(self, folder: Path) -> list[str]:
        """Draw each panel that has a value, and return the files' names."""
        draw = _lines if self.x_label else _bars
        panels = {
            title: partial(draw, self, series)
            for title, series in self.panels.items()
            if any(y is not None for values in series.values() for y in values.values())
        }
        return _save(folder / self.name, panels)


def write_plot(folder: Path, rows: Sequence[Row]) -> list[str]:
    """Draw each round's scores beside their costs, and return the files' names."""
    rounds = grouped((row for row in rows if row.scored), lambda row: (row.round, row.condition))
    titles = {" · ".join(filter(None, key)).capitalize(): own for key, own in rounds.items()}
    return _save(folder / "plot.png", {t: partial(_scores, own) for t, own in titles.items()})


def _save(path: Path, panels: Mapping[str, Callable[[Figure], object]]) -> list[str]:
    from matplotlib import style
    from matplotlib.figure import Figure

    names = [path.name, *(f"{path.stem}-{n + 1}.png" for n in range(1, _MOST_PANELS))]
    for name in names[len(panels) :]:  # an earlier picture would contradict the tables
        path.with_name(name).unlink(missing_ok=True)
    for name, (title, draw) in zip(names, panels.items(), strict=False):
        with style.context(["default", _STYLE]), warnings.catch_warnings():  # not the user's style
            warnings.filterwarnings("ignore", "Glyph .* missing")
            figure, picture = Figure(layout="constrained"), io.BytesIO()
            heading = textwrap.fill(_shortened(title, 130), 46)
            figure.suptitle(heading, x=0.01, ha="left", weight="bold", size=9)
            draw(figure)
            figure.savefig(picture, format="png", dpi=200, metadata={"Software": None})
        write_whole(path.with_name(name), picture.getvalue())
    return names[: len(panels)]


def _scores(rows: Sequence[Row], figure: Figure) -> None:
    """Where `explain` has run, each score's bar goes on with where the other points went."""
    figure.set_size_inches(_WIDTH, 1.1 + 0.26 * len(rows) + 0.5 * any(r.lost_to for r in rows))
    scores, costs = figure.subplots(1, 2, sharey=True, width_ratios=[3, 2])
    series = {"right": {row.pattern: row.mean_score for row in rows}}
    for place, words in _LOST_TO.items():
        if any(place in row.lost_to for row in rows):
            series[words] = {row.pattern: row.lost_to.get(place, 0) / row.scored for row in rows}
    _stacked(scores, series)
    for n, row in enumerate(rows):
        if row.interval and row.accuracy == row.mean_score and len(series) == 1:
            scores.plot(row.interval, [n + 0.3] * 2, color="#20242a", linewidth=1, clip_on=False)
    scores.set_xlabel("Hidden tests passed" if rows[0].round == CODING else "Score")
    costs.set_prop_cycle(color=["#8c8c8c"])
    _grouped(costs, {"": {row.pattern: row.avg_tokens for row in rows}}, percent=False)
    costs.set(xlabel="Tokens a task", xticks=[])
    _legend(figure, scores)


def _bars(plot: Plot, series: Series, figure: Figure) -> None:
    bars = len(_xs(series)) * (1 if plot.stacked else max(1, 0.7 * len(series)))
    figure.set_size_inches(_WIDTH, 0.9 + 0.21 * bars + 0.12 * len(series))
    axes = figure.subplots()
    if plot.stacked:
        _stacked(axes, series)
    else:
        _grouped(axes, series, plot.percent)
    axes.set_xlabel(plain(plot.y_label))
    _legend(figure, axes)


def _stacked(axes: Axes, series: Series) -> None:
    """Shares that add up to 1 at most."""
    xs = _name_rows(axes, series)
    left = [0.0] * len(xs)
    for name, values in series.items():
        ys = [values.get(x) or 0 for x in xs]
        bars = axes.barh(range(len(xs)), ys, 0.75, left, label=_label(name))
        texts = [f"{y:.0%}" if y >= 0.22 else "" for y in ys]
        axes.bar_label(bars, texts, label_type="center", color="white", fontsize=7.5)
        if len(series) == 1:
            axes.bar_label(bars, [f"{y:.0%}" * (y < 0.22) for y in ys], padding=2, fontsize=7.5)
        left = [start + y for start, y in zip(left, ys, strict=True)]
    axes.set_xticks([0, 0.5, 1], ["0", "50%", "100%"])
    axes.set_xlim(0, 1)


def _grouped(axes: Axes, series: Series, percent: bool) -> None:
    xs, height = _name_rows(axes, series), 0.75 / len(series)
    for number, (name, values) in enumerate(series.items()):
        places = [n - 0.375 + height * (number + 0.5) for n in range(len(xs))]
        ys = [values.get(x) for x in xs]
        bars = axes.barh(places, [y or 0 for y in ys], height, label=_label(name))
        texts = ["n/a" if y is None else f"{y:.0%}" if percent else f"{y:,.0f}" for y in ys]
        axes.bar_label(bars, texts, padding=2, fontsize=7.5)
    axes.set_xlim(0, 1.18 if percent else 1.7 * max(1, axes.dataLim.x1))
    if percent:
        axes.set_xticks([0, 0.5, 1], ["0", "50%", "100%"])


def _name_rows(axes: Axes, series: Series) -> list[Any]:
    xs = _xs(series)
    axes.set_yticks(range(len(xs)), [_shortened(str(x), 22) for x in xs])
    axes.set_ylim(len(xs) - 0.4, -0.6)
    return xs


def _lines(plot: Plot, series: Series, figure: Figure) -> None:
    figure.set_size_inches(_WIDTH, 2.4 + 0.09 * len(series))
    axes, xs = figure.subplots(), sorted(_xs(series))
    for number, (name, values) in enumerate(series.items()):
        ys = [math.nan if (y := values.get(x)) is None else y for x in xs]
        # Hollow markers of several shapes, so that lines with the same values all show.
        marker = "os^Dv<>PX"[number % 9]
        axes.plot(xs, ys, marker=marker, fillstyle="none", label=_label(name), clip_on=False)
    axes.set(xlabel=plain(plot.x_label), ylabel=plain(plot.y_label))
    axes.set_ylim(0, 1 if plot.percent else None)
    axes.locator_params(axis="x", nbins=5, integer=True)
    axes.yaxis.set_major_formatter(lambda y, _: f"{y:.0%}" if plot.percent else f"{y:,.10g}")
    axes.grid(axis="y", color="#e6e4de")
    _legend(figure, axes)


def _legend(figure: Figure, axes: Axes) -> None:
    handles, names = axes.get_legend_handles_labels()
    if len(names) > 1 or (names and axes.lines and not axes.patches):
        columns = 3 if max(map(len, names)) < 13 else 2
        figure.legend(handles, names, loc="outside lower center", ncols=columns, fontsize=7.5)


def _xs(series: Series) -> list[Any]:
    return list(dict.fromkeys(x for values in series.values() for x in values))


def _label(name: str) -> str:
    return f" {_shortened(name, 27)}"  # a legend would skip one that starts with an underscore


def _shortened(text: str, most: int) -> str:
    """Cut in the middle, since variants of a pattern tend to differ at the end."""
    text, half = plain(text), (most - 1) // 2
    return text if len(text) <= most else f"{text[:half]}…{text[-half:]}"
