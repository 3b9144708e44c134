import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from kestrel_bench.core.errors import ModelFault, UsageError
from kestrel_bench.core.model import ModelChoice
from kestrel_bench.models import hardware
from kestrel_bench.models.engines import open_model
from kestrel_bench.models.gguf_info import GgufInfo, ModelFile
from kestrel_bench.models.llama_server import _details, open_llama_server, plan_slots
from kestrel_bench.models.preflight import preflight
from kestrel_bench.models.round_trip import OPENING, conversation

FILE = ModelFile(Path("m.gguf"), "m", "0", GgufInfo(10**9, 32768, "", 1000))


def started_by(pid):
    found = []
    for child in psutil.Process(pid).children(recursive=True):
        with suppress(psutil.NoSuchProcess):  # one that another test left, ending just now
            found += [child] if "--parallel" in child.cmdline() else []
    return found


def script(tmp_path, text):
    path = tmp_path / "llama-server"
    path.write_text(f"#!/bin/sh\n{text}\n", encoding="utf-8")
    path.chmod(0o755)
    return str(path)


@pytest.fixture
def choice(llama_server, tiny_model):
    return lambda **more: ModelChoice(str(tiny_model), ctx=512, **more)


def test_a_real_server_answers_from_its_cache_and_stops_after_an_exception(choice, monkeypatch):
    monkeypatch.setenv("LLAMA_ARG_API_PREFIX", "/elsewhere")
    body = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 2, "temperature": 0}
    with pytest.raises(KeyboardInterrupt), open_model(choice(jobs=2), print) as model:
        assert (model.server, model.context, model.slots) == ("llama-server", 512, 2)
        assert model.details["gpu_layers"] is not None
        assert model.details["vector_instructions"] is not None
        assert len(model.identity["sha256"]) == 64
        assert model.complete(body)["choices"][0]["message"]["content"]
        assert model.complete(body)["usage"]["prompt_tokens_details"]["cached_tokens"] > 0
        with pytest.raises(ModelFault, match="context_overflow"):
            model.complete({**body, "messages": [{"role": "user", "content": "word " * 600}]})
        processes = started_by(os.getpid())
        raise KeyboardInterrupt
    assert len(processes) == 2
    assert not any(process.is_running() for process in processes)


def test_a_real_server_parses_smollm2s_tool_calls_and_passes_the_preflight(choice):
    with open_model(choice(), print) as model:
        findings = preflight(model, thinking=False, needs_tools=True, prompts={}, max_tokens=8)
        # So small a model may not call a tool unless it must.
        body = {**conversation(OPENING), "tool_choice": "required"}
        reply = model.complete({**body, "max_tokens": 96, "temperature": 0})
    assert not [finding for finding in findings if finding.fatal]
    assert reply["choices"][0]["message"]["tool_calls"][0]["function"]["name"] == "get_weather"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_the_server_stops_when_we_are_killed(choice, number):
    program = f"""
import signal
signal.signal(signal.SIGHUP, signal.SIG_DFL)  # under nohup it is inherited as ignored
from kestrel_bench.models.engines import ModelChoice, open_model
with open_model({choice()!r}, len):
    print("ready", flush=True)
    input()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    root = Path(__file__).parents[2]
    with subprocess.Popen([sys.executable, "-c", program], cwd=root, **pipes) as run:
        assert run.stdout.readline() == b"ready\n"
        keeper, server = started_by(run.pid)
        assert server.ppid() == keeper.pid
        run.send_signal(number)
        server.wait(timeout=60)
    assert not server.is_running()


def test_a_failed_start_gets_one_line_with_the_cause(tmp_path):
    binary = script(
        tmp_path, "echo hello; echo 'error loading model: unknown architecture'; exit 1"
    )
    with (
        pytest.raises(UsageError, match=r"^[^\n]*\(error loading model: unknown architecture\)"),
        open_llama_server(binary, FILE, 512, ModelChoice(), print),
    ):
        pass


def test_when_memory_runs_out_slots_are_given_up_and_context_is_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(hardware, "memory", lambda: 16 << 30)
    binary = script(tmp_path, 'echo "$@" >> "$0.log"; echo "failed to allocate buffer"; exit 1')
    with (
        pytest.raises(UsageError, match="too little memory"),
        open_llama_server(binary, FILE, 512, ModelChoice(jobs=4), print),
    ):
        pass
    tries = Path(f"{binary}.log").read_text(encoding="utf-8").splitlines()
    for line, slots in zip(tries, (4, 2, 1), strict=True):
        assert f"--ctx-size {512 * slots} --parallel {slots}" in line
        assert "--host 127.0.0.1" in line


@pytest.mark.parametrize(
    ("choice", "gpu", "slots"),
    [
        ({}, 0, 1),
        ({}, 24e9, 4),
        ({}, 20.5e9, 2),
        ({}, 8e9, 1),
        ({"jobs": 8}, 48e9, 8),
        ({"exact": True}, 48e9, 1),
    ],
)
def test_slots_follow_the_memory(choice, gpu, slots):
    big = ModelFile(Path("m.gguf"), "m", "0", GgufInfo(int(16.7e9), 262144, "", 65536))
    assert plan_slots(big, 16384, ModelChoice(**choice), int(gpu)) == slots


@pytest.mark.parametrize(("buffer", "on_gpu"), [("CUDA0", 65), ("CPU_REPACK", 0)])
def test_layers_count_as_on_the_gpu_only_if_weights_are_there(buffer, on_gpu):
    log = f"""load_tensors: offloaded 65/65 layers to GPU
load_tensors:   CPU_Mapped model buffer size = 682.03 MiB
load_tensors:   {buffer} model buffer size = 15272.77 MiB"""
    assert _details(log)["gpu_layers"] == on_gpu
