"""What a record makes of absurd counts, missing models and very long replies."""

import json
from dataclasses import replace

import pytest
from fake_server import completion
from scripted import play

import bench
from kestrel_bench import main
from kestrel_bench.core import text
from kestrel_bench.core.replies import Usage, read_reply, read_usage

ONE = ("--pattern", "single", "--only", "q01")
COUNTS = ("prompt_tokens", "completion_tokens", "cached_tokens")


@pytest.mark.parametrize(
    "count", [2**64 - 1, 2**31 - 1, -1, 10**400, 1e308, True, "9"], ids=lambda n: str(n)[:9]
)
def test_an_absurd_count_from_a_server_is_unknown(count):
    usage = dict.fromkeys(COUNTS[:2], count) | {"prompt_tokens_details": {"cached_tokens": count}}
    assert read_usage(completion({"messages": []}, "So.", usage=usage)) == Usage()


def test_more_cached_than_sent_is_unknown():
    usage = {"prompt_tokens": 5, "prompt_tokens_details": {"cached_tokens": 6}}
    assert read_usage(completion({"messages": []}, "So.", usage=usage)).cached_tokens is None


@pytest.mark.parametrize("count", [2**64 - 1, 10**400, -5], ids=["wrapped", "huge", "negative"])
def test_an_absurd_count_in_a_stored_log_is_unknown(tmp_path, count):
    outcome = play(tmp_path, *ONE)
    log = outcome.folder / "episodes.jsonl"
    line = json.loads(log.read_bytes())
    for counts in (line, line["calls"][0]["usage"]):
        counts.update(dict.fromkeys(COUNTS, count))
    log.write_text(json.dumps(line) + "\n")
    record = outcome.record
    assert ([getattr(record, name) for name in COUNTS], record.calls[0].usage) == (
        [None] * 3,
        Usage(),
    )
    assert main(bench.EXPERIMENT, ["report", str(outcome.folder)]) == 0
    assert "Token counts are unknown for 1" in (outcome.folder / "README.md").read_text("utf-8")


@pytest.mark.parametrize("name", ["judge", "second"])
def test_a_model_that_the_run_lacks_is_warned_of_and_noted_until_it_is_mended(
    tmp_path, capsys, name
):
    def mine(episode):
        return bench.converse(episode, bench.Agent("agent", "Answer.", model=model))

    what, said = replace(bench.EXPERIMENT, patterns={"single": mine}), f"the model '{name}'"
    for model, calls in ((name, 1), (name, 0), ("main", 0)):
        outcome = play(tmp_path, *ONE, experiment=what, respond=lambda b: completion(b, "So."))
        noted = said in (outcome.folder / "README.md").read_text("utf-8")
        warned = said in capsys.readouterr().err
        assert (len(outcome.requests), warned, noted) == (calls, model == name, model == name)


@pytest.mark.parametrize("start", ["```", "```json\n[", '{"name"', "<think>", "&", "1"])
@pytest.mark.parametrize("filler", ["\n", "a", "1"])
def test_a_very_long_reply_is_read_and_shown(start, filler):
    content = start + filler * 300_000 + "."  # a quadratic expression takes minutes
    response = {"choices": [{"message": {"content": content}}]}
    reply = read_reply({"messages": [], "tools": [{}]}, response, Usage(), None)
    assert reply.ending == ("empty" if start == "<think>" else "answered")
    assert text.markdown(content.replace("\n", " ")).endswith(".")
