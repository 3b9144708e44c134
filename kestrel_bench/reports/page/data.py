"""The episodes as the page's script reads them, written as the log is read."""

import hashlib
import json
from collections.abc import Iterator
from pathlib import Path

from kestrel_bench.core.log import Log
from kestrel_bench.core.records import Record
from kestrel_bench.core.text import block, plain
from kestrel_bench.reports.advice import OUTCOMES
from kestrel_bench.reports.entries import value_text
from kestrel_bench.reports.page.evidence import coding_of, measures_of
from kestrel_bench.reports.summary import Summary
from kestrel_bench.reports.transcript import explanation_of, facts_of, outcome_of, steps_of

MOST_TRANSCRIPTS = 10_000
MOST_MEGABYTES = 50  # of transcripts
_SHARED_FROM = 120  # characters; a shorter text costs less to repeat than to refer to
_LONGEST = 1000  # of a question or an explanation in the index


def lines_of(folder: Path, summary: Summary) -> Iterator[str]:
    """Lines of JSON that refer to each other by number.

    The page parses the last, its index, as it opens, and the others on a click or a search. They
    share one element, because a browser is slow to load thousands.
    """
    cells: list[object] = []
    shared: dict[bytes, int] = {}
    questions: dict[str, int] = {}
    size = kept = written = 0
    for record in Log(folder):
        line = None
        if kept < MOST_TRANSCRIPTS and size < MOST_MEGABYTES * 1e6:
            for text in map(_json, _transcript(written, record, shared)):
                size += len(text.encode(errors="replace"))
                written += 1
                yield text
            kept, line = kept + 1, written - 1
        why = plain(value_text(explanation_of(record), _LONGEST) or "")
        asked = questions.setdefault(
            block(value_text(_question(record), _LONGEST) or ""), len(questions)
        )
        score = None if record.stale else record.score
        cells.append((*record.key, record.kind, outcome_of(record), score, why, asked, line))
    left_out = (
        f"To stay quick, this page holds and searches at most {MOST_TRANSCRIPTS:,} transcripts or "
        f"{MOST_MEGABYTES} MB of them: the first {kept:,} of {len(cells):,}. The show command "
        "prints any of the others."
    )
    index = {
        "folder": folder.resolve().name,
        "patterns": summary.run["patterns"],
        "rounds": list(dict.fromkeys(row.round for row in summary.rows)),
        "leftOut": left_out if kept < len(cells) else "",
        "meanings": [(name, meaning) for name, (meaning, _) in OUTCOMES.items()],
        "questions": list(questions),
        "episodes": cells,
    }
    yield _json(index)


def _question(record: Record) -> str:
    """Where the log has no turns, the opening paragraph of what the first agent was asked."""
    if record.turns:
        return "\n".join(record.turns)
    sent = (message for call in record.calls[:1] for message in call.request["messages"])
    asked = next((m["content"] for m in sent if m.get("role") == "user"), None)
    return (value_text(asked) or "").partition("\n\n")[0]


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

    calls = steps_of(record)
    steps = [
        vars(step)
        | {"agent": plain(step.agent), "new": [stored(*part) for part in step.new]}
        | {"reply": [stored(*part) for part in step.reply]}
        for step in calls
    ]
    measures, tables = measures_of(record)
    facts = [(plain(name), plain(value)) for name, value in facts_of(record, measures)]
    episode = {"facts": facts, "tables": tables, "coding": coding_of(record, calls)}
    episode["repairs"] = [
        {**repair, "reply": block(str(repair["reply"])), "messages": None}
        for repair in record.line.get("repairs") or ()
    ]
    return [*texts, episode | {"steps": steps, "failed": record.failed_call}]


def _json(value: object) -> str:
    # With no "<" in it, nothing can end the script element that holds it.
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).replace("<", "\\u003c")
