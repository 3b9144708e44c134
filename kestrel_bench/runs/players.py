"""Where episodes are played: on this machine, or on a Dask cluster's workers."""

from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from kestrel_bench.core.client import Live
from kestrel_bench.core.model import Json, Model, ModelChoice
from kestrel_bench.core.progress import say
from kestrel_bench.core.threads import DaemonThreads
from kestrel_bench.models.engines import open_model
from kestrel_bench.models.preflight import Finding, preflight
from kestrel_bench.runs.play import Planned, Played, Stage

_RECORDED = ("name", "server", "context", "identity", "details")


@dataclass(frozen=True)
class Players:
    models: Mapping[str, Json]  # "main", and perhaps "second", as run.json has them
    jobs: int  # episodes at a time
    submit: Callable[[Stage, Planned], Future[Played]]
    preflight: Callable[[dict[str, Any]], list[Finding]]
    activity: Callable[[], str]


@contextmanager
def on_this_machine(choices: Mapping[str, ModelChoice]) -> Iterator[Players]:
    with ExitStack() as stack:
        models = {role: stack.enter_context(open_model(c, say)) for role, c in choices.items()}
        jobs = _jobs(choices["main"], models["main"])
        live, threads = Live(models, jobs), DaemonThreads()
        stack.callback(live.stopped.set)
        yield Players(
            {role: {key: getattr(m, key) for key in _RECORDED} for role, m in models.items()},
            jobs,
            lambda stage, planned: threads.submit(stage.play, planned, live),
            lambda needs: [found for m in models.values() for found in preflight(m, **needs)],
            lambda: " ".join(model.activity() for model in models.values()).strip(),
        )


def _jobs(choice: ModelChoice, model: Model) -> int:
    if choice.exact:
        return 1
    if model.server == "embedded":  # further calls would only queue for its one slot
        return model.slots
    return choice.jobs or model.slots
