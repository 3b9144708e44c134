"""An experiment's own report, as data: headings, paragraphs, tables and plots."""

from collections.abc import Callable, Iterable, Mapping, Sized
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from kestrel_bench.core.records import Record
from kestrel_bench.core.text import count, listed, markdown
from kestrel_bench.reports import plot
from kestrel_bench.reports.page.study import marked_shareable
from kestrel_bench.reports.tables import Table

T = TypeVar("T")
Records = Iterable[Record]


@dataclass(frozen=True)
class Heading:
    text: str
    level: int = 2


@dataclass(frozen=True)
class Plot:
    """Lines if there is an `x_label`, and otherwise bars."""

    name: str  # of its file
    caption: str
    panels: plot.Panels  # title: series: x: y
    y_label: str = ""
    x_label: str = ""
    percent: bool = True


Part = str | Heading | Table | Plot  # a text is a paragraph, and never markup


def table(rows: Iterable[Mapping[str, object]]) -> Table:
    """Each row gives its cells by header. None is a cell without a value."""
    given = list(rows)
    return Table("", {header: [row[header] for row in given] for header in given[0]})


def per_arm(arms: Mapping[str, T], cells: Callable[[T], Mapping[str, object]]) -> Table:
    return table({"Arm": arm, **cells(runs)} for arm, runs in arms.items())


def finding(what: str, shares: Mapping[str, float | None], arms: Mapping[str, Sized]) -> str:
    """The arms with the highest and the lowest share, in a sentence."""
    known = {arm: share for arm, share in shares.items() if share is not None}
    if not known:
        return ""
    ends = [
        f"{end:.0%} for {listed((arm for arm in known if known[arm] == end), most=4)}"
        for end in sorted({max(known.values()), min(known.values())}, reverse=True)
    ]
    runs = min(len(arms[arm]) for arm in known)
    doubt = "too few to rank them" if runs < 3 else "and is not a test"
    return f"{what}: {', down to '.join(ends)}. That is from {count(runs, 'run')} an arm, {doubt}."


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


def _markdown(part: Part, folder: Path) -> str | None:
    match part:
        case Heading(text, level):
            return f"{'#' * level} {markdown(text)}"
        case Plot(name, caption, panels, y_label, x_label, percent):
            draw = plot.line_panels if x_label else plot.bar_panels
            image = draw(folder / name, panels, x_label=x_label, y_label=y_label, percent=percent)
            return image and f"![{markdown(caption)}]({image})"
    return markdown(part) if isinstance(part, str) else part.as_markdown()


def by_arm(
    records: Records, keep: Callable[[Record], Any] = lambda record: record.measures
) -> dict[str, dict[str, list[Any]]]:
    """What is kept of each episode, by condition and arm. Its calls are large, and let go."""
    found: dict[str, dict[str, list[Any]]] = {}
    for record in records:
        arms = found.setdefault(record.condition, {})
        arms.setdefault(record.pattern, []).append(keep(record))
    return found


def mean(values: Iterable[float | None]) -> float | None:
    """None if there is no value, or if any is unknown."""
    given = list(values)
    return sum(filter(None, given)) / len(given) if given and None not in given else None


def shown(value: float | None, form: str = ".0%") -> str | None:
    return None if value is None else format(value, form)


def average(values: Iterable[float | None], form: str = ".0%") -> str | None:
    return shown(mean(values), form)
