"""The reply cache: every finished call under --results, by the model and the whole request.

It keeps the calls of an episode that was cut short, and lets a run take what another has paid for.
The logs feed it, so deleting it loses only the calls of episodes that were never logged.
"""

import hashlib
import json
import sqlite3
import threading
from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

from kestrel_bench.core.client import Exchange, Mismatch, request_text
from kestrel_bench.core.errors import UsageError
from kestrel_bench.core.log import Log, writable
from kestrel_bench.core.model import Json
from kestrel_bench.core.records import Key, Record
from kestrel_bench.core.tools import TOOLS

FILE = "replies.sqlite"

Runs = Mapping[Path, Json]  # each run's folder, and its run.json
Sources = Mapping[str, str]  # for "main" and perhaps "second": all that can change its replies

_TABLES = """
PRAGMA synchronous = OFF;
PRAGMA secure_delete = ON;
CREATE TABLE IF NOT EXISTS replies (key BLOB, run TEXT, reply TEXT, PRIMARY KEY (key, run));
CREATE INDEX IF NOT EXISTS by_run ON replies (run);
CREATE TABLE IF NOT EXISTS runs (run TEXT PRIMARY KEY, bytes_read INTEGER);
"""
_INSERT = "INSERT OR IGNORE INTO replies VALUES (?, ?, ?)"
_STORED = ("response", "fault", "seconds", "retries", "retried_usage")


def identifies_weights(model: Json) -> bool:
    """Whether a model, as run.json describes it, is known by a hash and not just by a name."""
    return any(model["identity"].get(field) for field in ("sha256", "digest"))


def sources_of(run: Json) -> Sources:
    """Where only a name tells one model from another, the run's --name counts too."""
    models = {"main": run["model"], "second": run["second_model"]}
    sources = {
        role: json.dumps(
            [role, model["identity"], host, identifies_weights(model) or run["name"]],
            sort_keys=True,
        )
        for (role, model), host in zip(models.items(), run.get("hosts", ["", ""]), strict=False)
        if model
    }
    tools = run["settings"].get("tools")
    return {**sources, TOOLS: sources["main"] + tools} if tools else sources


class CallKeys:
    """The cache key of each call of one episode, in turn."""

    def __init__(self, sources: Sources, episode: Key) -> None:
        self._sources, self._episode = sources, episode
        self._sent: Counter[str] = Counter()

    def __call__(self, request: Json) -> bytes:
        text = request_text({**request, "model": self._sources[request["model"]]})
        if request.get("temperature") != 0:  # a sample belongs to one call of one episode
            self._sent[text] += 1
            text += json.dumps([self._episode, self._sent[text]])
        return hashlib.sha256(text.encode()).digest()


class ReplyCache:
    """One run's view of the cache: the replies of `runs`, of which it is the first."""

    def __init__(self, runs: Runs, on_disk: bool) -> None:
        self._runs, folder = runs, next(iter(runs))
        self._run, self._visible = folder.name, [each.name for each in runs]
        self.keys = partial(CallKeys, sources_of(runs[folder]))
        self.reused_from: set[str] = set()
        self._lock = threading.Lock()
        self._in_flight: WeakValueDictionary[bytes, threading.Lock] = WeakValueDictionary()
        path = folder.with_name(FILE)
        if on_disk:
            with writable(folder):
                path.parent.mkdir(parents=True, exist_ok=True)
        try:
            self._db = _connect(path if on_disk else ":memory:")
        except sqlite3.OperationalError as error:
            raise UsageError(f"can't use {path}: {error}; choose another --results") from None
        except sqlite3.DatabaseError:  # damaged, as a power cut can leave it
            path.unlink()
            self._db = _connect(path)
        for (run,) in self._execute("SELECT run FROM runs"):
            if not folder.with_name(run).exists():  # a deleted run takes its replies with it
                self._execute("DELETE FROM replies WHERE run = ?", run)
                self._execute("DELETE FROM runs WHERE run = ?", run)
        self._execute("INSERT OR IGNORE INTO runs VALUES (?, 0)", self._run)

    def close(self) -> None:
        with self._lock:
            self._db.close()

    def get(self, key: bytes) -> Exchange | None:
        found = dict(self._execute("SELECT run, reply FROM replies WHERE key = ?", key))
        if not (run := next((run for run in self._visible if run in found), None)):
            return None
        self.reused_from |= {run} - {self._run}
        return Exchange(**json.loads(found[run]))

    def replay(self, episode: Key) -> Callable[[Json], Exchange]:
        """An episode's `send` that calls no model. A request that is missing raises `Mismatch`."""
        keys = self.keys(episode)

        def send(request: Json) -> Exchange:
            if not (exchange := self.get(keys(request))):
                raise Mismatch
            return exchange

        return send

    def lock_for(self, key: bytes) -> threading.Lock:
        """A request that is already in flight is waited for, and not sent a second time."""
        with self._lock:
            return self._in_flight.setdefault(key, threading.Lock())

    def put(self, key: bytes, request: Json, exchange: Exchange) -> None:
        self._execute(_INSERT, key, self._run, _as_text(request, exchange))

    def forget_if_unsound(self, record: Record) -> None:
        """Drop the replies of a server that cut the prompt, since it may be put right."""
        keys = self.keys(record.key)
        for call in record.calls if _is_unsound(record) else ():
            self._execute("DELETE FROM replies WHERE key = ?", keys(call.request))

    def fill(self) -> bool:
        """Feed the cache from the logs, and say whether it holds anything for this run."""
        for folder, run in self._runs.items():
            self._feed(Log(folder), sources_of(run))
        any_reply = "SELECT 1 FROM replies WHERE run = ? LIMIT 1"
        return any(self._execute(any_reply, run) for run in self._visible)

    def _feed(self, log: Log, sources: Sources) -> None:
        """Take in the lines that a log has gained since it was last read."""
        run = log.folder.name
        read = dict(self._execute("SELECT run, bytes_read FROM runs")).get(run, 0)
        self._execute("BEGIN IMMEDIATE")
        for record in log.lines_from(read if read <= log.size else 0):
            keys = CallKeys(sources, record.key)
            for request, exchange in () if _is_unsound(record) else record.exchanges():
                if (exchange.response or exchange.fault) and request.get("model") in sources:
                    self._execute(_INSERT, keys(request), run, _as_text(request, exchange))
        self._execute("REPLACE INTO runs VALUES (?, ?)", run, log.size)
        self._execute("COMMIT")

    def _execute(self, statement: str, *values: object) -> list[Any]:
        try:
            with self._lock:
                return self._db.execute(statement, values).fetchall()
        except sqlite3.DatabaseError as error:  # a full disk, most likely
            raise OSError(f"can't use {FILE}, which is safe to delete: {error}") from None


def _connect(path: Path | str) -> sqlite3.Connection:
    db = sqlite3.connect(path, timeout=60, isolation_level=None, check_same_thread=False)
    db.executescript(_TABLES)
    return db


def _is_unsound(record: Record) -> bool:
    """Whether the server is to blame although every call got its reply."""
    return record.error_by == "server" and all(call.reply or call.fault for call in record.calls)


def _as_text(request: Json, exchange: Exchange) -> str:
    stored = {name: getattr(exchange, name) for name in _STORED}
    return json.dumps({**stored, "request": request if request.get("fresh") else None})
