import json
import random

import pytest
from prompts import prompt_of

from kestrel_bench.core.errors import ServerError, UsageError
from kestrel_bench.models.catalogue import chat_template
from kestrel_bench.models.embedded import SEAM, render
from kestrel_bench.models.gguf_info import read_info
from kestrel_bench.models.tool_calls import parse_reply

TOOLS = [{"type": "function", "function": {"name": "look", "description": "a < b, é"}}]
HELLO = {"messages": [{"role": "user", "content": "Hello"}]}


@pytest.fixture(scope="module")
def own(tiny_model):
    return read_info(tiny_model).template


def conversation(*results):
    calls = [
        {"function": {"name": "look", "arguments": json.dumps({"at": text})}} for text in results
    ]
    messages = [
        {"role": "user", "content": "Hello"},
        {"role": "assistant", "content": None, "tool_calls": calls},
        *({"role": "tool", "content": text} for text in results),
    ]
    return {"messages": messages, "tools": TOOLS}


def test_without_tools_ours_renders_what_smollm2s_own_does(own):
    ours, rng = chat_template(own), random.Random(0)
    assert ours != own
    for _ in range(200):
        roles = rng.choices(["system", "user", "assistant"], k=rng.randint(1, 5))
        texts = ["".join(rng.choices(["\n", " ", "a", "{{"], k=rng.randrange(4))) for _ in roles]
        request = {
            "messages": [{"role": r, "content": t} for r, t in zip(roles, texts, strict=True)]
        }
        assert prompt_of(ours, request) == prompt_of(own, request)


def test_smollm2_sees_its_tools_its_calls_and_each_result_in_order(own):
    prompt = prompt_of(chat_template(own), conversation("first\n", "second"))
    system, _, assistant, results = prompt.split("<|im_end|>", 3)
    assert json.dumps(TOOLS, ensure_ascii=False) in system
    calls = parse_reply(assistant, TOOLS)["tool_calls"]
    assert [json.loads(c["function"]["arguments"])["at"] for c in calls] == ["first\n", "second"]
    assert results.index("first\n") < results.index("second")
    assert results.endswith("<|im_start|>assistant\n")


def test_other_models_keep_their_own_template(own):
    assert chat_template("{{ messages }}") == "{{ messages }}"
    assert chat_template(own + "{{ tools }}") == own + "{{ tools }}"


def test_the_users_template_comes_before_any_other(own, tmp_path, monkeypatch):
    (tmp_path / "t.jinja").write_text("mine", encoding="utf-8")
    monkeypatch.setenv("KESTREL_CHAT_TEMPLATE", str(tmp_path / "t.jinja"))
    assert chat_template(own) == chat_template("") == "mine"
    (tmp_path / "t.jinja").unlink()
    with pytest.raises(UsageError, match="KESTREL_CHAT_TEMPLATE"):
        chat_template(own)


def test_smollm2_is_led_into_prose_only_after_repeating_a_call_and_reads_a_result_once(own):
    source, document = chat_template(own), "policy " * 50
    _, *again = (once := conversation(document))["messages"]
    _, *other = conversation("elsewhere")["messages"]

    def after(*messages):
        return prompt_of(source, {**once, "messages": [*once["messages"], *messages]})

    assert after().endswith("assistant\n") and after(*other).endswith("assistant\n")
    assert after(*again).endswith("assistant\nBased on")
    assert after(*again).count(f"returned:\n{document}") == 1
    assert after(*again, {"role": "assistant", "content": "So."}).endswith("assistant\n")


@pytest.mark.more
def test_a_spelt_control_token_is_seamed_wherever_it_stands(own):
    source, end = chat_template(own), "<|im_end|>"
    seamed = render(source, conversation(end), controls=[end])
    assert seamed.count(end) == render(source, conversation("x")).count(end)
    assert seamed.replace(SEAM, "") == render(source, conversation(end))


@pytest.mark.parametrize(("source", "cause"), [("", "no chat template"), ("{% if %}", "valid")])
@pytest.mark.more
def test_a_missing_or_broken_template_is_refused(source, cause):
    with pytest.raises(UsageError, match=cause):
        render(chat_template(source), HELLO)


@pytest.mark.more
def test_templates_get_what_transformers_gives_them():
    source = "{{ {'b': '<', 'a': 'é'} | tojson }} {{ strftime_now('%Y') }} {{ enable_thinking }}"
    assert render(source, HELLO) == '{"b": "<", "a": "é"} 2026 False'
    assert render(source, HELLO, thinking=True).endswith("True")


@pytest.mark.parametrize(
    "source",
    ["{{ raise_exception('no') }}", "{{ ''.__class__.__mro__ }}", "{{ messages.clear() }}"],
)
@pytest.mark.more
def test_a_template_that_refuses_or_leaves_its_sandbox_is_not_the_models_fault(source):
    with pytest.raises(ServerError, match="chat template"):
        render(source, HELLO)


@pytest.mark.more
def test_the_generation_tag_renders_its_body_and_hides_no_variable():
    source = "a {%- generation -%} {% set x = 'c' %}b{% endgeneration %}{{ x }}"
    assert render(source, {"messages": []}) == "abc"


@pytest.mark.more
def test_a_template_is_given_no_variable_that_the_request_lacks():
    assert render("{{ tool_choice is defined or functions is defined }}", HELLO) == "False"
