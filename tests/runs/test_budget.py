from collections import Counter
from types import SimpleNamespace

import pytest
from fake_server import completion
from scripted import play

from kestrel_bench import Experiment, Grade, Task
from kestrel_bench.runs import budget


def calling(times):
    def pattern(episode):
        for number in range(times):
            text = f"{episode.task.id} {number} of {times}"
            episode.client.create(messages=[{"role": "user", "content": text}], **episode.sampling)

    return pattern


# Each task costs 400 tokens, for both patterns together.
EXPERIMENT = Experiment(
    name="spend",
    description="Spends.",
    patterns={"cheap": calling(1), "dear": calling(3)},
    tasks=lambda _: [Task(id=f"t{n}", round="r", kind="ab"[n // 6]) for n in range(12)],
    grade=lambda episode, outcome: Grade(ending="answered", score=1),
)


def hundred_tokens(body):
    return completion(body, "Done.") | {"usage": {"prompt_tokens": 90, "completion_tokens": 10}}


def spend(results, *flags, respond=hundred_tokens):
    return play(results, *flags, experiment=EXPERIMENT, respond=respond)


def tasks(run):
    """Those that were played, which must be the same for both patterns."""
    patterns = Counter(record.task for record in run.records)
    assert set(patterns.values()) == {2}
    return sorted(patterns)


@pytest.mark.parametrize("jobs", [1, 16])
def test_a_budget_stops_on_whole_tasks_of_every_kind_and_resumes(tmp_path, capsys, jobs):
    flags = ("--budget", "1.9k", "--jobs", jobs)
    run = spend(tmp_path, *flags)
    assert (run.code, tasks(run)) == (0, ["t0", "t1", "t6", "t7"])
    assert "this command spent 1,600 tokens of 1,900 tokens" in capsys.readouterr().err
    assert (run.folder / "report.html").exists()
    assert len(tasks(spend(tmp_path, *flags))) == 8
    rest = spend(tmp_path, *flags)
    assert (len(tasks(rest)), len(rest.requests)) == (12, 16)
    assert capsys.readouterr().err.count("Stopped at the budget") == 1


def test_a_budget_in_money_needs_prices_which_the_run_then_keeps(tmp_path, capsys):
    refused = spend(tmp_path, "--budget", "$1")
    assert (refused.code, refused.folders, refused.requests) == (2, [], [])
    assert "needs --price" in capsys.readouterr().err
    assert len(tasks(spend(tmp_path, "--budget", "$1.30", "--price", 1000, 1000))) == 3
    assert len(tasks(spend(tmp_path, "--budget", "$0.01"))) == 4


def test_a_budget_in_time_goes_by_the_clock(tmp_path, monkeypatch):
    calls = []
    monkeypatch.setattr(budget, "time", SimpleNamespace(monotonic=lambda: 60 * len(calls)))
    run = spend(tmp_path, "--budget", "30m", respond=lambda b: calls.append(b) or hundred_tokens(b))
    assert len(tasks(run)) == 7


def test_patterns_that_are_behind_catch_up_first(tmp_path, capsys):
    spend(tmp_path, "--pattern", "cheap", "--only", "t4,t5")
    spend(tmp_path, "--budget", "1 token")
    assert "left 1 task that some patterns lack" in capsys.readouterr().err
    assert tasks(spend(tmp_path, "--budget", "1 token")) == ["t4", "t5"]


def test_a_server_that_counts_nothing_is_not_taken_to_be_free(tmp_path, capsys):
    run = spend(tmp_path, "--budget", "9k", respond=lambda b: hundred_tokens(b) | {"usage": None})
    assert (run.code, tasks(run)) == (1, ["t0"])
    assert "only a budget in time" in capsys.readouterr().err
