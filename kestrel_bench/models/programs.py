"""Which llama.cpp server to start: the user's, the one from `make fast`, or the wheel's."""

import hashlib
import re
import shutil
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from kestrel_bench.core.errors import UsageError
from kestrel_bench.core.model import Json
from kestrel_bench.models import files, hardware

OTHER_ENGINES = (
    "run `make fast`, put a llama-server built for this machine on PATH, "
    "or `pip install llama-cpp-python` and give --engine embedded"
)
_OLDEST_WHEEL = "2026.10.11549"  # as in requirements.txt


@dataclass(frozen=True)
class Program:
    """A command that starts llama.cpp's server. One from PATH has no `build`."""

    command: tuple[str, ...]
    build: str = ""  # its name and version, which a server built from the wheel's source lacks
    cpu_slots: int = 1  # unless --jobs is given; `make speed` measures other numbers

    @property
    def is_wheel(self) -> bool:
        return self.build.startswith("xllamacpp ")

    def has_gpu(self) -> bool:
        """Whether it was built for a GPU that this machine has."""
        with suppress(OSError, subprocess.SubprocessError):
            command = [*self.command, "--list-devices"]
            listed = subprocess.run(command, capture_output=True, timeout=60)
            return bool(re.search(rb"\([1-9]\d* MiB", listed.stdout))
        return False


def find_program() -> Program:
    """The first there is of: PATH's, a wheel that uses the GPU, `make fast`'s, and the wheel's."""
    if binary := shutil.which("llama-server"):
        return Program((binary,))
    fast = fast_program()
    return fast if fast and not wheel_uses_gpu() else wheel_program()


def wheel_program() -> Program:
    """The xllamacpp wheel's server, or an error that names the other engines."""
    if not (version := _installed_wheel()):
        raise UsageError(
            "The default engine, xllamacpp, is not installed. Where pip has no wheel of it, "
            f"as on musl and macOS 12, {OTHER_ENGINES}."
        )
    if hardware.lacks_avx2():
        raise UsageError(f"The xllamacpp wheel needs a CPU with AVX2: {OTHER_ENGINES}.")
    command = (sys.executable, str(Path(__file__).with_name("wheel.py")))
    # One slot: four made it no faster, and the first result several times slower.
    return Program(command, f"xllamacpp {version}")


def wheel_uses_gpu() -> bool:
    """Whether the wheel is installed and runs on a GPU, which no build for the CPU can beat."""
    with suppress(UsageError):
        return bool(hardware.gpus()) and wheel_program().has_gpu()
    return False


def fast_program() -> Program | None:
    """The server that `make fast` built for this CPU, if it has."""
    if not (path := built_path()).exists():
        return None
    build = f"make fast's build of xllamacpp {source_version()}"
    return Program((str(path),), build, cpu_slots=4)


def source_version() -> str:
    """The release of xllamacpp whose source `make fast` builds: the installed wheel's, if any."""
    return _installed_wheel().partition("+")[0] or _OLDEST_WHEEL


def built_path() -> Path:
    """Where `make fast` puts its build. It names the CPU, since machines may share a cache."""
    cpu = hashlib.sha256(hardware.instructions().encode()).hexdigest()[:8]
    return files.cache_folder() / f"llama-server-{source_version()}-{cpu}"


def speed_hint(details: Json) -> str:
    """What `make fast` would save the model with these `details`; empty if it can't help."""
    on_wheel = str(details.get("program")).startswith("xllamacpp ")
    if not on_wheel or details.get("gpu_layers") != 0 or fast_program():
        return ""
    if not re.search("avx512|avx_vnni|amx", hardware.instructions()):
        return (
            "`make fast` builds the engine for this CPU, once. On a Zen 3, which like this CPU has "
            "no AVX-512, SmolLM3-3B then took about a tenth less time."
        )
    return (
        "This CPU has vector instructions that the engine leaves unused. `make fast` builds "
        "it with them, once: on a Zen 5, SmolLM3-3B then read prompts 2.6 times as fast."
    )


def _installed_wheel() -> str:
    try:
        return metadata.version("xllamacpp")
    except metadata.PackageNotFoundError:
        return ""
