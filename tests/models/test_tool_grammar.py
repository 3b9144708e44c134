"""Calls on llama-server end where prose follows them. test_qwen35.py has a real server."""

import copy
import json
import random
from ctypes import pointer

import pytest
from prompts import prompt_of

from kestrel_bench.core.errors import ServerError, UsageError
from kestrel_bench.core.model import Model, ModelChoice
from kestrel_bench.models.embedded import library
from kestrel_bench.models.refusals import BadAnswer
from kestrel_bench.models.round_trip import OPENING, PLAIN, conversation
from kestrel_bench.models.tool_grammar import grammar, with_our_grammar

JSON = '<tool_call>\n{"name": "get_weather", "arguments": {"city": "CITY"}}\n</tool_call>'
XML = (
    "<tool_call>\n<function=get_weather>\n<parameter=city>\nCITY\n</parameter>\n</function>\n"
    "</tool_call>"
)
REQUEST = conversation(OPENING)


def served(form, text="", thinking=False, extra_body=(), **fields):
    """A server whose template writes calls in this form, and whose model writes this text."""
    call = form.replace("CITY", "{{ call.function.arguments.city }}")
    source = "{{ tools | tojson }}{% for m in messages %}{{ m.content }}"
    source += "{% for call in m.tool_calls %}" + call + "{% endfor %}" * 2
    sent = []

    def complete(body):
        sent.append(body)
        end = min((text.index(stop) for stop in body.get("stop", ()) if stop in text), default=None)
        message = {"role": "assistant", "content": text[:end], "reasoning_content": "Hm."}
        return {"choices": [{"message": message, "finish_reason": "stop"}], "written": text[:end]}

    fields = {"server": "llama-server", "prompt": lambda body: prompt_of(source, body), **fields}
    model = Model("m", identity={}, details={}, context=None, slots=1, complete=complete, **fields)
    return with_our_grammar(
        model, ModelChoice(thinking=thinking, extra_body=dict(extra_body))
    ), sent


def cities(response):
    calls = response["choices"][0]["message"].get("tool_calls", [])
    return [json.loads(call["function"]["arguments"])["city"] for call in calls]


@pytest.mark.parametrize("form", [JSON, XML])
def test_every_call_is_kept_and_the_prose_after_them_is_not_written(form):
    rng, gaps = random.Random(0), ["", " ", "\n", "\n\n"]
    starts = ["The", "ANSWER: 4", "{'a': 1}", "**So**", "7", "<tool_response>", "</think>"]
    for _ in range(60):
        wanted = rng.choices(["Oslo", "Lima", "a < b"], k=rng.randint(1, 4))
        calls = "".join(form.replace("CITY", city) + rng.choice(gaps) for city in wanted)
        model, sent = served(form, f"Let me look.\n{calls}{rng.choice(starts)} rain\n{form}")
        request = copy.deepcopy(REQUEST)
        response = model.complete(request)
        [choice] = response["choices"]
        assert (cities(response), choice["finish_reason"]) == (wanted, "tool_calls")
        assert choice["message"]["content"] == "Let me look."
        assert choice["message"]["reasoning_content"] == "Hm."
        assert "rain" not in response["written"]
        assert (sent[0]["tool_choice"], request) == ("none", REQUEST)
    assert model.identity


@pytest.mark.parametrize(("thinking", "prose"), [(False, "\n雨です。"), (True, "\nIt rains.")])
def test_prose_that_no_stop_string_ends_is_dropped(thinking, prose):
    model, _ = served(JSON, JSON + prose + JSON, thinking)
    response = model.complete(REQUEST)
    assert prose in response["written"]
    assert (cities(response), response["choices"][0]["message"]["content"]) == (["CITY"], "")


@pytest.mark.parametrize("text", ["ANSWER: 4", '<tool_call>\n{"name": "get_weather", "argu'])
def test_a_reply_without_a_whole_call_is_left_as_it_came(text):
    [choice] = served(JSON, text)[0].complete(REQUEST)["choices"]
    assert (choice["message"]["content"], choice["finish_reason"]) == (text, "stop")
    assert "tool_calls" not in choice["message"]


@pytest.mark.parametrize("stop", ["END", ["END"]])
def test_a_requests_own_stop_string_still_holds(stop):
    response = served(JSON, "Yes END no")[0].complete({**REQUEST, "stop": stop})
    assert response["written"] == "Yes "


@pytest.mark.parametrize(
    "body",
    [
        conversation(PLAIN),
        {**REQUEST, "tool_choice": "required"},
        {**REQUEST, "tool_choice": "none"},
        {**REQUEST, "tool_choice": {"type": "function", "function": {"name": "get_weather"}}},
        {**REQUEST, "parallel_tool_calls": False},
        {**REQUEST, "messages": [*REQUEST["messages"], {"role": "assistant", "content": "So"}]},
    ],
)
def test_a_request_that_needs_the_servers_grammar_or_has_no_tools_is_unchanged(body):
    model, sent = served(JSON)
    model.complete(body)
    assert sent == [body]


def failing(error):
    def prompt(body):
        raise error

    return prompt


@pytest.mark.parametrize(
    ("form", "fields"),
    [
        ("[TOOL_CALLS]get_weather[ARGS]CITY", {}),
        ("<tool_call>get_weather<arg_value>CITY</arg_value></tool_call>", {}),
        (JSON.replace("\n{", "[{").replace("}\n", "}]"), {}),  # one list holds all the calls
        (JSON, {"server": "vllm"}),
        (JSON, {"extra_body": {"tool_choice": "auto"}}),
        (JSON, {"prompt": failing(BadAnswer("Not Found", 404))}),
        (JSON, {"prompt": lambda body: "" if "tool_choice" in body else JSON}),
    ],
)
def test_other_forms_and_servers_keep_their_requests_and_identity(form, fields):
    model, sent = served(form, **fields)
    model.complete(REQUEST)
    assert (sent, model.identity) == ([REQUEST], {})


@pytest.mark.parametrize("error", [BadAnswer("Busy", 503), ServerError("timed out", retry=True)])
def test_a_busy_server_is_not_taken_for_another(error):
    with pytest.raises(UsageError, match="try again"):
        served(JSON, prompt=failing(error))


PROPERTIES = {
    "city": {"type": "string"},
    "unit": {"enum": ["°C", 'a "b"']},
    "days": {"type": "array"},
}
TOOLS = [
    {"function": {"name": "get", "parameters": {"properties": PROPERTIES, "required": ["city"]}}},
    {"function": {"name": "ping", "parameters": {"type": "object", "properties": {}}}},
    {"function": {"name": "any"}},
]


def call(form, name, **arguments):
    if form == "json":
        body = json.dumps({"name": name, "arguments": arguments}, ensure_ascii=False)
    else:
        values = "".join(f"<parameter={k}>\n{v}\n</parameter>\n" for k, v in arguments.items())
        body = f"<function={name}>\n{values}</function>"
    return f"<tool_call>\n{body}\n</tool_call>"


@pytest.fixture(scope="module")
def allows(tiny_model):
    """Whether llama.cpp lets a model write this text under this grammar, and then end."""
    lib = library()
    llama = lib.Llama(str(tiny_model), vocab_only=True, verbose=False)
    vocab = lib.llama_model_get_vocab(llama.model)

    def allows(rules, text):
        sampler = lib.llama_sampler_init_grammar(vocab, rules.encode(), b"root")
        assert sampler, rules
        for token in [*llama.tokenize(text.encode(), False), llama.token_eos()]:
            one = lib.llama_token_data(token, 0.0, 0.0)
            lib.llama_sampler_apply(sampler, lib.llama_token_data_array(pointer(one), 1, -1, False))
            if one.logit < 0:
                return False
            lib.llama_sampler_accept(sampler, token)
        return True

    return allows


@pytest.mark.more
@pytest.mark.parametrize("form", ["json", "xml"])
def test_the_grammar_allows_any_prose_around_calls_of_the_tools(allows, form):
    rng = random.Random(0)
    pieces = ["<", "<<", "<tool", "<tool_response>", "</", "\n", " ", '"', "\\", "雨", "a", "{"]

    def text():
        return "".join(rng.choices(pieces, k=rng.randrange(6)))

    for _ in range(100):
        calls = [
            call(form, "get", city=text()),
            call(form, "get", days=[1.5, {"a": None}], unit=rng.choice(["°C", 'a "b"']), city=""),
            call(form, "ping"),
            call(form, "any", what=text()),
        ]
        reply = text() + "".join(each + text() for each in rng.sample(calls, rng.randrange(4)))
        assert allows(grammar(TOOLS, form), reply), reply


@pytest.mark.more
@pytest.mark.parametrize("form", ["json", "xml"])
def test_the_grammar_holds_a_call_to_the_tools_but_not_while_the_model_thinks(allows, form):
    wrong = [
        call(form, "shipping"),
        call(form, "get"),
        call(form, "get", town="Oslo"),
        call(form, "ping", city="Oslo"),
        call(form, "get", city="Oslo")[:-20],
        call(form, "ping") + "\n<" + call(form, "shipping"),
    ]
    if form == "json":
        wrong += [call(form, "get", city="Oslo", unit="K"), call(form, "get", city=4)]
        wrong += [call(form, "get", city="a\nb").replace("\\n", "\n")]
    for text in wrong:
        assert not allows(grammar(TOOLS, form), text), text
        assert allows(grammar(TOOLS, form, thinking=True), f"{text}</think>Yes")
        assert not allows(grammar(TOOLS, form, thinking=True), f"Hm.</think>{text}")
