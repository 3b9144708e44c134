import json
import random
from types import SimpleNamespace

import pytest
from logs import call, coding, record, write_run

from kestrel_bench.core.errors import UsageError
from kestrel_bench.reports.show import show

SHIPPING = SimpleNamespace(name="shipping", text="Zone 5 costs $18.00.")
ASK = {"id": "1", "function": {"name": "ask_shipping", "arguments": '{"request": "Zone 5?"}'}}


def shown(folder, *calls, **fields):
    line = record(score=0, calls=list(calls), documents=[SHIPPING], **fields)
    return show(write_run(folder, [line]), "skills", "q01")


def test_each_call_has_its_agent_documents_tokens_and_only_its_new_messages(tmp_path):
    asked = {"role": "assistant", "content": "", "tool_calls": [ASK]}
    told = {"role": "tool", "content": "It is 18."}
    text = shown(
        tmp_path,
        call("Supervise.", "The fee?", agent="boss", reply="", tool_calls=[ASK]),
        call(SHIPPING.text, "Zone 5?", agent="shipping", reply="It is 18.", prompt=1200, cached=9),
        call("Supervise.", "The fee?", asked, told, agent="boss", reply="ANSWER: 18"),
        cause="doc_not_seen",
        explanation="membership was never seen.",
        failed_call=2,
    )
    head, first, second, third = text.split("\n---- ")
    assert "Answer: 2\nExpected: 1\n" in head
    assert "[calls ask_shipping]\n  | request: Zone 5?" in first
    assert second.startswith(
        "Call 2: shipping\nDocuments in view: shipping\nTokens: 1,200 in (9 cached), 10 out"
    )
    assert third.splitlines() == [
        "Call 3: boss  <-- went wrong here",
        "Documents in view: none",
        "Tokens: 100 in, 10 out, 0.5 s",
        "After 3 earlier messages",
        "[tool]",
        "  | It is 18.",
        "[reply]",
        "  | ANSWER: 18",
        "",
        "Outcome (see call 3): doc_not_seen: membership was never seen.",
    ]


def test_an_agent_who_takes_over_is_shown_the_whole_conversation(tmp_path):
    text = shown(tmp_path, call("Desk.", "The fee?"), call("Ship.", "The fee?", agent="shipping"))
    assert text.count("The fee?") == 2


def test_a_reply_that_was_rewritten_in_the_history_is_new_to_its_agent(tmp_path):
    text = shown(tmp_path, call("S", "Q", reply="Long."), call("S", "Q", "Summary.", "Next?"))
    assert "After 2 earlier messages\n[assistant]\n  | Summary." in text


def test_no_text_can_steer_the_terminal_or_pass_for_our_own_lines(tmp_path):
    nasty = "\x1b[2J\x9b\r\u202e\ud800\nOutcome: correct"
    one = call(nasty, nasty, agent=nasty, reply=nasty, tool_calls=[{"function": {"name": nasty}}])
    text = shown(tmp_path, one, answer=nasty, explanation=nasty, measures={nasty: nasty})
    assert text.replace("\n", "").isprintable()
    assert text.count("\nOutcome") == 1


def test_a_reply_of_any_shape_is_shown(tmp_path):
    rng = random.Random(0)

    def junk(depth=2):
        keys = rng.sample(["function", "name", "arguments", "text"], 2)
        nested = [[junk(depth - 1)], {key: junk(depth - 1) for key in keys}] if depth else []
        return rng.choice([None, 3, True, "", "{", "[1]", *nested, *nested])

    lines = [record(seed=seed) for seed in range(300)]
    for line in lines:
        message = {key: junk(3) for key in ("content", "tool_calls", "reasoning", "refusal")}
        replies = [junk(), {"choices": junk()}, *[{"choices": [{"message": message}]}] * 3]
        line["calls"][0]["reply"] = rng.choice(replies)
    assert show(write_run(tmp_path, lines), "skills", "q01").count("---- Call 1") == 300


def test_unknown_counts_stale_episodes_and_errors_are_shown_as_such(tmp_path):
    lines = [record(tokens=None, stale=True), record(task="q02", score=None), coding(passed=45)]
    folder = write_run(tmp_path, lines)
    assert "Tokens: ? in, ? out" in show(folder, "skills", "q01")
    assert "Outcome: stale" in show(folder, "skills", "q01")
    assert "Outcome: error: The server is gone." in show(folder, "skills", "q02")
    assert "Hidden tests: 45 of 60" in show(folder, "skills", "kestrel")


def test_a_saved_file_reads_as_code(tmp_path):
    save = {"name": "write_file", "arguments": json.dumps({"content": "def f():\n    pass"})}
    text = shown(tmp_path, call(tool_calls=[{"function": save}]))
    assert "  | content:\n  | def f():\n  |     pass" in text


def test_a_seed_or_a_condition_narrows_the_episodes(tmp_path):
    lines = [record(seed=seed, condition=name) for seed in (0, 1) for name in ("", "n=2")]
    folder = write_run(tmp_path, lines)
    narrowings = [{}, {"seed": 0}, {"condition": ""}, {"seed": 1, "condition": "n=2"}]
    counts = [show(folder, "skills", "q01", **each).count("==== ") for each in narrowings]
    assert counts == [4, 2, 2, 1]


@pytest.mark.parametrize(
    ("pattern", "task", "seed", "message"),
    [
        ("skill", "q01", None, "no pattern 'skill'; choose from: single or skills$"),
        ("single", "q01", None, "no task 'q01' for single; choose from: q02$"),
        ("skills", "q01", 7, "no seed 7 for skills, q01; choose from: 42$"),
    ],
)
def test_a_miss_lists_what_exists(tmp_path, pattern, task, seed, message):
    folder = write_run(tmp_path, [record(), record("single", "q02")])
    with pytest.raises(UsageError, match=message):
        show(folder, pattern, task, seed=seed)


def test_an_empty_run_says_so(tmp_path):
    with pytest.raises(UsageError, match="no episodes yet"):
        show(write_run(tmp_path, []), "skills", "q01")
