"""results/README.md, and what every report says of a run and its patterns."""

import re
from dataclasses import replace

from fake_server import completion
from scripted import play

import bench
from kestrel_bench import main
from studies import ledger

TWO = ("--pattern", "single,skills", "--only", "q01,q02,q03")


def test_each_suite_has_a_table_of_runs_and_the_built_in_one_the_articles_figures(tmp_path):
    play(tmp_path, *TWO)
    play(tmp_path, *TWO, "--name", "second | try")
    play(tmp_path, *TWO, "--suite", "easy")
    run = play(tmp_path, "--quick", "--pattern", "store", experiment=ledger.EXPERIMENT, respond=hm)
    text = (tmp_path / "README.md").read_text("utf-8")
    sections = dict(part.split("\n", 1) for part in text.split("\n## ")[1:])
    assert sections.keys() == {"Suite: built-in", "Suite: easy", "Studies"}
    assert (
        len(re.findall(r"README.md\) \| 3/3, [\d,]+ tokens \|", sections["Suite: built-in"])) == 2
    )
    assert "SOTAAZ Lab, published | 45/48, 4,468 tokens; hidden tests 60/60" in text
    assert "SOTAAZ" not in sections["Suite: easy"] and r"second \| try" in text
    assert sorted(re.findall(r"\]\((.*?)/README.md", text)) == [f.name for f in run.folders]


def hm(body):
    return completion(body, "Hm.")


def test_a_readme_of_the_users_own_is_left_alone_and_report_begins_none_elsewhere(tmp_path):
    (tmp_path / "README.md").write_text("# My notes")
    folder = play(tmp_path, *TWO).folder
    assert (tmp_path / "README.md").read_text() == "# My notes"
    (tmp_path / "README.md").unlink()
    assert main(bench.EXPERIMENT, ["report", str(folder)]) == 0
    assert not (tmp_path / "README.md").exists()


def test_every_report_has_the_same_verdict_and_a_line_for_a_users_own_pattern(tmp_path, capsys):
    def mine(episode):
        """Asks <b>twice</b>.

        Not this line."""
        return bench.single(episode)

    what = replace(bench.EXPERIMENT, patterns={**bench.PATTERNS, "mine": mine})
    folder = play(tmp_path, "--pattern", "mine,skills", *TWO[2:], experiment=what).folder
    assert main(bench.EXPERIMENT, ["report", str(folder), "--no-transcripts"]) == 0
    play(tmp_path, "--pattern", "mine,skills", "--only", "q04", experiment=what)
    names = ("README.md", "report.html", "report-shared.html")
    pages = [(folder / name).read_text("utf-8") for name in names]
    for text in (*pages, capsys.readouterr().out):
        assert "skills and mine tied for best: each got 4 of 4 right." in " ".join(text.split())
    assert all(
        "twice" in text and "<b>twice" not in text and "Not this" not in text for text in pages
    )
