"""Hosted endpoints, imitated on loopback from their docs and the errors that users report."""

import json
import time
from contextlib import contextmanager
from email.utils import formatdate
from itertools import pairwise

import pytest
from fake_server import Raw, completion, serve

from kestrel_bench.core.client import Client, Live
from kestrel_bench.core.errors import ModelFault, ServerError, UsageError
from kestrel_bench.core.model import ModelChoice
from kestrel_bench.core.replies import has_reasoning, read_usage
from kestrel_bench.models.refusals import read_refusal
from kestrel_bench.models.remote import open_remote, read_address

HI = {"role": "user", "content": "Hi"}
TOOLS = [{"type": "function", "function": {"name": "f"}}]
BODY = {"messages": [HI], "max_tokens": 8, "temperature": 0, "seed": 42, "tools": TOOLS}


def hello(body):
    return completion(body, "Hello")


def error(status, message, **more):
    return Raw(status, {"error": {"message": message, **more}})


def opened(url, **choice):
    return open_remote(ModelChoice(base_url=url, **choice), print)


@contextmanager
def hosted(respond, **server):
    with serve(respond, **{"kind": "unknown", **server}) as server, opened(server.url) as model:
        yield server, model


@pytest.mark.parametrize("listed", [True, False])
@pytest.mark.parametrize("root", ["/v1beta/openai", "/openai/v1", "/api/paas/v4", "/v1/me/gateway"])
def test_an_address_with_a_version_of_its_own_is_taken_as_typed(root, listed):
    with serve(hello, kind="unknown", root=root) as server:
        if not listed:
            server.pages.clear()
        with opened(f"{server.url}/", model="big") as model:
            model.complete(BODY)
    assert server.paths[-1] == f"{root}/chat/completions"


@pytest.mark.parametrize("end", ["", "/chat/completions"])
def test_azure_gets_its_query_and_its_key_and_names_the_model(monkeypatch, end):
    monkeypatch.setenv("KESTREL_API_KEY", "ours")
    with serve(hello, kind="unknown", root="/openai/deployments/big") as server:
        server.pages.clear()
        with opened(f"{server.url}{end}?api-version=2024-10-21") as model:
            model.complete(BODY)
    assert server.paths[-1] == "/openai/deployments/big/chat/completions?api-version=2024-10-21"
    assert (model.name, server.headers[-1]["api-key"]) == ("big", "ours")


def test_a_key_in_the_query_is_never_repeated():
    with serve(hello) as server:
        server.pages["/v1/models"] = error(500, "No such key: hunter2hunter2")
        with pytest.raises(UsageError) as raised, opened(f"{server.url}?key=hunter2hunter2"):
            pass
    assert "hunter2" not in str(raised.value)


def test_a_key_that_may_chat_but_not_list_works_and_a_wrong_one_does_not():
    replies = [hello(BODY), error(401, "Wrong key")]
    with serve(lambda body: replies.pop(0), kind="unknown") as server:
        server.pages["/v1/models"] = error(401, "Invalid bearer token")
        with opened(server.url, model="big") as model:
            assert model.name == "big"
        with pytest.raises(UsageError, match="KESTREL_API_KEY"), opened(server.url, model="big"):
            pass


def test_hosts_are_told_apart_but_not_named():
    def host(url):
        return read_address(url).host

    assert host("localhost:1") == host("http://127.0.0.1:2/v1") == host("[::1]:3") == ""
    assert host("Box.example") == host("https://box.example:443/v1/chat/completions?a=b")
    others = ["box.example", "box.example:81", "other.example", "box.example/team", "127.0.0.2"]
    assert len({"", *map(host, others)}) == 6 and "box" not in host("box.example")


def mistral(field):
    detail = [{"type": "extra_forbidden", "loc": ["body", field], "msg": "Extra inputs"}]
    return Raw(422, {"object": "error", "message": {"detail": detail}})


REFUSALS = {
    "openai": lambda field: error(400, f"Unrecognized request argument supplied: {field}"),
    "by param": lambda field: error(400, "Unsupported value", param=field),
    "gemini": lambda field: Raw(
        400, [{"error": {"message": f'Unknown name "{field}": no field.'}}]
    ),
    "groq": lambda field: error(400, f"property '{field}' is unsupported"),
    "xai": lambda field: Raw(400, {"error": f"Not supported: {field.title().replace('_', '')}"}),
    "mistral": mistral,
}


@pytest.mark.parametrize("host", REFUSALS)
def test_a_refused_field_is_dropped_or_renamed_once(host):
    fields = ["chat_template_kwargs", "reasoning_effort", "frequency_penalty", "temperature"]
    fields += ["parallel_tool_calls", "seed", "max_tokens"]

    def respond(body):
        return next((REFUSALS[host](field) for field in fields if field in body), hello(body))

    with hosted(respond) as (server, model):
        model.complete(BODY)
        reply = model.complete(BODY)
    renamed = {"max_tokens": "max_completion_tokens"}
    renamed |= {"seed": "random_seed"} if host == "mistral" else {}
    assert reply["refused_fields"] == dict.fromkeys(fields) | renamed
    assert len(server.requests) == len(fields) + 2
    assert all(server.requests[-1][new] == BODY[old] for old, new in renamed.items())
    assert server.requests[-1]["presence_penalty"] == 0


def test_a_refusal_that_only_quotes_a_field_costs_later_calls_nothing():
    def respond(body):
        return error(400, "Bad message: temperature") if "tools" in body else hello(body)

    with hosted(respond) as (server, model):
        with pytest.raises(ServerError, match="Bad message"):
            model.complete(BODY)
        assert "refused_fields" not in model.complete({"messages": [HI], "temperature": 0})
    assert server.requests[-1]["temperature"] == 0


def deepseek(body):
    if body.get("reasoning_effort") == "none":
        return error(400, "thinking options can't be disabled when reasoning_effort is set")
    return anthropic(body)


def anthropic(body):
    return completion(body, "Off" if body.get("thinking") == {"type": "disabled"} else "On")


def gpt_5(body):
    if unknown := {"thinking", "chat_template_kwargs"} & body.keys():
        return error(400, f"Unknown parameter: '{min(unknown)}'.")
    effort = body.get("reasoning_effort", "none")
    if effort != "none" and "tools" in body:
        return error(400, "Function tools with reasoning_effort are not supported for gpt-5.4")
    return completion(body, "Off" if effort == "none" else "On")


@pytest.mark.parametrize("host", [deepseek, anthropic, gpt_5])
@pytest.mark.parametrize(("thinking", "said"), [(False, "Off"), (True, "On")])
def test_a_host_thinks_only_when_asked_to(host, thinking, said):
    with serve(host, kind="unknown") as server, opened(server.url, thinking=thinking) as model:
        assert model.complete({"messages": [HI]})["choices"][0]["message"]["content"] == said


def test_thinking_is_not_given_up_for_a_host_that_refuses_it_with_tools():
    with (
        serve(gpt_5, kind="unknown") as server,
        opened(server.url, thinking=True) as model,
        pytest.raises(ServerError, match="without --thinking"),
    ):
        model.complete(BODY)


def test_llama_cpp_behind_a_gateway_has_its_grammar_error_explained():
    refusal = error(400, "Failed to initialize samplers: failed to parse grammar")
    with (
        hosted(lambda body: refusal) as (_, model),
        pytest.raises(ServerError, match="output_type"),
    ):
        model.complete({**BODY, "response_format": {"type": "json_schema"}})


def test_the_reply_limit_is_never_given_up():
    refusal = error(400, "max_tokens is too large")
    with hosted(lambda body: refusal) as (server, model), pytest.raises(ServerError):
        model.complete(BODY)
    assert [body.get("max_completion_tokens") for body in server.requests] == [None, 8]


@pytest.mark.parametrize(
    ("status", "words", "ending"),
    [
        *(
            (400, words, "context_overflow")
            for words in (
                "Input length (9100 tokens) exceeds the maximum allowed length (8186 tokens).",
                "The input (9100 tokens) is longer than the model's context length (8192 tokens).",
                "prompt is too long: 210000 tokens > 200000 maximum",
                "The input token count (9) exceeds the maximum number of tokens allowed (8).",
                "Prompt contains 9 tokens, too large for model with 8 maximum context length",
                "Your input exceeds the context window of this model.",
                "Input tokens exceed the configured limit of 272000 tokens.",
                "Please reduce the length of the messages or completion.",
                "Input validation error: `inputs` must have less than 4096 tokens. Given: 5000",
                "Input is too long for requested model.",
            )
        ),
        (500, "failed to parse JSON: unexpected end of JSON input", "cut_off"),
        (500, "error parsing tool call: raw='{', err=unexpected end of JSON input", "cut_off"),
        (500, "failed to parse JSON: invalid character '}' after object key", "bad_output"),
        (400, "unexpected end of JSON input", None),
        (400, "Invalid 'tools[0].function.name': string too long", None),
        (429, "Input tokens exceed the configured limit per minute", None),
        (500, "context deadline exceeded", None),
    ],
)
def test_an_error_is_the_models_only_if_its_words_say_so(status, words, ending):
    refusal = read_refusal(status, json.dumps({"error": {"message": words}}), {}, str)
    assert getattr(refusal, "ending", None) == ending


@pytest.mark.parametrize(
    "reply",
    [
        error(400, "Failed to call a function.", code="tool_use_failed"),
        {"choices": [{"finish_reason": "function_call_filter: MALFORMED_FUNCTION_CALL"}]},
    ],
)
def test_a_call_that_the_host_could_not_parse_is_the_models(reply):
    with hosted(lambda body: reply) as (_, model), pytest.raises(ModelFault, match="bad_output"):
        model.complete(BODY)


def test_a_prompt_that_fits_is_answered_though_the_reply_limit_does_not():
    full = error(400, "The maximum context length is 9 (5 in the messages, 8 in the completion)")
    with hosted(lambda body: full if "max_tokens" in body else hello(body)) as (_, model):
        assert model.complete(BODY)["choices"][0]["message"]["content"] == "Hello"


def test_gemini_gets_its_signatures_back_and_a_stand_in_where_it_gave_none():
    def respond(body):
        calls = [call for each in body["messages"] for call in each.get("tool_calls", ())]
        if not all("extra_content" in call for call in calls):
            return Raw(
                400, [{"error": {"message": "Function call is missing a thought_signature"}}]
            )
        reply = completion(body, calls=[("f", {})])
        reply["choices"][0]["message"]["tool_calls"][0]["extra_content"] = signature
        return reply

    signature = {"google": {"thought_signature": "abc"}}
    with hosted(respond) as (server, model):
        client = Client(Live({"main": model}, 1), {"main": None})
        said = client.create(messages=[HI]).choices[0].message.as_message()
        client.create(messages=[HI, said])
        assert server.requests[1]["messages"][1]["tool_calls"][0]["extra_content"] == signature
        model.complete(
            {"messages": [HI, completion(BODY, calls=[("f", {})])["choices"][0]["message"]]}
        )
    assert "skip_thought_signature_validator" in json.dumps(server.requests[-1])


def test_thoughts_that_gemini_counts_in_the_total_alone_are_noticed_and_paid_for():
    usage = {"prompt_tokens": 10, "completion_tokens": 2, "total_tokens": 112}
    with serve(lambda body: completion(body, "Hi", usage=usage), kind="unknown") as server:
        server.pages["/v1/models"]["data"][0]["owned_by"] = "google"
        with opened(server.url) as model:
            reply = model.complete(BODY)
    assert has_reasoning(reply) and read_usage(reply).completion_tokens == 102


def test_a_listed_context_is_used_and_renames_no_stored_run():
    with serve(hello, kind="unknown") as server:
        server.pages["/v1/models"]["data"][0]["context_length"] = 8192
        with opened(server.url) as model:
            assert (model.context, model.identity["context"]) == (8192, None)


def test_every_form_of_a_wait_is_read_and_one_past_the_limit_stops_the_run():
    def read(headers, text=""):
        return read_refusal(429, text, headers, str)

    assert read({"retry-after": "20"}).wait == read({"retry-after-ms": "20000"}).wait == 20
    assert read({}, '[{"error": {"details": [{"retryDelay": "20s"}]}}]').wait == 20
    assert 10 < read({"retry-after": formatdate(time.time() + 20, usegmt=True)}).wait <= 20
    assert {read({"retry-after": odd}).wait for odd in ("soon", "-1", "nan", "")} == {0}
    long, spent = read({"retry-after": "3600"}), read({}, '{"code": "insufficient_quota"}')
    assert long.gone and "300 s" in str(long) and spent.gone and not (long.retry or spent.retry)


def test_every_call_keeps_the_wait_and_it_uses_up_no_try():
    arrived = []

    def respond(body):
        arrived.append(time.monotonic())
        return Raw(429, headers={"Retry-After": "0.1"}) if len(arrived) <= 6 else hello(body)

    with hosted(respond) as (_, model):
        with pytest.raises(ServerError):
            model.complete(BODY)
        exchange = Live({"main": model}, 1)({**BODY, "model": "main"})
    assert exchange.response and len(exchange.retries) == 5
    assert all(later - earlier >= 0.1 for earlier, later in pairwise(arrived))


def test_waits_that_add_up_to_the_limit_end_the_call(monkeypatch):
    monkeypatch.setattr("kestrel_bench.core.client.LONGEST_WAIT", 2)
    with hosted(lambda body: Raw(429, headers={"Retry-After": "0.01"})) as (server, model):
        assert Live({"main": model}, 1)({**BODY, "model": "main"}).error
    assert len(server.requests) == 3


def test_the_time_out_is_for_the_whole_call(monkeypatch):
    monkeypatch.setattr("kestrel_bench.models.chat.time_limit", lambda *_: 0.3)
    with (
        hosted(lambda body: Raw(200, hello(body), trickle=0.02)) as (_, model),
        pytest.raises(ServerError, match="no reply within"),
    ):
        model.complete(BODY)


@pytest.mark.parametrize("parallel", [True, False])
def test_a_template_that_takes_one_call_a_reply_gets_one(parallel):
    both = completion(BODY, "Both.", [("f", {}), ("g", {})])["choices"][0]["message"]
    results = [
        {"role": "tool", "tool_call_id": c["id"], "content": "1"} for c in both["tool_calls"]
    ]
    with serve(hello) as server:
        server.pages["/props"]["chat_template_caps"] = {"supports_parallel_tool_calls": parallel}
        with opened(server.url) as model:
            model.complete({**BODY, "messages": [HI, both, *results]})
    sent = server.requests[0]
    assert sent["parallel_tool_calls"] is parallel
    one, two = ([call] for call in both["tool_calls"])
    in_turn = [one, None, two, None]
    calls = [message.get("tool_calls") for message in sent["messages"][1:]]
    assert calls == ([one + two, None, None] if parallel else in_turn)
    assert [message for message in sent["messages"] if message["role"] == "tool"] == results
