"""A real Ollama on loopback, serving SmolLM2-135M with a context of 256 tokens."""

import os
import socket
import subprocess
import time
from contextlib import contextmanager, suppress

import pytest
from conftest import program

from kestrel_bench.core.client import Client, Live
from kestrel_bench.core.errors import ServerError
from kestrel_bench.core.model import ModelChoice
from kestrel_bench.models.remote import open_remote

pytestmark = pytest.mark.more

MODELFILE = '''FROM WEIGHTS
TEMPLATE """{{ if .Tools }}<|im_start|>system
Tools: {{ range .Tools }}{{ .Function.Name }} {{ end }}<|im_end|>
{{ end }}{{ range .Messages }}<|im_start|>{{ .Role }}
{{ .Content }}{{ if .ToolCalls }}<tool_call>{{ range .ToolCalls -}}
{"name": "{{ .Function.Name }}", "arguments": {{ .Function.Arguments }}}
{{- end }}</tool_call>{{ end }}<|im_end|>
{{ end }}<|im_start|>assistant
"""
PARAMETER num_ctx 256
PARAMETER num_thread 1
'''
TOOLS = [{"type": "function", "function": {"name": "lookup", "parameters": {"type": "object"}}}]


@pytest.fixture(scope="module")
def ollama(request, tmp_path_factory):
    binary, home = program("ollama"), tmp_path_factory.mktemp("ollama")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = probe.getsockname()
    host = "{}:{}".format(*address)
    env = {"PATH": os.environ["PATH"], "HOME": str(home), "OLLAMA_NO_CLOUD": "1"}
    env |= {"OLLAMA_HOST": host, "OLLAMA_MODELS": str(home / "models")}
    modelfiles = {
        "stock": MODELFILE.replace("WEIGHTS", str(request.getfixturevalue("tiny_model"))),
        "mended": "FROM stock\nPARAMETER repeat_penalty 1\n",  # as our warning advises
    }
    with subprocess.Popen([binary, "serve"], env=env) as server:
        try:
            for _ in range(600):
                with suppress(OSError), socket.create_connection(address):
                    break
                time.sleep(0.1)
            for name, text in modelfiles.items():
                (home / "Modelfile").write_text(text)
                subprocess.run([binary, "create", name], cwd=home, env=env, check=True, timeout=300)
            yield host
        finally:
            server.terminate()


@contextmanager
def opened(host, name="mended", say=print):
    with open_remote(ModelChoice(name, host), say) as model:
        yield model


def ask(model, messages, limit=1):
    client = Client(Live({"main": model}, 1), {"main": model.context})
    response = client.create(messages=messages, tools=TOOLS, max_tokens=limit, temperature=0)
    return response.choices[0].message


def user(text):
    return {"role": "user", "content": text}


def step(name, result):
    call = {"id": "call00001", "type": "function", "function": {"name": name, "arguments": "{}"}}
    return [
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call["id"], "content": result},
    ]


def test_two_names_for_one_set_of_weights_each_find_the_context_and_their_own_penalty(ollama):
    for name, penalty in (("stock", 1.1), ("mended", 1)):
        said = []
        with opened(ollama, name, said.append) as model:
            assert (model.server, model.context) == ("ollama", 256)
            assert model.details["repeat_penalty"] == penalty
        assert any("PARAMETER repeat_penalty 1" in line for line in said) == (penalty != 1)


@pytest.mark.parametrize(
    "messages",
    [
        [user("Why? " * 20), *step("lookup", " the" * 185)],  # only the question is lost
        [user("Why?"), *step("lookup", " the" * 90), *step("lookup", " the" * 90)],
        [user(" the" * 300)],
    ],
)
def test_a_prompt_that_it_cuts_is_an_error(ollama, messages):
    with opened(ollama) as model, pytest.raises(ServerError, match="cut the prompt silently"):
        ask(model, messages)


def test_a_prompt_that_just_fits_is_answered(ollama):
    with opened(ollama) as model:
        assert ask(model, [user("Why?"), *step("lookup", " the" * 185)]).ending != "error"


@pytest.mark.parametrize(("tool", "ending"), [("lookup", "answered"), ("nope", "bad_output")])
def test_a_call_comes_back_and_one_to_an_unknown_tool_is_not_an_empty_reply(ollama, tool, ending):
    # The model is too small to choose a tool, but it copies.
    messages = [user("Go"), step(tool, "")[0]] * 4 + [user("Go")]
    with opened(ollama) as model:
        reply = ask(model, messages, limit=40)
    assert (reply.ending, reply.content) == (ending, "")
    assert [call.function.name for call in reply.tool_calls] == [tool] * (ending == "answered")
