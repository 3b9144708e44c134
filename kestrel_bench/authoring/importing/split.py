"""A long document as specialists, cut only at its headings."""

import itertools
import re
from dataclasses import dataclass

from kestrel_bench.core.suite import Document
from kestrel_bench.suites.documents import CHARACTERS_PER_TOKEN, slug
from kestrel_bench.suites.files import shown

_LINE = 200  # characters


@dataclass(frozen=True)
class _Section:
    level: int  # 0 for what stands before the first heading
    title: str
    text: str
    parent: str  # the title of the section that holds it


def specialists(name: str, description: str, text: str, tokens: int | None) -> list[Document]:
    """The document as one specialist, or as several of at most `tokens` where headings allow."""
    sections = _sections(text)
    parts = _cut(sections, tokens * CHARACTERS_PER_TOKEN) if tokens else [sections]
    if len(parts) == 1:
        return [Document(slug(name), description or _description(sections) or name, text)]
    first, *others = (section for section in sections if section.title)
    title = first.title if all(section.level > first.level for section in others) else ""
    found: list[Document] = []
    for part in parts:
        label = f"{slug(name)[:20]} {part[0].title if found else 'overview'}"[:42]
        if found and any(section.level <= part[0].level for section in part[1:]):
            label += " etc"  # or the name would steer an agent away from the other sections
        whole = "".join(section.text for section in part).strip()
        about = _description(part)
        for source in filter(None, (title, name)):  # two guides may have sections of one name
            if not f"{slug(about)}_".startswith(f"{slug(source)}_"):
                about = f"{source}: {about}" if about else source
        found.append(Document(slug(label), about, whole))
    return found


def _sections(text: str) -> list[_Section]:
    lines = f"{text}\n".splitlines(keepends=True)
    starts, fence = {0: (0, "")}, ""
    for number, line in enumerate(lines):
        if mark := re.match(r" {0,3}(`{3,}(?!.*`)|~{3,})", line):
            fence = "" if fence and mark[1].startswith(fence) else fence or mark[1]
        elif fence:
            continue
        elif heading := re.match(r" {0,3}(#{1,6})[ \t]+(\S.*)", line):
            starts[number] = (len(heading[1]), heading[2])
        elif number and re.fullmatch(r"(={3,}|-{3,})\n", line):
            alone = number == 1 or not lines[number - 2].strip()
            if alone and re.fullmatch(r"\w[^|]*", lines[number - 1]):
                starts[number - 1] = (1 if line[0] == "=" else 2, lines[number - 1])
    sections: list[_Section] = []
    holders: list[_Section] = []
    for start, end in itertools.pairwise([*starts, len(lines)]):
        level, title = starts[start]
        holders = [holder for holder in holders if holder.level < level]
        title = " ".join(title.replace("*", "").split()).rstrip(" #")
        parent = holders[-1].title if holders else ""
        sections.append(_Section(level, title, "".join(lines[start:end]), parent))
        holders.append(sections[-1])
    return sections


def _size(sections: list[_Section]) -> int:
    return sum(len(section.text) for section in sections)


def _cut(sections: list[_Section], most: int) -> list[list[_Section]]:
    """Cut at the highest headings first. Neighbours stay together while they fit."""
    # A heading with no text of its own stays with what follows it.
    places = [
        place
        for place, above in enumerate(sections[:-1], 1)
        if "\n" in above.text.strip() or not 0 < above.level < sections[place].level
    ]
    if _size(sections) <= most or not places:
        return [sections]
    level = min(sections[place].level for place in places)
    cuts = [0, *(place for place in places if sections[place].level == level), len(sections)]
    parts: list[list[_Section]] = []
    room = 0
    for start, end in itertools.pairwise(cuts):
        chapter = sections[start:end]
        if _size(chapter) <= room:
            parts[-1] += chapter
            room -= _size(chapter)
        else:
            parts += _cut(chapter, most)
            room = most - _size(chapter)
    return parts


def _description(part: list[_Section]) -> str:
    """Its headings, down to the deepest level at which they all fit in a line."""
    titled = [section for section in part if section.title]
    line = ""
    for level in sorted({section.level for section in titled}):
        titles = "; ".join(dict.fromkeys(s.title for s in titled if s.level <= level))
        if "; " not in line or len(titles) < _LINE:
            line = f"{titled[0].parent}: {titles}" if titled[0].parent else titles
    return shown(line, 5 * _LINE)  # a topic that is cut off can't be asked for
