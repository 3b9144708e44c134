"""Runs side by side, tested in pairs where they did the same tasks."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from pathlib import Path

from kestrel_bench.core.errors import UsageError
from kestrel_bench.core.text import wrapped
from kestrel_bench.reports import published as article
from kestrel_bench.reports import tables
from kestrel_bench.reports.about import set_up
from kestrel_bench.reports.entries import CODING, grouped
from kestrel_bench.reports.rows import Differences, Row, compare_pairs, differences, tasks_in
from kestrel_bench.reports.summary import Summary, summarise
from kestrel_bench.reports.verdict import smoke_conditions

_Runs = Mapping[str, Summary]  # by label
_Line = dict[str, object]


def compare(folders: Sequence[Path], published: bool) -> str:
    """The comparison, for a terminal. Runs are numbered in the order given."""
    folders = list({folder.resolve(): folder for folder in folders}.values())
    if len(folders) < (1 if published else 2):
        raise UsageError("compare needs two different runs, or one run and --published")
    runs = {f"#{number}": summarise(folder) for number, folder in enumerate(folders, 1)}
    if published and all(run.run["experiment"] != "bench" for run in runs.values()):
        raise UsageError("the published figures are for the five patterns; leave out --published")

    legend = (
        wrapped(f"{folder.resolve().name}. {set_up(run)}", f"{label}  ")
        for (label, run), folder in zip(runs.items(), folders, strict=True)
    )
    parts = ["\n".join(legend), *(table.for_terminal() for table in _side_by_side(runs, published))]
    parts += _paired(runs)
    notes = [f"{label}: {note}" for label, run in runs.items() for note in run.notes]
    notes += [article.CREDIT] if published else []
    parts.append("\n".join(wrapped(note, "Note: ") for note in notes))
    return "\n\n".join(filter(None, parts))


def _side_by_side(runs: _Runs, published: bool) -> Iterator[tables.Table]:
    rows = [(label, row) for label, run in runs.items() for row in run.rows]
    names = {label: f"{label} {run.run['model']['name'][:24]}" for label, run in runs.items()}
    for (condition, round_), own in grouped(rows, lambda r: (r[1].condition, r[1].round)).items():
        beside = published and not condition and round_ in ("questions", CODING)
        strict = beside or any(row.strict != row.correct for _, row in own)
        fractions = tables.has_fractions([row for _, row in own])
        lines = []
        for pattern, alike in grouped(own, lambda pair: pair[1].pattern).items():
            lines += [_line(names[label], row, strict, fractions) for label, row in alike]
            if beside and pattern in article.FIGURES:
                lines.append(_published_line(pattern, round_))
        columns = {name: [line.get(name) for line in lines] for name in lines[0]}
        yield tables.Table(_title(condition, round_), columns, keys=2)


def _line(name: str, row: Row, strict: bool, fractions: bool) -> _Line:
    line: _Line = {"Pattern": row.pattern, "Run": name}
    if row.round == CODING:
        line["Hidden tests passed"] = tables.hidden_tests(row)
    else:
        line |= {"Correct": tables.correct(row), "95% CI": tables.span(row.interval)}
        if fractions:
            line["Mean score"] = tables.percent(row.mean_score)
        if strict:
            line["Strict"] = f"{row.strict:,}/{row.scored:,}"
    return line | {"Avg tokens": tables.tokens(row), "Avg calls": tables.number(row.avg_calls, 1)}


def _published_line(pattern: str, round_: str) -> _Line:
    figures, coding = article.FIGURES[pattern], round_ == CODING
    return {
        "Pattern": pattern,
        "Run": article.LABEL,
        "Strict": f"{figures.correct}/{article.EPISODES}",
        "Hidden tests passed": f"{', '.join(map(str, figures.passed))} of {article.HIDDEN_TESTS}",
        "Avg tokens": tables.number(figures.coding_tokens if coding else figures.tokens),
        "Avg calls": tables.number(figures.coding_calls if coding else figures.calls, 1),
    }


def _paired(runs: _Runs) -> Iterator[str]:
    """Each pattern against itself in another run. A condition's round is one family for Holm."""
    cells = {}
    for label, run in runs.items():
        smoke = smoke_conditions(run.entries)
        testable = (e for e in run.entries if e.round != CODING and e.condition not in smoke)
        cells[label] = grouped(testable, lambda e: (e.condition, e.round, e.pattern))
    families: dict[tuple[str, str], dict[tuple[str, str], Differences]] = {}
    for a, b in combinations(runs, 2):
        if any(runs[a].run[part] != runs[b].run[part] for part in ("experiment", "suite")):
            yield f"{a} and {b} are not tested in pairs: their suites or experiments differ."
            continue
        samples = {
            name: sample
            for name, cell in cells[a].items()
            if tasks_in(sample := differences(cell, cells[b].get(name, []))) > 1
        }
        if not samples:
            yield f"{a} and {b} are not tested in pairs: they share too few tasks and seeds."
        for (condition, round_, pattern), sample in samples.items():
            family = families.setdefault((condition, round_), {})
            family[f"{pattern} {a}", f"{pattern} {b}"] = sample
    for (condition, round_), family in families.items():
        pairs = compare_pairs(condition, round_, family)
        columns = {"A": [pair.a for pair in pairs], "B": [pair.b for pair in pairs]}
        caption = "A's score less B's in points, on the tasks and seeds that both finished."
        caption += tables.two_claims(pairs)
        name = f"{_title(condition, round_)}, in pairs"
        yield tables.Table(name, {**columns, **tables.tested(pairs)}, 2, caption).for_terminal()


def _title(condition: str, round_: str) -> str:
    return tables.title(round_) + (f" ({condition})" if condition else "")
