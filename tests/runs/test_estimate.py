import re
from pathlib import Path

import pytest
from fake_server import Raw
from scripted import faithful, play

import bench
from kestrel_bench.cli.flags import run_parser, settings_of
from kestrel_bench.core.log import Log
from kestrel_bench.runs.estimate import Speed, forecast
from kestrel_bench.runs.plan import Plan
from kestrel_bench.runs.play import RunConfig

REFERENCE = Path(__file__).parents[2] / "results" / "reference"
FEW = ("--pattern", "single,router", "--only", "q01,q02,q03", "--jobs", 1)


def table(capsys):
    lines = (re.split(r" {2,}", line.strip()) for line in capsys.readouterr().out.splitlines())
    return {name: cells for name, *cells in lines}


def figures(cell):
    return [float(number.replace(",", "")) for number in re.findall(r"\d[\d,.]*", cell)]


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_with_no_log_it_probes_and_writes_nothing(tmp_path, capsys):
    run = play(tmp_path / "new", *FEW, "--estimate", "--price", 1, 1, respond=counting)
    rows = table(capsys)
    assert (run.code, list(tmp_path.iterdir()), len(run.requests)) == (0, [], 2)
    assert rows["Episodes"] == ["0", "6", "6"] and len(figures(rows["Time"][2])) == 3
    expected, low, high = figures(rows["Tokens"][2])
    assert figures(rows["Money"][2])[0] == pytest.approx(expected / 1e6, rel=0.1)
    spent = sum(r.prompt_tokens + r.completion_tokens for r in play(tmp_path, *FEW).records)
    assert low < spent < high


def counting(body):
    return faithful(body | {"messages": [{"role": "system", "content": ""}, *body["messages"]]})


def test_with_a_log_it_makes_no_call_and_changes_no_file(tmp_path, capsys, monkeypatch):
    first = play(tmp_path, "--pattern", "single", "--only", "q01,q02", "--price", 1, 1)
    spent = sum(r.prompt_tokens + r.completion_tokens for r in first.records)
    before, _ = files(tmp_path), capsys.readouterr()
    assert play(tmp_path, *FEW, "--estimate").requests == []
    rows = table(capsys)
    assert (rows["Episodes"], figures(rows["Tokens"][0])) == (["2", "4", "6"], [spent])
    assert "$" in rows["Money"][1]

    monkeypatch.setattr(bench, "SINGLE", "Now stale.\n\n{policies}")
    play(tmp_path, *FEW, "--estimate", respond=counting)
    assert (table(capsys)["Episodes"], files(tmp_path)) == (["0", "6", "6"], before)


def test_a_probe_that_fails_says_why(tmp_path, capsys):
    assert play(tmp_path, *FEW, "--estimate", respond=lambda _: Raw(401, "bad key")).code == 1
    assert "bad key" in capsys.readouterr().err


def test_twenty_episodes_foretell_a_real_run_as_well_as_the_manual_says():
    args = run_parser(bench.EXPERIMENT).parse_args(["--suite", "easy", "--round", "questions"])
    episodes = Plan(bench.EXPERIMENT, settings_of(bench.EXPERIMENT, args)).episodes
    costs = {
        r.key: {"tokens": r.tokens, "seconds": r.seconds, "dollars": None}
        for r in Log(REFERENCE / "bench-smollm3-3b-q4-0-easy-shop-da5eea16")
    }
    logged = [(planned, costs[planned.key]) for planned in episodes[:20]]
    config = RunConfig(bench.EXPERIMENT, {"main": 16384})
    found = forecast(config, episodes[20:], logged, {}, Speed())
    for unit, ratio in ("tokens", 1.39), ("seconds", 1.72):
        whole, so_far = (
            sum(c[unit] for c in own) for own in (costs.values(), [c for _, c in logged])
        )
        expected, low, high = (so_far + value for value in found[unit])
        assert round(expected / whole, 2) == ratio and low < whole < high
