"""Each remedy changes the one thing that it names."""

import json

import pytest
from logs import scores, write_run
from scripted import View, as_published, faithful, finish, notes, play

import bench
from studies.remedies import EXPERIMENT


def careful(body):
    """`faithful`, but it fills in a checklist, and reports to an owner when told to."""
    view = View(body)
    response = faithful(body)
    calls = response["choices"][0]["message"].get("tool_calls", [])
    if "In place of finishing" in view.system and not (
        calls and calls[0]["function"]["name"] == "transfer_to"
    ):
        return view.say(notes(view))
    if calls and calls[0]["function"]["name"] == "transfer_to" and "facts_found" in str(body):
        arguments = json.loads(calls[0]["function"]["arguments"])
        fields = {"facts_found": "see above", "still_needed": "the rest"}
        return view.say(notes(view), [("transfer_to", arguments | fields)])
    return response


def run(tmp_path, pattern, task="q05", respond=careful):
    flags = ("--pattern", pattern, "--only", task)
    return play(tmp_path / pattern, *flags, respond=respond, experiment=EXPERIMENT)


def test_a_careful_model_gets_full_marks_and_each_variant_is_paired_with_its_plain_pattern(
    tmp_path,
):
    flags = ("--only", "q01,q05,q09,q16,kestrel")
    outcome = play(tmp_path, *flags, respond=careful, experiment=EXPERIMENT, slots=4)
    assert [record.score for record in outcome.records] == [1] * (4 * 16 + 8)
    summary = json.loads((outcome.folder / "summary.json").read_text("utf-8"))
    pairs = {frozenset((each["a"], each["b"])) for each in summary["comparisons"]}
    assert pairs == set(map(frozenset, EXPERIMENT.baselines.items()))


@pytest.mark.parametrize(
    ("variant", "changed"),
    [
        ("warned", {"tools"}),
        ("no_ownership", {"system"}),
        ("carried", {"system"}),
        ("checklist", {"tools", "history"}),
    ],
)
def test_only_the_named_part_of_the_requests_changes(tmp_path, variant, changed):
    def parts(pattern):
        bodies = run(tmp_path, pattern).requests
        return {
            "system": [body["messages"][0] for body in bodies],
            "history": [body["messages"][1:] for body in bodies],
            "tools": [body["tools"] for body in bodies],
        }

    plain, varied = parts("handoffs"), parts(variant)
    assert {part for part in plain if plain[part] != varied[part]} == changed


def test_a_document_without_its_ownership_sentence_still_counts_as_seen(tmp_path):
    outcome = run(tmp_path, "no_ownership")
    assert "Membership team" not in View(outcome.requests[1]).system
    assert [call["docs"] for call in outcome.record.line["calls"]] == [
        [],
        ["shipping"],
        ["membership"],
    ]


def test_carried_documents_are_enough_for_a_relay_that_passes_no_figure_on(tmp_path):
    def silent(body):
        view = View(body)
        return finish(view) if view.role == "membership" else as_published(body)

    assert run(tmp_path, "handoffs", "kestrel", silent).record.score == 0
    assert run(tmp_path, "carried", "kestrel", silent).record.score == 1


def test_a_transfer_without_its_checklist_is_refused(tmp_path):
    outcome = run(tmp_path, "checklist", respond=faithful)
    assert "facts_found, still_needed" in outcome.requests[1]["messages"][-1]["content"]
    assert View(outcome.requests[1]).role == "front_desk"


def test_the_owner_speaks_last_and_saves_the_file(tmp_path):
    outcome = run(tmp_path, "one_owner", "kestrel")
    assert outcome.record.measures["writer"] == "front_desk"
    views = map(View, outcome.requests)
    assert {view.role for view in views if "write_file" in view.tools} == {"front_desk"}


def test_a_subagent_gets_the_turns_so_far_and_no_later_one(tmp_path):
    def terse(body):
        view = View(body)
        if view.role == "supervisor" and body["messages"][-1]["role"] == "user":
            return view.say(calls=[("ask_shipping", {"request": "Fee?"})])
        return view.say("ANSWER: 1")

    views = [View(body) for body in run(tmp_path, "verbatim", "q13", terse).requests]
    first, second = [view.words for view in views if view.role == "shipping"]
    assert "87215" in first and "Express" not in first
    assert "87215" in second and "Express instead" in second


def test_the_owner_is_asked_for_the_answer_no_more_often_than_in_plain_handoffs(tmp_path):
    last = View(run(tmp_path, "one_owner").requests[-1])
    assert "taken over again" in last.words and last.words.count("ANSWER:") == 1


REQUEST = bench.ASK_FOR_ANSWER.format(form="number")


@pytest.mark.parametrize("plain", ["single", "skills", "subagents", "handoffs", "router"])
def test_asked_last_moves_the_request_to_one_more_call_and_changes_nothing_else(tmp_path, plain):
    def unasked(body):
        return json.loads(json.dumps(body).replace(json.dumps(f"\n\n{REQUEST}")[1:-1], ""))

    before = run(tmp_path, plain, respond=lambda body: careful(unasked(body)))
    after = run(tmp_path, f"asked_last_{plain}")
    *work, last = after.requests
    assert sorted(map(json.dumps, work)) == sorted(map(json.dumps, unasked(before.requests)))
    assert {**last, "messages": last["messages"][:-2]} == work[-1]
    assert last["messages"][-1] == bench.user(REQUEST)
    assert (after.record.score, len(after.record.line["calls"])) == (1, len(before.requests) + 1)


@pytest.mark.parametrize("plain", ["single", "router"])
def test_asked_last_asks_in_every_turn_and_remembers_the_working(tmp_path, plain):
    def respond(body):
        view = View(body)
        if view.role == "router":
            return view.say("ROUTE: shipping")
        return view.say("ANSWER: 1" if view.texts("user")[-1] == REQUEST else "My working.")

    views = [View(b) for b in run(tmp_path, f"asked_last_{plain}", "q13", respond).requests]
    assert sum(view.texts("user")[-1] == REQUEST for view in views) == 2
    assert views[-1].texts("assistant")[0].startswith("My working.")
    assert "ANSWER: 1" in "".join(views[-1].texts("assistant"))


@pytest.mark.parametrize(("loads", "ending"), [(14, "answered"), (15, "step_limit")])
def test_asked_last_has_as_many_calls_for_the_work_as_its_plain_pattern(tmp_path, loads, ending):
    def slow(body):
        view = View(body)
        calls = [("load_skill", {"name": "shipping"})] * (len(view.called) < loads)
        return view.say("ANSWER: 1", calls)

    for pattern in ("skills", "asked_last_skills"):
        assert run(tmp_path, pattern, respond=slow).record.ending == ending


def test_asked_last_gives_a_cut_off_reply_no_second_try(tmp_path):
    def rambling(body):
        return View(body).say("However,", finish="length")

    record = run(tmp_path, "asked_last_single", respond=rambling).record
    assert (record.ending, len(record.line["calls"])) == ("cut_off", 1)


def test_the_report_names_only_the_remedies_that_are_shown_to_matter(tmp_path):
    right = {"handoffs": 0, "carried": 12, "warned": 1, "subagents": 12, "verbatim": 0}
    lines = [line for name, n in right.items() for line in scores(name, [1] * n + [0] * (12 - n))]
    write_run(tmp_path, lines, baselines=EXPERIMENT.baselines)
    text = EXPERIMENT.report(tmp_path, [])
    assert "explain, carried is better than handoffs and verbatim is worse than subagents." in text
