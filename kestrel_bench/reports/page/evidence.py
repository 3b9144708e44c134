"""What a grader logged of an episode, laid out: a study's hops, and the coding round's file."""

from collections.abc import Sequence
from typing import Any

from kestrel_bench.core.model import Json
from kestrel_bench.core.records import Record
from kestrel_bench.core.replies import as_object
from kestrel_bench.core.text import as_text, block, plain
from kestrel_bench.reports.entries import value_text
from kestrel_bench.reports.transcript import Step, rounded

_CASE = ("name", "call", "expected", "got")


def measures_of(record: Record) -> tuple[dict[str, str], list[object]]:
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
        elif value not in (None, [], {}) and (name != "writer" or record.passed is None):
            texts[title] = _cell(value)
    return texts, tables


def coding_of(record: Record, steps: Sequence[Step]) -> Json | None:
    """`rules` has the worst first, and is None if the log doesn't hold the cases."""
    if record.passed is None:
        return None
    writer, file = record.measures.get("writer"), record.coding.get("file")
    if not record.coding:  # the first release logged the file only as a tool's argument
        said = (part for step in steps if step.agent == writer for part in step.reply)
        saves = [text for label, text in said if label == "calls write_file"]
        file = next((t[len("content: ") :] for t in saves[::-1] if t.startswith("content:")), None)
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
        "rules": rules if record.coding or record.score == 1 else None,
    }


def _cell(value: Any) -> str:
    if isinstance(value, dict):
        return "; ".join(f"{plain(key)}: {_word(each)}" for key, each in value.items())
    return ", ".join(map(_word, value)) if isinstance(value, list) else _word(value)


def _word(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "?" if value is None else plain(value_text(rounded(value)) or "")
