import pytest
from fake_server import Raw, completion, count_tokens, serve

from kestrel_bench.core.model import ModelChoice
from kestrel_bench.models import preflight
from kestrel_bench.models.engines import open_model

PROMPTS = {"single": "word" * 3000, "skills": "word" * 300}
CALL = '{"name": "get_weather", "arguments": {"city": "Oslo"}}'


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(preflight, "_PAUSES", (0, 0))


def good(body):
    if body.get("tools"):
        return completion(body, calls=[("get_weather", {"city": "Oslo"})])
    return completion(body, "I can't.")


def check(respond, kind="llama-server", context=16384, **options):
    settings = {"thinking": False, "needs_tools": True, "prompts": PROMPTS, "max_tokens": 2048}
    with (
        serve(respond, kind=kind, context=context) as server,
        open_model(ModelChoice(base_url=server.url), print) as model,
    ):
        return preflight.preflight(model, **{**settings, **options})


def only(findings, fatal, *words):
    (finding,) = findings
    return finding.fatal == fatal and all(word in finding.message for word in words)


@pytest.mark.parametrize("kind", ["llama-server", "ollama", "vllm", "lm-studio", "unknown"])
def test_a_sound_server_passes_and_reads_little_if_it_states_its_context(kind):
    sizes = []
    assert check(lambda body: sizes.append(count_tokens(body)) or good(body), kind) == []
    assert (sum(sizes) < 400) == (kind != "unknown")


@pytest.mark.parametrize(
    ("kind", "fix"),
    [("llama-server", "--jinja"), ("vllm", "--tool-call-parser"), ("ollama", "ollama show")],
)
def test_ignored_tools_are_fatal_with_that_servers_fix(kind, fix):
    def respond(body):
        return good({**body, "tools": None})

    assert only(check(respond, kind), True, "ignored", fix)
    assert check(respond, kind, needs_tools=False) == []


def test_refused_tools_are_fatal():
    def respond(body):
        return Raw(400, {"error": "no parser"}) if body.get("tools") else good(body)

    assert only(check(respond, "vllm"), True, "no parser", "--enable-auto-tool-choice")


def test_dropped_tool_results_are_fatal():
    def respond(body):
        return good({**body, "messages": [m for m in body["messages"] if m["role"] != "tool"]})

    assert only(check(respond), True, "Tool results")


@pytest.mark.parametrize(
    ("text", "fatal"),
    [
        (f"<tool_call>\n{CALL}\n</tool_call>", True),
        (f"<tool_call>[{CALL}]</tool_call>", True),
        (f"[TOOL_CALLS][{CALL}]", True),
        ("<tool_call>\n<function=get_weather>\n</function>\n</tool_call>", True),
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

    assert only(check(respond), False, "low scores")


@pytest.mark.parametrize(
    "fields", [{"reasoning": "Hm"}, {"reasoning_content": "Hm"}, {"content": "<think>Hm"}]
)
def test_thinking_is_fatal_unless_it_was_asked_for(fields):
    def respond(body):
        reply = good(body)
        reply["choices"][0]["message"].update(fields)
        return reply

    assert only(check(respond, "lm-studio"), True, "Thinking is on", "LM Studio")
    assert check(respond, thinking=True) == []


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
        ("llama-server", 2048, True, "single, skills"),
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
    assert only(check(honest, "unknown"), False, "single")


def test_a_hiccup_is_tried_again_and_an_outage_is_fatal():
    replies = [Raw(503, "Busy")]
    assert check(lambda body: replies.pop() if replies else good(body)) == []
    assert only(check(lambda body: Raw(503, "Busy")), True, "HTTP 503")
