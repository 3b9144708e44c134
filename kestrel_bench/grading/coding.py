"""Running the coding round's tests. Values are compared here, outside the sandbox."""

from collections.abc import Sequence

from kestrel_bench.core.suite import Case
from kestrel_bench.core.workspace import Checked
from kestrel_bench.grading.sandbox import Call, Result, run_calls, tidy

TOLERANCE = 0.005  # half a cent
NOISE = 1e-6  # what float arithmetic may add to a rounded amount


def check(source: str, cases: Sequence[Case], *, unsafe: bool = False) -> list[Checked]:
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
    # Every unrounded amount is within half a cent of its rounding, so nearness alone can't test it.
    rounded = abs(expected - round(expected, 2)) < NOISE
    return abs(value - expected) < (NOISE if rounded else TOLERANCE)
