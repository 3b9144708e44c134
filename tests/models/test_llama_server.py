import os
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from kestrel_bench.core.errors import ModelFault, ServerError, UsageError
from kestrel_bench.core.model import ModelChoice
from kestrel_bench.models import hardware, llama_server, programs
from kestrel_bench.models.connection import Connection
from kestrel_bench.models.engines import open_model
from kestrel_bench.models.gguf_info import GgufInfo, ModelFile
from kestrel_bench.models.llama_server import open_llama_server, plan_slots
from kestrel_bench.models.preflight import preflight
from kestrel_bench.models.programs import Program
from kestrel_bench.models.round_trip import OPENING, conversation

FILE = ModelFile(Path("m.gguf"), "m", "0", GgufInfo(10**9, 32768, "", 1000, layers=8))
OURS = Program(("server",), "xllamacpp 1", cpu_slots=4)


def started_by(pid):
    found = []
    for child in psutil.Process(pid).children(recursive=True):
        with suppress(psutil.NoSuchProcess):  # one that another test left, ending just now
            ours = "--parallel" in child.cmdline() or "LLAMA_PARAMS" in child.environ()
            found += [child] if ours else []
    return found


def script(tmp_path, text):
    path = tmp_path / "llama-server"
    path.write_text(f"#!/bin/sh\n{text}\n", encoding="utf-8")
    path.chmod(0o755)
    return Program((str(path),))


@pytest.fixture(params=["xllamacpp", pytest.param("PATH", marks=pytest.mark.more)])
def source(request, tmp_path, monkeypatch):
    if request.param == "PATH":
        (tmp_path / "llama-server").symlink_to(request.getfixturevalue("llama_server"))
    monkeypatch.setenv("PATH", str(tmp_path))
    return request.param


@pytest.fixture
def choice(source, tiny_model):
    engine = "wheel" if source == "xllamacpp" else None
    return lambda **more: ModelChoice(str(tiny_model), ctx=512, engine=engine, **more)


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
        open_llama_server(binary, FILE, "", 512, ModelChoice(), print),
    ):
        pass


def test_when_memory_runs_out_slots_are_given_up_and_context_is_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(hardware, "memory", lambda: 16 << 30)
    binary = script(tmp_path, 'echo "$@" >> "$0.log"; echo "failed to allocate buffer"; exit 1')
    with (
        pytest.raises(UsageError, match="too little memory"),
        open_llama_server(binary, FILE, "", 512, ModelChoice(jobs=4), print),
    ):
        pass
    tries = Path(f"{binary.command[0]}.log").read_text(encoding="utf-8").splitlines()
    for line, slots in zip(tries, (4, 2, 1), strict=True):
        assert f"--ctx-size {512 * slots} --parallel {slots}" in line
        assert "--host 127.0.0.1" in line


@pytest.mark.parametrize(
    ("choice", "gpu", "slots"),
    [
        ({}, 0, 4),
        ({}, 24e9, 4),
        ({}, 20.5e9, 2),
        ({}, 8e9, 1),
        ({"jobs": 8}, 48e9, 8),
        ({"exact": True}, 48e9, 1),
    ],
)
def test_slots_follow_the_memory(monkeypatch, choice, gpu, slots):
    monkeypatch.setattr(hardware, "memory", lambda: 32 << 30)
    monkeypatch.setattr(hardware, "gpus", list)
    big = ModelFile(Path("m.gguf"), "m", "0", GgufInfo(int(16.7e9), 262144, "", 65536))
    assert plan_slots(OURS, big, 16384, ModelChoice(**choice), int(gpu)) == slots


@pytest.mark.parametrize("shared", [True, False, None])
def test_recurrent_state_and_checkpoints_take_memory_from_slots(monkeypatch, shared):
    """Qwen3.5-27B with 32 GB of memory: on a Mac, on a card of the same size, and on the CPU."""
    gpus = [] if shared is None else [hardware.Gpu("A", (32 << 30) * 2 // 3, shared)]
    monkeypatch.setattr(hardware, "memory", lambda: 32 << 30)
    monkeypatch.setattr(hardware, "gpus", lambda: gpus)
    info = GgufInfo(int(16.7e9), 262144, "", 65536, True, 150 << 20, 64)
    file, gpu = ModelFile(Path("m.gguf"), "m", "0", info), sum(gpu.memory for gpu in gpus)
    assert plan_slots(OURS, file, 16384, ModelChoice(), gpu) == 3
    # With a short context it is the checkpoints that count, and they are not on a card.
    many = plan_slots(OURS, file, 256, ModelChoice(jobs=64), gpu)
    assert many == (27 if shared is False else 5)


@pytest.mark.parametrize(("room", "said"), [(5, "only 4 of"), (0, "only 0 of")])
def test_a_model_too_large_for_the_gpu_gets_fewer_layers_there(
    tiny_model, tmp_path, monkeypatch, room, said
):
    """The wheel's server, behind a stand-in for a GPU that has room for so many layers."""
    wheel = programs.wheel_program()
    gpu = f"""
import json, os, sys
if not 0 <= json.loads(os.environ["LLAMA_PARAMS"]).get("n_gpu_layers", -1) <= {room}:
    sys.exit("cudaMalloc failed: out of memory")
os.execv(sys.executable, [*{wheel.command!r}, *sys.argv[1:]])
"""
    program = replace(wheel, command=(sys.executable, "-c", gpu))
    file = replace(FILE, path=tiny_model, info=replace(FILE.info, template=""))
    lines = []
    with open_llama_server(program, file, "", 256, ModelChoice(), lines.append, 8 << 30) as model:
        assert model.slots == 1
    assert said in lines[0]


def test_a_server_from_path_is_given_fewer_gpu_layers_down_to_none(tmp_path):
    binary = script(tmp_path, 'echo "$@" >> "$0.log"; echo "failed to allocate buffer"; exit 1')
    with (
        pytest.raises(UsageError, match="too little memory"),
        open_llama_server(binary, FILE, "", 512, ModelChoice(jobs=1), print, 8 << 30),
    ):
        pass
    log = Path(f"{binary.command[0]}.log").read_text(encoding="utf-8")
    assert re.findall(r"--gpu-layers (\d+)", log) == ["6", "4", "2", "0"]


def test_slots_read_a_shared_prompt_once_and_report_what_was_read(tiny_model):
    def ask(rule, number):
        messages = [{"role": "system", "content": rule * 30}, {"role": "user", "content": number}]
        return {"messages": messages, "max_tokens": 3, "temperature": 0}

    requests = [ask(rule, str(n)) for n in range(4) for rule in ("Be kind. ", "Say little. ")]
    choice = ModelChoice(str(tiny_model), ctx=256, engine="wheel", jobs=4)
    with open_model(choice, print) as model, ThreadPoolExecutor(8) as pool:
        responses = list(pool.map(model.complete, requests))
    usages = [response["usage"] for response in responses]
    read = [u["prompt_tokens"] - u["prompt_tokens_details"]["cached_tokens"] for u in usages]
    assert read == [response["timings"]["prompt_n"] for response in responses]
    assert sum(tokens > 90 for tokens in read) == 2
    assert sum(3 < tokens < 15 for tokens in read) == 6


@pytest.mark.parametrize(("buffer", "on_gpu"), [("CUDA0", 65), ("CPU_REPACK", 0)])
def test_layers_count_as_on_the_gpu_only_if_weights_are_there(buffer, on_gpu):
    log = f"""load_tensors: offloaded 65/65 layers to GPU
load_tensors:   CPU_Mapped model buffer size = 682.03 MiB
load_tensors:   {buffer} model buffer size = 15272.77 MiB"""
    assert hardware.in_use(log)["gpu_layers"] == on_gpu


def test_a_run_says_which_server_it_took_and_that_server_needs_its_key(choice, source, monkeypatch):
    urls, said, real = [], [], llama_server.open_remote
    monkeypatch.setattr(
        llama_server, "open_remote", lambda *args: urls.append(args[0].base_url) or real(*args)
    )
    with open_model(choice(), said.append) as model:
        assert model.slots == 1
        assert urls[0].rpartition(":")[0] == "http://127.0.0.1"
        with pytest.raises(ServerError, match="401"), closing(Connection(urls[0], "")) as stranger:
            stranger.send(f"{urls[0]}/v1/chat/completions", {"messages": []})
    assert f"Engine: llama-server from {source}" in said[1]
    assert model.identity["build"].startswith("xllamacpp") == (source != "PATH")


def test_a_cpu_that_the_wheel_lacks_is_told_the_other_engines(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("KESTREL_CACHE", str(tmp_path))
    monkeypatch.setattr(hardware, "_cpu_info", lambda field: "sse2 avx")
    others = "llama-server .* on PATH.* --engine embedded"
    with pytest.raises(UsageError, match=f"AVX2.*{others}"), open_model(ModelChoice("x"), print):
        pass
    crashing = open_llama_server(
        script(tmp_path, "kill -ILL $$"), FILE, "", 512, ModelChoice(), print
    )
    with pytest.raises(UsageError, match=f"newer CPU.*{others}"), crashing:
        pass


def test_an_idle_amd_gpu_gets_a_warning(tiny_model, tmp_path, monkeypatch):
    (tmp_path / "card0" / "device").mkdir(parents=True)
    (tmp_path / "card0" / "device" / "mem_info_vram_total").write_text(f"{24 << 30}\n")
    monkeypatch.setattr(hardware, "_CARDS", tmp_path)
    monkeypatch.setattr(Program, "has_gpu", lambda self: False)
    monkeypatch.setenv("PATH", str(tmp_path))
    said = []
    with open_model(ModelChoice(str(tiny_model), ctx=256), said.append):
        assert "AMD GPU sits idle" in said[-1] and "make gpu" in said[-1]
