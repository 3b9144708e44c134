"""The coding round's file, as a pattern reads, saves and tests it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

from kestrel_bench.core.suite import Case, CodingTask


@dataclass(frozen=True)
class Checked:
    case: Case
    passed: bool
    loaded: bool  # whether the file could be imported
    detail: str  # what went wrong; empty for a pass


class Workspace:
    """One episode's kestrel.py. It lives in memory and reaches the disk only in the sandbox."""

    # grading.coding.check, which the package's __init__ hands down: core can't import the sandbox.
    check: ClassVar[Callable[..., list[Checked]]]

    def __init__(self, task: CodingTask, unsafe: bool = False) -> None:
        self.task = task
        self.unsafe = unsafe
        self.source: str | None = None  # as last saved
        self._checked: dict[tuple[str, str], list[Checked]] = {}

    def read(self) -> str:
        return self.task.starter if self.source is None else self.source

    def write(self, content: str) -> None:
        self.source = content

    def run_public(self) -> list[Checked]:
        return self._run("public", self.task.public)

    def public_report(self) -> str:
        return report(self.run_public())

    def run_hidden(self) -> list[Checked]:
        """With no file saved every case fails, whatever the starter would have passed."""
        if self.source is None:
            return [Checked(case, False, False, "no file was saved") for case in self.task.hidden]
        return self._run("hidden", self.task.hidden)

    def _run(self, kind: str, cases: Sequence[Case]) -> list[Checked]:
        source = self.read()
        if (kind, source) not in self._checked:
            self._checked[kind, source] = Workspace.check(source, cases, unsafe=self.unsafe)
        return list(self._checked[kind, source])


def report(checked: Sequence[Checked]) -> str:
    """A line for each failure and a count, as pytest -q would give, without the time."""
    failed = [item for item in checked if not item.passed]
    if failed and not any(item.loaded for item in checked):
        lines = [f"ERROR importing kestrel.py - {failed[0].detail}"]
    else:
        lines = [f"FAILED {item.case.name} - {item.case.call}: {item.detail}" for item in failed]
    count = f"{len(checked) - len(failed)} passed"
    return "\n".join([*lines, f"{len(failed)} failed, {count}" if failed else count])
