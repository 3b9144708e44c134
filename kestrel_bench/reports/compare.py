"""`compare`: runs side by side, with a paired test wherever two were asked the same questions."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from pathlib import Path

from kestrel_bench.core.errors import UsageError
from kestrel_bench.core.text import count, wrapped
from kestrel_bench.reports import published as article
from kestrel_bench.reports.entries import CODING, Group, count_tasks, grouped
from kestrel_bench.reports.pairing import Pair, describe_changes, paired
from kestrel_bench.reports.rows import Comparison, Differences, compare_pairs, differences
from kestrel_bench.reports.summary import Summary, summarise
from kestrel_bench.reports.tables import Line, Table, comparison_table, cost_cells, score_cells

_FEWEST_TASKS = 3  # a smoke run has two, and gets no test


def compare(folders: Sequence[Path], published: bool) -> str:
    """Return the comparison, for a terminal. Runs are numbered in the order given."""
    folders = list(dict.fromkeys(folder.resolve() for folder in folders))
    if len(folders) < (1 if published else 2):
        raise UsageError(
            "compare needs two different runs, or one run and --published; "
            "--name keeps a run in a folder of its own"
        )
    runs = {f"#{number}": summarise(folder) for number, folder in enumerate(folders, 1)}
    theirs = dict(_published_lines()) if published else {}
    if published and not any(e.group in theirs for run in runs.values() for e in run.entries):
        raise UsageError("the published figures are for the five patterns; leave out --published")
    pairs = {
        (a, b): [pair for pair in paired(runs[a], runs[b]) if pair.is_scored]
        for a, b in combinations(runs, 2)
    }
    legend = (wrapped(f"{r.folder.name}. {r.set_up}", f"{label}  ") for label, r in runs.items())
    parts = ["\n".join(legend), *(table.for_terminal() for table in _side_by_side(runs, theirs))]
    if tests := _tests(pairs):
        parts.append(comparison_table(tests).for_terminal())
    notes = [f"{label}: {note}" for label, run in runs.items() for note in run.notes]
    tested = {(test.a.rpartition(" ")[2], test.b.rpartition(" ")[2]) for test in tests}
    for a, b in (labels for labels in pairs if labels not in tested):
        parts.append(f"{a} and {b} are not tested in pairs: they share too few tasks and seeds.")
    if len(runs) == 2 and (shared := pairs["#1", "#2"]):
        parts.append(describe_changes(shared))
        notes += _unmatched(runs, shared)
    notes += [article.CREDIT] if published else []
    return "\n\n".join([*parts, "\n".join(wrapped(note, "Note: ") for note in notes)]).rstrip()


def _side_by_side(runs: Mapping[str, Summary], published: Mapping[Group, Line]) -> Iterator[Table]:
    names = {label: f"{label} {run.run['model']['name'][:24]}" for label, run in runs.items()}
    named = [(names[label], row) for label, run in runs.items() for row in run.rows]
    for round_, own in grouped(named, lambda each: each[1].round).items():
        rows, lines = [row for _, row in own], []
        groups = grouped(own, lambda each: Group(each[1].condition, each[1].round, each[1].pattern))
        for group, alike in groups.items():
            keys = {"Condition": group.condition, "Pattern": group.pattern}
            for name, row in alike:
                scores = score_cells(row, rows, strict=bool(published))
                lines.append({**keys, "Run": name, **scores, **cost_cells(row)})
            if group in published:
                lines.append({**keys, "Run": article.LABEL, **published[group]})
        yield Table(lines, round_)


def _published_lines() -> Iterator[tuple[Group, Line]]:
    for pattern, figures in article.FIGURES.items():
        score = {"Strict": f"{figures.correct}/{article.EPISODES}"}
        cost = {"Avg tokens": f"{figures.tokens:,}", "Avg calls": figures.calls}
        yield Group("", "questions", pattern), {**score, **cost}
        passed = f"{', '.join(map(str, figures.passed))} of {article.HIDDEN_TESTS}"
        cost = {"Avg tokens": f"{figures.coding_tokens:,}", "Avg calls": figures.coding_calls}
        yield Group("", CODING, pattern), {"Hidden tests passed": passed, **cost}


def _tests(pairs: Mapping[tuple[str, str], list[Pair]]) -> list[Comparison]:
    """Test each pattern against itself in a later run, with Holm's correction within a round."""
    families: dict[tuple[str, str], dict[tuple[str, str], Differences]] = {}
    for (a, b), shared in pairs.items():
        for (condition, round_, pattern), own in grouped(shared, lambda p: p.after.group).items():
            earlier = [pair.before for pair in own]
            later = [pair.after._replace(task=pair.before.task) for pair in own]
            if round_ != CODING and count_tasks(earlier) >= _FEWEST_TASKS:
                family = families.setdefault((condition, round_), {})
                family[f"{pattern} {a}", f"{pattern} {b}"] = differences(earlier, later)
    return [test for place, family in families.items() for test in compare_pairs(*place, family)]


def _unmatched(runs: Mapping[str, Summary], pairs: Sequence[Pair]) -> Iterator[str]:
    matched = Counter(pair.before.pattern for pair in pairs)
    for label, run in runs.items():
        if alone := Counter(e.pattern for e in run.entries if e.score is not None) - matched:
            which = ", ".join(f"{pattern} {number:,}" for pattern, number in alone.items())
            episodes = count(alone.total(), "episode")
            yield f"{label}: The other run has no match for {episodes} ({which})."
