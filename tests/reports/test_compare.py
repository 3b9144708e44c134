import re

import pytest
from logs import article, record, scores, write_run

from kestrel_bench.core.errors import UsageError
from kestrel_bench.reports.compare import compare


def cells(text):
    return [re.split(r" {2,}", line.strip()) for line in text.splitlines()]


def two_runs(tmp_path, **fields):
    return [
        write_run(tmp_path / "a", scores("skills", [1] * 16), model="big"),
        write_run(tmp_path / "b", scores("skills", [1] * 9 + [0] * 7), model="small", **fields),
    ]


def test_runs_on_one_suite_stand_side_by_side_and_are_paired(tmp_path):
    lines = cells(compare(two_runs(tmp_path), published=False))
    assert ["skills", "#1 big", "16/16", "81-100%", "110", "1.0"] in lines
    assert ["skills", "#2 small", "9/16", "33-77%", "110", "1.0"] in lines
    paired = ["skills #1", "skills #2", "16", "+43.8", "+11.6 to +66.2", "0.016", "0.016", "yes"]
    assert paired in lines


@pytest.mark.parametrize("other", [{"suite": "1" * 64}, {"experiment": "remedies"}])
def test_runs_on_other_tasks_are_not_paired(tmp_path, other):
    text = compare(two_runs(tmp_path, **other), published=False)
    assert "#1 and #2 are not tested in pairs" in text
    assert "Holm" not in text
    assert "SOTAAZ" not in text


def test_runs_with_no_seed_in_common_say_so(tmp_path):
    runs = [write_run(tmp_path / str(n), scores("skills", [1] * 4, seed=n)) for n in (1, 2)]
    assert "share too few tasks and seeds" in compare(runs, published=False)


def test_published_figures_are_credited_and_stand_beside_the_strict_score(tmp_path):
    log = article()
    next(r for r in log if r["pattern"] == "router" and r["score"] == 1)["cut_offs"] = 1
    text = compare([write_run(tmp_path, log)], published=True)
    lines = cells(text)
    assert ["router", "#1 scripted", "37/48", "53-91%", "36/48", "6,913", "1.0"] in lines
    assert ["router", "SOTAAZ Lab, published", "-", "-", "37/48", "6,913", "4.8"] in lines
    assert ["handoffs", "SOTAAZ Lab, published", "0, 0, 0 of 60", "14,376", "5.3"] in lines
    assert "on their own documents" in " ".join(text.split())
    assert max(map(len, text.splitlines())) <= 100


def test_a_study_has_no_published_figures(tmp_path):
    run = write_run(tmp_path, [record("store", round="ledgers")], experiment="ledger")
    with pytest.raises(UsageError, match="leave out --published"):
        compare([run], published=True)


def test_one_run_is_not_compared_with_itself(tmp_path):
    run = write_run(tmp_path, [record()])
    with pytest.raises(UsageError, match="two different runs"):
        compare([run, run / "."], published=False)


def test_an_empty_run_and_stale_episodes_are_visible(tmp_path):
    empty = write_run(tmp_path / "a", [], model="\x1b[2J")
    text = compare([empty, write_run(tmp_path / "b", [record(stale=True)])], published=False)
    assert "#2: Left out: 1 stale episode" in text
    assert "\x1b" not in text
