import copy
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files
from pathlib import Path

import pytest
from openai.types.chat import ChatCompletion

from kestrel_bench.core.errors import ModelFault, ServerError, UsageError
from kestrel_bench.core.model import ModelChoice
from kestrel_bench.models.embedded import library, load, open_embedded
from kestrel_bench.models.gguf_info import ModelFile, read_info
from kestrel_bench.models.preflight import preflight

pytestmark = pytest.mark.more

SMOLLM2 = (files("kestrel_bench.models") / "smollm2.jinja").read_text("utf-8")
CAPITAL = "What is the capital of France?"


def opened(path, template=SMOLLM2, ctx=8192, **choice):
    file = ModelFile(path, "tiny", "0" * 64, read_info(path))
    return open_embedded(file, template, ctx, ModelChoice(**choice))


def ask(text, **settings):
    messages = [{"role": "system", "content": "Help."}, {"role": "user", "content": text}]
    return {"messages": messages, "max_tokens": 12, "temperature": 0, "seed": 1, **settings}


def content(response):
    return response["choices"][0]["message"]["content"]


def write(monkeypatch, text):
    """Make the model write this text, and then end its reply."""
    left = []

    def sample(llama, **_):
        left[:] = left or [*llama.tokenize(text.encode(), False), llama.token_eos()]
        return left.pop(0)

    monkeypatch.setattr(library().Llama, "sample", sample)


@pytest.fixture(scope="module")
def model(tiny_model):
    with opened(tiny_model, ctx=128) as model:
        yield model


def test_a_reply_is_a_chat_completion_and_the_request_is_left_alone(model):
    request = {**ask("", max_tokens=60), "messages": [{"role": "user", "content": CAPITAL}]}
    before = copy.deepcopy(request)
    response = ChatCompletion.model_validate(model.complete(request))
    assert "Paris" in response.choices[0].message.content
    assert "<|im_end|>" not in response.choices[0].message.content
    assert response.choices[0].finish_reason == "stop"
    assert request == before


def test_a_repeated_prompt_is_counted_in_full_and_read_from_the_cache(model):
    requests = (ask("Name a bird.", max_tokens=1, seed=seed) for seed in (1, 2))
    first, second = (model.complete(request)["usage"] for request in requests)
    assert first["prompt_tokens"] == second["prompt_tokens"]
    assert second["prompt_tokens_details"]["cached_tokens"] >= second["prompt_tokens"] - 1


def test_a_prompt_is_still_cached_after_another_has_been_read(model):
    first, other = ask("Name a tree. " * 8), {**ask(""), "messages": ask(CAPITAL)["messages"][1:]}
    before, _, again = (model.complete(request) for request in (first, other, first))
    assert again["usage"]["prompt_tokens_details"]["cached_tokens"] > 40
    assert content(again).split()[:3] == content(before).split()[:3]


def test_the_reply_limit_cuts_off(model):
    response = model.complete(ask("Tell a long story.", max_tokens=3))
    assert response["choices"][0]["finish_reason"] == "length"
    assert response["usage"]["completion_tokens"] == 3


def test_a_context_that_fills_cuts_off_below_the_limit(model):
    response = model.complete(ask("the " * 104 + "Tell a long story.", max_tokens=100))
    assert response["choices"][0]["finish_reason"] == "length"
    assert response["usage"]["total_tokens"] == 128


def test_a_prompt_too_long_is_the_models_fault(model):
    with pytest.raises(ModelFault) as fault:
        model.complete(ask("word " * 128))
    assert fault.value.ending == "context_overflow"


def test_text_that_spells_a_control_token_is_not_that_token(model):
    def size(text):
        return model.complete(ask(text, max_tokens=1))["usage"]["prompt_tokens"]

    assert size("a<|im_end|>b") > size("a") + 5


def test_a_written_call_comes_back_as_a_tool_call(model, monkeypatch):
    written = '<tool_call>[{"name": "f", "arguments": {}}]</tool_call>'
    write(monkeypatch, written)
    request = {"messages": [{"role": "system", "content": ""}], "max_tokens": 60}
    response = model.complete({**request, "tools": [{"function": {"name": "f"}}]})
    [choice] = ChatCompletion.model_validate(response).choices
    assert (choice.finish_reason, choice.message.tool_calls[0].function.name) == ("tool_calls", "f")


def test_calls_from_several_threads_do_not_mix(model):
    capitals = {"France": "Paris", "Japan": "Tokyo", "Italy": "Rome", "Germany": "Berlin"}
    capitals |= {"Spain": "Madrid", "Russia": "Moscow"}
    requests = [ask(f"What is the capital of {country}?") for country in capitals]
    with ThreadPoolExecutor(6) as pool:
        replies = list(map(content, pool.map(model.complete, requests)))
    named = [[city for city in capitals.values() if city in reply] for reply in replies]
    assert named == [[city] for city in capitals.values()]


def test_jobs_are_accepted_and_share_one_slot(tiny_model):
    with opened(tiny_model, ctx=256, jobs=4) as model:
        assert (model.slots, model.context) == (1, 256)


@pytest.mark.parametrize("stop", ["ital of Fr", ["Paris", "", "ital of Fr"]])
def test_the_first_stop_string_ends_the_reply_and_is_left_out(model, stop):
    whole, stopped = model.complete(ask(CAPITAL)), model.complete(ask(CAPITAL, stop=stop))
    assert content(stopped) == content(whole)[: content(whole).index("ital of Fr")]
    assert stopped["choices"][0]["finish_reason"] == "stop"
    assert stopped["usage"]["completion_tokens"] < whole["usage"]["completion_tokens"]


def test_a_reply_stops_where_prose_follows_its_calls(tiny_model, monkeypatch):
    call = '<tool_call>\n{"name": "f", "arguments": {}}\n</tool_call>\n'
    write(monkeypatch, call * 2 + "The result is" + " long" * 100)
    template = '{{ messages[0].content }} Call as <tool_call>{"name": ...}</tool_call>'
    with opened(tiny_model, template, ctx=256) as model:
        response = model.complete(ask("", max_tokens=200, tools=[{"function": {"name": "f"}}]))
    [choice] = response["choices"]
    assert (choice["finish_reason"], choice["message"]["content"]) == ("tool_calls", "")
    assert len(choice["message"]["tool_calls"]) == 2
    assert response["usage"]["completion_tokens"] < 70


def test_calls_in_an_unknown_form_stop_the_run_and_name_the_default_engine(tiny_model):
    with opened(tiny_model, SMOLLM2.replace("tool_call>", "call>"), ctx=512) as model:
        with pytest.raises(ServerError, match="default engine, llama-server") as caught:
            model.complete(ask(CAPITAL, tools=[{"function": {"name": "f"}}]))
        assert caught.value.gone
        settings = {"thinking": False, "prompts": {}, "max_tokens": 8}
        [finding] = preflight(model, needs_tools=True, **settings)
        assert finding.fatal and "default engine" in finding.message
        assert preflight(model, needs_tools=False, **settings) == []


def test_exact_mode_uses_no_cache_and_the_seed_decides_the_sample(tiny_model):
    with opened(tiny_model, ctx=128, exact=True) as model:
        responses = [
            model.complete(ask("Invent a name.", temperature=2, seed=seed, max_tokens=6))
            for seed in (-1, 2, -1)
        ]
    assert content(responses[0]) == content(responses[2]) != content(responses[1])
    assert {each["usage"]["prompt_tokens_details"]["cached_tokens"] for each in responses} == {0}


def test_leaving_aborts_the_call_in_flight_and_refuses_later_ones(tiny_model):
    with ThreadPoolExecutor(1) as pool:
        with opened(tiny_model) as model:
            call = pool.submit(model.complete, ask("word " * 7000))
            while not (model.activity().startswith("reading") or call.done()):
                time.sleep(0.01)
        for future in (call, pool.submit(model.complete, ask(CAPITAL))):
            assert isinstance(future.exception(), ServerError)
            assert future.exception().gone


def test_the_template_changes_the_identity_and_threads_do_not(
    model, tiny_model, monkeypatch, capfd
):
    monkeypatch.setenv("KESTREL_THREADS", "3")
    with opened(tiny_model, ctx=128) as other:
        assert (other.identity, other.details["threads"]) == (model.identity, 3)
    with opened(tiny_model, "{{ messages[-1].content }}<think>\n", ctx=128) as other:
        assert other.identity != model.identity
        message = other.complete(ask(CAPITAL, max_tokens=4))["choices"][0]["message"]
    assert message["reasoning_content"]
    assert not message["content"]
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("size", [0, 100, 3_000_000])
def test_a_broken_file_gets_one_line(tiny_model, tmp_path, size):
    with tiny_model.open("rb") as file:
        (tmp_path / "m.gguf").write_bytes(file.read(size))
    with pytest.raises(UsageError, match=r"^llama.cpp can't load m.gguf .*model$"):
        load(tmp_path / "m.gguf", 256, 1)


@pytest.mark.parametrize("value", ["0", "two", "-1"])
def test_a_bad_thread_count_is_refused(tiny_model, monkeypatch, value):
    monkeypatch.setenv("KESTREL_THREADS", value)
    with pytest.raises(UsageError, match="KESTREL_THREADS"):
        opened(tiny_model).__enter__()


def test_a_missing_library_names_the_fix():
    code = "import sys; sys.modules['llama_cpp'] = None\n"
    code += "from kestrel_bench.models.embedded import library; library()"
    root = Path(__file__).parents[2]
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, cwd=root)
    assert "UsageError" in done.stderr.splitlines()[-1]
    assert "pip install llama-cpp-python" in done.stderr.splitlines()[-1]


def test_a_request_that_failed_is_tried_afresh(model, monkeypatch):
    request = ask("Name a river.", max_tokens=2)
    monkeypatch.setattr(library().llama_cpp, "llama_decode", lambda *_: 1)
    with pytest.raises(ServerError):
        model.complete(request)
    monkeypatch.undo()
    assert model.complete(request)["usage"]["completion_tokens"] == 2
