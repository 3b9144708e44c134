"""A model's own needs."""

import json

import pytest
from prompts import prompt_of

from kestrel_bench.core.model import ModelChoice
from kestrel_bench.models.catalogue import MODELS, chat_template
from kestrel_bench.models.embedded import render
from kestrel_bench.models.engines import open_model


@pytest.fixture(scope="module")
def smollm3():
    from huggingface_hub import hf_hub_download

    with open(hf_hub_download(MODELS["smollm3-3b"].repo, "chat_template.jinja"), "rb") as file:
        return file.read().decode()


def history(content, *arguments):
    calls = [
        {"id": "a", "type": "function", "function": {"name": "look", "arguments": json.dumps(each)}}
        for each in arguments
    ]
    reply = {"role": "assistant", "content": content, "tool_calls": calls}
    result = {"role": "tool", "tool_call_id": "a", "content": "Seen."}
    return {"messages": [{"role": "user", "content": "Hi"}, reply, result]}


@pytest.mark.more
def test_smollm3_sees_its_earlier_calls_alike_on_both_engines(
    smollm3, tiny_model, tmp_path, monkeypatch
):
    request = history("First:", {"at": "é<"}, {})
    prompt = render(chat_template(smollm3), request)
    assert "look" not in render(smollm3, request)
    assert (
        'First:\n<tool_call>\n{"name": "look", "arguments": {"at": "é<"}}\n</tool_call>\n'
        '<tool_call>\n{"name": "look", "arguments": {}}\n</tool_call><|im_end|>\n'
    ) in prompt
    assert "Today Date: 01 January 2026\n" in prompt
    (tmp_path / "t.jinja").write_text(chat_template(smollm3), encoding="utf-8")
    monkeypatch.setenv("KESTREL_CHAT_TEMPLATE", str(tmp_path / "t.jinja"))
    with open_model(ModelChoice(str(tiny_model), ctx=256), print) as model:
        assert model.prompt(request) == prompt


@pytest.mark.more
def test_smollm3s_prompt_without_calls_is_its_publishers(smollm3):
    assert render(chat_template(smollm3), history("\nSo. ")) == render(smollm3, history("\nSo. "))


@pytest.mark.parametrize(
    ("source", "prompt"),
    [
        ("{{ strftime_now('%Y-%m-%d') }}", "2026-01-01"),
        ('{{ strftime_now( "%d %b" ) | upper }}', "01 JAN"),
        ("{{ date_string }}", "01 Jan 2026"),
        ("{{ datetime }}", "Jan 01 2026"),
    ],
)
def test_no_template_learns_todays_date(source, prompt):
    assert "strftime_now" not in chat_template(source)
    assert prompt_of(chat_template(source), history("")) == prompt
