"""Which episodes a command asks for, and what today's code makes of a logged one."""

import json
from argparse import Namespace
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import product
from math import ceil

from kestrel_bench.core.errors import UsageError
from kestrel_bench.core.experiment import Experiment
from kestrel_bench.core.model import Json
from kestrel_bench.core.records import Record
from kestrel_bench.core.suite import Suite
from kestrel_bench.core.task import Task
from kestrel_bench.reports.entries import grouped
from kestrel_bench.runs.play import Planned
from kestrel_bench.runs.settings import Settings
from kestrel_bench.suites.load import load_suite

_OPENING = 20  # the episodes at a run's start that sample every pattern
_Tasks = dict[tuple[str, str, str], Task]  # by `place_of`


class Plan:
    """`episodes` are those that the settings ask for. `suite` stands in for the one they name."""

    def __init__(
        self, experiment: Experiment, settings: Settings, suite: Suite | None = None
    ) -> None:
        self.experiment, self.settings, self._options = experiment, settings, settings.options
        self.suite = suite or (load_suite(settings.suite) if settings.suite else None)
        self._tasks = self._make_tasks(self._options)
        self._logged_tasks = lru_cache(maxsize=64)(self._remake_tasks)
        self.episodes = self._choose(settings)

    def find(self, record: Record) -> Planned | None:
        """Today's version of a logged episode, asked for or not. None if its task is gone."""
        key, options = record.key, record.options
        place = (key.condition, key.round, key.task)
        logged = next((tasks[place] for tasks in self._tasks_of(options) if place in tasks), None)
        asked = self._tasks.get(place)
        # If this command's flags make another task of the same name, that one counts, unless this
        # command is quick and the logged one was not.
        keeps_logged = self._options.get("quick") and not options.get("quick")
        choices = [(asked, self._options), (logged, options)]
        for task, flags in reversed(choices) if keeps_logged or asked == logged else choices:
            if task and self._applies(key.pattern, task):
                return Planned(key.pattern, task, key.seed, flags)
        return None

    def beside(self, records: Iterable[Record]) -> Iterator[Planned]:
        """Every episode that today's code has with the pattern, seed and flags of one of these."""
        groups = dict.fromkeys((r.pattern, r.seed, json.dumps(r.options)) for r in records)
        for pattern, seed, flags in groups:
            options = json.loads(flags)
            for tasks in reversed(list(self._tasks_of(options))):
                for task in tasks.values():
                    if self._applies(pattern, task):
                        yield Planned(pattern, task, seed, options)

    def _applies(self, pattern: str, task: Task) -> bool:
        is_known = pattern in self.experiment.patterns
        return is_known and (not task.patterns or pattern in task.patterns)

    def _tasks_of(self, options: Json) -> Iterator[_Tasks]:
        """The tasks that these flags make. After --quick's, which can change, come all of them."""
        for each in (options, {**options, "quick": False}) if options.get("quick") else (options,):
            yield self._tasks if each == self._options else self._logged_tasks(json.dumps(each))

    def _make_tasks(self, options: Json) -> _Tasks:
        values = Namespace(**{**self.settings.default_options, **options}, suite=self.suite)
        tasks: _Tasks = {}
        for task in self.experiment.tasks(values):
            if tasks.setdefault(place_of(task), task) is not task:
                raise UsageError(f"two tasks have the id {task.id}; give each its own")
        return tasks

    def _remake_tasks(self, options: str) -> _Tasks:
        try:
            return self._make_tasks(json.loads(options))
        except UsageError:
            return {}

    def _choose(self, settings: Settings) -> list[Planned]:
        known = list(self.experiment.patterns)
        _check_known("pattern", settings.patterns, [*known, "all"])
        left_out = {*self.experiment.only_when_named} - {*settings.patterns}
        usual = [name for name in known if name not in left_out]
        patterns = usual if "all" in settings.patterns else settings.patterns
        tasks = list(self._tasks.values())
        if settings.round != "all":
            _check_known("round", [settings.round], [*(task.round for task in tasks), "all"])
            tasks = [task for task in tasks if task.round == settings.round]
        if settings.only:
            _check_known("task", settings.only, [task.id for task in tasks])
            tasks = [task for task in tasks if task.id in settings.only]
        # Pattern by pattern, so that the prompt cache can reuse each system prompt.
        # But a few tasks go first for every pattern, so that a run's start shows what it will cost.
        episodes: list[Planned] = []
        for alike in grouped(tasks, lambda task: task.condition).values():
            rest: list[Planned] = []
            for pattern in patterns:
                own = [task for task in alike if self._applies(pattern, task)]
                sample = {(t.round, t.id) for t in spread(own)[: ceil(_OPENING / len(patterns))]}
                for task, seed in product(own, settings.seeds):
                    opens = (task.round, task.id) in sample and seed == settings.seeds[0]
                    planned = Planned(pattern, task, seed, self._options)
                    (episodes if opens else rest).append(planned)
            episodes += rest
        if not episodes:
            raise UsageError("these flags leave no episode to run; choose another --pattern")
        return episodes


def task_by_task(episodes: Sequence[Planned]) -> list[Planned]:
    """For a run that may be cut short: every pattern plays a task before the next task begins."""
    tasks = {place_of(planned.task): planned.task for planned in episodes}.values()
    rank = {place_of(task): number for number, task in enumerate(spread(tasks))}
    return sorted(episodes, key=lambda planned: (planned.seed, rank[place_of(planned.task)]))


def spread(tasks: Iterable[Task]) -> list[Task]:
    """Condition by condition and round by round, so that any start has its share of each kind."""
    places = [
        (number, (index + 0.5) / len(kind), task)
        for number, group in enumerate(grouped(tasks, lambda t: (t.condition, t.round)).values())
        for kind in grouped(group, lambda task: task.kind).values()
        for index, task in enumerate(kind)
    ]
    return [task for *_, task in sorted(places, key=lambda place: place[:2])]


def place_of(task: Task) -> tuple[str, str, str]:
    """What tells one task of a run from all others."""
    return task.condition, task.round, task.id


def _check_known(what: str, given: Iterable[str], known: Sequence[str]) -> None:
    names = dict.fromkeys(known)
    if unknown := [name for name in given if name not in names]:
        listed = ", ".join(list(names)[:24]) + (", ..." if len(names) > 24 else "")
        raise UsageError(f"this run has no {what} {unknown[0]!r}; choose from {listed}")
