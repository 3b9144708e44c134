"""`draft`, from the documents to a report, with a scripted model."""

import csv
import io
import json
import re
from decimal import Decimal

import pytest
from fake_server import Raw, completion, serve
from openpyxl import Workbook

import bench
from kestrel_bench import main
from kestrel_bench.authoring.drafting import draft
from kestrel_bench.authoring.drafting.checks import Rejected, judged, read_draft
from kestrel_bench.authoring.drafting.facts import facts_in, figures_in
from kestrel_bench.core.log import runs_in
from kestrel_bench.core.suite import Document, Question
from kestrel_bench.suites.drafted import add_row, row_of
from kestrel_bench.suites.load import load_suite

DOCS = {
    "loans": """# Loans

Limits:
- For a gold member:
  - 8 books at a time
- For a junior member:
  - 3 books at a time

A lost card costs $12 to
replace at the desk.
""",
    "rooms": """# Rooms

A study room costs 30 dollars a session.

- Deposits are returned within 5 to 7 business days.
- Keys are collected from the **porter's lodge** on arrival.
- Rooms have a whiteboard, a screen and a kettle.
- The annex opens on 3 March 2027.

| Extra | Price |
|---|---|
| Projector | €1,250.50 |
| Flipchart | €4 |
""",
}
REPLIES = {
    "Fact 2": "Q: What is the total for a lost card and a study room?\nA: $12 + $30 = $42",
    "8 books": "Q: How many books may a gold member borrow?\nA: 8",
    "3 books": "Q: How many books may a junior member borrow?\nA: 4",
    "lost card": "**Q:** What does a lost card cost?\n\n**A:** $12",
    "study room": "Question: How much is a study room? Answer: 30 dollars.",
    "Deposits": "Q: How soon are deposits returned?\nA: 5-7 business days",
}
FACTS = [fact for name, text in DOCS.items() for fact in facts_in(Document(name, name, text))]


def writer(body):
    fact = body["messages"][-1]["content"].rpartition("\n\nFact")[2]
    return completion(body, next((REPLIES[key] for key in REPLIES if key in fact), "Hello."))


@pytest.fixture
def suite(tmp_path):
    (tmp_path / "suite" / "docs").mkdir(parents=True)
    for name, text in DOCS.items():
        (tmp_path / "suite" / "docs" / f"{name}.md").write_text(text)
    return tmp_path / "suite"


def run(suite, server, wanted):
    flags = ["--suite", str(suite), "--base-url", server.url, "--questions", str(wanted)]
    return main(bench.EXPERIMENT, ["draft", *flags])


def verdict(about, reply, others=()):
    subject = [next(fact for fact in FACTS if key in fact.text) for key in about.split("+")]
    near = [fact for fact in FACTS if fact.doc in {each.doc for each in subject}]
    try:
        return judged(reply, subject, near, others, "m").answer
    except Rejected as rejected:
        return rejected.args[0]


@pytest.mark.parametrize(
    "reply",
    [
        "Q: What is the fee?\nA: $12",
        "Sure! Here is a question:\n\n**Question:** What is the fee?\n\n**Answer**: $12.\nWhy: x",
        "### Question\nWhat is the fee?\n### Answer\n$12",
        "1. What is the fee?\n2. $12",
        "What is the fee? $12",
        '```json\n{"question": "What is the fee?", "answer": "$12"}\n```',
        "Q1: According to the passage, what is the fee?\nA1: $12\nQ2: And the rest?\nA2: 3",
    ],
)
def test_a_reply_is_read_in_any_ordinary_form(reply):
    assert read_draft(reply) == ("What is the fee?", "$12")


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("$1,250.50, or five bags", ["1250.50", "5"]),
        ("1 000,5 € at -5 degrees", ["1000.5", "-5"]),
        ("2 million, 5 to 7 days, 15:00, 2024-05-15, form A-12, twenty-five, 1.250 €", []),
        ("someone often goes one way, tenants too", []),
    ],
)
def test_only_a_plain_amount_is_a_figure(text, values):
    assert [figure.value for figure in figures_in(text)] == list(map(Decimal, values))


@pytest.mark.parametrize(
    ("about", "asked", "given", "expected"),
    [
        ("8 books", "How many books can a gold member have?", "Eight books", 8),
        ("8 books", "How many books can a gold member have?", "3", "not_in_quote"),
        ("8 books", "How many books can a member have?", "8", "unclear"),
        ("8 books", "How many books can a junior member have?", "8", "unclear"),
        ("8 books", "Can a gold member have books?", "8", "not_short"),
        ("lost", "What does a lost card cost?", "2", "not_in_quote"),
        ("lost", "What does a lost card cost?", "12 days", "not_in_quote"),
        ("lost", "What does a lost card cost?", "Not $12", "not_in_quote"),
        ("lost", "What is the twelve dollar fee for a lost card?", "12", "given_away"),
        ("lost", "What fee for a card does the passage name?", "12", "not_alone"),
        ("Deposits", "How many days until deposits return?", "5", "not_in_quote"),
        ("Keys", "Where do I collect keys?", "The porter's lodge.", ("porter's lodge",)),
        ("Keys", "Which lodge of the porter has keys?", "porter's lodge", "given_away"),
        ("Keys", "Where do I collect keys?", "reception", "not_in_quote"),
        ("kettle", "What is in a room?", "A screen and a kettle", ("screen", "kettle")),
        ("annex", "When does the annex open?", "3 March 2027", ("2027-03-03",)),
        ("Projector", "What is a projector's price?", "€1,250.50", Decimal("1250.5")),
        ("lost+study", "What do a lost card and a study room cost?", "42", 42),
        ("lost+study", "What do a lost card and a study room cost?", "30", "not_in_quote"),
        ("lost+study", "What do a $12 lost card and a room cost?", "42", "given_away"),
        ("lost+study", "What do a lost card and a room's projector extra cost?", "42", "unclear"),
        ("lost+study", "What does a lost card cost?", "42", "unclear"),
    ],
)
def test_code_keeps_only_what_it_can_check(about, asked, given, expected):
    assert verdict(about, f"Q: {asked}\nA: {given}") == expected


def test_a_reworded_question_is_a_repeat():
    own = Question("a", ("How much is it to replace a lost card?",), Decimal(12))
    assert verdict("lost", REPLIES["lost card"], [own]) == "repeat"


def test_drafts_load_with_their_quotes_and_the_rest_are_accounted_for(suite, capsys):
    with serve(writer) as server:
        assert run(suite, server, 50) == 1
        calls = len(server.requests)
        assert run(suite, server, 50) == 1
        assert len(server.requests) == calls
    questions = load_suite(suite).questions
    assert {q.answer for q in questions if q.type == "number"} == {8, 12, 30, 42}
    assert sorted(len(q.docs) for q in questions) == [1, 1, 1, 1, 2]
    for question in questions:
        assert question.drafted_by == "scripted"
        for name, quote in zip(question.docs, question.quote.split("\n\n"), strict=True):
            assert quote in DOCS[name]
    [ranged] = [q for q in questions if q.type == "contains"]
    assert bench.mark("ANSWER: within 5-7 business days", ranged)[1]
    out = capsys.readouterr().out
    assert f"Kept 5 of {calls} drafts, 1 across two documents." in out
    assert "1 not kept: the answer neither stands" in out


def test_the_users_bytes_stay_and_a_deleted_draft_stays_away(suite):
    own = "question;answer\r\nWhat does a lost card cost, José?;12,00".encode("cp1252")
    (suite / "questions.csv").write_bytes(own)
    path = suite / "questions.drafted.csv"
    with serve(writer) as server:
        assert run(suite, server, 2) == 0
        header, deleted, edited = csv.reader(io.StringIO(path.read_text("utf-8-sig")))
        saved = io.StringIO()
        csv.writer(saved, delimiter=";").writerows([header, ["Café?", *edited[1:]]])
        path.write_bytes(saved.getvalue().encode("cp1252"))
        assert run(suite, server, 3) == 0
    assert (suite / "questions.csv").read_bytes() == own
    assert path.read_bytes() == saved.getvalue().encode("cp1252")
    asked = [question.turns[0] for question in load_suite(suite).questions]
    assert len(asked) == 4
    assert not {deleted[0], edited[0], "What does a lost card cost?"} & set(asked)
    assert len({json.dumps(body) for body in server.requests}) == len(server.requests)


def test_a_paid_draft_survives_a_crash_before_its_row_is_written(suite, monkeypatch):
    with serve(writer) as server:
        with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
            patch.setattr(draft, "add_row", lambda *_: 1 / 0)
            run(suite, server, 1)
        with (suite / draft.LOG).open("a") as log:
            log.write('{"torn')
        calls = len(server.requests)
        assert run(suite, server, 1) == 0
        assert len(server.requests) == calls
    assert len(load_suite(suite).questions) == 1


def test_it_stops_when_the_server_or_the_model_keeps_failing(suite, capsys):
    (suite / "docs" / "fees.md").write_text("\n".join(f"- Fee {n} is due." for n in range(40)))
    with serve(lambda _: Raw(400, {"error": "no"})) as server:
        assert run(suite, server, 5) == 1
    assert "put the server right" in capsys.readouterr().err
    with serve(
        lambda body: completion(body, "Q: What is a lost card?\nA: 1", finish="length")
    ) as server:
        assert run(suite, server, 5) == 1
        assert len(server.requests) == 15
    shown = capsys.readouterr()
    assert "none of the model's last 15 drafts" in shown.err
    assert "15 not kept: the reply was cut off" in shown.out


@pytest.mark.parametrize("answer", [("=A1",), ("007",), ("a|b",), ("null",), Decimal("-1.125")])
def test_a_row_holds_no_formula_and_loads_as_it_was(suite, answer):
    kind = "number" if isinstance(answer, Decimal) else "contains"
    add_row(suite, row_of(Question("", ("Why?",), answer, type=kind, quote="=1", drafted_by="@m")))
    _, row = csv.reader(io.StringIO((suite / "questions.drafted.csv").read_text()))
    assert not any(re.match(r"[=+@]|-\D", cell) for cell in row)
    [loaded] = load_suite(suite).questions
    assert (loaded.answer, loaded.quote) == (answer, "=1")


def test_every_report_counts_the_drafted_questions_from_the_log(suite, tmp_path, capsys):
    (suite / "questions.jsonl").write_text('{"question": "Who are you?", "answer": 1}')
    flags = ["--results", str(tmp_path / "results")]
    with serve(writer) as server:
        run(suite, server, 2)
        played = ["--suite", str(suite), "--base-url", server.url, "--pattern", "single"]
        assert main(bench.EXPERIMENT, [*played, "--no-preflight", *flags]) == 0
    suite.rename(tmp_path / "gone")
    capsys.readouterr()
    assert main(bench.EXPERIMENT, ["report", *flags]) == 0
    [folder] = runs_in(tmp_path / "results")
    pages = [(folder / name).read_text() for name in ("README.md", "report.html")]
    for report in (*pages, capsys.readouterr().out):
        assert "A model wrote 2 of the 3 questions (scripted)." in report


def test_an_imported_suite_gets_drafts_with_or_without_a_workbook(tmp_path):
    (tmp_path / "rules.txt").write_text("\n".join(DOCS.values()))
    suite, book = tmp_path / "suite", Workbook()
    flags = [str(tmp_path / "rules.txt"), "--to", str(suite), "--split", "80"]
    assert main(bench.EXPERIMENT, ["import", *flags]) == 0
    book.active.append(["question", "answer"])
    book.active.append(["Who keeps the keys?", "the porter"])
    with serve(writer) as server:
        assert run(suite, server, 1) == 0
        book.save(suite / "questions.xlsx")
        saved = (suite / "questions.xlsx").read_bytes()
        assert run(suite, server, 2) == 0
    assert [bool(q.drafted_by) for q in load_suite(suite).questions] == [False, True, True]
    assert (suite / "questions.xlsx").read_bytes() == saved
