"""`draft`, from the documents to a report, with a scripted model."""

import csv
import io
import json
import random
import re
import shutil
from decimal import Decimal
from pathlib import Path

import pytest
from fake_server import Raw, completion, serve
from openpyxl import Workbook

import bench
from kestrel_bench import main
from kestrel_bench.authoring.drafting import draft
from kestrel_bench.authoring.drafting.checks import Draft, Rejected, checked, drafts_in
from kestrel_bench.authoring.drafting.sections import Section, sections_of
from kestrel_bench.core.log import Log, runs_in
from kestrel_bench.core.suite import Document, Question
from kestrel_bench.suites.drafted import add_row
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
CARD = Draft("A lost card costs $12", "What does a lost card cost?", "$12")
DRAFTS = [
    Draft("8 books at a time", "How many books may a gold member borrow?", "8"),
    Draft("3 books at a time", "How many books may a junior member borrow?", "4"),
    CARD,
    Draft("A study room costs 30 dollars", "How much is a study room?", "30 dollars."),
    Draft("within 5 to 7 business days", "How soon are deposits returned?", "5-7 business days"),
    Draft("Keys are collected from", "Where do I collect keys?", "the porter's lodge"),
]
WHOLE = Section("all", "\n".join(DOCS.values()))
NOT_IN_QUOTE = "the answer is not in the quote"


def as_json(*drafts):
    return json.dumps({"questions": [each._asdict() for each in drafts]})


def writer(body):
    """Two drafts a reply, of those on the text that it is asked about."""
    prompt = body["messages"][-1]["content"].rpartition("these parts:")[2]
    fitting = [each for each in DRAFTS if each.quote in prompt]
    return completion(body, as_json(*fitting[:2]))


@pytest.fixture
def suite(tmp_path):
    (tmp_path / "suite" / "docs").mkdir(parents=True)
    for name, text in DOCS.items():
        (tmp_path / "suite" / "docs" / f"{name}.md").write_text(text)
    return tmp_path / "suite"


def run(suite, server, wanted, *more):
    flags = ["--suite", str(suite), "--base-url", server.url, "--questions", str(wanted)]
    return main(bench.EXPERIMENT, ["draft", *flags, *more])


def verdict(found, others=()):
    try:
        return checked(found, WHOLE, others).quote
    except Rejected as rejected:
        return str(rejected)


@pytest.mark.parametrize(
    "reply",
    [
        as_json(CARD),
        f"Sure {{user}}! Here it is:\n```json\n{json.dumps([CARD._asdict()], indent=2)}\n```",
        as_json(CARD).replace('"answer"', '"Answer"').replace('"$12"', '" **$12**\n"'),
        as_json(CARD, CARD)[:-12],
        as_json(CARD._replace(answer=None), CARD),
    ],
)
def test_the_complete_drafts_of_a_reply_are_read(reply):
    assert list(drafts_in(reply)) == [CARD]


def test_a_damaged_reply_gives_only_drafts_that_load(suite):
    rng, known = random.Random(1), []
    for _ in range(200):
        text = as_json(rng.choice(DRAFTS))
        at = rng.choice([rng.randrange(len(text)), *(m.end() for m in re.finditer(': "', text))])
        noise = rng.choice(["", "{", "[", '[\\"', "=", "#", "|", "\\ud800", "\\u0000", "1e9", "-"])
        for found in drafts_in(text[:at] + noise + text[at + rng.randrange(4) :]):
            if verdict(found, known) in WHOLE.text:
                quote, question, answer = checked(found, WHOLE, known)
                add_row(suite, question, answer, "loans", quote, "m")
                known.append(Question("", (question,), ("other",)))
    assert len(known) > 10
    assert [q.turns for q in load_suite(suite).questions] == [q.turns for q in known]


@pytest.mark.parametrize(
    ("quote", "asked", "answer", "expected"),
    [
        ("8 books", "How many books can a gold member have?", "Eight", "- 8 books at a time"),
        ("8 books", "How many books can a gold member have?", "3", NOT_IN_QUOTE),
        ("8 books", "Can a gold member have books?", "Yes, 8", "no short answer"),
        ("9 books", "How many books can a gold member have?", "9", "quote is not in"),
        ("", "How many books can a gold member have?", "8", "quote is not in"),
        ("a LOST card", "What is a new card?", "12 dollars", "$12 to\nreplace at the desk."),
        ("costs $1", "What does a lost card cost?", "$1", NOT_IN_QUOTE),
        ("lost card", "What does a lost card cost?", "12 days", NOT_IN_QUOTE),
        ("lost card", "What does a lost card cost?", "Not $12", NOT_IN_QUOTE),
        ("lost card", "What is the twelve dollar fee for a card?", "12", "gives the answer away"),
        ("lost card", "What fee for a card does the passage name?", "12", "doesn't stand alone"),
        ("Deposits", "How many days until deposits return?", "5", NOT_IN_QUOTE),
        ("from the porter's lodge", "Where are keys?", "The porter's lodge.", "- Keys are"),
        ("Keys", "Which lodge of the porter has keys?", "porter's lodge", "gives the answer away"),
        ("Keys", "Where do I collect keys?", "reception", NOT_IN_QUOTE),
        ("Keys", "Where do I collect keys?", "Keys are collected from the porter's lodge", "short"),
        ("The annex", "When does the annex open?", "March 3, 2027", "3 March 2027."),
        ("The annex", "When does the annex open?", "4 March 2027", NOT_IN_QUOTE),
        ("Projector: €1,250.50", "What is a projector?", "€1250.5 a day", "| Projector | €1,"),
        ("Projector", "What is a projector's price?", "€4", NOT_IN_QUOTE),
    ],
)
def test_code_keeps_only_what_it_can_check(quote, asked, answer, expected):
    assert expected in verdict(Draft(quote, asked, answer))


def test_a_reworded_question_is_a_repeat_unless_it_is_on_another_line():
    def other(words, quote=""):
        return [Question("a", (words,), Decimal(12), quote=quote)]

    assert "repeats" in verdict(CARD, other("How much is it to replace a lost card?"))
    assert "repeats" in verdict(CARD, other("What is the fee?", verdict(CARD)))
    assert "repeats" not in verdict(CARD, other("What does a lost key cost?", "A key costs $12."))


@pytest.mark.parametrize(
    ("start", "line"),
    [
        ("| Item | Fee |\n|---|---|\n", "| Item {} | $5 |\n"),
        ("For each Item, the Fee is:\n\n", "- Item {} costs $5\n"),
        ("", "Item {} costs\nfive dollars. "),
    ],
)
def test_a_long_section_is_cut_whole_and_keeps_its_context(start, line):
    lines = [line.format(n) for n in range(100, 400)]
    text = f"# Shop\n## Other\n{'Hello there. ' * 30}\n## Fees\n{start}{''.join(lines)}"
    sections = sections_of([Document("a", "", text), Document("b", "", "# B\nshort rule")])
    assert [section.doc for section in sections[:3]] == ["a", "b", "a"]
    quotable = [" ".join(each[0].split()) for section in sections for each in section.sentences()]
    assert all(quotable.count(" ".join(each.split())) == 1 for each in lines)
    for section in (section for section in sections if "Item" in section.text):
        assert section.text.startswith("# Shop\n## Fees\n") and len(section.text) < 1100
        assert ("Fee |" in section.text or "Fee is:" in section.text) == bool(start)


def test_drafts_load_with_their_quotes_and_the_rest_are_accounted_for(suite, capsys):
    with serve(writer) as server:
        assert run(suite, server, 1) == run(suite, server, 2) == 0
        assert run(suite, server, 50) == 1
        calls = len(server.requests)
        assert run(suite, server, 50) == 1
        assert len(server.requests) == calls == len(set(map(json.dumps, server.requests)))
    questions = load_suite(suite).questions
    assert len(questions) == 5
    for question in questions:
        [name], [given] = question.docs, [d for d in DRAFTS if (d.question,) == question.turns]
        assert (question.drafted_by, question.type) == ("scripted", "")
        assert question.quote in DOCS[name]
        assert bench.mark(f"ANSWER: {given.answer}", question)[1]
    out = capsys.readouterr().out
    assert f"The suite has 5 drafted questions.\n  1 not kept: {NOT_IN_QUOTE}" in out


@pytest.mark.parametrize(
    ("flags", "calls"),
    [
        (["--budget", "100", "tokens"], 0),
        (["--budget", "4k"], 1),
        (["--budget", "$0.004", "--price", "1", "1"], 1),
    ],
)
def test_no_call_starts_that_could_pass_the_budget(suite, capsys, flags, calls):
    def costly(body):
        return writer(body) | {"usage": {"prompt_tokens": 1500, "completion_tokens": 600}}

    with serve(costly) as server:
        assert run(suite, server, 5, *flags) == 0
        assert len(server.requests) == calls
        assert "Stopped at the budget" in capsys.readouterr().err
        assert run(suite, server, 5, "--budget", "$1") == 2
        assert run(suite, server, 5, "--price", "10", "10") == 0
        assert f"have cost ${0.021 * len(server.requests):.3f}" in capsys.readouterr().err


def test_a_real_models_replies_give_questions_that_their_answers_pass(tmp_path):
    """SmolLM3-3B's first reply on each section of the bike hire example."""
    lines = Path(__file__).with_name("smollm3_drafts.jsonl").read_text("utf-8").splitlines()
    replies = {line["prompt"]: line["reply"] for line in map(json.loads, lines)}
    shutil.copytree(bench.SUITE / "examples/bike_hire/docs", tmp_path / "docs")
    with serve(lambda body: completion(body, replies[body["messages"][-1]["content"]])) as server:
        assert run(tmp_path, server, 7) == 0
    given = ["3", "$40", "10% less", "the Harbour depot", "parts plus labour", "$18.00", "$64"]
    for answer, question in zip(given, load_suite(tmp_path).questions, strict=True):
        assert bench.mark(f"ANSWER: {answer}", question)[1], question


def test_a_host_that_refuses_a_schema_is_asked_without_one(suite):
    def plain(body):
        return (
            Raw(400, {"error": "no response_format"}) if "response_format" in body else writer(body)
        )

    with serve(plain) as server:
        assert run(suite, server, 5) == 0
    assert sum("response_format" in body for body in server.requests) == 1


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
    (suite / "docs" / "fees.md").write_text("\n".join(f"- Fee {n} is due." for n in range(900)))
    with serve(lambda _: Raw(400, {"error": "no"})) as server:
        assert run(suite, server, 5) == 1
    assert "put the server right" in capsys.readouterr().err
    with serve(lambda body: completion(body, '{"questions": [{"quo', finish="length")) as server:
        assert run(suite, server, 5) == 1
        assert len(server.requests) == 5
        shown = capsys.readouterr()
        assert run(suite, server, 5) == 1
        assert len(server.requests) == 10
    assert "last 5 replies gave nothing to keep" in shown.err
    assert "5 not kept: the reply was cut off" in shown.out


@pytest.mark.parametrize(
    "answer",
    ["=A1", "007", "a|b", "null", "-1.125", "1,250", "5-7 days", "3 May", "$4.50", "12,5 €"],
)
def test_a_row_holds_no_formula_and_its_own_answer_is_right(suite, answer):
    add_row(suite, "Which is it?", answer, "loans", "=1", "@m")
    _, row = csv.reader(io.StringIO((suite / "questions.drafted.csv").read_text()))
    assert not any(re.match(r"[-=+@]|0\d|\d+[-, ]", cell) for cell in row)
    [loaded] = load_suite(suite).questions
    assert loaded.quote == "=1" and bench.mark(f"ANSWER: {answer}", loaded)[1]


def test_a_draft_is_unreviewed_until_its_writer_is_cleared(suite, tmp_path):
    results, path = tmp_path / "results", suite / "questions.drafted.csv"

    def writers():
        flags = ["--suite", str(suite), "--base-url", server.url, "--results", str(results)]
        assert main(bench.EXPERIMENT, [*flags, "--pattern", "single", "--no-preflight"]) == 0
        [folder] = runs_in(results)
        return sorted(record.drafted_by for record in Log(folder).scored())

    with serve(writer) as server:
        run(suite, server, 2)
        assert writers() == ["scripted", "scripted"]
        path.write_bytes(path.read_bytes().replace(b'"scripted"', b"", 1))
        assert writers() == ["", "scripted"]
        assert run(suite, server, 2) == 0
    assert len(load_suite(suite).questions) == 2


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
