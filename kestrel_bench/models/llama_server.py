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
from importlib import metadata
from pathlib import Path
from typing import IO

from kestrel_bench.core.errors import ServerError, UsageError
from kestrel_bench.core.model import Json, Model, ModelChoice
from kestrel_bench.models import hardware
from kestrel_bench.models.connection import Connection
from kestrel_bench.models.gguf_info import ModelFile
from kestrel_bench.models.remote import open_remote

_GPU_SLOTS = 4
_WORKING_SPACE = 1.5e9
_START_SECONDS = 1800  # a large model on a slow disk
_CHECKPOINTS, _CHECKPOINT_SPACING = 8, 256  # a recurrent model can go back only to one of these
_OTHER_ENGINES = (
    "put a llama-server built for this machine on PATH, "
    "or `pip install llama-cpp-python` and give --engine embedded"
)

# For the wheel on a CPU. `make speed ARGS="--part tuning"` measures each against the others.
TUNING: Json = {"flash_attn_type": 0}
SPECULATION: Json = {
    "speculative.types": [6],  # ngram-simple: guess that the text goes on as it did before
    "speculative.ngram_simple.size_n": 8,
    "speculative.ngram_simple.size_m": 16,
}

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


@dataclass(frozen=True)
class Program:
    command: tuple[str, ...]
    wheel: str = ""  # its name and version, which the server doesn't state; empty if from PATH

    def has_gpu(self) -> bool:
        with suppress(OSError, subprocess.SubprocessError):
            command = [*self.command, "--list-devices"]
            listed = subprocess.run(command, capture_output=True, timeout=60)
            return bool(re.search(rb"\([1-9]\d* MiB", listed.stdout))
        return False


def find_program() -> Program:
    binary = shutil.which("llama-server")
    return Program((binary,)) if binary else wheel_program()


def wheel_program() -> Program:
    try:
        version = metadata.version("xllamacpp")
    except metadata.PackageNotFoundError:
        raise UsageError(
            f"No engine is installed: run `pip install xllamacpp`, or {_OTHER_ENGINES}."
        ) from None
    if hardware.lacks_avx2():
        raise UsageError(f"The xllamacpp wheel needs a CPU with AVX2: {_OTHER_ENGINES}.")
    command = (sys.executable, str(Path(__file__).with_name("wheel.py")))
    return Program(command, f"xllamacpp {version}")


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
    slots = plan_slots(file, context, choice, gpu_memory)
    key = secrets.token_hex(16)  # other users and web pages can reach a loopback port too
    with ExitStack() as stack:
        while True:
            try:
                setup = _Setup(file, template, context, slots, choice.exact, bool(gpu_memory), key)
                url, details = stack.enter_context(_serving(program, setup))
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
        if program.wheel:
            identity["build"] = program.wheel
        if not gpu_memory and details["gpu_layers"] is None:
            details["gpu_layers"] = 0
        yield replace(
            model,
            name=file.name,
            identity={"sha256": file.sha256, **identity},
            details={**model.details, **details, "program": program.wheel or "PATH"},
        )


def plan_slots(file: ModelFile, context: int, choice: ModelChoice, gpu_memory: int) -> int:
    """Slots are given up before context, since a small context penalises some patterns."""
    if choice.exact:
        return 1
    # On a CPU, reading is the cost, and each further slot reads the shared prompts again.
    wanted = choice.jobs or (_GPU_SLOTS if gpu_memory else 1)
    room = (gpu_memory or hardware.memory() * 3 // 4) - file.info.size - _WORKING_SPACE
    return max(1, min(wanted, int(room // max(1, context * file.info.bytes_per_token))))


@dataclass(frozen=True)
class _Setup:
    file: ModelFile
    template: str
    context: int
    slots: int
    exact: bool
    on_gpu: bool
    key: str

    @property
    def cache_mebibytes(self) -> int:
        info = self.file.info
        spare = hardware.memory() - info.size - self.slots * self.context * info.bytes_per_token
        return 0 if self.exact else max(0, min(spare // 3, 8 << 30)) >> 20

    @property
    def similarity(self) -> float:
        """At 0 a lone slot consults the prompt cache even if its last prompt began alike."""
        return 0.0 if self.slots == 1 else 0.1


@contextmanager
def _serving(program: Program, setup: _Setup) -> Iterator[tuple[str, Json]]:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    # Ours, less llama.cpp's settings and the folder where it would find a config.ini.
    dropped = ("LLAMA_", "KESTREL_API_KEY")
    environment = {k: v for k, v in os.environ.items() if not k.startswith(dropped)}
    environment["XDG_CONFIG_HOME"] = os.devnull
    url = f"http://127.0.0.1:{port}"
    with tempfile.TemporaryFile("a+b") as log, tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-I", "-S", "-c", _KEEPER, *program.command]
        template = Path(folder, "template.jinja")
        template.write_text(setup.template, encoding="utf-8", newline="")
        if program.wheel:
            environment["LLAMA_PARAMS"] = json.dumps(_parameters(setup, port))
        else:
            command += _flags(setup, port)
            environment |= _variables(setup)
        if setup.template != setup.file.info.template:  # a file may hold a second one, for tools
            command += ["--chat-template-file", str(template)]
        with subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            env=environment,
            start_new_session=True,  # Ctrl-C is ours to act on, not a fault of the server
        ) as keeper:
            _wait(keeper, url, setup.key, log, setup.file.name)
            shutil.rmtree(folder)  # now, since a kill would leave it behind
            yield url, _details(_read(log))


def _flags(setup: _Setup, port: int) -> list[str]:
    flags = ["--model", str(setup.file.path), "--alias", "model", "--jinja", "--no-context-shift"]
    flags += ["--host", "127.0.0.1", "--port", str(port), "--threads", str(hardware.threads())]
    flags += ["--ctx-size", str(setup.context * setup.slots), "--parallel", str(setup.slots)]
    flags += ["--slot-prompt-similarity", str(setup.similarity)]
    return [*flags, "--top-k", "0", "--top-p", "1", "--min-p", "0"]  # temperature alone


def _variables(setup: _Setup) -> dict[str, str]:
    """A build too old for one of these ignores the variable, where it would refuse the flag."""
    return {
        "LLAMA_API_KEY": setup.key,
        "LLAMA_ARG_CACHE_RAM": str(setup.cache_mebibytes),
        "LLAMA_ARG_CHECKPOINT_MIN_SPACING_NT": str(_CHECKPOINT_SPACING),
        "LLAMA_ARG_CTX_CHECKPOINTS": str(_CHECKPOINTS),
        # The level that names the GPU layers, under its new name and its old one.
        "LLAMA_ARG_LOG_VERBOSITY": "4",
        "LLAMA_LOG_VERBOSITY": "4",
    }


def _parameters(setup: _Setup, port: int) -> Json:
    """The same as `_flags` and `_variables`, under the wheel's names, and our tuning."""
    speculates = not (setup.on_gpu or setup.exact or setup.file.info.recurrent)
    return {
        "model.path": str(setup.file.path),
        "use_jinja": True,
        "ctx_shift": False,
        "hostnames": ["127.0.0.1"],
        "port": port,
        "ui": False,
        "cpuparams.n_threads": hardware.threads(),
        "cpuparams_batch.n_threads": hardware.threads(),
        "n_ctx": setup.context * setup.slots,
        "n_parallel": setup.slots,
        "slot_prompt_similarity": setup.similarity,
        "sampling.top_k": 0,
        "sampling.top_p": 1.0,
        "sampling.min_p": 0.0,
        "api_keys": [setup.key],
        "cache_ram_mib": setup.cache_mebibytes,
        "checkpoint_min_step": _CHECKPOINT_SPACING,
        "n_ctx_checkpoints": _CHECKPOINTS,
        "verbosity": 4,
        **({} if setup.on_gpu else TUNING),
        **(SPECULATION if speculates else {}),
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
    if code == 132:  # an illegal instruction
        raise UsageError(f"This build of llama.cpp's server needs a newer CPU: {_OTHER_ENGINES}.")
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
