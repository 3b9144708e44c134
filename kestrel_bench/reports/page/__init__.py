"""report.html: one file that needs no network, written as the log is read."""

from __future__ import annotations

import base64
import hashlib
import json
from collections.abc import Iterator
from pathlib import Path

from kestrel_bench.core.log import Log, write_whole
from kestrel_bench.core.records import Record
from kestrel_bench.core.text import block, count, plain
from kestrel_bench.reports import chart
from kestrel_bench.reports.summary import Summary
from kestrel_bench.reports.transcript import explanation_of, facts_of, outcome_of, steps_of

MOST_TRANSCRIPTS = 10_000
MOST_MEGABYTES = 50  # of transcripts
_SHARED_FROM = 120  # characters; a shorter text costs less to repeat than to refer to
_LONGEST_EXPLANATION = 600


def write_html(folder: Path, summary: Summary) -> None:
    from jinja2 import Environment, StrictUndefined

    template, style, script = (
        Path(__file__).with_name(f"report.{kind}").read_text(encoding="utf-8")
        for kind in ("html.jinja", "css", "js")
    )
    jinja = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    jinja.filters.update(plain=plain, count=count, digest=_digest)
    panels, panels_left_out = chart.panels_of(summary)
    page = jinja.from_string(template).generate(
        summary=summary,
        model=str((summary.run.get("model") or {}).get("name", "")),
        chart=chart,
        panels=panels,
        panels_left_out=panels_left_out,
        style=style,
        script=script,
        lines=_lines(folder, summary),
    )
    write_whole(folder / "report.html", page)


def _lines(folder: Path, summary: Summary) -> Iterator[str]:
    """The page's data, as lines of JSON that refer to each other by number.

    The page parses the last, its index, as it opens, and the others on a click. They share one
    element, because a browser is slow to load thousands.
    """
    cells: list[object] = []
    shared: dict[bytes, int] = {}
    size = kept = written = 0
    for record in Log(folder):
        line = None
        if kept < MOST_TRANSCRIPTS and size < MOST_MEGABYTES * 1e6:
            for text in map(_json, _transcript(written, record, shared)):
                size += len(text.encode(errors="replace"))
                written += 1
                yield text
            kept, line = kept + 1, written - 1
        why = plain(explanation_of(record))
        why = why if len(why) <= _LONGEST_EXPLANATION else f"{why[:_LONGEST_EXPLANATION]}…"
        cells.append((*record.key, record.kind, outcome_of(record), why, line))
    left_out = (
        f"To stay quick, this page holds at most {MOST_TRANSCRIPTS:,} transcripts or "
        f"{MOST_MEGABYTES} MB of them: the first {kept:,} of {len(cells):,}. The show command "
        "prints any of the others."
    )
    index = {
        "folder": folder.resolve().name,
        "patterns": summary.run.get("patterns") or [],
        "rounds": list(dict.fromkeys(row.round for row in summary.rows)),
        "leftOut": left_out if kept < len(cells) else "",
        "episodes": cells,
    }
    yield _json(index)


def _transcript(first_line: int, record: Record, shared: dict[bytes, int]) -> list[object]:
    """An episode's line, after one for each long text that no earlier episode had."""
    texts: list[str] = []

    def stored(label: str, text: str) -> tuple[str, str | int]:
        if len(text) < _SHARED_FROM:
            return plain(label), block(text)
        digest = hashlib.sha256(text.encode(errors="surrogatepass")).digest()
        if digest not in shared:
            shared[digest] = first_line + len(texts)
            texts.append(block(text))
        return plain(label), shared[digest]

    steps = [
        vars(step)
        | {"agent": plain(step.agent), "new": [stored(*part) for part in step.new]}
        | {"reply": [stored(*part) for part in step.reply]}
        for step in steps_of(record)
    ]
    facts = [(plain(name), plain(value)) for name, value in facts_of(record)]
    episode = {"facts": facts, "steps": steps, "failed": record.failed_call}
    return [*texts, episode]


def _json(value: object) -> str:
    # With no "<" in it, nothing can end the script element that holds it.
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).replace("<", "\\u003c")


def _digest(text: str) -> str:
    return f"sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}"
