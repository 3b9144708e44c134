"""What an experiment hands to the plumbing: tasks, patterns and a grader."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kestrel_bench.core.records import Record
from kestrel_bench.core.suite import Suite

if TYPE_CHECKING:
    from kestrel_bench.core.episode import Episode


@dataclass(frozen=True, kw_only=True)
class Task:
    """One piece of work, the same for every pattern."""

    id: str
    round: str
    turns: tuple[str, ...] = ()  # what the user says
    data: Any = None  # the experiment's own: the ground truth, a study's parameters
    suite: Suite = field(default_factory=lambda: Suite(documents=()))
    condition: str = ""  # a study's parameters in words, such as "records=12 hops=3"
    cluster: str = ""  # shared by tasks from one template; empty means the task alone
    kind: str = ""  # a column of the tables, such as "2 docs"
    max_calls: int = 30  # a turn's budget
    max_tokens: int = 2048  # a reply's limit, unless --max-tokens is given
    patterns: tuple[str, ...] = ()  # the only patterns that apply; empty means all
    needs_context: int = 0  # a model with a smaller context skips the task, and the report says so
    needs_sandbox: bool = False


@dataclass(frozen=True, kw_only=True)
class Grade:
    """How an episode went. All of it goes into the log, so all of it must be JSON."""

    ending: str
    score: float  # 0 to 1; only 1 is correct
    answer: Any = None
    expected: Any = None
    passed: int | None = None  # hidden tests
    measures: Mapping[str, Any] = field(default_factory=dict)
    cause: str | None = None  # short of full marks, the default is the ending or "unexplained"
    explanation: str | None = None
    failed_call: int | None = None  # an index into the episode's calls


@dataclass(frozen=True, kw_only=True)
class Experiment:
    """`tasks` gets the values of `flags`, plus `quick` and the loaded `suite`.

    It must give the same tasks for the same values, since resume calls it with logged ones.
    `grade` gets the episode and whatever its pattern returned. `report` gets the run's folder and
    its standing episodes, may save plots there, and returns Markdown for the run's README.md.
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
