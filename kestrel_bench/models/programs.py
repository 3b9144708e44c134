"""Which llama.cpp server to start: the user's, the one from `make fast`, or the wheel's."""

import hashlib
from importlib import metadata
from pathlib import Path

from kestrel_bench.core.model import Json
from kestrel_bench.models import files, hardware


def wheel_version() -> str:
    return metadata.version("xllamacpp").partition("+")[0]


def built_path(version: str) -> Path:
    """Where `make fast` puts its build. It names the CPU, since machines may share a cache."""
    cpu = hashlib.sha256(hardware.instructions().encode()).hexdigest()[:8]
    return files.cache_folder() / f"llama-server-{version}-{cpu}"


def speed_hint(details: Json) -> str:
    """What `make fast` would save the model with these `details`; empty if it would not help."""
    name, _, version = str(details.get("program")).partition(" ")
    on_cpu = details.get("gpu_layers") == 0
    if name != "xllamacpp" or not on_cpu or built_path(version.partition("+")[0]).exists():
        return ""
    return "`make fast` builds the engine for this CPU, once, and new runs then take less time."
