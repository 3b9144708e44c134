"""What retrieval, vote and cheap_specialists send, and what they answer."""

import json
from dataclasses import replace
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scripted import View, in_order, play

from kestrel_bench import Document
from kestrel_bench.suites.passages import passages, searcher
from studies import decide

ALONE = replace(decide.EXPERIMENT, steer=None, report=None)


def one(tmp_path, pattern, *flags, **more):
    with patch("kestrel_bench.runs.runner.publish"):  # the reports take longer than the episode
        return play(
            tmp_path, f"--pattern={pattern}", "--only=q01", *flags, experiment=ALONE, **more
        )


@pytest.mark.parametrize(
    ("question", "said", "calls", "score"),
    [
        ({"answer": 5}, ["5", "$5.00", "6"], 2, 1),
        ({"answer": 5}, ["5", "6", "6"], 3, 0),
        ({"answer": 5}, ["6", "5", "5"], 3, 1),
        ({"answer": 5}, ["5", "", ""], 3, 1),
        ({"answer": "North"}, ["north.", "North"], 2, 1),
        ({"answer": "yes", "type": "yes_no"}, ["Yes, it is.", "yes"], 2, 1),
        ({"answer": "B", "type": "choice"}, ["(b)", "B"], 2, 1),
        ({"answer": ["red", "blue"], "type": "set"}, ["red, blue", "Blue, red"], 2, 1),
        # Only the answer key could tell that the first two agree.
        ({"answer": "red", "type": "contains"}, ["it is red", "red, always", "blue"], 3, 0),
    ],
)
def test_a_vote_takes_the_majority_of_differing_samples(tmp_path, question, said, calls, score):
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs/a.md").write_text("Anything.")
    line = {"id": "q01", "question": "Which?\nA) this\nB) that", **question}
    (tmp_path / "questions.jsonl").write_text(json.dumps(line))
    respond = in_order(*({"content": f"ANSWER: {text}"} for text in said))
    out = one(tmp_path / "results", "vote", "--suite", tmp_path, respond=respond)
    assert len({body["seed"] for body in out.requests}) == len(out.requests) == calls
    assert {body["temperature"] for body in out.requests} == {0.7}
    assert out.record.score == score


def test_cheap_specialists_differ_from_subagents_in_the_specialists_model_alone(tmp_path):
    out = one(tmp_path, "subagents,cheap_specialists", "--second-model", "scripted")
    plain, cheap = ([call.request for call in record.calls] for record in out.records)
    assert [request["model"] for request in cheap] == ["main", "second", "main"]
    assert [{**request, "model": "main"} for request in cheap] == plain


def test_retrieval_sees_the_passages_that_it_searched_for(tmp_path):
    search = {"calls": [("search", {"query": "restocking fees"}), ("search", {"query": "?!"})]}
    out = one(tmp_path, "retrieval", respond=in_order(search, {"content": "ANSWER: 1"}))
    found, nothing = View(out.requests[1]).texts("tool")
    assert found.startswith("[returns > ") and "restocking fee" in found
    assert nothing.startswith("No passage")
    assert out.record.calls[1].docs == []


def test_search_finds_a_row_with_its_header_and_words_in_any_script():
    rows = "".join(f"| Zone {n} | {n * 7}.50 dollars a parcel |\n" for n in range(100))
    table = Document("rates", "", f"# Rates\n## Post\n| Zone | Price |\n|---|---|\n{rows}")
    search = searcher((table, Document("jp", "", "送料は五百円です。\n\n# 返品\n返品は無料。")))
    assert search("zones 93")[0].startswith("[rates > Rates > Post]\n| Zone | Price |\n")
    assert "| Zone 93 |" in search("zones 93")[0]
    assert search("送料")[0] == "[jp]\n送料は五百円です。"
    assert search("unheard") == []


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(["\n", "\n\n", " ", "| a |", "word " * 150, "x" * 1500])))
def test_passages_are_short_and_lose_nothing(parts):
    found = [text.partition("\n")[2] for text in passages(Document("d", "", "".join(parts)))]
    assert "".join("".join(found).split()) == "".join("".join(parts).split())
    assert all(len(text) < 1010 for text in found)


def library(folder, size, **settings):
    (folder / "docs").mkdir(parents=True)
    for n in range(size):
        (folder / f"docs/rule{n:04}.md").write_text(
            f"# Rule {n:04}\n\nThe fee of item{n:04} is {n}."
        )
    turns = ["What is the fee of item0007?", "And twice that?"]
    (folder / "questions.jsonl").write_text(json.dumps({"id": "q01", "turns": turns, "answer": 14}))
    (folder / "suite.yaml").write_text(json.dumps({"business": "a library", **settings}))
    return "--suite", folder


def test_rag_answers_each_turn_in_one_call_with_the_passages_for_all_turns_so_far(tmp_path):
    respond = in_order({"content": "ANSWER: 14"})
    out = one(tmp_path / "results", "rag", *library(tmp_path, 20), respond=respond)
    assert (len(out.requests), out.record.score) == (2, 1) and "tools" not in out.requests[0]
    assert all("item0007 is 7" in turn for turn in View(out.requests[1]).texts("user"))


@pytest.mark.parametrize("pattern", ["rag", "retrieval"])
def test_prompts_do_not_grow_with_the_documents(tmp_path, pattern):
    def requests(size):
        respond = in_order(
            {"calls": [("search", {"query": "item0007"})]}, {"content": "ANSWER: 14"}
        )
        flags = library(tmp_path / str(size), size)
        return one(tmp_path / f"results{size}", pattern, *flags, respond=respond).requests

    assert requests(200) == requests(1000)


@pytest.mark.parametrize("route", ["None", "**none.**", "N/A", "no specialist covers this"])
def test_a_router_that_picks_nobody_lets_the_combiner_answer(tmp_path, route):
    respond = in_order({"content": f"ROUTE: {route}"}, {"content": "ANSWER: NOT STATED"})
    out = one(tmp_path, "router", respond=respond)
    assert [call.agent for call in out.record.calls] == ["router", "combiner"]
    assert "Report from" not in View(out.requests[1]).everything


@pytest.mark.parametrize("route", ["billing", "nonesuch"])
def test_an_unknown_route_is_still_refused(tmp_path, route):
    out = one(tmp_path, "router", respond=in_order({"content": f"ROUTE: {route}"}))
    assert {call.agent for call in out.record.calls} == {"router"}
