"""A run's folder: run.json, and the append-only episodes.jsonl. Records are read lazily."""

import hashlib
import json
import os
import re
import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

from kestrel_bench.core.errors import UsageError
from kestrel_bench.core.model import Json
from kestrel_bench.core.progress import say
from kestrel_bench.core.records import UNREADABLE, Key, Record, key_of

FORMAT = 1
_EPISODES = "episodes.jsonl"
# In run.json.
_LISTS = ("patterns", "planned", "not_run", "suite_notes", "explain_notes", "reused_from")
_MAPPINGS = ("baselines", "prices", "authors", "refused_fields", "about", "judges", "hardware")
_SYNC_SECONDS = 1.0  # what a power cut can cost; a killed process loses nothing that was appended


def folder_name(experiment: str, model: str, name: str, identity: Json) -> str:
    digest = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()
    words = (re.sub(r"[^a-z0-9.]+", "-", part.lower())[:48] for part in (experiment, model, name))
    return "-".join(filter(None, [*(word.strip("-.") for word in words), digest[:8]]))


def find_run(given: str, results: Path) -> Path:
    """Return the run that a user means: a path, or under --results a folder's name or a --name.

    Of several runs with one --name, it is the one on which a command was last run.
    """
    for folder in (Path(given), results / given, results / "reference" / given):
        if (folder / "run.json").is_file():
            return folder
    named = []
    for folder in runs_in(results):
        with suppress(UsageError):
            if given and (run := read_run(folder)).get("name") == given:
                # A checkout resets file times, so they only rank runs that recorded no time.
                log = folder / _EPISODES
                named.append((run["last_run"], log.stat().st_mtime if log.exists() else 0, folder))
    if named:
        latest = max(named)[-1]
        if len(named) > 1:
            say(f"{len(named)} runs are named {given}; taking the latest, {latest.name}.")
        return latest
    known = ", ".join(folder.name for folder in runs_in(results)) or "none"
    raise UsageError(f"{given} is not a run: it has no run.json. Runs in {results}: {known}")


def runs_in(results: Path) -> list[Path]:
    return sorted(path.parent for path in results.glob("*/run.json"))


def read_run(folder: Path) -> Json:
    """A folder's run.json, with a default for each field that an earlier release left out."""
    path = folder / "run.json"
    try:
        run: Json = json.loads(path.read_bytes())
        version = run["format"]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise UsageError(
            f"{path} can't be read ({error}); delete it and repeat the run's command to restore it"
        ) from None
    if version != FORMAT:
        raise UsageError(f"{path} has format {version}, not {FORMAT}; update Kestrel Bench")
    defaults: Json = {"fresh": False, "looks": 0, "suite_location": None, "last_run": ""}
    defaults |= {key: [] for key in _LISTS} | {key: {} for key in _MAPPINGS}
    return {**run, **{key: value for key, value in defaults.items() if run.get(key) is None}}


def write_whole(path: Path, content: str | bytes | Iterator[str]) -> None:
    """Replace a file in one step, so that a reader or a crash never finds half of it."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with draft.open("wb") as file:
            for part in [content] if isinstance(content, str | bytes) else content:
                file.write(part if isinstance(part, bytes) else part.encode(errors="replace"))
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


class Log:
    """A run's episodes as of this object's creation. Only their offsets are kept in memory."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._path = folder, folder / _EPISODES
        self.size = self._path.stat().st_size if self._path.exists() else 0
        # Both are found while reading.
        self.damaged: list[int] = []  # numbers of the lines that can't be read
        self.incomplete: set[Key] = set()  # episodes whose last line isn't a valid record

    def __iter__(self) -> Iterator[Record]:
        """The latest record of each episode, stale ones and errors included."""
        return (record for record in self.standing(self._offsets) if not record.moved)

    def scored(self) -> Iterator[Record]:
        """The records that count: neither stale, nor errors, nor unfinished."""
        return (record for record in self if record.score is not None and not record.stale)

    def standing(self, keys: Iterable[Key]) -> Iterator[Record]:
        """The last line of each of these episodes."""
        if not self.size:
            return
        with self._path.open("rb") as file:
            for key in keys:
                file.seek(self._offsets[key])
                if record := _read(file.readline()):
                    yield record
                else:
                    self.incomplete.add(key)

    def lines_from(self, offset: int) -> Iterator[Record]:
        """Every line from this byte on, including those that a later line replaces."""
        return filter(None, (_read(line) for _, line in self._lines(offset)))

    @cached_property
    def _offsets(self) -> dict[Key, int]:
        offsets = {}
        for number, (offset, line) in enumerate(self._lines(0), 1):
            if (key := _key_in(line)) is not None:
                offsets[key] = offset
            elif line.strip() and line.endswith(b"\n"):  # else torn, or still being written
                self.damaged.append(number)
        return offsets

    def _lines(self, offset: int) -> Iterator[tuple[int, bytes]]:
        if offset >= self.size:
            return
        with self._path.open("rb") as file:
            file.seek(offset)
            while offset < self.size and (line := file.readline()):
                yield offset, line
                offset += len(line)


def _read(line: bytes) -> Record | None:
    try:
        return Record(json.loads(line))
    except UNREADABLE:  # edited by hand
        return None


def _key_in(line: bytes) -> Key | None:
    try:
        record = json.loads(line)
        return key_of(record) if record.keys() >= {"ending", "score", "calls", "pool"} else None
    except UNREADABLE:
        return None


class Writer:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._synced = 0.0

    def append(self, record: Record) -> None:
        line = memoryview(json.dumps(record.line, separators=(",", ":")).encode() + b"\n")
        start = os.lseek(self._descriptor, 0, os.SEEK_END)
        try:
            while line:
                line = line[os.write(self._descriptor, line) :]
        except BaseException:  # a full disk, or Ctrl-C
            with suppress(OSError):
                os.ftruncate(self._descriptor, start)
            raise
        if time.monotonic() - self._synced > _SYNC_SECONDS:
            os.fsync(self._descriptor)
            self._synced = time.monotonic()


@contextmanager
def writable(folder: Path) -> Iterator[None]:
    """Turn a failure to make a run's folder into a message with the fix."""
    try:
        yield
    except OSError as error:
        raise UsageError(
            f"can't write to {folder}: {error.strerror}; choose another folder with --results"
        ) from None


@contextmanager
def writing(folder: Path) -> Iterator[Writer]:
    """Be the folder's one writer. The system drops the lock however the process ends."""
    from filelock import FileLock, Timeout

    with writable(folder):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            locked = FileLock(folder / ".lock").acquire(timeout=0)
        except Timeout:
            raise UsageError(
                f"another run is writing to {folder}; wait for it, or start another with --name"
            ) from None
    with locked, (folder / _EPISODES).open("a+b", buffering=0) as file:
        _mend_last_line(folder / _EPISODES)
        yield Writer(file.fileno())
        os.fsync(file.fileno())


def _mend_last_line(path: Path) -> None:
    """End a whole last line, or drop half of one, so that the next doesn't run into it."""
    with path.open("r+b") as file:
        last = b"".join(deque(file, maxlen=1))
        if last.endswith(b"\n"):
            return
        if _key_in(last) is not None:
            file.write(b"\n")
        elif last:
            file.truncate(file.tell() - len(last))
