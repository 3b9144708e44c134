import math
from itertools import pairwise

import matplotlib
import pytest
from logs import coding, record, scores, summary_of
from matplotlib.figure import Figure

from kestrel_bench.reports.plot import Plot, write_plot

pytestmark = pytest.mark.pixels
MATHS = r"$\nosuch{$ 日本"  # mathtext raises on this, and the font lacks the last two


@pytest.fixture
def saved(monkeypatch):
    """The figures that were saved."""
    figures, save = [], Figure.savefig

    def note(figure, *args, **options):
        figures.append(figure)
        save(figure, *args, **options)

    monkeypatch.setattr(Figure, "savefig", note)
    return figures


def draw(folder, lines):
    return write_plot(folder, summary_of(folder, lines).rows)


def widths(axes):
    return [bar.get_width() for bar in axes.patches]


def test_each_round_has_a_picture_of_its_scores_intervals_and_tokens(tmp_path, saved):
    lines = [*scores("skills", [1] * 9 + [0] * 7, tokens=3000), coding(passed=45)]
    assert draw(tmp_path, lines) == ["plot.png", "plot-2.png"]
    (score, tokens), (code, _) = (figure.axes for figure in saved)
    assert (widths(score), widths(tokens), widths(code)) == ([9 / 16], [3000], [0.75])
    assert list(score.lines[0].get_xdata()) == pytest.approx([0.3318, 0.7690], abs=1e-4)
    assert all(figure.get_figwidth() * 100 < 390 for figure in saved)


def test_after_explain_a_bar_shows_where_the_points_went(tmp_path, saved):
    places = ["documents", "documents", "model", None]
    lost = [record(task=f"x{n}", score=0, lost_to=place) for n, place in enumerate(places)]
    draw(tmp_path, [*scores("skills", [1] * 4), *lost])
    assert widths(saved[0].axes[0]) == [0.5, 0.25, 0.125]
    names = [text.get_text().strip() for text in saved[0].legends[0].texts]
    assert names == ["right", "lacked a document", "beyond the model"]


@pytest.mark.filterwarnings("error")
def test_the_picture_is_small_and_the_same_whatever_the_users_style(tmp_path):
    lines = scores(MATHS, [1, 0, 1], condition=MATHS)
    draw(tmp_path, lines)
    first = (tmp_path / "plot.png").read_bytes()
    with matplotlib.rc_context({"axes.facecolor": "red", "text.usetex": True}):
        draw(tmp_path, lines)
    assert (tmp_path / "plot.png").read_bytes() == first
    assert first.startswith(b"\x89PNG") and len(first) < 60_000


@pytest.mark.parametrize("lines", [[], [record(score=None)]])
def test_with_nothing_to_plot_no_old_picture_is_left(tmp_path, lines):
    (tmp_path / "plot-2.png").write_bytes(b"old")
    assert draw(tmp_path, lines) == [] == list(tmp_path.glob("*.png"))


def test_a_missing_value_is_a_gap_in_a_line(tmp_path, saved):
    panels = {MATHS: {"_a": {100: 0.5, 1: 0, 10: None}, MATHS: {10: 1}}, "empty": {"_a": {}}}
    assert Plot("l.png", "", panels, y_label=MATHS, x_label="x").save(tmp_path) == ["l.png"]
    [axes] = saved[0].axes
    assert list(axes.lines[0].get_ydata()) == pytest.approx([0, math.nan, 0.5], nan_ok=True)
    assert [text.get_text().strip() for text in saved[0].legends[0].texts] == ["_a", MATHS]


def test_bars_of_zero_are_told_from_missing_ones_and_their_labels_do_not_overlap(tmp_path, saved):
    series = {name: {f"arm {n}": 0 for n in range(13)} | {"lacks it": None} for name in "ab"}
    Plot("b.png", "", {"": series}, y_label=MATHS).save(tmp_path)
    texts = saved[0].axes[0].texts
    assert [text.get_text() for text in texts] == (["0%"] * 13 + ["n/a"]) * 2
    middles = sorted(text.get_window_extent().y0 / saved[0].dpi * 72 for text in texts)
    assert min(b - a for a, b in pairwise(middles)) > 6.5  # points
