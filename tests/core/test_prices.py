import csv
import json
from dataclasses import replace

import pytest
from logs import call, record
from scripted import play

import bench
from kestrel_bench import main
from kestrel_bench.core.prices import Price, dollars, money
from kestrel_bench.core.records import Record

PRICES = {"main": Price(2, 10, 0.5), "second": Price(1, 1, 1)}
ONE = ("--pattern", "single", "--only", "q01")


def test_each_call_is_priced_by_its_model_and_its_cache():
    calls = [call(prompt=1000, cached=400, written=50), call(prompt=90, model="second")]
    episode = Record(record(calls=calls))
    assert money(episode, PRICES) == pytest.approx((600 * 2 + 400 * 0.5 + 50 * 10 + 100) / 1e6)
    assert money(episode, {"main": PRICES["main"]}) is None
    assert money(episode, {}) is None


def test_an_unknown_count_is_not_free_and_an_unknown_cache_is_no_discount():
    assert money(Record(record(tokens=None)), PRICES) is None
    assert money(Record(record(calls=[call(cached=None)])), PRICES) == pytest.approx(300 / 1e6)


def test_a_small_amount_is_never_shown_as_nothing():
    shown = [dollars(amount) for amount in (0, 0.000123, 0.0999, 0.05, 1234.5)]
    assert shown == ["$0.00", "$0.00012", "$0.10", "$0.050", "$1,234.50"]


def test_a_finished_run_is_priced_with_no_call_and_keeps_its_prices(tmp_path, capsys):
    first = play(tmp_path, *ONE)
    assert "$" not in capsys.readouterr().out
    priced = play(tmp_path, *ONE, "--price", "$2", "10")
    assert (priced.folders, priced.requests) == (first.folders, [])
    play(tmp_path, *ONE)
    capsys.readouterr()

    assert main(bench.EXPERIMENT, ["report", str(first.folder), "--csv"]) == 0
    cost = (first.record.prompt_tokens * 2 + first.record.completion_tokens * 10) / 1e6
    assert f" {1000 * cost:.2f}\n" in capsys.readouterr().out
    [row] = json.loads((first.folder / "summary.json").read_text())["rows"]
    [line] = csv.DictReader((first.folder / "episodes.csv").read_text().splitlines())
    assert row["cost"]["money"] == float(line["money"]) == pytest.approx(cost)


@pytest.mark.parametrize(
    "flags",
    [
        "",
        "5",
        "1 2 3 4 5",
        "-1 2",
        "nan 1",
        "0,15 0,60",
        "0,150 1",
        ".50 0",
        "1 2 --second-model m",
    ],
)
def test_a_price_that_is_incomplete_or_half_eaten_by_a_shell_is_refused(flags, capsys):
    experiment = replace(bench.EXPERIMENT, second_model=True)
    assert main(experiment, ["--base-url", "unused", "--price", *flags.split()]) == 2
    assert "--price" in capsys.readouterr().err


def test_an_experiment_keeps_a_price_flag_of_its_own(tmp_path):
    experiment = replace(bench.EXPERIMENT, flags=lambda parser: parser.add_argument("--price"))
    run = play(tmp_path, *ONE, "--price", "high", experiment=experiment)
    assert (run.code, run.record.options["price"]) == (0, "high")
