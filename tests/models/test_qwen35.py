"""The path that most users take, on a tiny model with Qwen3.5's architecture and template."""

import hashlib
import json
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
import tiny_qwen35

from kestrel_bench.core.log import Log, read_run, runs_in
from kestrel_bench.core.model import ModelChoice
from kestrel_bench.models import engines, llama_server
from kestrel_bench.models.engines import open_model
from tools.fast import fetch_source

pytestmark = pytest.mark.more

ON_HUB = "/unsloth/Qwen3.5-4B-GGUF/resolve/main/Qwen3.5-4B-Q4_K_M.gguf"
PARAMETERS = {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}
TOOL = {"name": "load_skill", "description": "Load a policy.", "parameters": PARAMETERS}


@pytest.fixture(scope="module")
def qwen(pytestconfig):
    """The model's file. The first use downloads llama.cpp's source, as `make fast` does."""
    recipe = hashlib.sha256(Path(tiny_qwen35.__file__).read_bytes()).hexdigest()[:8]
    path = pytestconfig.cache.mkdir("qwen35") / f"{recipe}.gguf"
    if not path.exists():
        with TemporaryDirectory(dir=path.parent) as work:
            tiny_qwen35.write(fetch_source(Path(work)), Path(work, path.name))
            Path(work, path.name).replace(path)
    return path


@pytest.fixture
def hub(qwen):
    """A hub that has the tiny model under Qwen3.5-4B's name."""
    data = qwen.read_bytes()

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(200 if self.path == ON_HUB else 404)
            self.send_header("Content-Length", str(len(data) if self.path == ON_HUB else 0))
            self.send_header("ETag", hashlib.sha256(data).hexdigest())
            self.send_header("X-Repo-Commit", "0" * 40)
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            if self.path == ON_HUB:
                server.downloads += 1
                self.wfile.write(data)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.downloads = 0
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def ask(question="How much?"):
    rules = {"role": "system", "content": "Answer from the policies. " * 20}
    return {
        "messages": [rules, {"role": "user", "content": question}],
        "tools": [{"type": "function", "function": TOOL}],
        "max_tokens": 60,
        "temperature": 0,
    }


def outcome(response):
    [choice] = response["choices"]
    calls = [call["function"] for call in choice["message"].get("tool_calls", [])]
    return choice["finish_reason"], [(c["name"], json.loads(c["arguments"])) for c in calls]


ONE_CALL = ("tool_calls", [("load_skill", {"name": "shipping"})])


def test_a_run_goes_from_the_download_to_the_report(hub, tmp_path):
    environment = {key: value for key, value in os.environ.items() if not key.startswith("HF_")}
    environment |= {
        "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
        "HF_HOME": str(tmp_path / "hub"),
        "KESTREL_CACHE": str(tmp_path / "cache"),
        "NO_PROXY": "127.0.0.1",
        "PATH": str(tmp_path),  # no llama-server and no GPU's driver, so the choice is known
    }
    command = [sys.executable, Path(__file__).parents[2] / "bench.py", "--results", tmp_path]
    for only in ("q01", "q01,q02"):
        done = subprocess.run(
            [*command, "--pattern", "skills", "--only", only],
            env=environment,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        assert "Warning" not in done.stderr
    [run] = runs_in(tmp_path)
    assert hub.downloads == 1
    assert read_run(run)["model"]["name"] == "Qwen3.5-4B-Q4_K_M"
    records = list(Log(run))
    assert [(record.ending, len(record.calls)) for record in records] == [("answered", 2)] * 2
    for first, second in (record.calls for record in records):
        assert outcome(first.reply) == ONE_CALL
        assert second.docs == ["shipping"]
        assert second.reply["choices"][0]["message"]["content"] == "ANSWER: 4"
        assert second.usage.cached_tokens >= first.usage.prompt_tokens - 8
    assert "Qwen3.5-4B" in (run / "report.html").read_text(encoding="utf-8")


def test_with_the_servers_grammar_this_model_repeats_its_call_to_the_limit(qwen, monkeypatch):
    monkeypatch.setattr(engines, "with_our_grammar", lambda model, choice: model)
    with open_model(ModelChoice(str(qwen), ctx=1024, engine="wheel"), print) as model:
        finish, calls = outcome(model.complete(ask()))
    assert finish == "length" and len(calls) > 10


@pytest.mark.parametrize("engine", ["wheel", "embedded"])
def test_a_call_ends_where_prose_follows_it(qwen, engine):
    with open_model(ModelChoice(str(qwen), ctx=1024, engine=engine), print) as model:
        for question in ("How much?", "How soon?"):
            response = model.complete(ask(question))
            assert outcome(response) == ONE_CALL
            assert response["usage"]["completion_tokens"] == 5


def test_so_it_does_on_a_users_own_server(qwen, llama_server_url):
    with open_model(ModelChoice(base_url=llama_server_url), print) as model:
        assert outcome(model.complete(ask())) == ONE_CALL
        other = {**ask(), "tools": [{"type": "function", "function": TOOL | {"name": "read"}}]}
        _, [(name, arguments)] = outcome(model.complete(other))
        assert (name, list(arguments)) == ("read", ["name"])  # held to the tools that it has
    assert model.identity["grammar"]


@pytest.fixture
def llama_server_url(qwen, request, tmp_path, monkeypatch):
    """conda-forge's llama-server with the model, to be reached as a stranger's would be."""
    (tmp_path / "llama-server").symlink_to(request.getfixturevalue("llama_server"))
    monkeypatch.setenv("PATH", str(tmp_path))
    urls, real = [], llama_server.open_remote

    def noted(choice, say, key):
        urls.append(choice.base_url)
        monkeypatch.setenv("KESTREL_API_KEY", key)
        return real(choice, say, key)

    monkeypatch.setattr(llama_server, "open_remote", noted)
    with open_model(ModelChoice(str(qwen), ctx=1024), print):
        yield urls[0]


def test_slots_share_a_prompt_though_the_model_cannot_rewind(qwen):
    choice = ModelChoice(str(qwen), ctx=1024, engine="wheel", jobs=4)
    with open_model(choice, print) as model, ThreadPoolExecutor(4) as pool:
        responses = list(pool.map(model.complete, [ask(f"Zone {n}?") for n in range(8)]))
    assert all(outcome(response) == ONE_CALL for response in responses)
    assert sum(response["timings"]["prompt_n"] > 50 for response in responses) == 1
