"""What an experiment hands to the plumbing: tasks, patterns and a grader."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from kestrel_bench.core.episode import Episode
from kestrel_bench.core.model import Json
from kestrel_bench.core.records import Key, Record
from kestrel_bench.core.suite import Document
from kestrel_bench.core.task import Grade, Task


class Scheduler(Protocol):
    """Chooses a run's next episodes from those so far."""

    def note(self, record: Record) -> None:
        """Gets the episodes that were resumed, and then each as it ends or is set aside."""

    def wanted(self) -> Iterable[Key]:
        """What to play, most urgent first. Those played already are skipped; none ends the run."""


@dataclass(frozen=True)
class Repairs:
    """What `explain` needs from an experiment to try a failed question again."""

    alone: Callable[[Episode], Any]  # a pattern of one call, with all of its suite's documents
    handout: Callable[[Sequence[Document]], str]  # the words that give documents to any agent


@dataclass(frozen=True, kw_only=True)
class Experiment:
    """`tasks` gets the values of `flags`, plus `quick` and the loaded `suite`.

    It must give the same tasks for the same values, since resume calls it with logged ones.
    `grade` gets the episode and whatever its pattern returned. `report` gets the run's folder and
    its scored episodes in the tables' order, may save plots, and returns Markdown for README.md.
    `steer` is for a run that may stop early. It gets run.json, whose `plan` says what was asked.
    """

    name: str
    description: str
    patterns: Mapping[str, Callable[[Episode], Any]]
    tasks: Callable[[Namespace], Iterable[Task]]
    grade: Callable[[Episode, Any], Grade]
    suite: Path | None = None  # the default of --suite; None if the experiment reads no suite
    flags: Callable[[ArgumentParser], object] | None = None
    report: Callable[[Path, Iterable[Record]], str] | None = None
    commands: Mapping[str, Callable[[list[str]], int]] = field(default_factory=dict)
    baselines: Mapping[str, str] = field(default_factory=dict)  # compare only variant: baseline
    second_model: bool = False  # offer --second-model, which a call gets with model="second"
    only_when_named: tuple[str, ...] = ()  # patterns that are no part of `--pattern all`
    steer: Callable[[Json], Scheduler] | None = None
    repairs: Repairs | None = None

    def about(self) -> dict[str, str]:
        """For reports: the first line of each pattern's docstring, and under "" the description."""
        docs = {
            name: pattern.__doc__ if pattern.__doc__ != type(pattern).__doc__ else None
            for name, pattern in self.patterns.items()
        }
        lines = {name: doc.strip().splitlines()[0] for name, doc in docs.items() if doc}
        return {**lines, "": self.description}
