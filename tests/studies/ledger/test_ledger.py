import json
import re
from decimal import Decimal

import pytest
from scripted import View, in_order
from study_fixtures import TEXTS, junk_model, play_study

from studies.ledger import arms as ledger
from studies.ledger.world import generate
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


def at_call(number, fault, times=1, otherwise=faithful):
    """Faithful, but from this call of the run."""
    count = iter(range(1000))
    return lambda body: fault(body) if 0 <= next(count) - number < times else otherwise(body)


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
    # Above temperature 0, so that relays with the same request are each asked.
    return play_study(ledger, folder, ("--temperature", 0.5, *flags), respond, pages)


@pytest.mark.pixels
def test_a_faithful_model_gets_full_marks_in_every_arm_and_a_rerun_calls_nothing(tmp_path):
    outcome = run(tmp_path, "--ledgers", 1, pages=True)
    assert len(outcome.records) == 10
    for record in outcome.records:
        measures = record.measures
        assert (record.score, measures["in_head"], measures["with_tool"]) == (1, 1, 1)
        assert measures["intact"] in ([12] * 4, [20] * 6)
        carried = [c for c in record.line["calls"] if not c["agent"].startswith("final")]
        assert measures["handoff_tokens"] == sum(c["usage"]["completion_tokens"] for c in carried)
    assert "Empty success" in (outcome.folder / "README.md").read_text("utf-8")
    assert (outcome.folder / "ledger.png").is_file()
    assert run(tmp_path, "--ledgers", 1).requests == []


def test_quick_is_one_task_in_every_arm_and_a_faithful_model_fits(tmp_path):
    records = run(tmp_path, "--quick").records
    assert [(r.pattern, r.score, r.measures["with_tool"]) for r in records] == [
        (arm, 1, 1) for arm in ARMS
    ]


def test_a_model_that_says_nothing_scores_zero_and_is_no_empty_success(tmp_path):
    records = run(tmp_path, "--quick", respond=in_order({"content": ""})).records
    assert [(r.score, r.ending, r.failed_call) for r in records] == [
        (0, "empty", int(arm == "validated")) for arm in ARMS
    ]
    assert not any(r.measures["empty_success"] for r in records)


@pytest.mark.parametrize("arm", ["verbatim", "structured", "summary"])
@pytest.mark.parametrize(("fault", "cause"), [(drop, "record_dropped"), (cent, "record_changed")])
def test_a_fault_is_counted_exactly_and_placed_at_its_hop(tmp_path, arm, fault, cause):
    record = run(tmp_path, *SMALL, "--pattern", arm, respond=at_call(2, fault)).record
    assert (record.score, record.cause, record.failed_call) == (0.8, cause, 2)
    assert record.measures["intact"] == [5, 5, 4, 4]
    assert record.measures["with_tool"] < 1


def test_the_schema_check_sends_a_drop_back_once_but_cannot_see_a_cent(tmp_path):
    flags = (*SMALL, "--pattern", "validated")
    outcome = run(tmp_path / "a", *flags, respond=at_call(2, drop))
    assert (outcome.record.score, outcome.record.measures["retries"]) == (1, 1)
    assert "found 4 accounts in 4 records, not 5" in View(outcome.requests[3]).words
    record = run(tmp_path / "b", *flags, respond=at_call(2, drop, times=2)).record
    assert (record.cause, record.measures["stopped_at"]) == ("stopped", 2)
    assert (record.score, len(record.line["calls"])) == (0, 4)
    assert run(tmp_path / "c", *flags, respond=at_call(2, cent)).record.score == 0.8


@pytest.mark.parametrize("fault", [drop, cent])
def test_the_store_is_safe_from_a_relay_but_not_from_the_extractor(tmp_path, fault):
    flags = (*SMALL, "--pattern", "store")
    outcome = run(tmp_path / "a", *flags, respond=at_call(2, fault))
    assert outcome.record.score == 1
    assert [View(body).words.count("AC-") for body in outcome.requests[1:4]] == [2, 2, 1]
    assert run(tmp_path / "b", *flags, respond=at_call(0, fault)).record.score == 0.8


def test_a_cheerful_note_without_the_ledger_is_an_empty_success(tmp_path):
    respond = in_order({"content": "All of the accounts are in good order."})
    outcome = run(tmp_path, "--quick", respond=respond, pages=True)
    causes = [record.cause for record in outcome.records]
    assert causes == ["empty_success"] * 3 + ["stopped"] * 2
    page = (outcome.folder / "README.md").read_text("utf-8")
    assert re.search(r"summary +\| +1( \| +0%){5} \| +100% \| +100% \| +0% \| +0: 1", page)


@pytest.mark.parametrize(("finish", "ending"), [("refusal", "refused"), ("stop", "empty")])
def test_a_blank_from_the_second_model_falls_back_and_both_are_logged(tmp_path, finish, ending):
    def respond(body):
        return View(body).say(finish=finish) if body["model"] == "cheap" else faithful(body)

    flags = ("--quick", "--pattern", "structured", "--second-model", "cheap")
    record = run(tmp_path / "a", *flags, respond=respond).record
    assert [
        (c["agent"], c["request"]["model"], c["ending"]) for c in record.line["calls"][1:3]
    ] == [
        ("relay_1", "second", ending),
        ("relay_1_fallback", "main", "answered"),
    ]
    assert (record.score, record.measures["fallbacks"]) == (1, 1)
    record = run(tmp_path / "b", *flags, "--no-fallback", respond=respond).record
    assert (record.score, record.ending, record.failed_call) == (0, ending, 1)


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
    assert [r.explanation for r in records if r.ending == "error"] == []


FIVE = generate("ledger-1-1 5", 5)
WORDS = {"active": "live", "frozen": "on hold", "closed": "shut"}


def free(body, lose=None, words=None):
    """Passes on the accounts that it was shown, in words and JSON of its own."""
    view = View(body)
    shown = view.words.split("\n\n")[0]
    kept = [a for a in FIVE if a.id[3:] in shown and a != lose]
    if ledger.STRUCTURED in view.words:
        rows = [
            {"Status": a.status.title(), "ID": a.id.lower(), "Balance": f"${a.balance:,}"}
            for a in kept
        ]
        return view.say(f"Sure [1]!\n```json\n{json.dumps({'accounts': rows}, indent=1)}\n```")
    columns = zip(
        *((a.id[3:], f"${a.balance:,}", (words or {}).get(a.status, a.status)) for a in kept),
        strict=True,
    )
    return view.say("Hi! {} hold {} and are {}, in turn.".format(*map(", ".join, columns)))


@pytest.mark.parametrize("words", [None, WORDS])
def test_free_wording_gets_full_marks_in_every_arm_even_where_code_cannot_read_it(tmp_path, words):
    for record in run(tmp_path, *SMALL, respond=lambda body: free(body, words=words)).records:
        measures = record.measures
        unclear = 5 if words and record.pattern in ("verbatim", "summary") else 0
        assert (record.score, measures["retries"], measures["guessed"]) == (1, 0, 0)
        assert (measures["intact"], measures["unclear"]) == ([5 - unclear] * 4, [unclear] * 4)


@pytest.mark.parametrize("arm", ARMS)
def test_one_loss_in_free_wording_is_caught_at_its_hop_in_every_arm(tmp_path, arm):
    hop, times = 0 if arm == "store" else 2, 1 + (arm == "validated")
    respond = at_call(hop, lambda body: free(body, lose=FIVE[1]), times, free)
    record = run(tmp_path, *SMALL, "--pattern", arm, respond=respond).record
    expected = (0, "stopped") if arm == "validated" else (0.8, "record_dropped")
    assert (record.score, record.cause) == expected
    assert record.explanation.startswith(f"At hop {hop} ")
    assert record.measures["losses"] == [{"hop": hop, "fate": "dropped", "accounts": [FIVE[1].id]}]


def test_a_loss_that_is_not_surely_a_relays_is_not_laid_on_one(tmp_path):
    flags = (*SMALL, "--pattern", "summary")
    record = run(tmp_path / "a", *flags, respond=at_call(7, drop)).record
    assert (record.score, record.cause, record.failed_call) == (0.8, "record_misread", 7)
    respond = at_call(4, lambda body: View(body).say("?"), 3, lambda b: free(b, words=WORDS))
    record = run(tmp_path / "b", *flags, respond=respond).record
    assert (record.cause, record.measures["empty_success"]) == ("unclear", False)


def test_an_account_that_the_final_agent_guesses_is_counted_apart(tmp_path):
    guess = json.dumps([{**vars(FIVE[0]), "balance": str(FIVE[0].balance)}])
    respond = at_call(6, lambda body: View(body).say(guess), 1, lambda b: View(b).say("Fine."))
    measures = run(tmp_path, *SMALL, "--pattern", "summary", respond=respond).record.measures
    assert (measures["arrived"], measures["guessed"], measures["intact"][-1]) == (1, 1, 0)


def test_one_table_has_both_carriers_with_their_tokens_and_accounts(tmp_path):
    def respond(body):
        return drop(body) if body["model"] == "cheap" else faithful(body)

    flags = (*SMALL, "--pattern", "summary", "--second-model", "cheap", "--both-carriers")
    outcome = run(tmp_path, *flags, respond=respond, pages=True)
    page = (outcome.folder / "study.md").read_text("utf-8").split("Tokens against accounts")[1]
    rows = [[cell.strip() for cell in line.split("|")[2:6]] for line in page.splitlines()[4:6]]
    tokens = {r.measures["carrier"]: r.measures["handoff_tokens"] for r in outcome.records}
    assert rows == [
        [name, str(tokens[name]), f"{accounts}.0", f"{tokens[name] / accounts:.0f}"]
        for name, accounts in (("main", 5), ("second", 2))
    ]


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
