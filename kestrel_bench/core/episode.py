"""One pattern at work on one task: all that a pattern can reach."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import wait
from dataclasses import dataclass, field, replace
from typing import Protocol, TypeVar

from kestrel_bench.core.client import Call, Client
from kestrel_bench.core.errors import Paused, ServerError, UsageError
from kestrel_bench.core.model import Json
from kestrel_bench.core.outcome import ending_from_error, reply_from_text
from kestrel_bench.core.replies import Reply
from kestrel_bench.core.suite import Checked
from kestrel_bench.core.task import Task
from kestrel_bench.core.threads import DaemonThreads
from kestrel_bench.core.tools import TOOLS, UserTool
from kestrel_bench.core.views import documents_in_view

T = TypeVar("T")
R = TypeVar("R")


class CodingFile(Protocol):
    """The coding round's file, which sandbox/workspace.py keeps."""

    source: str | None  # as last saved

    def read(self) -> str: ...
    def write(self, content: str) -> None: ...
    def public_report(self) -> str: ...
    def run_hidden(self) -> list[Checked]: ...


class Proxy(Protocol):
    """The server behind `Episode.base_url`, which proxy/endpoint.py starts."""

    url: str
    refused: set[str]  # the endings for which it turned a request away

    def close(self, finished: bool) -> None: ...


@dataclass(eq=False, repr=False)
class Episode:
    """The runner makes these. A pattern reads `task` and `suite`, and calls `client`."""

    task: Task
    client: Client
    sampling: Json  # max_tokens, temperature and seed
    unsafe: bool = False  # the user lets a model's code run where there is no sandbox
    serial: bool = True  # `in_parallel` runs its branches one after another
    workspace: CodingFile | None = None
    start_proxy: Callable[[Episode], Proxy] | None = None
    tools: Sequence[UserTool] = ()  # of --tools; `use_tool` calls one
    tool_results: list[Json] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.suite = self.task.suite
        self._in_view: list[list[str]] = []
        self._call_limit = self.task.max_calls
        self._endpoint: Proxy | None = None
        self._starting = threading.Lock()
        self._proxied = False  # it or a branch has given out a `base_url`

    @property
    def base_url(self) -> str:
        """An OpenAI endpoint for an agent in any framework. It lasts until the pattern returns."""
        assert self.start_proxy, "only the runner's episodes have an endpoint"
        with self._starting:
            self._proxied = True
            self._endpoint = self._endpoint or self.start_proxy(self)
        return self._endpoint.url

    def as_reply(self, result: Reply | str | None) -> Reply:
        """What a pattern returned, to be marked. A text gets its ending from the calls."""
        if isinstance(result, Reply) and self._proxied and result.ending == "answered":
            result = result.content
        if isinstance(result, str):
            return reply_from_text(result, self.calls, self._ran_out)
        if result is None and (reply := self.as_reply("")).ending != "empty":
            return reply  # it gave up at the model's failure
        if result is None or not hasattr(result, "ending"):
            raise TypeError(f"a pattern must return a str or a Reply, not {type(result).__name__}")
        return result

    @property
    def _ran_out(self) -> bool:
        refused = self._endpoint.refused if self._endpoint else ()
        return "step_limit" in refused and not self.calls_left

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
        """Whether the run has one. If not, a call for the "second" model goes to the main one."""
        return "second" in self.client.contexts

    def use_tool(self, name: str, /, **arguments: object) -> str:
        """Call one of the user's `tools`. The result is logged, so a resume doesn't call again."""
        call = {"name": name, "arguments": arguments}
        result = str((self.client.send({"model": TOOLS, **call}).response or {})["result"])
        self.tool_results.append({**call, "result": result})
        return result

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
            pairs = zip(branches, items, strict=True)
            if self.serial:
                return [branch._run(work, item) for branch, item in pairs]
            futures = [DaemonThreads().submit(branch._run, work, item) for branch, item in pairs]
            wait(futures)
            return [future.result() for future in futures]
        finally:
            for branch in branches:
                self.client.calls.extend(branch.calls)
                self._proxied |= branch._proxied

    def _run(self, work: Callable[..., R], *more: object) -> R:
        finished = False
        try:
            result = work(self, *more)
            finished = True
            return result
        finally:
            if self._endpoint:
                self._in_view = []  # closing may reorder the calls
                self._endpoint.close(finished)

    def _branch(self, budget: int) -> Episode:
        branch = replace(self, client=replace(self.client, calls=[]))
        branch.suite, branch._call_limit = self.suite, budget
        return branch


def outcome_of(pattern: Callable[[Episode], R], episode: Episode) -> R | Reply:
    """Run the pattern. If a framework raises because the model failed, that becomes the ending."""
    failures = episode.client.failures
    try:
        outcome: R | Reply = episode._run(pattern)
    except (ServerError, UsageError, Paused) as error:
        raise (failures[0] if failures else error) from None
    except Exception as error:
        ending = episode._proxied and ending_from_error(error, episode.calls, episode._ran_out)
        if not (ending or failures):
            raise
        outcome = Reply(ending=ending or "error")
    if failures:  # even if the pattern caught it
        raise failures[0]
    return outcome
