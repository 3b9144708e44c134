"""A cause is given only where the calls show it, on any suite, with its evidence."""

from dataclasses import replace
from decimal import Decimal
from pathlib import Path

import pytest
from written_episodes import played, read, record_of, suite_named

import bench
import calculator
import shops
from kestrel_bench.core.log import Log
from kestrel_bench.core.suite import Question

HERE = Path(__file__).parent
BIKES = "bike_hire"


def alone(task, reply, suite=""):
    return played("single", task, {"main": [reply]}, suite)


def supervised(task, final, suite="", **asked):
    """Each specialist gets one (request, report)."""
    calls = [[f"ask_{name}", {"request": request}] for name, (request, _) in asked.items()]
    reports = {name: [report] for name, (_, report) in asked.items()}
    return played("subagents", task, {"main": [calls, final], **reports}, suite)


def test_at_most_one_cause_in_twenty_differs_from_the_label_that_a_model_gave():
    cases = [case for path in HERE.glob("*_episodes*.jsonl") for case in read(path)]
    records = [record_of(case) for case in cases]
    assert [record.score for record in records] == [0] * 135
    pairs = [(record.cause, case["cause"]) for record, case in zip(records, cases, strict=True)]
    given = [cause == label for cause, label in pairs if cause != "unexplained"]
    assert len(given) >= 70 and given.count(False) <= len(given) / 20


@pytest.mark.parametrize(
    ("task", "working", "answer", "cause"),
    [
        ("q01", "12.60 * 1.6 = 20.61", "20.61", "arithmetic"),
        ("q01", "$12.60 times 1.6 is **$21.16**.", "21.16", "arithmetic"),
        ("q01", r"\[ 12.60 \times 1.6 = \$19.16 \]", "19.16", "arithmetic"),
        ("q04", "12% of $240 is $26.80, which leaves $213.20.", "213.20", "arithmetic"),
        ("q06", "26.20 (base) x 1.6 (Express) = 42.92; less 35%, $27.90", "27.90", "arithmetic"),
        ("q08", "Refund = 460 - (85 + 21.80)\n= 363.20", "363.20", "arithmetic"),
        ("q03", "11 days + 5 days + 1 day = 16 days", "16", "arithmetic"),
        ("q03", "11 + 5 = 15. No: 11 + 5 = 16.", "16", "rule_skipped"),
        ("q08", "The fee is capped at $85.", "375", "rule_skipped"),
        ("q04", "A 15% restocking fee is $36.", "204", "invented_figure"),
        ("q01", "12.60 x 1.6 = 20.16, plus $2.50 for handling.", "22.66", "invented_figure"),
        ("q08", "Capped at $85. Postage is $25.00.", "350", "invented_figure"),
        ("q01", "Base fee $12.60. Express is 1.6 times that, so $21.16.", "21.16", "unexplained"),
        ("q01", "Base $15.40. 15.40 x 1.6 = 25.64", "25.64", "unexplained"),
        ("q04", "The restocking fee is 6%: $14.40.", "225.60", "unexplained"),
        ("q13", "(9.80 + 14) x 1.6 = 38.08", "38.08", "unexplained"),
        ("q01", "12.60 x 1.6 = 20.16, plus $9.00 oversize.", "29.16", "unexplained"),
        ("q12", "Restocking is $9.84. Postage is $8.19.", "145.97", "unexplained"),
        ("q05", "Gold would get 35% off. The fee is $18, less $7.77.", "77", "unexplained"),
        ("q12", "$164 - $85 = $79. Postage is $10.80.", "68", "unexplained"),
        ("q10", "It rounds to 40.", "40", "unexplained"),
        ("q03", "", "14", "unexplained"),
        ("q09", "", "0", "unexplained"),
    ],
)
def test_a_working_gets_the_cause_that_it_shows(task, working, answer, cause):
    record = alone(task, f"{working}\nANSWER: {answer}")
    assert record.cause == cause, record.explanation


@pytest.mark.parametrize(
    ("task", "working", "answer", "cause", "evidence"),
    [
        ("three-days", "3 x $22.00 = $68.00", "68", "arithmetic", "is 66, not 68"),
        ("three-days", "3 x $14.00 = $42.00", "42", "unexplained", "no check"),
        ("three-days", "It is $25 a day, so $75.", "75", "invented_figure", "$25 stands in no"),
        ("with-cover", "6 x $38.50 = $231, 10% less", "200", "unexplained", "no check"),
        ("three-days", "3 x $22 = $66, and a $21.25 deposit", "99", "unexplained", "no check"),
        ("late", "The city bicycle is $17 a day.", "46", "invented_figure", "$17 stands in no"),
        ("depot", "", "Harbour West", "unexplained", "no check"),
        ("depot", "", "not Harbour", "unexplained", "no check"),
        ("depot", "", "Harbour or Station", "unexplained", "no check"),
        ("depot", "Only the Harbour depot is full.", "Station", "unexplained", "no check"),
    ],
)
def test_causes_that_need_no_calculator_hold_on_a_users_suite(
    task, working, answer, cause, evidence
):
    record = alone(task, f"{working}\nANSWER: {answer}", BIKES)
    assert record.cause == cause and evidence in record.explanation, record.explanation


@pytest.mark.parametrize(
    ("task", "reply", "cause"),
    [
        ("depot", "Take it to the **Harbour** depot.\nHave a good ride!", "wrong_format"),
        ("depot", "Don't take it to the Harbour depot.", "no_answer"),
        ("three-days", "It costs 66 thousand.", "no_answer"),
        ("three-days", "It costs $66, including three days at $22.", "wrong_format"),
        ("three-days", "It costs $66, and after a late hour $72.", "no_answer"),
        ("theft", "I have no idea.", "no_answer"),
    ],
)
def test_a_reply_with_no_answer_line_is_judged_by_its_conclusion(task, reply, cause):
    record = alone(task, reply, BIKES)
    assert (record.ending, record.cause) == ("no_answer", cause)


@pytest.mark.parametrize(
    ("sent", "report", "answer", "cause"),
    [
        ("Touring bicycle for 4 days?", "4 x $22 = $88", 88, "unexplained"),
        ("Touring bicycle for two days?", "That is $44.", 44, "unexplained"),
        ("What are the rates?", "City $14, touring $22.", 42, "unexplained"),
        ("City bicycle for 3 days?", "3 x $14 = $42", 42, "unexplained"),
        ("Touring bicycle?", "Assuming one day, $22.", 22, "request_omitted"),
        ("Touring bicycle, three days?", "3 x $14 = $42", 42, "unexplained"),
        ("Touring bicycle, 3 days?", "3 x $22 = $66", 75, "overridden"),
    ],
)
def test_a_request_is_compared_with_the_question_on_a_users_suite(sent, report, answer, cause):
    record = supervised("three-days", f"ANSWER: {answer}", BIKES, hire=(sent, report))
    assert record.cause == cause, record.explanation


@pytest.mark.parametrize(
    ("sent", "report", "answer", "cause"),
    [
        ("Electronics, $240, 16 days ago, store", "In time: all $240.", 240, "request_omitted"),
        ("Opened electronics, $420, 16 days", "12% off: $369.60", 369.6, "unexplained"),
        ("Opened electronics, $240, 26 days", "Late, so $0.", 0, "unexplained"),
        ("Opened electronics, $240, 16 days", "6% off: $225.60", 225.6, "unexplained"),
        ("Electronics, $240, 16 days", "$240, or 12% less if opened.", 240, "request_omitted"),
        ("What are the fees?", "They are 6%, 12% and 22%.", 225.6, "unexplained"),
    ],
)
def test_a_request_is_at_fault_only_if_the_fact_mattered(sent, report, answer, cause):
    record = supervised("q04", f"ANSWER: {answer}", returns=(sent, report))
    assert record.cause == cause, record.explanation


def test_a_charge_that_a_specialist_kept_to_itself_is_lost_on_a_users_suite():
    replies = {"router": ["ROUTE: hire"], "hire": ["2 x $14 = $28"], "main": ["ANSWER: 28"]}
    question = Question("q", ("A city bicycle for 2 days, an hour late?",), Decimal(34), ("hire",))
    record = played("router", "q", replies, replace(suite_named(BIKES), questions=(question,)))
    assert (record.cause, record.failed_call) == ("fact_lost", 1)


def test_odd_names_and_a_run_of_tiny_figures_are_still_graded():
    question = Question("q", ("I pay by AirCard. What do 3 days cost?",), Decimal(66), ("hire",))
    suite = replace(suite_named(BIKES), questions=(question,))
    for report in ("3 x $14 = $42", " ".join(f"0.00{n}" for n in range(11, 70))):
        assert supervised("q", "ANSWER: 42", suite, hire=("3 days?", report)).score == 0


def test_a_request_that_was_corrected_is_not_the_cause():
    asks = [[["ask_shipping", {"request": f"Express, 6.5 kg, Zone {z}"}]] for z in (4, 3)]
    replies = {"main": [*asks, "12.60 x 1.6 = 21.16\nANSWER: 21.16"]}
    record = played("subagents", "q01", replies | {"shipping": ["$15.40", "$12.60, times 1.6"]})
    assert (record.cause, record.failed_call) == ("arithmetic", 4)


@pytest.mark.parametrize("level", ["easy", "standard", "hard"])
def test_every_level_of_shop_gets_causes_from_its_own_figures(level):
    suite = suite_named(level)
    for question in suite.questions:
        rule = calculator.work(question.case, suite.figures).rules[-1]
        answer = calculator.work(question.case, suite.figures, rule.name).value
        if answer not in (0, question.answer):
            record = alone(question.id, f"ANSWER: {answer}", level)
            assert record.cause == "rule_skipped" and rule.label in record.explanation


@pytest.mark.parametrize("close", ["ANSWER: 12 + 7 + 1 = 20", "$12 + $7 + 1 = $20\nANSWER: 20"])
def test_a_true_sum_of_the_wrong_terms_is_not_arithmetic(close):
    # SmolLM3-3B added a day to a fee of $19.
    working = (
        "The postcode 78503 starts with 78, so it costs $7 more. It is in Zone 4, so it takes 9 "
        "days. The parcel is not over 120 cm long, so no extra cost. The order is placed after "
        "15:00, so it takes 1 more day."
    )
    record = alone("q21", f"{working}\n\n{close}", shops.generate(42, 48, "easy"))
    assert (record.expected, record.cause) == (19, "unexplained"), record.explanation


def test_a_total_of_true_figures_is_not_an_invented_one():
    # SmolLM3-3B added two surcharges to Zone 3's fee, and so reached Zone 5's.
    working = "Zone 3 costs $10. With the size, $10 + $3 = $13. If remote, $13 + $7 = $20."
    record = alone("q04", f"{working}\nANSWER: 20", shops.generate(42, 48, "easy"))
    assert (record.expected, record.cause) == (10, "unexplained"), record.explanation


def test_a_figure_that_the_combiner_left_aside_is_not_the_cause():
    # Every agent adds two surcharges that don't apply, and one also invents the base fee.
    def working(base):
        return (
            f"The base is ${base}. Over 120 cm costs $3 more, and postcodes 78 or 82 cost $7 and 3 "
            f"days. ${base} + $3 + $7 = ${base + 10}. Without the postcode, ${base} + $3 = "
            f"${base + 3}. With it, ${base + 3} + $7 = ${base + 10}."
        )

    replies = {"router": ["ROUTE: shipping", "ROUTE: returns, shipping"], "returns": [working(15)]}
    replies |= dict.fromkeys(["shipping", "main"], (working(20), working(10)))
    assert played("router", "q04", replies, shops.generate(42, 48, "easy")).cause == "no_answer"


def test_the_first_tool_call_that_was_never_made_good_is_marked():
    bad, good = [["shipping", {}]], [["load_skill", {"name": "shipping"}]]
    worse = [["load_skill", {"name": "club"}]]
    first = played("skills", "q05", {"main": [bad, worse, worse, "I can't."]})
    later = played("skills", "q05", {"main": [bad, good, worse, worse, "ANSWER: 32"]})
    assert [(r.cause, r.failed_call) for r in (first, later)] == [
        ("doc_not_seen", n) for n in (0, 2)
    ]


@pytest.mark.parametrize(
    ("passages", "cause"),
    [(("| Zone 3 | $", "1.6 times"), "arithmetic"), (("1.6 times",), "doc_not_seen")],
)
def test_a_retrieved_passage_is_seen_in_part(passages, cause):
    def retrieval(episode):
        lines = episode.suite.documents[-1].text.splitlines()
        found = "\n".join(line for line in lines if any(part in line for part in passages))
        return bench.converse(episode, bench.Agent("agent", found))

    record = played(retrieval, "q01", {"main": ["12.60 x 1.6 = 21.16\nANSWER: 21.16"]})
    assert record.cause == cause and "shipping was seen in part" in record.explanation


@pytest.mark.parametrize(("line", "cause"), [(2, "doc_not_seen"), (4, "unexplained")])
def test_a_questions_quote_tells_whether_the_part_seen_was_the_one_needed(line, cause):
    def retrieval(episode):
        passage = episode.suite.documents[0].text.splitlines()[line]
        return bench.converse(episode, bench.Agent("agent", passage))

    question = Question("q", ("Which form?",), ("007",), ("cover",), quote="made on form 007")
    suite = replace(suite_named(BIKES), questions=(question,))
    record = played(retrieval, "q", {"main": ["ANSWER: blue"]}, suite)
    assert record.cause == cause and "cover was seen in part" in record.explanation


def desk(episode):
    """Code chooses the one document."""
    return bench.converse(episode, bench.specialist(episode, episode.suite.documents[-1]))


TRANSFER, ASK = ["transfer_to", {"agent": "shipping"}], ["ask_shipping", {"request": "Fee?"}]


@pytest.mark.parametrize(
    ("pattern", "task", "main", "blamed"),
    [
        ("router", "q05", ["ANSWER: 32"], 0),
        ("router", "q05", ["I can't say."], 0),
        ("router", "q14", ["ANSWER: 1"], 3),  # the router of the second turn
        ("skills", "q05", [[["load_skill", {"name": "shipping"}]], "ANSWER: 32"], 1),
        ("subagents", "q05", [[ASK], "ANSWER: 32"], 2),
        ("handoffs", "q05", [[TRANSFER]], 1),
        ("handoffs", "q05", ["ANSWER: 32"], 0),
        (desk, "q05", [], None),
    ],
)
def test_a_missing_document_is_the_fault_of_whoever_chose(pattern, task, main, blamed):
    replies = {"router": ["ROUTE: shipping"], "shipping": ["ANSWER: 32"], "main": main}
    record = played(pattern, task, replies)
    assert (record.cause, record.failed_call) == ("doc_not_seen", blamed)
    # Release 4c23b5f logged the last call.
    assert record.with_fields(failed_call=len(record.calls) - 1).failed_call == blamed


def test_a_stored_run_blames_its_router_and_no_call_without_a_cause():
    (run,) = (HERE.parents[1] / "results" / "reference").glob("bench-*-easy-shop-*")
    records = list(Log(run))
    missing = [r for r in records if (r.pattern, r.cause) == ("router", "doc_not_seen")]
    assert [r.calls[r.failed_call].agent for r in missing] == ["router"] * 23
    assert [r.failed_call for r in records if r.cause == "unexplained"] == [None] * 10


@pytest.mark.parametrize(
    "piece", ["1 + ", "(", "9", "1 = ", "$1.5 x 0% / 0 = 7\n", "a ", "|1", "*"]
)
def test_a_reply_that_loops_is_still_graded(piece):
    for suite, task in (("", "q09"), (BIKES, "late")):
        assert alone(task, f"{piece * 600}\nANSWER: {'9' * 40}", suite).score == 0
        assert alone(task, f"{piece * 600}\nANSWER: 7", suite).score == 0
