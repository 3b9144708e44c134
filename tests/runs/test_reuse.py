"""Paid work is never thrown away, never counted twice, and never changed by someone else."""

import json
import shutil
from dataclasses import replace
from functools import partial, wraps
from itertools import count

import pytest
from builtin_suite import ROOT
from fake_server import Raw, completion
from scripted import faithful, play

import bench
from kestrel_bench import Grade
from kestrel_bench.core.log import Log
from kestrel_bench.models import hardware
from kestrel_bench.runs.folders import run_folder
from kestrel_bench.runs.play import Stage

SINGLE = ("--pattern", "single")
ONE = (*SINGLE, "--only", "q01")
QUESTIONS = [json.loads(line) for line in (ROOT / "questions.jsonl").read_bytes().splitlines()]
FOUR = QUESTIONS[:4]


@pytest.fixture
def run(tmp_path):
    """Plays a suite of these questions."""
    suite = tmp_path / "suite"
    shutil.copytree(ROOT / "docs" / "policies", suite / "docs")

    def run(questions, *flags, **options):
        (suite / "questions.jsonl").write_text("".join(json.dumps(q) + "\n" for q in questions))
        return play(tmp_path / "results", "--suite", suite, *flags, **options)

    return run


def files(folder):
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.iterdir()}


def added(outcome, before):
    (folder,) = set(outcome.folders) - set(before.folders)
    return folder


def scores(folder):
    return {(r.pattern, r.task): "stale" if r.stale else r.score for r in Log(folder)}


def as_released(folder):
    run = json.loads((folder / "run.json").read_bytes())
    del run["hosts"], run["authors"], run["machines"]
    (folder / "run.json").write_text(json.dumps(run))


def counting():
    numbers = count(1)
    return lambda body: completion(body, f"ANSWER: {next(numbers)}")


def harsh(episode, reply):
    return Grade(ending=reply.ending, score=0)


@pytest.mark.parametrize("released", [False, True])
def test_an_added_question_is_all_that_is_paid_for_and_the_old_folder_is_untouched(run, released):
    first = run(FOUR[:3], *SINGLE)
    if released:
        as_released(first.folder)
    before = files(first.folder)
    second = run(FOUR, *SINGLE)
    assert (len(second.requests), files(first.folder)) == (1, before)
    assert list(scores(added(second, first)).values()) == [1] * 4
    assert run(FOUR[1:], *SINGLE).requests == []


def test_a_line_added_to_a_document_reruns_only_the_episodes_that_saw_it(run, tmp_path):
    first = run(FOUR, "--pattern", "skills")
    saw = [r for r in first.records if any("returns" in call.docs for call in r.calls)]
    with (tmp_path / "suite" / "docs" / "returns.md").open("a") as document:
        document.write("\nKeep the receipt.\n")
    assert 0 < len(saw) < 4
    assert len(run(FOUR, "--pattern", "skills").requests) == sum(len(r.calls) for r in saw)


def test_renamed_ids_move_every_episode_whether_asked_for_or_not_and_move_back(run):
    first = scores(run(FOUR, "--pattern", "single,skills").folder)
    renamed = run([{**q, "id": f"new-{q['id']}"} for q in FOUR], *SINGLE, "--quick")
    assert renamed.requests == []
    assert scores(renamed.folder) == {(p, f"new-{task}"): 1 for p, task in first}
    assert "stale" not in (renamed.folder / "README.md").read_text("utf-8")
    back = run(FOUR, *SINGLE)
    assert (back.requests, scores(back.folder)) == ([], first)


@pytest.mark.parametrize("ids", [True, False])
def test_reordering_between_quick_runs_outdates_nothing(run, ids):
    questions = [{k: v for k, v in q.items() if ids or k != "id"} for q in FOUR]
    run(questions, *SINGLE, "--quick")
    run(questions, *SINGLE)
    outcome = run(questions[::-1], *SINGLE, "--quick")
    assert (outcome.requests, list(scores(outcome.folder).values())) == ([], [1] * 4)


def test_a_quick_task_never_displaces_the_full_one_of_its_name(tmp_path):
    def tasks(options):
        return [replace(t, max_tokens=99 if options.quick else 999) for t in bench.tasks(options)]

    mine = replace(bench.EXPERIMENT, tasks=tasks)
    full = play(tmp_path, *ONE, experiment=mine).record
    assert play(tmp_path, *ONE, "--quick", experiment=mine).record == full


def test_each_sample_stays_with_its_task_and_seed_and_counts_once(run):
    def unseeded(episode):
        messages = [{"role": "user", "content": episode.task.turns[0]}]
        return episode.client.create(messages=messages, temperature=1).choices[0].message

    def answers(folder):
        return {(record.task, record.seed): record.answer for record in Log(folder)}

    mine = replace(bench.EXPERIMENT, patterns={"mine": unseeded})
    sample = partial(run, experiment=mine, respond=counting())
    a, b, c, d = ({**FOUR[0], "id": name} for name in "abcd")
    first = sample([a, b], "--temperature", 1, "--seed", 1, 2)
    second = sample([c, b, a], "--temperature", 1, "--seed", 3, 2, 1)
    folder = added(second, first)
    before = answers(folder)
    assert answers(first.folder).items() <= before.items() and len(set(before.values())) == 9
    assert sample([c, b, d], "--temperature", 1, "--seed", 1, 2, 3).requests == []
    assert answers(folder) == {(t.replace("a", "d"), s): n for (t, s), n in before.items()}


@pytest.mark.parametrize(
    ("flags", "server"),
    [
        (("--name", "x"), {}),
        (("--exact",), {}),
        (("--seed", 7), {}),
        ((), {"root": "/there/v1"}),
        ((), {"kind": "ollama"}),
    ],
)
def test_nothing_is_reused_from_another_name_setting_seed_host_or_model(run, flags, server):
    run(FOUR[:1], *SINGLE, kind="unknown")
    assert len(run(FOUR[:2], *SINGLE, *flags, **{"kind": "unknown", **server}).requests) == 2


def test_a_run_stored_without_its_host_lends_to_one_host_only(run):
    as_released(run(FOUR[:1], *SINGLE, kind="unknown").folder)
    assert len(run(FOUR[:2], *SINGLE, kind="unknown").requests) == 1
    assert len(run(FOUR[:1], *SINGLE, kind="unknown", root="/there/v1").requests) == 1


@pytest.mark.parametrize("released", [False, True])
@pytest.mark.parametrize("grown", [False, True])
@pytest.mark.parametrize("change", [{"cpu": "new"}, {"cores": 64}, {"gpus": [{"name": "new"}]}])
def test_seconds_from_two_machines_are_noted(run, monkeypatch, change, grown, released):
    def note(machine, questions, patterns):
        monkeypatch.setattr(hardware, "describe", lambda: machine)
        folders = run(questions, "--pattern", patterns).folders
        return any("2 machines (old, 2 cores; " in (f / "README.md").read_text() for f in folders)

    old = {"cpu": "old", "cores": 2, "python": "3.10"}
    assert not note(old, FOUR[:1], "single")
    assert not note({**old, "python": "3.13"}, FOUR[:1], "skills")
    if released:
        as_released(run(FOUR[:1], *SINGLE).folder)
    assert not note(old | change, FOUR[:1], "single")  # replay times nothing
    assert note(old | change, FOUR[: 1 + grown], "single,router")


def test_a_damaged_neighbour_stops_nothing(run):
    (run(FOUR[:1], *SINGLE).folder / "run.json").write_text('{"format": 1, "model": 3}')
    assert run(FOUR[:2], *SINGLE).code == 0


def test_each_reused_episode_is_replayed_once(run, monkeypatch):
    questions = [{"id": f"a{n}", "question": f"{n}?", "answer": n} for n in range(30)]
    run(questions, *SINGLE, respond=counting())
    replays, replay = [], Stage.replay
    monkeypatch.setattr(Stage, "replay", lambda *given: replays.append(1) or replay(*given))
    outcome = run([{**q, "id": f"b{q['id']}"} for q in questions[:0:-1]], *SINGLE)
    assert (outcome.requests, len(replays)) == ([], 29)


@pytest.mark.parametrize("released", [False, True])
@pytest.mark.parametrize("grade", [harsh, partial(harsh), wraps(bench.grade)(lambda *a: harsh(*a))])
def test_another_grader_marks_copies_in_a_folder_of_its_own(tmp_path, grade, released, capsys):
    first = play(tmp_path, "--only", "q01", "--pattern", "single,skills")
    if released:
        as_released(first.folder)
    before, mine = files(first.folder), replace(bench.EXPERIMENT, grade=grade)
    second = play(tmp_path, *ONE, experiment=mine)
    assert (second.requests, files(first.folder)) == ([], before)
    assert f"{first.folder} has another script's grader" in capsys.readouterr().err
    assert play(tmp_path, *ONE).folders == second.folders
    assert scores(added(second, first)) == {("single", "q01"): 0, ("skills", "q01"): 0}


@pytest.mark.parametrize(
    "change",
    [
        {"patterns": {"single": lambda episode: bench.skills(episode)}},
        {"tasks": lambda options: [replace(t, max_tokens=99) for t in bench.tasks(options)]},
    ],
)
def test_another_scripts_pattern_or_tasks_of_the_same_name_outdate_nothing(tmp_path, change):
    first = play(tmp_path, *ONE)
    before = files(first.folder)
    second = play(tmp_path, *ONE, experiment=replace(bench.EXPERIMENT, **change))
    assert second.requests and files(first.folder) == before


def test_a_pattern_that_the_script_lacks_stays_as_logged(tmp_path):
    mine = replace(bench.EXPERIMENT, patterns={"mine": lambda episode: bench.skills(episode)})
    play(tmp_path, "--only", "q01", experiment=mine)
    play(tmp_path, *ONE)
    outcome = play(tmp_path, "--only", "q01", experiment=mine)
    assert scores(outcome.folder) == {("mine", "q01"): 1, ("single", "q01"): 1}


def test_a_grader_that_raises_and_is_fixed_costs_no_call(tmp_path):
    def grade(episode, reply):
        return Grade(ending=reply.ending, score=1 / divisor)

    mine, seen = replace(bench.EXPERIMENT, grade=grade), []
    for divisor in (0, 0, 1, 0, 2):  # noqa: B007
        outcome = play(tmp_path, *ONE, experiment=mine)
        seen.append((len(outcome.requests), outcome.code, outcome.record.score))
    assert seen == [(1, 1, None), (0, 1, None), (0, 0, 1), (0, 1, None), (0, 0, 0.5)]


def test_a_servers_error_is_never_reused(run):
    run(FOUR[:1], *SINGLE, respond=lambda body: Raw(401, "no (a.py, line 3)"))
    assert len(run(FOUR[:2], *SINGLE, respond=faithful).requests) == 2


@pytest.mark.parametrize(
    ("change", "advice"),
    [
        ({"engine": "embedded", "build": "0.3"}, "with --engine embedded."),
        ({"engine": "embedded", "context": 8}, "with --engine embedded --ctx 8."),
        ({"build": "b1"}, "build b1, not b2"),
        ({"template": "old"}, "another chat template"),
        ({"engine": "embedded", "sha256": "other"}, None),
        ({"context": 8}, None),
    ],
)
def test_a_new_folder_for_another_engine_names_the_old_one(tmp_path, capsys, change, advice):
    def header(**change):
        identity = {"sha256": "1", "engine": "llama-server", "build": "b2", **change}
        same = dict.fromkeys(("name", "suite", "second_model", "settings"), "")
        model = {"name": "m", "identity": identity}
        return {**same, "experiment": "bench", "hosts": [""], "authors": {}, "model": model}

    old = run_folder(tmp_path, header(**change), {})
    assert run_folder(tmp_path, header(), {old: header(**change)}) != old
    said = capsys.readouterr().err
    assert (str(old) in said and advice in said) if advice else not said


def test_a_repeated_command_on_an_updated_server_says_why_it_starts_again(tmp_path, capsys):
    folder = play(tmp_path, *ONE).folder
    run = json.loads((folder / "run.json").read_bytes())
    run["model"]["identity"]["build"] = "b1"
    (folder / "run.json").write_text(json.dumps(run))
    old = folder.rename(tmp_path / "old")
    assert len(play(tmp_path, *ONE).requests) == 1
    assert f"{old} holds the same run, made with llama-server build b1" in capsys.readouterr().err
