"""The script inside the sandbox. It reads a request and prints a line of JSON for each call.

The worker runs none of the model's code. It forks a child for each call, which reports on its own
pipe: READY once it is confined, LOADED once the module is imported, then the outcome. The model's
code could forge what follows READY, but could only state a value that it might as well return.
"""

import contextlib
import functools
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
from collections.abc import Callable
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from kestrel_bench.sandbox import linux
else:
    import linux  # this file runs as a script, outside the package

CPU_SECONDS = 2
SLEEP_SECONDS = 10  # asleep or blocked; waiting for a CPU is neither
MEMORY_BYTES = 256 << 20
FILE_BYTES = 1 << 20
NEW_FILES = 32
RESULT_BYTES = 1 << 16
TICK = 0.02
READY, LOADED = b"R", b"L"
PIPE = 3
TIMED_OUT = "timed out"  # for CPU time and sleep alike, so that a busy machine can't change it

# Imported once rather than in every fork.
COMMON = ("dataclasses", "datetime", "enum", "fractions", "typing")
# These link to system libraries, which are out of reach once files are confined.
LINKED = ("zlib", "binascii", "_bz2", "_lzma", "_hashlib", "_ssl", "_sqlite3", "_uuid", "pyexpat")

Outcome = tuple[Any, str | None, bool]  # value, error, loaded


class Handles(NamedTuple):
    """File descriptors that the worker keeps open, and that a child must close."""

    null: int
    proc: int | None  # /proc, which a new root would hide
    ruleset: int | None  # Landlock's rules; for children only, since the worker reads /proc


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
    proc = os.open("/proc", os.O_RDONLY) if os.path.isdir("/proc") else None
    ruleset = linux.landlock(library, folder) if mechanism.startswith("landlock") else None
    handles = Handles(null, proc, ruleset)
    if mechanism.startswith("namespaces"):
        linux.namespaces(library, folder)

    broken: dict[str, Outcome] = {}  # so that a hang at import is waited for only once
    for call in request["calls"]:
        outcome = broken.get(call[0])
        if outcome is None:
            reset_folder(folder, request["files"])
            outcome = run_in_child(call, folder, handles, seccomp=mechanism.endswith("seccomp"))
        if not outcome[2]:
            broken[call[0]] = outcome
        print(json.dumps(outcome), flush=True)


def reset_folder(folder: Path, files: dict[str, str]) -> None:
    for entry in list(folder.iterdir()):
        if entry.is_dir() and not entry.is_symlink():
            shutil.rmtree(entry)
        else:
            entry.unlink()
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode("utf-8", "surrogatepass"))


def run_in_child(call: list[Any], folder: Path, handles: Handles, seccomp: bool) -> Outcome:
    most_files = count_files(folder) + NEW_FILES
    reader, writer = os.pipe()
    pid = os.fork()
    if pid == 0:
        try:
            confine(writer, handles, seccomp)
            os.write(PIPE, READY)
            report = json.dumps(call_function(folder, *call)).encode()
            while report:
                report = report[os.write(PIPE, report) :]
        finally:
            os._exit(0)
    os.close(writer)
    data, stopped = watch(reader, folder, most_files, lambda: is_asleep(pid, handles.proc))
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
            return json_value(value, folder), None, loaded
        if error and isinstance(error, str):
            return None, error, loaded
    spent = os.WIFSIGNALED(status) and usage.ru_utime + usage.ru_stime > 0.75 * CPU_SECONDS
    return None, TIMED_OUT if spent else "the process ended without a result", loaded


def watch(
    reader: int, folder: Path, most_files: int, asleep: Callable[[], bool]
) -> tuple[bytes, str | None]:
    """What the child writes until it closes the pipe, and the limit that it broke, if any."""
    data, slept = b"", 0.0
    while slept < SLEEP_SECONDS:
        sleeping, start = asleep(), time.monotonic()
        if select.select([reader], [], [], TICK)[0]:
            if not (chunk := os.read(reader, RESULT_BYTES)):
                return data, None
            data += chunk
        if len(data) > RESULT_BYTES:
            return data, "the result is too large"
        if count_files(folder) > most_files:
            return data, None
        if sleeping:  # capped, so that the child isn't charged if the worker was suspended
            slept += min(time.monotonic() - start, 10 * TICK)
    return data, TIMED_OUT


def is_asleep(pid: int, proc: int | None) -> bool:
    """Whether it is neither running nor waiting for a CPU or disk. Always true without /proc."""
    if proc is None:
        return True
    try:
        with open(os.open(f"{pid}/stat", os.O_RDONLY, dir_fd=proc), "rb") as stat:
            return stat.read().rpartition(b") ")[2][:1] not in (b"R", b"D")
    except OSError:
        return True


def count_files(folder: Path) -> int:
    return sum(len(folders) + len(files) for _, folders, files in os.walk(folder))


def confine(writer: int, handles: Handles, seccomp: bool) -> None:
    """Close this process's files, limit its resources, and put it in the sandbox."""
    if handles.ruleset is not None:
        linux.restrict(handles.ruleset)
    for standard in (0, 1, 2):
        os.dup2(handles.null, standard)
    os.dup2(writer, PIPE)
    os.closerange(PIPE + 1, max(writer, *filter(None, handles)) + 1)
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


def call_function(
    folder: Path, module: str, function: str, positional: Any, arguments: Any
) -> tuple[Any, str | None]:
    try:
        imported = importlib.import_module(module)
        os.write(PIPE, LOADED)
        return json_value(getattr(imported, function)(*positional, **arguments), folder), None
    except MemoryError:
        return None, "MemoryError"  # where it strikes varies, so no line is given
    except BaseException as error:
        return None, error_text(error, folder)


def json_value(value: Any, folder: Path, depth: int = 0) -> Any:
    """The value as JSON data. A subclass is refused, since it could define its own equality."""
    kind = type(value)
    if depth > 20:
        raise ValueError("the result is nested too deeply")
    if kind is float or kind is Decimal:
        if not math.isfinite(value):
            raise ValueError(f"the result is {value}")
        return float(value)
    if kind is int and value.bit_length() > 1000:
        raise ValueError("the result is too large")
    if value is None or kind is bool or kind is int:
        return value
    if kind is str:
        return stable_paths(value, folder)
    if kind is list or kind is tuple:
        return [json_value(item, folder, depth + 1) for item in value]
    if kind is dict and all(type(key) is str for key in value):
        return {stable_paths(k, folder): json_value(v, folder, depth + 1) for k, v in value.items()}
    raise TypeError(f"the result has type {kind.__name__}, which is not a plain value")


def stable_paths(text: str, folder: Path) -> str:
    """The text with the temporary folder's path replaced, so that a replay gets the same text."""
    for real, fixed in path_aliases(folder):
        text = text.replace(real, fixed)
    return text


@functools.cache
def path_aliases(folder: Path) -> list[tuple[str, str]]:
    temporary = folder.parent
    paths = [(f"{folder}/", ""), (str(folder), "."), (str(temporary), "..")]
    if temporary.parent.name:
        paths.append((str(temporary.parent), "/tmp"))
    return [*paths, (temporary.name, "sandbox"), (temporary.name.upper(), "SANDBOX")]


def error_text(error: BaseException, folder: Path) -> str:
    """The error, led by the line of the model's code that raised it, with no real path."""
    text = f"{type(error).__name__}: {error}".removesuffix(": ")
    if isinstance(error, ImportError):
        text = re.sub(r" \((/.*|unknown location)\)", "", text)
    text, prefix = stable_paths(text, folder)[:2000], f"{folder}/"
    places = [
        f"{frame.f_code.co_filename.removeprefix(prefix)}:{line}: "
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_code.co_filename.startswith(prefix)
    ]
    return "".join(places[-1:]) + text


if __name__ == "__main__":
    main()
