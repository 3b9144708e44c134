"""The script inside the sandbox: a request on standard input, a line of JSON for each call.

The worker runs none of the model's code. It forks for each call, and the fork reports on a pipe of
its own: READY once it is confined, LOADED once the module is imported, then the outcome. All after
READY may be forged, which gains nothing: it can only state the value that this one call returns.
"""

from __future__ import annotations

import contextlib
import importlib
import json
import math
import os
import random
import re
import resource
import select
import shutil
import signal
import site
import sys
import time
import traceback
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kestrel_bench.grading.sandbox import linux
else:
    import linux  # run by path, with no package in reach

CPU_SECONDS = 2
WALL_SECONDS = 10  # only for code that sleeps or blocks
MEMORY_BYTES = 256 << 20
FILE_BYTES = 1 << 20
NEW_FILES = 32
RESULT_BYTES = 1 << 16
TICK = 0.02
READY, LOADED = b"R", b"L"
PIPE = 3
TIMED_OUT = "timed out"  # one text for both clocks, so that a busy machine can't change it

# Imported once rather than in every fork.
COMMON = ("dataclasses", "datetime", "enum", "fractions", "typing")
# These link to system libraries, which are out of reach once files are confined.
LINKED = ("zlib", "binascii", "_bz2", "_lzma", "_hashlib", "_ssl", "_sqlite3", "_uuid", "pyexpat")

Outcome = tuple[Any, str | None, bool]  # value, error, loaded


def main() -> None:
    request = json.load(sys.stdin)
    mechanism, folder = request["mechanism"] or "", Path.cwd()
    for name in COMMON + LINKED:
        with contextlib.suppress(ImportError):
            importlib.import_module(name)
    site.setquit()
    os.environ.clear()
    del sys.modules["linux"]
    library = [Path(entry) for entry in sys.path[1:] if os.path.isdir(entry)]
    sys.path[:] = map(str, [folder, *library])
    null = os.open(os.devnull, os.O_RDWR)
    if mechanism.startswith("landlock"):
        linux.landlock(library, folder)
    elif mechanism.startswith("namespaces"):
        linux.namespaces(library, folder)

    broken: dict[str, Outcome] = {}  # so that a hang at import is waited for only once
    for call in request["calls"]:
        outcome = broken.get(call[0])
        if outcome is None:
            lay_out(folder, request["files"])
            outcome = fork(call, folder, null, seccomp=mechanism.endswith("seccomp"))
        if not outcome[2]:
            broken[call[0]] = outcome
        print(json.dumps(outcome), flush=True)


def lay_out(folder: Path, files: dict[str, str]) -> None:
    for entry in list(folder.iterdir()):
        if entry.is_dir() and not entry.is_symlink():
            shutil.rmtree(entry)
        else:
            entry.unlink()
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode("utf-8", "surrogatepass"))


def fork(call: list[Any], folder: Path, null: int, seccomp: bool) -> Outcome:
    most_files = count_files(folder) + NEW_FILES
    reader, writer = os.pipe()
    pid = os.fork()
    if pid == 0:
        try:
            confine(writer, null, seccomp)
            os.write(PIPE, READY)
            report = json.dumps(perform(folder, *call)).encode()
            while report:
                report = report[os.write(PIPE, report) :]
        finally:
            os._exit(0)
    os.close(writer)
    data, stopped = watch(reader, folder, most_files)
    os.close(reader)
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, signal.SIGKILL)  # it may have closed the pipe and lived on
    _, status, usage = os.wait4(pid, 0)
    if not data.startswith(READY):
        raise OSError("a case's process could not be confined")
    loaded = data.startswith(READY + LOADED)
    if count_files(folder) > most_files:
        stopped = "wrote too many files"
    if stopped:
        return None, stopped, loaded
    with contextlib.suppress(ValueError, TypeError, RecursionError):
        value, error = json.loads(data[1 + loaded :])
        if error is None and loaded:
            return plain(value), None, loaded
        if error and isinstance(error, str):
            return None, error, loaded
    spent = os.WIFSIGNALED(status) and usage.ru_utime + usage.ru_stime > 0.75 * CPU_SECONDS
    return None, TIMED_OUT if spent else "the process ended without a result", loaded


def watch(reader: int, folder: Path, most_files: int) -> tuple[bytes, str | None]:
    """What the fork writes until it closes the pipe, and the limit that it broke, if any."""
    data, waited = b"", 0.0
    while waited < WALL_SECONDS:
        start = time.monotonic()
        if select.select([reader], [], [], TICK)[0]:
            if not (chunk := os.read(reader, RESULT_BYTES)):
                return data, None
            data += chunk
        if len(data) > RESULT_BYTES:
            return data, "the result is too large"
        if count_files(folder) > most_files:
            return data, None
        # Time for which the worker itself stood still (overload, suspension) is not the case's.
        waited += min(time.monotonic() - start, 2 * TICK)
    return data, TIMED_OUT


def count_files(folder: Path) -> int:
    return sum(len(folders) + len(files) for _, folders, files in os.walk(folder))


def confine(writer: int, null: int, seccomp: bool) -> None:
    for standard in (0, 1, 2):
        os.dup2(null, standard)
    os.dup2(writer, PIPE)
    os.closerange(PIPE + 1, max(writer, null) + 1)
    limit(resource.RLIMIT_CPU, CPU_SECONDS)
    limit(resource.RLIMIT_FSIZE, FILE_BYTES)
    limit(resource.RLIMIT_NOFILE, 32)
    limit(resource.RLIMIT_NPROC, 0)
    limit(resource.RLIMIT_CORE, 0)
    if sys.platform == "darwin":  # which has no usable RLIMIT_AS
        signal.signal(signal.SIGVTALRM, check_memory)
        signal.setitimer(signal.ITIMER_VIRTUAL, TICK, TICK)
    else:
        limit(resource.RLIMIT_AS, MEMORY_BYTES)
    random.seed(0)
    if seccomp:
        linux.seccomp()


def limit(kind: int, value: int) -> None:
    resource.setrlimit(kind, (value, value))


def check_memory(*_: object) -> None:
    if resource.getrusage(resource.RUSAGE_SELF).ru_maxrss > MEMORY_BYTES:
        raise MemoryError


def perform(folder: Path, module: str, function: str, arguments: Any) -> tuple[Any, str | None]:
    try:
        imported = importlib.import_module(module)
        os.write(PIPE, LOADED)
        return plain(getattr(imported, function)(**arguments)), None
    except MemoryError:
        return None, "MemoryError"  # where it strikes varies, so no line is given
    except BaseException as error:
        return None, explain(error, f"{folder}/")


def plain(value: Any, depth: int = 0) -> Any:
    """Exact types only: a subclass could bring its own idea of equality."""
    kind = type(value)
    if depth > 20:
        raise ValueError("the result is nested too deeply")
    if kind is float or kind is Decimal:
        if not math.isfinite(value):
            raise ValueError(f"the result is {value}")
        return float(value)
    if kind is int and value.bit_length() > 1000:
        raise ValueError("the result is too large")
    if value is None or kind is bool or kind is int or kind is str:
        return value
    if kind is list or kind is tuple:
        return [plain(item, depth + 1) for item in value]
    if kind is dict and all(type(key) is str for key in value):
        return {key: plain(item, depth + 1) for key, item in value.items()}
    raise TypeError(f"the result has type {kind.__name__}, which is not a plain value")


def explain(error: BaseException, prefix: str) -> str:
    """The error and the innermost line of the model's own that led to it, with no real path."""
    text = f"{type(error).__name__}: {error}".removesuffix(": ")
    if isinstance(error, ImportError):
        text = re.sub(r" \((/.*|unknown location)\)", "", text)
    text = text.replace(prefix, "").replace(prefix[:-1], ".")[:2000]
    places = [
        f"{frame.f_code.co_filename.removeprefix(prefix)}:{line}: "
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_code.co_filename.startswith(prefix)
    ]
    return "".join(places[-1:]) + text


if __name__ == "__main__":
    main()
