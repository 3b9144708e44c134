"""A budget is never passed, one long episode holds nothing up, and no finished call is lost."""

import contextlib
import itertools
import json
import random
import threading
from collections import Counter, defaultdict
from dataclasses import replace
from types import SimpleNamespace

import pytest
from fake_server import Raw, completion, serve
from logs import record, scores, summary_of
from scripted import play

from kestrel_bench import Experiment, Grade, Task, main
from kestrel_bench.core import client
from kestrel_bench.core.errors import Paused
from kestrel_bench.core.prices import Price
from kestrel_bench.runs import budget
from kestrel_bench.runs.settings import Budget


@pytest.fixture(autouse=True)
def no_waits(monkeypatch):
    monkeypatch.setattr(client, "_RETRY_WAITS", (0, 0, 0))


def calling(times, **longer):
    def pattern(episode):
        for number in range(longer.get(episode.task.id, times)):
            text = f"{episode.task.id} {number} of {times}"
            episode.client.create(messages=[{"role": "user", "content": text}])

    return pattern


EXPERIMENT = Experiment(
    name="spend",
    description="Spends.",
    patterns={"cheap": calling(1), "dear": calling(3)},
    tasks=lambda _: [
        Task(id=f"t{n}", round="r", kind="ab"[n // 6], max_tokens=100, max_calls=99)
        for n in range(12)
    ],
    grade=lambda episode, outcome: Grade(ending="answered", score=1),
)
LOOPING = replace(EXPERIMENT, patterns={"cheap": calling(1), "dear": calling(3, t6=90)})


def hundred_tokens(body):
    return completion(body, "Done.") | {"usage": {"prompt_tokens": 90, "completion_tokens": 10}}


def spend(results, *flags, respond=hundred_tokens, experiment=EXPERIMENT):
    return play(results, *flags, experiment=experiment, respond=respond)


def unfinished(run):
    assert set(Counter(record.task for record in run.records).values()) == {2}  # the same tasks
    return [(record.pattern, record.task) for record in run.records if record.unfinished]


class Biller:
    """A server that bills everything, failures too, and writes anything up to the limit."""

    def __init__(self, seed):
        self.random, self.lock = random.Random(seed), threading.Lock()
        self.tokens = self.dollars = 0
        self.failed = set()

    def __call__(self, body):
        with self.lock:
            sent = self.random.randint(1, len(json.dumps(body["messages"])))
            written = self.random.choice([1, 20, body["max_tokens"]])
            stored, hidden = self.random.choice([0, sent]), self.random.randint(0, written)
            self.tokens += sent + written
            self.dollars += (2 * sent + 0.5 * stored + 10 * written) / 1e6
            finish = self.random.choice(["stop"] * 4 + ["error", "malformed_function_call"])
            if finish == "error":  # once for a request, so that the looping episode never ends
                finish = "stop" if str(body) in self.failed else "error"
                self.failed.add(str(body))
        usage = {"prompt_tokens": sent, "completion_tokens": written - hidden}
        usage |= {"total_tokens": sent + written}
        usage["prompt_tokens_details"] = {"cache_write_tokens": stored}
        return completion(body, "Done.", finish=finish, usage=usage)


@pytest.mark.parametrize("seed", range(12))
def test_with_loops_retries_and_sixteen_jobs_no_budget_is_passed(tmp_path, seed):
    server, tokens = Biller(seed), random.Random(seed).randint(300, 9000)
    limit = f"{tokens} tokens" if seed % 2 else f"${tokens * 6 / 1e6:.6f}"
    flags = ("--budget", limit, "--price", 2, 10, "--jobs", 16)
    run = spend(tmp_path, *flags, respond=server, experiment=LOOPING)
    spent = server.tokens if seed % 2 else server.dollars / 6e-6
    assert tokens - 700 < spent <= tokens
    assert not run.records or unfinished(run)


@pytest.mark.parametrize("jobs", [1, 16])
def test_repeating_the_command_goes_on_and_pays_for_no_call_twice(tmp_path, capsys, jobs):
    sent = []
    for number in range(1, 5):
        run = spend(tmp_path, "--budget", "1.9k", "--jobs", jobs)
        sent += map(json.dumps, run.requests)
        said = capsys.readouterr().err
        assert f"spent {100 * len(run.requests):,} tokens of 1,900 tokens" in said
        assert f"come to {100 * len(sent):,} tokens in all" in said
        assert (run.code, "Stopped at the budget" in said) == (0, number < 4)
    assert (len(sent), len(set(sent)), len(run.records), unfinished(run)) == (48, 48, 24, [])


def test_an_episode_whose_failed_call_was_billed_stays_in_the_tables(tmp_path):
    def withheld(body):
        usage = hundred_tokens(body)["usage"]
        return completion(body, "", finish="malformed_function_call", usage=usage)

    run = spend(tmp_path, "--pattern", "cheap", "--price", 2, 10, respond=withheld)
    summary = json.loads((run.folder / "summary.json").read_bytes())
    assert [(row["scored"], row["avg_tokens"]) for row in summary["rows"]] == [(12, 100)]


def test_the_first_tasks_are_of_every_kind(tmp_path):
    assert {r.task for r in spend(tmp_path, "--budget", "1.3k").records} == {"t0", "t6"}


def test_a_looping_episode_waits_for_the_rest_and_is_finished_if_the_budget_lasts(tmp_path):
    short = spend(tmp_path / "short", "--budget", "7k", experiment=LOOPING)
    assert (short.code, len(short.records), unfinished(short)) == (0, 24, [("dear", "t6")])
    assert "11/11 (1 unfinished)" in (short.folder / "README.md").read_text("utf-8")
    ample = spend(tmp_path / "ample", "--budget", "20k", experiment=LOOPING)
    assert (unfinished(ample), len(ample.requests)) == ([], 135)
    assert ample.requests[-1]["messages"][0]["content"] == "t6 89 of 3"


def test_a_long_episode_waits_for_the_rest_in_a_repeated_command_too(tmp_path):
    assert ("dear", "t6") in unfinished(spend(tmp_path, "--budget", "3k", experiment=LOOPING))
    again = spend(tmp_path, "--budget", "3k", experiment=LOOPING)
    asked = [request["messages"][0]["content"] for request in again.requests]
    assert asked and not [text for text in asked if text.startswith("t6 ")]


def test_a_pattern_that_catches_the_pause_is_still_unfinished(tmp_path):
    def stubborn(episode):
        with contextlib.suppress(Exception):
            calling(90)(episode)

    mine = replace(EXPERIMENT, patterns={"stubborn": stubborn})
    assert spend(tmp_path, "--budget", "2k", "--only", "t0", experiment=mine).record.unfinished


def test_no_difference_is_significant_only_because_episodes_are_unfinished(tmp_path):
    def established(open_ended):
        cut = [record("skills", f"x{n}", None, ending="unfinished") for n in range(open_ended)]
        wrong = [record("single", f"x{n}", 0) for n in range(open_ended)]
        records = [*scores("single", [1] * 8), *scores("skills", [0] * 8), *cut, *wrong]
        return summary_of(tmp_path, records).comparisons[0].established

    assert established(0) and not established(3)


def test_a_budget_in_money_needs_prices_which_the_run_then_keeps(tmp_path, capsys):
    refused = spend(tmp_path, "--budget", "$1")
    assert (refused.code, refused.folders, refused.requests) == (2, [], [])
    assert "needs --price" in capsys.readouterr().err
    assert spend(tmp_path, "--budget", "$1.30", "--price", 1000, 1000).requests
    assert spend(tmp_path, "--budget", "$0.01").requests == []
    assert "the next call could have cost $0.7" in capsys.readouterr().err


def test_a_free_call_after_a_host_overshot_the_budget_is_refused_too():
    meter = budget.Meter(Budget(1, "dollars"), {"main": Price(1, 1, 1), "second": Price(0, 0, 0)})
    request = {"messages": [{"role": "user", "content": "\ud83d"}], "max_tokens": 1}
    huge = {"usage": {"prompt_tokens": 10**7, "completion_tokens": 1}}
    meter.spend({**request, "model": "main"}, lambda: huge)
    with pytest.raises(Paused):
        meter.spend({**request, "model": "second"}, lambda: huge)


def test_the_preflight_is_within_the_budget(tmp_path):
    with serve(hundred_tokens) as server:
        flags = ["--base-url", server.url, "--results", str(tmp_path), "--budget", "50 tokens"]
        assert (main(EXPERIMENT, flags), server.requests) == (0, [])


def test_a_budget_in_time_is_passed_by_one_call_at_most(tmp_path, monkeypatch):
    calls = []
    monkeypatch.setattr(budget, "time", SimpleNamespace(monotonic=lambda: 70 * len(calls)))
    run = spend(tmp_path, "--budget", "30m", respond=lambda b: calls.append(b) or hundred_tokens(b))
    assert (len(calls), unfinished(run)) == (26, [("dear", "t3")])


@pytest.mark.parametrize(("jobs", "is_long"), [(1, True), (4, False)])
def test_calls_side_by_side_share_the_time_that_makes_an_episode_long(
    tmp_path, monkeypatch, capsys, jobs, is_long
):
    clocks = defaultdict(lambda: itertools.count(step=100))  # so each call takes 100 seconds
    clock = SimpleNamespace(perf_counter=lambda: next(clocks[threading.get_ident()]))
    monkeypatch.setattr(client, "time", clock)
    run = spend(tmp_path, "--budget", "30m", "--jobs", jobs)
    assert (unfinished(run), "set aside" in capsys.readouterr().err) == ([], is_long)


@pytest.mark.parametrize(
    "respond",
    [
        lambda body: hundred_tokens(body) | {"usage": None},
        lambda body: Raw(500, {"error": "the output does not match the expected chat format"}),
    ],
)
def test_a_call_without_counts_is_not_taken_to_be_free(tmp_path, capsys, respond):
    assert len(spend(tmp_path, "--budget", "2k", respond=respond).requests) == 3
    assert "assumes the worst" in capsys.readouterr().err
