"""One command's use of one run, and how an episode's request gets its reply within it."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path

from kestrel_bench.core.client import Exchange, Live
from kestrel_bench.core.errors import CallFailed, Paused, model_changed
from kestrel_bench.core.log import Log
from kestrel_bench.core.model import Json, Model, ModelChoice
from kestrel_bench.core.prices import prices_of
from kestrel_bench.core.progress import say
from kestrel_bench.core.records import Key
from kestrel_bench.core.tools import TOOLS
from kestrel_bench.grading.marks import Marks
from kestrel_bench.models.engines import open_model
from kestrel_bench.runs.budget import Meter
from kestrel_bench.runs.cache import ReplyCache, Runs
from kestrel_bench.runs.folders import reusable_runs
from kestrel_bench.runs.marking import marks_file
from kestrel_bench.runs.plan import Plan
from kestrel_bench.runs.play import RunConfig
from kestrel_bench.suites.built_in import location_of

_HELLO = {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 16}


@contextmanager
def open_models(choices: Mapping[str, ModelChoice]) -> Iterator[dict[str, Model]]:
    """Open the "main" model, and the "second" if there is one, on this machine."""
    with ExitStack() as stack:
        yield {role: stack.enter_context(open_model(c, say)) for role, c in choices.items()}


class Command:
    """What all of a command's episodes share: the run, its models, marks, budget and reply cache.

    A run has one model, so a server that answers under another name is an error, and inherits no
    reply. With `ask_names`, that is found out before anything is reused.
    """

    def __init__(
        self,
        plan: Plan,
        models: Mapping[str, Model],
        folder: Path,
        header: Json,
        stored: Runs,
        ask_names: bool = False,
    ) -> None:
        settings, earlier = plan.settings, stored.get(folder, header)
        header["suite_location"] = settings.suite and location_of(settings.suite, folder)
        header["prices"] = header["prices"] or earlier["prices"]
        self.plan, self.settings, self.models = plan, settings, models
        self.folder, self.header = folder, header
        self.is_new, self.is_fresh = not folder.exists(), earlier["fresh"]
        self.meter = Meter(settings.budget, {**prices_of(header), **settings.judge_price})
        self.marks = Marks(marks_file(folder, header), plan.suite.questions if plan.suite else ())
        config = RunConfig.of(plan.experiment, settings, models)
        self.config = replace(config, mark=self.marks.apply)

        others = {} if self.is_fresh else reusable_runs(folder, header, stored)
        may_reuse = bool(Log(folder).size or others)
        self._names = _names_now(self.meter.guard(models)) if ask_names and may_reuse else {}
        for role, name in _names_in(folder).items():
            if name != self._names.setdefault(role, name):
                raise model_changed(name, self._names[role])
        self.others = {other: run for other, run in others.items() if self._has_our_names(other)}
        self.cache = ReplyCache({folder: header, **self.others}, on_disk=not settings.estimate)
        self.live = Live(models, config.jobs, self._attempt)

    def close(self) -> None:
        self.live.stopped.set()
        self.cache.close()

    def _has_our_names(self, folder: Path) -> bool:
        return all(name == self._names.get(role, name) for role, name in _names_in(folder).items())

    def _attempt(self, request: Json, complete: Callable[[], Json]) -> Json:
        return self.meter.spend(request, lambda: self._check_name(request["model"], complete()))

    def _check_name(self, role: str, response: Json) -> Json:
        name, model = response.get("model"), self.models[role]
        # Ollama, for one, echoes the name as it was typed, which says nothing of the model.
        typed = self.settings.models[role].model, model.identity.get("model")
        is_echo = model.server != "unknown" and name in typed
        if name and name != self._names.setdefault(role, name) and not is_echo:
            error = model_changed(self._names[role], name)
            error.usage = response.get("usage")
            raise error
        return response


class EpisodeCalls:
    """The `send` of one episode. It pauses the episode if `must_wait(spent)` is true."""

    def __init__(self, command: Command, episode: Key, must_wait: Callable[[float], bool]) -> None:
        self._command, self._must_wait = command, must_wait
        self._keys = command.cache.keys(episode)
        self._spent = 0.0  # in the budget's unit
        self._agent, self._calls, self._since = "starting", 0, time.monotonic()

    def __call__(self, request: Json) -> Exchange:
        command, key = self._command, self._keys(request)
        with command.cache.lock_for(key):
            if not (exchange := command.cache.get(key)):
                exchange = self._ask(request)
                if not exchange.error:
                    command.cache.put(key, request, exchange)
        # A cached call counts too, or a long episode would go first again in every command.
        # Calls that run side by side share the time that they take.
        sharing = command.config.jobs if command.meter.unit == "seconds" else 1
        self._spent += command.meter.cost(request, exchange) / sharing
        return exchange

    def _ask(self, request: Json) -> Exchange:
        if (tools := self._command.config.tools) and request["model"] == TOOLS:
            return Exchange({"result": tools.run(request["name"], request["arguments"])})
        if self._must_wait(self._spent):
            raise Paused
        return self._command.live(request)

    def note_agent(self, agent: str) -> None:
        self._agent, self._calls, self._since = agent or "agent", self._calls + 1, time.monotonic()

    def activity(self) -> str:
        return f"{self._agent}, call {self._calls}, {time.monotonic() - self._since:.0f} s"


def _names_now(models: Mapping[str, Model]) -> dict[str, str]:
    """One tiny call to each server of an unknown kind, as it may list one name and be another."""
    names = {}
    for role, model in models.items():
        with suppress(CallFailed, Paused):  # the run's own calls will say what is wrong
            if model.server == "unknown" and (name := model.complete(_HELLO).get("model")):
                names[role] = name
    return names


def _names_in(folder: Path) -> dict[str, str]:
    """The names in the first episodes of a log, which are enough to meet each model."""
    scored = (record for record in Log(folder).lines_from(0) if record.score is not None)
    calls = (call for record in islice(scored, 200) for call in record.calls)
    named = [(call.request.get("model"), (call.reply or {}).get("model")) for call in calls]
    return {role: name for role, name in reversed(named) if name}
