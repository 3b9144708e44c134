import csv
import json
import random
import re

import pytest
from logs import article, call, coding, record, scores, summary_of, write_run

from kestrel_bench.core.text import block, markdown, plain, spreadsheet, table
from kestrel_bench.reports import write
from kestrel_bench.reports.export import write_csv
from kestrel_bench.reports.summary import summarise

JUDGED = {"checks": 6, "agreed": 5}
MARKUP = "<b>x</b> | [a](http://a.test) `c` \x1b[2J\u202e\n# h"


@pytest.fixture
def report(tmp_path, monkeypatch):
    """Writes a run and its reports, without the slow plot and page, which have their own tests."""
    monkeypatch.setattr(write.plot, "write_plot", lambda *_: ["plot.png"])
    monkeypatch.setattr(write, "write_pages", lambda *_: None)
    return lambda log, **fields: write.write_reports(write_run(tmp_path, log, **fields))


def text_of(path):
    return path.read_text(encoding="utf-8")


def cells(path):
    lines = (line for line in text_of(path).splitlines() if line.startswith("|"))
    return [[cell.strip() for cell in re.split(r"(?<!\\)\|", line)[1:-1]] for line in lines]


def test_the_readme_has_the_verdict_on_top_and_the_articles_tables(tmp_path, report):
    terminal = report(article())
    readme, lines = text_of(tmp_path / "README.md"), cells(tmp_path / "README.md")
    assert readme.startswith("# Kestrel Bench on scripted (bench)\n\nskills did best")
    assert "Temperature 0, thinking off, at most 2,048 tokens a reply, seeds 42 43 44." in readme
    assert "(plot.png)" in readme
    kinds = ["1 doc", "2 docs", "3 docs", "2 turns"]
    assert lines[0] == ["Pattern", "Correct", "95% CI", *kinds, "Avg tokens", "Avg calls"]
    assert [
        "handoffs",
        "27/48",
        "33-77%",
        "12/12",
        "3/12",
        "0/12",
        "12/12",
        "4,452",
        "1.0",
    ] in lines
    assert ["subagents", "60, 60, 60 of 60", "43,002", "1.0", "supervisor"] in lines
    assert ["handoffs", "0, 0, 0 of 60", "14,376", "1.0", "nobody"] in lines
    assert ["questions", "handoffs", "21", "unexplained (21)"] in lines
    assert "skills did best" in terminal
    assert re.search(r"^handoffs +27/48", terminal, re.MULTILINE)


def test_summary_json_has_the_promised_fields(tmp_path, report):
    report(article())
    summary = json.loads(text_of(tmp_path / "summary.json"))
    row = {"condition": "", "pattern": "skills", "round": "questions", "correct": 48, "scored": 48}
    row |= {"errors": 0, "avg_tokens": 4391, "avg_calls": 1}
    assert row.items() <= summary["rows"][1].items()
    assert summary["rows"][1]["interval"] == pytest.approx([0.8064, 1], abs=1e-4)
    assert summary["comparisons"][0].keys() >= {"round", "a", "b", "p", "p_holm"}


def test_a_patterns_page_shows_the_question_and_its_answers_plainly(tmp_path, report):
    report([record(turns=["Hello.", "Which\n| papers?"], answer=["visa"], expected=["ID", "visa"])])
    row = cells(tmp_path / "skills.md")[-1]
    assert row[:5] == ["q01", r"Which \| papers?", "1", "visa", "ID; visa"]


def test_a_patterns_page_has_a_row_for_each_task(tmp_path, report):
    wrong = {"answer": 32.0, "expected": 28.4, "cause": "doc_not_seen"}
    report([record(), record(task="q02", score=0, explanation="$32.00 is no fee.", **wrong)])
    assert cells(tmp_path / "skills.md")[-2:] == [
        ["q01", "1", "1", "1", "answered", "110", "1", "", ""],
        ["q02", "0", "32", "28.4", "answered", "110", "1", "doc_not_seen", "$32.00 is no fee."],
    ]


def test_topics_and_open_marks_have_their_place_and_empty_columns_have_none(tmp_path, report):
    log = [record(topic="Pay"), record(task="b", score=0, topic="Pay", unsure=True)]
    log.append(record(task="c", topic="Leave", marked_by="m"))
    report([line | {"cached_tokens": None} for line in log], judges={"m": JUDGED})
    lines, text = cells(tmp_path / "README.md"), text_of(tmp_path / "README.md")
    assert [lines[0][:3], lines[2][:3]] == [
        ["Pattern", "Correct", "Unsure"],
        ["skills", "2/3", "1"],
    ]
    assert ["Leave", "1/1"] in lines and ["Pay", "1/2"] in lines
    assert "settled by m. Of 6 answers whose marks were known, it agreed on 5." in text
    assert "Cached" not in text and "its cache in" not in text and "Lost to" not in text


def test_errors_stand_beside_the_denominator(report):
    terminal = report([*scores("skills", [1, 0, None, None]), coding() | {"score": None}])
    assert "1/2 (2 errors)" in terminal
    assert "none scored (1 error)" in terminal


def test_the_strict_score_shows_only_where_it_differs(report):
    assert "Strict" not in report([record(), record(task="b", score=0, cut_offs=1)])
    terminal = report([record(), record(task="b", calls=[call(finish="length"), call()])])
    assert re.search(r"Strict.*\n.*\nskills +2/2 +34-100% +1/2", terminal)


def test_stale_episodes_are_visibly_left_out_and_their_page_is_emptied(tmp_path, report):
    report([record("router", answer=777), record()])
    assert "777" in text_of(tmp_path / "router.md")
    terminal = report([record("router", answer=777), record(), record("router", stale=True)])
    assert "Left out: 1 stale episode (router 1)" in terminal
    assert not re.search("^router", terminal, re.MULTILINE)
    assert "777" not in text_of(tmp_path / "router.md")


def test_lines_that_cannot_be_read_cost_only_themselves(tmp_path):
    log = [record(), "rubbish", record(task="b", prompt_tokens="many"), record(task="c", pool=[])]
    summary = summary_of(tmp_path, log)
    assert [entry.task for entry in summary.entries] == ["q01"]
    assert "1 damaged line of episodes.jsonl (2)" in summary.notes[0]
    assert "2 episodes with fields missing" in summary.notes[1]


def test_notes_warn_of_what_could_falsify_a_score(tmp_path):
    log = [record(calls=[call(reasoning="Hm."), call(reply="<tool_call>{")])]
    skipped = [{"condition": f"size={n}", "round": "r", "reason": "too long"} for n in (1, 2)]
    not_run, thinking, parser = summary_of(tmp_path, log, not_run=skipped).notes
    assert not_run == "Not run (size=1, r; size=2, r): too long."
    assert "thinking in 1 episode" in thinking
    assert "tool parser" in parser
    assert summary_of(tmp_path, [record()]).notes == []


def test_an_unparsed_call_on_the_embedded_engine_blames_no_server(tmp_path):
    folder = write_run(tmp_path, [record(calls=[call(reply="<tool_call>{")])])
    run = folder / "run.json"
    run.write_text(run.read_text("utf-8").replace('"unknown"', '"embedded"'), "utf-8")
    [note] = summarise(folder).notes
    assert "try --engine llama-server" in note
    assert "--jinja" not in note


def test_unknown_tokens_are_shown_as_unknown(tmp_path, report):
    report([record(tokens=None), record("router", tokens=None), record("router", "q02")])
    lines = [line[:5] for line in cells(tmp_path / "README.md")]
    assert ["skills", "1/1", "21-100%", "unknown", "1.0"] in lines
    assert ["router", "2/2", "34-100%", "110 (1 unknown)", "1.0"] in lines


def test_an_empty_log_has_a_report_without_tables(tmp_path, report):
    assert "no episodes" in report([])
    assert cells(tmp_path / "README.md") == []


def test_a_study_has_its_conditions_mean_scores_and_own_text(tmp_path, report):
    (tmp_path / "study.md").write_text("## By hop\n", encoding="utf-8")
    report([r for n in (20, 3) for r in scores("store", [1, 0.5], condition=f"hops={n}")])
    lines = cells(tmp_path / "README.md")
    assert lines[2][:7] == ["hops=3", "store", "1/2", "9-91%", "75.0%", "110", "1.0"]
    assert "\n\n## By hop\n\n" in text_of(tmp_path / "README.md")


def test_the_terminal_version_fits_100_columns_and_loses_no_column(report):
    log = [r | {"condition": "doc_tokens=2000 distractors=12", "cut_offs": 1} for r in article()]
    terminal = report([*log, log[0] | {"score": None}])
    assert max(map(len, terminal.splitlines())) <= 100
    assert all(name in terminal for name in ("Strict", "2 turns", "Avg calls", "Per correct"))


def test_reports_do_not_depend_on_the_order_of_the_log(tmp_path, report):
    def files(log):
        terminal = report(log)
        return terminal, {p.name: text_of(p) for p in tmp_path.iterdir() if p.suffix != ".jsonl"}

    assert files(article()) == files(article()[::-1])


def test_any_pattern_name_gets_a_page_of_its_own_inside_the_run(tmp_path, report):
    names = ["../up", "a/b", "a b", "a-b", "A-B", "README", "study", "con", "", "é", "x" * 300]
    report([record(name) for name in names])
    assert len({page.name.lower() for page in tmp_path.glob("*.md")}) == len(names) + 1
    assert text_of(tmp_path / "README.md").startswith("# Kestrel Bench")
    assert not (tmp_path / "study.md").exists()


def test_markup_stays_text_everywhere(tmp_path, report):
    names = ("condition", "kind", "answer", "cause", "explanation", "round")
    fields = dict.fromkeys(names, MARKUP)
    log = [r for name in (MARKUP, "b") for r in scores(name, [0, 1, 0.5, None], **fields)]
    terminal = report(log, model=MARKUP, name=MARKUP)
    for text in (terminal, *map(text_of, tmp_path.glob("*.md"))):
        assert not re.search("[\x1b\u202e]|^# h", text, re.MULTILINE)
    for text in map(text_of, tmp_path.glob("*.md")):
        assert not re.search(r"<b|\[a\]|http://|`c`|> \| ", text)


@pytest.mark.parametrize(
    "text", ["load_skill", "$32.00 or $28.40", "p < 0.001", "-1.5", "R&D (2 docs), 5%", "día 日本"]
)
def test_ordinary_text_is_left_alone(text):
    assert markdown(text) == plain(text) == block(text) == text


@pytest.mark.parametrize(
    ("text", "escaped"),
    [
        ("_a_ *b* ~c~", r"\_a\_ \*b\* \~c\~"),
        ("# a", r"\# a"),
        ("1. a", r"1\. a"),
        ("- a", r"\- a"),
        ("$x$ &lt;", r"\$x\$ \&lt;"),
        ("www.a.test", r"www\.a.test"),
        ("a\\|b", r"a\\\|b"),
    ],
)
def test_markdown_escapes_what_would_be_markup(text, escaped):
    assert markdown(text) == escaped


def test_control_characters_are_made_visible():
    assert plain("a\n\x1b\x9b\u202e\ud800") == r"a\n\x1b\x9b\u202e\ud800"
    assert block("a\r\n\tb\r") == "a\n\tb\\r"


def test_no_cell_can_change_a_tables_shape():
    rng = random.Random(3)
    for _ in range(200):
        row = ["".join(rng.choices("|\\`\n\r\x01\u2028 -a", k=rng.randint(0, 6))) for _ in "ab"]
        lines = table([row], ["x", "y"]).splitlines()
        assert [re.sub(r"\\.", "", line).count("|") for line in lines] == [3, 3, 3]
        assert len(table([row], ["x", "y"], markdown=False).split("\n")) == 3


def test_a_table_never_reformats_a_number():
    rows = [["007", "1e3", "28.40", None]]
    assert table(rows, list("abcd"), markdown=False).split()[-4:] == ["007", "1e3", "28.40", "-"]
    assert table([], ["a"]).startswith("| a")
    assert table([], ["a"], markdown=False) == "a\n-"


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1+1", "@A1", " =1", "\t=1", "\uff1d1"])
def test_a_spreadsheet_cell_is_never_a_formula(text):
    assert spreadsheet(text) == f"'{text}"


def test_the_csv_has_each_standing_episode(tmp_path):
    log = [record(score=0), record(answer=-2.5), record(task="old", stale=True)]
    log += [record(task="b", tokens=None, answer='=A1,"x"\ny'), coding()]
    with write_csv(write_run(tmp_path, log)).open(encoding="utf-8", newline="") as file:
        first, second, third = csv.DictReader(file)
    assert (first["score"], first["answer"], first["calls"]) == ("1", "-2.5", "1")
    assert (second["answer"], second["prompt_tokens"]) == ('\'=A1,"x"\ny', "")
    assert json.loads(third["measures"]) == {"writer": "agent"}
