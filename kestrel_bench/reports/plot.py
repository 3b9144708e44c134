"""Pictures for a run's README.md: accuracy against tokens, and the studies' lines and bars."""

from __future__ import annotations

import io
import math
import textwrap
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kestrel_bench.core.log import write_whole
from kestrel_bench.core.text import plain
from kestrel_bench.reports.chart import FONT, HEIGHT, WIDTH, Panel, colour_of, panels_of, shortened
from kestrel_bench.reports.summary import Summary

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Series = Mapping[str, Mapping[Any, float | None]]  # name: x: y
Panels = Mapping[str, Series]  # by title

_INK, _SOFT, _RULE = "#20242a", "#5f6670", "#e6e4de"
_MARKERS = "os^Dv<>PX"
_PANEL_INCHES = (4.8, 3.5)
_STYLE = {
    "text.parse_math": False,
    "font.size": 9,
    "text.color": _INK,
    "axes.labelcolor": _SOFT,
    "axes.edgecolor": _RULE,
    "axes.titlesize": 10,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.titlepad": 14,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.spines.left": False,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.axisbelow": True,
    "grid.color": _RULE,
    "xtick.color": _RULE,
    "xtick.labelcolor": _SOFT,
    "ytick.labelcolor": _SOFT,
    "ytick.left": False,
    "legend.frameon": False,
}


def write_plot(folder: Path, summary: Summary) -> str | None:
    """Draw accuracy against tokens, and return the file's name. None if nothing can be placed."""
    path, (panels, rest) = folder / "plot.png", panels_of(summary)
    if not (panels := [panel for panel in panels if panel.points]):
        path.unlink(missing_ok=True)  # an earlier picture would contradict the tables
        return None
    bars = any(point.interval for panel in panels for point in panel.points)
    note = f"{'Bars are 95% intervals over tasks.' if bars else ''} {rest}".strip()
    with _figure(path, [panel.title for panel in panels], note) as all_axes:
        for axes, panel in zip(all_axes, panels, strict=True):
            _scatter(axes, panel)
    return path.name


def _draw_panels(
    draw: Callable[[Axes, Series, list[str], bool], dict[str, Any]],
    path: Path,
    panels: Panels,
    *,
    x_label: str = "",
    y_label: str = "",
    percent: bool = False,
) -> str | None:
    """Draw the panels that have a value, and return the file's name; None if none has.

    A y that is None or absent leaves a gap. `percent` is for a y from 0 to 1.
    """
    if not (panels := {title: series for title, series in panels.items() if _has_value(series)}):
        path.unlink(missing_ok=True)
        return None
    # A series has its colour and marker by its place here, and so the same in every panel.
    names = list(dict.fromkeys(name for series in panels.values() for name in series))
    with _figure(path, list(panels)) as all_axes:
        keys: dict[str, Any] = {}
        for axes, series in zip(all_axes, panels.values(), strict=True):
            keys |= draw(axes, series, names, percent)
            _label(axes, x_label, y_label, percent)
        _legend(all_axes, keys)
    return path.name


def _lines(axes: Axes, series: Series, names: list[str], percent: bool) -> dict[str, Any]:
    """x is a number."""
    keys, xs = {}, sorted({x for values in series.values() for x in values})
    for name, values in series.items():
        ys = [_or_nan(values.get(x)) for x in xs]
        colour, marker = colour_of(name, names), _MARKERS[names.index(name) % len(_MARKERS)]
        [keys[name]] = axes.plot(xs, ys, color=colour, marker=marker, ms=4.5, clip_on=False)
    ticks = xs[:1]
    for x in xs:
        if x - ticks[-1] > (xs[-1] - xs[0]) / 8:  # far enough apart to be labelled
            ticks.append(x)
    axes.set_xticks(ticks, [f"{x:,.10g}" for x in ticks])
    return keys


def _bars(axes: Axes, series: Series, names: list[str], percent: bool) -> dict[str, Any]:
    """x is a group's name. Bars carry their values, so 0 is not a gap."""
    keys, groups = {}, list(dict.fromkeys(x for values in series.values() for x in values))
    width, crowded = 0.8 / len(series), len(series) * len(groups) > 8
    for place, (name, values) in enumerate(series.items()):
        xs = [n - 0.4 + width * (place + 0.5) for n in range(len(groups))]
        ys = [_or_nan(values.get(group)) for group in groups]
        keys[name] = axes.bar(xs, ys, width * 0.9, color=colour_of(name, names))
        texts = ["" if math.isnan(y) else _number(y, percent) for y in ys]
        axes.bar_label(keys[name], texts, padding=2, fontsize=7, rotation=90 * crowded)
    labels = [shortened(str(group), 24) for group in groups]
    axes.set_xticks(range(len(groups)), labels)
    if max(map(len, labels)) * len(labels) > 48:
        axes.set_xticks(range(len(groups)), labels, rotation=40, ha="right")
    axes.set_xlim(-0.6, len(groups) - 0.4)
    axes.margins(y=0.15)
    return keys


line_panels = partial(_draw_panels, _lines)
bar_panels = partial(_draw_panels, _bars)


@contextmanager
def _figure(path: Path, titles: Sequence[str], note: str = "") -> Iterator[list[Axes]]:
    """Titled axes to draw on. The picture is then saved in one step."""
    from matplotlib import style
    from matplotlib.figure import Figure

    columns = 2 if len(titles) == 4 else min(len(titles), 3)
    rows = math.ceil(len(titles) / columns)
    picture = io.BytesIO()
    with style.context(["default", _STYLE]), warnings.catch_warnings():  # not the user's own style
        warnings.filterwarnings("ignore", "Glyph .* missing")
        size = (_PANEL_INCHES[0] * columns, _PANEL_INCHES[1] * rows)
        figure = Figure(figsize=size, layout="constrained")
        all_axes = [figure.add_subplot(rows, columns, n + 1) for n in range(len(titles))]
        for axes, title in zip(all_axes, titles, strict=True):
            axes.set_title(textwrap.fill(shortened(title, 80), 44))
        yield all_axes
        if note:
            figure.text(0.005, -0.01, note, color=_SOFT, fontsize=8, va="top")
        figure.savefig(
            picture, format="png", dpi=130, bbox_inches="tight", metadata={"Software": None}
        )
    write_whole(path, picture.getvalue())


def _scatter(axes: Axes, panel: Panel) -> None:
    axes.set(xlim=(0, WIDTH), ylim=(HEIGHT, 0), xlabel="Tokens an episode", ylabel=panel.measure)
    axes.set_xticks([x for x, _ in panel.ticks], [text for _, text in panel.ticks])
    axes.set_yticks([HEIGHT * n / 4 for n in range(5)], [f"{100 - 25 * n}%" for n in range(5)])
    for point in panel.points:
        (x, y), colour = point.label_at, point.colour
        if point.interval:
            axes.plot([point.x] * 2, point.interval, "_-", color=colour, alpha=0.5, clip_on=False)
        if point.leader:
            axes.plot([point.x, x], [point.y, y], color=colour, linewidth=0.6, clip_on=False)
        axes.plot(point.x, point.y, "o", color=colour, mec="white", ms=8, clip_on=False, zorder=4)
        side = "right" if point.label_left else "left"
        # A unit of the layout is about 0.85 of a point here.
        text = axes.text(x, y, point.label, color=colour, ha=side, va="center", size=FONT * 0.78)
        text.set_bbox({"color": "white", "pad": 0, "alpha": 0.8})


def _has_value(series: Series) -> bool:
    return any(y is not None for values in series.values() for y in values.values())


def _label(axes: Axes, x_label: str, y_label: str, percent: bool) -> None:
    axes.set(xlabel=plain(x_label), ylabel=plain(y_label))
    axes.yaxis.set_major_formatter(lambda y, _: f"{y:.0%}" if percent else f"{y:,.10g}")
    low, high = axes.get_ylim()
    axes.set_ylim(low if axes.dataLim.y0 < 0 else 0, max(1.1, axes.dataLim.y1) if percent else high)


def _legend(all_axes: Sequence[Axes], keys: Mapping[str, Any]) -> None:
    names = [shortened(name, 24) for name in keys]
    columns = min(len(names), max(1, 52 * min(len(all_axes), 2) // (max(map(len, names)) + 7)))
    # Below the figure, which is widened to hold it, so that it takes no room from the panels.
    all_axes[0].figure.legend(
        list(keys.values()), names, loc="upper center", bbox_to_anchor=(0.5, 0), ncols=columns
    )


def _number(y: float, percent: bool) -> str:
    return f"{y:.0%}" if percent else f"{y:,.0f}" if abs(y) >= 100 else f"{y:.3g}"


def _or_nan(y: float | None) -> float:
    return math.nan if y is None else y
