"""HTML as Markdown, and Word by way of HTML."""

import io
import re
import warnings
import zipfile
from contextlib import suppress
from pathlib import Path

import mammoth
from bs4 import BeautifulSoup, Tag
from bs4.dammit import EncodingDetector
from markdownify import MarkdownConverter

from kestrel_bench.authoring.importing.tables import pipe_table
from kestrel_bench.core.text import count
from kestrel_bench.suites.files import SOURCE_MEGABYTES, fault, office_parts, read_text

MOST_CELLS = 1_000_000

_HEADINGS = ["h1", "h2", "h3", "h4", "h5", "h6"]
_NOT_CONTENT = (
    "title, script, style, template, noscript, svg, iframe, select, nav, del, [role=navigation], "
    "span[style*='display: none'], span[style*='display:none'], "
    "[role=search], div[title=header], div[title=footer]"  # the last two are LibreOffice's
)
_HIDDEN = "[hidden], [style*='display: none'], [style*='display:none']"
_BLOCKS = "address, aside, button, center, details, figure, footer, header, legend, summary"
_MENU = re.compile(r"nav|menu|breadcrumb|sidebar|skip|\btoc\b", re.IGNORECASE)
_STYLES = """
p[style-name='Title'] => h1:fresh
p[style-name='List Bullet 2'] => ul|ol > li > ul > li:fresh
p[style-name='List Bullet 3'] => ul|ol > li > ul|ol > li > ul > li:fresh
p[style-name^='toc '] => !
p[style-name^='Contents '] => !
highlight[color='hidden'] => !
"""
_AS_BROWSERS_READ = {"gb2312": "gb18030", "shift_jis": "cp932", "euc-kr": "cp949"}
_GRID = "kestrel-grid"


class _Converter(MarkdownConverter):
    def convert_pre(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        return f"\n\n{text}\n\n" if el.get("class") == _GRID else f"\n\n```\n{text}\n```\n\n"


_CONVERTER = _Converter(
    heading_style="atx",
    bullets="-",
    strip=["a", "img"],
    escape_underscores=False,
    escape_asterisks=False,
    wrap=True,  # with no width, this joins the lines of a paragraph
    wrap_width=None,
)


def from_html(path: Path, notes: list[str]) -> str:
    data = path.read_bytes()
    declared = EncodingDetector.find_declared_encoding(data, is_html=True) or "utf-8"
    text = None
    # An editor saves a page as UTF-8 and leaves its label, so `read_text` gets what may be that.
    is_utf = data.decode(errors="ignore").encode() == data and not declared.startswith("iso-2022")
    if not (is_utf or re.fullmatch(r"utf.*|unicode|.*(8859-1|1252|ascii|latin-?1)", declared)):
        with suppress(LookupError, UnicodeError):
            text = data.decode(_AS_BROWSERS_READ.get(declared, declared))
    return _markdown(path, text or read_text(path, SOURCE_MEGABYTES, notes), notes)


def from_word(path: Path, notes: list[str]) -> str:
    packed, clauses = io.BytesIO(), False
    with zipfile.ZipFile(packed, "w") as archive:
        for name, xml in office_parts(path).items():
            # Mammoth would drop the text of a simple field, and show hidden text.
            xml = xml.replace(b"w:fldSimple", b"w:smartTag")
            xml = re.sub(rb"<w:vanish ?/>", b'<w:highlight w:val="hidden"/>', xml)
            archive.writestr(name, xml)
            if re.search(rb"<w:(ins|del) ", xml):
                notes.append("Tracked changes were read as accepted.")
            clauses = clauses or bool(re.search(rb'<w:lvlText w:val="[^"]*%\d\.%\d', xml))
    unread = mammoth.images.img_element(lambda image: {"src": ""})
    result = mammoth.convert_to_html(
        packed, style_map=_STYLES, convert_image=unread, include_embedded_style_map=False
    )
    if clauses or result.value.count("<ol>") > 1:
        notes.append("Word's own numbering, such as 2.1 or (b), is not kept: lists count from 1.")
    if any("oMath" in message.message for message in result.messages):
        notes.append("Equations were left out.")
    return _markdown(path, result.value, notes)


def _markdown(path: Path, html: str, notes: list[str]) -> str:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that XHTML looks like XML
        soup = BeautifulSoup(html, "lxml")
    _drop_furniture(soup)
    for icon in soup.select("td img[alt]"):  # a tick or a cross
        if 0 < len(icon["alt"]) < 20:
            icon.replace_with(f" {icon['alt']} ")
    if pictures := soup.find_all("img"):
        notes.append(f"Left out {count(len(pictures), 'picture')}.")
    if any(tag.get_text(strip=True) for tag in soup.select(_HIDDEN)):  # a closed tab, or a leftover
        notes.append("Text that the page hides was kept.")
    for block in soup.select(_BLOCKS):  # the converter would run their words together
        block.name = "div"
    for raised in soup.find_all("sup"):  # or a footnote's mark would turn 50 into 501
        if raised.get_text().strip()[:1].isdigit():
            raised.insert(0, "^")
    for mark in soup.select("a.sdfootnotesym, a.sdendnotesym"):
        mark.append(". ")
    for struck in soup.select("strike, span[style*=line-through]"):
        struck.name = "s"
    if len(soup.find_all(_HEADINGS, limit=2)) < 2:
        _promote_bold_lines(soup)
    for table in reversed(soup.find_all("table")):
        cells = table.find_all(["td", "th"])
        if len(cells) < 2 or table.find("table") or any(map(_holds_a_section, cells)):
            for part in table.find_all(["tr", "td", "th"]):  # it only lays out the page
                part.name = "div"
            table.name = "section"
        else:
            if table.caption:
                table.insert_before(caption := table.caption.extract())
                caption.name = "p"
            text = pipe_table(_grid(path, table))
            table.name, table.string = "pre", text  # so that its lines stay apart
            table["class"] = _GRID
    return re.sub(r"\n{3,}", "\n\n", _CONVERTER.convert_soup(soup))


def _drop_furniture(soup: BeautifulSoup) -> None:
    for tag in soup.select(_NOT_CONTENT):
        tag.extract()
    for tag in soup.select("header, footer, [role=banner], [role=contentinfo]"):
        if not tag.find_parent(["main", "article", "section", "table", "blockquote"]):
            tag.replace_with(*tag.find_all("h1"), "")
    for tag in soup.find_all(["div", "ul", "aside", "a"]):
        if _MENU.search(f"{tag.get('id')} {tag.get('class')}") and not tag.find(_HEADINGS[:2]):
            links = [tag] if tag.name == "a" else tag.find_all("a")
            linked = sum(len(link.get_text(strip=True)) for link in links)
            if linked > 0.8 * len(tag.get_text(strip=True)):
                tag.extract()


def _promote_bold_lines(soup: BeautifulSoup) -> None:
    """Many writers make a heading with the bold button."""
    for line in soup.find_all("p"):
        text = line.get_text(strip=True)
        bold = "".join(part.get_text(strip=True) for part in line.find_all(["b", "strong"]))
        if text == bold and re.fullmatch(r".{1,80}[^.:!,]", text) and not line.find_parent("table"):
            line.name, line.string = "h2", line.get_text()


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
            across, down = _span(cell, "colspan"), _span(cell, "rowspan")
            if (size := size + across * down) > MOST_CELLS:
                raise fault(path, None, f"the limit for a table is {MOST_CELLS:,} cells. Split it.")
            for covered in grid[top : top + down]:
                covered.update(dict.fromkeys(range(left, left + across), text))
    return [[row.get(column, "") for column in range(max(row, default=-1) + 1)] for row in grid]


def _span(cell: Tag, name: str) -> int:
    given = re.match(r"\s*([1-9]\d{0,2})", str(cell.get(name)))
    return int(given[1]) if given else 1
