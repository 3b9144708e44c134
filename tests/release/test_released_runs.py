"""Runs and suites that a release stored open whole, with the same figures, and resume.

Each archive is named after the commit that wrote it, and is never written again. It holds scripted
fixtures, not results: a folder for each run, with its command in command.json, and suites/.
"""

import csv
import json
import re
import shutil
import tarfile
from collections import Counter
from importlib import import_module
from pathlib import Path

import pytest
from fake_server import Raw, serve
from release import second_look

import bench
from kestrel_bench import main

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
STUDIES = ("chain", "contract", "doc_size", "ledger", "remedies", "telephone")
OF_4C23B5F = ("plain", "typed", "race", "study")
KINDS = ("llama-server", "ollama", "unknown")
FIGURE = re.compile(r"\d+(?:[.,]\d+)*%?")


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    top = tmp_path_factory.mktemp("stored")
    for path in HERE.glob("*.tar.xz"):
        with tarfile.open(path) as archive:
            archive.extractall(top, filter="data")
    return top


def experiment(run):
    name = read(run / "run.json")["experiment"]
    return import_module(name if name == "bench" else f"studies.{name}").EXPERIMENT


def read(path):
    return json.loads(path.read_text("utf-8"))


def run_in(results):
    (header,) = results.glob("*/run.json")
    return header.parent


def log_alone(run, results):
    """A copy without the reports, so that whatever is compared has been built today."""
    reports = shutil.ignore_patterns("summary.json", "*.md", "*.html", "*.png")
    return shutil.copytree(run, results / run.name, ignore=reports)


def assert_kept(old, new, where):
    if isinstance(old, dict):
        for key, value in old.items():
            assert key in new, (*where, key)
            assert_kept(value, new[key], (*where, key))
    elif isinstance(old, list):
        assert len(new) == len(old), where
        for index, value in enumerate(old):
            assert_kept(value, new[index], (*where, index))
    else:
        assert new == (pytest.approx(old) if isinstance(old, float) else old), where


def assert_same_summary(old, new):
    for key, value in old.items():
        if key == "decision":  # today's rule makes it
            assert new[key].keys() >= value.keys() and new[key]["recommended"] == value["leader"]
        elif key not in ("verdicts", "advice", "notes"):  # sentences, which may be reworded
            assert_kept(value, new[key], (key,))


def cells(markdown):
    """Each table cell, with its column's heading and its row's first cell."""
    found = Counter()
    for table in re.findall(r"(?:^\|.*\n?)+", markdown, re.MULTILINE):
        head, _, *rows = ([c.strip() for c in line.split("|")[1:-1]] for line in table.splitlines())
        found.update((row[0], *cell) for row in rows for cell in zip(head, row, strict=True))
    return found


def figures_in_prose(markdown):
    """The figures outside tables, comments and pictures."""
    return Counter(FIGURE.findall(re.sub(r"^(\||\[//\]|!\[).*", "", markdown, flags=re.MULTILINE)))


def assert_reports_the_same(run, results):
    copy = log_alone(run, results)
    assert main(experiment(run), ["report", str(copy)]) == 0
    assert_same_summary(read(run / "summary.json"), read(copy / "summary.json"))
    assert (copy / "report.html").stat().st_size and (copy / "README.md").stat().st_size
    if (run / "study.md").exists():
        old, new = ((folder / "study.md").read_text("utf-8") for folder in (run, copy))
        assert cells(old) or "decision" in read(run / "summary.json")  # a race has no table
        assert not [cell for cell in cells(old) - cells(new) if cell[2] != "-"]
        assert not figures_in_prose(old) - figures_in_prose(new)


@pytest.mark.parametrize("name", [*KINDS, "shop", "csv", "example", *STUDIES, *OF_4C23B5F])
def test_a_stored_run_reports_the_same_figures(name, stored, tmp_path):
    assert_reports_the_same(run_in(stored / name), tmp_path)


@pytest.mark.parametrize(
    "run",
    sorted(path.parent for path in ROOT.glob("results/reference/*/run.json")),
    ids=lambda run: run.name,
)
def test_a_reference_run_reports_its_stored_figures(run, tmp_path):
    assert_reports_the_same(run, tmp_path)


@pytest.mark.parametrize(
    ("name", "flags"),
    [(kind, flags) for kind in KINDS for flags in ("", "--no-preflight")]
    + [(name, "") for name in ("shop", "csv", "example", *OF_4C23B5F)],
)
def test_a_stored_run_resumes_in_its_folder_with_no_model_call(name, flags, stored, tmp_path):
    run, command = run_in(stored / name), read(stored / name / "command.json")
    copy = log_alone(run, tmp_path)
    argv = [*command["argv"], *flags.split(), "--results", str(tmp_path)]
    argv += ["--suite", str(stored / command["suite"])] if command["suite"] else []
    what = second_look.EXPERIMENT if name == "example" else experiment(run)
    with serve(lambda body: Raw(401, "no call was expected"), kind=command["kind"]) as server:
        code = main(what, [*argv, "--base-url", server.url])
    paid = [request for request in server.requests if request["max_tokens"] > 16]
    assert (code, paid, run_in(tmp_path)) == (0, [], copy)
    assert (copy / "episodes.jsonl").read_bytes().startswith((run / "episodes.jsonl").read_bytes())
    old, new = read(run / "summary.json"), read(copy / "summary.json")
    # Replay diagnoses afresh, so a failure may get a sharper cause.
    for row in (*old["rows"], *new["rows"]):
        row["causes"] = sum(row["causes"].values()) + row.get("unsure", 0)
    for key in ("rows", "comparisons"):
        assert_kept(old[key], new[key], (key,))


def test_a_stored_run_can_be_shown_compared_and_exported(stored, tmp_path, capsys):
    one, other = (log_alone(run_in(stored / kind), tmp_path) for kind in KINDS[:2])
    lines = (one / "episodes.jsonl").read_text("utf-8").splitlines()
    assert main(bench.EXPERIMENT, ["show", str(one), "skills", "q05"]) == 0
    assert "load_skill" in capsys.readouterr().out
    assert main(bench.EXPERIMENT, ["compare", str(one), str(other)]) == 0
    assert set(bench.PATTERNS) <= set(re.findall(r"\w+", capsys.readouterr().out))
    assert main(bench.EXPERIMENT, ["report", str(one), "--csv"]) == 0
    rows = csv.DictReader((one / "episodes.csv").read_text("utf-8-sig").splitlines())
    assert {(r["pattern"], r["task"], float(r["score"])) for r in rows} == {
        (r["pattern"], r["task"], r["score"]) for r in map(json.loads, lines)
    }


@pytest.mark.parametrize("suite", ["shop", "csv", "typed"])
def test_a_stored_suite_passes_its_check_with_every_question(suite, stored, capsys):
    assert main(bench.EXPERIMENT, ["check", "--suite", str(stored / "suites" / suite)]) == 0
    lines = (run_in(stored / suite) / "episodes.jsonl").read_text("utf-8").splitlines()
    listed = set(re.findall(r"[\w-]+", capsys.readouterr().out))
    assert {json.loads(line)["task"] for line in lines} <= listed
