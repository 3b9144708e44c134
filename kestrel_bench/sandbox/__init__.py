"""Run functions that a model wrote in a sandbox, and return JSON values. See docs/sandbox.md."""

import contextlib
import functools
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from kestrel_bench.core.errors import UsageError
from kestrel_bench.sandbox import macos

_WORKER = Path(__file__).resolve().with_name("worker.py")
# Namespaces first: Landlock keeps a file from being read, but not from being seen.
_CANDIDATES = {"linux": ("namespaces+seccomp", "landlock+seccomp"), "darwin": ("sandbox-exec",)}
_PROBE = """
import decimal, os
def attempt(path, flags):
    try:
        os.close(os.open(path, flags))
    except OSError:
        return "refused"
    return "opened"
"""


class SandboxError(RuntimeError):
    """The sandbox itself failed. This is never the model's fault, so the episode isn't scored."""


@dataclass(frozen=True)
class Call:
    module: str  # dotted, as in an import
    function: str
    arguments: Mapping[str, Any]
    positional: tuple[Any, ...] = ()


@dataclass(frozen=True)
class Result:
    value: Any  # plain JSON; None after an error
    error: str | None
    loaded: bool  # whether the module could be imported


@functools.cache
def mechanism() -> str | None:
    """The name of the first kind of sandbox that works on this machine, or None."""
    return next((name for name in _CANDIDATES.get(sys.platform, ()) if _confines(name)), None)


def run_calls(
    files: Mapping[str, str], calls: Sequence[Call], *, unsafe: bool = False
) -> list[Result]:
    """Make each call in a fresh process, on a fresh copy of `files` (relative path to text).

    With `unsafe`, the calls run even if no sandbox works here. One that works is always used.
    """
    for name in files:
        path = PurePosixPath(name)
        if path.is_absolute() or ".." in path.parts or not path.parts:
            raise ValueError(f"{name!r} is not a path inside the sandbox's folder")
    if not hasattr(os, "fork"):
        raise UsageError("The coding round needs Linux or macOS. On Windows, run it under WSL.")
    if mechanism() is None and not unsafe:
        raise UsageError(
            "This system offers no sandbox for the model's code. Use --round questions, "
            "or pass --unsafe-no-sandbox to run that code with your own rights."
        )
    return _run(mechanism(), files, calls)


def tidy(text: str, limit: int = 300) -> str:
    """The text as one short line without memory addresses, so that a replay gets the same text."""
    text = re.sub(r"\b0x[0-9a-fA-F]{6,}", "0x...", text)
    text = " ".join("".join(c if c.isprintable() else " " for c in text).split())
    return text if len(text) <= limit else text[: limit - 3] + "..."


def _confines(name: str) -> bool:
    """Whether code under this mechanism can open its own file, and can't open one outside."""
    with tempfile.NamedTemporaryFile() as outside:
        calls = [
            Call("probe", "attempt", {"path": path, "flags": flags})
            for path in ("probe.py", outside.name)
            for flags in (os.O_RDONLY, os.O_WRONLY)
        ]
        try:
            results = _run(name, {"probe.py": _PROBE}, calls)
        except SandboxError:
            return False
    return [result.value for result in results] == ["opened", "opened", "refused", "refused"]


def _run(name: str | None, files: Mapping[str, str], calls: Sequence[Call]) -> list[Result]:
    request = {
        "mechanism": name,
        "files": dict(files),
        "calls": [[c.module, c.function, c.positional, dict(c.arguments)] for c in calls],
    }
    try:
        with tempfile.TemporaryDirectory(prefix="kestrel-sandbox-") as temporary:
            folder = Path(temporary).resolve() / "work"
            folder.mkdir()
            python = macos.python(folder, _WORKER) if name == "sandbox-exec" else [sys.executable]
            output = _run_worker([*python, "-S", "-B", str(_WORKER)], folder, json.dumps(request))
    except OSError as error:
        raise SandboxError(f"The sandbox could not run: {error}") from error
    rows = [json.loads(line) for line in output.splitlines()]
    if len(rows) != len(calls):
        raise SandboxError(f"The sandbox answered {len(rows)} of {len(calls)} calls.")
    return [Result(value, error and tidy(error), loaded) for value, error, loaded in rows]


def _run_worker(command: list[str], folder: Path, request: str) -> bytes:
    environment = {"PYTHONHASHSEED": "0", "PYTHONUTF8": "1", "TZ": "UTC"}
    if "LD_LIBRARY_PATH" in os.environ:  # some Pythons can't start without it; the worker drops it
        environment["LD_LIBRARY_PATH"] = os.environ["LD_LIBRARY_PATH"]
    with subprocess.Popen(
        command,
        cwd=folder,
        env=environment,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,  # cuts it off from the terminal, and lets killpg stop it all
    ) as worker:
        try:
            output, complaint = worker.communicate(request.encode())
        except BaseException:
            with contextlib.suppress(OSError):
                os.killpg(worker.pid, signal.SIGKILL)
            raise
    if worker.returncode:
        lines = complaint.decode(errors="replace").splitlines() or [f"status {worker.returncode}"]
        raise SandboxError(f"The sandbox failed: {tidy(lines[-1])}")
    return output
