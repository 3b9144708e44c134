"""Typed answers: what a suite may hold, what the model is told, and how its wording is read."""

import json
import random
from datetime import date, timedelta

import pytest
from scripted import in_order, play

import bench
from kestrel_bench.core.errors import UsageError
from kestrel_bench.suites.describe import describe
from kestrel_bench.suites.load import fingerprint, load_suite

OPTIONS = "Which? A) Cash refund B) Store credit C) Repair or exchange D) None of these"
CASES = [  # the type, the question, its answer; right wordings; wrong ones
    (
        ("yes_no", "Can I return it?", "No"),
        "No, that isn't allowed|**No.**|no it isn't|Not allowed|You cannot|Absolutely not|False"
        "|No - not by post or in a shop|\\boxed{\\text{No}}|Unfortunately, no",
        "Yes|No idea|Yes and no|No/Yes|No or yes|No. Actually, yes|No?|Not sure|Not stated|Nothing"
        "|No information is given|No, maybe|~~No~~ Yes|You can|No, it depends",
    ),
    (
        ("yes_no", "Is it forbidden?", True),
        "Yes, no pets are allowed|Yes (section 4)|YES!|✅ Yes",
        "Allowed|Yes for dogs, no for cats|Yesterday|Probably yes|Yes or no|<yes or no>",
    ),
    (
        ("date", "By when?", "4 March 2025"),
        "2025-03-04|March 4, 2025|Tuesday, the 4th of March 2025|By 4 Mar. 2025|2025年3月4日"
        "|2025-03-04 (30 days after delivery)|2025-03-04T00:00:00|2025/3/4",
        "03/04/2025|2025-04-03|March 4|March 2025|after 2025-03-04|not 2025-03-04|2025-03-045"
        "|2025-03-04 or 2025-03-05|2025-03-04 + 2 days|2025-03-04 or later|3-4 March 2025",
    ),
    (
        ("choice", OPTIONS, "C"),
        "C|(c)|Option C|C) Repair or exchange|C. It is under warranty|Repair or exchange"
        "|The correct answer is C.|C - a repair",
        "B|C or D|C, D|A, C|not C|C) Store credit|Cash refund|C?|C and A|C/D|C (or maybe B)|Cash",
    ),
    (
        ("set", "What do I bring?", "receipt; photo ID; box"),
        "box, receipt, photo ID|A photo ID, receipt and the box.|Bring: receipt; box; photo-ID"
        '|["receipt", "photo ID", "box"]|1. receipt 2. box 3. photo ID',
        "receipt, box|receipt, box, photo ID, card|receipt, box or photo ID"
        "|receipt, box, no photo ID"
        "|receipt, box (optional), photo ID|receipt, ID, box|You don't need receipt, box, photo ID",
    ),
    (
        ("contains", "What do I get?", "store credit"),
        "Store credit|You get store credit, not cash|Not cash, but store credit"
        "|store credit rather than cash|store credit, by post or in a shop",
        "not store credit|cash instead of store credit|store credit or cash|cash/store credit"
        "|Store credit is not available|maybe store credit|restore creditors|cash, or store credit",
    ),
    (("contains", "How long?", "15 days"), "within 15 days", "115 days|1.15 days|15 weeks"),
    (("text", "Which code?", 7), "7|<7>", "7.0|007|NOT STATED"),
    (("number", "How much?", "$7"), "7.00 dollars", "7k|NOT STATED"),
    *(
        (
            (kind, OPTIONS, "not stated"),
            "NOT STATED|**Not stated** in the policy.|The documents don't say|NOT_STATED",
            "No|7|C|NOT STATED, but probably 7|NOT STATED or C|Not stated (7)|Not stated, so no",
        )
        for kind in bench.FORMS
    ),
]


def suite_of(folder, *rows):
    (folder / "docs").mkdir(parents=True, exist_ok=True)
    (folder / "docs" / "hire.md").write_text("# Hire\n")
    lines = (dict(zip(("type", "question", "answer"), row, strict=True)) for row in rows)
    (folder / "questions.jsonl").write_text("\n".join(map(json.dumps, lines)))
    return load_suite(folder)


@pytest.mark.parametrize(("row", "right", "wrong"), CASES, ids=[case[0][0] for case in CASES])
def test_ordinary_wording_is_read_and_near_misses_are_not(tmp_path, row, right, wrong):
    (question,) = suite_of(tmp_path, row).questions
    given = f"{right}|{wrong}".split("|")
    accepted = [text for text in given if bench.mark(f"ANSWER: {text}", question)[1]]
    assert accepted == right.split("|")


def test_a_date_in_any_unambiguous_form_is_that_day_and_no_other(tmp_path):
    rng = random.Random(16)
    forms = ["%Y-%m-%d", "%d %B %Y", "%b %d, %Y", "%A, %B %d, %Y", "%d-%b-%Y", "%Y.%m.%d"]
    days = [date(2024, 1, 1) + timedelta(rng.randrange(900)) for _ in range(60)]
    rows = [("date", f"q{n}", day.strftime(rng.choice(forms))) for n, day in enumerate(days)]
    for day, question in zip(days, suite_of(tmp_path, *rows).questions, strict=True):
        for shift in (0, 1):
            reply = (day + timedelta(shift)).strftime(f"ANSWER: {rng.choice(forms)}")
            assert bench.mark(reply, question)[1] == (not shift), reply


@pytest.mark.parametrize(
    ("kind", "answer", "message"),
    [
        ("date", "03/04/2025", "ambiguous. Write 2025-03-04 or 2025-04-03"),
        ("date", "2025-13-01", "no date"),
        ("date", "4 March", "no date"),
        ("date", 45720, "no date"),
        ("yes_no", "maybe", "Write yes or no"),
        ("number", "5 days", "the number alone"),
        ("choice", "E", "label of an option"),
        ("text", ["North", "NOT STATED"], "beside another"),
        ("set", "", "missing"),
    ],
)
def test_an_answer_that_does_not_fit_its_type_is_refused(tmp_path, kind, answer, message):
    with pytest.raises(UsageError, match=f"line 1: .*{message}"):
        suite_of(tmp_path, (kind, OPTIONS, answer))


def test_a_type_field_that_means_something_else_is_ignored_and_check_says_so(tmp_path, capsys):
    untyped = suite_of(tmp_path, ("", "a", "no"), ("", "b", "03/04/2025"))
    suite = suite_of(tmp_path, ("billing", "a", "no"), ("date", "b", "03/04/2025"))
    assert suite == untyped
    note = 'line 1: "billing" is not a type of answer, so the WHOLE type column is ignored'
    assert note in describe(suite) and "Give it type" not in describe(suite)
    flags = ("--suite", tmp_path, "--pattern", "single")
    assert play(tmp_path / "results", *flags, respond=in_order({"content": "ANSWER: no"})).code == 0
    assert note in capsys.readouterr().err
    assert "line 1: only the exact words count as right. Give it type yes_no" in describe(untyped)
    assert "line 2: only the exact words count as right. Give it type date" in describe(untyped)


def test_the_fingerprint_follows_what_the_model_is_told(tmp_path):
    def of(kind, answer):
        return fingerprint(suite_of(tmp_path, (kind, "a", answer)))

    assert of("", "no") == of("text", "no") == of("contains", "x") == of("", "NOT STATED")
    assert of("", 5) == of("number", 5)
    assert len({of("", "no"), of("yes_no", "no"), of("yes_no", "NOT STATED"), of("set", "no")}) == 4


def test_not_stated_is_offered_on_every_question_and_is_a_kind_of_its_own(tmp_path):
    rows = [("number", "a", "NOT STATED"), ("number", "b", 5), ("set", "c", "x, y"), ("", "d", 1)]
    suite_of(tmp_path / "suite", *rows)
    replies = ({"content": f"ANSWER: {text}"} for text in ("5", "NOT STATED", "y and x", "1"))
    flags = ("--suite", tmp_path / "suite", "--pattern", "single")
    run = play(tmp_path / "results", *flags, respond=in_order(*replies))
    told = [request["messages"][-1]["content"][1:] for request in run.requests]
    assert told[0] == told[1] and all(text.endswith("ANSWER: NOT STATED") for text in told)
    marked = [(record.kind, record.score, record.ending) for record in run.records]
    assert marked == [("not stated", 0, "answered"), *(("", s, "answered") for s in (0, 1, 1))]


def test_any_kind_of_wrong_answer_to_any_type_is_diagnosed(tmp_path):
    rows = [(kind, f"{n}. {text}", answer) for n, ((kind, text, answer), _, _) in enumerate(CASES)]
    rows += [("number", "a", 5), ("number", "b", "NOT STATED")]
    suite_of(tmp_path / "suite", *rows)
    flags = ("--suite", tmp_path / "suite", "--pattern", "single")
    for n, text in enumerate(("7", "NOT STATED", "no", "2025-01-02", "A", "x, y")):
        run = play(tmp_path / str(n), *flags, respond=in_order({"content": f"ANSWER: {text}"}))
        assert len(run.records) == len(rows) and None not in [r.score for r in run.records]
        assert not any("diagnosis failed" in (r.explanation or "") for r in run.records)


def test_a_fault_in_the_diagnosis_moves_no_score(tmp_path, monkeypatch):
    monkeypatch.setattr("kestrel_bench.grading.diagnosis.diagnose_question", lambda *_: 1 / 0)
    wrong = in_order({"content": "ANSWER: 1"})
    record = play(tmp_path, "--pattern", "single", "--only", "q01", respond=wrong).record
    assert (record.score, record.cause) == (0, "unexplained")
    assert "ZeroDivisionError" in record.explanation


def test_a_drafted_question_keeps_its_quote_and_its_writer(tmp_path):
    suite_of(tmp_path, ("", "a", 1))
    (tmp_path / "questions.jsonl").unlink()
    (tmp_path / "questions.csv").write_text("question,answer,Quote,drafted_by\na,1,One day.,m\n")
    suite = load_suite(tmp_path)
    (question,) = suite.questions
    assert (question.quote, question.drafted_by, suite.notes) == ("One day.", "m", ())
