"""Each cause is given when the calls show it, and only then."""

import pytest
import reader
from builtin_suite import DOCS
from scripted import View, faithful, in_order, play

CORRECT = reader.write_code("\n".join(DOCS.values()))


def diagnose(tmp_path, pattern, task, replies):
    """`replies` overrides what the faithful model would finally say in some roles."""

    def respond(body):
        view, response = View(body), faithful(body)
        if view.role not in replies or response["choices"][0]["finish_reason"] != "stop":
            return response
        reply = replies[view.role]
        return view.say(**reply) if isinstance(reply, dict) else view.say(reply)

    record = play(tmp_path, "--pattern", pattern, "--only", task, respond=respond).record
    blamed = None if record.failed_call is None else record.calls[record.failed_call].agent
    return record.cause, record.explanation, blamed


def test_an_answer_that_is_the_calculators_but_for_one_rule_names_the_rule(tmp_path):
    assert diagnose(tmp_path, "single", "q05", {"agent": "ANSWER: 14.40"}) == (
        "rule_skipped",
        "$14.40 is the fee without the remote surcharge.",
        "agent",
    )


def test_a_wrong_answer_with_no_evidence_is_unexplained_and_blames_no_call(tmp_path):
    cause, _, blamed = diagnose(tmp_path, "single", "q05", {"agent": "ANSWER: 77"})
    assert (cause, blamed) == ("unexplained", None)


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ("The fee is $28.40.", "wrong_format"),
        ("It costs $28.40 for 8 kg to Zone 5.", "wrong_format"),
        ("ANSWER: 28.40\nAnything else?", "wrong_format"),
        ("14.40 + 14 = 28.40", "wrong_format"),
        ("ANSWER: 28.40 or 32.00", "no_answer"),
        ("That makes $28.40, plus $9.00, so $37.40.", "no_answer"),
        ("The fee is $128.40.", "no_answer"),
        ("It is $28.40.\nANSWER: 77", "unexplained"),
    ],
)
def test_wrong_format_needs_the_right_conclusion(tmp_path, reply, cause):
    assert diagnose(tmp_path, "single", "q05", {"agent": reply})[0] == cause


@pytest.mark.parametrize(
    ("pattern", "answerer"), [("subagents", "supervisor"), ("router", "combiner")]
)
def test_a_figure_that_a_specialist_kept_to_itself_is_lost_at_that_hop(tmp_path, pattern, answerer):
    replies = {"membership": "There is a discount.", answerer: "ANSWER: 32"}
    cause, explanation, agent = diagnose(tmp_path, pattern, "q05", replies)
    assert (cause, agent) == ("fact_lost", "membership")
    assert f"20% (in membership) was lost between membership and {answerer}" in explanation
    assert "$32.00 is the fee without the Silver discount" in explanation


def test_a_figure_that_leaves_with_a_transfer_is_lost_at_that_hop(tmp_path):
    to = [{"calls": [("transfer_to", {"agent": name})]} for name in ("shipping", "membership")]
    respond = in_order(*to, {"content": "ANSWER: 14"})
    record = play(tmp_path, "--pattern", "handoffs", "--only", "q05", respond=respond).record
    assert (record.cause, record.failed_call) == ("fact_lost", 1)
    assert "$18.00" in record.explanation and "shipping and membership" in record.explanation


@pytest.mark.parametrize(
    ("task", "replies"),
    [
        ("q05", {"shipping": "Before discounts it comes to $32."}),
        ("q05", {"membership": "Multiply the service fee by 0.8."}),
        ("q04", {"returns": "It is in time, and we keep $28.80."}),
    ],
)
def test_a_figure_that_arrived_inside_a_sum_is_not_called_lost(tmp_path, task, replies):
    replies = replies | {"supervisor": "ANSWER: 77"}
    assert diagnose(tmp_path, "subagents", task, replies)[0] == "unexplained"


def test_a_cut_off_specialist_is_the_cause_and_the_failing_call(tmp_path):
    replies = {"shipping": {"content": "Let me see", "finish": "length"}, "combiner": "ANSWER: 77"}
    cause, _, agent = diagnose(tmp_path, "router", "q05", replies)
    assert (cause, agent) == ("specialist_cut_off", "shipping")


def saved(tmp_path, source):
    respond = in_order({"calls": [("write_file", {"content": source})]}, {"content": "Done."})
    return play(tmp_path, "--pattern", "single", "--round", "coding", respond=respond).record


@pytest.mark.parametrize("source", ["def shipping_fee(:", "import nothing_like_it"])
def test_a_file_that_cannot_be_imported_does_not_load(tmp_path, source):
    record = saved(tmp_path, source)
    assert (record.cause, record.failed_call, record.passed) == ("does_not_load", 0, 0)


def test_a_made_up_figure_is_named_beside_the_rule_that_it_fails(tmp_path):
    record = saved(tmp_path, CORRECT.replace("'9.00'", "'9.75'"))
    assert record.cause == "rules_failed" and 0 < record.passed < 60
    assert "in the rules oversize_surcharge (" in record.explanation
    assert "the code has 9.75, which no document has" in record.explanation


def test_code_that_guesses_at_a_document_is_the_fault_of_the_router_that_left_it_out(tmp_path):
    save = {"calls": [("write_file", {"content": CORRECT.replace("'9.00'", "'9.75'")})]}
    respond = in_order({"content": "ROUTE: returns"}, {"content": "."}, save, {"content": "Done."})
    record = play(tmp_path, "--pattern", "router", "--round", "coding", respond=respond).record
    assert (record.cause, record.failed_call) == ("rules_failed", 0)


def test_giving_up_after_a_tool_error_points_at_the_call_that_failed(tmp_path):
    respond = in_order({"calls": [("membership", {})]}, {"content": "Error: unknown tool."})
    record = play(tmp_path, "--pattern", "skills", "--only", "q01", respond=respond).record
    assert (record.cause, record.failed_call) == ("doc_not_seen", 0)
    assert record.ending == "no_answer"
    assert "after its tool call failed (unknown tool); shipping was" in record.explanation


def test_a_loop_points_at_the_call_where_it_began(tmp_path):
    respond = in_order({"content": "membership, returns"}, {"content": "returns"})
    record = play(tmp_path, "--pattern", "router", "--only", "q04", respond=respond).record
    assert (record.cause, record.failed_call) == ("step_limit", 1)
    assert "the same reply 14 times" in record.explanation
