"""Paid work is never thrown away, never counted twice, and never changed by someone else."""

import json
import shutil
from dataclasses import replace
from functools import partial, wraps
from itertools import count
from pathlib import Path

import pytest
from builtin_suite import ROOT
from fake_server import Raw, completion
from scripted import faithful, play

import bench
from kestrel_bench import Grade
from kestrel_bench.core.log import Log
from kestrel_bench.models import hardware
from kestrel_bench.runs.folders import run_folder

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


def test_a_line_added_to_a_document_reruns_only_the_calls_that_saw_it(run, tmp_path):
    first = run(FOUR, "--pattern", "skills")
    saw = [call for r in first.records for call in r.calls if "returns" in call.docs]
    with (tmp_path / "suite" / "docs" / "returns.md").open("a") as document:
        document.write("\nKeep the receipt.\n")
    assert 0 < len(saw) < 4
    assert len(run(FOUR, "--pattern", "skills").requests) == len(saw)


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


@pytest.mark.parametrize("jobs", [1, 8])
def test_at_temperature_0_a_repeated_request_is_answered_once_and_counts_each_time(run, jobs):
    outcome = run([{**FOUR[0], "id": name} for name in "abcd"], *SINGLE, "--jobs", jobs)
    costs = {(r.tokens, r.seconds, len(r.calls)) for r in outcome.records}
    assert (len(outcome.requests), len(outcome.records), len(costs)) == (1, 4, 1)


def test_above_temperature_0_each_sample_stays_with_its_episode_and_call(run):
    def twice(episode):
        messages = [{"role": "user", "content": episode.task.turns[0]}]
        episode.client.create(messages=messages, seed=1)
        return episode.client.create(messages=messages, seed=1).choices[0].message

    def answers(folder):
        return {(record.task, record.seed): record.answer for record in Log(folder)}

    mine = replace(bench.EXPERIMENT, patterns={"mine": twice})
    sample = partial(run, experiment=mine, respond=counting())
    a, b, c = ({**FOUR[0], "id": name} for name in "abc")
    first = sample([a, b], "--temperature", 1, "--seed", 1, 2)
    second = sample([c, b, a], "--temperature", 1, "--seed", 3, 2, 1)
    after = answers(added(second, first))
    assert (len(first.requests), len(second.requests)) == (8, 10)
    assert answers(first.folder).items() <= after.items() and len(set(after.values())) == 9


def test_an_episode_that_was_cut_short_loses_none_of_its_calls(run):
    def third_fails(body):
        return faithful(body) if next(numbers) < 3 else Raw(401, "gone")

    numbers, flags = count(1), ("--pattern", "subagents")
    cut = run(FOUR[:1], *flags, respond=third_fails)
    (cut.folder / "episodes.jsonl").write_text("")  # as a kill leaves it
    rest = run(FOUR[:1], *flags)
    assert (len(rest.requests), len(rest.record.calls), rest.record.score) == (1, 3, 1)


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_text("junk" * 999)])
def test_the_logs_feed_a_cache_that_is_missing_or_damaged(run, damage):
    damage(run(FOUR[:3], *SINGLE).folder.with_name("replies.sqlite"))
    assert len(run(FOUR, *SINGLE).requests) == 1


def test_a_deleted_run_takes_its_replies_with_it(run):
    folder = run(FOUR[:2], *SINGLE).folder
    shutil.rmtree(folder)
    assert len(run(FOUR[:2], *SINGLE).requests) == 2


def test_names_share_replies_only_where_the_weights_are_known(run):
    for kind, calls in ("ollama", 0), ("llama-server", 2):
        run(FOUR[:2], *SINGLE, "--name", "before", kind=kind)
        assert len(run(FOUR[:2], *SINGLE, "--name", "after", kind=kind).requests) == calls


def test_fresh_takes_nothing_keeps_the_earlier_run_and_is_the_one_that_goes_on(run):
    first = run(FOUR, *SINGLE)
    before = files(first.folder)
    fresh = run(FOUR, *SINGLE, "--fresh", "--only", "q01")
    rest = run(FOUR, *SINGLE)
    assert (len(fresh.requests), len(rest.requests), files(first.folder)) == (1, 3, before)
    assert len(scores(added(rest, first))) == 4


def answering_as(name):
    return lambda body: faithful(body) | {"model": name}


def test_another_model_under_the_same_id_inherits_nothing(run, capsys):
    on = partial(run, kind="unknown")
    first = on(FOUR[:2], *SINGLE, respond=answering_as("big"))
    same = on(FOUR[:2], *SINGLE, respond=answering_as("big"))
    assert (len(same.requests), same.paid) == (1, [])
    assert "taken on trust" in capsys.readouterr().err
    other = on(FOUR[:2], *SINGLE, respond=answering_as("small"))
    shown = capsys.readouterr()
    assert other.code and "'big' and now as 'small'" in shown.err and "2/2" not in shown.out
    grown = on(FOUR[:3], *SINGLE, respond=answering_as("small"))
    assert len(grown.paid) == len(scores(added(grown, first))) == 3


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
    assert len(run(FOUR[:2], *SINGLE, *flags, **{"kind": "unknown", **server}).paid) == 2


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


@pytest.mark.parametrize("grade", [harsh, partial(harsh), wraps(bench.grade)(lambda *a: harsh(*a))])
def test_another_grader_marks_copies_in_a_folder_of_its_own(tmp_path, grade, capsys):
    first = play(tmp_path, "--only", "q01", "--pattern", "single,skills")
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
        ({"template": "old"}, "other engine settings (template)"),
        ({"stop": ["x"]}, "other engine settings (stop)"),
        ({"engine": "embedded", "sha256": "other"}, None),
        ({"context": 8}, "(context)"),
    ],
)
def test_a_new_folder_for_another_engine_names_the_old_one(tmp_path, capsys, change, advice):
    def header(**change):
        identity = {"sha256": "1", "engine": "llama-server", "build": "b2", **change}
        same = dict.fromkeys(("name", "suite", "second_model", "settings"), "")
        model = {"name": "m", "identity": identity}
        same["fresh"] = False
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
