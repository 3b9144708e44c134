"""A run's README.md, pattern pages and summary.json, and the short version for a terminal."""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from kestrel_bench.core.errors import UsageError
from kestrel_bench.core.log import FORMAT, write_whole
from kestrel_bench.core.model import Json
from kestrel_bench.core.text import markdown, wrapped
from kestrel_bench.reports import plot, tables
from kestrel_bench.reports.entries import Entry, grouped
from kestrel_bench.reports.page import write_pages
from kestrel_bench.reports.summary import Summary, summarise

_PAGE_ROWS = 5000  # for each round; no Markdown viewer shows more
_TAKEN = re.compile(r"readme|study|con|prn|aux|nul|com\d|lpt\d")  # by us, or by Windows


def write_reports(folder: Path, about: Json | None = None) -> str:
    """Rebuild every report of a run from its log. Returns the version for a terminal."""
    summary = summarise(folder, about)
    try:
        images = plot.write_plot(folder, summary.rows) or []
        write_whole(folder / "README.md", _joined(_readme(summary, images)))
        write_whole(folder / "summary.json", as_json(summary))
        of = grouped(summary.entries, lambda entry: entry.pattern)
        for pattern in dict.fromkeys([*of, *summary.run["patterns"]]):
            page = folder / page_name(pattern)
            if pattern in of or page.exists():  # an old page must not outlive its episodes
                write_whole(page, _joined(_page(summary, pattern, of.get(pattern, []))))
        write_pages(summary, images)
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


def _readme(summary: Summary, images: Sequence[str]) -> Iterator[str]:
    rows, plots = summary.rows, " ".join(f"![Scores and tokens]({name})" for name in images)
    yield f"# {markdown(summary.heading)}"
    yield from map(markdown, [summary.run["about"].get("", ""), *summary.verdicts])
    lines = (f"- **{markdown(name)}**: {markdown(t)}" for name, t in summary.descriptions.items())
    about, body = "\n".join(lines), summary.study or plots
    yield from [f"{summary.arms}:", about, body] if summary.arms else [body, about]
    if summary.statistics or summary.advice:
        yield "## Statistics and advice"
        yield from map(markdown, [*summary.statistics, *summary.advice])
    yield plots if summary.study else ""
    yield from _sections(tables.all_tables(rows, summary.comparisons))
    yield "## Notes"
    notes = [*summary.notes, summary.set_up]
    yield "\n".join(f"- {markdown(note)}" for note in notes)
    patterns = dict.fromkeys(row.pattern for row in rows)
    if links := ", ".join(f"[{markdown(name)}]({page_name(name)})" for name in patterns):
        yield f"Task by task: {links}. Call by call: [report.html](report.html)."


def _page(summary: Summary, pattern: str, entries: Sequence[Entry]) -> Iterator[str]:
    yield f"# {markdown(pattern)}"
    yield f"{markdown(summary.heading)}. The comparison is in [README.md](README.md)."
    if not entries:
        yield "No episode of this pattern stands in the log. Run it again."
    rows = grouped((row for row in summary.rows if row.pattern == pattern), lambda row: row.round)
    for round_, own in grouped(entries, lambda entry: entry.round).items():
        yield from _sections([tables.score_table(rows[round_])])
        yield tables.task_table(own[:_PAGE_ROWS]).as_markdown()
        if len(own) > _PAGE_ROWS:
            yield f"These are the first {_PAGE_ROWS:,} of {len(own):,}; `report --csv` gives all."


def _sections(sections: Iterable[tables.Table]) -> Iterator[str]:
    for table in sections:
        yield from (f"## {markdown(table.title)}", table.as_markdown(), markdown(table.caption))


def _terminal(summary: Summary) -> Iterator[str]:
    """A race's decision comes last, where it stays in view."""
    verdict = [*map(wrapped, summary.verdicts), summary.for_terminal]
    yield wrapped(summary.heading)
    yield from [] if summary.decision else verdict
    yield from map(wrapped, [*summary.statistics, *summary.advice])
    yield "\n".join(wrapped(note, "Note: ") for note in [*summary.notes, summary.set_up])
    yield from (table.for_terminal() for table in tables.main_tables(summary.rows))
    yield from verdict if summary.decision else []


def as_json(summary: Summary) -> str:
    """The text of summary.json."""
    content = {
        "format": FORMAT,
        "verdicts": [*summary.verdicts, *summary.statistics],
        "advice": summary.advice,
        "notes": summary.notes,
        "rows": summary.rows,
        "comparisons": summary.comparisons,
        **({"decision": summary.decision} if summary.decision else {}),
    }
    return json.dumps(content, indent=1, allow_nan=False, default=vars) + "\n"


def _joined(paragraphs: Iterable[str]) -> str:
    return "\n\n".join(filter(None, paragraphs)) + "\n"
