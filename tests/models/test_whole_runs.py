"""Whole runs on servers with habits of their own."""

import itertools

import pytest
from fake_server import Raw, completion, count_tokens, serve

import bench
from kestrel_bench import main


def run(server, results, *flags):
    where = ["--base-url", server.url, "--results", str(results), "--only", "q01,q02,q03"]
    return main(bench.EXPERIMENT, [*where, *flags])


def report(results):
    (page,) = results.glob("*/README.md")
    return page.read_text("utf-8").replace("\\", "")


def answer(body):
    return completion(body, "ANSWER: 1")


@pytest.mark.parametrize("kind", ["unknown", "ollama", "lm-studio"])
@pytest.mark.parametrize(("keeps", "code"), [(4096, 2), (8192, 0)])
def test_the_preflight_tries_the_size_that_loaded_documents_reach(
    tmp_path, capsys, kind, keeps, code
):
    def respond(body):
        return {**answer(body), "usage": {"prompt_tokens": min(count_tokens(body), keeps)}}

    with serve(respond, kind=kind, context=keeps) as server:
        assert run(server, tmp_path, "--pattern", "skills") == code
    assert ("4,096" in capsys.readouterr().err) == bool(code)
    long = [request for request in server.requests if count_tokens(request) > 2000]
    assert len(long) == (kind == "unknown")


@pytest.mark.parametrize(
    ("kind", "tokens", "noted"),
    [("unknown", 3000, False), ("unknown", 30000, True), ("vllm", 30000, False)],
)
def test_the_report_says_when_prompts_outgrew_the_size_that_was_tested(
    tmp_path, kind, tokens, noted
):
    def respond(body):
        read = tokens if body["max_tokens"] == 2048 else count_tokens(body)
        return {**answer(body), "usage": {"prompt_tokens": read, "completion_tokens": 3}}

    with serve(respond, kind=kind, context=65536) as server:
        assert run(server, tmp_path, "--pattern", "single") == 0
    assert (f"prompts reached {tokens:,}" in report(tmp_path)) == noted


@pytest.mark.parametrize("providers", [["Groq"], ["Groq", "Novita"]])
def test_replies_from_several_providers_are_counted_in_the_report(tmp_path, providers):
    turns = itertools.cycle(providers)
    with serve(lambda body: {**answer(body), "provider": next(turns)}, kind="unknown") as server:
        assert run(server, tmp_path, "--pattern", "single", "--no-preflight") == 0
    assert ("providers" in report(tmp_path)) == (len(providers) > 1)
    assert ("Groq (2 calls) and Novita (1 call)" in report(tmp_path)) == (len(providers) > 1)


def test_an_extra_body_adds_replaces_and_removes_fields_and_starts_another_run(tmp_path):
    extra = '{"top_k": 20, "reasoning_effort": "minimal", "thinking": null}'
    flags = ("--pattern", "single", "--no-preflight")
    with serve(answer, kind="unknown") as server:
        for more in ((), ("--extra-body", "{}"), ("--extra-body", extra), ("--extra-body", extra)):
            assert run(server, tmp_path, *flags, *more) == 0
    plain, *others, changed = (each for each in server.requests if each["max_tokens"] == 2048)
    assert len(others) == 4 and len(list(tmp_path.glob("*/run.json"))) == 2
    assert (changed["top_k"], changed["reasoning_effort"]) == (20, "minimal")
    assert "thinking" in plain and "thinking" not in changed


def test_a_field_of_the_extra_body_is_never_dropped(tmp_path, capsys):
    with serve(lambda body: Raw(400, {"error": "top_p is unsupported"})) as server:
        assert run(server, tmp_path, "--extra-body", '{"top_p": 0.5}') == 2
    assert "top_p is unsupported" in capsys.readouterr().err and len(server.requests) == 1


@pytest.mark.parametrize(
    "extra", ["", "{a: 1}", "[]", "null", '{"a": NaN}', '{"max_tokens": 9}', '{"stream": true}']
)
def test_a_bad_extra_body_is_refused_before_any_request(tmp_path, capsys, extra):
    with serve(answer) as server:
        assert run(server, tmp_path, "--extra-body", extra) == 2
    assert "--extra-body" in capsys.readouterr().err and not server.paths
