"""Runs side by side, tested in pairs where they were asked the same."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

from kestrel_bench.core.errors import UsageError
from kestrel_bench.core.text import count, listed, wrapped
from kestrel_bench.reports import published as article
from kestrel_bench.reports import tables
from kestrel_bench.reports.about import set_up
from kestrel_bench.reports.entries import CODING, grouped, shown
from kestrel_bench.reports.pairing import Pair, Run, load, paired, samples_of
from kestrel_bench.reports.rows import Comparison, Differences, Row, compare_pairs

_TWO = ("#1", "#2")  # BEFORE and AFTER
_TEST_FIELDS = ("condition", "round", "tasks", "p", "p_holm", "established")
_EPISODE_FIELDS = ("task", "score", "answer", "expected", "cause")

_Runs = Mapping[str, Run]  # by label
_Line = dict[str, object]


@dataclass(frozen=True)
class _Tested:
    pairs: Mapping[tuple[str, str], list[Pair]]  # by the labels of two runs
    tests: list[tuple[str, Comparison]]  # a pattern, and its earlier run less its later

    @property
    def worse(self) -> list[tuple[str, Comparison]]:
        return [(name, test) for name, test in self.tests if _is_worse(test)]


def compare(folders: Sequence[Path], published: bool) -> str:
    """The comparison, for a terminal. Runs are numbered in the order given."""
    runs = _numbered(folders, published)
    return _text(runs, _test(runs), published)


def gate(before: Path, after: Path, as_json: bool) -> tuple[str, int]:
    """The comparison, and 1 if a pattern is established to be worse, 2 if nothing pairs, else 0."""
    runs = _numbered([before, after], published=False)
    tested = _test(runs)
    code = 1 if tested.worse else 0 if tested.pairs[_TWO] else 2
    return _as_json(runs, tested) if as_json else _text(runs, tested, published=False), code


def _numbered(folders: Sequence[Path], published: bool) -> _Runs:
    folders = list({folder.resolve(): folder for folder in folders}.values())
    if len(folders) < (1 if published else 2):
        raise UsageError(
            "compare needs two different runs, or one run and --published; "
            "--name keeps a run in a folder of its own"
        )
    runs = {f"#{number}": load(folder.resolve()) for number, folder in enumerate(folders, 1)}
    if published and all(run.summary.run["experiment"] != "bench" for run in runs.values()):
        raise UsageError("the published figures are for the five patterns; leave out --published")
    return runs


def _test(runs: _Runs) -> _Tested:
    """Each pattern against itself in another run. A condition's round is one family for Holm."""
    pairs = {(a, b): paired(runs[a], runs[b]) for a, b in combinations(runs, 2)}
    families: dict[tuple[str, str], dict[tuple[str, str], Differences]] = {}
    for (a, b), own in pairs.items():
        for (condition, round_, pattern), sample in samples_of(runs[a], runs[b], own).items():
            family = families.setdefault((condition, round_), {})
            family[f"{pattern} {a}", f"{pattern} {b}"] = sample
    tests = (test for place, family in families.items() for test in compare_pairs(*place, family))
    return _Tested(pairs, [(test.a.rpartition(" ")[0], test) for test in tests])


def _is_worse(test: Comparison) -> bool:
    return test.established and test.difference > 0


def _text(runs: _Runs, tested: _Tested, published: bool) -> str:
    legend = (
        wrapped(f"{run.folder.name}. {set_up(run.summary)}", f"{label}  ")
        for label, run in runs.items()
    )
    parts = ["\n".join(legend), *(table.for_terminal() for table in _side_by_side(runs, published))]
    parts += _in_pairs(tested)
    if len(runs) == 2:
        parts.append("\n".join(map(_flip, _flipped(tested))))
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
    tests = [test for _, test in tested.tests]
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


def _flipped(tested: _Tested) -> list[Pair]:
    """The pairs whose scores differ, the losses first."""
    flips = (pair for pair in tested.pairs[_TWO] if pair.before.score != pair.after.score)
    return sorted(flips, key=lambda pair: not _is_loss(pair))


def _is_loss(pair: Pair) -> bool:
    return (pair.after.score or 0) < (pair.before.score or 0)


def _flip(pair: Pair) -> str:
    before, after, question = pair
    place = " ".join(filter(None, (after.condition, after.pattern, after.task)))
    cause = f" ({after.cause})" if after.cause else ""
    change = f"{place}, seed {after.seed}: {before.score:.2g} to {after.score:.2g}{cause}."
    label = "Worse:  " if _is_loss(pair) else "Better: "
    return wrapped(f"{change} {shown(' '.join(question.split()), 300)}", label)


def _notes(runs: _Runs, tested: _Tested) -> Iterator[str]:
    for label, run in runs.items():
        yield from (f"{label}: {note}" for note in run.summary.notes)
        if len(runs) == 2 and (pairs := tested.pairs[_TWO]):
            alone = Counter(key.pattern for key in run.asked)
            if alone := alone - Counter(pair.before.pattern for pair in pairs):
                which = ", ".join(f"{pattern} {number:,}" for pattern, number in alone.items())
                episodes = count(alone.total(), "episode")
                yield f"{label}: The other run has no match for {episodes} ({which})."


def _verdict(tested: _Tested) -> str:
    if not (pairs := tested.pairs[_TWO]):
        return "Nothing to compare: no pattern was scored on the same question and seed in both."
    flips = _flipped(tested)
    losses = sum(map(_is_loss, flips))
    tally = f"Of {count(len(pairs), 'paired episode')}, {losses:,} got worse"
    tally += f" and {len(flips) - losses:,} better."
    if worse := [
        f"{name} by {test.difference * 100:.1f} points"
        + f" ({test.condition})" * bool(test.condition)
        for name, test in tested.worse
    ]:
        return f"{tally} Established to be worse in #2: {listed(worse)}."
    return f"{tally} No pattern is established to be worse in #2, which doesn't prove that none is."


def _as_json(runs: _Runs, tested: _Tested) -> str:
    """A difference is AFTER's score less BEFORE's, so a regression is negative."""
    content = {
        "before": runs["#1"].folder.name,
        "after": runs["#2"].folder.name,
        "paired": len(tested.pairs[_TWO]),
        "regression": bool(tested.worse),
        "verdict": _verdict(tested),
        "comparisons": [
            {
                "pattern": pattern,
                **{name: getattr(test, name) for name in _TEST_FIELDS},
                "difference": 0 - test.difference,
                "interval": [0 - end for end in reversed(test.interval)],
                "regression": _is_worse(test),
            }
            for pattern, test in tested.tests
        ],
        "flipped": [
            {
                **{
                    name: getattr(after, name) for name in ("condition", "round", "pattern", "seed")
                },
                "question": question,
                "before": {name: getattr(before, name) for name in _EPISODE_FIELDS},
                "after": {name: getattr(after, name) for name in _EPISODE_FIELDS},
            }
            for before, after, question in _flipped(tested)
        ],
        "notes": list(_notes(runs, tested)),
    }
    return json.dumps(content, indent=1, allow_nan=False)


def _title(condition: str, round_: str) -> str:
    return tables.title(round_) + (f" ({condition})" if condition else "")
