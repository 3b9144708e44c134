"""`make run`: the choice of suite, what it shows on the way, and how it ends."""

import filecmp
import re
from contextlib import contextmanager
from dataclasses import replace
from types import SimpleNamespace

import pytest
from builtin_suite import ROOT
from fake_server import serve
from scripted import faithful, in_order, play

import bench
import shops
from kestrel_bench import main
from kestrel_bench.core import progress
from kestrel_bench.core.log import read_run
from kestrel_bench.models.engines import open_model
from kestrel_bench.runs import command
from kestrel_bench.suites.built_in import suite_at
from kestrel_bench.suites.load import fingerprint, load_suite


def test_the_easy_suite_is_the_published_easy_shop(tmp_path):
    shops.command([str(tmp_path), "--seed", "42", "--questions", "48", "--level", "easy"])
    names = [path.relative_to(tmp_path) for path in tmp_path.rglob("*.*")]
    assert filecmp.cmpfiles(tmp_path, ROOT / "examples/easy", names, shallow=False)[1:] == ([], [])
    published = read_run(ROOT / "results/reference/bench-smollm3-3b-q4-0-easy-shop-da5eea16")
    assert fingerprint(load_suite(ROOT / "examples/easy")) == published["suite"]


@pytest.mark.parametrize(
    ("gpu_layers", "suite", "why"),
    [(0, "easy", "on the CPU"), (None, "easy", "on the CPU"), (36, "built-in", "on a GPU")],
)
def test_auto_suits_the_machine_and_says_why(tmp_path, capsys, monkeypatch, gpu_layers, suite, why):
    @contextmanager
    def local(choice, say):
        with (
            serve(faithful) as server,
            open_model(replace(choice, base_url=server.url), say) as model,
        ):
            yield replace(model, details={"gpu_layers": gpu_layers})

    monkeypatch.setattr(command, "open_model", local)
    flags = ["--suite", "auto", "--quick", "--no-preflight", "--results", str(tmp_path)]
    assert main(bench.EXPERIMENT, [*flags, "--pattern", "single"]) == 0
    (header,) = tmp_path.glob("*/run.json")
    assert read_run(header.parent)["suite_location"] == suite and why in capsys.readouterr().err


def test_it_shows_each_episode_and_ends_with_the_table_and_the_next_commands(tmp_path, capsys):
    play(tmp_path, "--suite", "auto", "--budget", "15m", "--only", "q01,q02")
    shown = capsys.readouterr()
    assert "on your own server" in shown.err and "\x1b" not in shown.err and "\r" not in shown.err
    lines = re.findall(r"^(\w+) (q\d+): right .* So far: (.*)", shown.err, re.MULTILINE)
    assert [line[:2] for line in lines] == [(p, q) for q in ("q01", "q02") for p in bench.PATTERNS]
    assert lines[5][2].startswith("single 2/2, skills 1/1")
    ending = shown.out.partition("Avg tokens")[2]
    assert re.search(
        r"--suite auto.*full benchmark, very roughly \d.*decide --suite", ending, re.DOTALL
    )


def test_the_running_score_tells_unsure_answers_from_wrong_ones(tmp_path, capsys):
    flags = ("--suite", "handbook", "--pattern", "single", "--quick")
    play(tmp_path, *flags, respond=in_order({"content": "It depends."}))
    assert "So far: single 0/2 (2 unsure)" in capsys.readouterr().err


def test_a_folder_wins_over_a_shipped_name_and_the_run_finds_it_again(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shops.command(["easy", "--questions", "4"])
    run = play(
        tmp_path / "results", "--suite", "easy", "--pattern", "single", "--round", "questions"
    )
    location = read_run(run.folder)["suite_location"]
    assert (len(run.records), location) == (4, "../../easy")
    assert suite_at(location, run.folder) == tmp_path.resolve() / "easy"


def test_the_time_left_respects_the_budget(capsys, monkeypatch):
    clock = iter([0, 60])
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: next(clock)))
    with progress.progress(805) as show:
        show(1, "router q01: combiner", 19 * 60)
    assert capsys.readouterr().err == "1/805 episodes in 01:00, 19:00 left | router q01: combiner\n"
