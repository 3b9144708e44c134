import json
import random

import pytest
from prompts import prompt_of

from kestrel_bench.models.tool_calls import parse_reply, reads_calls

TYPES = {"text": "string", "count": "integer", "flag": "boolean", "items": "array"}
PARAMETERS = {"type": "object", "properties": {key: {"type": t} for key, t in TYPES.items()}}
TOOLS = [{"type": "function", "function": {"name": "f", "parameters": PARAMETERS}}]
PIECES = ["\n", "    ", "\t", "x", "7", "true", '"', "\\", "é", "{", "]", "a < b", "</tool_call>"]
PIECES += ["<tool_call>", "</function>", "<think>", "</think>", "\r\n"]


def as_xml(calls):
    def parameter(key, value):
        text = json.dumps(value) if isinstance(value, list) else value
        return f"<parameter={key}>\n{text}\n</parameter>\n"

    return "\n".join(
        f"<tool_call>\n<function={name}>\n"
        + "".join(parameter(*item) for item in arguments.items())
        + "</function>\n</tool_call>"
        for name, arguments in calls
    )


def as_objects(calls):
    objects = (json.dumps({"name": name, "arguments": arguments}) for name, arguments in calls)
    return "\n".join(f"<tool_call>\n{text}\n</tool_call>" for text in objects)


def as_list(calls):
    return f"<tool_call>{json.dumps([{'name': n, 'arguments': a} for n, a in calls])}</tool_call>"


def calls_of(message):
    functions = [call["function"] for call in message.get("tool_calls", [])]
    return [(function["name"], json.loads(function["arguments"])) for function in functions]


def random_call(rng):
    text = "".join(rng.choices(PIECES, k=rng.randrange(8)))
    values = {
        "text": text,
        "count": rng.randint(-9, 9),
        "flag": rng.random() < 0.5,
        "items": [text],
    }
    return "f", {key: values[key] for key in rng.sample(list(values), rng.randrange(5))}


@pytest.mark.parametrize("form", [as_xml, as_objects, as_list])
def test_calls_come_back_as_written_in_order_with_distinct_ids(form):
    rng = random.Random(1)
    for _ in range(500):
        calls = [random_call(rng) for _ in range(rng.randint(1, 3))]
        message = parse_reply("Let me look.\n\n" + form(calls), TOOLS)
        assert calls_of(message) == calls
        assert message["content"] == "Let me look."
        assert len({call["id"] for call in message["tool_calls"]}) == len(calls)


@pytest.mark.parametrize("form", [as_xml, as_objects, as_list])
def test_a_call_cut_anywhere_stays_text(form):
    rng = random.Random(2)
    for _ in range(30):
        text = form([random_call(rng)])
        for end in range(len(text)):
            assert parse_reply(text[:end], TOOLS) == {"role": "assistant", "content": text[:end]}


def test_any_jumble_of_tags_gives_calls_or_the_text_itself():
    rng = random.Random(3)
    pieces = [*PIECES, "<function=f>", "<parameter=count>", "</parameter>", '{"name": "f"}', "["]
    pieces.remove("<think>")
    for _ in range(5000):
        text = "".join(rng.choices(pieces, k=rng.randrange(9)))
        message = parse_reply(text, TOOLS)
        assert calls_of(message) or message["content"] == text


@pytest.mark.parametrize(
    "body",
    [
        "{'name': 'f'}",
        '{"name": "f",}',
        '{"arguments": {}}',
        '["f"]',
        '{"name": "f", "arguments": {"text": "a\nb"}}',
        "<function=f>stray</function>",
        pytest.param("[" * 100_000, id="deep"),
    ],
)
def test_one_unreadable_call_keeps_the_whole_reply_as_text(body):
    text = as_objects([("f", {})]) + f"<tool_call>{body}</tool_call>"
    assert parse_reply(text, TOOLS) == {"role": "assistant", "content": text}


@pytest.mark.parametrize(
    ("form", "call"),
    [
        (as_list, ("f", [1])),
        (as_objects, ("f", "text")),
        (as_xml, ("f", {"count": "seven", "extra": "7"})),
        (as_xml, ("unknown", {"count": "7"})),
    ],
)
def test_wrong_names_and_arguments_pass_through(form, call):
    assert calls_of(parse_reply(form([call]), TOOLS)) == [call]


def test_an_empty_list_is_no_call():
    message = parse_reply("<tool_call>[]</tool_call>\nANSWER: 3", TOOLS)
    assert message == {"role": "assistant", "content": "ANSWER: 3"}


def test_without_tools_a_call_is_text():
    text = as_list([("f", {})])
    assert parse_reply(text, []) == {"role": "assistant", "content": text}


@pytest.mark.parametrize(
    ("text", "opened", "reasoning", "content"),
    [
        ("<think>\nhm\n</think>\n\nyes", False, "hm", "yes"),
        ("hm\n</think>\n\nyes", True, "hm", "yes"),
        ("ANSWER: 3", True, "ANSWER: 3", ""),
        ("<think>ANSWER: 3", False, "ANSWER: 3", ""),
        ("<think>\n\n</think>\n\nyes", False, None, "yes"),
        (as_list([("f", {})]) + "</think>no", True, as_list([("f", {})]), "no"),
    ],
)
def test_reasoning_is_never_content_or_a_call(text, opened, reasoning, content):
    message = parse_reply(text, TOOLS, thinking=opened)
    assert (message.get("reasoning_content"), message["content"]) == (reasoning, content)
    assert "tool_calls" not in message


@pytest.mark.parametrize("form", [as_xml, as_objects, as_list])
def test_a_stop_string_can_close_a_whole_call_and_no_other(form):
    calls = [("f", {"count": 1}), ("f", {"count": 2})]
    text = form(calls).removesuffix("</tool_call>")
    assert calls_of(parse_reply(text, TOOLS, stopped=True)) == calls
    assert parse_reply(text, TOOLS)["content"] == text
    assert parse_reply(text[:-3], TOOLS, stopped=True)["content"] == text[:-3]
    assert parse_reply("No call.", TOOLS, stopped=True)["content"] == "No call."


@pytest.mark.parametrize(
    ("told", "call", "readable"),
    [
        ("", "<tool_call>{{ f | tojson }}</tool_call>", True),
        ("Use <tool_call>…</tool_call>", "<tool_call>[{{ f | tojson }}]</tool_call>", True),
        (
            "",
            "<tool_call><function={{ f.name }}><parameter=city>{{ f.arguments.city }}"
            "</parameter></function></tool_call>",
            True,
        ),
        ("Use <tool_call></tool_call>", "", True),
        ("Use <|tool_call|>", "", False),
        ("", "{{ f | tojson }}", False),
        ("", "[TOOL_CALLS]{{ f.name }}[ARGS]{{ f.arguments | tojson }}", False),
        ("", "<tool_call>{{ f.name }}<arg_value>{{ f.arguments.city }}</tool_call>", False),
        (
            "",
            "<tool_call>{{ {'name': f.name, 'parameters': f.arguments} | tojson }}</tool_call>",
            False,
        ),
    ],
)
def test_the_templates_own_call_shows_whether_calls_can_be_read(told, call, readable):
    source = "{{ tools | tojson }}" + told + "{% for m in messages %}{{ m.content }}"
    source += "{% for f in m.tool_calls | map(attribute='function') %}" + call + "{% endfor %}" * 2
    assert reads_calls(lambda request: prompt_of(source, request)) == readable
