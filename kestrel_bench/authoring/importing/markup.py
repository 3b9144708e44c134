"""HTML as Markdown, with what a browser shows and without a site's menus."""

import math
import re
import warnings
from pathlib import Path

import css_inline
from bs4 import BeautifulSoup, Tag
from bs4.dammit import EncodingDetector
from markdownify import MarkdownConverter
from pdfminer.utils import format_int_alpha, format_int_roman

from kestrel_bench.authoring.importing.common import (
    HIDDEN,
    PICTURES,
    STRUCK,
    Notes,
    pipe_table,
    with_footnotes,
)
from kestrel_bench.suites.files import SOURCE_MEGABYTES, fault, read_text

MOST_CELLS = 1_000_000

_HEADINGS = ["h1", "h2", "h3", "h4", "h5", "h6"]
_MENUS = "Left out menus, headers and footers"
_LEFT_OUT = {
    HIDDEN: "[hidden], dialog:not([open])",
    STRUCK: "del, s, strike",
    PICTURES: "img, svg, canvas, video",
    "Left out an embedded document": "iframe, object, embed",
    # The two divs are LibreOffice's.
    _MENUS: "nav, [role=navigation], [role=search], div[title=header], div[title=footer]",
}
_LEFT_OUT_STYLES = {
    HIDDEN: r"(?<![-\w])(display:none|visibility:(?:hidden|collapse)|mso-hide:all|color:transparent"
    r"|opacity:0(?![.\d])|(?:left|text-indent):-\d{4}|font-size:0(?![.\d]))",
    STRUCK: r"text-decoration[^;]*line-through",
}
_BLOCKS = "address, aside, button, center, details, figure, footer, header, legend, summary"
_BLOCKS += ", span[style*=' block'], span[style*=':block']"
_MENU = re.compile(r"nav|menu|breadcrumb|sidebar|skip|\btoc\b", re.IGNORECASE)
_LIST_TYPES = {"a": "lower-alpha", "A": "upper-alpha", "i": "lower-roman", "I": "upper-roman"}
_AS_BROWSERS_READ = {
    "gb2312": "gb18030",
    "shift_jis": "cp932",
    "euc-kr": "cp949",
    "utf-16": "utf-8",
}
_AS_BROWSERS_READ |= dict.fromkeys(["iso-8859-1", "latin1", "latin-1"], "windows-1252")
_GRID = "kestrel-grid"


class _Converter(MarkdownConverter):
    def convert_pre(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        return f"\n\n{text}\n\n" if el.get("class") == _GRID else f"\n\n```\n{text}\n```\n\n"

    def convert_li(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        label = f"{el.get('data-label', '-')} "
        if not text.strip() or (label == "- " and text.startswith("\n- ")):  # only holds a list
            return f"{text.strip()}\n"
        return label + re.sub(r"\n(?=.)", "\n" + " " * len(label), text.strip()) + "\n"


_CONVERTER = _Converter(
    heading_style="atx",
    strip=["a"],
    escape_underscores=False,
    escape_asterisks=False,
    wrap=True,  # with no width, this joins the lines of a paragraph
    wrap_width=None,
)


def from_html(path: Path, notes: Notes) -> str:
    """The Markdown of a web page. Nothing that the page links to is opened."""
    label = EncodingDetector.find_declared_encoding(path.read_bytes(), is_html=True) or "utf-8"
    text = read_text(path, SOURCE_MEGABYTES, notes.general, _AS_BROWSERS_READ.get(label, label))
    if re.search(r"content *:[^;}]{0,80}counters?\(", text):
        notes.general.append("Numbers that the page's style sheet adds were left out.")
    if re.search(r"<link[^>]{0,300}stylesheet", text):
        notes.general.append("Linked style sheets were not read, so text that they hide was kept.")
    text = re.sub(r"<(title|script|iframe|textarea)\b[^<>]*/>", r"<\1></\1>", text)  # XHTML
    return markdown(path, css_inline.inline(text, load_remote_stylesheets=False), notes)


def numeral(number: int, form: str) -> str:
    """A list item's number in a form that Word or CSS names, such as lowerRoman or upper-alpha."""
    text = f"{number:02}" if "zero" in form.lower() else "" if form == "none" else str(number)
    if 0 < number < 4000 and "roman" in form.lower():
        text = format_int_roman(number)
    elif 0 < number < 4000 and "Letter" in form:  # after z and aa, Word goes on with bb
        text = format_int_alpha(number)[-1] * math.ceil(number / 26)
    elif 0 < number < 4000 and re.search("alpha|latin", form):
        text = format_int_alpha(number)
    return text.upper() if form.startswith("upper") else text


def markdown(path: Path, html: str, notes: Notes) -> str:
    """Convert HTML. An element with a `data-note` is left out, and that note is given for it."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that XHTML looks like XML
        soup = BeautifulSoup(html, "lxml")
    title = soup.head.title.get_text().strip() if soup.head and soup.head.title else ""
    for tag in soup.select("title, script, style, template, noscript"):
        tag.extract()
    _write_out_controls(soup)
    _mark_unseen(soup)
    if len(soup.find_all(_HEADINGS, limit=2)) < 2:
        _promote_bold_lines(soup)
    _leave_out(soup, notes)
    soup.smooth()  # so that the spaces around what was removed become one
    footnotes = _take_footnotes(soup)
    _number_lists(soup)
    for block in soup.select(_BLOCKS):  # the converter would run their words together
        block.name = "div"
    for raised in soup.select("sup, [style*=super]"):  # or a footnote's mark would turn 50 into 501
        if raised.get_text().strip()[:1].isdigit():
            raised.insert(0, "^")
    for table in reversed(soup.find_all("table")):
        _convert_table(path, table)
    text = re.sub(r"(?m)^#+ $", "", _CONVERTER.convert_soup(soup))  # a heading that was left out
    text = re.sub(r"\n{3,}", "\n\n", text).strip()
    # LibreOffice saves a heading's number with no space after it.
    text = re.sub(r"(?m)^(#+ (?:[\d.]+|(?:\w+ )?[IVX]+\.))(?=[A-Z][a-z])", r"\1 ", text)
    if title and text and not soup.h1:
        text = f"# {' '.join(title.split())}\n\n{text}"
    return with_footnotes(text, footnotes)


def _style(tag: Tag) -> str:
    return "".join(str(tag.get("style", "")).lower().split())


def _write_out_controls(soup: BeautifulSoup) -> None:
    """Replace tick boxes, filled-in fields and a table's icons with the text that they show."""
    for field in soup.select("input, select, td img[alt]"):
        kind = str(field.get("type", "text")).lower()
        if field.name == "select":
            chosen = field.select_one("option[selected]") or field.option
            text = chosen.get_text() if chosen else ""
        elif field.name == "img":
            text = str(field["alt"]) if len(field["alt"]) < 20 else ""
        elif kind in ("checkbox", "radio"):
            text = "☒" if field.has_attr("checked") else "☐"
        else:
            text = str(field.get("value", "")) if kind in ("text", "number", "date") else ""
        if text:
            field.replace_with(f" {text} ")


def _mark_unseen(soup: BeautifulSoup) -> None:
    """Give a `data-note` to all that a reader doesn't see, or doesn't take for the document."""
    for note, selector in _LEFT_OUT.items():
        for tag in soup.select(selector):
            tag["data-note"] = note
    for tag in soup.select("body [style]"):
        for note, pattern in _LEFT_OUT_STYLES.items():
            found = set(re.findall(pattern, _style(tag)))
            # A box may have no font size, while what it holds has one.
            if found and not (found == {"font-size:0"} and tag.select_one("[style*=font-size]")):
                tag["data-note"] = note
    if not soup.select_one("link[rel=stylesheet]"):  # which could give white text its background
        for tag in soup.select("[style*=color]"):
            is_white = re.search(r"(^|;)color:(white|#fff(fff)?)\b", _style(tag))
            is_on_colour = is_white and tag.css.closest("[style*=background], [bgcolor]")
            if is_white and not is_on_colour and not tag.find(True):
                tag["data-note"] = HIDDEN
    # A closed tab or answer is part of the document: one click shows it.
    opened = {tag["aria-controls"] for tag in soup.select("[aria-controls]")}
    for tag in soup.select(f"[data-note='{HIDDEN}']"):
        if tag.get("id") in opened or tag.css.match("[role=tabpanel], [hidden=until-found]"):
            del tag["data-note"]
    for tag in soup.select("header, footer, [role=banner], [role=contentinfo]"):
        has_sentence = re.search(r"\w \S+[.!](\s|$)|[*†‡] ?\w", tag.get_text(" "))
        is_in_text = tag.find_parent(["main", "article", "section", "table", "blockquote"])
        if not has_sentence and not is_in_text:
            tag.insert_before(*tag.find_all("h1"), "")
            tag["data-note"] = _MENUS
    for tag in soup.find_all(["div", "ul", "aside", "a"]):
        if _MENU.search(f"{tag.get('id')} {tag.get('class')}") and not tag.find(_HEADINGS[:2]):
            links = [tag] if tag.name == "a" else tag.find_all("a")
            linked = sum(len(link.get_text(strip=True)) for link in links)
            if linked > 0.8 * len(tag.get_text(strip=True)):
                tag["data-note"] = _MENUS


def _leave_out(soup: BeautifulSoup, notes: Notes) -> None:
    """Remove the elements that have a `data-note`, and list each under the heading before it."""
    place, removed = "at the start", set[int]()
    for tag in soup.find_all(True):
        if id(tag) in removed:
            continue
        if note := tag.get("data-note"):
            if tag.get_text().strip() or note not in (HIDDEN, STRUCK, _MENUS):
                notes.add(str(note), place, tag.get_text(" "))
            removed.update(map(id, tag.find_all(True)))
            # What is struck out still takes up room: a cell its column, and an item its number.
            if (note != HIDDEN and tag.name in ("td", "th", "li")) or "visibility" in _style(tag):
                tag.clear()
            else:
                takes_room = note != HIDDEN and not re.fullmatch(r"\S+", tag.get_text())
                tag.replace_with(" " * takes_room)
        elif tag.name in _HEADINGS and tag.get_text().strip():
            place = f'under "{" ".join(tag.get_text().split())[:60]}"'


def _take_footnotes(soup: BeautifulSoup) -> list[tuple[str, str]]:
    """Remove the footnotes that Mammoth or LibreOffice wrote, and give each one's mark and text."""
    named = re.compile(r"^(sd)?(foot|end)note-?\d+$")
    bodies = {tag["id"]: tag for tag in soup.find_all(["li", "div"], id=named)}
    footnotes = []
    for link in soup.select("a[href^='#']"):
        if body := bodies.pop(str(link["href"])[1:].removesuffix("sym"), None):
            mark = link.get_text().strip("[] \n")
            link.string = f"[^{mark}]"
            for back in body.select("a[href*='note-ref-'], a[href$=anc]"):
                back.extract()
            body.name = "div"
            footnotes.append((mark, _CONVERTER.convert_soup(body.extract())))
    return footnotes


def _number_lists(soup: BeautifulSoup) -> None:
    for ordered in soup.find_all("ol"):
        items = ordered.select(":scope > li, :scope > :not(li, ol, ul) > li")
        step = -1 if ordered.has_attr("reversed") else 1
        number = _number(ordered, "start", 1 if step == 1 else len(items))
        for item in items:
            number = _number(item, "value", number)
            styled = re.search(r"list-style(?:-type)?:([^;]+)", f"{_style(item)};{_style(ordered)}")
            typed = _LIST_TYPES.get(str(item.get("type", ordered.get("type"))), "")
            form = styled[1] if styled else typed
            item["data-label"] = "-" if form == "none" else f"{numeral(number, form)}."
            number += step


def _number(tag: Tag, attribute: str, default: int) -> int:
    given = re.match(r"\s*(-?\d{1,9})", str(tag.get(attribute)))
    return int(given[1]) if given else default


def _promote_bold_lines(soup: BeautifulSoup) -> None:
    """Many writers make a heading with the bold button. Its number need not be bold."""
    for line in soup.find_all("p"):
        text = line.get_text(strip=True)
        bold = "".join(part.get_text(strip=True) for part in line.find_all(["b", "strong"]))
        all_bold = bold in (text, text.lstrip("0123456789."))
        if all_bold and re.fullmatch(r".{1,80}[^.:!,]", bold) and not line.find_parent("table"):
            line.name = "h2"
            for part in line.find_all(["b", "strong"]):
                part.name = "span"


def _convert_table(path: Path, table: Tag) -> None:
    cells = table.find_all(["td", "th"])
    holds_a_table = table.find("pre", class_=_GRID)  # an inner table is converted first
    if len(cells) < 2 or holds_a_table or any(map(_holds_a_section, cells)):
        for part in table.find_all(["tr", "td", "th"]):  # it only lays out the page
            part.name = "div"
        table.name = "section"
        return
    if table.caption:
        table.insert_before(caption := table.caption.extract())
        caption.name = "p"
    text = pipe_table(_grid(path, table))
    table.name, table.string = "pre", text  # so that its lines stay apart
    table["class"] = _GRID


def _holds_a_section(cell: Tag) -> bool:
    heading = cell.find(_HEADINGS[:2])
    return bool(heading and heading.get_text(strip=True) != cell.get_text(strip=True))


def _grid(path: Path, table: Tag) -> list[list[str]]:
    """A merged cell is repeated in each place that it covers, so that every row stands alone."""
    rows = sorted(table.find_all("tr"), key=lambda row: bool(row.find_parent("tfoot")))
    grid: list[dict[int, str]] = [{} for _ in rows]
    size = 0
    for top, row in enumerate(rows):
        left = 0
        for cell in row.find_all(["td", "th"]):
            while left in grid[top]:
                left += 1
            for block in (cell, *cell.find_all(_HEADINGS)):
                block.name = "div"
            text = re.sub(r"(?<=\d) *\n\s*(?=\d)", "; ", _CONVERTER.convert_soup(cell))
            across = min(max(_number(cell, "colspan", 1), 1), 1000)
            down = min(max(_number(cell, "rowspan", 1), 0) or len(rows), len(rows) - top)
            if (size := size + across * down) > MOST_CELLS:
                raise fault(path, None, f"the limit for a table is {MOST_CELLS:,} cells. Split it.")
            for covered in grid[top : top + down]:
                covered.update(dict.fromkeys(range(left, left + across), text))
    return [[row.get(column, "") for column in range(max(row, default=-1) + 1)] for row in grid]
