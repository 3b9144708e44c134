"""A PDF is read by where its text stands, and by what can be seen."""

import random
import textwrap

import pytest
from import_files import at, cell, pdf, read

PARAGRAPHS = [
    "Tents are pitched on the lower field, and each pitch takes up to six people and one car.",
    "Dogs are welcome on a lead, though they may not enter the shop or the washing block at all.",
    "Fires are lit only in the pits that we provide, and are put out by ten in the evening.",
]
ROWS = [["Pitch", "Night", "Week"], ["Tent", "14", "80"], ["Van", "", "125"], ["Hut", "40", "230"]]
TABLE = "| Pitch | Night | Week |\n| --- | --- | --- |\n"
TABLE += "| Tent | 14 | 80 |\n| Van |  | 125 |\n| Hut | 40 | 230 |"


@pytest.fixture
def text_of(tmp_path):
    return lambda *pages, **more: read(tmp_path / "a.pdf", pdf(*pages, **more))[0]


def line(x0, y0, x1, y1):
    return f"{x0} {y0} m {x1} {y1} l S "


def placed(rows, top=600, left=50, step=100):
    return [
        (left + step * x, top - 20 * y, text)
        for y, row in enumerate(rows)
        for x, text in enumerate(row)
    ]


def column(text, left, top=700):
    return [(left, top - 12 * n, words) for n, words in enumerate(textwrap.wrap(text, 32))]


def drawn(texts, order, seed=0):
    keys = {
        "across": lambda t: (-t[1], t[0]),
        "down": lambda t: (t[0], -t[1]),
        "back": lambda t: (t[1], -t[0]),
    }
    texts = (
        sorted(texts, key=keys[order])
        if order in keys
        else random.Random(seed).sample(texts, len(texts))
    )
    return "".join(at(*text) for text in texts)


ORDERS = ["across", "down", "back", "shuffled"]


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize(("count", "offset"), [(2, 0), (2, 5), (3, 0)])
def test_columns_are_read_in_turn_however_they_are_drawn(text_of, order, count, offset):
    texts = [(150, 730, "The rules of the camp site for this year", 14)]
    for n in range(count):
        texts += column(PARAGRAPHS[n], 40 + 175 * n, 700 - offset * n)
    below = [(40, 630, "Prices", 14), *placed(ROWS, left=40, step=175)]
    found = text_of(drawn(below, order) + drawn(texts, order))
    assert found.split("\n\n") == [f"# {texts[0][2]}", *PARAGRAPHS[:count], "# Prices", TABLE]


@pytest.mark.parametrize("seed", range(12))
def test_a_table_with_no_lines_keeps_its_cells_in_any_drawing_order(text_of, seed):
    pick = random.Random(seed)
    width = pick.randint(2, 5)
    rows = [["Item", *(f"Rate {n}" for n in range(1, width))]]
    for n in range(pick.randint(3, 20)):
        figures = [str(pick.randint(1, 999)) * (pick.random() < 0.8) for _ in range(1, width)]
        rows.append([pick.choice(["Tent", "Large family tent"]) + f" {n}", *figures])
    rows.append(["Total", *["9"] * (width - 1)])
    found = text_of(drawn(placed(rows, step=110), ORDERS[seed % 4], seed)).split("\n")
    assert [row[2:-2].split(" | ") for row in found[:1] + found[2:]] == rows


def test_cells_of_prose_stay_in_their_rows(text_of):
    page = at(50, 720, "Rule") + at(250, 720, "Reason")
    for top, (left, right) in ((700, PARAGRAPHS[:2]), (650, PARAGRAPHS[1:])):
        page += "".join(at(*text) for text in column(left, 50, top) + column(right, 250, top))
    assert text_of(page).split("\n")[2:] == [
        f"| {a} | {b} |" for a, b in (PARAGRAPHS[:2], PARAGRAPHS[1:])
    ]


@pytest.mark.parametrize("stretch", [6, 14, 22])
def test_stretched_lines_are_no_table(text_of, stretch):
    lines = textwrap.wrap(PARAGRAPHS[0], 26)
    page = "".join(f"{stretch} Tw " + at(50, 700 - 12 * n, text) for n, text in enumerate(lines))
    assert text_of(page).split() == PARAGRAPHS[0].split()


@pytest.mark.parametrize("heights", [(595, 575, 555), (615, 595, 575, 555, 535)])
def test_a_table_with_only_inner_lines_is_whole(tmp_path, heights):
    page = "".join(line(45, y, 345, y) for y in heights) + drawn(placed(ROWS), "shuffled")
    page += line(145, 535, 145, 615) + line(245, 535, 245, 615)
    assert read(tmp_path / "a.pdf", pdf(page)) == (TABLE, "")


def test_rows_with_no_lines_between_them_are_not_one_cell(text_of):
    page = "".join(line(45, y, 345, y) for y in (615, 595, 555, 535)) + drawn(
        placed(ROWS), "across"
    )
    assert text_of(page + "".join(line(x, 535, x, 615) for x in (45, 145, 245, 345))) == TABLE


@pytest.mark.parametrize("turn", ["0 1 -1 0 {} 600", "0 -1 1 0 {} 625"])
@pytest.mark.parametrize("ruled", [False, True])
def test_sideways_column_names_are_read(text_of, turn, ruled):
    page = at(50, 600, "Pitch") + drawn(placed(ROWS[1:], 580), "across")
    for x, name in ((158, "Night"), (258, "Week")):
        page += f"BT /F 10 Tf {turn.format(x)} Tm ({name}) Tj ET "
    if ruled:
        page += "".join(line(45, y, 345, y) for y in (645, 595, 575, 555, 535))
        page += "".join(line(x, 535, x, 645) for x in (45, 145, 245, 345))
    assert text_of(page) == TABLE


@pytest.mark.parametrize("turn", ["0 1 -1 0 800 0", "0 -1 1 0 -200 800", "-1 0 0 -1 600 800"])
def test_a_page_that_is_all_turned_is_read(text_of, turn):
    assert text_of(f"{turn} cm " + drawn(placed(ROWS), "across")) == TABLE


@pytest.mark.parametrize("shifts", [[(0.6, -0.6)], [(0.25, 0), (0, 0.25), (-0.5, 0.5)]])
def test_text_that_is_printed_several_times_is_read_once(text_of, shifts):
    page = "".join(at(50 + x, 600 + y, "Full bill 1100") for x, y in [(0, 0), *shifts])
    assert text_of(page) == "Full bill 1100"


@pytest.mark.parametrize(
    "hidden",
    [
        "1 g " + at(50, 500, "Draft 45"),
        "3 Tr " + at(50, 500, "Draft 45"),
        at(50, 500, "Draft 45") + "45 495 60 20 re f",
        at(700, 500, "Draft 45"),
        at(50, 500, "Draft 45", 0.5),
        "3 Tr " + at(83, 600, "Draft 45"),
    ],
)
def test_text_that_cannot_be_seen_is_left_out_and_listed(tmp_path, hidden):
    white_on_black = "45 695 90 20 re f 1 g " + at(50, 700, "Prices") + "0 g "
    found = read(tmp_path / "a.pdf", pdf(white_on_black + at(50, 600, "Fee 30") + hidden))
    assert found == ("Prices\n\nFee 30", 'Left out hidden text: page 1 ("Draft 45").')


def test_a_figure_that_was_painted_out_and_typed_again_is_the_new_one(text_of):
    page = at(50, 600, "Fee 40 a day") + "1 g 69.5 597 12 12 re f 0 g " + at(70, 600, "55")
    assert text_of(page) == "Fee 55 a day"


def test_a_forms_fields_and_a_reviewers_strike_are_read(text_of):
    marks = "<</Subtype/Widget/Rect[50 598 60 608]/AS/Yes>>"
    marks += "<</Subtype/Widget/Rect[50 568 60 578]/AS/Off>>"
    marks += "<</Subtype/Widget/Rect[80 538 120 548]/V(25)>>"
    marks += "<</Subtype/StrikeOut/Rect[50 508 61 518]/QuadPoints[50 518 61 518 50 508 61 508]>>"
    page = at(65, 600, "Damage") + at(65, 570, "Theft") + at(50, 540, "Fee:") + at(50, 510, "4055")
    assert text_of(page, extra=f"/Annots[{marks}]") == "☒ Damage\n\n☐ Theft\n\nFee: 25\n\n55"


@pytest.mark.parametrize(
    "first", ["Fee: $5|Fee: $6|Fee: $7", "Day 1|Day 2|Day 3", "Fee - 5|Fee - 6|Fee - 7"]
)
def test_a_line_whose_figure_goes_up_with_the_page_is_kept(text_of, first):
    tops = first.split("|")
    pages = [
        at(50, 770, top) + at(50, 600, "Text.") + at(300, 30, f"- {n} -")
        for n, top in enumerate(tops, 4)
    ]
    assert text_of(*pages) == "\n\n".join(f"{top}\n\nText." for top in tops)


@pytest.mark.parametrize("draw", [at, cell])
@pytest.mark.parametrize("repeated", [False, True])
def test_a_title_stays_above_a_table_of_many_pages(text_of, draw, repeated):
    rows = [[f"Pitch {n}", str(10 + 3 * n)] for n in range(12)]
    pages = []
    for n in range(4):
        names = [["Pitch", "Night"]] * (repeated or not n)
        pages.append(
            "".join(
                draw(*each) for each in placed(names + rows[3 * n : 3 * n + 3], 750 - 20 * (not n))
            )
        )
    pages[0] += at(50, 770, "Camp prices", 14)
    table = "".join(f"\n| {name} | {price} |" for name, price in rows)
    assert text_of(*pages) == f"# Camp prices\n\n| Pitch | Night |\n| --- | --- |{table}"


def test_a_footnote_follows_its_paragraph_when_the_marks_start_again(text_of):
    pages = [
        at(50, 600, f"Fee {fee}") + at(81, 604, "1", 6) + at(50, 130, f"1 {note}", 7)
        for fee, note in ((30, "Cash."), (45, "Card."))
    ]
    assert text_of(*pages) == "Fee 30[^1]\n\n[^1]: Cash.\n\nFee 45[^1]\n\n[^1]: Card."


def test_a_table_with_no_lines_runs_from_one_column_into_the_next(text_of):
    rows = [["Pitch", "Night"], *([f"Tent {n}", str(10 + n)] for n in range(7))]
    left = column(PARAGRAPHS[0], 50) + placed(rows[:3], 650)
    right = placed(rows[:1] + rows[3:], 700, left=300)
    table = "".join(f"\n| {name} | {price} |" for name, price in rows[1:])
    found = text_of("".join(at(*text) for text in left + right))
    assert found == f"{PARAGRAPHS[0]}\n\n| Pitch | Night |\n| --- | --- |{table}"


@pytest.mark.parametrize("spacing", [-0.5, 1.8, 3])
def test_wide_or_tight_lettering_keeps_words_and_figures_whole(text_of, spacing):
    assert text_of(f"{spacing} Tc " + at(50, 600, "Full bill 1100")) == "Full bill 1100"


@pytest.mark.parametrize("top", [780, 640])
def test_a_table_next_to_columns_of_prose_is_not_cut_in_two(text_of, top):
    prose = column(PARAGRAPHS[0], 50) + column(PARAGRAPHS[1], 250)
    parts = text_of(drawn(prose + placed(ROWS, top), "across")).split("\n\n")
    assert parts == ([TABLE, *PARAGRAPHS[:2]] if top > 700 else [*PARAGRAPHS[:2], TABLE])


def test_columns_of_short_sentences_are_no_table(text_of):
    left, right = ([f"{who} pay {n} a day." for n in range(3)] for who in ("Members", "Guests"))
    found = text_of(drawn(placed(zip(left, right, strict=True), step=250), "across"))
    assert found.split("\n\n") == left + right
