import json
import re
import shutil
import tarfile
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import pytest
from logs import call, coding, record, write_run

import bench
from kestrel_bench import main
from kestrel_bench.reports.study import is_shareable, marked_shareable, study_html

STORED = Path(__file__).parents[2] / "release/93fb70d.tar.xz"
PLACES = ("document", "question", "reply", "answer", "expected", "why", "error", "table", "file")
PLACES += ("topic",)


def pages(experiment, folder):
    assert main(experiment, ["report", str(folder), "--no-transcripts"]) == 0
    return [(folder / f"report{end}.html").read_text("utf-8") for end in ("", "-shared")]


def test_no_outside_text_reaches_the_shared_page(tmp_path):
    calls = [call("canary-document", "canary-question", reply="canary-reply", agent="canary")]
    texts = {"answer": "canary-answer", "expected": "canary-expected", "explanation": "canary-why"}
    texts |= {"calls": calls, "documents": [SimpleNamespace(name="canary", text="canary-document")]}
    texts |= {"turns": ["canary-question"], "measures": {"canary": "canary"}, "cause": "arithmetic"}
    texts |= {"topic": "canary-topic", "repairs": [{"step": "alone", "reply": "canary"}]}
    lines = [record(name, f"canary{n}", n % 2, **texts) for name in "ab" for n in range(4)]
    lines += [record("a", "down", None, explanation="canary-error")]
    lines += [coding(name, 7, "canary", coding={"file": "canary-file"}) for name in "ab"]
    study = replace(bench.EXPERIMENT, report=lambda *_: "| Said |\n|---|\n| canary-table |")
    full, shared = pages(study, write_run(tmp_path, lines, suite_notes=["canary-note"]))
    assert [place for place in PLACES if f"canary-{place}" not in full] == []
    assert "canary" not in shared and "transcript" not in shared
    for kept in ("got 2 of 4 right", "7 of 60", "arithmetic (2)", "1 episode ended in an"):
        assert kept in shared
    assert "own part is left out" in shared


@pytest.mark.parametrize(
    "name", ["chain", "contract", "doc_size", "ledger", "remedies", "telephone"]
)
def test_a_study_that_says_it_quotes_nothing_does_not(name, tmp_path):
    with tarfile.open(STORED) as archive:
        archive.extractall(tmp_path / "stored", filter="data")
    stored = next(tmp_path.glob(f"stored/{name}/*/run.json")).parent
    shutil.copy(stored / "run.json", tmp_path)
    lines = list(map(json.loads, (stored / "episodes.jsonl").read_text("utf-8").splitlines()))
    for line in lines:
        line["pool"] = [f"canary {x}" if isinstance(x, str) else x for x in line["pool"]]
        line |= dict.fromkeys(("answer", "expected", "explanation"), "canary")
        for reply in filter(None, (each["reply"] for each in line["calls"])):
            reply["choices"][0]["message"]["content"] = "canary"
    (tmp_path / "episodes.jsonl").write_text("".join(f"{json.dumps(x)}\n" for x in lines), "utf-8")
    full, shared = pages(import_module(f"studies.{name}").EXPERIMENT, tmp_path)
    assert "canary" in full and "canary" not in shared
    assert re.search(r'id="study".*?<table.*?</section>', full, re.DOTALL)[0] in shared


def test_anything_added_to_a_study_voids_its_mark(tmp_path):
    marked = marked_shareable("## Found\n\nMuch.\n").strip()
    assert is_shareable(marked) and "shareable" not in study_html(tmp_path, marked)
    for changed in (f"More.\n\n{marked}", f"{marked}\nMore.", marked.replace("Much", "Less"), ""):
        assert not is_shareable(changed)


def test_only_pictures_in_the_runs_folder_are_embedded(tmp_path):
    (folder := tmp_path / "run").mkdir()
    for path in (folder / "my plot é.png", folder / "episodes.jsonl", tmp_path / "other.png"):
        path.write_bytes(b"abc")
    sources = ["<my plot é.png>", "episodes.jsonl", "../other.png", "gone.png", "a%00.png"]
    html = study_html(folder, " ".join(f"![n{n}]({name})" for n, name in enumerate(sources)))
    assert '<img src="data:image/png;base64,YWJj" alt="n0"> n1 n2 n3 n4' in html
