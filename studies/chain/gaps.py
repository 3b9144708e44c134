"""Does a weaker model gain more from structured handoffs? Compare two runs of the study."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean

from kestrel_bench.cli.flags import Parser
from kestrel_bench.core.errors import UsageError
from kestrel_bench.core.log import find_run
from kestrel_bench.reports import stats
from kestrel_bench.reports.entries import Entry, grouped
from kestrel_bench.reports.parts import table
from kestrel_bench.reports.summary import summarise

_Pairs = Sequence[tuple[str, str]]


def command(pairs: _Pairs, argv: list[str]) -> int:
    """The `gaps` command: print each pair of arms' gap in both runs, and the difference."""
    parser = Parser("Put a weaker model's gaps between arms beside a stronger model's.", "gaps")
    add = parser.add_argument
    add("weaker", metavar="WEAKER", help="a run's folder")
    add("stronger", metavar="STRONGER", help="the same cases on another model")
    add("--results", type=Path, default=Path("results"), metavar="DIR", help="default results")
    args = parser.parse_args(argv)
    folders = [find_run(name, args.results.expanduser()) for name in (args.weaker, args.stronger)]
    weaker, stronger = map(summarise, folders)
    if {weaker.run["experiment"], stronger.run["experiment"]} != {"chain"}:
        raise UsageError("gaps needs two runs of the chain study")
    if not (rows := list(_rows(pairs, weaker.entries, stronger.entries))):
        raise UsageError(
            "the runs share no pair of arms on three cases or more; run the same --part on both"
        )
    print(f"Weaker: {folders[0].resolve().name}\nStronger: {folders[1].resolve().name}")
    for condition, own in grouped(rows, lambda row: row[0]).items():
        print(f"\n{condition}\n{table(cells for _, cells in own).for_terminal()}")
    print("\nPercentage points of cases completed. Each 95% interval is for its own row alone.")
    if weaker.run["settings"] != stronger.run["settings"]:
        print("Note: the runs' settings differ too, which may explain a difference.")
    return 0


def _rows(pairs: _Pairs, *runs: Sequence[Entry]) -> Iterator[tuple[str, dict[str, object]]]:
    cells = [
        grouped((e for e in run if e.score is not None), lambda e: (e.condition, e.pattern))
        for run in runs
    ]
    for condition in sorted({condition for condition, _ in cells[0]}):
        for a, b in pairs:
            four = [_by_case(run.get((condition, arm), ())) for run in cells for arm in (a, b)]
            cases = [case for case in four[0] if all(case in scores for scores in four)]
            if len(cases) < 3:  # a smoke run
                continue
            weak, strong = ([x[c] - y[c] for c in cases] for x, y in (four[:2], four[2:]))
            row = {"Gap": f"{a} - {b}", "Cases": len(cases)}
            row |= {"Weaker": _points(weak), "Stronger": _points(strong)}
            row["Difference"] = _points([w - s for w, s in zip(weak, strong, strict=True)], 2)
            yield condition, row


def _by_case(entries: Sequence[Entry]) -> dict[str, float]:
    """The share of each case's seeds that completed it. Repeats don't count as more cases."""
    cases = grouped(entries, lambda entry: entry.task)
    return {case: fmean(e.score == 1 for e in own) for case, own in cases.items()}


def _points(gaps: Sequence[float], largest: int = 1) -> str:
    """The mean gap in points, with its interval. `largest` is the most that a gap can be."""
    low, high = stats.difference_interval([[gap / largest] for gap in gaps])
    mean, low, high = (round(100 * x) for x in (fmean(gaps), low * largest, high * largest))
    return f"{mean:+} ({low:+} to {high:+})"
