import os
import shutil

import pytest


@pytest.fixture(scope="session")
def tiny_model():
    """SmolLM2-135M as a GGUF file. The first use downloads 0.3 GB and converts it."""
    from kestrel_bench.models.files import resolve

    return resolve("smollm2-135m", print).path


@pytest.fixture(scope="session")
def llama_server():
    """The path of a real llama-server. Users need not have one; CI must."""
    found = shutil.which("llama-server")
    if found is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("llama-server is not on PATH")
    return found
