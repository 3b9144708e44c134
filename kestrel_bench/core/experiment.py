"""What an experiment hands to the plumbing: tasks, patterns and a grader."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kestrel_bench.core.episode import Episode
from kestrel_bench.core.records import Record
from kestrel_bench.core.task import Grade, Task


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
