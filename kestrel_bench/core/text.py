"""Text from a user or a model, made to stay text wherever it is shown."""

import json
import re
import textwrap
import unicodedata
from collections.abc import Iterable, Sequence

WIDTH = 100  # of a terminal

_UNSEEN = {"Cc", "Cf", "Cs", "Zl", "Zp"}  # controls, bidi marks, surrogates, line separators
_JOINERS = "\N{ZERO WIDTH JOINER}\N{ZERO WIDTH NON-JOINER}"  # ordinary in emoji and in Persian
_MARKUP = re.compile(
    r"""[\\`*\[\]|~{]
    | (?<![^\W_])_ | _(?![^\W_])         # an underscore inside a word is no emphasis
    | \$(?!\d)                           # a price is no formula
    | &(?=\#?\w+;)
    | :(?=//) | (?<=www)\.               # addresses become links by themselves
    | ^[\#>] | \#$ | ^[-+=](?=[-=\s]|$)  # headings, quotations, lists and rules
    """,
    re.VERBOSE | re.IGNORECASE,
)
_FIGURE = re.compile(r"(?:[-+]|< )?\d.*|-|unknown|")


def plain(text: str) -> str:
    """One line that can't move a terminal's cursor or reorder what stands around it."""
    return text if text.isprintable() else "".join(map(_visible, text))


def block(text: str) -> str:
    """Like `plain`, but lines and tabs are kept."""
    lines = text.replace("\r\n", "\n").split("\n")
    return "\n".join("\t".join(map(plain, line.split("\t"))) for line in lines)


def wrapped(text: str, label: str = "") -> str:
    """A `plain` paragraph for a terminal, hanging from its label."""
    indent = " " * len(label)
    return textwrap.fill(
        plain(text), WIDTH, initial_indent=label, subsequent_indent=indent, break_on_hyphens=False
    )


def markdown(text: str) -> str:
    """Text for a table cell, a heading or a sentence. Only what would be markup is escaped."""
    escaped = _MARKUP.sub(r"\\\g<0>", plain(text).strip())
    escaped = re.sub(r"^(\d+)([.)])(?=\s|$)", r"\1\\\2", escaped)
    return re.sub(r"<(?! )", "&lt;", escaped)


def as_text(value: object) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    try:
        return json.dumps(value, ensure_ascii=False)
    except RecursionError:
        return "(nested too deeply to show)"


def spreadsheet(value: object) -> str | int | float:
    """A CSV cell that no spreadsheet takes for a formula. Numbers stay numbers."""
    if isinstance(value, int | float):
        return value
    text = block(as_text(value))
    start = unicodedata.normalize("NFKC", text[:64]).lstrip(" ")[:1]
    return f"'{text}" if text and start in "=+-@\t\n" else text


def table(
    rows: Iterable[Sequence[object]], headers: Sequence[str], *, markdown: bool = True
) -> str:
    """A table for Markdown or a terminal. Cells are escaped and never reformatted; None is "-"."""
    from tabulate import tabulate

    cells = [["-" if cell is None else _cell(str(cell), markdown) for cell in row] for row in rows]
    names = [_cell(header, markdown) for header in headers]
    sides = [
        "right" if column and all(_FIGURE.fullmatch(row[column]) for row in cells) else "left"
        for column in range(len(headers))
    ]
    if markdown:
        return tabulate(
            cells, names, "pipe", disable_numparse=True, colalign=sides if cells else ()
        )
    # As a first row the headers take no padding, which a terminal has no room for.
    text = tabulate([names, *cells], tablefmt="simple", disable_numparse=True, colalign=sides)
    rule, head, *body, _ = text.split("\n")
    return "\n".join([head, rule, *body])


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(names: Iterable[str], joint: str = "and", most: int | None = None) -> str:
    """Past `most` names, the rest are only counted."""
    *others, last = names
    if most is not None and len(others) >= most:
        others, last = others[:most], f"{len(others) + 1 - most} more"
    return f"{', '.join(others)} {joint} {last}" if others else last


def p_value(p: float) -> str:
    # Three places, so that 0.046 and 0.054 don't both read as 0.05.
    return "< 0.001" if p < 0.001 else f"{p:.3f}" if p < 0.1 else f"{p:.2f}"


def _cell(text: str, as_markdown: bool) -> str:
    return markdown(text) if as_markdown and text != "-" else plain(text)


def _visible(character: str) -> str:
    if unicodedata.category(character) in _UNSEEN and character not in _JOINERS:
        return character.encode("unicode_escape").decode()
    return character
