"""Everything that the reports say about a run, from one pass over its log."""

import json
import shlex
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from kestrel_bench.core.log import Log, read_run
from kestrel_bench.core.model import Json
from kestrel_bench.core.prices import prices_of
from kestrel_bench.core.records import UNREADABLE, missing_models
from kestrel_bench.core.text import count, listed
from kestrel_bench.reports.advice import advice_of
from kestrel_bench.reports.cost import PrefixCache
from kestrel_bench.reports.entries import CODING, Entry, entry_of, grouped, natural
from kestrel_bench.reports.rows import (
    Comparison,
    Row,
    compare_pairs,
    differences,
    least_favourable,
    pairs_of,
)
from kestrel_bench.reports.sent import Sent
from kestrel_bench.reports.study import read_study, split_findings
from kestrel_bench.reports.verdict import limits_of, results_of, smoke_conditions, statistics_of

DECISION = "decision.json"


@dataclass(frozen=True)
class Summary:
    """Lists are in display order: condition, round, pattern, task, seed. No text is escaped."""

    run: Json
    entries: list[Entry]  # errors included, stale episodes not
    rows: list[Row]
    comparisons: list[Comparison]
    verdicts: list[str]  # what every report opens with
    statistics: list[str]  # and what follows the picture
    study: str  # the experiment's own Markdown, less what is in the verdict
    notes: list[str]
    advice: list[str]
    decision: Json | None = None  # of a run that may stop early
    sent: Sent = field(default_factory=Sent, compare=False)
    for_terminal: str = ""  # its table and next step, ready to print


def _whole(entry: Entry) -> Entry:
    return entry


def summarise(
    folder: Path, keep: Callable[[Entry], Entry] = _whole, about: Json | None = None
) -> Summary:
    """`about` has the experiment's descriptions of today, for a run that stored none."""
    run, log = read_run(folder), Log(folder)
    run["about"] = {**run["about"], **(about or {})}
    prices = prices_of(run)
    entries: list[Entry] = []
    caches: defaultdict[tuple[str, str, str], PrefixCache] = defaultdict(PrefixCache)
    stale: Counter[str] = Counter()
    thinking = unparsed = 0
    stand_ins: set[str] = set()
    sent = Sent()
    writers: set[str] = set()
    for record in log:
        if record.stale:
            stale[record.pattern] += 1
            continue
        try:
            if record.score is not None and record.prompt_tokens is not None:
                caches[record.condition, record.round, record.pattern].add(record)
        except UNREADABLE:  # a reply was edited by hand
            log.incomplete.add(record.key)
            continue
        entries.append(keep(entry_of(record, prices)))
        writers |= {record.drafted_by} - {""}
        stand_ins |= missing_models(record)
        sent.add(record)
        thinking += any(call.thinking for call in record.calls)
        unparsed += "bad_output" in (record.ending, *(call.ending for call in record.calls))

    entries = _in_order(entries, run["patterns"])
    sampled = run["settings"]["temperature"] > 0
    cells = grouped(entries, lambda entry: (entry.condition, entry.round, entry.pattern))
    rows = [Row(cell, caches[name], sampled) for name, cell in cells.items()]
    notes = [
        *([f"The drafted questions are by {listed(sorted(writers), most=5)}."] if writers else []),
        *_markers(run, entries),
        *_left_out(run, stale, log.damaged, len(log.incomplete)),
        *_warnings(run, entries, thinking, unparsed),
        *sorted(stand_ins),
        *sent.notes(run),
        *run["explain_notes"],
        *(run["suite_notes"] if keep is _whole else ()),  # they may quote the suite
    ]
    advice, study = list(advice_of(entries)), read_study(folder)
    if "plan" in run:  # it stopped when it liked what it saw, so no fixed-size test holds
        for row in rows:
            row.interval = None
        notes.append(
            "This run stops as soon as it can decide, so its patterns may have done different "
            "tasks. Its tables only describe, and a test of fixed size does not hold for it."
        )
        verdicts, decision, table = _decided(log)
        verdicts += [text for text in limits_of(entries, 0, 0, "") if "drafts" in text]
        return Summary(
            run, entries, rows, [], verdicts, [], study, notes, advice, decision, sent, table
        )
    comparisons = list(_comparisons(entries, run["baselines"]))
    results = list(results_of(entries, comparisons)) or ["This run has no episodes yet."]
    played = {(row.condition, row.round, row.pattern): row.scored for row in rows}
    planned = {(c["condition"], c["round"], c["pattern"]): c["episodes"] for c in run["planned"]}
    total = sum(max(played.get(cell, 0), planned.get(cell, 0)) for cell in {*played, *planned})
    limits = list(limits_of(entries, total, sum(played.values()), shlex.quote(folder.name)))
    if run["looks"] and any(pair.established for pair in comparisons):
        limits.append(
            "This run was extended after its report had been written, and repeated looks make a "
            "chance difference more likely to seem significant. The bounds of `decide` hold "
            "however often you look."
        )
    findings, study = split_findings(study)  # a study's own finding is its verdict
    verdicts = [*(findings or results), *filter(None, [" ".join(limits)])]
    statistics = [*(results if findings else []), *statistics_of(comparisons)]
    texts = verdicts, statistics, study, notes, advice
    return Summary(run, entries, rows, comparisons, *texts, sent=sent)


def _decided(log: Log) -> tuple[list[str], Json | None, str]:
    """What the experiment's own report decided, unless the log has grown since."""
    with suppress(OSError, *UNREADABLE):
        decided = json.loads((log.folder / DECISION).read_bytes())
        if decided.get("log_size", log.size) == log.size:
            verdicts = list(map(str, decided["verdicts"]))
            return verdicts, dict(decided["decision"]), str(decided.get("terminal", ""))
    return ["There is no decision for this log yet. `python bench.py report` makes one."], None, ""


def _in_order(entries: list[Entry], patterns: Sequence[str]) -> list[Entry]:
    """Sorted, so that no figure and no table depends on the order of the log."""
    names = {name for e in entries for name in (e.condition, e.round, e.pattern, e.task)}
    rank = {name: place for place, name in enumerate(sorted(names, key=natural))}
    first = {name: place - len(patterns) for place, name in enumerate(patterns)}
    return sorted(
        entries,
        key=lambda e: (
            rank[e.condition],
            e.round == CODING,
            rank[e.round],
            first.get(e.pattern, rank[e.pattern]),
            rank[e.task],
            e.seed,
        ),
    )


def _comparisons(entries: list[Entry], baselines: dict[str, str]) -> Iterator[Comparison]:
    smoke = smoke_conditions(entries)
    for (condition, round_), group in grouped(entries, lambda e: (e.condition, e.round)).items():
        if round_ != CODING and condition not in smoke:
            of = grouped(group, lambda entry: entry.pattern)
            samples = {(a, b): differences(of[a], of[b]) for a, b in pairs_of(list(of), baselines)}
            at_worst = {(a, b): least_favourable(of[a], of[b]) for a, b in samples}
            yield from compare_pairs(condition, round_, samples, at_worst)


def _markers(run: Json, entries: list[Entry]) -> Iterator[str]:
    for name, number in sorted(
        Counter(e.marked_by for e in entries if e.marked_by != "code").items()
    ):
        who = "the user" if name == "user" else name
        sentence = f"{count(number, 'episode')} had the mark settled by {who}."
        if checked := run["judges"].get(name):
            known = count(checked["checks"], "answer")
            sentence += f" Of {known} whose marks were known, it agreed on {checked['agreed']:,}."
        yield sentence


def _left_out(run: Json, stale: Counter[str], damaged: list[int], incomplete: int) -> Iterator[str]:
    if stale:
        which = ", ".join(f"{pattern} {stale[pattern]:,}" for pattern in sorted(stale))
        yield (
            f"Left out: {count(stale.total(), 'stale episode')} ({which}), for which today's code "
            "would send other requests. Run them again to bring them back."
        )
    if damaged:
        lines = ", ".join(map(str, damaged[:10])) + (", ..." if len(damaged) > 10 else "")
        yield f"Left out: {count(len(damaged), 'damaged line')} of episodes.jsonl ({lines})."
    if incomplete:
        yield f"Left out: {count(incomplete, 'episode')} with fields missing or of the wrong type."
    for reason, skipped in grouped(run["not_run"], lambda item: item["reason"]).items():
        places = (", ".join(filter(None, (item["condition"], item["round"]))) for item in skipped)
        yield f"Not run ({'; '.join(dict.fromkeys(places))}): {reason.rstrip('.')}."


def _warnings(run: Json, entries: list[Entry], thinking: int, unparsed: int) -> Iterator[str]:
    scored = [entry for entry in entries if entry.score is not None]
    if unfinished := [entry for entry in entries if entry.unfinished]:
        which = listed(dict.fromkeys(entry.pattern for entry in unfinished))
        yield (
            f"The budget left {count(len(unfinished), 'episode')} unfinished (in {which}). "
            "Scores and averages leave them out, so a pattern with long ones costs more than its "
            "row shows. A difference is significant only if it holds however they end."
        )
    if errors := [entry for entry in entries if entry.score is None and not entry.unfinished]:
        [(message, _)] = Counter(entry.explanation for entry in errors).most_common(1)
        yield (
            f"{count(len(errors), 'episode')} ended in an error of the server's or the harness's. "
            "Errors are in no score or average, and the same command tries them again. "
            f"The most common: {message}"
        )
    if thinking and not run["settings"]["thinking"]:
        yield (
            f"The model was thinking in {count(thinking, 'episode')}, although thinking was to be "
            "off. Reasoning is never graded, but it uses up the reply limit. Turn it off in the "
            "server, or pass --thinking."
        )
    if unparsed:
        advice = (
            "the embedded engine does not know this model's form: try --engine llama-server"
            if run["model"]["server"] == "embedded"
            else "the fault is in the server's tool parser: llama-server needs --jinja, and vLLM "
            "the --tool-call-parser for this model"
        )
        yield (
            f"In {count(unparsed, 'episode')} a tool call could not be parsed (bad_output). If the "
            f"calls are well formed, {advice}."
        )
    if len(machines := run.get("machines") or ()) > 1:
        yield (
            f"Episodes were played on {len(machines)} machines ({'; '.join(machines)}), so their "
            "seconds may not compare."
        )
    if unknown := [entry.pattern for entry in scored if entry.tokens is None]:
        yield (
            f"Token counts are unknown for {len(unknown):,} of {count(len(scored), 'episode')} "
            f"(in {listed(dict.fromkeys(unknown))}). Token averages leave those out."
        )
    uncached = sum(e.cached_tokens is None and e.prompt_tokens is not None for e in scored)
    if uncached and any(entry.cached_tokens is not None for entry in scored):
        yield (
            f"The server did not say what it read from its cache in {uncached:,} of "
            f"{count(len(scored), 'episode')}. The cached and newly read averages leave those out."
        )
