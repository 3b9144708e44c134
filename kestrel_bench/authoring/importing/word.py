"""A Word file as HTML. Mammoth converts it, once we have written out what Mammoth would miss."""

import io
import re
import zipfile
from copy import deepcopy
from pathlib import Path
from typing import Any

import mammoth
from lxml import etree  # type: ignore[import-untyped]

from kestrel_bench.authoring.importing.common import HIDDEN, PICTURES, STRUCK, TICKS, Notes
from kestrel_bench.authoring.importing.markup import markdown, numeral
from kestrel_bench.suites.files import office_parts

_Element = Any  # of lxml, which has no type annotations
_Styles = dict[str | None, _Element]  # by name
_SPACE = "http://schemas.openxmlformats.org/wordprocessingml/2006/main"
_STRICT_SPACE = b"http://purl.oclc.org/ooxml/wordprocessingml/main"
_W = f"{{{_SPACE}}}"

# What to tell the user about, and where it is. Each becomes a highlighted run, which reaches the
# HTML as an element that `markdown` removes and lists under its heading.
_UNREAD = {
    "Tracked changes were read as accepted": "//w:p//w:ins | //w:p//w:del | //w:p//w:moveTo",
    "Left out comments": "//w:commentReference",
    "Left out equations": "//*[local-name()='oMath']",
    "Left out symbols": "//w:sym[not(@w:font='Symbol' or contains(@w:font, 'dings'))]",
    "Left out an embedded document": "//w:altChunk",
    "Left out text with a pronunciation guide": "//w:ruby",
    PICTURES: "//w:drawing[not(*/*/*/*[local-name()='pic'])]",
}
_HIGHLIGHTS = [HIDDEN, STRUCK, *_UNREAD]
_STYLE_MAP = """
p[style-name='Title'] => h1:fresh
p[style-name^='toc '] => p[data-note='Left out the table of contents']:fresh
p[style-name^='Contents '] => p[data-note='Left out the table of contents']:fresh
""" + "\n".join(f"highlight[color='{note}'] => span[data-note='{note}']" for note in _HIGHLIGHTS)
# Elements that Mammoth drops, and one that it reads in the same way.
_READ_AS = {"cr": "br", "br": "br", "ptab": "tab"} | dict.fromkeys(
    ["fldSimple", "dir", "bdo"], "smartTag"
)


def from_word(path: Path, notes: Notes) -> str:
    """The Markdown of a .docx file, with the numbers that Word shows and no hidden text."""
    parts = office_parts(path)
    parser = etree.XMLParser(resolve_entities=False)
    trees = {
        name: etree.fromstring(xml.replace(_STRICT_SPACE, _SPACE.encode()), parser)
        for name, xml in parts.items()
        if re.fullmatch(r"word/[^/]+\.xml", name)  # word/glossary/ has lists and styles of its own
    }
    roots = {root.tag.removeprefix(_W): root for root in trees.values()}
    defined = _find(trees.get("word/styles.xml", roots.get("styles")), "w:style")
    styles = {style.get(f"{_W}styleId"): style for style in defined}
    for name, root in trees.items():
        kind = root.tag.removeprefix(_W)
        if kind in ("document", "footnotes", "endnotes"):
            _write_out(root, styles, _Numbering(roots.get("numbering"), styles))
            parts[name] = etree.tostring(root)
        elif kind in ("hdr", "ftr") and (text := _text(root)).strip():
            notes.add("Left out", "the page header" if kind == "hdr" else "the page footer", text)
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, xml in parts.items():
            archive.writestr(name, xml)
    unread = mammoth.images.img_element(lambda image: {"src": ""})
    result = mammoth.convert_to_html(
        packed, style_map=_STYLE_MAP, convert_image=unread, include_embedded_style_map=False
    )
    return markdown(path, result.value, notes)


def _find(element: _Element, path: str) -> list[Any]:
    return [] if element is None else list(element.xpath(path, namespaces={"w": _SPACE}))


def _value(path: str, *elements: _Element) -> str | None:
    """The setting at this path in the first element that has it. A bare switch gives "1"."""
    steps = _W + path.replace("/", f"/{_W}")
    for element in elements:
        if element is not None and (found := element.find(steps)) is not None:
            value: str = found.get(f"{_W}val", "1")
            return {"false": "0", "off": "0", "true": "1", "on": "1"}.get(value, value)
    return None


def _text(element: _Element) -> str:
    return "".join(text.text or "" for text in element.iter("{*}t"))


def _add(parent: _Element, path: str, value: str | None = None) -> _Element:
    """The element at this path, which is made if it is missing."""
    for name in path.split("/"):
        if (child := parent.find(_W + name)) is None:
            parent.insert(0, child := etree.Element(_W + name))
        parent = child
    if value is not None:
        parent.set(f"{_W}val", value)
    return parent


def _run(text: str, highlight: str = "none") -> _Element:
    run = etree.Element(f"{_W}r")
    _add(run, "t").text = text
    _add(run, "rPr/highlight", highlight)
    return run


def _chain(styles: _Styles, name: str | None) -> list[_Element]:
    """A style, then the one that it is based on, and so on."""
    chain: list[_Element] = []
    while (style := styles.get(name)) is not None and style not in chain:
        chain.append(style)
        name = _value("basedOn", style)
    return chain


class _Numbering:
    """Counts a document's numbered paragraphs as Word does. The file holds no numbers."""

    def __init__(self, root: _Element, styles: _Styles) -> None:
        self._styles = styles
        self._lists = {num.get(f"{_W}numId"): num for num in _find(root, "w:num")}
        self._schemes = {s.get(f"{_W}abstractNumId"): s for s in _find(root, "w:abstractNum")}
        self._counts: dict[_Element, dict[int, int]] = {}  # lists with one scheme count together
        self._begun: set[tuple[str | None, int]] = set()

    def label(self, paragraph: _Element, styles: list[_Element]) -> str | None:
        """Count this paragraph, and give its number as shown. None for a bullet or no list."""
        name = _value("pPr/numPr/numId", paragraph, *styles)
        scheme = self._scheme(name)
        if link := _value("numStyleLink", scheme):
            scheme = self._scheme(_value("pPr/numPr/numId", *_chain(self._styles, link)))
        if scheme is None:
            return None
        overrides = _by_level(self._lists[name], "w:lvlOverride")
        levels = _by_level(scheme, "w:lvl") | _by_level(self._lists[name], "*/w:lvl")
        names = [style.get(f"{_W}styleId") for style in styles]
        linked = (n for style in names for n in levels if _value("pStyle", levels[n]) == style)
        depth = int(_value("pPr/numPr/ilvl", paragraph, *styles) or next(linked, 0))
        if depth not in levels:
            return None
        counts = self._counts.setdefault(scheme, {})
        for n in range(depth + 1):
            restart = _value("startOverride", overrides.get(n))
            if n not in counts or (n == depth and restart and (name, n) not in self._begun):
                counts[n] = int(restart or _value("start", levels.get(n)) or 0)
            elif n == depth:
                counts[n] += 1
            self._begun.add((name, n))
        for n in list(counts):  # the deeper levels start again, unless they say otherwise
            if depth < min(n, int(_value("lvlRestart", levels.get(n)) or n)):
                del counts[n]
        label = _value("lvlText", levels[depth]) or ""
        if _value("numFmt", levels[depth]) == "bullet":
            _add(paragraph, "pPr/numPr/numId", name)  # Mammoth misses one that a style inherits
            _add(paragraph, "pPr/numPr/ilvl", str(depth))
            return label.translate(TICKS) if label.translate(TICKS) in list("☐☑☒✓✗") else None
        for n, count in counts.items():
            form = "" if _value("isLgl", levels[depth]) == "1" else _value("numFmt", levels.get(n))
            label = label.replace(f"%{n + 1}", numeral(count, form or ""))
        return label

    def _scheme(self, name: str | None) -> _Element:
        return self._schemes.get(_value("abstractNumId", self._lists.get(name)))


def _by_level(parent: _Element, path: str) -> dict[int, _Element]:
    return {int(level.get(f"{_W}ilvl", 0)): level for level in _find(parent, path)}


def _write_out(root: _Element, styles: _Styles, numbering: _Numbering) -> None:
    """Change a part's XML, so that it says directly what Word works out when it shows the page."""
    # A text box is stored twice, and a bookmark between rows stops Mammoth from merging cells.
    for spare in _find(root, "//*[local-name()='Choice'][../*[local-name()='Fallback']]"):
        spare.getparent().remove(spare)
    etree.strip_elements(root, f"{_W}bookmarkStart")
    for element in list(root.iter(*(_W + name for name in _READ_AS))):
        element.tag = _W + _READ_AS[element.tag.removeprefix(_W)]
        element.attrib.clear()
    for symbol in _find(root, "//w:sym"):
        code = int(symbol.get(f"{_W}char"), 16)
        if symbol.get(f"{_W}font") == "Wingdings" and code | 0xF000 in TICKS:
            symbol.tag, symbol.text = f"{_W}t", chr(code | 0xF000)
        elif 0xFF < code < 0xD800:
            symbol.tag, symbol.text = f"{_W}t", chr(code)
    for row in _find(root, "//w:tr[w:trPr/w:gridBefore/@w:val > 0]"):
        row.insert(0, cell := etree.Element(f"{_W}tc"))
        _add(cell, "tcPr/gridSpan", _value("trPr/gridBefore", row))
    for cell in _find(root, "//w:tc[w:tcPr/w:hMerge[not(@w:val='restart')]]"):
        cell.extend(map(deepcopy, _find(cell.getprevious(), "w:p")))
    for paragraph in list(root.iter(f"{_W}p")):
        _write_out_paragraph(paragraph, styles, numbering)
    for note, path in _UNREAD.items():
        for element in _find(root, path):
            if (paragraph := next(element.iterancestors(f"{_W}p"), None)) is None:
                element.addnext(paragraph := etree.Element(f"{_W}p"))
            paragraph.append(_run(_text(element) or " ", note))


def _write_out_paragraph(paragraph: _Element, styles: _Styles, numbering: _Numbering) -> None:
    inherited = _chain(styles, _value("pPr/pStyle", paragraph))
    runs = list(paragraph.iter(f"{_W}r"))
    gone = []
    for run in runs:
        formats = [run, *_chain(styles, _value("rPr/rStyle", run)), *inherited]
        is_hidden = _value("rPr/vanish", *formats) == "1" or _is_white_on_white(run, formats)
        if is_hidden or "1" in (_value("rPr/strike", *formats), _value("rPr/dstrike", *formats)):
            _add(run, "rPr/highlight", HIDDEN if is_hidden else STRUCK)
            etree.strip_elements(run, f"{_W}footnoteReference", f"{_W}endnoteReference")
            gone.append(run)
    if _find(paragraph, "w:pPr/w:rPr/w:del | w:pPr/w:rPr/w:moveFrom | ancestor::w:tr/w:trPr/w:del"):
        return  # a deleted paragraph is not counted
    if (level := int(_value("pPr/outlineLvl", paragraph, *inherited) or 9)) < 6:
        _add(paragraph, "pPr/pStyle", f"Heading{level + 1}")
    if (label := numbering.label(paragraph, inherited)) is not None:
        _add(paragraph, "pPr/numPr/numId", "0")
        _add(paragraph, "pPr/numPr/ilvl", "0")
        if not gone or any(_text(run).strip() for run in set(runs) - set(gone)):
            paragraph.insert(0, _run(f"{label} "))


def _is_white_on_white(run: _Element, formats: list[_Element]) -> bool:
    if (_value("rPr/color", *formats) or "").upper() != "FFFFFF":
        return False
    grounds = (
        "ancestor::w:tc | ancestor::w:txbxContent | /*/w:background | ancestor::w:p/w:pPr/w:shd"
    )
    return not any(_find(each, f"{grounds} | */w:shd | */w:highlight") for each in formats)
