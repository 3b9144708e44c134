"""A piece of work, and its grade."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from kestrel_bench.core.suite import Suite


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
    problem: str = ""  # given where templates are fixed by design; tasks that share one count once
    kind: str = ""  # a column of the tables, such as "2 docs"
    topic: str = ""  # the user's own grouping of the questions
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
    unsure: bool = False  # code can't tell, so the score is 0 until someone settles the mark
    marked_by: str = "code"  # or "user", or a judge's name
    answer: Any = None
    expected: Any = None
    given: str = ""  # the answer in the model's words, if a person or a judge may mark it
    passed: int | None = None  # hidden tests
    measures: Mapping[str, Any] = field(default_factory=dict)
    cause: str | None = None  # short of full marks, the default is the ending or "unexplained"
    explanation: str | None = None
    failed_call: int | None = None  # an index into the episode's calls
    coding: Mapping[str, Any] | None = None  # from `diagnose`: the saved file and its failed cases
