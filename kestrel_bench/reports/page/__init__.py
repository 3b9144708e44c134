"""report.html and report-shared.html: each is one file that needs no network."""

import base64
import hashlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from kestrel_bench.core.log import write_whole
from kestrel_bench.core.text import plain
from kestrel_bench.reports.page.data import lines_of
from kestrel_bench.reports.study import embedded, is_shareable, study_html
from kestrel_bench.reports.summary import Summary, summarise
from kestrel_bench.reports.tables import all_tables

SHARED = "report-shared.html"

_HERE = Path(__file__).parent
_SCRIPT = ("dom", "data", "address", "search", "grid", "calls", "evidence", "episode", "main")


def write_pages(summary: Summary, images: Sequence[str] = ()) -> None:
    """Write report.html, and the copy without episodes if the run has one."""
    folder = summary.folder
    script = "\n".join((_HERE / f"script/{part}.js").read_text("utf-8") for part in _SCRIPT)
    write_whole(folder / "report.html", _page(summary, images, script, lines_of(summary)))
    if (folder / SHARED).exists():
        bare = summarise(folder, summary.run["about"], shareable=True)
        if bare.study and not is_shareable(bare.study):
            bare.study = ""
            bare.notes.append("The study's own part is left out, since it may quote the episodes.")
        write_whole(folder / SHARED, _page(bare, images))


def _page(
    summary: Summary, images: Sequence[str], script: str = "", lines: Iterable[str] = ()
) -> Iterator[str]:
    return _JINJA.get_template("report.html.jinja").generate(
        summary=summary,
        study=study_html(summary.folder, summary.study),
        plots=list(filter(None, (embedded(summary.folder, name) for name in images))),
        tables=all_tables(summary.rows, summary.comparisons),
        style=(_HERE / "report.css").read_text("utf-8"),
        script=script,
        lines=lines,
    )


def _digest(text: str) -> str:
    return f"sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}"


_JINJA = Environment(
    loader=FileSystemLoader(_HERE), autoescape=True, undefined=StrictUndefined, trim_blocks=True
)
_JINJA.filters.update(plain=plain, digest=_digest)
