"""episodes.csv: a line for each episode, for a spreadsheet or a data frame."""

import csv
import io
from pathlib import Path

from kestrel_bench.core.errors import UsageError
from kestrel_bench.core.log import Log, read_run, write_whole
from kestrel_bench.core.prices import money, prices_of
from kestrel_bench.core.text import spreadsheet

_FIELDS = (
    *("condition", "pattern", "round", "task", "seed", "cluster", "kind"),
    *("ending", "score", "answer", "expected", "passed", "cause", "explanation", "cut_offs"),
    *("prompt_tokens", "completion_tokens", "cached_tokens", "seconds", "calls", "measures"),
    *("problem", "money", "topic", "unsure", "marked_by", "lost_to"),
)


def write_csv(folder: Path) -> Path:
    """Stale episodes are left out, as in the tables. An unknown count is an empty cell."""
    prices = prices_of(read_run(folder))
    text, path = io.StringIO(), folder / "episodes.csv"
    lines = csv.writer(text)
    lines.writerow(_FIELDS)
    for record in Log(folder):
        if not record.stale:
            cells = vars(record) | {"calls": len(record.calls), "measures": record.measures or None}
            cells["money"] = money(record, prices)
            lines.writerow(spreadsheet(cells[name]) for name in _FIELDS)
    try:
        write_whole(path, text.getvalue())
    except OSError as error:
        raise UsageError(
            f"can't write {path}: {error.strerror}; close it, free some space or copy the run"
        ) from None
    return path
