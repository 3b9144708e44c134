"""report.html and report-shared.html: each is one file that needs no network."""

import base64
import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from kestrel_bench.core.log import write_whole
from kestrel_bench.core.text import plain
from kestrel_bench.reports import about, tables
from kestrel_bench.reports.entries import Entry
from kestrel_bench.reports.page.data import lines_of
from kestrel_bench.reports.study import embedded, is_shareable, study_html
from kestrel_bench.reports.summary import Summary, summarise

SHARED = "report-shared.html"

_HERE = Path(__file__).parent
_SCRIPT = ("dom", "data", "address", "search", "grid", "calls", "evidence", "episode", "main")
# The only text of an episode that a shared page may be made from. The last three are for pairing.
_NAMES = {"condition", "pattern", "round", "kind", "ending", "cause", "marked_by", "lost_to"}
_NAMES |= {"task", "cluster", "problem"}


def write_pages(folder: Path, summary: Summary, images: Sequence[str] = ()) -> None:
    """Write report.html, and the copy without episodes if the run has one."""
    script = "\n".join((_HERE / f"script/{part}.js").read_text("utf-8") for part in _SCRIPT)
    lines = lines_of(folder, summary)
    write_whole(folder / "report.html", _page(folder, summary, images, script, lines=lines))
    if (folder / SHARED).exists():
        bare = summarise(folder, _without_text, summary.run["about"])
        withheld = bool(bare.study) and not is_shareable(bare.study)  # it may quote anything
        bare = replace(bare, study="") if withheld else bare
        write_whole(folder / SHARED, _page(folder, bare, images, "", study_withheld=withheld))


def _without_text(entry: Entry) -> Entry:
    withheld = {
        name: "(withheld)"
        for name, value in entry._asdict().items()
        if name not in _NAMES and not isinstance(value, int | float | None)
    }
    if entry.passed is not None and (entry.expected or "").isdecimal():
        del withheld["expected"]  # the number of hidden cases
    return Entry._make((entry._asdict() | withheld | {"topic": ""}).values())


def _page(
    folder: Path, summary: Summary, images: Sequence[str], script: str, **more: object
) -> Iterator[str]:
    return _JINJA.get_template("report.html.jinja").generate(
        summary=summary,
        about=about,
        study=study_html(folder, summary.study),
        plots=list(filter(None, (embedded(folder, name) for name in images))),
        tables=list(tables.all_tables(summary.rows, summary.comparisons)),
        style=(_HERE / "report.css").read_text("utf-8"),
        script=script,
        **more,
    )


def _digest(text: str) -> str:
    return f"sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}"


_JINJA = Environment(
    loader=FileSystemLoader(_HERE), autoescape=True, undefined=StrictUndefined, trim_blocks=True
)
_JINJA.filters.update(plain=plain, digest=_digest)
