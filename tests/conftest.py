import gc
import os
import shutil
import threading
from copy import deepcopy
from pathlib import Path

import pytest

import bench
from kestrel_bench import sandbox

TOOLS = Path(__file__).parents[1] / ".tools"
SANDBOXED, _SANDBOX = {}, threading.Lock()

# A fork may add patterns to bench.py. These tests, and their scripted models, know only the five.
for _name in bench.PATTERNS.keys() - {"single", "skills", "subagents", "handoffs", "router"}:
    del bench.PATTERNS[_name]

# Tests run side by side, and threads that spin would slow each other down.
os.environ.setdefault("KESTREL_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# With every library of the project loaded, the default collects far too often.
gc.set_threshold(50_000)


def pytest_collection_finish():
    gc.freeze()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if {"browser", "llama_server"} & set(item.fixturenames):
            item.add_marker("more")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """Two shortcuts, for a test and the fixtures it builds, unless it is marked as needing none."""
    marks = {mark.name for mark in item.iter_markers()}
    with pytest.MonkeyPatch.context() as patch:
        if not marks & {"pixels", "more"}:
            patch.setattr("matplotlib.figure.Figure.savefig", lambda *args, **options: None)
        if not marks & {"fresh_sandbox", "more"}:
            patch.setattr(sandbox, "_run", _run_once)
        return (yield)


def _run_once(*request, run=sandbox._run):
    with _SANDBOX:
        if (key := repr(request)) not in SANDBOXED:
            SANDBOXED[key] = run(*request)
        return deepcopy(SANDBOXED[key])


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _no_skip((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _no_skip((yield))


def _no_skip(report):
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"CI skips nothing: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def tiny_model():
    """SmolLM2-135M as a GGUF file. The first use downloads 0.3 GB and converts it."""
    from kestrel_bench.models.files import resolve

    return resolve("smollm2-135m", print).path


def program(name):
    """The path of a real program, from .ci/run's folder or PATH. Users need not have it."""
    return next(map(str, TOOLS.glob(f"*/bin/{name}")), shutil.which(name)) or pytest.skip(
        f"{name} is not installed"
    )


@pytest.fixture(scope="session")
def llama_server():
    return program("llama-server")
