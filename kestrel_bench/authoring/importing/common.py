"""What the readers of every format share: tables, footnotes, tick boxes and notes to the user."""

import re
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence

from kestrel_bench.core.text import listed
from kestrel_bench.suites.files import shown

HIDDEN = "Left out hidden text"
STRUCK = "Left out struck-out text"
PICTURES = "Left out pictures"

# Wingdings keeps its boxes and ticks in Unicode's private area, where they mean nothing to a model.
TICKS = str.maketrans("\uf0fe\uf0fd\uf078\uf0a8\uf06f\uf071\uf0fc\uf0fb", "☑☒☒☐☐☐✓✗")


class Notes:
    """What was left out of a document or guessed, and the places where that happened."""

    def __init__(self) -> None:
        self.general: list[str] = []  # about the whole file
        self._places: dict[str, dict[str, str]] = defaultdict(dict)

    def add(self, what: str, place: str, text: str = "") -> None:
        """Record one case. The first `text` given for a place is quoted as an example."""
        self._places[what].setdefault(place, " ".join(text.split()))

    def __iter__(self) -> Iterator[str]:
        yield from dict.fromkeys(self.general)
        for what, places in self._places.items():
            quoted: set[str] = {""}
            entries = []
            for place, text in places.items():
                is_new = text not in quoted and len(quoted) <= 10
                entries.append(f'{place} ("{shown(text, 80)}")' if is_new else place)
                quoted.add(text)
            yield f"{what}: {listed(entries)}."


def pipe_table(rows: Sequence[Sequence[str]]) -> str:
    """A Markdown table. It is not padded, since the model pays for every space."""
    cells = [[" ".join(cell.split()).replace("|", r"\|") for cell in row] for row in rows]
    if not (cells := [row for row in cells if any(row)]):
        return ""
    width = max(map(len, cells))
    cells.insert(1, ["---"] * width)
    return "\n".join(f"| {' | '.join(row + [''] * (width - len(row)))} |" for row in cells)


def with_footnotes(text: str, footnotes: Sequence[tuple[str, str]]) -> str:
    """Put each footnote after the paragraph that cites it, so that a split keeps them together."""
    waiting: dict[str, deque[str]] = defaultdict(deque)  # the marks may start again on each page
    for mark, note in footnotes:
        waiting[mark].append(f"[^{mark}]: {' '.join(note.split())}")
    paragraphs = []
    for paragraph in re.split(r"\n\n(?! )", text):  # a list stays whole
        marks = re.findall(r"\[\^([^]\s]{1,9})]", paragraph)
        paragraphs += [paragraph, *(waiting[mark].popleft() for mark in marks if waiting[mark])]
    return "\n\n".join([*paragraphs, *(note for notes in waiting.values() for note in notes)])
