"""The five patterns, end to end over HTTP."""

import json
from collections import defaultdict
from statistics import mean

import pytest
from builtin_suite import QUESTIONS
from scripted import View, as_published, faithful, in_order, play

import bench

ALL = ["membership", "returns", "shipping"]
NEEDED = {question["id"]: sorted(question["docs"]) for question in QUESTIONS} | {"kestrel": ALL}


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    outcome = play(tmp_path_factory.mktemp("whole"), slots=4)
    assert outcome.code == 0
    return outcome


@pytest.fixture(scope="module")
def records(whole):
    by_pattern = defaultdict(dict)
    for record in whole.records:
        by_pattern[record.pattern][record.task] = record
    return by_pattern


@pytest.mark.parametrize("pattern", bench.PATTERNS)
def test_a_faithful_model_gets_full_marks_and_no_cause(records, pattern):
    assert [record.score for record in records[pattern].values()] == [1] * 17
    assert records[pattern]["kestrel"].passed == 60
    assert {record.cause for record in records[pattern].values()} == {None}


def test_a_model_that_wastes_no_call_makes_the_published_number(records):
    def calls(pattern):
        return mean(
            len(r.line["calls"]) for task, r in records[pattern].items() if task != "kestrel"
        )

    assert (calls("single"), calls("skills")) == (1.25, 2.25)
    coding = [
        len(records[name]["kestrel"].line["calls"]) for name in ("single", "skills", "router")
    ]
    assert coding == [4, 5, 8]


def test_every_call_of_every_agent_is_logged_and_counted(whole):
    assert sum(len(record.line["calls"]) for record in whole.records) == len(whole.requests)
    for record in whole.records:
        for count in ("prompt_tokens", "completion_tokens"):
            assert getattr(record, count) == sum(
                call["reply"]["usage"][count] for call in record.line["calls"]
            )
        assert record.cached_tokens is None


def test_single_sees_everything_and_skills_what_it_has_loaded(records):
    for task, needed in NEEDED.items():
        assert all(call["docs"] == ALL for call in records["single"][task].line["calls"])
        first, *later = records["skills"][task].line["calls"]
        assert first["docs"] == [] and all(call["docs"] == needed for call in later)


@pytest.mark.parametrize("pattern", ["subagents", "handoffs", "router"])
def test_in_a_team_a_specialist_sees_its_own_document_and_nobody_else_any(records, pattern):
    for task, needed in NEEDED.items():
        calls = records[pattern][task].line["calls"]
        assert all(c["docs"] == ([c["agent"]] if c["agent"] in ALL else []) for c in calls)
        assert sorted({name for call in calls for name in call["docs"]}) == needed


def test_who_has_which_tools(whole):
    found = {(View(body).role, " ".join(View(body).tools)) for body in whole.requests}
    files, asks = "read_file write_file run_tests", "ask_membership ask_returns ask_shipping"
    holders = [("agent", ""), ("agent", "load_skill"), ("supervisor", asks), ("combiner", "")]
    holders += [(name, "transfer_to") for name in ("front_desk", *ALL)]
    with_files = {(role, f"{tools} {files}".strip()) for role, tools in holders}
    assert found == {*holders, *with_files, ("router", ""), *((name, "") for name in ALL)}


def test_the_writer_of_the_file_is_recorded(records):
    writers = [records[name]["kestrel"].measures["writer"] for name in bench.PATTERNS]
    assert writers[:5] == ["agent", "agent", "supervisor", "membership", "combiner"]


def test_requests_carry_the_published_settings(whole):
    for body in whole.requests:
        limit = 4096 if "kestrel.py" in View(body).words else 2048
        assert (body["temperature"], body["seed"], body["max_tokens"]) == (0, 42, limit)
        assert "metadata" not in body
        assert [m["role"] for m in body["messages"]].count("system") == 1


def test_the_routing_call_is_asked_for_a_route_and_never_for_an_answer(whole):
    routing = [View(body) for body in whole.requests if View(body).role == "router"]
    assert len(routing) == 21
    assert all("ROUTE:" in view.words and "ANSWER" not in view.words for view in routing)


def test_a_subagent_sees_only_the_supervisors_request_every_time(tmp_path):
    ask = {"calls": [("ask_shipping", {"request": "Just this."})]}
    respond = in_order(ask, {"content": "a"}, {"content": "b"}, ask, {"content": "ANSWER: 1"})
    outcome = play(
        tmp_path, "--pattern", "subagents", "--only", "q13", "--temperature", 1, respond=respond
    )
    specialists = [body for body in outcome.requests if View(body).role == "shipping"]
    assert [body["messages"][1:] for body in specialists] == [[bench.user("Just this.")]] * 2


def test_on_a_second_turn_the_last_agent_stays_and_the_router_sees_the_first(records, whole):
    agents = [call["agent"] for call in records["handoffs"]["q14"].line["calls"]]
    assert agents == ["front_desk", "shipping", "membership", "membership"]
    agents = [call["agent"] for call in records["router"]["q14"].line["calls"]]
    assert agents == ["router", "shipping", "membership", "combiner"] * 2
    first, second = QUESTIONS[13]["turns"]
    views = [View(body) for body in whole.requests if second in View(body).words]
    assert all(first in view.words for view in views)


def test_router_specialists_get_the_starter(whole):
    views = [View(body) for body in whole.requests if "tools" not in body]
    coding = [view for view in views if "Complete the functions" in view.words]
    with_starter = [view.role for view in coding if "def shipping_fee" in view.words]
    assert sorted(with_starter) == ["membership", "returns", "router", "shipping"]


@pytest.mark.parametrize("first", [{"content": "half", "finish": "length"}, {"content": ""}])
@pytest.mark.parametrize("pattern", ["single", "skills", "subagents", "handoffs", "router"])
def test_the_second_answer_is_graded_however_the_first_turn_ended(tmp_path, pattern, first):
    second = [{"content": "ROUTE: shipping"}] if pattern == "router" else []
    respond = in_order(first, *second, {"content": "ANSWER: 29.68"})
    assert play(tmp_path, "--pattern", pattern, "--only", "q13", respond=respond).record.score


@pytest.mark.parametrize(("task", "budget"), [("q01", 15), ("q13", 30), ("kestrel", 30)])
def test_every_pattern_has_the_same_budget(tmp_path, task, budget):
    respond = in_order({"calls": [("ask_shipping", {"request": "again"})]})
    outcome = play(tmp_path, "--only", task, respond=respond)
    spent = {r.pattern: (len(r.line["calls"]), r.ending) for r in outcome.records}
    assert spent == dict.fromkeys(bench.PATTERNS, (budget, "step_limit"))


def test_parallel_specialists_cannot_overdraw_the_budget(tmp_path):
    respond = in_order(*[{"content": "?"}] * 12, {"content": "ROUTE: " + ", ".join(ALL)})
    record = play(tmp_path, "--pattern", "router", "--only", "q09", respond=respond, slots=4).record
    assert (len(record.line["calls"]), record.ending) == (15, "step_limit")


@pytest.mark.parametrize(
    ("route", "fault"),
    [
        ("ROUTE: billing", "known names are: membership, returns, shipping"),
        ("It needs:\n- shipping", "does not end with a ROUTE line"),
        ("ROUTE:", "does not end with a ROUTE line"),
    ],
)
def test_a_failed_route_is_told_what_was_wrong(tmp_path, route, fault):
    def respond(body):
        view = View(body)
        first = len(body["messages"]) == 2 and view.role == "router"
        return view.say(route) if first else faithful(body)

    outcome = play(tmp_path, "--pattern", "router", "--only", "q01", respond=respond)
    assert fault in outcome.requests[1]["messages"][-1]["content"]
    assert outcome.record.score == 1


@pytest.mark.parametrize("pattern", ["subagents", "router"])
@pytest.mark.parametrize(("finish", "mark"), [("length", "cut off"), ("stop", "empty")])
def test_a_specialists_unfinished_reply_is_passed_on_marked(tmp_path, pattern, finish, mark):
    def respond(body):
        view = View(body)
        half = "The fee is" if finish == "length" else ""
        return view.say(half, finish=finish) if view.role == "shipping" else faithful(body)

    outcome = play(tmp_path, "--pattern", pattern, "--only", "q01", respond=respond)
    assert f"[This reply is incomplete: {mark}]" in outcome.requests[-1]["messages"][-1]["content"]
    assert outcome.record.cut_offs == (finish == "length")


def test_the_file_as_last_saved_is_graded_whatever_the_ending(tmp_path):
    def respond(body):
        view = View(body)
        return view.say("and", finish="length") if len(view.called) == 2 else faithful(body)

    record = play(tmp_path, "--pattern", "single", "--round", "coding", respond=respond).record
    assert (record.ending, record.score, record.cause) == ("cut_off", 1, None)


def test_the_published_failures_get_their_answers_causes_and_verdict(tmp_path):
    outcome = play(tmp_path, respond=as_published, slots=4)
    found = {(record.pattern, record.task): record for record in outcome.records}

    kept = found["handoffs", "q05"]
    assert (kept.answer, kept.cause) == (32, "doc_not_seen")
    assert kept.explanation == (
        "$32.00 is the fee without the Silver discount; membership was never seen."
    )
    never_asked = found["subagents", "q11"]
    assert never_asked.cause == "doc_not_seen" and "membership" in never_asked.explanation
    combining = found["router", "q09"]
    assert combining.cause == "cut_off"
    assert combining.line["calls"][combining.failed_call]["agent"] == "combiner"
    relay = found["handoffs", "kestrel"]
    assert (relay.cause, relay.passed, relay.measures) == (
        "never_saved",
        0,
        {"writer": None},
    )
    assert [call["agent"] for call in relay.line["calls"]] == ["front_desk", *reversed(ALL)]
    assert all((record.cause is None) == (record.score == 1) for record in found.values())

    rows = json.loads((outcome.folder / "summary.json").read_text("utf-8"))["rows"]
    correct = {row["pattern"]: row["correct"] for row in rows if row["round"] == "questions"}
    assert (correct["skills"], correct["subagents"], correct["router"]) == (16, 15, 15)
