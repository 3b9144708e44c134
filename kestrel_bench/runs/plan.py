"""Which episodes a command asks for, and which logged ones still hold."""

from __future__ import annotations

import json
from argparse import Namespace
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from itertools import chain

from kestrel_bench.core.errors import UsageError
from kestrel_bench.core.experiment import Experiment
from kestrel_bench.core.log import Log
from kestrel_bench.core.model import Json
from kestrel_bench.core.records import Key, Record
from kestrel_bench.core.task import Task
from kestrel_bench.runs.play import Planned, Stage
from kestrel_bench.runs.settings import Settings
from kestrel_bench.suites.load import load_suite

_Tasks = dict[tuple[str, str, str], Task]  # by condition, round and id


class Plan:
    def __init__(self, experiment: Experiment, settings: Settings) -> None:
        self.suite = load_suite(settings.suite) if settings.suite else None
        self._experiment = experiment
        self._defaults, self._options = settings.default_options, settings.options
        self._tasks = self._make_tasks(self._options)
        self._logged_tasks = lru_cache(maxsize=64)(self._remake_tasks)
        self.episodes = self._choose(settings)

    def find(self, record: Record) -> Planned | None:
        """A logged episode as today's code has it, asked for or not; None if it has no such."""
        key, options = record.key, record.options
        tasks = self._tasks if options == self._options else self._logged_tasks(json.dumps(options))
        place = (key.condition, key.round, key.task)
        # The task that is asked for now decides, should other flags have made one of the same name.
        for task in (self._tasks.get(place), tasks.get(place)):
            if task and _applies(key.pattern, task, self._experiment):
                same = task is tasks.get(place) or task == tasks.get(place)
                return Planned(key.pattern, task, key.seed, options if same else self._options)
        return None

    def _make_tasks(self, options: Json) -> _Tasks:
        values = Namespace(**{**self._defaults, **options}, suite=self.suite)
        tasks: _Tasks = {}
        for task in self._experiment.tasks(values):
            if tasks.setdefault((task.condition, task.round, task.id), task) is not task:
                raise UsageError(f"two tasks have the id {task.id}; give each its own")
        return tasks

    def _remake_tasks(self, options: str) -> _Tasks:
        try:
            return self._make_tasks(json.loads(options))
        except UsageError:
            return {}

    def _choose(self, settings: Settings) -> list[Planned]:
        known = list(self._experiment.patterns)
        _check_known("pattern", settings.patterns, [*known, "all"])
        patterns = known if "all" in settings.patterns else settings.patterns
        tasks = list(self._tasks.values())
        if settings.round != "all":
            _check_known("round", [settings.round], [*(task.round for task in tasks), "all"])
            tasks = [task for task in tasks if task.round == settings.round]
        if settings.only:
            _check_known("task", settings.only, [task.id for task in tasks])
            tasks = [task for task in tasks if task.id in settings.only]
        # Neighbours share the longest prefixes: a pattern's system prompt, then a task's turn.
        episodes = [
            Planned(pattern, task, seed, self._options)
            for condition in dict.fromkeys(task.condition for task in tasks)
            for pattern in patterns
            for task in tasks
            if task.condition == condition and _applies(pattern, task, self._experiment)
            for seed in settings.seeds
        ]
        if not episodes:
            raise UsageError("these flags leave no episode to run; choose another --pattern")
        return episodes


def _applies(pattern: str, task: Task, experiment: Experiment) -> bool:
    return pattern in experiment.patterns and (not task.patterns or pattern in task.patterns)


def _check_known(what: str, given: Iterable[str], known: Sequence[str]) -> None:
    names = dict.fromkeys(known)
    if unknown := [name for name in given if name not in names]:
        listed = ", ".join(list(names)[:24]) + (", ..." if len(names) > 24 else "")
        raise UsageError(f"this run has no {what} {unknown[0]!r}; choose from {listed}")


@dataclass
class Resumed:
    scored: set[Key] = field(default_factory=set)
    stale: int = 0


def resume(
    log: Log, plan: Plan, stage: Stage, can_grade: bool, append: Callable[[Record], None]
) -> Resumed:
    """Replay every logged episode, and append the line that should stand for it where that differs.

    `can_grade` says whether model-written code can be run here.
    """
    resumed = Resumed()
    for history in log.histories():
        standing = next(history)
        planned = plan.find(standing)
        if planned and planned.task.needs_sandbox and not can_grade:
            continue
        # Earlier lines count too, so undoing an edit brings back its episodes without a call.
        lines = (line for line in chain([standing], history) if line.score is not None)
        replayed = (stage.replay(planned, line) for line in lines) if planned else ()
        record = next(filter(None, replayed), None)
        if record is None and planned and standing.score is None:
            continue  # an error stays one until it is run again
        if record is None:
            record = Record({**standing, "stale": True})
            resumed.stale += 1
        elif record.score is not None:
            resumed.scored.add(record.key)
        if record != standing:
            append(record)
    return resumed
