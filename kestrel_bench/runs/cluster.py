"""Episodes on Dask workers. Dask schedules, and reruns what a lost worker held; we keep the log."""

import atexit
import pickle
import sys
import threading
import time
import uuid
from collections.abc import Iterator, Mapping
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from kestrel_bench.core.client import Exchange
from kestrel_bench.core.errors import ServerError, UsageError
from kestrel_bench.core.model import Json, ModelChoice
from kestrel_bench.core.progress import say
from kestrel_bench.core.threads import DaemonThreads
from kestrel_bench.models.preflight import Finding
from kestrel_bench.runs.play import Planned, Played, Stage
from kestrel_bench.runs.players import Players, on_this_machine

_Choices = Mapping[str, ModelChoice]
_CONNECT_SECONDS = 10
_RESTART_SECONDS = 15  # for Dask to bring a worker back, when none is left
# By default a worker may hold a core's share of the memory, and is killed for loading more.
_WORKER = "dask worker {} --nworkers 1 --nthreads 1 --memory-limit 0"


@contextmanager
def on_cluster(address: str, choices: _Choices) -> Iterator[Players]:
    try:
        import cloudpickle
        from distributed import Client
    except ImportError:
        raise UsageError('--cluster needs Dask: pip install ".[cluster]"') from None
    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError):
        raise UsageError(
            f"no Dask scheduler answers at {address}; start one with `dask scheduler`"
        ) from None
    run = uuid.uuid4().hex
    with client:
        threads = client.nthreads()
        if not threads:
            raise UsageError(f"{address} has no worker; start one with `{_WORKER.format(address)}`")

        def on_every_worker(*job: Any) -> list[Any]:
            workers = client.nthreads() or threads
            pinned = {w: client.submit(*job, workers=[w], pure=False) for w in workers}
            try:
                return [_result(client, future, worker) for worker, future in pinned.items()]
            except _Lost as error:
                raise UsageError(str(error)) from None

        def play(stage: Stage, planned: Planned) -> Played:
            job = bytes(cloudpickle.dumps((stage, planned)))
            try:
                played: Played = _result(
                    client, client.submit(_play, run, choices, models, job, pure=False)
                )
            except _Lost as lost:
                error = ServerError(str(lost), gone=True)
                return stage.play(planned, lambda request: Exchange(error=error))
            return played

        try:
            _send_by_value()
            models, *others = on_every_worker(_describe, run, choices)
            for other in others:
                _check_alike(models, other)
            say(f"Cluster: {len(threads)} workers with {models['main']['name']}")
            main = choices["main"]
            yield Players(
                models,
                1 if main.exact else main.jobs or sum(threads.values()),
                lambda stage, planned: DaemonThreads().submit(play, stage, planned),
                lambda needs: [
                    found
                    for each in on_every_worker(_preflight, run, choices, needs)
                    for found in each
                ],
                str,
            )
        finally:
            with suppress(OSError):
                client.run(_close, run, on_error="ignore")


class _Lost(Exception):
    def __str__(self) -> str:
        return (
            f"{self.args[0]}, perhaps for want of memory; see Dask's log, and start each worker "
            f"with `{_WORKER.format('SCHEDULER')}`"
        )


def _result(client: Any, future: Any, worker: str | None = None) -> Any:
    """A task's result. Dask itself would wait for ever for `worker`, or for any worker at all."""
    from distributed import KilledWorker, TimeoutError

    seen = time.monotonic()
    while True:
        try:
            with suppress(TimeoutError):
                future.exception(timeout=1)
            if future.done():
                return future.result()
            alive = client.nthreads()
        except KilledWorker:
            raise _Lost("each worker that took the episode died") from None
        except (CancelledError, OSError):
            raise _Lost("the scheduler was lost") from None
        if worker and worker not in alive:  # one that restarts has another address
            raise _Lost("a worker died while it opened or tested the model")
        if alive:
            seen = time.monotonic()
        elif time.monotonic() - seen > _RESTART_SECONDS:
            raise _Lost("every worker was lost")


def _send_by_value() -> None:
    """Have pickles hold the experiment's own code, so that workers run today's prompts."""
    import cloudpickle

    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] in ("bench", "calculator", "studies", "shops", "decide") and (
            Path(getattr(module, "__file__", None) or "").suffix == ".py"
        ):
            cloudpickle.register_pickle_by_value(module)


def _check_alike(models: Mapping[str, Json], others: Mapping[str, Json]) -> None:
    for role, model in models.items():
        ours, theirs = model["identity"], others[role]["identity"]
        if ours != theirs:
            differing = ", ".join(key for key in ours | theirs if ours.get(key) != theirs.get(key))
            raise UsageError(
                f"the workers' models differ in {differing}; install the same on every worker"
            )


# The rest runs on a worker, which opens a run's model at its first episode.

_open: dict[str, tuple[Players, ExitStack]] = {}
_opening = threading.Lock()


def _players(run: str, choices: _Choices) -> Players:
    with _opening:
        if run not in _open:
            stack = ExitStack()
            _open[run] = stack.enter_context(on_this_machine(choices)), stack
            atexit.register(_close, run)
        return _open[run][0]


def _close(run: str) -> None:
    if opened := _open.pop(run, None):
        opened[1].close()


def _describe(run: str, choices: _Choices) -> Mapping[str, Json]:
    return _players(run, choices).models


def _preflight(run: str, choices: _Choices, needs: dict[str, Any]) -> list[Finding]:
    return _players(run, choices).preflight(needs)


def _play(run: str, choices: _Choices, models: Mapping[str, Json], job: bytes) -> Played:
    players = _players(run, choices)
    _check_alike(models, players.models)  # a worker may have joined since the start
    return players.submit(*pickle.loads(job)).result()
