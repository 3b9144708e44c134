"""`explain` finds each planted weakness, in any pattern and language, and changes no score."""

import json
import re
from dataclasses import replace
from unittest.mock import patch

import pytest
import reader
from fake_server import Raw, serve
from scripted import View, faithful, finish, play

import bench
import decide
from kestrel_bench import main
from kestrel_bench.core.log import Log, read_run
from kestrel_bench.reports import plot

FIVE = list(bench.PATTERNS)
DOCS = {
    "miete": "# Miete\n\nEin Fahrrad kostet 14 Euro am Tag.\n",
    "schutz": "# Schutz\n\nDer Schutzbrief kostet 3 Euro am Tag.\n",
    "werkstatt": "# Werkstatt\n\nEin Reifen kostet 25 Euro.\n",
}
QUESTION = "Was kostet ein Fahrrad mit Schutzbrief für 4 Tage?"


def german_suite(tmp_path, documents=DOCS, **fields):
    (docs := tmp_path / "suite" / "docs").mkdir(parents=True, exist_ok=True)
    for name, text in documents.items():
        (docs / f"{name}.md").write_text(text, "utf-8")
    row = {"id": "q05", "turns": [QUESTION], "answer": 68, "docs": ["miete", "schutz"]} | fields
    (docs.parent / "questions.jsonl").write_text(json.dumps(row), "utf-8")
    return docs.parent


@pytest.fixture
def german(tmp_path, monkeypatch):
    """The scripted model reads the German suite, whose flags are returned."""

    def solve(words, text):
        rates = dict(re.findall(r"(\w+) kostet (\d+) Euro am Tag", text))
        return 4 * sum(map(int, rates.values()))

    monkeypatch.setattr(reader, "solve", solve)
    monkeypatch.setattr(reader, "needed_docs", lambda words: ["miete", "schutz"])
    monkeypatch.setattr(reader, "policy_notes", lambda system: system.rpartition("\n")[2])
    return ["--suite", german_suite(tmp_path)]


def answering(text, when=lambda view: True, **more):
    """The faithful model, but for its final answers."""

    def respond(body):
        response = faithful(body)
        is_final = re.search("ANSWER|I lack", response["choices"][0]["message"]["content"])
        return View(body).say(text, **more) if is_final and when(View(body)) else response

    return respond


def is_the_fresh_agent(view):
    return "You have all of" in view.system and view.system.count(" policy:\n") < 3


def one_document_only(body):
    """Fetches the first document that it needs, and no other."""
    view = View(body)
    with patch.object(View, "needed", view.needed[:1]):
        response = finish(view) if "ANSWER:" in view.words and not view.tools else faithful(body)
    return view.say("ANSWER: 1") if "I lack" in str(response) else response


WEAKNESSES = {
    "model": answering("ANSWER: 1"),
    "handoff": answering("ANSWER: 1", lambda view: not is_the_fresh_agent(view)),
    "limit": answering("However, however,", finish="length"),
    "documents": one_document_only,
}


def explain(folder, respond, *flags, experiment=bench.EXPERIMENT, pages=(), **server):
    """Returns the exit code, the requests, and each pattern's record."""
    with serve(respond, **server) as served, patch.object(plot, "write_plot", return_value=None):
        served.pages.update(pages)
        argv = ["explain", folder, "--base-url", served.url, *flags]
        code = main(experiment, list(map(str, argv)), others=[decide.EXPERIMENT])
    return code, served.requests, {record.pattern: record for record in Log(folder)}


def run(tmp_path, respond, *flags, **more):
    return play(tmp_path / "results", "--only", "q05", *flags, respond=respond, **more)


def places(records):
    return {pattern: record.lost_to for pattern, record in records.items()}


@pytest.mark.parametrize("suite", ["built-in", "german"])
@pytest.mark.parametrize("weakness", WEAKNESSES)
def test_a_planted_weakness_is_named_for_every_pattern(weakness, suite, tmp_path, request):
    flags = request.getfixturevalue("german") if suite == "german" else []
    before = (outcome := run(tmp_path, WEAKNESSES[weakness], *flags)).records
    code, requests, after = explain(outcome.folder, WEAKNESSES[weakness])
    expected = dict.fromkeys(FIVE, weakness) | ({"single": None} if weakness == "documents" else {})
    assert (code, places(after)) == (0, expected)
    # One fresh agent for all patterns, or one repeated call for each.
    assert len(requests) == {"limit": 0, "documents": 4}.get(weakness, 1)
    assert [r.with_fields(lost_to=None, repairs=[]) for r in after.values()] == before
    assert explain(outcome.folder, WEAKNESSES[weakness])[1] == []


def test_a_right_answer_in_another_form_needs_no_model(tmp_path):
    folder = run(tmp_path, answering("It costs $28.40.")).folder
    assert main(bench.EXPERIMENT, ["explain", str(folder)]) == 0
    assert [record.lost_to for record in Log(folder)] == ["form"] * 5


def test_the_repeated_call_differs_only_in_its_documents_and_tools(tmp_path):
    folder = run(tmp_path, one_document_only, "--pattern", "skills").folder
    _, (sent,), records = explain(folder, one_document_only)
    (repair,), (system, *rest) = (
        records["skills"].repairs,
        records["skills"].calls[1].request["messages"],
    )
    assert (repair["step"], repair["call"], repair["right"]) == ("documents", 1, True)
    assert repair["reply"].endswith("ANSWER: 28.40") and repair["messages"] == sent["messages"]
    added = sent["messages"][0]["content"].removeprefix(system["content"])
    assert re.findall(r"The (\w+) policy:", added) == ["membership"]
    assert sent["messages"][1:] == rest and "tools" not in sent
    assert "documents (1)" in (folder / "README.md").read_text("utf-8")


def test_a_missing_document_is_not_blamed_if_the_model_fails_with_it(tmp_path):
    outcome = play(
        tmp_path, "--only", "q14", "--seed", 1, 2, respond=lambda b: View(b).say("ANSWER: 1")
    )
    failures = [r for r in outcome.records if r.cause == "doc_not_seen"]
    _, requests, _ = explain(outcome.folder, lambda body: View(body).say("ANSWER: 1"))
    records = [r for r in outcome.records if r.cause == "doc_not_seen"]
    assert len(failures) == 6 and {r.lost_to for r in records} == {"model"}
    assert {tuple(each["step"] for each in r.repairs) for r in records} == {("documents", "alone")}
    assert len(requests) == 6 + 1  # though the question has two turns
    assert f"only this follow-up:\n{records[0].turns[1]}" in str(
        records[0].repairs[1]["messages"][1]["content"]
    )


def test_a_request_that_the_run_has_made_is_not_asked_again(tmp_path, german):
    german_suite(tmp_path, docs=[])
    folder = run(tmp_path, WEAKNESSES["model"], *german, "--pattern", "single").folder
    _, requests, records = explain(folder, faithful, kind="vllm")
    assert (requests, places(records)) == ([], {"single": "model"})
    engine, documents = read_run(folder)["explain_notes"]
    assert "on vllm" in engine and "run on llama-server" in engine and "used all of" in documents
    assert "used all of them" in (folder / "README.md").read_text("utf-8")


def test_documents_that_do_not_fit_give_way_to_their_best_passages(tmp_path, german):
    german_suite(tmp_path, DOCS | {"archiv": "Nichts Neues.\n\n" * 4000}, docs=[])
    folder = run(tmp_path, one_document_only, *german, "--pattern", "router").folder
    _, (sent,), records = explain(folder, one_document_only)
    assert places(records) == {"router": "documents"} and "Nichts" not in str(sent)
    assert "best passages" in read_run(folder)["explain_notes"][0]


def test_an_open_mark_is_no_failure_and_an_unsure_repair_shows_nothing(tmp_path, german, capsys):
    unsure = answering("ANSWER: 68 oder 56")
    run(tmp_path, unsure, *german, "--pattern", "single")
    folder = run(tmp_path, one_document_only, *german, "--pattern", "router").folder
    _, requests, records = explain(folder, unsure)
    assert places(records) == {"single": None, "router": None} and len(requests) == 1
    assert [repair["right"] for repair in records["router"].repairs] == [None]
    assert "0 of 1 failed question explained" in capsys.readouterr().err
    sheet = folder / "repair_marks.csv"
    sheet.write_text(sheet.read_text("utf-8").replace("oder 56,", "oder 56,right"), "utf-8")
    _, requests, records = explain(folder, unsure)
    assert (requests, places(records)) == ([], {"single": None, "router": "documents"})
    assert records["single"].unsure  # though it gave the same answer


def test_a_judge_marks_a_repair_and_the_users_marks_make_a_failure(tmp_path, german):
    def respond(body):
        is_judge = "You mark answers" in View(body).system
        return View(body).say("right" if is_judge else "ANSWER: 68 oder so")

    folder = run(tmp_path, answering("ANSWER: 68 oder 56"), *german, "--pattern", "single").folder
    (german[1] / "marks.csv").write_text("question,answer,mark\nq05,68 oder 56,wrong\n")
    _, requests, records = explain(folder, respond, "--judge", "scripted")
    assert (len(requests), places(records)) == (2, {"single": "handoff"})
    (german[1] / "marks.csv").write_text("question,answer,mark\n")
    record = explain(folder, respond)[2]["single"]
    assert (record.unsure, record.lost_to, record.repairs) == (True, None, [])


@pytest.mark.parametrize("by", ["user", "judge"])
def test_marks_csv_or_a_judge_settles_an_unsure_repair(tmp_path, german, by):
    folder = run(tmp_path, one_document_only, *german, "--pattern", "router").folder
    if by == "user":
        (german[1] / "marks.csv").write_text("question,answer,mark\nq05,68 oder 56,right")
    with serve(lambda body: View(body).say("right")) as judge:
        flags = ["--judge", "scripted", "--judge-base-url", judge.url] if by == "judge" else []
        _, _, records = explain(folder, answering("ANSWER: 68 oder 56"), *flags)
    assert places(records) == {"router": "documents"}


def test_a_moved_suite_brings_its_marks_to_the_repairs(tmp_path, german):
    folder = run(tmp_path, one_document_only, *german, "--pattern", "router").folder
    moved = german[1].rename(tmp_path / "moved")
    (moved / "marks.csv").write_text("question,answer,mark\nq05,68 oder 56,right")
    _, _, records = explain(folder, answering("ANSWER: 68 oder 56"), "--suite", moved)
    assert places(records) == {"router": "documents"}


def test_a_repair_that_the_judge_leaves_open_gets_a_row_for_the_user(tmp_path, german):
    folder = run(tmp_path, one_document_only, *german, "--pattern", "router").folder
    with serve(lambda body: View(body).say("Hard to say")) as judge:
        flags = ["--judge", "scripted", "--judge-base-url", judge.url]
        explain(folder, answering("ANSWER: 68 oder 56"), *flags)
    assert "68 oder 56" in (folder / "repair_marks.csv").read_text("utf-8")


def test_a_budget_leaves_failures_open_and_the_same_command_goes_on(tmp_path):
    folder = run(tmp_path, one_document_only).folder
    code, first, records = explain(folder, one_document_only, "--budget", "14k")
    assert code == 0 and 0 < len(first) < 4
    assert list(places(records).values()).count("documents") == len(first)
    _, rest, records = explain(folder, one_document_only)
    assert len(first + rest) == 4 == list(places(records).values()).count("documents")


def test_a_servers_error_explains_nothing(tmp_path):
    folder = run(tmp_path, WEAKNESSES["model"]).folder
    code, _, records = explain(folder, lambda body: Raw(401, "who are you?"))
    assert (code, set(places(records).values())) == (1, {None})


def test_a_resume_keeps_the_findings_until_the_expected_answer_changes(tmp_path, german, capsys):
    flags = [*german, "--pattern", "single"]
    folder = run(tmp_path, WEAKNESSES["model"], *flags).folder
    found = explain(folder, WEAKNESSES["model"])[2]["single"]
    assert found.repairs and run(tmp_path, faithful, *flags).record == found
    german_suite(tmp_path, answer=1000)
    record = run(tmp_path, faithful, *flags).record
    assert (record.lost_to, record.repairs) == (None, [])
    german_suite(tmp_path, answer=68)
    assert places(explain(folder, faithful)[2]) == {"single": None}
    assert "1 left open: the suite has changed" in capsys.readouterr().err


def test_another_scripts_agent_is_explained_without_its_code(tmp_path):
    def outsider(episode):
        asked = [{"role": "user", "content": episode.task.turns[0]}]
        reply = episode.client.chat.completions.create(messages=asked).choices[0].message.content
        episode.client.chat.completions.create(messages=[{"role": "user", "content": "Thanks."}])
        return reply

    def respond(body):
        view = View(body)
        guess = "You're welcome." if view.words == "Thanks." else "ANSWER: 1"
        return faithful(body) if view.texts("system") else view.say(guess)

    experiment = replace(bench.EXPERIMENT, patterns={"outsider": outsider})
    record = explain(run(tmp_path, respond, experiment=experiment).folder, respond)[2]["outsider"]
    assert (record.lost_to, record.repairs[0]["call"]) == ("documents", 0)


def test_a_race_is_explained_and_keeps_its_decision(tmp_path):
    flags = ["--only", "q01,q05,q14", "--pattern", "single,rag,retrieval,vote"]
    folder = play(
        tmp_path, *flags, respond=WEAKNESSES["model"], experiment=decide.EXPERIMENT
    ).folder
    before = json.loads((folder / "decision.json").read_bytes())["decision"]
    code, _, _ = explain(folder, WEAKNESSES["model"])
    assert (code, {record.lost_to for record in Log(folder)}) == (0, {"model"})
    assert json.loads((folder / "decision.json").read_bytes())["decision"] == before


OTHER_MODEL = {"/v1/models": {"data": [{"id": "another", "owned_by": "llamacpp"}]}}


@pytest.mark.parametrize(
    ("flags", "more", "message"),
    [
        ([], {"pages": OTHER_MODEL}, "the run's own model, scripted, and not another"),
        (["--suite", "easy"], {}, "is not the suite of this run"),
        (["--temperature", 1], {}, "leave out --temperature"),
        (["--thinking"], {}, "leave out --thinking"),
        (["--budget", "$1"], {}, "needs --price"),
        ([], {"experiment": replace(bench.EXPERIMENT, repairs=None)}, "has no `repairs`"),
        ([], {"experiment": replace(bench.EXPERIMENT, name="x")}, "with its own script"),
    ],
)
def test_what_would_change_a_second_thing_is_refused(flags, more, message, tmp_path, capsys):
    folder = run(tmp_path, WEAKNESSES["model"], "--pattern", "single").folder
    code, requests, records = explain(folder, faithful, *flags, **more)
    assert (code, requests, places(records)) == (2, [], {"single": None})
    assert message in capsys.readouterr().err


def test_the_model_is_asked_with_the_runs_own_settings(tmp_path):
    flags = ["--pattern", "single", "--temperature", 0.5, "--max-tokens", 99, "--seed", 7]
    _, (sent,), _ = explain(run(tmp_path, WEAKNESSES["model"], *flags).folder, faithful)
    assert (sent["temperature"], sent["max_tokens"], sent["seed"]) == (0.5, 99, 7)


def test_the_fresh_agent_gets_the_runs_tools(tmp_path, capsys):
    (tools := tmp_path / "tools.py").write_text("def fee() -> str:\n    return '28.40'\n")

    def respond(body):
        if not is_the_fresh_agent(view := View(body)):
            return view.say("ANSWER: 1")
        results = view.texts("tool")
        return view.say(f"ANSWER: {results[0]}") if results else view.say(calls=[("fee", {})])

    folder = run(tmp_path, respond, "--pattern", "single", "--tools", tools).folder
    assert explain(folder, respond)[0] == 2 and "--tools" in capsys.readouterr().err
    assert places(explain(folder, respond, "--tools", tools)[2]) == {"single": "handoff"}
