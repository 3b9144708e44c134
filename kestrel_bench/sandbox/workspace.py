"""The coding round's file, and its tests. Values are compared here, outside the sandbox."""

from collections.abc import Sequence
from functools import cache, partial

from kestrel_bench.core.suite import Case, Checked, CodingTask
from kestrel_bench.sandbox import Call, Result, run_calls, tidy

TOLERANCE = 0.005  # half a cent
NOISE = 1e-6  # what float arithmetic may add to a rounded amount


class Workspace:
    """One episode's kestrel.py. It lives in memory and reaches the disk only in the sandbox."""

    def __init__(self, task: CodingTask, unsafe: bool = False) -> None:
        self.task = task
        self.source: str | None = None  # as last saved
        self._check_public = cache(partial(check, cases=task.public, unsafe=unsafe))
        self._check_hidden = cache(partial(check, cases=task.hidden, unsafe=unsafe))

    def read(self) -> str:
        return self.task.starter if self.source is None else self.source

    def write(self, content: str) -> None:
        self.source = content

    def public_report(self) -> str:
        return report(self._check_public(self.read()))

    def run_hidden(self) -> list[Checked]:
        """Run the hidden cases. If no file was saved they all fail, even any the starter passes."""
        if self.source is None:
            return [Checked(case, False, False, "no file was saved") for case in self.task.hidden]
        return list(self._check_hidden(self.source))


def report(checked: Sequence[Checked]) -> str:
    """A line for each failure and a count, as pytest -q would give, without the time."""
    failed = [item for item in checked if not item.passed]
    if failed and not any(item.loaded for item in checked):
        lines = [f"ERROR importing kestrel.py - {failed[0].detail}"]
    else:
        lines = [f"FAILED {item.case.name} - {item.case.call}: {item.detail}" for item in failed]
    count = f"{len(checked) - len(failed)} passed"
    return "\n".join([*lines, f"{len(failed)} failed, {count}" if failed else count])


def check(source: str, cases: Sequence[Case], *, unsafe: bool = False) -> list[Checked]:
    """Run the source on each case, in the sandbox."""
    calls = [Call("kestrel", case.function, case.arguments) for case in cases]
    results = run_calls({"kestrel.py": source}, calls, unsafe=unsafe)
    return [_mark(case, result) for case, result in zip(cases, results, strict=True)]


def _mark(case: Case, result: Result) -> Checked:
    if result.error is not None:
        return Checked(case, False, result.loaded, result.error)
    if type(result.value) in (int, float) and _close(result.value, case.expected):
        return Checked(case, True, True, "")
    detail = f"expected {case.expected}, got {tidy(repr(result.value), 80)}"
    return Checked(case, False, True, detail)


def _close(value: float, expected: float) -> bool:
    # An unrounded amount is always within half a cent of the rounded one, and must not pass for it.
    rounded = abs(expected - round(expected, 2)) < NOISE
    return abs(value - expected) < (NOISE if rounded else TOLERANCE)
