"""A run holds the replies of one model on one host, to whole prompts."""

import json

import pytest
from fake_server import Raw, completion
from scripted import faithful, in_order, play

from kestrel_bench.core.client import Client, Exchange
from kestrel_bench.core.errors import ServerError

ONE = ("--pattern", "single", "--only", "q01")
THREE = ("--pattern", "single", "--only", "q01,q02,q03")


def header(folder):
    return json.loads((folder / "run.json").read_text("utf-8"))


def answering_as(*names):
    left = list(names)
    return lambda body: {**faithful(body), "model": left.pop(0) if len(left) > 1 else left[0]}


@pytest.mark.parametrize("kind", ["unknown", "llama-server"])
def test_a_reply_from_another_model_is_an_error_that_stops_this_run_and_the_next(
    tmp_path, kind, capsys
):
    for names in (("a", "b"), ("b",)):
        outcome = play(tmp_path, *THREE, respond=answering_as(*names), kind=kind)
        assert (outcome.code, [record.score for record in outcome.records]) == (1, [1, None])
        assert "as 'a' and now as 'b'" in capsys.readouterr().err
    again = play(tmp_path, *THREE, respond=answering_as("a"), kind=kind)
    assert (again.code, len(again.paid)) == (0, 2)


def test_another_host_is_another_run_and_another_loopback_port_is_not(tmp_path):
    roots = ("/v1", "/there/v1", "/v1", "/there/v1")
    outcomes = [play(tmp_path, *ONE, root=root, kind="unknown") for root in roots]
    assert [len(outcome.paid) for outcome in outcomes] == [1, 1, 0, 0]
    assert len(outcomes[-1].folders) == 2
    assert not any("/there" in str(header(folder)) for folder in outcomes[-1].folders)


def test_a_run_stored_without_its_host_resumes_and_then_belongs_to_that_host(tmp_path):
    folder = play(tmp_path, *ONE, kind="unknown").folder
    stored = {key: value for key, value in header(folder).items() if key != "hosts"}
    (folder / "run.json").write_text(json.dumps(stored))
    roots = ("/there/v1", "/v1", "/there/v1", "/v1")
    calls = [len(play(tmp_path, *ONE, root=root, kind="unknown").paid) for root in roots]
    assert calls == [0, 1, 0, 0]


def test_a_refused_field_stays_in_run_json_and_the_report(tmp_path):
    def respond(body):
        field = next((name for name in ("temperature", "max_tokens") if name in body), None)
        return Raw(400, {"error": f"Unsupported: {field}"}) if field else faithful(body)

    play(tmp_path, *ONE, respond=respond)
    outcome = play(tmp_path, *THREE)
    fates = {"temperature": "dropped", "max_tokens": "sent as max_completion_tokens"}
    assert (outcome.code, header(outcome.folder)["refused_fields"]) == (0, {"main": fates})
    assert "refused temperature" in (outcome.folder / "README.md").read_text("utf-8")


def test_what_the_server_withheld_is_bad_output_with_a_note(tmp_path):
    nothing = {"usage": {"prompt_tokens": 90, "completion_tokens": 28}}
    record = play(
        tmp_path, "--pattern", "skills", "--only", "q01", respond=in_order(nothing)
    ).record
    assert (record.ending, record.score) == ("bad_output", 0)
    assert "server returned none of it" in record.explanation


def test_a_call_cut_off_inside_ollama_is_scored_and_not_tried_again(tmp_path):
    cut = Raw(500, {"error": {"message": "failed to parse JSON: unexpected end of JSON input"}})
    outcome = play(tmp_path, *ONE, respond=lambda body: cut, kind="ollama")
    assert (outcome.record.ending, outcome.record.score, len(outcome.requests)) == ("cut_off", 0, 1)


@pytest.mark.parametrize(
    ("parts", "reasoning_tokens", "thinks"),
    [
        ([{"type": "thinking", "thinking": [{"type": "text", "text": "ANSWER: 1"}]}], 0, True),
        ([{"type": "reasoning", "text": "ANSWER: 1"}], 0, True),
        ([], 64, True),
        ([{"type": "thinking", "thinking": "\n\n"}], 1, False),
    ],
)
def test_thinking_is_noticed_in_any_form_and_never_graded(
    tmp_path, parts, reasoning_tokens, thinks
):
    def respond(body):
        reply = completion(body)
        reply["choices"][0]["message"]["content"] = [*parts, {"type": "text", "text": "Hm"}]
        reply["usage"]["completion_tokens_details"] = {"reasoning_tokens": reasoning_tokens}
        return reply

    record = play(tmp_path, *ONE, respond=respond).record
    assert (record.calls[0].thinking, record.ending) == (thinks, "no_answer")


def converse(counts, steps, context, may_cut=True):
    """One call for each count, each with one more step in its history."""
    left, history = list(counts), [{"role": "user", "content": "Why?"}]

    def send(request):
        usage = {"prompt_tokens": left.pop(0), "completion_tokens": 1}
        return Exchange(completion(request, "So.", usage=usage), may_cut=may_cut)

    client = Client(send, {"main": context})
    for step in ([], *steps):
        history += step
        client.create(messages=history)
    return client.calls


def result(word, aside=""):
    asked = {"role": "assistant", "content": aside, "tool_calls": [{"id": "1"}]}
    return [asked, {"role": "tool", "content": f"{word} " * 90}]


@pytest.mark.parametrize(("context", "second"), [(256, "one"), (256, "two"), (None, "two")])
def test_a_prompt_that_grows_by_less_than_was_added_is_an_error(context, second):
    with pytest.raises(ServerError, match="which is too few"):
        converse([44, 166, 224], [result("one"), result(second)], context)


NEW_TURN = [{"role": "assistant", "content": "So."}, {"role": "user", "content": "And?"}]


@pytest.mark.parametrize(
    ("counts", "steps", "context", "may_cut"),
    [
        ([44, 136, 228], [result("one"), result("two")], 256, True),
        ([44, 166, 190], [result("one"), result("one")], 256, False),  # a repeat is left out
        ([44, 166, 190], [result("one"), result("one")], None, True),
        (
            [44, 240, 180],
            [result("one", "Let me see. " * 20), NEW_TURN],
            None,
            True,
        ),  # so is an aside
        ([400, 300], [result("one")], 16384, True),  # tools are listed at a user's turn alone
    ],
)
def test_what_a_template_leaves_out_is_no_cut(counts, steps, context, may_cut):
    calls = converse(counts, steps, context, may_cut)
    assert [call.usage.prompt_tokens for call in calls] == counts
