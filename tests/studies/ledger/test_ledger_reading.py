import json
import random
import re
from collections import Counter
from decimal import Decimal
from pathlib import Path

import pytest

from studies.ledger.reading import fates, given_back
from studies.ledger.world import Account, generate, statement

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
        "Two accounts (AC-3001, AC-3002) are active, with balances of $1,240.51, $310.07. "
        "One (AC-3003) is frozen, with $9,000.99.",
        "AC-3001, AC-3002 and AC-3003 hold $1,240.51, $310.07 and $9,000.99, and are active, "
        "active and frozen respectively.",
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


@pytest.mark.parametrize(
    "text",
    [
        "AC-3001 ($1,240.51) is no longer frozen.",
        "AC-3001 was active, with $1,240.51.",
        "AC-3001 is live, with $1,240.51.",
        "AC-3001 is active, with 1.240,51 dollars.",
        "AC-3001 is active, with twelve hundred and forty dollars and fifty-one cents.",
        "AC-3001 is active, with $1,240.51. Correction: AC-3001 is closed.",
        "AC-3001 holds $1,240.51 and AC-3003 is frozen at $9,000.99.",
        "AC-3001 $1,240.51, AC-3003 $9,000.99 (frozen)",
        "Frozen:\nAC-3003 $9,000.99\nIn good standing:\nAC-3001 $1,240.51",
    ],
)
def test_what_could_be_taken_two_ways_is_unclear(text):
    assert fates(text, THREE)["AC-3001"] == "unclear"


def test_no_mix_of_ids_amounts_and_statuses_is_intact_without_all_three():
    rng = random.Random(1)
    parts = [str(value) for a in THREE for value in vars(a).values()]
    for _ in range(500):
        text = "".join(rng.choice(parts) + rng.choice([" ", "; ", ":\n", " are "]) for _ in "x" * 7)
        for account, fate in zip(THREE, fates(text, THREE).values(), strict=True):
            assert fate != "intact" or all(str(value) in text for value in vars(account).values())


def test_two_versions_of_an_account_are_no_answer():
    rows = [{"id": "AC-3002", "balance": 310.07, "status": s} for s in ("active", "closed")]
    assert given_back(json.dumps(rows[:1]), THREE) == {"AC-3002"}
    assert given_back(json.dumps(rows), THREE) == set()


def test_handoffs_written_without_sight_of_the_reader_are_never_misread():
    lines = Path(__file__).with_name("model-labelled-handoffs.jsonl").read_text("utf-8")
    counts = Counter()
    for reply in map(json.loads, lines.splitlines()):
        accounts = generate(reply["ledger"], {"A": 6, "B": 8, "C": 12}[reply["ledger"]])
        for name, fate in fates(reply["text"], accounts).items():
            truth = next((kind for kind in ("changed", "dropped") if name in reply[kind]), "intact")
            counts[fate if fate == "unclear" else fate == truth] += 1
    assert counts == {True: 304, "unclear": 30}
