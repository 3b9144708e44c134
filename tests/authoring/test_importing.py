import os
import pkgutil
import random
import zlib

import pytest
from import_files import at, cell, pdf, word

import bench
from kestrel_bench.authoring.importing.split import specialists
from kestrel_bench.cli.commands import main
from kestrel_bench.suites.documents import read_documents, tokens_in

RATES = "| Bicycle | Day |\n| --- | --- |\n"


@pytest.fixture
def run(tmp_path, capsys):
    """Import these files, and give the exit code, the documents' texts and what was printed."""

    def go(files, *flags):
        for name, data in files.items():
            (tmp_path / name).write_bytes(data.encode() if isinstance(data, str) else data)
        sources = [str(tmp_path / name) for name in files]
        code = main(bench.EXPERIMENT, ["import", *sources, "--to", str(tmp_path / "s"), *flags])
        found = read_documents(tmp_path / "s" / "docs", []) if code < 2 else ()
        return code, {doc.name: doc.text for doc in found}, "".join(capsys.readouterr())

    return go


def test_a_pdf_keeps_a_table_over_pages_and_loses_its_running_lines(run):
    def page(number, top, rows):
        table = cell(50, top, "Bicycle") + cell(150, top, "Day") + rows
        return at(50, 770, "Internal") + at(50, 30, f"Sheet {number}") + table

    merged = cell(50, 80, "City", height=40) + cell(150, 100, "12.50") + cell(150, 80, "9")
    first = at(50, 160, "Rates", 16) + at(50, 146, "These hold all the year round.")
    second = page(2, 700, cell(50, 680, "Ask us", width=200))
    _, texts, said = run({"Hire.PDF": pdf(first + page(1, 120, merged), second)})
    rows = "| City | 12.50 |\n| City | 9 |\n| Ask us | Ask us |"
    assert texts == {"hire": f"# Rates\n\nThese hold all the year round.\n\n{RATES}{rows}"}
    assert 'header: from page 1 ("Internal")' in said and '("Sheet 1")' in said


def test_a_table_without_rules_keeps_wrapped_and_empty_cells_in_place(run):
    page = at(50, 600, "Job") + at(200, 600, "Labour") + at(300, 600, "Part")
    page += at(50, 580, "A new") + at(50, 568, "chain") + at(200, 580, "8") + at(300, 580, "19")
    page += at(50, 550, "Puncture") + at(300, 550, "4")
    assert run({"a.pdf": pdf(page)})[1]["a"].split("\n")[2:] == [
        "| A new chain | 8 | 19 |",
        "| Puncture |  | 4 |",
    ]


def test_a_table_with_no_full_row_keeps_its_columns(run):
    rows = [("", "Gold", "Basic"), ("Bags", "", "1"), ("Seats", "3", "")]
    page = "".join(
        at(50 + 100 * x, 600 - 20 * y, text)
        for y, row in enumerate(rows)
        for x, text in enumerate(row)
    )
    _, texts, said = run({"a.pdf": pdf(page)})
    assert (
        texts["a"] == "|  | Gold | Basic |\n| --- | --- | --- |\n| Bags |  | 1 |\n| Seats | 3 |  |"
    )
    assert "Compare the cells of a table that has no grid: page 1" in said


def test_an_unruled_cell_runs_on_to_the_next_page(run):
    first = at(50, 200, "Bicycle") + at(200, 200, "Day") + at(50, 180, "City") + at(200, 180, "9")
    second = at(200, 700, "net") + at(50, 680, "Tour") + at(200, 680, "12")
    assert run({"a.pdf": pdf(first, second)})[1] == {"a": f"{RATES}| City | 9 net |\n| Tour | 12 |"}


LONG = "Every time in the booking system is local, so that 02:30 means 2:30 AM"


@pytest.mark.parametrize(
    ("above", "below", "within", "across"),
    [
        (LONG, "EST.", " ", " "),
        (f"- {LONG}", "EST.", " ", " "),
        (f"{LONG}, e.g.", "in May.", " ", " "),
        (f"{LONG} non-", "stop.", "", ""),
        ("If the user", "pays, go on.", "\n", " "),
        (f"{LONG}.", "Pay first.", "\n", "\n\n"),
        (LONG, "2. Pay first.", "\n", "\n\n"),
        ("Touring bicycle with panniers, a day 22.50", "City bicycle 9.50", "\n", "\n\n"),
        ("Larkspur Cycles", "Harbour Road", "\n", "\n\n"),
    ],
)
def test_a_sentence_is_whole_over_a_lines_or_a_pages_end(run, above, below, within, across):
    first = at(50, 200, above)
    files = {"a.pdf": pdf(first + at(50, 188, below)), "b.pdf": pdf(first, at(50, 650, below))}
    assert run(files)[1] == {"a": above + within + below, "b": above + across + below}


@pytest.mark.parametrize(
    ("typed", "program", "decide"),
    [
        (["python3", "bench.py"], "python3 bench.py", "python3 bench.py decide"),
        (["python3", "env/kestrel-bench"], "env/kestrel-bench", "env/kestrel-bench decide"),
    ],
)
def test_the_next_steps_can_be_pasted(run, monkeypatch, tmp_path, typed, program, decide):
    monkeypatch.setattr("sys.orig_argv", [*typed, "import"])
    monkeypatch.setattr("sys.argv", ["bench.py", "import"])
    said = run({"a.md": "One"})[2]
    assert f" {program} check --suite {tmp_path / 's'}\n" in said and "question and answer." in said
    assert f" {decide} --suite {tmp_path / 's'} " in said.splitlines()[-1]


def test_a_lists_number_does_not_join_a_figure(run):
    assert run({"a.pdf": pdf(at(50, 600, "10.") + at(64.6, 600, "5 days"))})[1]["a"] == "10. 5 days"


def test_a_row_that_is_ruled_only_around_keeps_its_cells(run):
    page = cell(50, 600, "Bicycle") + cell(150, 600, "Day") + cell(50, 580, "City", width=200)
    assert run({"a.pdf": pdf(page + at(154, 586, "9"))})[1] == {"a": f"{RATES}| City | 9 |"}


def test_a_browsers_drawn_bullets_and_close_cells_are_read(run):
    def dot(x, y):
        return f"{x} {y} m {x + 3} {y} l {x + 3} {y + 2} {x + 2} {y + 3} {x} {y + 3} c f "

    page = dot(50, 702) + at(60, 700, "Gold") + dot(80, 690) + at(90, 688, "2 bags")
    cells = [(50, 600, "Bicycle"), (85, 600, "Day"), (50, 580, "City"), (85, 580, "9")]
    page += "".join(f"/TD <</MCID {n}>> BDC {at(*each)} EMC " for n, each in enumerate(cells))
    assert run({"a.pdf": pdf(page)})[1] == {"a": f"- Gold\n  - 2 bags\n\n{RATES}| City | 9 |"}


def test_numbered_headings_and_clauses_are_no_table(run):
    page = at(50, 600, "2", 14) + at(86, 600, "Fees", 14)
    page += at(50, 570, "2.1") + at(86, 570, "A late return costs 5.")
    assert run({"a.pdf": pdf(page)})[1] == {"a": "# 2 Fees\n\n2.1 A late return costs 5."}


def test_a_running_line_goes_even_where_the_text_comes_close(run):
    pages = [at(50, 770, "Internal") + at(50, y, f"At {y}") for y in (600, 650, 758)]
    assert run({"a.pdf": pdf(*pages)})[1] == {"a": "At 600\n\nAt 650\n\nAt 758"}


def test_two_columns_are_read_one_after_the_other(run):
    lines = [(x, 600 - 12 * n, f"line {x} {n}") for x in (50, 320) for n in range(12)]
    text = run({"a.pdf": pdf("".join(at(*line) for line in lines))})[1]["a"]
    assert text.split() == " ".join(line[2] for line in lines).split()


def test_a_struck_figure_or_a_footnote_mark_does_not_join_a_price(run):
    page = at(50, 600, "3045") + "50 603 m 61 603 l S 61 599 m 72 599 l S " + at(72.3, 604, "1", 6)
    assert run({"a.pdf": pdf(page)})[1] == {"a": "45^1"}


def test_word_is_read_with_its_changes_accepted(run):
    body = """<w:p><w:r><w:rPr><w:b/></w:rPr><w:t>Deposit</w:t></w:r></w:p><w:p>
    <w:del w:id="1"><w:r><w:delText>30</w:delText></w:r></w:del>
    <w:ins w:id="2"><w:r><w:t>45</w:t></w:r></w:ins>
    <w:r><w:rPr><w:vanish/></w:rPr><w:t>hidden</w:t></w:r>
    <w:fldSimple w:instr="REF a"><w:r><w:t>.50</w:t></w:r></w:fldSimple></w:p>"""
    _, texts, said = run({"a.DOCX": word(body)})
    assert texts == {"a": "## Deposit\n\n45.50"}
    assert "Tracked changes" in said


@pytest.mark.parametrize(
    ("encoding", "declared"),
    [
        *[("cp1252", "iso-8859-1"), ("cp1252", ""), ("cp1250", "windows-1250")],
        *[("utf-8", "iso-8859-1"), ("utf-8", "windows-1250"), ("gb18030", "gb2312")],
    ],
)
def test_a_page_keeps_its_text_and_tables_and_loses_the_rest(run, encoding, declared):
    page = f"""<meta charset="{declared}"><title>Tab</title><script>go()</script>
    <header><h1>Café</h1>Sign in</header><nav>Home</nav><ul class=menu><li><a>Jobs</a></ul>
    <table><tr><td><p>From\n€5<sup>1</sup><table><tr><th>Bicycle<th>Day
    <tr><td rowspan=2>City<td>1|2<tr><td><p>9<p>net<tr><td colspan=2>Ask</table></table>
    <footer>Imprint</footer>"""
    rows = "| City | 1\\|2 |\n| City | 9 net |\n| Ask | Ask |"
    assert run({"a.htm": page.encode(encoding)})[1] == {
        "a": f"# Café\n\nFrom €5^1\n\n{RATES}{rows}"
    }


@pytest.mark.parametrize(
    ("text", "encoding"), [("Plzeň", "windows-1250"), ("Цена", "koi8-r"), ("料金", "iso-2022-jp")]
)
def test_a_page_is_read_in_the_encoding_that_it_names(run, text, encoding):
    page = f'<meta charset="{encoding}"><p>{text}'.encode(encoding)
    assert run({"a.html": page})[1] == {"a": text}


def test_a_page_keeps_its_blocks_and_a_cells_lines_apart(run):
    page = """<details><summary>Bags</summary>2</details><p hidden>Old</p><table>
    <tr><td><h2>Bicycle</h2><td><h2>Day</h2><tr><td><img alt=Yes><td>5<br>600</table>"""
    _, texts, said = run({"a.html": page})
    assert texts == {"a": f"Bags\n\n2\n\n{RATES}| Yes | 5; 600 |"}
    assert 'hidden text: at the start ("Old")' in said


def test_a_suite_with_a_policies_folder_gets_its_documents_there(run, tmp_path):
    (tmp_path / "s" / "docs" / "policies").mkdir(parents=True)
    run({"a.txt": "One"})
    assert (tmp_path / "s" / "docs" / "policies" / "a.md").exists()


def test_a_specialist_of_several_sections_says_so_and_names_them_all():
    titles = [f"The rules on subject {n}" for n in range(12)]
    text = f"# Big\n{'word ' * 100}\n" + "".join(f"# {title}\nText\n" for title in titles)
    _, rest = specialists("a", "", text, 100)
    assert (rest.name, rest.description) == (
        "a_the_rules_on_subject_0_etc",
        "a: " + "; ".join(titles),
    )


def test_each_unreadable_file_is_named_with_its_cause_and_the_rest_go_on(run, monkeypatch):
    monkeypatch.setattr("kestrel_bench.suites.files.UNPACKED_MEGABYTES", 0.001)
    monkeypatch.setattr("kestrel_bench.authoring.importing.pdf.UNPACKED_MEGABYTES", 0)
    locked = f"/ID[(a)(a)]/Encrypt<</Filter/Standard/V 1/R 2/P -4/O({'o' * 32})/U({'u' * 32})>>"
    bad = {
        "scan.pdf": (pdf(""), "may be a scan"),
        "locked.pdf": (pdf(at(50, 600, "x"), trailer=locked), "encrypted"),
        "cut.pdf": ("%PDF-1.4", "damaged"),
        "bomb.pdf": (b"stream\n" + zlib.compress(b"x" * 9), "when unpacked"),
        "locked.docx": (b"\xd0\xcf\x11\xe0", "encrypted"),
        "cut.docx": (word("")[:50], "damaged"),
        "bomb.docx": (word(" " * 2000), "when unpacked"),
        "app.html": ("<script>draw()</script>", "no text"),
        "old.doc": ("x", "Save it as .docx"),
    }
    code, texts, said = run({name: data for name, (data, _) in bad.items()} | {"a.txt": "Fine"})
    assert (code, texts) == (1, {"a": "Fine"})
    for name, (_, cause) in bad.items():
        assert cause in said.partition(f"{name}: ")[2].partition("\n")[0]


def test_nothing_is_overwritten(run, tmp_path):
    assert run({"a.md": "One", "a.txt": "Two"})[1] == {"a": "One", "a_2": "Two"}
    code, _, said = run({"a.md": "Three"})
    assert (code, "already has a" in said) == (2, True)
    assert "One" in (tmp_path / "s" / "docs" / "a.md").read_text()


def test_a_split_document_is_a_suite_once_it_has_questions(run, tmp_path, capsys):
    text = f"# Hire\n\n## Rates\n\n{RATES}| City | 9 |\n\n## Cover: theft\n\n```\n# no heading\n```"
    _, texts, said = run({"terms.md": text}, "--split", "5")
    assert list(texts.values()) == [text[text.index("## Cover") :], text.partition("\n\n## C")[0]]
    assert "no heading to cut at" in said
    (tmp_path / "s" / "questions.csv").write_text("question,answer\nA day?,9\n")
    assert main(bench.EXPERIMENT, ["check", "--suite", str(tmp_path / "s")]) == 0
    out = capsys.readouterr().out
    assert all(part in out for part in ("terms_cover_theft", "Hire: Cover: theft", "Warning: 1 "))


@pytest.mark.parametrize("seed", range(10))
def test_a_split_loses_nothing_and_only_a_lone_section_is_too_large(seed):
    pick = random.Random(seed).randint
    text = "\n\n".join(f"{'#' * pick(1, 4)} T{n}\n\n{'word ' * pick(1, 60)}." for n in range(30))
    parts = specialists("a", "", text, 60)
    assert "\n\n".join(part.text for part in parts) == text
    assert all(tokens_in(part.text) <= 60 or part.text.count("# T") == 1 for part in parts)


@pytest.mark.parametrize(
    ("page", "text", "description"),
    [
        ("---\ntitle: Refunds\n---\nWithin 30 days.", "# Refunds\n\nWithin 30 days.", "Refunds"),
        ('---\nTitle: "A: B"\n---\n\n## Fees\n5', "# A: B\n\n## Fees\n5", "A: B; Fees"),
        ("---\ntitle: Refunds\n---\n\n# Refunds\n5", "# Refunds\n5", "Refunds"),
        ("---\ntitle: Refunds\ndescription: Money\n---\n5", "# Refunds\n\n5", "Money"),
    ],
)
def test_a_title_in_front_matter_heads_and_describes_the_document(run, page, text, description):
    _, texts, said = run({"a.md": page})
    assert texts == {"a": text} and f"tokens): {description}\n" in said


@pytest.mark.parametrize("title", ["", "# Guide\n\nRead this.\n\n"])
def test_sections_of_one_name_are_described_with_their_documents(run, tmp_path, title):
    text = f"{title}## Parts\n\n{'word ' * 30}\n\n## Before you start\n\n{'word ' * 30}"
    run({"oven.md": text, "mixer.md": text}, "--split", "45")
    found = {doc.name: doc.description for doc in read_documents(tmp_path / "s" / "docs", [])}
    guide = "Guide: " if title else ""
    for name in ("oven", "mixer"):
        assert found[f"{name}_before_you_start"] == f"{name}: {guide}Before you start"


@pytest.mark.parametrize(("link", "target"), [("faq.md", "private/pay.md"), ("more", "private")])
def test_a_link_out_of_the_folder_is_refused_by_name(tmp_path, capsys, link, target):
    for name, text in (("private/pay.md", "Salaries"), ("source/hours.md", "Nine to five")):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text(text)
    (tmp_path / "source" / link).symlink_to(tmp_path / target)
    assert main(bench.EXPERIMENT, ["import", str(tmp_path / "source"), "--to", str(tmp_path / "s")])
    error = capsys.readouterr().err
    assert f"source/{link}" in error and "outside" in error
    assert not any("Salaries" in path.read_text() for path in tmp_path.glob("s/**/*.md"))


@pytest.mark.parametrize("step", ["pathlib.Path.open", "pathlib.Path.rename", "shutil.rmtree"])
@pytest.mark.parametrize("calls", [1, 2])
def test_a_killed_import_leaves_all_or_nothing_and_can_be_repeated(
    run, tmp_path, monkeypatch, step, calls
):
    run({"old.md": "Old"})
    files = {f"{name}.md": name for name in "abc"}
    real, made = pkgutil.resolve_name(step), []

    def die(path, *args, **options):
        made.extend([path] * (".import-" in str((path, args))))
        return os._exit(9) if len(made) == calls else real(path, *args, **options)

    if not (child := os.fork()):
        try:
            monkeypatch.setattr(step, die)
            run(files)
        finally:
            os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 9
    assert len(list((tmp_path / "s" / "docs").glob("?.md"))) in (0, 3)
    assert run(files)[:2] == (0, {"a": "a", "b": "b", "c": "c", "old": "Old"})
    assert [path.name for path in (tmp_path / "s").iterdir()] == ["docs"]
