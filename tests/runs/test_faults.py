"""What servers and models really send, and what the harness must make of it."""

import json
import threading

import pytest
from fake_server import RESET, Raw, completion
from hypothesis import given, settings
from hypothesis import strategies as st
from scripted import View, faithful, in_order, play

from kestrel_bench.core import client
from kestrel_bench.core.replies import read_reply, read_usage

RIGHT = {"content": "ANSWER: 28.40"}


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr(client, "_RETRY_WAITS", (0, 0, 0))


def episode(tmp_path, *replies, pattern="skills", task="q05", **server):
    flags = ("--pattern", pattern, "--only", task)
    return play(tmp_path, *flags, respond=in_order(*replies), **server)


def message(usage=None, finish="stop", **fields):
    choice = {"message": {"role": "assistant", **fields}, "finish_reason": finish}
    return Raw(200, {"choices": [choice], "usage": usage})


def results(body):
    return [m["content"] for m in body["messages"] if m["role"] == "tool"]


@pytest.mark.parametrize(
    "arguments", ["{", "[1]", '"x"', "{}", '{"content": true}', '{"content": NaN}', "[" * 5000]
)
def test_bad_arguments_are_logged_raw_run_nothing_and_leave_the_history_valid(tmp_path, arguments):
    call = {"calls": [("write_file", arguments)]}
    outcome = episode(tmp_path, call, RIGHT, pattern="single", task="kestrel")
    logged = outcome.record.line["calls"][0]["reply"]["choices"][0]["message"]["tool_calls"][0]
    assert logged["function"]["arguments"] == arguments
    assert results(outcome.requests[1])[0].startswith("Error:")
    assert isinstance(View(outcome.requests[1]).called[0][1], dict)
    assert outcome.record.cause == "never_saved"


@pytest.mark.parametrize(
    "reply",
    [
        {"calls": [("write_file", '{"content": "def sh')], "finish": "length"},
        {
            "calls": [("write_file", {"content": "def sh"})],
            "usage": {"prompt_tokens": 9, "completion_tokens": 4096},
        },
    ],
)
def test_half_a_write_saves_nothing_whatever_reason_the_server_gives(tmp_path, reply):
    record = episode(tmp_path, reply, pattern="single", task="kestrel").record
    assert (record.ending, record.cause, record.cut_offs) == ("cut_off", "never_saved", 1)


def test_half_a_call_is_never_sent_back(tmp_path):
    half = {"calls": [("load_skill", "{")], "finish": "length"}
    assert View(episode(tmp_path, half, RIGHT, task="q13").requests[1]).called == []


@pytest.mark.parametrize("ids", [("a", "a"), ("", ""), (None, None)])
def test_calls_get_ids_of_their_own_and_are_answered_in_order(tmp_path, ids):
    calls = [
        {"id": each, "function": {"name": "load_skill", "arguments": {"name": name}}}
        for each, name in zip(ids, ("shipping", "membership"), strict=True)
    ]
    *_, asked, first, second = episode(tmp_path, message(tool_calls=calls), RIGHT).requests[1][
        "messages"
    ]
    assert [c["id"] for c in asked["tool_calls"]] == [first["tool_call_id"], second["tool_call_id"]]
    assert first["tool_call_id"] != second["tool_call_id"]
    assert "The shipping policy" in first["content"] and "The membership" in second["content"]


def test_a_transfer_and_a_write_together_are_both_answered_before_the_switch(tmp_path):
    both = {"calls": [("transfer_to", {"agent": "returns"}), ("write_file", {"content": "x = 1"})]}
    outcome = episode(tmp_path, both, RIGHT, pattern="handoffs", task="kestrel")
    assert results(outcome.requests[1]) == ["returns has taken over.", "Saved kestrel.py."]
    assert View(outcome.requests[1]).role == "returns"
    assert outcome.record.measures["writer"] == "front_desk"


def test_of_two_transfers_the_first_is_honoured_and_the_second_refused(tmp_path):
    two = {"calls": [("transfer_to", {"agent": name}) for name in ("returns", "shipping")]}
    second = episode(tmp_path, two, RIGHT, pattern="handoffs").requests[1]
    assert View(second).role == "returns" and results(second)[1].startswith("Error:")


@pytest.mark.parametrize(
    ("pattern", "call", "known"),
    [
        ("skills", ("search", {}), "load_skill"),
        ("skills", ("load_skill", {"name": "tax"}), "membership, returns, shipping"),
        ("handoffs", ("transfer_to", {"agent": "tax"}), "membership, returns, shipping"),
        ("subagents", ("ask_tax", {"request": "?"}), "ask_membership, ask_returns, ask_shipping"),
    ],
)
def test_an_unknown_name_gets_the_known_ones(tmp_path, pattern, call, known):
    (result,) = results(episode(tmp_path, {"calls": [call]}, RIGHT, pattern=pattern).requests[1])
    assert result.startswith("Error:") and known in result


def test_transfers_in_a_circle_end_at_the_step_limit(tmp_path):
    circle = [{"calls": [("transfer_to", {"agent": name})]} for name in ("returns", "shipping")]
    record = episode(tmp_path, *circle * 10, pattern="handoffs").record
    assert (record.ending, record.score) == ("step_limit", 0)


@pytest.mark.parametrize(
    "text",
    [
        '<tool_call>[{"name": "load_skill"}]</tool_call>\nANSWER: 28.40',
        "<function=load_skill>",
        '```json\n{"name": "load_skill", "arguments": {"name": "shipping"}}\n```',
    ],
)
def test_a_call_left_as_text_is_bad_output_with_a_hint(tmp_path, capsys, text):
    record = episode(tmp_path, {"content": text}).record
    assert (record.ending, record.score) == ("bad_output", 0)
    assert "parser" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("reply", "ending"),
    [
        (message(content=None), "empty"),
        (message(content=" \n"), "empty"),
        (message(content=None, refusal="No."), "refused"),
        (message(content="ANSWER: 28.40", finish="content_filter"), "refused"),
        (Raw(400, {"error": {"type": "exceed_context_size_error"}}), "context_overflow"),
        (
            message({"prompt_tokens": 16300, "completion_tokens": 84}, "length", content="So"),
            "context_overflow",
        ),
    ],
)
def test_the_models_own_failures_are_named_and_scored(tmp_path, reply, ending):
    outcome = episode(tmp_path, reply)
    assert (outcome.record.ending, outcome.record.score, outcome.code) == (ending, 0, 0)
    assert outcome.record.cause == ending
    assert episode(tmp_path, reply).requests == []  # and they replay


@pytest.mark.parametrize(
    "fields",
    [
        {"content": "", "reasoning_content": "ANSWER: 28.40"},
        {"content": "", "reasoning": "ANSWER: 28.40"},
        {"content": "<think>\nANSWER: 28.40"},
        {"content": "ANSWER: 28.40\n</think>"},
    ],
)
def test_reasoning_is_never_graded_and_gets_a_warning(tmp_path, capsys, fields):
    record = episode(tmp_path, message(**fields)).record
    assert (record.ending, record.score) == ("empty", 0)
    assert "thinking is on" in capsys.readouterr().err


@pytest.mark.parametrize("usage", [None, {}, {"prompt_tokens": 0, "completion_tokens": 0}])
def test_missing_usage_is_unknown_and_not_free(tmp_path, usage):
    load = {"calls": [("load_skill", {"name": "shipping"})]}
    outcome = episode(tmp_path, load, message(usage, **RIGHT))
    record = outcome.record
    assert (record.score, record.prompt_tokens, record.completion_tokens) == (
        1,
        None,
        None,
    )
    (row,) = json.loads((outcome.folder / "summary.json").read_text("utf-8"))["rows"]
    assert row["avg_tokens"] is None


def test_a_prompt_that_shrinks_as_the_request_grows_is_an_error(tmp_path):
    def counted(tokens):
        return {"usage": {"prompt_tokens": tokens, "completion_tokens": 5}}

    load = {"calls": [("load_skill", {"name": "shipping"})], **counted(4000)}
    outcome = episode(tmp_path, load, RIGHT | counted(3000), context=4096)
    assert (outcome.record.ending, outcome.record.score, outcome.code) == ("error", None, 1)
    assert "4,096" in outcome.record.explanation


OUTAGES = [Raw(429), Raw(503), RESET, Raw(200, "<html>", "text/html"), Raw(200, {"choices": []})]


@pytest.mark.parametrize("outage", OUTAGES)
def test_a_passing_outage_is_retried_and_logged(tmp_path, outage):
    record = episode(tmp_path, outage, outage, RIGHT).record
    assert (record.score, len(record.line["calls"]), len(record.line["calls"][0]["retries"])) == (
        1,
        1,
        2,
    )


@pytest.mark.parametrize("outage", OUTAGES)
def test_a_lasting_outage_is_an_error_that_the_next_run_tries_again(tmp_path, outage):
    outcome = episode(tmp_path, outage)
    assert (outcome.code, len(outcome.requests), outcome.record.score) == (1, 4, None)
    again = episode(tmp_path, RIGHT)
    assert (again.code, again.record.score) == (0, 1)


def test_the_run_stops_when_the_server_is_gone_and_keeps_what_it_has(tmp_path, capsys):
    outcome = play(tmp_path, "--pattern", "single", respond=in_order(RIGHT, RIGHT, Raw(503)))
    assert outcome.code == 1 and "keeps failing" in capsys.readouterr().err
    assert [record.score for record in outcome.records] == [0, 0, *[None] * 5]


def test_an_error_in_one_parallel_specialist_is_the_episodes_and_keeps_the_other_calls(tmp_path):
    def respond(body):
        return Raw(503) if View(body).role == "shipping" else faithful(body)

    record = play(tmp_path, "--pattern", "router", "--only", "q05", respond=respond, slots=4).record
    assert record.score is None
    assert [call["agent"] for call in record.line["calls"]] == ["router", "shipping", "membership"]


def test_half_a_surrogate_pair_can_be_logged_and_sent_back(tmp_path):
    odd = {"content": "\ud83d", "calls": [("load_skill", '{"name": "\\ud83d"}')]}
    assert episode(tmp_path, odd, RIGHT).record.score == 1


@pytest.mark.parametrize(("flags", "most"), [((), 3), (("--jobs", 2), 2), (("--exact",), 1)])
def test_jobs_bounds_the_calls_in_flight_specialists_included(tmp_path, flags, most):
    lock, full = threading.Lock(), threading.Event()
    now = peak = 0

    def respond(body):
        nonlocal now, peak
        with lock:
            now += 1
            peak = max(peak, now)
            if now == most:
                full.set()
        full.wait(10)
        threading.Event().wait(0.01)
        with lock:
            now -= 1
        return faithful(body)

    only = ("--pattern", "router", "--only", "q09,q10,q11,q12")
    assert play(tmp_path, *only, *flags, respond=respond, slots=3).code == 0
    assert peak == most


FIELDS = ["content", "tool_calls", "function", "name", "arguments", "text", "prompt_tokens"]
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(FIELDS), inner),
    max_leaves=12,
)


@settings(derandomize=True, deadline=None)
@given(st.dictionaries(st.sampled_from(FIELDS[:2]), JSON), JSON, JSON)
def test_any_message_reads_as_a_reply_that_is_valid_to_send_back(fields, usage, finish):
    request = {"messages": [], "max_tokens": 5}
    response = completion(request)
    response.update(choices=[{"message": fields, "finish_reason": finish}], usage=usage)
    sent = read_reply(request, response, read_usage(response), 100).as_message()
    assert isinstance(sent["content"], str)
    for call in sent.get("tool_calls", ()):
        assert isinstance(json.loads(call["function"]["arguments"]), dict)
