"""report.html and report-shared.html: each is one file that needs no network."""

import base64
import hashlib
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from kestrel_bench.core.log import write_whole
from kestrel_bench.core.text import count, plain
from kestrel_bench.reports import chart, tables
from kestrel_bench.reports.about import set_up
from kestrel_bench.reports.entries import Entry
from kestrel_bench.reports.page import terms
from kestrel_bench.reports.page.answer import answers_of
from kestrel_bench.reports.page.data import lines_of
from kestrel_bench.reports.page.study import is_shareable, read_study, study_html
from kestrel_bench.reports.summary import Summary, summarise

if TYPE_CHECKING:
    from jinja2 import Template

_HERE = Path(__file__).parent
_SCRIPT = ("dom", "data", "address", "search", "grid", "calls", "evidence", "episode", "main")
# The only text of an episode that a shared page may be made from. The last three are for pairing.
_NAMES = {"condition", "pattern", "round", "kind", "ending", "cause", "task", "cluster", "problem"}


def write_html(folder: Path, summary: Summary) -> None:
    script = "\n".join((_HERE / f"script/{part}.js").read_text("utf-8") for part in _SCRIPT)
    page = _page(folder, summary, read_study(folder), script, lines=lines_of(folder, summary))
    write_whole(folder / "report.html", page)


def write_shared(folder: Path) -> Path:
    """The page without episodes. A study's part may quote anything, unless it says otherwise."""
    study, path = read_study(folder), folder / "report-shared.html"
    shown = study if is_shareable(study) else ""
    summary = summarise(folder, _without_text)
    write_whole(path, _page(folder, summary, shown, "", study_withheld=shown != study))
    return path


def _without_text(entry: Entry) -> Entry:
    withheld = {
        name: "(withheld)"
        for name, value in entry._asdict().items()
        if name not in _NAMES and not isinstance(value, int | float | None)
    }
    if entry.passed is not None and (entry.expected or "").isdecimal():
        del withheld["expected"]  # the number of hidden cases
    return Entry._make((entry._asdict() | withheld).values())


def _page(folder: Path, summary: Summary, study: str, script: str, **more: object) -> Iterator[str]:
    panels, panels_left_out = chart.panels_of(summary)
    return _template().generate(
        summary=summary,
        model=str((summary.run.get("model") or {}).get("name", "")),
        set_up=set_up(summary),
        study=study_html(folder, study),
        answers=list(answers_of(summary)),
        terms=terms,
        tables=list(tables.all_tables(summary.rows, summary.comparisons)),
        chart=chart,
        panels=panels,
        panels_left_out=panels_left_out,
        style=(_HERE / "report.css").read_text("utf-8"),
        script=script,
        **more,
    )


@cache
def _template() -> "Template":
    from jinja2 import Environment, FileSystemLoader, StrictUndefined

    jinja = Environment(
        loader=FileSystemLoader(_HERE), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    jinja.filters.update(plain=plain, count=count, digest=_digest)
    return jinja.get_template("report.html.jinja")


def _digest(text: str) -> str:
    return f"sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}"
