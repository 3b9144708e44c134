import json
import random
import re
from decimal import Decimal

import pytest
from scripted import View, in_order
from study_fixtures import TEXTS, junk_model, play_study

from studies.ledger import arms as ledger
from studies.ledger.world import Account, fates, generate, statement
from studies.shared import read_json, read_number

ARMS = list(ledger.EXPERIMENT.patterns)
SMALL = ("--records", 5, "--hops", 3, "--ledgers", 1)


def rows_in(text):
    if text.startswith("["):
        return json.loads(text)
    return [
        {
            "id": re.search(r"AC-\d+", line)[0],
            "balance": re.search(r"[\d,]+\.\d\d", line)[0].replace(",", ""),
            "status": re.search("active|frozen|closed", line)[0],
        }
        for line in text.splitlines()
        if "AC-" in line
    ]


def faithful(body, change=lambda rows: rows):
    view = View(body)
    rows = change(rows_in(view.words.split("\n\n")[0]))
    if ledger.QUESTIONS in view.words:
        groups = [[r["balance"] for r in rows if only in r["status"]] for only in ("", "active")]
        if view.tools and not view.called:
            return view.say(calls=[("add", {"numbers": " ".join(group)}) for group in groups])
        total, active = view.texts("tool") or [f"${sum(map(Decimal, g)):,}" for g in groups]
        frozen = sum(row["status"] == "frozen" for row in rows)
        answers = {"total": total, "active_total": active, "frozen_count": frozen}
        return view.say(f"Here:\n```json\n{json.dumps(answers)}\n```")
    if ledger.STRUCTURED in view.words:
        return view.say(json.dumps(rows))
    return view.say("\n".join("{id} is {status} with ${balance}.".format(**r) for r in rows))


def at_call(number, fault):
    """Faithful, but for one call of the run."""
    count = iter(range(1000))
    return lambda body: fault(body) if next(count) == number else faithful(body)


def drop(body):
    return faithful(body, lambda rows: rows[1:])


def cent(body):
    def change(rows):
        return [
            {**rows[0], "balance": str(Decimal(rows[0]["balance"]) + Decimal("0.01"))},
            *rows[1:],
        ]

    return faithful(body, change)


def run(folder, *flags, respond=faithful, pages=False):
    return play_study(ledger, folder, flags, respond, pages)


def test_a_faithful_model_gets_full_marks_in_every_arm_and_a_rerun_calls_nothing(tmp_path):
    outcome = run(tmp_path, "--ledgers", 1, pages=True)
    assert len(outcome.records) == 10
    for record in outcome.records:
        measures = record["measures"]
        assert (record["score"], measures["in_head"], measures["with_tool"]) == (1, 1, 1)
        assert measures["intact"] in ([12] * 4, [20] * 6)
        carried = [c for c in record["calls"] if not c["agent"].startswith("final")]
        assert measures["handoff_tokens"] == sum(c["usage"]["completion_tokens"] for c in carried)
    assert "Empty success" in (outcome.folder / "README.md").read_text("utf-8")
    assert (outcome.folder / "ledger.png").is_file()
    assert run(tmp_path, "--ledgers", 1).requests == []


def test_quick_is_one_task_in_every_arm_and_a_faithful_model_fits(tmp_path):
    records = run(tmp_path, "--quick").records
    assert [(r["pattern"], r["score"], r["measures"]["with_tool"]) for r in records] == [
        (arm, 1, 1) for arm in ARMS
    ]


def test_a_model_that_says_nothing_scores_zero_and_is_no_empty_success(tmp_path):
    records = run(tmp_path, "--quick", respond=in_order({"content": ""})).records
    assert [(r["score"], r["ending"], r["failed_call"]) for r in records] == [(0, "empty", 0)] * 5
    assert not any(r["measures"]["empty_success"] for r in records)


@pytest.mark.parametrize("arm", ["verbatim", "structured", "summary"])
@pytest.mark.parametrize(("fault", "cause"), [(drop, "record_dropped"), (cent, "record_changed")])
def test_a_fault_is_counted_exactly_and_placed_at_its_hop(tmp_path, arm, fault, cause):
    record = run(tmp_path, *SMALL, "--pattern", arm, respond=at_call(2, fault)).record
    assert (record["score"], record["cause"], record["failed_call"]) == (0.8, cause, 2)
    assert record["measures"]["intact"] == [5, 5, 4, 4]
    assert record["measures"]["with_tool"] < 1


def test_the_schema_check_stops_a_dropped_record_but_cannot_see_a_cent(tmp_path):
    flags = (*SMALL, "--pattern", "validated")
    record = run(tmp_path / "a", *flags, respond=at_call(2, drop)).record
    assert (record["cause"], record["measures"]["stopped_at"]) == ("stopped", 2)
    assert (record["score"], len(record["calls"])) == (0, 3)
    assert run(tmp_path / "b", *flags, respond=at_call(2, cent)).record["score"] == 0.8


@pytest.mark.parametrize("fault", [drop, cent])
def test_the_store_is_safe_from_a_relay_but_not_from_the_extractor(tmp_path, fault):
    flags = (*SMALL, "--pattern", "store")
    outcome = run(tmp_path / "a", *flags, respond=at_call(2, fault))
    assert outcome.record["score"] == 1
    assert [View(body).words.count("AC-") for body in outcome.requests[1:4]] == [2, 2, 1]
    assert run(tmp_path / "b", *flags, respond=at_call(0, fault)).record["score"] == 0.8


def test_a_cheerful_note_without_the_ledger_is_an_empty_success(tmp_path):
    respond = in_order({"content": "All of the accounts are in good order."})
    outcome = run(tmp_path, "--quick", respond=respond, pages=True)
    causes = [record["cause"] for record in outcome.records]
    assert causes == ["empty_success"] * 3 + ["stopped"] * 2
    page = (outcome.folder / "README.md").read_text("utf-8")
    assert re.search(r"summary +\| +1 \| +0% \| +0% \| +100% \| +100% \| +0% \| +0: 1", page)


@pytest.mark.parametrize(("finish", "ending"), [("refusal", "refused"), ("stop", "empty")])
def test_a_blank_from_the_second_model_falls_back_and_both_are_logged(tmp_path, finish, ending):
    def respond(body):
        return View(body).say(finish=finish) if body["model"] == "cheap" else faithful(body)

    flags = ("--quick", "--pattern", "structured", "--second-model", "cheap")
    record = run(tmp_path / "a", *flags, respond=respond).record
    assert [(c["agent"], c["request"]["model"], c["ending"]) for c in record["calls"][1:3]] == [
        ("relay_1", "second", ending),
        ("relay_1_fallback", "main", "answered"),
    ]
    assert (record["score"], record["measures"]["fallbacks"]) == (1, 1)
    record = run(tmp_path / "b", *flags, "--no-fallback", respond=respond).record
    assert (record["score"], record["ending"], record["failed_call"]) == (0, ending, 1)


def test_junk_is_scored_and_never_an_error(tmp_path):
    def sound(body):
        try:
            return faithful(body)
        except (ValueError, TypeError, LookupError, ArithmeticError, RecursionError):
            return View(body).say("Lost.")

    respond = junk_model(1, ["id", "balance", "status", "total", "frozen_count"], sound)
    flags = ("--records", 3, "--hops", 1, "--ledgers", 20)
    records = run(tmp_path, *flags, respond=respond).records
    assert len(records) == 100
    assert [r["explanation"] for r in records if r["ending"] == "error"] == []


THREE = (
    Account("AC-3001", Decimal("1240.51"), "active"),
    Account("AC-3002", Decimal("310.07"), "active"),
    Account("AC-3003", Decimal("9000.99"), "frozen"),
)


@pytest.mark.parametrize(
    "text",
    [
        "AC-3001,1240.51,active\nAC-3002,310.07,active\nAC-3003,9000.99,frozen",
        "|AC-3001|$1,240.51|Active|\n|AC-3002|310.07|Active|\n|AC-3003|9,000.99|Frozen|",
        "Active: AC-3001 ($1,240.51), AC-3002 ($310.07), frozen: AC-3003 ($9,000.99).",
        "AC-3001 ($1,240.51) and AC-3002 ($310.07) are active, while AC-3003 ($9,000.99) is frozen",
        "**Active accounts (2):**\n- 3001: $1,240.51\n- 3002: $310.07\n## Frozen\n- 3003: 9000.99",
        "We hold $1,240.51 in AC-3001 and $310.07 in AC-3002, both active. "
        "The frozen AC-3003 has $9,000.99. In total $10,551.57, with 2 active and 1 frozen.",
        "AC-3003 is frozen at $9,000.99. The rest are active. AC-3001: $1,240.51; AC-3002: $310.07",
        "".join(f"- id: {a.id}\n  status: {a.status}\n  balance: {a.balance}\n" for a in THREE),
        "".join(f"{a.id} holds ${a.balance}. It is {a.status}. " for a in THREE),
        json.dumps([{"s": a.status, "b": float(a.balance), "id": a.id} for a in THREE], indent=1),
        json.dumps(
            {a.id: {"balance": str(a.balance), "status": a.status} for a in THREE}, indent=1
        ),
    ],
)
def test_any_layout_is_read_and_a_fault_in_it_is_seen(text):
    assert list(fates(text, THREE).values()) == ["intact"] * 3
    assert list(fates(text.replace("310.07", "310.08"), THREE).values())[1] == "changed"
    assert fates(re.sub("(?i)frozen", "closed", text), THREE)["AC-3003"] == "changed"
    swapped = text.replace("3001", "x").replace("3002", "3001").replace("x", "3002")
    assert list(fates(swapped, THREE).values()) == ["changed", "changed", "intact"]


def test_the_statement_reads_back_with_exactly_the_lines_that_are_left():
    for seed in range(50):
        accounts = generate(str(seed), 20)
        kept = random.Random(seed).sample(accounts, seed % 21)
        expected = {a.id: "intact" if a in kept else "dropped" for a in accounts}
        assert fates(statement(kept), accounts) == expected


def test_the_tool_adds_exactly_and_refuses_other_arithmetic():
    assert ledger.add("$1,240.51 + 310.07, 0.10,200.20") == "1750.88"
    assert {ledger.add(text) for text in ("2 * 3", "", "5 - 3", "9" * 99)} == {ledger.ADD_ERROR}


def test_json_is_found_among_prose_and_never_repaired():
    assert read_json('Draft {"a": 1}, then\n```json\n{"a": 2}\n``` see [1]') == {"a": 2}
    assert read_json('[{"a": 1}, {"a": ') is None
    assert [read_json(text) for text in TEXTS[:6]] == [None] * 6
    assert read_number("$1,240.50") == Decimal("1240.5")
    assert [read_number(value) for value in (True, "1,2", "--1", [1], "9" * 400)] == [None] * 5


def test_a_run_without_episodes_has_no_section(tmp_path):
    assert ledger.EXPERIMENT.report(tmp_path, iter([])) == ""
