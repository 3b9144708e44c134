"""The race from its command line, against a model whose rates and tokens are scripted."""

import json
import random
import re
import time
from unittest.mock import patch

import pytest
from fake_server import Raw
from scripted import View, play

from decide import EXPERIMENT
from kestrel_bench.reports import plot

THREE = ("--pattern", "single,skills,handoffs", "--margin", 40)
FIELD = {"single": (1.0, 4000), "skills": (1.0, 1000), "handoffs": (0.0, 500)}
SIGNS = {"You have all": "single", "is a skill": "skills", "front desk": "handoffs"}


@pytest.fixture(autouse=True)
def no_picture():
    with patch.object(plot, "line_panels", return_value=None):
        yield


def suite(folder, questions=28, text="Every sum is as stated."):
    (folder / "docs").mkdir(parents=True)
    for name in ("sums", "other"):
        (folder / "docs" / f"{name}.md").write_text(f"# About {name}\n\n{text}")
    lines = [{"id": f"q{n}", "question": f"What is {n}?", "answer": n} for n in range(questions)]
    (folder / "questions.jsonl").write_text("\n".join(map(json.dumps, lines)))
    return "--suite", folder


def model(body, field=FIELD):
    view = View(body)
    name = next((name for sign, name in SIGNS.items() if sign in view.system), "other")
    number, (rate, tokens) = re.search(r"\d+", view.words)[0], field.get(name, (0.8, 6000))
    right = random.Random(f"{name} {number}").random() < rate
    usage = {"prompt_tokens": tokens - 100, "completion_tokens": 100}
    return view.say(f"ANSWER: {number if right else -1}", usage=usage)


def race(results, *flags, respond=model, **server):
    outcome = play(results, *flags, respond=respond, experiment=EXPERIMENT, **server)
    outcome.folders = [folder for folder in outcome.folders if folder.name.startswith("decide")]
    if outcome.folders:
        outcome.summary = json.loads((outcome.folder / "summary.json").read_text())
        outcome.decision, outcome.words = (outcome.summary[k] for k in ("decision", "verdicts"))
    return outcome


@pytest.fixture(scope="module")
def flags(tmp_path_factory):
    return *suite(tmp_path_factory.mktemp("suite")), *THREE


@pytest.fixture(scope="module")
def plain(flags, tmp_path_factory):
    return race(tmp_path_factory.mktemp("results"), *flags)


@pytest.mark.pixels
def test_it_names_the_cheapest_that_is_good_enough_and_plays_no_more(plain):
    assert (plain.code, plain.decision["pattern"], plain.decision["margin"]) == (0, "skills", 40)
    assert plain.decision["episodes"] == len(plain.requests) < 70
    words = " ".join(plain.words)
    assert words.startswith("Build skills.")
    assert "A thousand questions would cost skills about 1,000,000 tokens." in words
    assert "single costs 4.0 times as much" in words
    assert "handoffs is more than 40 points behind" in words
    assert f"{len(plain.requests)} of the 84 answers" in words
    assert (plain.folder / "race.png").is_file()


def test_no_report_presents_it_as_a_fixed_size_test(plain):
    assert plain.summary["comparisons"] == []
    assert {row["interval"] for row in plain.summary["rows"]} == {None}
    for page in ("README.md", "skills.md", "report.html"):
        text = (plain.folder / page).read_text()
        assert not re.search(r"(?i)established|95% (CI|interval)|Holm", text), page


def test_sixteen_jobs_that_end_out_of_order_decide_as_one_does(plain, flags, tmp_path):
    def uneven(body):
        time.sleep(random.random() / 20)
        return model(body) if body in plain.requests else Raw(400, "played ahead in vain")

    many = race(tmp_path, *flags, "--jobs", 16, respond=uneven, slots=16)
    assert len(many.requests) > len(plain.requests)
    assert (many.code, many.decision, many.words[:3]) == (0, plain.decision, plain.words[:3])


def test_a_killed_race_resumes_to_the_same_decision(plain, flags, tmp_path, capsys):
    log = race(tmp_path, *flags).folder / "episodes.jsonl"
    lines = log.read_text().splitlines(keepends=True)
    log.write_text("".join(lines[:20]) + lines[20][:99])  # as a kill in mid-write leaves it
    resumed = race(tmp_path, *flags)
    assert (resumed.decision, resumed.requests) == (plain.decision, [])
    assert race(tmp_path, *flags).requests == race(tmp_path, *flags, "--estimate").requests == []
    assert re.search(rf"Episodes +{len(lines)} +0 ", capsys.readouterr().out)


def test_a_budget_stops_it_unsettled_and_the_next_command_goes_on(plain, flags, tmp_path):
    short = race(tmp_path, *flags, "--budget", "30k")
    assert (short.code, short.decision["pattern"], len(short.requests)) == (0, None, 10)
    assert "Not settled" in short.words[0]
    rest = race(tmp_path, *flags, "--budget", "500k")
    assert (rest.decision, short.requests + rest.requests) == (plain.decision, plain.requests)


def test_a_plain_runs_episodes_cost_no_call_even_beside_a_second_model(plain, flags, tmp_path):
    play(tmp_path, *flags[:4], respond=model)
    reused = race(tmp_path, *flags, "--second-model", "scripted")
    assert (reused.requests, reused.decision) == ([], plain.decision)


def test_an_error_neither_stops_the_race_nor_is_scored(plain, flags, tmp_path):
    first = plain.requests[1]
    broken = race(tmp_path, *flags, respond=lambda b: Raw(400, "no") if b == first else model(b))
    assert (broken.code, broken.decision["pattern"]) == (1, "skills")
    [row] = [row for row in broken.summary["rows"] if row["errors"]]
    assert f"It got {row['accuracy']:.0%} right" in broken.words[0]
    mended = race(tmp_path, *flags)
    assert (mended.code, mended.requests, mended.decision) == (0, [first], plain.decision)


def test_a_candidate_that_only_errs_halts_the_race_and_is_not_dropped(flags, tmp_path):
    out = race(tmp_path, *flags, respond=lambda b: Raw(400, "no") if "tools" in b else model(b))
    assert (out.code, out.decision["pattern"], out.decision["episodes"]) == (1, None, 15)
    assert "skills and handoffs keep ending in errors" in out.words[0]


def test_money_decides_where_there_are_prices(flags, tmp_path):
    # Only written tokens are charged, and all write as many, so the higher score wins.
    field = FIELD | {"skills": (0.7, 1000)}
    out = race(tmp_path, *flags, "--price", 0, 2, respond=lambda body: model(body, field))
    assert out.decision["leader"] == "single"
    assert "about $0.20 (4,000,000 tokens)" in out.words[1]


def test_seeds_are_not_more_questions(tmp_path):
    out = race(tmp_path / "results", *suite(tmp_path, 4), *THREE, "--seed", *range(5))
    assert (out.code, out.decision["pattern"], out.decision["leader"]) == (0, None, "skills")
    assert re.match(r"Not settled.* on 4 questions.*roughly \d+ more questions", out.words[0])


def test_with_no_right_answer_there_is_no_leader_and_the_advice_follows_the_cause(flags, tmp_path):
    def rambling(body):
        reply = model(body)
        reply["choices"][0]["finish_reason"] = "length"
        return reply

    out = race(tmp_path, *flags, "--budget", "20k", respond=rambling)
    assert out.decision["leader"] is None and "thousand" not in " ".join(out.words)
    assert re.search(r"no leader yet: no candidate.* cut_off .*Raise --max-tokens", out.words[0])


def test_one_question_shows_no_leader_and_a_small_suite_is_called_too_small(tmp_path):
    out = race(tmp_path / "results", *suite(tmp_path, 4), *THREE[:2], "--budget", "6k")
    assert out.decision["leader"] is None and "again" not in out.words[0]
    assert re.search("1 question can't show one.* only 3 questions left, too few", out.words[0])


def test_what_cannot_run_is_named_and_sends_nothing(tmp_path):
    long = suite(tmp_path, 2, "word " * 2000)
    out = race(tmp_path / "results", *long, context=4096)
    assert {r.pattern for r in out.records} == {*EXPERIMENT.patterns} - {
        "single",
        "vote",
        "cheap_specialists",
    }
    assert re.search("single was not run: its prompt .* can't fit a context of 4,096", out.words[1])
    assert "cheap_specialists was not run: it needs a --second-model" in out.words[1]


@pytest.mark.parametrize("bad", ["--pattern=single", "--margin=0.1", "--margin=nan", "--margin=x"])
def test_bad_input_leaves_no_run(bad, tmp_path):
    out = race(tmp_path, bad)
    assert (out.code, out.folders, out.requests) == (2, [], [])
