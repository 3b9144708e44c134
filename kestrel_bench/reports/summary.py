"""Everything that the reports say about a run, from one pass over its log."""

import json
import shlex
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from operator import itemgetter
from pathlib import Path

from kestrel_bench.core.log import Log, read_run
from kestrel_bench.core.model import Json
from kestrel_bench.core.prices import prices_of
from kestrel_bench.core.records import UNREADABLE
from kestrel_bench.reports import notes, verdict
from kestrel_bench.reports.advice import advice_of
from kestrel_bench.reports.cost import PrefixCache
from kestrel_bench.reports.entries import (
    CODING,
    Entry,
    Group,
    by_round,
    entry_of,
    grouped,
    in_order,
)
from kestrel_bench.reports.rows import Comparison, Row, compare_patterns
from kestrel_bench.reports.study import split_findings

DECISION = "decision.json"
# The only texts of an episode that a shared page may be made from.
_SHAREABLE = {"condition", "pattern", "round", "kind", "ending", "cause", "marked_by", "lost_to"}
_SHAREABLE |= {"drafted_by", "task", "cluster", "problem"}  # the last three are for pairing


@dataclass
class Summary:
    """Lists are in display order: condition, round, pattern, task, seed. No text is escaped."""

    folder: Path
    run: Json
    entries: list[Entry]  # errors included, stale episodes not
    rows: list[Row]
    study: str  # the experiment's own Markdown, less what is in the verdict
    advice: list[str]
    notes: list[str]
    set_up: str
    comparisons: list[Comparison] = field(default_factory=list)
    verdicts: list[str] = field(default_factory=list)  # what every report opens with
    statistics: list[str] = field(default_factory=list)  # and what follows the picture
    decision: Json | None = None  # of a race
    for_terminal: str = ""  # a race's table and next step, ready to print

    @property
    def heading(self) -> str:
        """Such as "Kestrel Bench on SmolLM3-3B (ledger, second try)"."""
        which = ", ".join(filter(None, [self.run["experiment"], self.run["name"]]))
        return f"Kestrel Bench on {self.run['model']['name']} ({which})"

    @property
    def descriptions(self) -> dict[str, str]:
        """What each pattern that ran is, where its function has a docstring."""
        about = self.run["about"]
        return {row.pattern: about[row.pattern] for row in self.rows if row.pattern in about}

    @property
    def arms(self) -> str:
        """What introduces the descriptions in a study, where they follow the finding."""
        is_study = self.study and self.descriptions and "plan" not in self.run
        return "The patterns that this study compares, also called its arms" if is_study else ""

    @property
    def planned(self) -> Counter[Group]:
        """How many episodes the latest command asked for."""
        group = itemgetter(*Group._fields)
        return Counter({Group(*group(each)): each["episodes"] for each in self.run["planned"]})


def summarise(folder: Path, about: Json | None = None, shareable: bool = False) -> Summary:
    """`about` has the experiment's descriptions of today, for a run that stored none.

    A `shareable` summary is made without the episodes' texts, so that it can't quote them.
    """
    run, log, study = read_run(folder), Log(folder), folder / "study.md"
    run["about"] = {**run["about"], **(about or {})}
    prices, calls = prices_of(run), notes.Calls()
    entries: list[Entry] = []
    caches: defaultdict[Group, PrefixCache] = defaultdict(PrefixCache)
    stale: Counter[str] = Counter()
    for record in log:
        if record.stale:
            stale[record.pattern] += 1
            continue
        entry = entry_of(record, prices)
        try:
            if record.score is not None and record.prompt_tokens is not None:
                caches[entry.group].add(record)
        except UNREADABLE:  # a reply was edited by hand
            log.incomplete.add(record.key)
            continue
        entries.append(_without_text(entry) if shareable else entry)
        calls.add(record)

    entries = in_order(entries, run["patterns"])
    groups, sampled = grouped(entries, lambda e: e.group), run["settings"]["temperature"] > 0
    summary = Summary(
        folder,
        run,
        entries,
        rows=[Row(own, caches[group], sampled) for group, own in groups.items()],
        study=study.read_text("utf-8-sig", "replace").strip() if study.is_file() else "",
        advice=list(advice_of(entries)),
        notes=[
            *notes.left_out(run, log, stale),
            *notes.on_episodes(run, entries),
            *notes.on_calls(run, calls),
            *run["explain_notes"],
            *(() if shareable else run["suite_notes"]),  # they may quote the suite
        ],
        set_up=" ".join(notes.set_up_of(run, entries, calls)),
    )
    if "plan" in run:
        _add_decision(summary, log)
    else:
        _add_verdict(summary)
    return summary


def _add_verdict(summary: Summary) -> None:
    run, entries, tests = summary.run, summary.entries, summary.comparisons
    smoke = verdict.smoke_conditions(entries)
    for (condition, round_), patterns in by_round(entries).items():
        if round_ != CODING and condition not in smoke:
            tests += compare_patterns(condition, round_, patterns, run["baselines"])
    results = list(verdict.results_of(entries, tests)) or ["This run has no episodes yet."]
    to_run = summary.planned - Counter(e.group for e in entries if e.score is not None)
    limits = list(verdict.limits_of(entries, to_run.total(), shlex.quote(summary.folder.name)))
    if run["looks"] and any(pair.established for pair in tests):
        limits.append(
            "This run was extended after its report had been written, and repeated looks make a "
            "chance difference more likely to seem significant. The bounds of `decide` hold "
            "however often you look."
        )
    findings, summary.study = split_findings(summary.study)  # a study's own finding is its verdict
    summary.verdicts = [*(findings or results), *filter(None, [" ".join(limits)])]
    summary.statistics = [*(results if findings else []), *verdict.statistics_of(tests)]


def _add_decision(summary: Summary, log: Log) -> None:
    """Take what a race's own report decided, unless the log has grown since."""
    summary.verdicts = ["This log has no decision yet. `python bench.py report` makes one."]
    with suppress(OSError, *UNREADABLE):
        decided = json.loads((log.folder / DECISION).read_bytes())
        if decided.get("log_size", log.size) == log.size:
            summary.decision = dict(decided["decision"])
            summary.verdicts = list(map(str, decided["verdicts"]))
            summary.for_terminal = str(decided.get("terminal", ""))
    summary.verdicts += verdict.drafts_in(summary.entries)
    summary.notes.append(
        "This run stops as soon as it can decide, so its patterns may have done different "
        "tasks. Its tables only describe, and a test of fixed size does not hold for it."
    )
    for row in summary.rows:
        row.interval = None


def _without_text(entry: Entry) -> Entry:
    withheld = {
        name: "(withheld)"
        for name, value in entry._asdict().items()
        if name not in _SHAREABLE and not isinstance(value, int | float | None)
    }
    if entry.passed is not None and (entry.expected or "").isdecimal():
        del withheld["expected"]  # the number of hidden cases
    return Entry._make((entry._asdict() | withheld | {"topic": ""}).values())
