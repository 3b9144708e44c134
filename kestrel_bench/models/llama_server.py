"""A llama-server of our own, on a loopback port, for as long as the run lasts."""

from __future__ import annotations

import os
import re
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from typing import IO

from kestrel_bench.core.errors import ServerError, UsageError
from kestrel_bench.core.model import Json, Model, ModelChoice
from kestrel_bench.models import hardware
from kestrel_bench.models.connection import Connection
from kestrel_bench.models.files import ModelFile
from kestrel_bench.models.remote import open_remote
from kestrel_bench.models.template import tool_template

_GPU_SLOTS = 4
_WORKING_SPACE = 1.5e9
_START_SECONDS = 1800  # a large model on a slow disk

# The server's parent. Its standard input closes however we end, SIGKILL included.
_KEEPER = """
import os, subprocess, sys, threading
server = subprocess.Popen(sys.argv[1:], stdin=subprocess.DEVNULL)
threading.Thread(target=lambda: (os.read(0, 1), server.kill()), daemon=True).start()
code = server.wait()
os._exit(code if code >= 0 else 128 - code)
"""


class _OutOfMemory(UsageError):
    """The server didn't start, and might with fewer slots."""


@contextmanager
def open_llama_server(
    binary: str,
    file: ModelFile,
    context: int,
    choice: ModelChoice,
    say: Callable[[str], None],
    gpu_memory: int = 0,
) -> Iterator[Model]:
    """Serve `file` with `context` tokens a slot, and as many slots as were asked for and fit."""
    slots = plan_slots(file, context, choice, gpu_memory)
    key = secrets.token_hex(16)  # other users and web pages can reach a loopback port too
    with ExitStack() as stack:
        while True:
            try:
                server = _serving(binary, file, context, slots, choice.exact, key)
                url, details = stack.enter_context(server)
                break
            except _OutOfMemory:
                if slots == 1:
                    raise
                slots //= 2
        if choice.jobs and slots < choice.jobs:
            say(f"Memory allows {slots} of the {choice.jobs} slots, at {context:,} tokens each.")
        ours = replace(choice, model="auto", base_url=url)
        model = stack.enter_context(open_remote(ours, say, key))
        identity = {k: v for k, v in model.identity.items() if k not in ("model", "file")}
        yield replace(
            model,
            name=file.name,
            identity={"sha256": file.sha256, **identity},
            details={**model.details, **details},
        )


def plan_slots(file: ModelFile, context: int, choice: ModelChoice, gpu_memory: int) -> int:
    """Slots are given up before context, since a small context penalises some patterns."""
    if choice.exact:
        return 1
    # On a CPU, reading is the cost, and each further slot reads the shared prompts again.
    wanted = choice.jobs or (_GPU_SLOTS if gpu_memory else 1)
    room = (gpu_memory or hardware.memory() * 3 // 4) - file.info.size - _WORKING_SPACE
    return max(1, min(wanted, int(room // max(1, context * file.info.bytes_per_token))))


def has_gpu(binary: str) -> bool:
    with suppress(OSError, subprocess.SubprocessError):
        listed = subprocess.run([binary, "--list-devices"], capture_output=True, timeout=60)
        return bool(re.search(rb"\([1-9]\d* MiB", listed.stdout))
    return False


@contextmanager
def _serving(
    binary: str, file: ModelFile, context: int, slots: int, exact: bool, key: str
) -> Iterator[tuple[str, Json]]:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [binary, "--model", str(file.path), "--alias", "model", "--jinja"]
    command += ["--host", "127.0.0.1", "--port", str(port)]
    command += ["--ctx-size", str(context * slots), "--parallel", str(slots), "--no-context-shift"]
    command += ["--top-k", "0", "--top-p", "1", "--min-p", "0"]  # as the embedded engine samples
    if template := tool_template(file.info.template):
        command += ["--chat-template-file", str(template)]
    spare = hardware.memory() - file.info.size - slots * context * file.info.bytes_per_token
    cache = 0 if exact else max(0, min(spare // 3, 8 << 30))
    url = f"http://127.0.0.1:{port}"
    with (
        tempfile.TemporaryFile("a+b") as log,
        subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _KEEPER, *command],
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            env=_environment(key, cache),
            start_new_session=True,  # Ctrl-C is ours to act on, not a fault of the server
        ) as keeper,
    ):
        _wait(keeper, url, key, log, file.name)
        yield url, _details(_read(log))


def _environment(key: str, cache: int) -> dict[str, str]:
    """Ours, less llama.cpp's settings. A build too old for one of these ignores the variable."""
    dropped = ("LLAMA_", "KESTREL_API_KEY")
    return {
        **{name: value for name, value in os.environ.items() if not name.startswith(dropped)},
        "XDG_CONFIG_HOME": os.devnull,  # where it would find a config.ini
        "LLAMA_API_KEY": key,
        "LLAMA_ARG_CACHE_RAM": str(cache >> 20),
        # A partly recurrent model can go back only to a checkpoint, and our prompts are short.
        "LLAMA_ARG_CHECKPOINT_MIN_SPACING_NT": "256",
        "LLAMA_ARG_CTX_CHECKPOINTS": "8",
        # The level that names the GPU layers, under its new name and its old one.
        "LLAMA_ARG_LOG_VERBOSITY": "4",
        "LLAMA_LOG_VERBOSITY": "4",
    }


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
    raise UsageError(
        f"llama-server could not serve {name} ({cause}): update it, or try --engine embedded."
    )


def _read(log: IO[bytes]) -> str:
    log.seek(0)
    return log.read().decode("utf-8", "replace")


def _details(log: str) -> Json:
    """What the log of the start says; None where this build's doesn't."""
    layers = re.search(r"offloaded (\d+)/(\d+) layers", log)
    # A build without a GPU may claim to offload too, but puts no weights anywhere else.
    buffers = re.findall(r"(\S+) model buffer size", log)
    on_cpu = buffers and all(re.match(r"CPU|AMX|BLAS|\w+_Host", name) for name in buffers)
    system = re.search(r"system_info: n_threads = (\d+).*", log)
    vector = r"(AVX\w*|NEON|VSX|VXE|RISCV_V) = 1"
    return {
        "gpu_layers": 0 if on_cpu else int(layers[1]) if layers else None,
        "layers": int(layers[2]) if layers else None,
        "threads": int(system[1]) if system else None,
        "vector_instructions": bool(re.search(vector, system[0])) if system else None,
    }
