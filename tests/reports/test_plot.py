import math
from itertools import combinations

import matplotlib
import pytest
from logs import coding, record, scores, summary_of
from matplotlib.figure import Figure

from kestrel_bench.reports.chart import HEIGHT, WIDTH, panels_of
from kestrel_bench.reports.plot import bar_panels, line_panels, write_plot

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


def test_a_point_stands_at_its_tokens_accuracy_and_interval(tmp_path):
    lines = [*scores("skills", [1] * 9 + [0] * 7, tokens=3000), coding(passed=45)]
    (questions, code), _ = panels_of(summary_of(tmp_path, lines))
    [point] = questions.points
    assert point.x == pytest.approx(WIDTH * 3000 / int(questions.ticks[-1][1].replace(",", "")))
    shares = [1 - y / HEIGHT for y in (point.y, *point.interval)]
    assert shares == pytest.approx([9 / 16, 0.7690, 0.3318], abs=1e-4)
    assert (code.points[0].y, code.points[0].interval) == (HEIGHT / 4, None)


@pytest.mark.filterwarnings("error")
def test_the_picture_is_small_and_the_same_whatever_the_users_style(tmp_path):
    summary = summary_of(tmp_path, scores(MATHS, [1, 0, 1], condition=MATHS))
    assert write_plot(tmp_path, summary) == "plot.png"
    first = (tmp_path / "plot.png").read_bytes()
    with matplotlib.rc_context({"axes.facecolor": "red", "text.usetex": True}):
        write_plot(tmp_path, summary)
    assert (tmp_path / "plot.png").read_bytes() == first
    assert first.startswith(b"\x89PNG") and len(first) < 60_000


@pytest.mark.parametrize("score", [0, 1])
def test_the_labels_of_a_dozen_tied_patterns_do_not_collide(tmp_path, saved, score):
    write_plot(
        tmp_path, summary_of(tmp_path, [record(f"pattern_{n}", score=score) for n in range(12)])
    )
    boxes = [text.get_window_extent(dpi=saved[0].dpi) for text in saved[0].axes[0].texts]
    assert len(boxes) == 12
    assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))


@pytest.mark.parametrize("lines", [[], [record(score=None)], [record(tokens=None)]])
def test_with_nothing_to_plot_no_old_picture_is_left(tmp_path, lines):
    (tmp_path / "plot.png").write_bytes(b"old")
    assert write_plot(tmp_path, summary_of(tmp_path, lines)) is None
    assert not (tmp_path / "plot.png").exists()


def test_panels_past_the_twelfth_are_said_to_be_left_out(tmp_path):
    panels, rest = panels_of(summary_of(tmp_path, [record(condition=f"n={n}") for n in range(14)]))
    assert len(panels) == 12
    assert "first 12 of 14" in rest


def test_a_missing_value_is_a_gap_in_a_line(tmp_path, saved):
    panels = {MATHS: {"_a": {100: 0.5, 1: 0, 10: None}, MATHS: {10: 1}}, "empty": {"_a": {}}}
    assert line_panels(tmp_path / "l.png", panels, percent=True) == "l.png"
    [axes] = saved[0].axes
    assert list(axes.lines[0].get_ydata()) == pytest.approx([0, math.nan, 0.5], nan_ok=True)
    assert [text.get_text() for text in saved[0].legends[0].texts] == ["_a", MATHS]


def test_a_bar_of_zero_is_told_from_a_missing_one(tmp_path, saved):
    bar_panels(tmp_path / "b.png", {"": {"a": {MATHS: 0, "y": None, "z": -1500}}}, y_label=MATHS)
    [axes] = saved[0].axes
    assert [text.get_text() for text in axes.texts] == ["0", "", "-1,500"]
    assert axes.get_ylim()[0] < -1500


@pytest.mark.parametrize("draw", [line_panels, bar_panels])
def test_panels_without_values_make_no_file(tmp_path, draw):
    assert draw(tmp_path / "p.png", {"title": {"a": {1: None}}}) is None
    assert not list(tmp_path.iterdir())
