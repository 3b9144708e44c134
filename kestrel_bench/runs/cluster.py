"""Episodes on Dask workers. Dask schedules, and reruns what a lost worker held; we keep the log."""

from __future__ import annotations

import atexit
import pickle
import sys
import threading
import uuid
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from kestrel_bench.core.errors import UsageError
from kestrel_bench.core.model import Json, ModelChoice
from kestrel_bench.core.progress import say
from kestrel_bench.models.preflight import Finding
from kestrel_bench.runs.play import Played
from kestrel_bench.runs.players import Players, on_this_machine

_Choices = Mapping[str, ModelChoice]
_CONNECT_SECONDS = 10


@contextmanager
def on_cluster(address: str, choices: _Choices) -> Iterator[Players]:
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
    run = uuid.uuid4().hex
    with client:
        threads = client.nthreads()
        if not threads:
            raise UsageError(f"{address} has no worker; start one with `dask worker {address}`")

        def on_every_worker(*job: Any) -> list[Any]:
            pinned = [client.submit(*job, workers=[worker], pure=False) for worker in threads]
            return list(client.gather(pinned))

        try:
            models, *others = on_every_worker(_describe, run, choices)
            for other in others:
                _check_alike(models, other)
            say(f"Cluster: {len(threads)} workers with {models['main']['name']}")
            executor, main = client.get_executor(pure=False), choices["main"]
            yield Players(
                models,
                1 if main.exact else main.jobs or sum(threads.values()),
                lambda *job: executor.submit(_play, run, choices, models, _by_value(job)),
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


def _by_value(job: object) -> bytes:
    """Pickle with the experiment's own code inside, so that workers run today's prompts."""
    import cloudpickle

    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] in ("bench", "calculator", "studies", "shops") and (
            Path(getattr(module, "__file__", None) or "").suffix == ".py"
        ):
            cloudpickle.register_pickle_by_value(module)
    return bytes(cloudpickle.dumps(job))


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
