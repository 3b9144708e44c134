"""Typed answers: what a suite may hold, what the model is told, and how its wording is read."""

import json
import random
from datetime import date, timedelta

import pytest
from scripted import in_order, play

import bench
from kestrel_bench.core.errors import UsageError
from kestrel_bench.core.suite import Question
from kestrel_bench.suites.describe import describe
from kestrel_bench.suites.load import fingerprint, load_suite

OPTIONS = "Which? A) Cash refund B) Store credit C) Repair or exchange D) None of these"
CASES = [  # the type, the question and its answer; then right, wrong and unsure wordings
    (
        ("yes_no", "Can I return it?", "No"),
        "No, that isn't allowed|**No.**|no it isn't|False|Nope|No, you can't return it",
        "Yes|Yes, within a week|Not stated",
        "No idea|Yes and no|No/Yes|No or yes|No. Actually, yes|No?|Not sure|No, maybe|No, you can"
        "|No, it depends|Yes, but it isn't allowed|No problem",
    ),
    (
        ("", "Is it forbidden?", True),
        "YES!|✅ Yes|Yes, it is forbidden",
        "No|No, it is not",
        "Allowed|Yes for dogs, no for cats|Yesterday|Probably yes|<yes or no>|Yes, it isn't",
    ),
    (
        ("date", "By when?", "4 March 2025"),
        "2025-03-04|March 4, 2025|Tuesday, the 4th of March 2025|By 4 Mar. 2025|2025年3月4日"
        "|2025-03-04T00:00:00|2025/3/4",
        "2025-04-03|March 5|4 March 2026",
        "03/04/2025|March 4|March 2025|after 2025-03-04|not 2025-03-04|4. März 2025"
        "|2025-03-04 or 2025-03-05|2025-03-04 + 2 days|2025-03-04 or later|3-4 March 2025",
    ),
    (("", "By when?", "31 March"), "March 31st|2026-03-31", "March 30|31 May", "End of March"),
    (
        ("choice", OPTIONS, "C"),
        "C|(c)|Option C|C) Repair or exchange|Repair or exchange|The correct answer is C.",
        "B|Cash refund|(A) Cash refund",
        "C or D|C, D|A, C|not C|C) Store credit|C?|C and A|C/D|C (or maybe B)|Cash",
    ),
    (
        ("set", "What do I bring?", "receipt; photo ID; box"),
        "box, receipt, photo ID|A photo ID, receipt and the box.|Bring: receipt; box; photo-ID"
        '|["receipt", "photo ID", "box"]',
        "receipt, box|box|passport",
        "receipt, box, photo ID, card|receipt, box or photo ID|receipt, box, no photo ID"
        "|receipt, box (optional), photo ID|receipt, ID, box|You don't need receipt, box, photo ID",
    ),
    (("set", "When?", "2, 4 and 8 weeks"), "8 weeks, 2 weeks, 4 weeks", "2 and 4", "2, 4, 8 or 9"),
    (
        ("contains", "What do I get?", "store credit"),
        "Store credit|You get store credit",
        "Cash|A voucher",
        "not store credit|cash instead of store credit|store credit or cash|cash/store credit"
        "|Store credit is not available|maybe store credit|credit",
    ),
    (
        ("", "How much annual leave may I take?", "20 days"),
        "20|Twenty days|up to 20 days a year|You get 20 days of annual leave.",
        "120 days|1.20 days|20 weeks|25|3 months",
        "at least 20 days|20 days a month|20 business days|3 weeks|20-25 days|15 + 5|20 days or so",
    ),
    (
        ("number", "What is the fee?", "$14/month"),
        "14|$14.00 a month|14 dollars monthly",
        "€14 a month|$15|14%",
        "$14 a year|$14 plus tax|from $14?",
    ),
    (
        ("", "What may a hotel cost on a trip, by the night?", "£90 per night"),
        "£90/night|90 pounds a night|Up to £90",
        "$90 per night",
        "£90 per trip|£90 per week",
    ),
    (
        ("", "What do I owe if I do not return the key?", "$5"),
        "If you do not return the key, you owe $5|$5 according to the handbook",
        "$50",
        "You do not owe $5|If you do return the key, not $5",
    ),
    (("", "How long?", "1 month"), "A month|one (1) month", "1 hr", "4 weeks"),
    (("", "How often?", "Twice a year"), "twice per year", "Never", "Every 6 months"),
    (("", "Who signs over $500?", "HR"), "hr signs over $500", "IT", "HR signs under $500"),
    (("", "How much?", "75%"), "75|75 per cent", "$75|57%", "0.75|three quarters"),
    (("", "How much?", 0.004), "0.0040|$0.004", "0|0.005", "0.4%"),
    (("", "How long?", "1 year"), "12 months|one year", "1 month|2 years", "365 days|a year or so"),
    (("", "When does it close?", "5:30 pm"), "17:30|At 5.30 p.m.", "6 pm|5 pm", "5:30"),
    (
        ("", "Who signs when the deputy is away?", "IT manager"),
        "The IT manager signs.",
        "Payroll",
        "The deputy IT manager|The manager|The IT manager's manager|The deputy and the IT manager",
    ),
    (("", "Is it Basic or Gold?", "Gold"), "It is Gold", "Basic", "Gold, Basic|Basic or Gold"),
    (("", "Who?", "Human Resources"), "human resources team", "Payroll", "HR"),
    (("text", "Which code?", 7), "7|<7>", "8|NOT STATED", "7.0|007"),
    (("number", "How much?", "$7"), "7.00 dollars", "8|NOT STATED", "7k|7 lakh|free|<number>"),
    *(
        (
            (kind, OPTIONS, "not stated"),
            "NOT STATED|**Not stated** in the policy.|The documents don't say|NOT_STATED",
            "No|7|C",
            "NOT STATED, but probably 7|NOT STATED or C|Not stated (7)|Not stated, so no|Unknown",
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


@pytest.mark.parametrize("case", CASES, ids=[f"{case[0][0]} {case[0][2]}" for case in CASES])
def test_a_mark_is_right_or_wrong_only_when_it_is_sure(tmp_path, case):
    row, *wordings = case
    (question,) = suite_of(tmp_path, row).questions
    marks = zip(wordings, (True, False, None), strict=True)
    expected = {text: mark for texts, mark in marks for text in texts.split("|")}
    assert {text: bench.mark(f"ANSWER: {text}", question)[1] for text in expected} == expected


@pytest.mark.parametrize("members", [(), ("receipt", "box")])
def test_a_set_is_read_as_given_although_the_question_names_its_members(members):
    """`vote` compares these values, and hides the expected answer to get them."""
    question = Question("q", ("Which do I bring: receipt, box, card?",), members, type="set")
    assert bench.mark("ANSWER: box and receipt", question)[0] == ("box", "receipt")
    assert bench.mark("ANSWER: card", question)[0] == ("card",)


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
        ("date", "31 June", "no date"),
        ("date", 45720, "no date"),
        ("yes_no", "maybe", "Write yes or no"),
        ("number", "5 or 6 days", "one number"),
        ("choice", "E", "label of an option"),
        ("text", ["North", "NOT STATED"], "beside another"),
        ("set", "", "missing"),
    ],
)
def test_an_answer_that_does_not_fit_its_type_is_refused(tmp_path, kind, answer, message):
    with pytest.raises(UsageError, match=f"line 1: .*{message}"):
        suite_of(tmp_path, (kind, OPTIONS, answer))


def test_a_mistyped_type_is_refused_unless_the_column_means_something_else(tmp_path):
    untyped = suite_of(tmp_path, ("", "a", "no"), ("", "b", "03/04/2025"))
    suite = suite_of(tmp_path, ("billing", "a", "no"), ("travel", "b", "03/04/2025"))
    assert suite == untyped and "no value in the type column is a type" in describe(suite)
    for mistyped in ("dates", "numbr"):
        with pytest.raises(UsageError, match=f'line 2: "{mistyped}" is not a type'):
            suite_of(tmp_path, ("yes_no", "a", "no"), (mistyped, "b", "5"))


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
    rows = [(kind, f"{n}. {text}", answer) for n, ((kind, text, answer), *_) in enumerate(CASES)]
    rows += [("number", "a", 5), ("number", "b", "NOT STATED")]
    suite_of(tmp_path / "suite", *rows)
    flags = ("--suite", tmp_path / "suite", "--pattern", "single")
    for n, text in enumerate(("7", "NOT STATED", "no", "2025-01-02", "A", "x, y")):
        run = play(tmp_path / str(n), *flags, respond=in_order({"content": f"ANSWER: {text}"}))
        assert len(run.records) == len(rows) and None not in [r.score for r in run.records]
        assert not any("diagnosis failed" in (r.explanation or "") for r in run.records)


def test_a_fault_in_the_diagnosis_moves_no_score(tmp_path, monkeypatch):
    monkeypatch.setattr("kestrel_bench.grading.diagnosis._diagnose_question", lambda *_: 1 / 0)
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


@pytest.mark.parametrize(
    ("kind", "expected", "reply", "unsure", "answer"),
    [
        ("", "20 days", "Working.\nANSWER: **20 days**", False, "20 days"),
        ("number", "20 days", "ANSWER: 20 weeks", False, "20 weeks"),
        ("number", "20 days", "Working.\nANSWER: 20, or 25 later", True, "20, or 25 later"),
        ("", "No", "Dogs are banned.\nSorry.", True, "Dogs are banned.\nSorry."),
        ("", "No", "It is banned.\nANSWER: see above", True, "It is banned.\nANSWER: see above"),
        ("reply", "Sorry, no.", "Hello.\nANSWER: Sorry, no.", True, "Hello.\nANSWER: Sorry, no."),
    ],
)
def test_a_record_holds_what_is_needed_to_settle_it(
    tmp_path, kind, expected, reply, unsure, answer
):
    suite_of(tmp_path / "suite", (kind, "What about it?", expected))
    flags = ("--suite", tmp_path / "suite", "--pattern", "single")
    run = play(tmp_path / "results", *flags, respond=in_order({"content": reply}))
    assert (run.record.unsure, run.record.answer) == (unsure, answer)
    assert run.record.score == (answer == expected)
    assert ("ANSWER" in run.requests[0]["messages"][-1]["content"]) == (kind != "reply")


@pytest.mark.parametrize("reply", ["It is $28.40.", "ANSWER: 28.40 or 32"])
def test_against_the_calculator_an_unsure_answer_is_wrong(tmp_path, reply):
    flags = ("--pattern", "single", "--only", "q05")
    record = play(tmp_path, *flags, respond=in_order({"content": reply})).record
    assert (record.score, record.unsure) == (0, False)
