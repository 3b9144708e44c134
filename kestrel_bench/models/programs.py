"""Which llama.cpp server to start: the user's, the one from `make fast`, or the wheel's."""

import hashlib
from importlib import metadata
from pathlib import Path

from kestrel_bench.models import files, hardware


def wheel_version() -> str:
    return metadata.version("xllamacpp").partition("+")[0]


def built_path(version: str) -> Path:
    """Where `make fast` puts its build. It names the CPU, since machines may share a cache."""
    cpu = hashlib.sha256(hardware.instructions().encode()).hexdigest()[:8]
    return files.cache_folder() / f"llama-server-{version}-{cpu}"
