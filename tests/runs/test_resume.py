"""The log: resume is replay, and no accident loses a finished episode."""

import errno
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
from dataclasses import replace

import pytest
from builtin_suite import ROOT
from conftest import SANDBOXED
from fake_server import serve
from scripted import View, faithful, play

import bench
from kestrel_bench import Task
from kestrel_bench import sandbox as _sandbox
from kestrel_bench.core import log as _log
from kestrel_bench.core.log import Log, writing

FEW = ("--only", "q01,q05")


def log_of(outcome):
    return outcome.folder / "episodes.jsonl"


def rows(outcome):
    summary = json.loads((outcome.folder / "summary.json").read_text("utf-8"))
    return {row["pattern"]: row["scored"] for row in summary["rows"] if row["scored"]}


@pytest.fixture
def suite(tmp_path):
    shutil.copytree(ROOT / "docs" / "policies", tmp_path / "suite" / "docs")
    shutil.copy(ROOT / "questions.jsonl", tmp_path / "suite")
    return tmp_path / "suite"


def edit(path, old, new):
    assert old in path.read_text("utf-8")
    path.write_text(path.read_text("utf-8").replace(old, new), "utf-8")


def test_a_second_run_calls_nothing_and_adds_nothing(tmp_path):
    first = play(tmp_path, "--only", "q09,q16,kestrel", slots=4)
    before = log_of(first).read_bytes()
    SANDBOXED.clear()  # replay must get the same results from a new sandbox
    second = play(tmp_path, "--only", "q09,q16,kestrel", "--jobs", 2)
    assert (second.code, second.requests, log_of(second).read_bytes()) == (0, [], before)


def test_patterns_and_seeds_accumulate_in_one_folder(tmp_path):
    play(tmp_path, *FEW, "--pattern", "single")
    outcome = play(tmp_path, *FEW, "--pattern", "skills", "--seed", 42, 43)
    assert rows(outcome) == {"single": 2, "skills": 4}


@pytest.mark.parametrize(
    "flags",
    [("--name", "x"), ("--exact",), ("--temperature", 1), ("--max-tokens", 99), ("--thinking",)],
)
def test_what_can_change_a_reply_starts_another_folder(tmp_path, flags):
    play(tmp_path, "--quick", "--pattern", "single")
    assert len(play(tmp_path, "--quick", "--pattern", "single", *flags).folders) == 2


def test_another_context_or_document_starts_another_folder(tmp_path, suite):
    flags = ("--quick", "--pattern", "single", "--suite", suite)
    play(tmp_path, *flags)
    assert len(play(tmp_path, *flags, context=8192).folders) == 2
    edit(suite / "docs" / "shipping.md", "$4.00", "$4.10")
    assert len(play(tmp_path, *flags).folders) == 3


def test_a_corrected_answer_is_graded_again_without_a_call(tmp_path, suite):
    flags = ("--only", "q05", "--pattern", "single", "--suite", suite)
    play(tmp_path, *flags)
    edit(suite / "questions.jsonl", '"answer": 28.4', '"answer": 30')
    outcome = play(tmp_path, *flags)
    assert (outcome.requests, outcome.record.score, outcome.record.expected) == ([], 0, 30)


def test_editing_a_prompt_reruns_exactly_the_calls_that_it_touches(tmp_path, monkeypatch):
    play(tmp_path, *FEW)
    monkeypatch.setattr(bench, "COMBINER", bench.COMBINER + " Be brief.")
    outcome = play(tmp_path, *FEW)
    assert len(outcome.requests) == 2
    assert all("Be brief." in request["messages"][0]["content"] for request in outcome.requests)
    assert not any(record.stale for record in outcome.records)


def test_an_outdated_episode_is_left_out_though_not_asked_for_and_returns_when_undone(
    tmp_path, monkeypatch
):
    play(tmp_path, *FEW, "--pattern", "single,skills")
    with monkeypatch.context() as patch:
        patch.setattr(bench, "SKILLS", "Load them. {menu}")
        outcome = play(tmp_path, "--quick", "--pattern", "single")
        assert rows(outcome) == {"single": 3}
        assert "stale" in (outcome.folder / "README.md").read_text("utf-8").lower()
        play(tmp_path, "--only", "q01", "--pattern", "skills")
    outcome = play(tmp_path, *FEW, "--pattern", "skills")
    assert (outcome.requests, rows(outcome)) == ([], {"single": 3, "skills": 2})


def test_an_episode_with_a_call_left_over_is_played_again(tmp_path):
    def repeated(episode):
        return [bench.single(episode) for _ in range(times)][-1]

    mine = replace(bench.EXPERIMENT, patterns={"mine": repeated})
    for times in (2, 1):
        assert len(play(tmp_path, "--only", "q01", experiment=mine).record.calls) == times


def test_a_bug_in_a_pattern_is_an_error_and_costs_no_logged_reply(tmp_path):
    flags = ("--only", "q01", "--pattern", "single")
    working = replace(bench.EXPERIMENT, patterns={"single": lambda episode: bench.single(episode)})
    play(tmp_path, *flags, experiment=working)
    broken = replace(bench.EXPERIMENT, patterns={"single": lambda episode: 1 / 0})
    outcome = play(tmp_path, *flags, experiment=broken)
    assert (outcome.code, outcome.record.score) == (1, None)
    assert "ZeroDivisionError" in outcome.record.explanation
    mended = play(tmp_path, *flags, experiment=working)
    assert (mended.requests, mended.record.score) == ([], 1)


def test_tasks_made_by_other_flags_are_replayed_with_those_flags(tmp_path):
    def tasks(options):
        question = options.suite.questions[options.index]
        made = {"turns": question.turns, "data": question, "suite": options.suite}
        return [Task(id="t", round="questions", condition=f"index={options.index}", **made)]

    study = replace(
        bench.EXPERIMENT,
        tasks=tasks,
        flags=lambda p: p.add_argument("--index", type=int, default=0),
    )
    play(tmp_path, "--pattern", "single", "--index", 3, experiment=study)
    outcome = play(tmp_path, "--pattern", "single", experiment=study)
    assert [(record.stale, record.score) for record in outcome.records] == [(False, 1)] * 2


def test_the_log_gives_back_every_request_and_holds_a_document_once(tmp_path):
    outcome = play(tmp_path, "--pattern", "skills", "--only", "q14")
    logged = [call.request for call in outcome.record.calls]
    for ours, sent in zip(logged, outcome.requests, strict=True):
        assert (ours["messages"], ours["tools"]) == (sent["messages"], sent["tools"])
    assert log_of(outcome).read_text("utf-8").count("Kestrel Supply Shipping Policy") == 1


def test_run_json_holds_no_key_host_or_home(tmp_path, monkeypatch):
    monkeypatch.setenv("KESTREL_API_KEY", "sk-secret")
    outcome = play(tmp_path, "--quick", "--pattern", "single")
    text = "".join(path.read_text("utf-8") for path in outcome.folder.glob("*.json*"))
    assert json.loads((outcome.folder / "run.json").read_text("utf-8"))["format"] == 1
    assert not any(private in text for private in ("sk-secret", "127.0.0.1", str(ROOT)))


@pytest.mark.parametrize("cut", [1, 40, 5000])
def test_a_half_written_last_line_is_written_again_with_no_call(tmp_path, cut):
    path = log_of(play(tmp_path, *FEW, "--pattern", "single"))
    path.write_bytes(path.read_bytes()[:-cut])
    assert play(tmp_path, *FEW, "--pattern", "single").requests == []
    assert [json.loads(line)["score"] for line in path.read_bytes().splitlines()] == [1, 1]


def test_a_damaged_line_is_kept_skipped_and_run_again(tmp_path):
    path = log_of(play(tmp_path, *FEW, "--pattern", "single"))
    path.write_bytes(b"\xff" + path.read_bytes())
    outcome = play(tmp_path, *FEW, "--pattern", "single")
    log = Log(outcome.folder)
    assert (len(list(log)), log.damaged) == (2, [1])


def edit_log(outcome, edit):
    lines = [json.loads(line) for line in log_of(outcome).read_bytes().splitlines()]
    edit(lines[0])
    log_of(outcome).write_text("".join(json.dumps(line) + "\n" for line in lines), "utf-8")


def test_fields_of_a_later_release_survive_a_regrading(tmp_path):
    def later(line):
        line.update(mood="calm", explanation="outdated")
        line["calls"][0]["price"] = line["calls"][0]["usage"]["audio_tokens"] = 3

    edit_log(play(tmp_path, "--only", "q01", "--pattern", "single"), later)
    outcome = play(tmp_path, "--only", "q01", "--pattern", "single")
    record = outcome.record
    assert (outcome.requests, record.score, record.explanation) == ([], 1, None)
    assert (record.line["mood"], record.line["calls"][0]["price"]) == ("calm", 3)


def test_a_missing_field_gets_its_default(tmp_path):
    defaults = {"stale": False, "cluster": "q01", "measures": {}, "cached_tokens": None}
    outcome = play(tmp_path, "--only", "q01", "--pattern", "single")
    edit_log(outcome, lambda line: [line.pop(name) for name in defaults])
    assert {name: getattr(outcome.record, name) for name in defaults} == defaults


@pytest.mark.parametrize("fault", [{"score": "1"}, {"pool": []}, {"calls": [7]}])
def test_a_line_with_a_field_of_the_wrong_type_is_run_again(tmp_path, fault):
    edit_log(play(tmp_path, *FEW, "--pattern", "single"), lambda line: line.update(fault))
    outcome = play(tmp_path, *FEW, "--pattern", "single")
    assert (len(outcome.requests), [record.score for record in outcome.records]) == (0, [1, 1])


def test_a_full_disk_stops_the_run_with_whole_lines(tmp_path, monkeypatch, capsys):
    write, room = os.write, 20_000

    def write_until_full(descriptor, data):
        nonlocal room
        if not room:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        written = write(descriptor, data[:room])
        room -= written
        return written

    with monkeypatch.context() as patch:
        patch.setattr(_log.os, "write", write_until_full)
        outcome = play(tmp_path, *FEW, "--pattern", "single")
    assert outcome.code == 1 and "No space left" in capsys.readouterr().err
    assert len([json.loads(line) for line in log_of(outcome).read_bytes().splitlines()]) == 1
    mended = play(tmp_path, *FEW, "--pattern", "single")
    assert (mended.requests, len(mended.records)) == ([], 2)


def test_a_second_run_on_one_folder_is_refused(tmp_path, capsys):
    with writing(play(tmp_path, "--quick", "--pattern", "single").folder):
        outcome = play(tmp_path, "--pattern", "skills")
    assert (outcome.code, outcome.requests) == (2, [])
    assert "another run" in capsys.readouterr().err


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_ctrl_c_or_a_kill_loses_only_the_episode_in_flight(tmp_path, ending):
    stuck, released = threading.Event(), threading.Event()

    def respond(body):
        if "87340" in View(body).words:
            stuck.set()
            released.wait(120)
        return faithful(body)

    flags = ["--pattern", "single", "--only", "q01,q02,q03"]
    with serve(respond) as server:
        where = ["--base-url", server.url, "--results", tmp_path, "--no-preflight"]
        with subprocess.Popen(
            [sys.executable, ROOT / "bench.py", *flags, *where],
            stderr=subprocess.PIPE,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        ) as process:
            assert stuck.wait(100)
            process.send_signal(ending)
            errors = process.communicate(timeout=100)[1]
        released.set()
    assert process.returncode == (1 if ending == signal.SIGINT else -ending)
    assert b"Traceback" not in errors
    assert len(play(tmp_path, *flags).requests) == 1


def test_without_a_sandbox_coding_is_skipped_and_the_flag_named(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(_sandbox, "mechanism", lambda: None)
    outcome = play(tmp_path, "--pattern", "single", "--only", "q01,kestrel")
    assert (outcome.code, outcome.record.task) == (0, "q01")
    assert "--unsafe-no-sandbox" in capsys.readouterr().err
    outcome = play(tmp_path, "--pattern", "single", "--round", "coding", "--unsafe-no-sandbox")
    assert outcome.records[-1].passed == 60
    assert "--unsafe-no-sandbox" not in (outcome.folder / "README.md").read_text("utf-8")
