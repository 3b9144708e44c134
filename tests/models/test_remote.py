import copy
import json
import random
import socket
import threading
from contextlib import contextmanager

import pytest
from fake_server import RESET, Raw, completion, serve

from kestrel_bench.core.errors import CallFailed, ModelFault, ServerError, UsageError
from kestrel_bench.core.model import ModelChoice
from kestrel_bench.models import chat
from kestrel_bench.models.engines import open_model

BODY = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 8, "seed": 42}
KINDS = ["llama-server", "ollama", "vllm", "lm-studio", "unknown"]


def hello(body):
    return completion(body, "Hello")


def opened(url, say=print, **choice):
    return open_model(ModelChoice(base_url=url, **choice), say)


@contextmanager
def answering(reply, kind="llama-server"):
    with serve(lambda body: reply, kind=kind) as server, opened(server.url) as model:
        yield model


def error(status, message, **more):
    return Raw(status, {"error": {"message": message, **more}})


@pytest.mark.parametrize(
    ("kind", "context", "slots"),
    list(zip(KINDS, [4096, 4096, 4096, 4096, None], [3, 1, 16, 1, 1], strict=True)),
)
def test_each_server_is_recognised(kind, context, slots):
    with serve(hello, kind=kind, context=4096, slots=3) as server, opened(server.url) as model:
        assert (model.server, model.context, model.slots) == (kind, context, slots)
        assert model.identity["context"] == context
        assert not server.requests


def test_a_request_gains_the_fields_that_servers_need_and_is_not_changed():
    body = {**BODY, "tools": [{"type": "function", "function": {"name": "f"}}]}
    before = copy.deepcopy(body)
    with serve(hello) as server, opened(server.url) as model:
        assert model.complete(body)["choices"][0]["message"]["content"] == "Hello"
        model.complete(BODY)
    assert body == before
    assert server.requests[0] == {
        **body,
        "model": "scripted",
        "presence_penalty": 0,
        "frequency_penalty": 0,
        "repeat_penalty": 1.0,
        "parallel_tool_calls": True,
        "chat_template_kwargs": {"enable_thinking": False},
        "reasoning_effort": "none",
    }
    assert "parallel_tool_calls" not in server.requests[1]


def test_the_embedded_engine_refuses_an_extra_body_that_it_would_ignore():
    choice = ModelChoice("no-such.gguf", engine="embedded", extra_body={"top_k": 20})
    with pytest.raises(UsageError, match="--extra-body"), open_model(choice, print):
        pass


def test_exact_and_thinking_reach_the_server():
    with serve(hello, slots=4) as server, opened(server.url, exact=True, thinking=True) as model:
        model.complete(BODY)
    assert model.slots == 1
    assert server.requests[0]["cache_prompt"] is False
    assert server.requests[0]["chat_template_kwargs"] == {"enable_thinking": True}
    assert "reasoning_effort" not in server.requests[0]


@pytest.mark.parametrize("form", ["http://{}", "http://{}/v1/", "{}", "{}/v1/chat/completions"])
def test_a_loosely_typed_address_is_forgiven(form):
    with serve(hello) as server, opened(form.format(server.url.split("/")[2])) as model:
        model.complete(BODY)
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    "url", ["", "http://", "ftp://127.0.0.1", "http://127.0.0.1:x", "http://[", "a b", "a..b"]
)
def test_a_bad_address_gets_one_line(url):
    with pytest.raises(UsageError, match="not an address"), opened(url):
        pass


def test_a_password_in_the_address_is_refused_and_not_repeated():
    with serve(hello) as server:
        url = server.url.replace("//", "//me:hunter2@")
        with pytest.raises(UsageError, match="KESTREL_API_KEY") as raised, opened(url):
            pass
    assert "hunter2" not in str(raised.value)
    assert not server.headers


def test_no_server_gets_one_line(monkeypatch):
    monkeypatch.setattr("kestrel_bench.models.connection._CONNECT_SECONDS", 0.5)
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        url = f"127.0.0.1:{ours.getsockname()[1]}"
        with pytest.raises(UsageError, match=r"cannot connect.*--base-url"), opened(url):
            pass


def test_auto_lists_several_models_but_passes_over_embedders():
    with serve(hello, kind="ollama") as server:
        served = server.pages["/v1/models"]["data"]
        served.append({"id": "nomic-embed-text:latest"})
        with opened(server.url) as model:
            assert model.name == "scripted"
        served.append({"id": "qwen3:latest"})
        with pytest.raises(UsageError, match="'scripted', 'qwen3:latest'"), opened(server.url):
            pass
        with opened(server.url, model="qwen3") as model:
            model.complete(BODY)
    assert server.requests[0]["model"] == "qwen3"


@pytest.mark.parametrize("kind", ["ollama", "vllm", "lm-studio"])
def test_a_model_that_the_server_lacks_is_refused(kind):
    with (
        serve(hello, kind=kind) as server,
        pytest.raises(UsageError, match="no model 'other'"),
        opened(server.url, model="other"),
    ):
        pass


def test_a_run_on_llama_server_bears_the_name_of_the_model_that_answers():
    said = []
    with serve(hello) as server, opened(server.url, said.append, model="qwen3.5-27b") as model:
        model.complete(BODY)
    assert (model.name, server.requests[0]["model"]) == ("scripted", "qwen3.5-27b")
    assert "has only scripted" in said[0]


@pytest.mark.parametrize("path", ["/home/me/Big.gguf", "C:\\Users\\me\\Big.gguf", "me/Big.gguf"])
def test_no_path_or_port_is_recorded(path):
    records = []
    for _ in range(2):
        with serve(hello) as server:
            server.pages["/v1/models"]["data"][0]["id"] = path
            server.pages["/props"]["model_path"] = path
            with opened(server.url) as model:
                records.append([model.name, model.identity, model.details, model.complete(BODY)])
    assert records[0] == records[1]
    assert model.name == model.identity["file"] == records[0][3]["model"] == "Big"


@pytest.mark.parametrize(
    ("version", "parameters", "penalty"),
    [
        ("0.24.0", "", 1.1),
        ("0.32.9", "", 1.1),
        ("0.32.10-rc1", "", 1),
        ("1.0.0", "", 1),
        ("0.33.0", "repeat_penalty   1.05", 1.05),
    ],
)
def test_ollamas_default_repeat_penalty_goes_by_its_version(version, parameters, penalty):
    said = []
    with serve(hello, kind="ollama") as server:
        server.pages["/api/version"] = {"version": version}
        server.pages["/api/show"] = {"parameters": parameters}
        with opened(server.url, said.append) as model:
            assert model.details["repeat_penalty"] == penalty
    assert any("repeat_penalty" in line for line in said) == (penalty != 1)


def test_lm_studio_is_made_to_load_the_model_so_that_its_context_is_known():
    def load(body):
        row["loaded_context_length"] = 4096
        return hello(body)

    with serve(load, kind="lm-studio", context=None) as server:
        row = server.pages["/api/v0/models"]["data"][0]
        with opened(server.url) as model:
            assert model.context == 4096


@pytest.mark.parametrize("key", ["", "ours"])
def test_only_our_key_is_sent_and_loopback_takes_no_proxy(monkeypatch, key):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "theirs")
    custom = "X-Team: theirs\nauthorization: Bearer theirs\nUser-Agent: theirs\nX-Name: théirs"
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", custom)
    monkeypatch.setenv("KESTREL_API_KEY", key)
    with serve(hello) as server, serve(hello) as proxy:
        for name in ("http_proxy", "HTTP_PROXY", "ALL_PROXY"):
            monkeypatch.setenv(name, proxy.url.removesuffix("/v1"))
        monkeypatch.setenv("OPENAI_BASE_URL", proxy.url)
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        with opened(server.url) as model:
            model.complete(BODY)
    assert "theirs" not in json.dumps(server.headers)
    assert {sent.get("authorization") for sent in server.headers} == {
        "Bearer ours" if key else None
    }
    assert not proxy.headers


def test_errors_hold_no_key_host_or_control_character(monkeypatch):
    monkeypatch.setenv("KESTREL_API_KEY", "s3cret")
    reply = error(401, "Bad key s3cret\nat 127.0.0.1:8080 \x1b[2J")
    with answering(reply) as model, pytest.raises(ServerError) as raised:
        model.complete(BODY)
    assert str(raised.value).startswith("HTTP 401: Bad key *** at *** ?[2J")


def test_a_redirect_is_not_followed():
    with serve(hello) as other:
        reply = Raw(307, headers={"Location": f"{other.url}/chat/completions"})
        with answering(reply) as model, pytest.raises(ServerError, match="redirect"):
            model.complete(BODY)
    assert not other.headers


@pytest.mark.parametrize(
    ("reply", "retry", "gone"),
    [
        (error(429, "Slow down"), True, False),
        (error(503, "Loading model"), True, False),
        (error(500, "Context size has been exceeded."), True, False),
        (error(500, "Failed to parse tool call arguments as JSON"), True, False),
        (error(200, "Upstream failed"), True, False),
        (error(400, "Bad request"), False, False),
        (error(401, "Invalid key"), False, True),
        (error(404, "No such model"), False, True),
        (Raw(502, "<html>Bad gateway</html>", "text/html"), True, False),
        (Raw(200, "<html>Sign in</html>", "text/html"), True, False),
        (Raw(200, '{"choices": [{"mess'), True, False),
        (Raw(200, b"\xff\xfe"), True, False),
        (Raw(200, []), True, False),
        ({"choices": []}, True, False),
        ({"choices": [None]}, True, False),
        ({"choices": [{"message": "text"}]}, True, False),
        (completion(BODY, "Half", finish="abort"), True, False),
        (RESET, True, False),
    ],
)
def test_a_fault_of_the_server_is_tried_once_and_not_scored(reply, retry, gone):
    with (
        serve(lambda body: reply) as server,
        opened(server.url) as model,
        pytest.raises(ServerError) as raised,
    ):
        model.complete(BODY)
    assert (raised.value.retry, raised.value.gone, len(server.requests)) == (retry, gone, 1)


@pytest.mark.parametrize(
    ("kind", "reply", "ending"),
    [
        ("llama-server", error(400, "Long", type="exceed_context_size_error"), "context_overflow"),
        ("vllm", Raw(400, {"message": "The maximum context length is 9"}), "context_overflow"),
        ("lm-studio", Raw(400, {"error": "a context length of only 9"}), "context_overflow"),
        ("ollama", error(400, "the input length exceeds the context length"), "context_overflow"),
        ("unknown", error(400, "Long", code="context_length_exceeded"), "context_overflow"),
        ("llama-server", error(500, "does not match the expected peg format"), "bad_output"),
        ("llama-server", error(500, "Failed to parse input at pos 22: <tool_call>"), "bad_output"),
        ("ollama", error(500, "error parsing tool call: raw='{'"), "bad_output"),
        ("unknown", error(400, "Filtered", code="content_filter"), "refused"),
        ("unknown", {"choices": [{"finish_reason": "content_filter"}]}, "refused"),
    ],
)
def test_a_fault_of_the_model_names_its_ending(kind, reply, ending):
    with answering(reply, kind) as model, pytest.raises(ModelFault) as raised:
        model.complete(BODY)
    assert raised.value.ending == ending


USAGE = {"prompt_tokens": 200, "completion_tokens": 20}


@pytest.mark.parametrize(
    ("status", "body"),
    [
        (200, {"choices": [{"finish_reason": "content_filter"}]}),
        (200, {"choices": [{"finish_reason": "malformed_function_call"}]}),
        (200, {"choices": [{"finish_reason": "error", "message": {"content": "Half"}}]}),
        (200, {"choices": []}),
        (200, {"error": {"message": "Upstream failed"}}),
        (400, {"error": {"message": "Filtered", "code": "content_filter"}}),
        (400, {"error": {"message": "No call", "code": "tool_use_failed"}}),
        (500, {"error": {"message": "Failed to parse input at pos 3"}}),
        (504, {"error": "The gateway timed out"}),
    ],
)
def test_a_failure_after_the_model_ran_carries_its_usage_or_may_be_billed(status, body):
    for usage in (USAGE, None):
        reply = Raw(status, {**body, "usage": usage})
        with answering(reply) as model, pytest.raises(CallFailed) as raised:
            model.complete(BODY)
        assert (raised.value.usage, raised.value.may_be_billed) == (usage, not usage)


@pytest.mark.parametrize(
    ("reply", "usage", "may_be_billed"),
    [
        (RESET, None, True),
        (Raw(200, '{"choices": [{"mess'), None, True),
        (error(429, "Slow down", usage=USAGE), USAGE, False),
        (error(429, "Slow down"), None, False),
        (error(503, "Loading model"), None, False),
        (error(401, "Invalid key"), None, False),
        (error(400, "Long", code="context_length_exceeded"), None, False),
    ],
)
def test_a_lost_reply_may_be_billed_and_a_rejected_request_is_free(reply, usage, may_be_billed):
    with answering(reply) as model, pytest.raises(CallFailed) as raised:
        model.complete(BODY)
    assert (raised.value.usage, raised.value.may_be_billed) == (usage, may_be_billed)


def test_the_clients_debug_log_holds_no_key(monkeypatch, caplog):
    monkeypatch.setenv("KESTREL_API_KEY", "s3cret")
    caplog.set_level("DEBUG", "openai")
    with answering(error(401, "Bad key s3cret")) as model, pytest.raises(ServerError):
        model.complete(BODY)
    assert caplog.text and "s3cret" not in caplog.text


def test_lm_studios_empty_reply_is_an_overflow_only_for_a_long_prompt():
    long = {**BODY, "messages": [{"role": "user", "content": "word " * 20000}]}
    with answering(completion(BODY, usage={"prompt_tokens": 0}), "lm-studio") as model:
        with pytest.raises(ModelFault, match="context_overflow"):
            model.complete(long)
        with pytest.raises(ServerError):
            model.complete(BODY)


def test_on_vllm_a_prompt_that_fits_is_answered_though_the_reply_limit_does_not():
    def respond(body):
        return (
            error(400, "The maximum context length is 9") if "max_tokens" in body else hello(body)
        )

    with serve(respond, kind="vllm") as server, opened(server.url) as model:
        assert model.complete(BODY)["choices"][0]["message"]["content"] == "Hello"


def test_a_server_that_rejects_reasoning_effort_is_asked_without_it_from_then_on():
    def respond(body):
        return (
            error(400, "reasoning_effort: use low") if "reasoning_effort" in body else hello(body)
        )

    with serve(respond, kind="vllm") as server, opened(server.url) as model:
        model.complete(BODY)
        model.complete(BODY)
    assert ["reasoning_effort" in body for body in server.requests] == [True, False, False]


def test_a_server_that_has_stopped_is_gone():
    with serve(hello) as server:
        opening = opened(server.url)
        model = opening.__enter__()
    with socket.socket() as ours, pytest.raises(ServerError) as raised:
        ours.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        ours.bind(("127.0.0.1", int(server.url.split(":")[2].removesuffix("/v1"))))
        model.complete(BODY)
    opening.__exit__(None, None, None)
    assert raised.value.gone and not raised.value.may_be_billed


def test_the_time_limit_grows_with_the_call_and_ends_a_silent_one(monkeypatch):
    assert chat.time_limit(0, 8) < chat.time_limit(0, 4096) < chat.time_limit(40000, 4096)
    monkeypatch.setattr(chat, "time_limit", lambda *_: 0.05)
    release = threading.Event()
    with serve(lambda body: release.wait() and RESET) as server, opened(server.url) as model:
        with pytest.raises(ServerError, match="no reply within") as raised:
            model.complete(BODY)
        release.set()
    assert (raised.value.retry, raised.value.gone) == (True, False)
    assert raised.value.may_be_billed


@pytest.mark.parametrize("kind", ["llama-server", "lm-studio"])
def test_any_json_gives_a_message_or_a_named_fault(kind):
    rng = random.Random(0)

    def anything(depth):
        keys = ["choices", "message", "error", "usage", "model", "finish_reason", "content"]
        if depth and rng.random() < 0.6:
            return {key: anything(depth - 1) for key in rng.sample(keys, 3)}
        return [anything(depth - 1)] if depth else rng.choice([None, 0, "x", [], {}, True])

    def respond(body):
        return Raw(rng.choice([200, 200, 400, 500]), json.dumps(anything(4)))

    with serve(respond, kind=kind) as server, opened(server.url) as model:
        for _ in range(200):
            try:
                assert isinstance(model.complete(BODY)["choices"][0]["message"], dict)
            except (ServerError, ModelFault) as fault:
                assert "\n" not in str(fault)
