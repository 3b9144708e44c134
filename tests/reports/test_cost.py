import random

import pytest
from logs import call, record, summary_of

from kestrel_bench.reports.write import as_json

SYSTEM = "s" * 894  # 900 characters with its role
TOOLS = [{"type": "function", "function": {"name": "load_skill"}}]


def question(letter):
    return letter * 96  # 100 characters with its role


@pytest.fixture
def read(tmp_path):
    """Prompt tokens under a perfect cache, in all, for episodes given as lists of calls."""

    def total(*episodes, seeds=(42,)):
        log = [
            record(task=f"t{number}", calls=calls, seed=seed)
            for number, calls in enumerate(episodes)
            for seed in seeds
        ]
        [row] = summary_of(tmp_path, log).rows
        return round((row.cost.new - row.cost.written) * row.scored)

    return total


def test_costs_are_means_over_scored_episodes(tmp_path):
    log = [
        record(task="a", calls=[call(prompt=100, written=10), call(prompt=200, cached=110)]),
        record(task="b", score=0, calls=[call(prompt=100, written=60, cached=90)]),
        record(task="c", score=None, tokens=99_000),
    ]
    [row] = summary_of(tmp_path, log).rows
    cost = row.cost
    assert (cost.sent, cost.cached, cost.read, cost.written) == (200, 100, 100, 40)
    assert (row.avg_tokens, row.avg_calls, cost.seconds) == (240, 1.5, 0.75)
    assert cost.tokens_per_correct == 480


def test_unknown_counts_are_never_zero(tmp_path):
    [row] = summary_of(tmp_path, [record(tokens=None)]).rows
    assert row.avg_tokens is None
    assert {value for name, value in vars(row.cost).items() if name != "seconds"} == {None}

    log = [record(task="a", tokens=None), record(task="b", calls=[call(cached=None)])]
    summary = summary_of(tmp_path, log)
    [row] = summary.rows
    assert (row.avg_tokens, row.unknown_tokens, row.cost.new) == (110, 1, 110)
    assert (row.cost.cached, row.cost.read) == (None, None)
    assert "unknown for 1 of 2 episodes" in summary.notes[0]


def test_a_shared_system_prompt_is_read_once(read):
    assert read(*([call(SYSTEM, question(c), prompt=250)] for c in "abc")) == 225 + 3 * 25


def test_a_repeated_request_is_read_once(read):
    assert read([call(prompt=250)], [call(prompt=250)]) == 250


def test_each_seed_has_its_own_cache(read):
    assert read([call(prompt=250)], seeds=(-1, -2, 42)) == 750


def test_each_pattern_and_condition_has_its_own_cache(tmp_path):
    log = [record("single"), record("skills"), record("skills", condition="x")]
    assert [row.cost.new for row in summary_of(tmp_path, log).rows] == [110] * 3


@pytest.mark.parametrize("other", [{"tools": TOOLS}, {"model": "second"}])
def test_other_tools_or_another_model_share_nothing(read, other):
    assert read([call(prompt=250)], [call(prompt=300, **other)]) == 550


def test_what_the_model_wrote_is_already_cached(read):
    first = call(SYSTEM, "a", reply="Mine.", prompt=250, written=40)
    assert read([first, call(SYSTEM, "a", "Mine.", "b", prompt=300)]) == 250 + 10
    assert read([first, call(SYSTEM, "a", "Not mine.", "b", prompt=300)]) == 300


def test_a_tool_call_that_the_model_wrote_is_already_cached(read):
    raw = [{"id": "xyz", "function": {"name": "load_skill", "arguments": '{"name":"a"}'}}]
    first = call(SYSTEM, "a", reply=None, tool_calls=raw, tools=TOOLS, prompt=250, written=20)
    result = {"role": "tool", "tool_call_id": "call00001", "content": "The policy."}
    second = call(SYSTEM, "a", first.reply.as_message(), result, tools=TOOLS, prompt=1270)
    assert read([first, second]) == 250 + 1000


def test_a_handoff_reads_the_conversation_again(read):
    first = call("desk", "a", reply="Over to you.", prompt=50)
    assert read([first, call(SYSTEM, "a", "Over to you.", "b", prompt=300)]) == 350


def test_reasoning_that_is_not_sent_back_does_not_hide_the_next_message(read):
    first = call(SYSTEM, "a", reply="x" * 91, reasoning="Hm.", prompt=250, written=45)
    assert read([first, call(SYSTEM, "a", "x" * 91, question("b"), prompt=300)]) == 250 + 25


def test_the_order_of_the_log_changes_nothing(tmp_path):
    rng, log = random.Random(7), []
    for number in range(40):
        system, text = rng.choice([SYSTEM, "short"]), "q" * rng.randint(1, 30)
        first = call(system, text, reply=rng.choice("xy"), prompt=rng.randint(200, 300))
        second = call(system, text, "x", "more", prompt=rng.randint(300, 400))
        log.append(record(task=f"t{number}", score=rng.random(), calls=[first, second]))
    expected = summary_of(tmp_path, log)
    assert 0 < expected.rows[0].cost.new < expected.rows[0].avg_tokens
    for _ in range(3):
        rng.shuffle(log)
        found = summary_of(tmp_path, log)
        assert (found.entries, as_json(found)) == (expected.entries, as_json(expected))
