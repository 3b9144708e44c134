"""Whole files: the small cases, and three documents that LibreOffice 7.4 saved in each format."""

import json
import re
from pathlib import Path

import pytest
from import_files import read

DATA = Path(__file__).parent / "import_data"
CASES = json.loads((DATA / "cases" / "expect.json").read_text(encoding="utf-8"))
TABLES = json.loads((DATA / "office" / "tables.json").read_text())  # null is a merged cell

# Each document's text in reading order, with its table's place and without its footnotes.
TEXTS = {
    "hire": """Boat hire terms These terms hold for every boat that leaves the north pier, whoever
    has booked it and however it was paid for. 7. Booking 7.1 A booking is firm once a deposit of
    80[^1] has been paid at the desk or by bank transfer. 7.2 The hirer must bring to the pier:
    (a) a document that shows their age, which must be 18 or more; (b) the card with which the
    deposit was paid. 7.3 A booking that is cancelled 48 hours ahead is repaid in full. 8. Use of
    the boat 8.1 No boat may go beyond the weir, or stay out later than 19:30 in summer. 8.2 A child
    under 12 wears a life jacket at all times, on the water and on the pier. 9. Return 9.1 A late
    return costs 55 for each day that has begun. 9.2 The warden checks the hull and the paddles, and
    repays the deposit within 14[^2] days. 9.3 Damage is charged at cost, up to 600 for one hire.
    Prices TABLE Prices include tax at 20%.""",
    "staff": """Staff handbook 4 Working hours The working week is 37.5 hours, spread over five
    days. Everyone is at work between 10:00 and 15:00, and chooses the rest of their hours with
    their team. (c) Overtime is agreed in writing before it is worked. (d) It is paid at 1.5 times
    the hourly rate[^1], or taken as leave within 90 days. A manager may refuse overtime without
    giving a reason. (e) Nobody works more than 48 hours in one week. 5 Sickness Tell your manager
    before 09:30 on the first day. From day 8 we need a note from a doctor. Full pay runs for 26
    weeks, and half pay for 13 more. 6 Travel A journey by car is repaid at 0.45 a mile for the
    first 10,000 miles of the year, and at 0.25 after that. A hotel may cost up to 120[^2] a night.
    Claims are made within 60 days, with every receipt attached. 7 Notice and leave The table gives
    the notice and the days of leave for each grade. TABLE 8 Leaving On your last day, return your
    pass and your laptop to the front desk. Leave that you have not taken is paid with your last
    salary, up to 15 days. A reference is sent within 21 days of a written request. It gives your
    dates and your grade, and says nothing about your conduct.""",
    "parcels": """Parcel tariff Article I. Rates TABLE Article II. Claims i. A claim for loss is
    made within 28 days of posting. ii. We pay the value of the contents, up to 250[^1] for one
    parcel. iii. We pay nothing for cash, or for food that has spoiled on the way. iv. A refused
    claim may be appealed once, within 10 days. Article III. Storage v. A parcel that is not
    collected is kept for 18 days. vi. After day 7 storage costs 1.25 a day, which is paid on
    collection. vii. What is left after that goes back to the sender, at a fee of 6.""",
}
FOOTNOTES = {
    "hire": ["Members leave 35 instead.", "Public holidays are not counted."],
    "staff": ["On a Sunday the rate is 2 times.", "In the capital the limit is 175."],
    "parcels": ["Glass and china are limited to 50."],
}


@pytest.mark.parametrize("name", CASES)
def test_a_small_case_says_what_it_must(name):
    text, _ = read(DATA / "cases" / name)
    assert [must for must in CASES[name]["must"] if not re.search(must, text)] == []
    assert [never for never in CASES[name]["never"] if re.search(never, text)] == []


@pytest.mark.parametrize("kind", ["docx", "pdf", "html"])
@pytest.mark.parametrize("name", TEXTS)
def test_an_office_document_has_every_word_and_cell_in_place(name, kind):
    text = read(DATA / "office" / f"{name}.{kind}")[0].replace("**", "")
    wanted = " ".join(TEXTS[name].split())
    if kind == "html":  # as a browser shows it: LibreOffice saves 7.1 as 1., and (e) as c.
        wanted = re.sub(r" [789]\.(\d) ", r" \1. ", wanted).replace("(e)", "(c)")
        wanted = re.sub(r"\((\w)\)", r"\1.", wanted)
    prose = re.sub(r"(?m)^\[\^\d]: .*|^#+", "", re.sub(r"(?m)(^\|.*\n?)+", "TABLE", text))
    assert " ".join(prose.split()) == wanted
    assert re.findall(r"(?m)^\[\^\d]: (.*)", text) == FOOTNOTES[name]
    cells = [line[2:-2].split(" | ") for line in re.findall(r"(?m)^\| (?!---).*", text)]
    rows = []
    for row in TABLES[name]:  # with no lines drawn, a PDF doesn't show that a cell is merged
        rows.append([row[0] or ("" if kind == "pdf" else rows[-1][0]), *row[1:]])
    assert cells == rows
