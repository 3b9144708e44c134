import json
from dataclasses import replace
from unittest.mock import Mock

import pytest
from fake_server import Raw, completion, count_tokens, serve

from kestrel_bench.core.errors import Paused, ServerError
from kestrel_bench.core.model import ModelChoice
from kestrel_bench.models import preflight
from kestrel_bench.models.engines import open_model

PROMPTS = {"single": 3000, "skills": 300}
CALL = '{"name": "get_weather", "arguments": {"city": "Oslo"}}'


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(preflight, "_PAUSES", (0, 0))


def good(body):
    if body.get("tools"):
        return completion(body, calls=[("get_weather", {"city": "Oslo"})])
    return completion(body, "I can't.")


def check(respond, kind="llama-server", context=16384, prompt=None, **options):
    settings = {"thinking": False, "needs_tools": True, "prompts": PROMPTS, "max_tokens": 2048}
    with (
        serve(respond, kind=kind, context=context) as server,
        open_model(ModelChoice(base_url=server.url), print) as model,
    ):
        model = replace(model, prompt=prompt or model.prompt)
        return preflight.preflight(model, **{**settings, **options})


def only(findings, fatal, *words):
    (finding,) = findings
    return finding.fatal == fatal and all(word in finding.message for word in words)


@pytest.mark.parametrize("kind", ["llama-server", "ollama", "vllm", "lm-studio", "unknown"])
def test_a_sound_server_passes_and_reads_little_if_it_states_its_context(kind):
    sizes = []
    assert check(lambda body: sizes.append(count_tokens(body)) or good(body), kind) == []
    assert (sum(sizes) < 500) == (kind != "unknown")


@pytest.mark.parametrize(
    ("kind", "fix"),
    [("llama-server", "--jinja"), ("vllm", "--tool-call-parser"), ("ollama", "ollama show")],
)
def test_ignored_tools_are_fatal_with_that_servers_fix(kind, fix):
    def respond(body):
        return good({**body, "tools": None})

    assert only(check(respond, kind), True, "leaves the tools out", fix)
    assert check(respond, kind, needs_tools=False) == []


def test_refused_tools_are_fatal():
    def respond(body):
        return Raw(400, {"error": "no parser"}) if body.get("tools") else good(body)

    assert only(check(respond, "vllm"), True, "no parser", "--enable-auto-tool-choice")


def without(role):
    return lambda body: {**body, "messages": [m for m in body["messages"] if m["role"] != role]}


def after_a_result(drop):
    return lambda body: drop(body) if body["messages"][-1]["role"] == "tool" else body


def without_calls(body):
    return {**body, "messages": [{**m, "tool_calls": None} for m in body["messages"]]}


def result_twice_and_no_call(body):
    body = without_calls(body)
    return {**body, "messages": body["messages"] + body["messages"][-1:]}


@pytest.mark.parametrize("shown", [False, True], ids=["counted", "shown"])
@pytest.mark.parametrize(
    ("template", "missing"),
    [
        (without("tool"), "the tool's result"),
        (without("system"), "the system prompt"),
        (without_calls, "the earlier tool call"),
        (after_a_result(without("system")), "the system prompt"),
        (after_a_result(without("user")), "the question"),
        (after_a_result(lambda body: {**body, "tools": None}), "the tools"),
        (after_a_result(result_twice_and_no_call), "the earlier tool call"),
        (
            lambda b: without_calls(without("tool")(b)),
            "the earlier tool call and the tool's result",
        ),
    ],
)
def test_a_dropped_part_is_fatal_and_named(template, missing, shown):
    prompt = (lambda body: json.dumps(template(body))) if shown else None
    findings = check(lambda body: good(template(body)), prompt=prompt)
    assert only(findings, True, f"leaves {missing} out", "--chat-template-file")


def test_a_part_shown_twice_is_no_fault():
    assert check(lambda body: good({**body, "messages": body["messages"] * 2})) == []


def test_a_run_without_tools_still_needs_its_system_prompt():
    findings = check(lambda body: good(without("system")(body)), needs_tools=False)
    assert only(findings, True, "leaves the system prompt out")


@pytest.mark.parametrize("prompt", [Mock(side_effect=ServerError("HTTP 500")), lambda body: ""])
def test_a_server_that_shows_no_prompt_is_called_and_its_templates_refusal_is_quoted(prompt):
    def respond(body):
        refuses = body["messages"][-1]["role"] == "tool"
        return Raw(500, {"error": "roles must alternate"}) if refuses else good(body)

    assert only(check(respond, prompt=prompt), True, "roles must alternate", "--chat-template-file")
    assert check(good, prompt=prompt) == []


def test_a_server_that_shows_its_prompt_gets_two_calls_of_60_tokens_at_most():
    limits = []
    assert check(lambda b: limits.append(b["max_tokens"]) or good(b), prompt=json.dumps) == []
    assert (len(limits), sum(limits)) == (2, 60)


def test_a_count_that_never_moves_is_fatal():
    assert only(check(lambda b: {**good(b), "usage": {"prompt_tokens": 9}}), True, "doesn't count")


def test_a_reply_that_our_own_limit_cut_is_not_the_models_fault():
    findings = check(lambda body: completion(body, "Let me", finish="length"))
    assert only(findings, False, "untested")


@pytest.mark.parametrize("thinking", [False, True])
@pytest.mark.parametrize("only_with_tools", [False, True])
@pytest.mark.parametrize(
    "text",
    [
        "<|channel|>analysis<|message|>Hm<|end|><|start|>assistant<|channel|>final<|message|>Hi",
        "<|channel|>final<|message|>Hi",
        "analysisHm.assistantfinalHi",
        "<|channel>thought\nHm<channel|>Hi",
        "[THINK]Hm[/THINK]Hi",
        "<seed:think>Hm</seed:think>Hi",
        "<|START_THINKING|>Hm<|END_THINKING|>Hi",
        "◁think▷Hm◁/think▷Hi",
    ],
)
def test_markup_left_in_the_text_is_the_servers_fault(text, only_with_tools, thinking):
    def respond(body):
        return good(body) if only_with_tools and "tools" not in body else completion(body, text)

    last = check(respond, "vllm", thinking=thinking)[-1:]
    assert only(last, True, "markup", "--reasoning-parser")


@pytest.mark.parametrize(
    ("text", "fatal"),
    [
        (f"<tool_call>\n{CALL}\n</tool_call>", True),
        (f"<tool_call>[{CALL}]</tool_call>", True),
        (f"[TOOL_CALLS][{CALL}]", True),
        ("<tool_call>\n<function=get_weather>\n</function>\n</tool_call>", True),
        ('<|python_tag|>{"name": "get_weather", "parameters": {"city": "Oslo"}}', True),
        ('[TOOL_CALLS]get_weather[ARGS]{"city": "Oslo"}', True),
        ('<|tool_call>call:get_weather{city:<|"|>Oslo<|"|>}<tool_call|>', True),
        ("<tool_call>get_weather<arg_key>city</arg_key><arg_value>Oslo</arg_value>", True),
        ('<|tool_call_start|>[get_weather(city="Oslo")]<|tool_call_end|>', True),
        ('<｜tool▁call▁begin｜>get_weather<｜tool▁sep｜>{"city": "Oslo"}', True),  # noqa: RUF001
        (CALL, False),
        ("<tool_call>I would call get_weather with the city Oslo.", False),
        ("It is sunny.", False),
        (f"<tool_call>{CALL[:-5]}", False),
        ('<tool_call>[{"name": "tool_name"}]</tool_call>', False),
        ("<tool_call>[]</tool_call>", False),
    ],
)
def test_an_unparsed_call_is_the_servers_fault_and_a_poor_one_the_models(text, fatal):
    assert only(check(lambda body: completion(body, text)), fatal, "tool call")


def test_output_that_the_server_cannot_parse_is_a_weak_model():
    def respond(body):
        bad = Raw(500, {"error": {"message": "Failed to parse input at pos 3"}})
        return bad if body.get("tools") else good(body)

    assert only(check(respond, prompt=json.dumps), False, "low scores")
    assert only(check(respond), False, "not fully tested")


@pytest.mark.parametrize(
    "fields",
    [
        {"reasoning": "Hm"},
        {"reasoning_content": "Hm"},
        {"content": "<think>Hm"},
        {"content": [{"type": "thinking", "thinking": "Hm"}, {"type": "text", "text": "Hi"}]},
    ],
)
def test_thinking_is_fatal_unless_it_was_asked_for(fields):
    def respond(body):
        reply = good(body)
        reply["choices"][0]["message"].update(fields)
        return reply

    assert only(check(respond, "lm-studio"), True, "thinking is on", "--extra-body")
    assert check(respond, thinking=True) == []


def test_thinking_seen_only_in_the_usage_is_noticed():
    usage = {"prompt_tokens": 9, "completion_tokens_details": {"reasoning_tokens": 11}}
    assert only(check(lambda body: completion(body, "Hi", usage=usage)), True, "thinking is on")


@pytest.mark.parametrize(
    "reply",
    [
        completion({"messages": []}, "", finish="length", usage={"prompt_tokens": 9}),
        completion({"messages": []}, None, usage={"prompt_tokens": 9, "completion_tokens": 12}),
        {"choices": [{"finish_reason": "length"}], "usage": {"prompt_tokens": 9}},
        Raw(400, {"error": "max_tokens or model output limit was reached"}),
    ],
)
def test_an_empty_reply_that_used_its_whole_limit_is_hidden_thinking(reply):
    def respond(body):
        return reply if body["max_tokens"] == 12 else good(body)

    assert only(check(respond, "unknown"), True, "thinking is on")
    assert check(respond, "unknown", thinking=True) == []


def test_an_empty_think_block_is_no_thinking():
    def respond(body):
        return completion(body, "<think>\n\n</think>Hello")

    assert check(respond, needs_tools=False) == []
    assert only(check(respond, needs_tools=False, thinking=True), False, "--thinking")


@pytest.mark.parametrize("usage", [None, {"prompt_tokens": 0}, "none"])
def test_no_usage_is_fatal(usage):
    assert only(check(lambda body: {**good(body), "usage": usage}), True, "usage")


@pytest.mark.parametrize(
    ("kind", "context", "fatal", "words"),
    [
        ("llama-server", 4096, False, "run out of room"),
        ("vllm", 2560, False, "--max-model-len 16384"),
        ("llama-server", 2560, False, "single will end in context_overflow"),
        ("llama-server", 2048, True, "2,048 tokens"),
        ("ollama", 4096, True, "OLLAMA_CONTEXT_LENGTH=16384"),
    ],
)
def test_a_small_context_is_fatal_only_if_it_cuts_silently_or_suits_nothing(
    kind, context, fatal, words
):
    assert only(check(good, kind, context), fatal, words)


def test_a_server_that_states_no_context_is_probed():
    def cutting(body):
        return {**good(body), "usage": {"prompt_tokens": min(count_tokens(body), 4096)}}

    def honest(body):
        refusal = Raw(400, {"error": {"code": "context_length_exceeded"}})
        return refusal if count_tokens(body) > 4096 else good(body)

    assert only(check(cutting, "ollama", None), True, "silently cut", "OLLAMA_CONTEXT_LENGTH")
    assert only(check(honest, "unknown"), False, "5,048 tokens, more than the context")
    assert check(cutting, "unknown", prompts={"skills": 300}) == []
    assert only(check(cutting, "unknown", prompts={"skills": 300}, longest=5500), True, "4,096")


def test_a_hiccup_is_tried_again_and_an_outage_is_fatal():
    replies = [Raw(503, "Busy")]
    assert check(lambda body: replies.pop() if replies else good(body)) == []
    assert only(check(lambda body: Raw(503, "Busy")), True, "HTTP 503")


@pytest.mark.parametrize("allowed", range(5))
def test_a_spent_budget_ends_the_preflight_at_any_of_its_calls(allowed):
    with (
        serve(good, kind="unknown") as server,
        open_model(ModelChoice(base_url=server.url), print) as model,
    ):

        def complete(body):
            if len(server.requests) == allowed:
                raise Paused
            return model.complete(body)

        needs = {"thinking": False, "needs_tools": True, "prompts": PROMPTS, "max_tokens": 8}
        with pytest.raises(Paused):
            preflight.preflight(replace(model, complete=complete), **needs)
