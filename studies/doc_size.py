"""Do subagents use fewer tokens than skills once the documents are long?

The five patterns answer the same questions on one generated shop, while its documents grow and
further departments are added. See docs/doc-size.md.

    python -m studies.doc_size --sizes 1000 2000 4000 --distractors 0 3
"""

import re
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise, product
from pathlib import Path
from statistics import fmean
from typing import Any

import bench
import shops
from kestrel_bench import Task, main
from kestrel_bench.core.errors import UsageError
from kestrel_bench.core.text import listed, p_value
from kestrel_bench.reports import stats
from kestrel_bench.reports.entries import Entry, grouped, natural
from kestrel_bench.reports.parts import Heading, Part, Plot, Records, render, table
from kestrel_bench.reports.rows import Row, by_problem
from kestrel_bench.reports.summary import summarise
from kestrel_bench.reports.verdict import smoke_conditions
from shops.padding import tokens
from studies.shared import add_task_seed, formatted

QUICK = Namespace(level="easy", sizes=[150, 400], distractors=[0], questions=2)
TOKENIZER_MARGIN = 1.05  # sizes are estimates, and a tokenizer may count this much more
PROMPT_TOKENS = 400  # the instructions and the question


def flags(parser: ArgumentParser) -> None:
    add = parser.add_argument
    many: dict[str, Any] = {"nargs": "+", "metavar": "N"}
    sizes = "tokens per document; default 1000 2000 4000"
    add("--sizes", type=shops.DOC_TOKENS, default=[1000, 2000, 4000], help=sizes, **many)
    departments = "departments that no question needs; default 0 3"
    add("--distractors", type=shops.DISTRACTORS, default=[0, 3], help=departments, **many)
    add("--level", choices=list(shops.LEVELS), default="standard", help="default standard")
    add("--questions", type=shops.QUESTIONS, default=24, metavar="N", help="per size; default 24")
    add_task_seed(parser)


def tasks(options: Namespace) -> Iterator[Task]:
    """The same questions for each document size and each number of distractors."""
    sweep, seed = QUICK if options.quick else options, options.task_seed
    if min(sweep.sizes) < (least := shops.LEVELS[sweep.level].doc_tokens):
        way_out = "" if sweep.level == "easy" else ", or use --level easy"
        raise UsageError(
            f"at level {sweep.level} the rules alone take about {least} tokens a document; "
            f"give --sizes of {least} or more{way_out}"
        )
    for distractors, size in product(sorted(set(sweep.distractors)), sorted(set(sweep.sizes))):
        suite = shops.generate(seed, sweep.questions, sweep.level, size, distractors)
        # If the context can't hold all the documents, no pattern runs, so none lacks its rivals.
        held = round(TOKENIZER_MARGIN * sum(tokens(doc.text) for doc in suite.documents))
        for task in bench.tasks(Namespace(suite=replace(suite, coding=None), quick=False)):
            yield replace(
                task,
                id=f"s{seed}-{task.id}",
                condition=f"level={sweep.level} distractors={distractors} size={size}",
                needs_context=held + PROMPT_TOKENS + task.max_tokens,
            )


# ---- The report --------------------------------------------------------------------------------


@dataclass(frozen=True)
class Gap:
    """Mean tokens per episode at one size, over the episodes that both patterns finished."""

    size: int
    skills: float
    subagents: float
    p: float

    @property
    def cheaper(self) -> str:
        if self.skills == self.subagents:
            return "neither"
        return "skills" if self.skills < self.subagents else "subagents"


def describe(folder: Path, records: Records) -> Iterator[Part]:
    summary = summarise(folder)
    entries = grouped(summary.entries, lambda entry: entry.condition)
    smoke = smoke_conditions(summary.entries)
    skipped = {item["condition"] for item in summary.run.get("not_run") or []} - entries.keys()
    in_order = sorted({*entries, *skipped}, key=natural)
    for sweep, conditions in grouped(in_order, lambda name: name.partition(" size=")[0]).items():
        shop = re.sub(r"level=(.+) distractors=(.+)", r"\1 shop and \2 further departments", sweep)
        rows = grouped((r for r in summary.rows if r.condition in conditions), lambda r: r.pattern)
        gaps = [gap for c in conditions if c in entries.keys() - smoke if (gap := _gap(entries[c]))]
        yield f"This is on the {shop}." if len(conditions) < len(entries) else ""
        if smoke.issuperset(conditions):
            yield "This is a smoke run: it shows that the study runs, but not which is cheaper."
        elif rows:
            yield order(gaps)
        if not_run := [f"{_size(c):,}" for c in conditions if c in skipped]:
            yield f"Not run, because the context is too small: {listed(not_run)} tokens a document."
        if rows:
            yield from _plots(sweep, rows)
            yield Heading(f"The {shop}")
            if gaps:
                yield table(map(_gap_cells, gaps, stats.holm([gap.p for gap in gaps])))
            yield table(_row_cells(row) for own in rows.values() for row in own)


def order(gaps: Sequence[Gap]) -> str:
    """Say at which sizes the cheaper pattern changes. The gaps must be in order of size."""
    if len(gaps) < 2:
        return "A flip cannot be seen yet: it takes skills and subagents at two sizes or more."
    ordered = [gap for gap in gaps if gap.cheaper != "neither"]
    flips = [
        f"between {a.size:,} and {b.size:,} tokens a document, from {a.cheaper} to {b.cheaper}"
        for a, b in pairwise(ordered)
        if a.cheaper != b.cheaper
    ]
    span = f"from {gaps[0].size:,} to {gaps[-1].size:,} tokens a document"
    if flips:
        text = f"The order flips: the pattern with fewer tokens changes {'; and '.join(flips)}."
    elif ordered:
        text = f"The order does not flip {span}: {ordered[0].cheaper} never used more tokens."
    else:
        text = f"Skills and subagents used the same number of tokens {span}."
    ps = stats.holm([gap.p for gap in gaps])
    if close := [f"{gap.size:,}" for gap, p in zip(gaps, ps, strict=True) if p > stats.ALPHA]:
        text += f" At {listed(close)} the gap is not statistically significant."
    text += " Read this beside accuracy: a pattern that skips its documents is cheap."
    return f"{text} Documents grow by padding that no specialist reports, which favours subagents."


def _gap(entries: Sequence[Entry]) -> Gap | None:
    # An episode that overflowed the context ended early, so it would look cheap.
    whole = [e for e in entries if e.score is not None and e.ending != "context_overflow"]
    theirs = {(e.task, e.seed): e.tokens for e in whole if e.pattern == "subagents"}
    both = ((e, e.tokens, theirs.get((e.task, e.seed))) for e in whole if e.pattern == "skills")
    if not (pairs := [(e, a, b) for e, a, b in both if a is not None and b is not None]):
        return None
    paired, skills, subagents = zip(*pairs, strict=True)
    p = stats.paired(by_problem([(entry, a - b) for entry, a, b in pairs]))
    if all(entry.problem for entry in paired):  # count each problem once, as the test does
        skills = tuple(mean for [mean] in by_problem([(e, a) for e, a, _ in pairs]))
        subagents = tuple(mean for [mean] in by_problem([(e, b) for e, _, b in pairs]))
    return Gap(_size(paired[0].condition), fmean(skills), fmean(subagents), p)


def _gap_cells(gap: Gap, p: float) -> dict[str, object]:
    means = {"Tokens, skills": f"{gap.skills:,.0f}", "Tokens, subagents": f"{gap.subagents:,.0f}"}
    return {"Size": f"{gap.size:,}", **means, "Fewer": gap.cheaper, "p (Holm)": p_value(p)}


def _row_cells(row: Row) -> dict[str, object]:
    cost = {"Sent": row.cost.sent, "Written": row.cost.written, "New": row.cost.new}
    return {
        "Pattern": row.pattern,
        "Size": f"{_size(row.condition):,}",
        "Correct": f"{row.correct}/{row.scored}",
        **{header: formatted(mean, ",.0f") for header, mean in cost.items()},
        "Calls": formatted(row.avg_calls, ".1f"),
    }


def _plots(sweep: str, rows: Mapping[str, Sequence[Row]]) -> Iterator[Plot]:
    def lines(value: Callable[[Row], float | None]) -> dict[str, dict[int, float | None]]:
        return {name: {_size(r.condition): value(r) for r in own} for name, own in rows.items()}

    pictures = {
        "tokens": {
            "Tokens sent, an episode": lines(lambda row: row.cost.sent),
            "New tokens, an episode": lines(lambda row: row.cost.new),
        },
        "accuracy": {"Accuracy": lines(lambda row: row.accuracy)},
    }
    for what, panels in pictures.items():
        name = re.sub(r"\W+", "-", f"{what} {sweep}") + ".png"
        caption = f"{what.capitalize()} against document size"
        yield Plot(name, caption, panels, x_label="Tokens a document", percent=what == "accuracy")


def _size(condition: str) -> int:
    return int(condition.rpartition("=")[2])


EXPERIMENT = replace(
    bench.EXPERIMENT,
    name="doc_size",
    description="Do subagents use fewer tokens than skills once the documents are long?",
    tasks=tasks,
    suite=None,
    flags=flags,
    report=partial(render, describe, quotes_nothing=True),
    commands={},
)

if __name__ == "__main__":
    sys.exit(main(EXPERIMENT))
