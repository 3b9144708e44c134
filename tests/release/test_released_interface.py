"""A program that follows a release's manual keeps working."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import pytest
from fake_server import completion, serve
from scripted import faithful

import bench
from kestrel_bench import Document, Episode, Experiment, Grade, Record, Reply, Task, ToolCall, main

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
STUDIES = ("chain", "contract", "decide", "doc_size", "ledger", "remedies", "telephone")


def python(*argv, cwd=ROOT):
    env = {**os.environ, "PYTHONPATH": str(ROOT)}
    done = subprocess.run([sys.executable, *argv], cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def launch(*argv, cwd):
    """`kestrel-bench`, by the entry point that an install would make of this checkout."""
    lines = (ROOT / "pyproject.toml").read_text("utf-8").splitlines()
    entry = next(line for line in lines if line.startswith("kestrel-bench = ")).split('"')[1]
    return python("-c", f"import pkgutil; pkgutil.resolve_name({entry!r})()", *argv, cwd=cwd)


@pytest.mark.parametrize("name", ["bench", *STUDIES])
def test_each_experiment_starts_from_python_and_from_the_command(name, tmp_path):
    direct, launched = (
        (["bench.py"], []) if name == "bench" else (["-m", f"studies.{name}"], [name])
    )
    description = import_module(direct[-1].removesuffix(".py")).EXPERIMENT.description
    for shown in (python(*direct, "--help"), launch(*launched, "--help", cwd=tmp_path)):
        assert "".join(description.split()) in "".join(shown.split())


def test_the_released_example_script_runs(tmp_path):
    """second_look.py beside this file is a frozen copy."""
    with serve(lambda body: completion(body, "ANSWER: 1")) as server:
        flags = ["--pattern", "second_look", "--quick", "--no-preflight", "--base-url", server.url]
        launch(str(HERE / "second_look.py"), *flags, cwd=tmp_path)
    (summary,) = tmp_path.glob("results/*/summary.json")
    (row,) = json.loads(summary.read_text("utf-8"))["rows"]
    assert (row["pattern"], row["scored"], row["avg_calls"]) == ("second_look", 2, 2)


def test_the_bench_py_of_4c23b5f_runs_and_sends_what_todays_sends(tmp_path):
    shutil.copy(HERE / "bench_4c23b5f.py.txt", tmp_path / "bench.py")
    sent = []
    for number, script in enumerate([tmp_path / "bench.py", ROOT / "bench.py"]):
        with serve(faithful) as server:
            flags = ["--pattern", "single,skills,subagents,handoffs,router", "--no-preflight"]
            flags += ["--only", "q01,q09,q16,kestrel", "--results", f"results{number}"]
            python(str(script), *flags, "--base-url", server.url, cwd=tmp_path)
        (summary,) = tmp_path.glob(f"results{number}/*/summary.json")
        rows = json.loads(summary.read_text("utf-8"))["rows"]
        assert [row["correct"] for row in rows] == [3] * 5 + [1] * 5
        sent.append(sorted(map(json.dumps, server.requests)))
    assert sent[0] == sent[1]


def play(what, results, respond, *flags):
    with serve(respond) as server:
        where = ["--base-url", server.url, "--results", str(results), "--no-preflight"]
        assert main(what, [*where, *flags]) == 0
    (header,) = results.glob("*/run.json")
    return header.parent, server.requests


def test_a_pattern_reaches_all_that_the_manual_promised(tmp_path):
    seen = {}

    def respond(body):
        said = body["messages"][-1]["content"]
        calls = {"look": [("look", {"word": "x"})], "found x": [("over", {})]}
        return completion(body, said, calls.get(said, ()))

    def mine(episode):
        second = bench.Agent("second", "Finish.")
        look = bench.Tool("look", "Look up.", lambda word: f"found {word}", {"word": "a word"})
        first = bench.Agent("first", "Start.", (look, bench.Tool("over", "Pass.", lambda: second)))
        history = [{"role": "user", "content": "look"}]
        last, reply = bench.run(episode, first, history)
        call = episode.calls[0]
        (used,) = call.reply.tool_calls
        seen[episode.task.round] = {
            "types": [type(each) for each in (episode, episode.task, reply, used)],
            "run": (last.name, reply.ending, reply.as_message()["role"], history[2]["content"]),
            "call": (call.agent, used.function.name, used.arguments),
            "budget": episode.task.max_calls - episode.calls_left,
            "parallel": episode.in_parallel(lambda b, x: bench.ask(b, second, x), ["a", "b"]),
            "turns": tuple(episode.turns()) == episode.task.turns,
            "documents": [d.name for d in episode.suite.documents if d.description and d.text],
            "document": type(episode.suite.documents[0]),
            "sampling": [episode.sampling[key] for key in ("temperature", "seed")],
            "second": episode.has_second_model,
            "files": (episode.workspace is not None, [t.name for t in bench.file_tools(episode)]),
        }
        return bench.converse(episode, second)

    what = replace(bench.EXPERIMENT, patterns={"mine": mine})
    play(what, tmp_path, respond, "--only", "q01,kestrel")
    assert seen["questions"] == {
        "types": [Episode, Task, Reply, ToolCall],
        "run": ("second", "answered", "assistant", "found x"),
        "call": ("first", "look", {"word": "x"}),
        "budget": 3,
        "parallel": ["a", "b"],
        "turns": True,
        "documents": ["membership", "returns", "shipping"],
        "document": Document,
        "sampling": [0, 42],
        "second": False,
        "files": (False, []),
    }
    assert seen["coding"]["files"] == (True, ["read_file", "write_file", "run_tests"])


def test_an_experiment_of_ones_own_gets_its_flags_and_its_own_report(tmp_path):
    reported = []

    def tasks(options):
        assert (options.quick, options.suite) == (False, None)
        for n in range(options.sums):
            yield Task(id=f"t{n}", round="sums", turns=(f"{n}+{n}",), data=2 * n)

    def direct(episode):
        messages = [{"role": "user", "content": episode.task.turns[0]}]
        response = episode.client.chat.completions.create(messages=messages, **episode.sampling)
        return int(response.choices[0].message.content), response.usage.completion_tokens

    def grade(episode, result):
        right = float(result[0] == episode.task.data)
        return Grade(ending="answered", score=right, answer=result[0], measures={"n": result[1]})

    def report(folder, records):
        reported[:] = records
        (folder / "mine.txt").write_text("kept")
        return f"## Mine\n\n{sum(record.score for record in reported):.0f} right"

    what = Experiment(
        name="sums",
        description="Sums.",
        patterns={"direct": direct},
        tasks=tasks,
        grade=grade,
        flags=lambda parser: parser.add_argument("--sums", type=int, default=1),
        report=report,
        commands={"count": len},
    )
    folder, requests = play(what, tmp_path, lambda body: completion(body, "2"), "--sums", "2")
    assert len(requests) == 2
    assert [(r.task, r.score, r.answer, r.measures) for r in reported] == [
        ("t0", 0, 2, {"n": 1}),
        ("t1", 1, 2, {"n": 1}),
    ]
    lines = (folder / "episodes.jsonl").read_text("utf-8").splitlines()
    assert [Record(json.loads(line)).score for line in lines] == [0, 1]
    assert "## Mine\n\n1 right" in (folder / "README.md").read_text("utf-8")
    assert (folder / "mine.txt").exists()
    assert main(what, ["count", "a", "b", "c"]) == 3
    assert main(what, ["--no-such-flag"]) == 2
