"""The race from its command line, against a model whose rates and tokens are scripted."""

import io
import json
import random
import re
import shlex
import time
from unittest.mock import patch

import pytest
from fake_server import Raw
from scripted import View, play

import bench
from decide import EXPERIMENT
from kestrel_bench import main

THREE = ("--pattern", "single,skills,handoffs", "--margin", 40)
FIELD = {"single": (1.0, 4000), "skills": (1.0, 1000), "handoffs": (0.0, 500)}
SIGNS = {"You have all": "single", "is a skill": "skills", "front desk": "handoffs"}


def suite(folder, questions=28, text="Every sum is as stated."):
    (folder / "docs").mkdir(parents=True)
    for name in ("sums", "other"):
        (folder / "docs" / f"{name}.md").write_text(f"# About {name}\n\n{text}")
    lines = [{"id": f"q{n}", "question": f"What is {n}?", "answer": n} for n in range(questions)]
    (folder / "questions.jsonl").write_text("\n".join(map(json.dumps, lines)))
    return "--suite", folder


def sender(body):
    return next((name for sign, name in SIGNS.items() if sign in View(body).system), "other")


def model(body, field=FIELD):
    view, name = View(body), sender(body)
    number, (rate, tokens) = (
        re.search(r"What is (\d+)", view.words)[1],
        field.get(name, (0.8, 6000)),
    )
    right = random.Random(f"{name} {number}").random() < rate
    usage = {"prompt_tokens": tokens - 100, "completion_tokens": 100}
    return view.say(f"ANSWER: {number if right else -1}", usage=usage)


def race(results, *flags, respond=model, **server):
    outcome = play(results, *flags, respond=respond, experiment=EXPERIMENT, **server)
    outcome.folders = [folder for folder in outcome.folders if folder.name.startswith("decide")]
    return read(outcome) if outcome.folders else outcome


def read(outcome):
    outcome.summary = json.loads((outcome.folder / "summary.json").read_text())
    outcome.decision, outcome.words = (outcome.summary[k] for k in ("decision", "verdicts"))
    outcome.study = (outcome.folder / "study.md").read_text()
    outcome.rows = dict(re.findall(r"^\| (\w+) +(.*)", outcome.study, re.MULTILINE))
    outcome.command = re.search(r"^    (.*)", outcome.study, re.MULTILINE)[1]
    return outcome


def reported(outcome):
    assert main(bench.EXPERIMENT, ["report", str(outcome.folder)], [EXPERIMENT]) == 0
    return read(outcome)


@pytest.fixture(scope="module")
def flags(tmp_path_factory):
    return *suite(tmp_path_factory.mktemp("suite")), *THREE


@pytest.fixture(scope="module")
def plain(flags, tmp_path_factory):
    return race(tmp_path_factory.mktemp("results"), *flags)


def test_it_names_the_cheapest_that_is_good_enough_and_plays_no_more(plain):
    assert (plain.code, plain.decision["pattern"], plain.decision["margin"]) == (0, "skills", 40)
    assert plain.decision["recommended"] == "skills" and 0 < plain.decision["at_worst"] <= 40
    assert plain.decision["episodes"] == len(plain.requests) < 60
    assert re.match(
        r"Build skills: one agent .* It got (\d+) of \1, at 1,000 tokens", plain.words[0]
    )
    assert re.search(r"every document.* \d+% to 100% .* 4.0 times as much", plain.rows["single"])
    assert "more than 40 points behind" in plain.rows["handoffs"]
    assert list(map(sender, plain.requests[3:6])) == ["handoffs", "skills", "single"]


def test_no_report_presents_it_as_a_fixed_size_test(plain):
    assert plain.summary["comparisons"] == []
    assert {row["interval"] for row in plain.summary["rows"]} == {None}
    for page in ("README.md", "skills.md", "report.html"):
        text = (plain.folder / page).read_text()
        assert not re.search(r"(?i)established|Holm", text), page


def test_sixteen_jobs_that_end_out_of_order_decide_as_one_does(plain, flags, tmp_path):
    def uneven(body):
        time.sleep(random.random() / 20)
        return model(body) if body in plain.requests else Raw(400, "played ahead in vain")

    many = race(tmp_path, *flags, "--jobs", 16, respond=uneven, slots=16)
    assert len(many.requests) > len(plain.requests)
    assert (many.code, many.decision, many.words) == (0, plain.decision, plain.words)
    assert many.rows == plain.rows


def test_a_killed_race_resumes_to_the_same_decision(plain, flags, tmp_path, capsys):
    log = race(tmp_path, *flags).folder / "episodes.jsonl"
    lines = log.read_text().splitlines(keepends=True)
    log.write_text("".join(lines[:20]) + lines[20][:99])  # as a kill in mid-write leaves it
    resumed = race(tmp_path, *flags)
    assert (resumed.decision, resumed.requests) == (plain.decision, [])
    assert race(tmp_path, *flags).requests == race(tmp_path, *flags, "--estimate").requests == []
    assert re.search(rf"Episodes +{len(lines)} +0 ", capsys.readouterr().out)


@pytest.mark.parametrize("lose_decision", [False, True])
def test_a_report_gives_the_decision_of_the_log(flags, tmp_path, lose_decision):
    out = race(tmp_path, *flags)
    log = out.folder / "episodes.jsonl"
    log.write_text("".join(log.read_text().splitlines(keepends=True)[:7]))
    if lose_decision:
        (out.folder / "decision.json").unlink()
    decision = reported(out).decision
    assert (decision["pattern"], decision["recommended"], decision["episodes"]) == (
        None,
        "skills",
        7,
    )


def test_a_budget_stops_it_with_a_recommendation_and_the_command_to_go_on(plain, flags, tmp_path):
    short = race(tmp_path, *flags, "--budget", "30k", "--fresh")
    assert (short.code, short.decision["pattern"]) == (0, None)
    assert short.words[0].startswith("Build skills") and short.decision["at_worst"] > 40
    assert "--base-url URL" in short.command and short.command.endswith("40 --budget 30k")
    rest = race(tmp_path, *flags, "--budget", "500k")
    assert (rest.decision, short.paid + rest.paid) == (plain.decision, plain.paid)


def test_an_episode_that_is_set_aside_is_not_left_out_and_holds_nobody_up(flags, tmp_path):
    def looping(body):  # skills is cheap and right on the even questions, and loops on the others
        if sender(body) == "skills" and int(re.search(r"\d+", View(body).words)[0]) % 2:
            usage = {"prompt_tokens": 900, "completion_tokens": 100}
            return View(body).say(calls=[("load_skill", {"name": "sums"})], usage=usage)
        return model(body, FIELD | {"single": (1, 1500), "skills": (1, 200)})

    short = race(tmp_path / "a", *flags, "--margin", 10, "--budget", "40k", respond=looping)
    assert short.decision["recommended"] == "single" and "unfinished" in short.rows["skills"]
    played = [sender(body) for body in short.paid]
    assert played.count("single") >= 8
    rest, whole = (race(tmp_path / to, *flags, "--margin", 10, respond=looping) for to in "ab")
    assert (rest.decision, rest.rows) == (whole.decision, whole.rows)


def test_a_plain_runs_episodes_cost_no_call_even_beside_a_second_model(plain, flags, tmp_path):
    play(tmp_path, *flags[:4], respond=model)
    reused = race(tmp_path, *flags, "--second-model", "scripted")
    assert (reused.paid, reused.decision) == ([], plain.decision)
    assert "other tables also count" in reused.study and "other tables" not in plain.study


def test_an_error_neither_stops_the_race_nor_is_scored(plain, flags, tmp_path):
    first = plain.requests[1]
    broken = race(tmp_path, *flags, respond=lambda b: Raw(400, "no") if b == first else model(b))
    assert (broken.code, broken.decision["pattern"]) == (1, "skills")
    assert re.search(r"It got (\d+) of \1, with 1 unscored error", broken.words[0])
    mended = race(tmp_path, *flags)
    assert (mended.code, mended.paid, mended.decision) == (0, [first], plain.decision)


def test_a_candidate_that_the_server_refuses_is_dropped_with_the_reason(flags, tmp_path):
    def at_most_one_tool(body):
        message = "Invalid 'tools': array too long. Expected an array with maximum length 1."
        error = {"message": message, "param": "tools", "code": "array_above_max_length"}
        return Raw(400, {"error": error}) if len(body.get("tools", ())) > 1 else model(body)

    for _ in range(2):
        out = race(
            tmp_path, *flags, "--pattern=subagents", respond=at_most_one_tool, kind="unknown"
        )
        assert (out.code, out.decision["pattern"]) == (0, "skills")
        assert re.search("Dropped.*array too long", out.rows["subagents"])
        assert "leaves out subagents" in out.words[1]
    main(EXPERIMENT, ["report", str(out.folder), "--no-transcripts"])
    assert "array too long" not in (out.folder / "report-shared.html").read_text()


def test_one_candidate_that_can_run_settles_nothing(flags, tmp_path):
    out = race(tmp_path, *flags, respond=lambda b: Raw(400, "no") if "tools" in b else model(b))
    assert (out.code, out.decision["pattern"], out.decision["at_worst"]) == (1, None, 100)
    assert "No other candidate has a score" in out.words[0]


def test_with_no_result_it_gives_the_cause(flags, tmp_path):
    out = reported(race(tmp_path / "key", *flags, respond=lambda body: Raw(401, "bad key")))
    assert (out.code, out.decision["recommended"], out.decision["at_worst"]) == (1, None, None)
    assert "401" in out.words[0]
    out = reported(race(tmp_path / "none", *flags, "--seed", 1, 2, "--budget", "0.1k"))
    assert out.decision["recommended"] is None and "budget" in out.words[0]
    out = reported(race(tmp_path / "one", *flags, "--seed", 1, 2, "--budget", "5k"))
    assert (out.decision["recommended"], out.decision["episodes"]) == ("single", 1)


def cached(body):
    reply = model(body)
    share = 3880 if sender(body) == "single" else 0
    reply["usage"]["prompt_tokens_details"] = {"cached_tokens": share}
    return reply


def slow_skills(body):
    time.sleep(0.05 * (sender(body) == "skills"))
    return model(body)


@pytest.mark.parametrize(
    ("more", "respond", "choice", "said"),
    [
        ((), cached, "skills", "prompt cache.* single would be the choice"),
        (("--cost=uncached",), cached, "single", "at 120 uncached tokens a question"),
        (("--cost=time",), slow_skills, "single", "seconds a question"),
        (("--price", 1, 2, 0), cached, "single", r"at \$0.00022 a question"),
        (("--price", 1, 2, 0, "--cost=time"), model, "skills", r"at \$0.0011 a question"),
    ],
)
def test_cost_is_counted_as_the_user_pays_it(flags, tmp_path, more, respond, choice, said):
    out = race(
        tmp_path, *flags[:2], "--pattern=single,skills", "--margin=70", *more, respond=respond
    )
    assert out.decision["pattern"] == choice and re.search(said, " ".join(out.words))


def test_caching_is_estimated_where_the_server_reports_none(tmp_path):
    def counted(body):
        return View(body).say(model(body)["choices"][0]["message"]["content"])

    flags = *suite(tmp_path, 4, "What is due is stated. " * 200), "--pattern=single,rag"
    out = race(tmp_path / "results", *flags, "--margin=90", respond=counted)
    assert out.decision["recommended"] == "rag" and "--cost uncached" in out.words[-1]
    out = race(tmp_path / "results", *flags, "--margin=90", "--cost=uncached", respond=counted)
    assert out.decision["recommended"] == "single" and "cache " not in " ".join(out.words)


def test_without_token_counts_it_claims_nothing_about_cost(flags, tmp_path):
    def uncounted(body):
        return {name: value for name, value in model(body).items() if name != "usage"}

    out = race(tmp_path, *flags, respond=uncounted)
    assert out.decision["pattern"] == "single" and "--cost time" in out.words[-1]
    assert not re.search(r"cheapest|Costs|\d tokens", " ".join([*out.words, out.study]))


def test_seeds_are_not_more_questions_and_a_small_suite_gets_the_command_to_draft(tmp_path):
    out = race(tmp_path / "results", *suite(tmp_path, 4), *THREE, "--seed", *range(5))
    assert (out.code, out.decision["pattern"], out.decision["recommended"]) == (0, None, "skills")
    assert "100% of 4 distinct questions" in out.words[0]
    more = re.search(r"about (\d+) more questions, and the suite has none left", out.study)[1]
    *_, command, _, folder, _, questions, _, _ = shlex.split(out.command)
    assert (command, questions) == ("draft", more) and tmp_path.samefile(folder)


def test_too_few_questions_left_is_no_reason_to_run_again(tmp_path):
    out = race(tmp_path / "results", *suite(tmp_path, 8), *THREE[:2], "--budget", "24k")
    assert re.search(r"has only \d left", out.study) and " draft " in out.command


def test_a_poor_winner_gets_one_instruction(flags, tmp_path):
    field = {"single": (0.1, 4000), "skills": (0.3, 1000), "handoffs": (0.0, 5000)}
    out = race(tmp_path, *flags, respond=lambda body: model(body, field))
    assert out.words[0].startswith("Don't build any of these yet. The best, skills, got only")
    assert "Build" not in " ".join(out.words) and " explain " in out.command
    assert out.decision["recommended"] == "skills"


def test_a_cheap_one_that_is_far_behind_is_not_recommended_before_it_is_ruled_out(tmp_path):
    def third(body):
        return model(
            body, FIELD | {"skills": (re.search("is [03]", View(body).words) is not None, 1000)}
        )

    flags = *suite(tmp_path, 6), "--pattern=single,skills", "--margin=60"
    out = race(tmp_path / "results", *flags, respond=third)
    assert (out.decision["recommended"], out.decision["pattern"]) == ("single", None)
    assert "67 points behind the best so far" in out.rows["skills"] and "close" not in out.study


@pytest.mark.parametrize("same", [True, False])
def test_open_marks_tie_if_they_are_the_same_answer_and_else_come_first(tmp_path, same):
    def hedging(body):
        reply, number = model(body), int(re.search(r"\d+", View(body).words)[0])
        if number % 4 == 0 and (same or sender(body) == "single"):
            word = "or" if sender(body) == "single" else "OR"
            reply["choices"][0]["message"]["content"] = f"ANSWER: {number} {word} 99"
        elif number % 4 == 0:
            reply["choices"][0]["message"]["content"] = "ANSWER: 99"
        return reply

    flags = *suite(tmp_path, 40), "--pattern=single,skills", "--margin=20"
    out = race(tmp_path / "results", *flags, respond=hedging)
    if same:
        assert out.decision["pattern"] == "skills" and out.words[0].startswith("Build skills")
        return
    assert out.decision["pattern"] is None and " review " in out.command
    assert out.words[0].startswith("Review the 10 open marks first")
    with patch("sys.stdin", io.StringIO("r\n" * 10)):
        assert main(bench.EXPERIMENT, ["review", str(out.folder)], [EXPERIMENT]) == 0
    assert read(out).words[0].startswith("Build single")


def test_what_cannot_run_is_named_and_sends_nothing(tmp_path):
    out = race(tmp_path / "results", *suite(tmp_path, 2, "word " * 2000), context=4096)
    absent = {"single", "vote", "cheap_specialists"}
    assert {r.pattern for r in out.records} == {*EXPERIMENT.patterns} - absent
    assert re.search("Not run: its prompt .* can't fit a context of 4,096", out.rows["single"])
    assert "needs a --second-model" in out.rows["cheap_specialists"] and "vote" not in out.rows


def test_a_prompt_that_an_unstated_context_turns_away_gets_no_score(tmp_path):
    def small(body):
        message = "This model's maximum context length is 4096 tokens."
        too_long = Raw(400, {"error": {"message": message, "code": "context_length_exceeded"}})
        return too_long if sender(body) == "single" else model(body)

    flags = *suite(tmp_path, 6, "word " * 2000), "--pattern=single,vote,skills,rag"
    out = race(tmp_path / "results", *flags, respond=small, kind="unknown")
    assert all("Not run: its prompt can't fit" in out.rows[name] for name in ("single", "vote"))
    assert sum(record.pattern in ("single", "vote") for record in out.records) == 2


@pytest.mark.parametrize("bad", ["--pattern=single", "--margin=0.1", "--margin=nan", "--cost=x"])
def test_bad_input_leaves_no_run(bad, tmp_path):
    out = race(tmp_path, bad)
    assert (out.code, out.folders, out.requests) == (2, [], [])
