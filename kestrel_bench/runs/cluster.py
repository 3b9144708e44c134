"""Models on Dask workers. Only the calls go there: episodes, the budget and the log stay here."""

import atexit
import threading
import time
import uuid
from collections import Counter
from collections.abc import Iterator, Mapping
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

from kestrel_bench.core.errors import ServerError, UsageError
from kestrel_bench.core.model import Json, Model, ModelChoice
from kestrel_bench.core.progress import say
from kestrel_bench.runs.command import open_models

_Choices = Mapping[str, ModelChoice]
_CONNECT_SECONDS = 10
_RESTART_SECONDS = 15  # for Dask to bring a worker back, when none is left
# By default a worker may hold a core's share of the memory, and is killed for loading more.
_WORKER = "dask worker {} --nworkers 1 --nthreads 1 --memory-limit 0"
_DESCRIBED = ("name", "server", "identity", "details", "context", "may_cut")


@contextmanager
def open_on_cluster(address: str, choices: _Choices) -> Iterator[dict[str, Model]]:
    """Open the models on every worker, and give them as one model with all of the slots."""
    try:
        from distributed import Client
    except ImportError:
        raise UsageError('--cluster needs Dask: pip install ".[cluster]"') from None
    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError):
        raise UsageError(
            f"no Dask scheduler answers at {address}; start one with `dask scheduler`"
        ) from None
    with client:
        if not (threads := client.nthreads()):
            raise UsageError(f"{address} has no worker; start one with `{_WORKER.format(address)}`")
        workers = _Workers(client, choices)
        try:
            described = workers.open(list(threads))
            say(f"Cluster: {len(threads)} workers with {described['main']['name']}")
            slots = sum(threads.values())
            yield {
                role: Model(**facts, slots=slots, complete=partial(workers.complete, role))
                for role, facts in described.items()
            }
        finally:
            with suppress(OSError):
                client.run(_close, workers.run, on_error="ignore")


class _Workers:
    def __init__(self, client: Any, choices: _Choices) -> None:
        self._client, self._choices, self.run = client, choices, uuid.uuid4().hex
        self._described: Mapping[str, Json] = {}
        self._busy: Counter[str] = Counter()
        self._last: dict[int, str] = {}  # the worker whose prompt cache has each conversation
        self._lock = threading.Lock()

    def open(self, workers: list[str]) -> Mapping[str, Json]:
        job = (_describe, self.run, self._choices)
        pinned = {w: self._client.submit(*job, workers=[w], pure=False) for w in workers}
        described: list[Json] = [self._result(future, w) for w, future in pinned.items()]
        self._described = described[0]
        for other in described:
            _check_alike(self._described, other)
        return self._described

    def complete(self, role: str, body: Json) -> Json:
        """Dask sends the call elsewhere if its worker is lost."""
        conversation, threads = hash(str(body["messages"][:2])), self._client.nthreads()
        with self._lock:
            last = self._last.get(conversation)
            order = {
                w: (self._busy[w] >= slots, w != last, self._busy[w])
                for w, slots in threads.items()
            }
            worker = self._last[conversation] = min(order, key=order.__getitem__, default="")
            self._busy[worker] += 1
        call = partial(_complete, self.run, self._choices, self._described, role, body)
        where = {"workers": [worker], "allow_other_workers": True} if worker else {}
        try:
            response: Json = self._result(self._client.submit(call, pure=False, **where))
            return response
        finally:
            with self._lock:
                self._busy[worker] -= 1

    def _result(self, future: Any, worker: str | None = None) -> Any:
        """A task's result. Dask itself would wait for ever for `worker`, or for any at all."""
        from distributed import KilledWorker, TimeoutError

        seen = time.monotonic()
        while True:
            try:
                with suppress(TimeoutError):
                    future.exception(timeout=1)
                if future.done():
                    return future.result()
                alive = self._client.nthreads()
            except KilledWorker:
                raise _lost("each worker that took the call died") from None
            except (CancelledError, OSError):
                raise _lost("the scheduler was lost") from None
            if worker and worker not in alive:  # one that restarts has another address
                raise _lost("a worker died while it opened the model")
            if alive:
                seen = time.monotonic()
            elif time.monotonic() - seen > _RESTART_SECONDS:
                raise _lost("every worker was lost")


def _lost(what: str) -> ServerError:
    return ServerError(
        f"{what}, perhaps for want of memory; see Dask's log, and start each worker with "
        f"`{_WORKER.format('SCHEDULER')}`",
        gone=True,
    )


def _check_alike(models: Mapping[str, Json], others: Mapping[str, Json]) -> None:
    for role, model in models.items():
        ours, theirs = model["identity"], others[role]["identity"]
        if ours != theirs:
            differing = ", ".join(key for key in ours | theirs if ours.get(key) != theirs.get(key))
            raise UsageError(
                f"the workers' models differ in {differing}; install the same on every worker"
            )


# The rest runs on a worker, which opens a run's models at its first task.

_open: dict[str, tuple[dict[str, Model], ExitStack]] = {}
_opening = threading.Lock()


def _models(run: str, choices: _Choices) -> dict[str, Model]:
    with _opening:
        if run not in _open:
            stack = ExitStack()
            _open[run] = stack.enter_context(open_models(choices)), stack
            atexit.register(_close, run)
        return _open[run][0]


def _close(run: str) -> None:
    if opened := _open.pop(run, None):
        opened[1].close()


def _describe(run: str, choices: _Choices) -> Mapping[str, Json]:
    models = _models(run, choices)
    return {role: {key: getattr(m, key) for key in _DESCRIBED} for role, m in models.items()}


def _complete(
    run: str, choices: _Choices, described: Mapping[str, Json], role: str, body: Json
) -> Json:
    _check_alike(described, _describe(run, choices))  # a worker may have joined since the start
    return _models(run, choices)[role].complete(body)
