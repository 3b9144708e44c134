"""One pattern at work on one task: all that a pattern can reach."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import wait
from dataclasses import replace
from typing import Any, TypeVar

from kestrel_bench.core.client import Call, Client
from kestrel_bench.core.suite import CodingTask
from kestrel_bench.core.task import Task
from kestrel_bench.core.threads import DaemonThreads
from kestrel_bench.core.views import documents_in_view
from kestrel_bench.core.workspace import Workspace

T = TypeVar("T")
R = TypeVar("R")


class Episode:
    """The runner makes these. A pattern reads `task` and `suite`, and calls `client`."""

    def __init__(
        self, task: Task, client: Client, sampling: dict[str, Any], unsafe: bool, serial: bool
    ) -> None:
        self.task = task
        self.suite = task.suite
        self.client = client
        self.sampling = sampling  # max_tokens, temperature and seed
        coding = task.data if isinstance(task.data, CodingTask) else None
        self.workspace = Workspace(coding, unsafe) if coding else None
        self._in_view: list[list[str]] = []
        self._unsafe = unsafe
        self._serial = serial
        self._call_limit = task.max_calls

    @property
    def calls(self) -> Sequence[Call]:
        """Every call so far, by every agent."""
        return self.client.calls

    @property
    def in_view(self) -> Sequence[list[str]]:
        """For each call, the names of the documents whose whole text stood in its request."""
        new = self.calls[len(self._in_view) :]
        self._in_view += documents_in_view(new, self.suite.documents)
        return self._in_view

    @property
    def calls_left(self) -> int:
        return max(0, self._call_limit - len(self.calls))

    @property
    def has_second_model(self) -> bool:
        """Without one, a call for the "second" model goes to the main one."""
        return "second" in self.client.contexts

    def turns(self) -> Iterator[str]:
        """The user's turns. Each starts with a full budget of calls."""
        for turn in self.task.turns:
            self.allow(self.task.max_calls)
            yield turn

    def allow(self, calls: int) -> None:
        """From now on the budget is this many more calls."""
        self._call_limit = len(self.calls) + calls

    def in_parallel(self, work: Callable[[Episode, T], R], items: Sequence[T]) -> list[R]:
        """`work(branch, item)` for each item at once.

        Results and logged calls keep the order of `items`, and the branches split the budget
        beforehand, so nothing depends on which finishes first.
        """
        share, spare = divmod(self.calls_left, len(items) or 1)
        branches = [self._branch(share + (index < spare)) for index in range(len(items))]
        try:
            if self._serial:
                return list(map(work, branches, items))
            threads = DaemonThreads()
            futures = [threads.submit(work, *job) for job in zip(branches, items, strict=True)]
            wait(futures)
            return [future.result() for future in futures]
        finally:
            for branch in branches:
                self.client.calls.extend(branch.calls)

    def _branch(self, budget: int) -> Episode:
        client = replace(self.client, calls=[])
        branch = Episode(self.task, client, self.sampling, self._unsafe, self._serial)
        branch.suite, branch.workspace, branch._call_limit = self.suite, self.workspace, budget
        return branch
