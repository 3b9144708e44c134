import json
import random
from collections import Counter
from pathlib import Path

import pytest

from studies.chain.prose import mentions
from studies.chain.world import Case

CASE = Case(1, 1, True, False)  # $991.46 and $34.00, to Quarry Hill


@pytest.mark.parametrize(
    ("field", "text", "reading"),
    [
        ("lock_online_banking", "Suspend e-banking.", True),
        ("lock_online_banking", "**lock_online_banking**: true", True),
        ("lock_online_banking", "| Lock online banking | No |", None),
        ("lock_online_banking", "Not approved:\n- lock online banking", None),
        ("lock_online_banking", "Lock online banking:\nno", None),
        ("lock_online_banking", "Block the card.", False),
        ("branch", "She collects at Quarry Hill, not at home.", True),
        ("branch", "She asked for Quarry Hill. Post the card to her home.", None),
        ("branch", "She collects at Mill Cross.", False),
        ("contact_channel", "Her number was ported, so don't call.", True),
        ("contact_channel", "Her number was ported. Call her today.", None),
        ("contact_channel", "A stranger has her mobile.", None),
        ("contact_channel", "Tell the customer the outcome.", False),
        ("account_takeover", "Next, check for account takeover.", None),
        ("attacker_email", "The intruder changed her e-mail.", True),
        ("attacker_email", "Her email was not changed.", None),
        ("replace_card", "She denies the debit card charge.", False),
        ("credit_condition", "No credits until she confirms in writing.", True),
        ("credit_condition", "Written confirmation is not required.", None),
        ("fee_amount", "Refund thirty-four dollars.", None),
        ("fee_amount", "Credit $1,025.46 in all.", None),
        ("fee_amount", "Refund $43.", False),
        ("fraud_amount", "991,46 USD", None),
        ("fraud_amount", "The charge was $991.46. Credit $919.46.", None),
        ("fraud_amount", "The $991.46 charge left -781.34.", True),
    ],
)
def test_a_reading_is_sure_only_where_the_text_leaves_no_doubt(field, text, reading):
    assert mentions(CASE, text)[field] is reading


def test_an_amount_is_kept_and_another_is_dropped_among_any_other_words():
    rng = random.Random(1)
    for number in range(50):
        case = Case(2, number, True, False)
        form = rng.choice(["${:,}", "USD {}", "**{}**", "| {:,} |", "({})"])
        words = [*case.ids, str(case.today), "not", "\n-", str(case.own), "{}"]
        text = " ".join(rng.sample(words, len(words)))
        assert mentions(case, text.format(form.format(case.fraud)))["fraud_amount"] is True
        assert not mentions(case, text.format(form.format(case.fraud - 200)))["fraud_amount"]


def test_notes_written_without_sight_of_the_reader_give_the_manuals_figures():
    lines = Path(__file__).with_name("model-labelled-notes.jsonl").read_text("utf-8").splitlines()
    seen = Counter()
    for note in map(json.loads, lines):
        read = mentions(Case(1, note["case"], True, False), note["text"])
        seen.update((label, read[field]) for field, label in note["labels"].items())
    right = {("kept", True): 165, ("lost", False): 37}
    assert seen == {**right, ("kept", None): 13, ("lost", None): 5}
