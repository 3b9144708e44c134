"""The episodes as the page's script reads them, written as the log is read."""

import hashlib
import json
from collections.abc import Iterator

from kestrel_bench.core.log import Log
from kestrel_bench.core.model import Json
from kestrel_bench.core.records import Record
from kestrel_bench.core.replies import as_object
from kestrel_bench.core.text import as_text, block, plain
from kestrel_bench.reports.advice import OUTCOMES
from kestrel_bench.reports.entries import value_text
from kestrel_bench.reports.summary import Summary
from kestrel_bench.reports.transcript import explanation_of, facts_of, outcome_of, rounded, steps_of

MOST_TRANSCRIPTS = 10_000
MOST_MEGABYTES = 50  # of transcripts
_SHARED_FROM = 120  # characters; a shorter text costs less to repeat than to refer to
_LONGEST = 1000  # of a question or an explanation in the index
_CASE = ("name", "call", "expected", "got")


def lines_of(summary: Summary) -> Iterator[str]:
    """Lines of JSON that refer to each other by number.

    The page parses the last, its index, as it opens, and the others on a click or a search. They
    share one element, because a browser is slow to load thousands.
    """
    cells: list[object] = []
    shared: dict[bytes, int] = {}
    questions: dict[str, int] = {}
    size = kept = written = 0
    for record in Log(summary.folder):
        line = None
        if kept < MOST_TRANSCRIPTS and size < MOST_MEGABYTES * 1e6:
            for text in map(_json, _episode(written, record, shared)):
                size += len(text.encode(errors="replace"))
                written += 1
                yield text
            kept, line = kept + 1, written - 1
        why = plain(value_text(explanation_of(record), _LONGEST) or "")
        question = block(value_text("\n".join(record.turns), _LONGEST) or "")
        asked = questions.setdefault(question, len(questions))
        score = None if record.stale else record.score
        cells.append((*record.key, record.kind, outcome_of(record), score, why, asked, line))
    left_out = (
        f"To stay quick, this page holds and searches at most {MOST_TRANSCRIPTS:,} transcripts or "
        f"{MOST_MEGABYTES} MB of them: the first {kept:,} of {len(cells):,}. The show command "
        "prints any of the others."
    )
    index = {
        "folder": summary.folder.resolve().name,
        "patterns": summary.run["patterns"],
        "rounds": list(dict.fromkeys(row.round for row in summary.rows)),
        "leftOut": left_out if kept < len(cells) else "",
        "meanings": [(name, meaning) for name, (meaning, _) in OUTCOMES.items()],
        "questions": list(questions),
        "episodes": cells,
    }
    yield _json(index)


def _episode(first_line: int, record: Record, shared: dict[bytes, int]) -> list[object]:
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
    measures, tables = _measures(record)
    repairs = [{**r, "reply": block(str(r["reply"])), "messages": None} for r in record.repairs]
    episode = {
        "facts": [(plain(name), plain(value)) for name, value in facts_of(record, measures)],
        "tables": tables,
        "coding": _coding(record) if record.coding else None,
        "repairs": repairs,
        "steps": steps,
        "failed": record.failed_call,
    }
    return [*texts, episode]


def _json(value: object) -> str:
    # With no "<" in it, nothing can end the script element that holds it.
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).replace("<", "\\u003c")


def _measures(record: Record) -> tuple[dict[str, str], list[object]]:
    """Short texts by name, and a table for each measure that is a list or a mapping of objects."""
    texts: dict[str, str] = {}
    tables: list[object] = []
    for name, value in record.measures.items():
        title, rows = name.replace("_", " ").capitalize(), value
        if isinstance(value, dict) and all(isinstance(row, dict) for row in value.values()):
            rows = [{"": key, **row} for key, row in value.items()]
        if isinstance(rows, list) and rows and all(isinstance(row, dict) for row in rows):
            heads = list(dict.fromkeys(head for row in rows for head in row))
            cells = [[_cell(row[head]) if head in row else "" for head in heads] for row in rows]
            tables.append((plain(title), list(map(plain, heads)), cells))
        elif value not in (None, [], {}) and (name != "writer" or not record.coding):
            texts[title] = _cell(value)
    return texts, tables


def _coding(record: Record) -> Json:
    """The saved file, and its failed cases by rule, the worst first."""
    writer, file = record.measures.get("writer"), record.coding.get("file")
    failed: dict[str, list[list[str]]] = {}
    for case in map(as_object, record.coding.get("failed") or ()):
        for rule in case.get("rules") or ["no rule named"]:
            failed.setdefault(_cell(rule), []).append([_cell(case.get(key)) for key in _CASE])
    totals = as_object(record.coding.get("cases"))
    rules = [(rule, totals.get(rule) or len(cases), cases) for rule, cases in failed.items()]
    rules.sort(key=lambda rule: (-len(rule[2]) / rule[1], -len(rule[2])))
    return {
        "file": None if file is None else block(as_text(file)),
        "writer": plain(as_text(writer)),
        "rules": rules,
    }


def _cell(value: object) -> str:
    if isinstance(value, dict):
        return "; ".join(f"{plain(key)}: {_word(each)}" for key, each in value.items())
    return ", ".join(map(_word, value)) if isinstance(value, list) else _word(value)


def _word(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "?" if value is None else plain(value_text(rounded(value)) or "")
