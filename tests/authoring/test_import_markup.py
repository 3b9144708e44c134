"""Word files and web pages are read as they are shown."""

import zipfile

import pytest
from import_files import read, word


def tag(name, value):
    return f'<w:{name} w:val="{value}"/>'


def run(text, form=""):
    return f'<w:r><w:rPr>{form}</w:rPr><w:t xml:space="preserve">{text}</w:t></w:r>'


def para(content, form=""):
    return f"<w:p><w:pPr>{form}</w:pPr>{content if '<' in content else run(content)}</w:p>"


def numbered(name=1, depth=0):
    return f"<w:numPr>{tag('ilvl', depth)}{tag('numId', name)}</w:numPr>"


def level(depth, form, text, start=1, more=""):
    settings = tag("start", start) + tag("numFmt", form) + tag("lvlText", text) + more
    return f'<w:lvl w:ilvl="{depth}">{settings}</w:lvl>'


def numbering(*levels):
    """Lists 1 and 2 count together, and list 3 starts again at 4."""
    restart = f'<w:lvlOverride w:ilvl="0">{tag("startOverride", 4)}</w:lvlOverride>'
    return f'<w:abstractNum w:abstractNumId="0">{"".join(levels)}</w:abstractNum>' + "".join(
        f'<w:num w:numId="{n}">{tag("abstractNumId", 0)}{restart * (n == 3)}</w:num>'
        for n in (1, 2, 3)
    )


def style(name, content, kind="paragraph"):
    return f'<w:style w:type="{kind}" w:styleId="{name}">{tag("name", name)}{content}</w:style>'


def table(*rows):
    return "<w:tbl>" + "".join(f"<w:tr>{row}</w:tr>" for row in rows) + "</w:tbl>"


def td(text, form=""):
    return f"<w:tc><w:tcPr>{form}</w:tcPr>{para(text)}</w:tc>"


TOP, SUB = level(0, "decimal", "%1."), level(1, "lowerLetter", "%1(%2)")


@pytest.mark.parametrize(
    ("levels", "items", "labels"),
    [
        ([level(0, "lowerLetter", "(%1)", 26)], [(1, 0)] * 3, "(z) (aa) (bb)"),
        ([level(0, "upperRoman", "%1.", 48)], [(1, 0)] * 2, "XLVIII. XLIX."),
        ([level(0, "decimalZero", "R%1", 9)], [(1, 0)] * 2, "R09 R10"),
        ([TOP, SUB], [(1, 0), (1, 1), (1, 1), (1, 0), (1, 1)], "1. 1(a) 1(b) 2. 2(a)"),
        ([TOP, SUB], [(1, 1), (1, 0)], "1(a) 2."),
        ([TOP], [(1, 0), (2, 0), (3, 0), (3, 0)], "1. 2. 4. 5."),
        (
            [TOP, level(1, "decimal", "%2)", more=tag("lvlRestart", 0))],
            [(1, 0), (1, 1)] * 2,
            "1. 1) 2. 2)",
        ),
        (
            [level(0, "upperRoman", "%1", 2), level(1, "decimal", "%1.%2", more="<w:isLgl/>")],
            [(1, 0), (1, 1)],
            "II 2.1",
        ),
        ([level(0, "bullet", "\uf0a8"), level(1, "bullet", "o")], [(1, 0), (1, 1)], "☐ -"),
    ],
)
def test_word_items_have_the_numbers_that_word_shows(tmp_path, levels, items, labels):
    body = "".join(para("x", numbered(*item)) for item in items)
    text, _ = read(tmp_path / "a.docx", word(body, numbering=numbering(*levels)))
    assert text.replace("x", "").split() == labels.split()


def test_the_lists_of_words_building_blocks_are_not_the_documents(tmp_path):
    path = tmp_path / "a.docx"
    path.write_bytes(word(para("Fees", numbered()), numbering=numbering(TOP)))
    with zipfile.ZipFile(path, "a") as archive:
        other = archive.read("word/numbering.xml").replace(b"decimal", b"upperRoman")
        archive.writestr("word/glossary/numbering.xml", other)
    assert read(path)[0] == "1. Fees"


def test_a_table_that_holds_another_becomes_paragraphs(tmp_path):
    inner = table(td("Boat") + td("Day"), td("Canoe") + td("23"))
    body = table(td("Prices") + f"<w:tc>{inner}</w:tc>")
    page = "<table><td>Prices<td><table><tr><td>Boat<td>Day<tr><td>Canoe<td>23</table></table>"
    wanted = "Prices\n\n| Boat | Day |\n| --- | --- |\n| Canoe | 23 |"
    assert read(tmp_path / "a.docx", word(body))[0] == read(tmp_path / "a.html", page)[0] == wanted


def test_a_heading_is_numbered_through_its_style_and_a_deleted_one_is_not_counted(tmp_path):
    styles = style("Part", f"<w:pPr>{numbered()}{tag('outlineLvl', 1)}</w:pPr>")
    styles += style("Mine", tag("basedOn", "Part"))
    mine = tag("pStyle", "Mine")
    body = para("Fees", mine) + para(
        f"<w:del>{run('Old')}</w:del>", f"{mine}<w:rPr><w:del/></w:rPr>"
    )
    body += para("Cover", mine) + para("Annex", mine + numbered(0))
    data = word(body, styles=styles, numbering=numbering(level(0, "decimal", "%1.", 7)))
    assert read(tmp_path / "a.docx", data)[0] == "## 7. Fees\n\n## 8. Cover\n\n## Annex"


@pytest.mark.parametrize(
    ("switch", "note"), [("vanish", "hidden"), ("strike", "struck-out"), ("dstrike", "struck-out")]
)
def test_word_text_that_a_style_hides_or_strikes_is_left_out_and_listed(tmp_path, switch, note):
    off = f"<w:rPr><w:{switch}/></w:rPr>"
    styles = (
        style("Base", off) + style("Draft", tag("basedOn", "Base")) + style("Old", off, "character")
    )
    cited = f'<w:r>{off}<w:footnoteReference w:id="1"/></w:r>'
    body = para("Fees", tag("pStyle", "Heading1"))
    body += para(run("40", tag("rStyle", "Old")) + run("55") + cited)
    body += para(run("Secret") + run("Shown", tag(switch, "false")), tag("pStyle", "Draft"))
    footnotes = f'<w:footnote w:id="1">{para("Draft note")}</w:footnote>'
    text, notes = read(tmp_path / "a.docx", word(body, styles=styles, footnotes=footnotes))
    assert (text, notes) == ("# Fees\n\n55\n\nShown", f'Left out {note} text: under "Fees" ("40").')


@pytest.mark.parametrize("gap", ['<w:br w:type="page"/>', '<w:br w:type="column"/>', "<w:ptab/>"])
def test_a_word_break_keeps_two_figures_apart(tmp_path, gap):
    body = para(f"<w:r><w:t>12</w:t>{gap}<w:t>40</w:t></w:r>")
    assert read(tmp_path / "a.docx", word(body))[0].split() == ["12", "40"]


def test_white_word_text_is_kept_only_on_a_background(tmp_path):
    white = tag("color", "FFFFFF")
    body = para(run("Fee 30") + run("45", white)) + para(
        run("Prices", white), '<w:shd w:fill="000080"/>'
    )
    found = read(tmp_path / "a.docx", word(body))
    assert found == ("Fee 30\n\nPrices", 'Left out hidden text: at the start ("45").')


def test_words_older_tick_boxes_are_kept(tmp_path):
    def field(ticked):
        box = f"<w:ffData><w:checkBox>{tag('default', ticked)}</w:checkBox></w:ffData>"
        start = f'<w:fldChar w:fldCharType="begin">{box}</w:fldChar>'
        end = '<w:fldChar w:fldCharType="end"/>'
        return f"<w:r>{start}<w:instrText>FORMCHECKBOX</w:instrText>{end}</w:r>"

    boxes = [
        field(1),
        field(0),
        '<w:r><w:sym w:font="Wingdings" w:char="F0FE"/></w:r>',
        run("\uf0a8"),
    ]
    body = "".join(para(box + run(" x")) for box in boxes)
    assert read(tmp_path / "a.docx", word(body))[0].split("\n\n") == ["☒ x", "☐ x", "☑ x", "☐ x"]


def test_a_word_table_keeps_its_grid(tmp_path):
    body = table(
        td("Boat") + td("Day") + td("Week"),
        td("Canoe", tag("vMerge", "restart")) + td("23") + td("110"),
        '<w:bookmarkStart w:name="here"/>'
        + td("", "<w:vMerge/>")
        + td("Ask", tag("hMerge", "restart"))
        + td("", "<w:hMerge/>"),
        f"<w:trPr>{tag('gridBefore', 2)}</w:trPr>{td('95')}",
    )
    rows = read(tmp_path / "a.docx", word(body))[0].split("\n")[2:]
    assert rows == ["| Canoe | 23 | 110 |", "| Canoe | Ask | Ask |", "|  |  | 95 |"]


@pytest.mark.parametrize(
    ("content", "note"),
    [
        (
            '<m:oMath xmlns:m="m"><m:r><m:t>x=2</m:t></m:r></m:oMath>',
            'equations: under "Fees" ("x=2")',
        ),
        ('<w:r><w:sym w:font="Odd" w:char="F041"/></w:r>', 'symbols: under "Fees"'),
        ("<w:r><w:drawing/></w:r>", 'pictures: under "Fees"'),
        ('<w:r><w:commentReference w:id="1"/></w:r>', 'comments: under "Fees"'),
    ],
)
def test_what_word_text_cannot_hold_is_listed_under_its_heading(tmp_path, content, note):
    body = para("Fees", tag("pStyle", "Heading1")) + para(run("Five") + content)
    assert read(tmp_path / "a.docx", word(body)) == ("# Fees\n\nFive", f"Left out {note}.")


@pytest.mark.parametrize(
    ("old", "note"),
    [
        ("<span hidden>40</span>", "hidden"),
        ('<b style="DISPLAY : None">40</b>', "hidden"),
        ('<span style="visibility:hidden">40</span>', "hidden"),
        ('<span style="font-size:0">40</span>', "hidden"),
        ('<span class="draft">40</span>', "hidden"),
        ('<span style="color: #FFF">40</span>', "hidden"),
        ("<s>40</s>", "struck-out"),
        ("<del>40</del>", "struck-out"),
        ('<span class="was">40</span>', "struck-out"),
    ],
)
def test_what_a_page_hides_or_strikes_is_left_out_and_listed(tmp_path, old, note):
    css = ".draft {display: none} p .new {display: inline} .was {text-decoration: line-through}"
    css += "@media print { p {display: none} }"
    page = f'<style>{css}</style><h1>Fees</h1><p>{old}<span class="new draft">55</span>'
    assert read(tmp_path / "a.html", page) == (
        "# Fees\n\n55",
        f'Left out {note} text: under "Fees" ("40").',
    )


@pytest.mark.parametrize(
    ("page", "text"),
    [
        ("<ol start=7><li>a<li value=12>b<li>c</ol>", "7. a\n12. b\n13. c"),
        ("<ol type=A start=27><li>a<li>b</ol>", "AA. a\nAB. b"),
        ("<style>ol {list-style: lower-roman}</style><ol reversed><li>a<li>b</ol>", "ii. a\ni. b"),
        ("<ol><li hidden>a<li><s>b</s><li>c</ol>", "2. c"),
        ("<input type=checkbox checked> Damage <input type=radio> Theft", "☒ Damage ☐ Theft"),
        (
            "<p>Fee: 5*</p><footer>* Members pay nothing.</footer>",
            "Fee: 5*\n\n* Members pay nothing.",
        ),
        ("<p>Fee: 5*</p><footer>* Free for members</footer>", "Fee: 5*\n\n* Free for members"),
        ("<button aria-controls=a>Why?</button><p id=a hidden>So.", "Why?\n\nSo."),
        ("<p>Room 12<s> or 13, </s>40 seats at <s>5</s> 6", "Room 12 40 seats at 6"),
        ("<h1><span hidden>Draft</span></h1><p>Five", "Five"),
        ("<html><head><title/><script src='a'/></head><body>Five</body></html>", "Five"),
        ("<p style='background: navy'><span style='color: white'>Five</span>", "Five"),
        ("<title>Fees</title><p>Five", "# Fees\n\nFive"),
        (
            "<table><tr><td style='text-decoration:line-through'>4<td>5</table>",
            "|  | 5 |\n| --- | --- |",
        ),
        ("<p style='color;;{'>12<span style='display:block'>40</span>", "12\n\n40"),
    ],
)
def test_a_page_is_read_as_a_browser_shows_it(tmp_path, page, text):
    assert read(tmp_path / "a.html", page)[0] == text
