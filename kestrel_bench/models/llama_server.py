"""llama.cpp's server in a child process, on a loopback port, for as long as the run lasts."""

import json
import os
import re
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO

from kestrel_bench.core.errors import ServerError, UsageError
from kestrel_bench.core.model import Json, Model, ModelChoice
from kestrel_bench.models import hardware
from kestrel_bench.models.connection import Connection
from kestrel_bench.models.gguf_info import ModelFile
from kestrel_bench.models.programs import OTHER_ENGINES, Program
from kestrel_bench.models.remote import open_remote
from kestrel_bench.models.slots import SharedPrompts

_GPU_SLOTS = 4
_WORKING_SPACE = 1.5e9
_START_SECONDS = 1800  # a large model on a slow disk
_CHECKPOINTS = 8  # a recurrent model can go back only to one of these

# The server's parent. Its standard input closes however we end, SIGKILL included.
_KEEPER = """
import os, subprocess, sys, threading
server = subprocess.Popen(sys.argv[1:], stdin=subprocess.DEVNULL)
threading.Thread(target=lambda: (os.read(0, 1), server.kill()), daemon=True).start()
code = server.wait()
os._exit(code if code >= 0 else 128 - code)
"""


class _OutOfMemory(UsageError):
    """The server didn't start, and might with fewer slots or fewer layers on the GPU."""


@contextmanager
def open_llama_server(
    program: Program,
    file: ModelFile,
    template: str,
    context: int,
    choice: ModelChoice,
    say: Callable[[str], None],
    gpu_memory: int = 0,
) -> Iterator[Model]:
    """Serve `file` with `context` tokens a slot, and as many slots as were asked for and fit."""
    slots = plan_slots(program, file, context, choice, gpu_memory)
    key = secrets.token_hex(16)  # other users and web pages can reach a loopback port too
    tuned = bool(program.build) and not gpu_memory
    setup = _Setup(file, template, context, slots, choice.exact, tuned, key)
    with ExitStack() as stack:
        while True:
            try:
                url, details = stack.enter_context(_serving(program, setup))
                break
            except _OutOfMemory:
                if not (smaller := _smaller(setup, on_gpu=bool(gpu_memory))):
                    raise
                setup = smaller
        if choice.jobs and setup.slots < choice.jobs:
            say(f"Memory allows {setup.slots} of {choice.jobs} slots, at {context:,} tokens each.")
        if setup.gpu_layers is not None:
            say(f"The GPU's free memory holds only {setup.gpu_layers} of the model's layers.")
        ours = replace(choice, model="auto", base_url=url)
        model = stack.enter_context(open_remote(ours, say, key))
        identity = {k: v for k, v in model.identity.items() if k not in ("model", "file")}
        if program.build:
            identity["build"] = program.build
        if details["gpu_layers"] is None:
            details["gpu_layers"] = setup.gpu_layers if gpu_memory else 0
        if setup.shares_prompts:
            model = replace(model, complete=SharedPrompts(model.complete, setup.slots))
        yield replace(
            model,
            name=file.name,
            identity={"sha256": file.sha256, **identity},
            details={**model.details, **details, "program": program.build or "PATH"},
        )


def plan_slots(
    program: Program, file: ModelFile, context: int, choice: ModelChoice, gpu_memory: int
) -> int:
    """How many of the wanted slots fit. A smaller context instead would penalise some patterns."""
    if choice.exact:
        return 1
    usual = _GPU_SLOTS if gpu_memory else program.cpu_slots
    info = file.info
    model, fits = info.size + _WORKING_SPACE, []
    if gpu_memory:
        fits.append((gpu_memory - model) / max(1, info.slot_bytes(context)))
    # Checkpoints stay in the machine's own memory, which on a Mac is the GPU's too.
    if not gpu_memory or any(gpu.shared for gpu in hardware.gpus()):
        room = hardware.memory() * 3 / 4 - model
        fits.append(room / max(1, info.slot_bytes(context, _CHECKPOINTS)))
    return max(1, int(min(choice.jobs or usual, *fits)))


@dataclass(frozen=True)
class _Setup:
    file: ModelFile
    template: str
    context: int
    slots: int
    exact: bool
    tuned: bool  # for a CPU; on a GPU, and for a server from PATH, llama.cpp's defaults stand
    key: str
    gpu_layers: int | None = None  # None leaves the number to llama.cpp

    @property
    def shares_prompts(self) -> bool:
        """Whether slots.py hands out the slots."""
        return self.tuned and self.slots > 1


def _smaller(setup: _Setup, on_gpu: bool) -> _Setup | None:
    """What to try when memory runs out: half the slots, then a quarter less on the GPU."""
    if setup.slots > 1:
        return replace(setup, slots=setup.slots // 2)
    if not on_gpu or setup.gpu_layers == 0:
        return None
    layers = setup.file.info.layers
    return replace(setup, gpu_layers=max(0, (setup.gpu_layers or layers) - (layers // 4 or 1)))


@contextmanager
def _serving(program: Program, setup: _Setup) -> Iterator[tuple[str, Json]]:
    """Start the server. Yields its address, and what it says of the hardware that it uses."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    command, environment = _command(program, setup, port)
    with tempfile.TemporaryFile("a+b") as log, tempfile.TemporaryDirectory() as folder:
        if setup.template != setup.file.info.template:  # a file may hold a second one, for tools
            template = Path(folder, "template.jinja")
            template.write_text(setup.template, encoding="utf-8", newline="")
            command += ["--chat-template-file", str(template)]
        with subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _KEEPER, *command],
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            env=environment,
            start_new_session=True,  # Ctrl-C is ours to act on, not a fault of the server
        ) as keeper:
            _wait(keeper, url, setup.key, log, setup.file.name)
            shutil.rmtree(folder)  # now, since a kill would leave it behind
            details = hardware.in_use(_read(log))
            if setup.shares_prompts:
                _prime_slots(url, setup)
            yield url, details


def _prime_slots(url: str, setup: _Setup) -> None:
    """Give each slot one token to hold, since an empty one doesn't look in the prompt cache."""
    with closing(Connection(url, setup.key)) as connection, suppress(ServerError):
        for slot in range(setup.slots):
            connection.send(f"{url}/completion", {"prompt": "a", "n_predict": 1, "id_slot": slot})


def _command(program: Program, setup: _Setup, port: int) -> tuple[list[str], dict[str, str]]:
    """The server's command and its environment."""
    # Ours, less llama.cpp's settings and the folder where it would find a config.ini.
    dropped = ("LLAMA_", "KESTREL_API_KEY", "KESTREL_JUDGE_API_KEY")
    environment = {k: v for k, v in os.environ.items() if not k.startswith(dropped)}
    environment["XDG_CONFIG_HOME"] = os.devnull
    if program.is_wheel:
        parameters = {name: value for _, name, value in _settings(setup, port)}
        return [*program.command], environment | {"LLAMA_PARAMS": json.dumps(parameters)}
    command = [*program.command, "--alias", "model"]
    for form, _, value in _settings(setup, port):
        if form.startswith("--"):
            command += [word.format(value) for word in form.split()]
        else:
            variable, text = form.format(value).split("=")
            environment[variable] = text
    return command, environment


def _settings(setup: _Setup, port: int) -> Iterator[tuple[str, str, object]]:
    """Each setting as llama-server's flag or variable, then the wheel's name for it, and its value.

    Newer settings are variables, which an old build ignores where it would refuse the flag.
    """
    info, slots = setup.file.info, setup.slots
    yield "--model {}", "model.path", str(setup.file.path)
    yield "--jinja", "use_jinja", True
    yield "--no-context-shift", "ctx_shift", False
    yield "--host 127.0.0.1", "hostnames", ["127.0.0.1"]
    yield "--port {}", "port", port
    yield f"LLAMA_API_KEY={setup.key}", "api_keys", [setup.key]
    yield "--threads {}", "cpuparams.n_threads", hardware.threads()
    yield "--ctx-size {}", "n_ctx", setup.context * slots
    yield "--parallel {}", "n_parallel", slots
    # Sample by the temperature alone.
    yield "--top-k 0", "sampling.top_k", 0
    yield "--top-p 1", "sampling.top_p", 1.0
    yield "--min-p 0", "sampling.min_p", 0.0
    # How like a slot's last prompt a new one must be for the prompt cache to be skipped. It is
    # never skipped at 0 where the server picks the slot, nor at 1 where we do.
    similarity = 1.0 if setup.shares_prompts else 0.0 if slots == 1 else 0.1
    yield "--slot-prompt-similarity {}", "slot_prompt_similarity", similarity
    free = hardware.memory() - info.size - slots * info.slot_bytes(setup.context, _CHECKPOINTS)
    cache = 0 if setup.exact else max(0, min(free // 3, 8 << 30))
    yield "LLAMA_ARG_CACHE_RAM={}", "cache_ram_mib", cache >> 20
    yield "LLAMA_ARG_CTX_CHECKPOINTS={}", "n_ctx_checkpoints", _CHECKPOINTS
    yield "LLAMA_ARG_CHECKPOINT_MIN_SPACING_NT={}", "checkpoint_min_step", 256
    # The level that names the GPU layers, under its new name and its old one.
    yield "LLAMA_ARG_LOG_VERBOSITY={}", "verbosity", 4
    yield "LLAMA_LOG_VERBOSITY={}", "verbosity", 4
    if setup.gpu_layers is not None:
        yield "--gpu-layers {}", "n_gpu_layers", setup.gpu_layers
    if setup.shares_prompts:
        yield "--no-cache-idle-slots", "cache_idle_slots", False
    if setup.tuned:
        yield "--flash-attn off", "flash_attn_type", 0
    if setup.tuned and not setup.exact and not info.recurrent:
        # Where the last 8 tokens repeat earlier text, guess the next 16 and check them together.
        yield "--spec-type ngram-simple", "speculative.types", [6]
        yield "--spec-ngram-simple-size-n {}", "speculative.ngram_simple.size_n", 8
        yield "--spec-ngram-simple-size-m {}", "speculative.ngram_simple.size_m", 16


def _wait(keeper: subprocess.Popen[bytes], url: str, key: str, log: IO[bytes], name: str) -> None:
    deadline = time.monotonic() + _START_SECONDS
    with closing(Connection(url, key)) as connection:
        while (code := keeper.poll()) is None:
            with suppress(ServerError):
                connection.send(f"{url}/health", seconds=5)
                return
            if time.monotonic() > deadline:
                raise UsageError(f"llama-server is stuck loading {name}: try --engine embedded.")
            time.sleep(0.05)
    if code == 132:  # an illegal instruction
        raise UsageError(f"This build of llama.cpp's server needs a newer CPU: {OTHER_ENGINES}.")
    lines = [line for line in _read(log).splitlines() if line.strip()]
    sign = re.compile(r"\berror\b|\bfailed\b|unable to|couldn't|out of memory", re.IGNORECASE)
    complaints = [line for line in lines if sign.search(line)]
    short = [line for line in complaints if re.search("alloc|out of memory", line)]
    cause = next(iter(short + complaints), f"exit code {code}")
    cause = "".join(char for char in " ".join(cause.split()) if char.isprintable())[:240]
    if short or code == 137:  # killed, as the kernel does when memory runs out
        raise _OutOfMemory(
            f"llama-server has too little memory for {name} ({cause}): "
            "choose a smaller --model or --ctx."
        )
    fix = "name another template in KESTREL_CHAT_TEMPLATE" if "template" in cause else "update it"
    raise UsageError(
        f"llama-server could not serve {name} ({cause}): {fix}, or try --engine embedded."
    )


def _read(log: IO[bytes]) -> str:
    log.seek(0)
    return log.read().decode("utf-8", "replace")
