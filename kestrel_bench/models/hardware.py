"""What this machine has: memory, cores and GPUs."""

import os
import platform
import re
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from kestrel_bench.core.errors import UsageError
from kestrel_bench.core.model import Json

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_CARDS = Path("/sys/class/drm")


@dataclass(frozen=True)
class Gpu:
    name: str
    memory: int  # bytes
    shared: bool = False  # its memory is a part of the machine's, not an addition to it


def memory() -> int:
    """Bytes in all. What is free changes by the minute, and `auto` must choose alike each time."""
    total = int(psutil.virtual_memory().total)
    for limit in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            total = min(total, int(Path(limit).read_text(encoding="ascii")))
    return total


def threads() -> int:
    """For an engine on the CPU: KESTREL_THREADS, or the physical cores that we may use."""
    if text := os.environ.get("KESTREL_THREADS"):
        if not (text.isdecimal() and 0 < int(text) <= 512):
            raise UsageError(f"KESTREL_THREADS is {text!r}; set it to a number from 1 to 512")
        return int(text)
    cores = psutil.cpu_count(logical=False) or os.cpu_count() or 1
    return min(cores, len(os.sched_getaffinity(0))) if hasattr(os, "sched_getaffinity") else cores


def lacks_avx2() -> bool:
    """Whether this is an x86 CPU from before 2013 or so. Only Linux says."""
    flags = _cpu_info("flags")
    return flags is not None and not {"avx2", "fma", "f16c", "bmi2"} <= set(flags.split())


def in_use(log: str) -> Json:
    """What llama.cpp uses, by the log of its start; None where this build's log doesn't say."""
    layers = re.search(r"offloaded (\d+)/(\d+) layers", log)
    # A build without a GPU may claim to offload too, but puts no weights anywhere else.
    buffers = re.findall(r"(\S+) model buffer size", log)
    on_cpu = buffers and all(re.match(r"CPU|AMX|BLAS|\w+_Host", name) for name in buffers)
    features = re.search(r"system_info: .*", log)
    vector = r"(AVX\w*|NEON|VSX|VXE|RISCV_V) = 1"
    return {
        "gpu_layers": 0 if on_cpu else int(layers[1]) if layers else None,
        "layers": int(layers[2]) if layers else None,
        "threads": threads(),
        "vector_instructions": bool(re.search(vector, features[0])) if features else None,
    }


def instructions() -> str:
    """The CPU's instruction sets. Only Linux lists them; elsewhere this is the kind of CPU."""
    listed = _cpu_info("flags") or _cpu_info("Features") or ""
    vector = (name for name in listed.split() if re.match("avx|amx|fma|asimd|sve|sme|i8mm", name))
    return " ".join([platform.machine(), *sorted(vector)])


def gpus() -> list[Gpu]:
    """Apple silicon, or what NVIDIA's and AMD's drivers list. A compiler is no sign of a GPU."""
    if sys.platform == "darwin" and platform.machine() == "arm64":
        # Metal is allowed about two thirds of the memory.
        return [Gpu("Apple silicon", memory() * 2 // 3, shared=True)]
    return _nvidia() + _amd()


def _amd() -> list[Gpu]:
    found = []
    for size in sorted(_CARDS.glob("card*/device/mem_info_vram_total")):  # amdgpu's own file
        with suppress(OSError, ValueError):
            found.append(Gpu("AMD", int(size.read_text(encoding="ascii"))))
    return found


def _nvidia() -> list[Gpu]:
    query = ["--query-gpu=index,uuid,memory.total,name", "--format=csv,noheader,nounits"]
    try:
        listed = subprocess.run(
            ["nvidia-smi", *query], capture_output=True, encoding="utf-8", timeout=20, check=True
        )
    except (OSError, ValueError, subprocess.SubprocessError):
        return []
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    found = []
    for row in (line.split(", ", 3) for line in listed.stdout.splitlines()):
        if len(row) < 4:
            continue
        index, uuid, mebibytes, name = row
        if visible is None or any(
            wanted == index or (wanted.startswith("GPU-") and uuid.startswith(wanted))
            for wanted in visible.replace(" ", "").split(",")
        ):
            own = mebibytes.isdigit()  # a GPU without memory of its own says [N/A]
            found.append(Gpu(name, int(mebibytes) << 20 if own else memory() * 2 // 3, not own))
    return found


def gigabytes(size: float) -> str:
    """A number of bytes as people read it."""
    return f"{size / 1e9:.1f} GB"


def describe() -> Json:
    """The hardware, for run.json. Nothing in it names the machine or its user."""
    return {
        "system": platform.system(),
        "machine": platform.machine(),
        "cpu": _cpu_info("model name") or platform.processor() or None,
        "cores": os.cpu_count(),
        "memory_gb": round(memory() / 1e9, 1),
        "gpus": [{"name": gpu.name, "memory_gb": round(gpu.memory / 1e9, 1)} for gpu in gpus()],
        "python": platform.python_version(),
    }


def name(described: Json) -> str:
    """The parts of `describe()` that set a model's speed."""
    cores = described.get("cores") and f"{described['cores']} cores"
    gpus = (gpu["name"] for gpu in described.get("gpus", ()))
    return ", ".join(filter(None, (described.get("cpu"), cores, *gpus)))


def _cpu_info(field: str) -> str | None:
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text("utf-8", "replace").splitlines():
            if line.startswith(field):
                return line.partition(":")[2].strip()
    return None
