"""An experiment's own report, as data: headings, paragraphs, tables and plots."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from kestrel_bench.core.records import Record
from kestrel_bench.core.text import markdown
from kestrel_bench.reports.plot import Plot as Plot
from kestrel_bench.reports.study import marked_shareable
from kestrel_bench.reports.tables import Table

Records = Iterable[Record]


class Heading(NamedTuple):
    text: str
    level: int = 2


Part = str | Heading | Table | Plot  # a text is a paragraph, and never markup
table = Table  # from lines, each of which gives its cells by header


def render(
    describe: Callable[[Path, Records], Iterable[Part]],
    folder: Path,
    records: Records,
    quotes_nothing: bool = False,
) -> str:
    """The parts that a study describes as Markdown, with its plots saved in the folder.

    Only one that quotes no document, question or reply goes into report-shared.html.
    """
    texts = (_markdown(part, folder) for part in describe(folder, records))
    whole = "\n".join(f"{text}\n" for text in texts if text)
    return marked_shareable(whole) if whole and quotes_nothing else whole


def _markdown(part: Part, folder: Path) -> str:
    match part:
        case Heading(text, level):
            return f"{'#' * level} {markdown(text)}"
        case Plot():
            return " ".join(f"![{markdown(part.caption)}]({file})" for file in part.save(folder))
    return markdown(part) if isinstance(part, str) else part.as_markdown()
