"""A run's README.md, pattern pages and summary.json, and the short version for a terminal."""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from pathlib import Path

from kestrel_bench.core.errors import UsageError
from kestrel_bench.core.log import FORMAT, write_whole
from kestrel_bench.core.text import markdown, wrapped
from kestrel_bench.reports import plot, tables
from kestrel_bench.reports.about import heading, set_up
from kestrel_bench.reports.entries import Entry, grouped
from kestrel_bench.reports.page import write_html
from kestrel_bench.reports.page.study import read_study
from kestrel_bench.reports.summary import Summary, summarise

_PAGE_ROWS = 5000  # for each round; no Markdown viewer shows more
_TAKEN = re.compile(r"readme|study|con|prn|aux|nul|com\d|lpt\d")  # by us, or by Windows


def write_reports(folder: Path) -> str:
    """Rebuild every report of a run from its log. Returns the version for a terminal."""
    summary = summarise(folder)
    try:
        image = plot.write_plot(folder, summary)
        write_whole(folder / "README.md", _joined(_readme(summary, image, read_study(folder))))
        write_whole(folder / "summary.json", _as_json(summary))
        of = grouped(summary.entries, lambda entry: entry.pattern)
        for pattern in dict.fromkeys([*of, *(summary.run.get("patterns") or [])]):
            page = folder / page_name(pattern)
            if pattern in of or page.exists():  # an old page must not outlive its episodes
                write_whole(page, _joined(_page(summary, pattern, of.get(pattern, []))))
        write_html(folder, summary)
    except OSError as error:
        raise UsageError(
            f"can't write the reports in {folder}: {error.strerror}; "
            "free some space or copy the run to a folder of your own, then run `report`"
        ) from None
    return _joined(_terminal(summary)).rstrip()


def page_name(pattern: str) -> str:
    """A file name that is safe on any system, and that no other pattern gets."""
    stem = re.sub(r"[^a-z0-9_]+", "-", pattern.lower())[:60].strip("-")
    if stem != pattern or not stem or _TAKEN.fullmatch(stem):
        digest = hashlib.sha256(pattern.encode(errors="replace")).hexdigest()
        stem = f"{stem or 'pattern'}-{digest[:8]}"
    return f"{stem}.md"


def _readme(summary: Summary, image: str | None, study: str) -> Iterator[str]:
    rows = summary.rows
    yield f"# {markdown(heading(summary.run))}"
    verdict = map(markdown, [*summary.verdicts, *summary.advice])
    if study and "plan" not in summary.run:  # a race's verdict is its finding
        yield from (study, "## Verdict", *verdict)
    else:
        yield from (*verdict, study)
    yield f"{markdown(set_up(summary))} [run.json](run.json) has the build and the hardware."
    if rows:
        patterns = dict.fromkeys(row.pattern for row in rows)
        links = ", ".join(f"[{markdown(name)}]({page_name(name)})" for name in patterns)
        yield f"Task by task: {links}. Call by call: [report.html](report.html)."
    yield from _sections(tables.all_tables(rows, summary.comparisons))
    if summary.notes:
        yield "## Notes"
        yield "\n".join(f"- {markdown(note)}" for note in summary.notes)
    if image:
        yield "## Accuracy against tokens"
        yield f"![Each pattern's accuracy against its average tokens]({image})"


def _page(summary: Summary, pattern: str, entries: Sequence[Entry]) -> Iterator[str]:
    yield f"# {markdown(pattern)}"
    yield f"{markdown(heading(summary.run))}. The comparison is in [README.md](README.md)."
    if not entries:
        yield "No episode of this pattern stands in the log. Run it again."
    totals = tables.score_tables([row for row in summary.rows if row.pattern == pattern])
    for total, own in zip(totals, grouped(entries, lambda e: e.round).values(), strict=True):
        yield from _sections([total])
        yield tables.task_table(own[:_PAGE_ROWS]).as_markdown()
        if len(own) > _PAGE_ROWS:
            yield f"These are the first {_PAGE_ROWS:,} of {len(own):,}; `report --csv` gives all."


def _sections(sections: Iterable[tables.Table]) -> Iterator[str]:
    for table in sections:
        yield from (f"## {markdown(table.title)}", table.as_markdown(), markdown(table.caption))


def _terminal(summary: Summary) -> Iterator[str]:
    yield wrapped(heading(summary.run))
    yield from map(wrapped, [*([] if summary.decision else summary.verdicts), *summary.advice])
    yield wrapped(set_up(summary))
    if summary.rows:
        for table in (*tables.score_tables(summary.rows), tables.cost_table(summary.rows)):
            yield table.for_terminal()
    yield "\n".join(wrapped(note, "Note: ") for note in summary.notes)
    if summary.decision:  # last, where it stays in view
        yield from map(wrapped, summary.verdicts)


def _as_json(summary: Summary) -> str:
    content = {
        "format": FORMAT,
        "verdicts": summary.verdicts,
        "advice": summary.advice,
        "notes": summary.notes,
        "rows": [asdict(row) for row in summary.rows],
        "comparisons": [{**asdict(c), "established": c.established} for c in summary.comparisons],
        **({"decision": summary.decision} if summary.decision else {}),
    }
    return json.dumps(content, indent=1, allow_nan=False) + "\n"


def _joined(paragraphs: Iterable[str]) -> str:
    return "\n\n".join(filter(None, paragraphs)) + "\n"
