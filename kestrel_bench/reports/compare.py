"""`compare`: runs side by side, with a paired test wherever two were asked the same questions."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, product
from pathlib import Path

from kestrel_bench.core.errors import UsageError
from kestrel_bench.core.text import count, listed, wrapped
from kestrel_bench.reports import published as article
from kestrel_bench.reports import tables
from kestrel_bench.reports.about import set_up
from kestrel_bench.reports.entries import CODING, grouped
from kestrel_bench.reports.pairing import Pair, Run, describe_flip, flipped, load, paired
from kestrel_bench.reports.rows import Comparison, Differences, Row, compare_pairs, differences

_TWO = ("#1", "#2")  # the labels of BEFORE and AFTER
_FEWEST_TASKS = 3  # a smoke run has two, and gets no test

_Runs = Mapping[str, Run]  # by label
_Line = dict[str, object]


@dataclass(frozen=True)
class _Tested:
    pairs: Mapping[tuple[str, str], list[Pair]]  # the scored ones, by the labels of two runs
    tests: list[Comparison]  # each is a pattern's score in an earlier run less that in a later one


def compare(folders: Sequence[Path], published: bool) -> str:
    """Return the comparison, for a terminal. Runs are numbered in the order given."""
    runs = _numbered(folders, published)
    return _text(runs, _test(runs), published)


def _numbered(folders: Sequence[Path], published: bool) -> _Runs:
    folders = list({folder.resolve(): folder for folder in folders}.values())
    if len(folders) < (1 if published else 2):
        raise UsageError(
            "compare needs two different runs, or one run and --published; "
            "--name keeps a run in a folder of its own"
        )
    runs = {f"#{number}": load(folder.resolve()) for number, folder in enumerate(folders, 1)}
    cells = {(r.condition, r.round, r.pattern) for run in runs.values() for r in run.summary.rows}
    if published and cells.isdisjoint(product([""], ["questions", CODING], article.FIGURES)):
        raise UsageError("the published figures are for the five patterns; leave out --published")
    return runs


def _test(runs: _Runs) -> _Tested:
    """Test each pattern against itself in another run, with Holm's correction within a round."""
    pairs = {
        (a, b): [pair for pair in paired(runs[a], runs[b]) if pair.is_scored]
        for a, b in combinations(runs, 2)
    }
    families: dict[tuple[str, str], dict[tuple[str, str], Differences]] = {}
    for (a, b), shared in pairs.items():
        groups = grouped(shared, lambda p: (p.after.condition, p.after.round, p.after.pattern))
        for (condition, round_, pattern), own in groups.items():
            if round_ != CODING and len({pair.before.task for pair in own}) >= _FEWEST_TASKS:
                later = (pair.after._replace(task=pair.before.task) for pair in own)
                sample = differences((pair.before for pair in own), later)
                family = families.setdefault((condition, round_), {})
                family[f"{pattern} {a}", f"{pattern} {b}"] = sample
    tests = [test for place, family in families.items() for test in compare_pairs(*place, family)]
    return _Tested(pairs, tests)


def _text(runs: _Runs, tested: _Tested, published: bool) -> str:
    legend = (
        wrapped(f"{run.folder.name}. {set_up(run.summary)}", f"{label}  ")
        for label, run in runs.items()
    )
    parts = ["\n".join(legend), *(table.for_terminal() for table in _side_by_side(runs, published))]
    parts += _in_pairs(tested)
    if len(runs) == 2:
        parts.append("\n".join(map(describe_flip, flipped(tested.pairs[_TWO]))))
    notes = [*_notes(runs, tested), *([article.CREDIT] if published else [])]
    parts.append("\n".join(wrapped(note, "Note: ") for note in notes))
    if len(runs) == 2:
        parts.append(wrapped(_verdict(tested)))
    return "\n\n".join(filter(None, parts))


def _side_by_side(runs: _Runs, published: bool) -> Iterator[tables.Table]:
    rows = [(label, row) for label, run in runs.items() for row in run.summary.rows]
    names = {label: f"{label} {r.summary.run['model']['name'][:24]}" for label, r in runs.items()}
    for (condition, round_), own in grouped(rows, lambda r: (r[1].condition, r[1].round)).items():
        beside = published and not condition and round_ in ("questions", CODING)
        strict = beside or any(row.strict != row.correct for _, row in own)
        fractions = tables.has_fractions([row for _, row in own])
        priced = tables.is_priced([row for _, row in own])
        lines = []
        for pattern, alike in grouped(own, lambda pair: pair[1].pattern).items():
            lines += [_line(names[label], row, strict, fractions, priced) for label, row in alike]
            if beside and pattern in article.FIGURES:
                lines.append(_published_line(pattern, round_))
        columns = {name: [line.get(name) for line in lines] for name in lines[0]}
        yield tables.Table(_title(condition, round_), columns, keys=2)


def _line(name: str, row: Row, strict: bool, fractions: bool, priced: bool) -> _Line:
    line: _Line = {"Pattern": row.pattern, "Run": name}
    if row.round == CODING:
        line["Hidden tests passed"] = tables.hidden_tests(row)
    else:
        line |= {"Correct": tables.correct(row), "95% CI": tables.span(row.interval)}
        if fractions:
            line["Mean score"] = tables.percent(row.mean_score)
        if strict:
            line["Strict"] = f"{row.strict:,}/{row.scored:,}"
    line |= {"Avg tokens": tables.tokens(row), "Avg calls": tables.number(row.avg_calls, 1)}
    return line | ({tables.MONEY: tables.money(row)} if priced else {})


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


def _in_pairs(tested: _Tested) -> Iterator[str]:
    tests = tested.tests
    labels = {(test.a.rpartition(" ")[2], test.b.rpartition(" ")[2]) for test in tests}
    for a, b in tested.pairs:
        if (a, b) not in labels:
            yield f"{a} and {b} are not tested in pairs: they share too few tasks and seeds."
    for (condition, round_), own in grouped(tests, lambda t: (t.condition, t.round)).items():
        columns = {"A": [test.a for test in own], "B": [test.b for test in own]}
        caption = "A's score less B's in points, on the questions and seeds that both finished."
        caption += tables.two_claims(own)
        name = f"{_title(condition, round_)}, in pairs"
        yield tables.Table(name, {**columns, **tables.tested(own)}, 2, caption).for_terminal()


def _notes(runs: _Runs, tested: _Tested) -> Iterator[str]:
    for label, run in runs.items():
        yield from (f"{label}: {note}" for note in run.summary.notes)
        if len(runs) == 2 and (pairs := tested.pairs[_TWO]):
            alone = Counter(e.pattern for e in run.summary.entries if e.score is not None)
            if alone := alone - Counter(pair.before.pattern for pair in pairs):
                which = ", ".join(f"{pattern} {number:,}" for pattern, number in alone.items())
                episodes = count(alone.total(), "episode")
                yield f"{label}: The other run has no match for {episodes} ({which})."


def _verdict(tested: _Tested) -> str:
    if not (pairs := tested.pairs[_TWO]):
        return "Nothing to compare: no pattern was scored on the same question and seed in both."
    flips = flipped(pairs)
    losses = sum(pair.is_loss for pair in flips)
    tally = f"Of {count(len(pairs), 'paired episode')}, {losses:,} got worse"
    tally += f" and {len(flips) - losses:,} better."
    if worse := [
        f"{test.a.rpartition(' ')[0]} by {test.difference * 100:.1f} points"
        + f" ({test.condition})" * bool(test.condition)
        for test in tested.tests
        if test.established and test.difference > 0
    ]:
        return f"{tally} Significantly worse in #2: {listed(worse)}."
    return f"{tally} No pattern is significantly worse in #2, which doesn't prove that none is."


def _title(condition: str, round_: str) -> str:
    return tables.title(round_) + (f" ({condition})" if condition else "")
