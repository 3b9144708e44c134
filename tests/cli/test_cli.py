"""The command line, as a user meets it."""

import json
import runpy
import socket
import subprocess
import sys

import pytest
from builtin_suite import ROOT
from fake_server import serve
from scripted import View, faithful, in_order, play

import bench
from kestrel_bench import main
from kestrel_bench.core.log import Log, runs_in


def command(*arguments):
    return main(bench.EXPERIMENT, list(map(str, arguments)))


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["--pattern", "swarm"], "single, skills"),
        (["--pattern", ","], "at least one"),
        (["--round", "essay"], "questions, coding"),
        (["--only", "q99"], "q01"),
        (["--seed", "-1"], "--seed"),
        (["--seed", "²"], "--seed"),
        (["--jobs", "0"], "--jobs"),
        (["--temperature", "nan"], "--temperature"),
        (["--pat", "skills"], "--help"),
        (["--model", "missing.gguf"], "missing.gguf"),
        (["--suite", "nowhere"], "nowhere"),
        (["report"], "no run"),
        (["report", "nothing"], "run.json"),
        (["show", "nothing"], "PATTERN"),
        (["\x1b[2J"], "--help"),
    ],
)
def test_bad_input_gets_one_line_and_exit_2(tmp_path, monkeypatch, capsys, arguments, named):
    monkeypatch.chdir(tmp_path)
    assert command(*arguments) == 2
    out, err = capsys.readouterr()
    assert out == "" and err.count("\n") == 1 and named in err and "\x1b" not in err
    assert not list(tmp_path.glob("*/*"))


def test_no_server_gets_one_line(tmp_path, capsys):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}"
        assert command("--base-url", url, "--results", tmp_path) == 2
    assert capsys.readouterr().err.count("\n") == 1


def test_results_that_cannot_be_written_get_one_line(tmp_path, capsys):
    (tmp_path / "file").touch()
    assert play(tmp_path / "file", "--quick").code == 2
    assert "--results" in capsys.readouterr().err.splitlines()[-1]


@pytest.mark.parametrize("words", [["studies.decide"], ["studies.chain", "gaps"]])
def test_a_studys_help_names_its_command(words):
    shown = subprocess.check_output([sys.executable, "-m", *words, "--help"], cwd=ROOT, text=True)
    assert f" -m {' '.join(words)} [-h]" in shown


def test_help_imports_no_heavy_library():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", ROOT / "bench.py", "--help"],
        capture_output=True,
        text=True,
        check=True,
    )
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "--pattern" in done.stdout and "argparse" in imported
    assert not imported & {
        "httpx2",
        "openai",
        "numpy",
        "scipy",
        "matplotlib",
        "llama_cpp",
        "huggingface_hub",
    }


@pytest.mark.pixels
def test_tables_go_to_standard_output_and_report_rebuilds_every_page(tmp_path, capsys):
    folder = play(tmp_path, "--quick").folder
    out, err = capsys.readouterr()
    assert "handoffs" in out and "2/2" in out and "10 episodes to run" in err
    pages = {path: path.read_bytes() for path in folder.glob("[a-z]*.md")}
    for path in [*pages, folder / "README.md"]:
        path.unlink()
    assert command("report", folder.name, "--csv", "--results", tmp_path) == 0
    assert capsys.readouterr().out == out
    assert len(pages) == 5 and all(path.read_bytes() == text for path, text in pages.items())
    assert all((folder / name).exists() for name in ("README.md", "plot.png", "episodes.csv"))
    assert command("show", folder, "skills", "q01") == 0
    assert "ANSWER: 20.16" in capsys.readouterr().out
    assert command("compare", folder, "--published") == 0
    assert "SOTAAZ" in capsys.readouterr().out


def test_a_broken_server_stops_the_run_before_any_episode(tmp_path, capsys):
    with serve(in_order({"content": "Hello", "usage": None})) as server:
        assert command("--base-url", server.url, "--results", tmp_path) == 2
        assert command("check", "--base-url", server.url) == 2
    assert "usage" in capsys.readouterr().err and not list(tmp_path.glob("*/*"))


def test_preflight_calls_count_for_no_pattern_and_are_not_made_for_a_finished_run(tmp_path):
    def respond(body):
        return faithful(body) if View(body).texts("system") else View(body).say("Hello")

    with serve(respond) as server:
        flags = ("--base-url", server.url, "--results", tmp_path, "--quick", "--pattern", "skills")
        assert command(*flags) == 0
        made = len(server.requests)
        assert command(*flags) == 0 and len(server.requests) == made
        assert command("check", "--base-url", server.url) == 0
    assert sum(len(record.line["calls"]) for record in Log(*runs_in(tmp_path))) == 4 < made


@pytest.mark.parametrize("kind", ["llama-server", "unknown"])
def test_the_preflight_is_repeated_only_for_what_the_server_has_not_passed(tmp_path, kind):
    def tested(pattern, question, *more):
        server.requests.clear()
        flags = ("--results", tmp_path, "--pattern", pattern, "--only", question, *more)
        assert command("--base-url", server.url, *flags) == 0 and server.requests
        return "get_weather" in str(server.requests)

    with serve(lambda body: View(body).say("ANSWER: 1"), kind=kind) as server:
        assert not tested("single", "q01", "--no-preflight")
        assert tested("single", "q02")
        assert not tested("single", "q03")
        assert not tested("single", "q04", "--no-preflight")
        assert not tested("single", "q05")
        assert tested("skills", "q01")  # the first with tools
        assert not tested("handoffs", "q01")


def test_check_validates_a_suite_without_a_model(capsys):
    assert command("check", "--suite", ROOT / "examples" / "bike_hire") == 0
    assert "Specialists: 3" in capsys.readouterr().out


def test_every_pattern_works_on_a_suite_of_any_names_with_a_text_answer(tmp_path):
    docs = tmp_path / "suite" / "docs"
    (docs / "Opening {Hours}").mkdir(parents=True)
    (docs / "Opening {Hours}" / "week.txt").write_text("We close on {Mondays}.", "utf-8")
    (docs / "Tarifs été.md").write_text("# Prices\nA swim is 4 euros.", "utf-8")
    (docs.parent / "suite.yaml").write_text("business: a {lido}", "utf-8")
    (docs.parent / "questions.csv").write_text("Question;Answer\nClosed when?;Monday\n", "utf-8")

    def respond(body):
        view = View(body)
        if view.role == "router":
            return view.say("ROUTE: opening_hours")
        if "{Mondays}" in view.everything or "monday." in view.everything:
            return view.say("ANSWER: monday.")
        name = next(tool for tool in view.tools if "tarifs" not in tool)
        return view.say(
            calls=[(name, dict.fromkeys(("name", "agent", "request"), "opening_hours"))]
        )

    outcome = play(tmp_path / "results", "--suite", docs.parent, respond=respond)
    assert [record.score for record in outcome.records] == [1] * 5
    assert all("a {lido}" in View(body).system for body in outcome.requests)
    assert "ANSWER: <short answer>" in View(outcome.requests[0]).words


def test_the_manuals_own_pattern_gets_resume_diagnosis_and_reports(tmp_path):
    script = ROOT / "examples" / "second_look.py"
    assert "kestrel-bench examples/second_look.py" in (ROOT / "docs" / "patterns.md").read_text(
        "utf-8"
    )
    experiment = runpy.run_path(str(script))["EXPERIMENT"]
    flags = ("--pattern", "second_look", "--only", "q05")
    wrong = in_order({"content": "ANSWER: 32"})
    outcome = play(tmp_path, *flags, respond=wrong, experiment=experiment)
    assert [call["agent"] for call in outcome.record.line["calls"]] == ["drafter", "checker"]
    assert "Silver discount" in (outcome.folder / "second_look.md").read_text("utf-8")
    assert play(tmp_path, *flags, experiment=experiment).requests == []


@pytest.mark.parametrize(
    "engine", [pytest.param("embedded", marks=pytest.mark.more), "llama-server"]
)
def test_each_engine_runs_a_real_model_from_the_command_line(tmp_path, tiny_model, engine):
    flags = ["--model", tiny_model, "--engine", engine, "--results", tmp_path, "--no-preflight"]
    flags += ["--pattern", "skills", "--only", "q01", "--max-tokens", 8, "--ctx", 1024]
    assert command(*flags) == 0
    (folder,) = runs_in(tmp_path)
    (record,) = Log(folder)
    assert record.prompt_tokens > 200 and record.completion_tokens > 0
    run = (folder / "run.json").read_text("utf-8")
    assert json.loads(run)["model"]["server"] == engine and str(tiny_model.parent) not in run
    log = (folder / "episodes.jsonl").read_bytes()
    assert command(*flags) == 0 and (folder / "episodes.jsonl").read_bytes() == log
