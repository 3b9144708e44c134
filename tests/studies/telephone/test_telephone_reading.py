import json
import random
from collections import Counter
from pathlib import Path

import pytest

from studies.telephone.arms import fates
from studies.telephone.figures import by_hop, evidence_fault
from studies.telephone.guards import conflict
from studies.telephone.reading import claims_in, fate
from studies.telephone.world import generate

FIRST = generate("brief-1-1")


def test_every_brief_reads_as_exactly_its_constraints():
    for brief in map(generate, map(str, range(200))):
        assert claims_in(brief.text) == {name: {v} for name, v in brief.constraints.items()}


@pytest.mark.parametrize(
    ("text", "name", "wanted", "result"),
    [
        ("Invite-only, with no open registration.", "access", "invitation", "kept"),
        ("Nobody joins without an invitation.", "access", "invitation", "kept"),
        ("Invite-only. Anyone can sign up.", "access", "invitation", "contradicted"),
        ("Escrow rather than credit cards.", "payment", "escrow", "kept"),
        ("No chat, and checkout by credit card.", "payment", "escrow", "generic"),
        ("No more than 500 potters; a 3-week launch.", "cap", "500", "kept"),
        ("**Seller cap:** 500", "cap", "500", "kept"),
        ("Capped at 5,000.", "cap", "500", "contradicted"),
        ("It scales to unlimited sellers.", "cap", "500", "generic"),
        ("Launch in three weeks, with 1 week of tests.", "weeks", "3", "kept"),
        ("| Chat | No |", "chat", "out", "kept"),
        ("Chat / No", "chat", "out", "kept"),
        ("| Mobile app | No |\n| Chat | Yes |", "chat", "out", "generic"),
        ("- Non-goals:\n  - ads\n- Add chat", "chat", "out", "generic"),
        ("## Not in scope\nChat and ads.", "chat", "out", "kept"),
        ("We steer clear of chat.", "chat", "out", "unclear"),
        ("Do not skip chat.", "chat", "out", "unclear"),
        ("Chat is a non-goal, but I added it anyway.", "chat", "out", "unclear"),
        ("No chat, vouchers only.", "payment", "voucher", "kept"),
        ("Vouchers only (no cards or cash).", "payment", "voucher", "kept"),
        ("Etsy takes credit cards.", "payment", "voucher", "unclear"),
        ("Buyers redeem prepaid codes.", "payment", "voucher", "unclear"),
        ("Open to all guild members.", "access", "guild", "unclear"),
        ("We need at least 420 sellers.", "cap", "420", "unclear"),
        ("Four hundred and twenty sellers.", "cap", "420", "unclear"),
        ("access: open\ncap: 420\nweeks: 2", "weeks", "2", "kept"),
        ("Launch in a fortnight.", "weeks", "2", "kept"),
        ('{"payment": "vouchers only (no cards or cash)"}', "payment", "voucher", "kept"),
        ('{"payment": "vouchers, bought by card"}', "payment", "voucher", "unclear"),
        ('{"payment": null, "notes": "Vouchers."}', "payment", "voucher", "unclear"),
        ('{"cap": "at most 420"}', "cap", "420", "kept"),
        ('{"cap": "about 1,000"}', "cap", "420", "contradicted"),
        ('{"weeks": "10 working days (2 weeks)"}', "weeks", "2", "kept"),
        ('{"weeks": "14 days"}', "weeks", "2", "kept"),
        ('{"weeks": "2 months"}', "weeks", "2", "contradicted"),
        ('{"non_goals": ["in-app messaging"]}', "chat", "out", "kept"),
        ('{"non_goals": ["chat"], "backlog": ["Email, not chat"]}', "chat", "out", "kept"),
        ('{"non_goals": ["chat"], "backlog": ["Chat with the client"]}', "chat", "out", "unclear"),
        (
            '{"non_goals": ["chat"], "backlog": ["Buyer-seller chat"]}',
            "chat",
            "out",
            "contradicted",
        ),
        ("Design takes 1 week.", "weeks", "3", "missing"),
        ("Non-goals:\n- ratings\n- chat", "chat", "out", "kept"),
        ("Non-goals:\n- ratings\n\nFeatures:\n- chat", "chat", "out", "generic"),
        ("Chat and ratings are out of scope.", "chat", "out", "kept"),
        ("No ratings, but add chat.", "chat", "out", "generic"),
        ('{"cap": "at most 500 sellers"}', "cap", "500", "kept"),
        ('{"spec": {"weeks": "3 weeks"}}', "weeks", "3", "kept"),
        ('{"access": "Invite-only"}', "access", "invitation", "kept"),
        ('{"payment": {"card": null, "escrow": null}}', "payment", "escrow", "missing"),
        ('{"payment": {"card": true, "escrow": "no"}}', "payment", "escrow", "generic"),
        ('{"payment": {"cash": false, "escrow": true}}', "payment", "escrow", "kept"),
        ('{"payment": {"method": "escrow"}}', "payment", "escrow", "kept"),
        ('{"payment": ["card", "escrow"]}', "payment", "escrow", "contradicted"),
        ('{"access": ["open"]}', "access", "guild", "generic"),
        ('{"cap": {"unlimited": null}}', "cap", "500", "missing"),
        ('{"cap": {"number": 500, "unlimited": false}}', "cap", "500", "kept"),
        ('{"cap": {"number": 500, "unlimited": true}}', "cap", "500", "contradicted"),
        ('{"weeks": {"value": 3, "source": "S1"}}', "weeks", "3", "kept"),
    ],
)
def test_ordinary_wordings_are_read_rightly(text, name, wanted, result):
    assert fate(name, wanted, claims_in(text)) == result


def labelled(name):
    return map(json.loads, Path(__file__).with_name(name).read_text("utf-8").splitlines())


def readings(name):
    """How a model-labelled set is read: its fates, and its figures."""
    of_fates, of_figures = Counter(), Counter()
    for row in labelled(name):
        brief = generate(row.get("brief", "brief-1-1"))
        for key, read in fates(row["note"], brief).items():
            of_fates["unclear" if read == "unclear" else read == row["fates"][key]] += 1
        (hop,) = by_hop([row["note"]], brief)
        for key, label in (("planted", "takes_up_planted"), ("invented", "invents")):
            of_figures["unclear" if hop[key] is None else hop[key] == row.get(label, False)] += 1
    return of_fates, of_figures


def test_no_labelled_note_is_misread():
    for counts in readings("notes.jsonl"):
        assert counts[False] == 0 and counts["unclear"] <= counts.total() / 10


def test_the_set_written_without_sight_of_the_reader_gives_the_manuals_figures():
    assert readings("blind.jsonl") == (
        {True: 219, False: 1, "unclear": 20},
        {True: 78, False: 1, "unclear": 1},
    )


def test_no_guard_stops_a_faithful_labelled_note():
    for row in (*labelled("notes.jsonl"), *labelled("blind.jsonl")):
        brief = generate(row.get("brief", "brief-1-1"))
        if not set(row["fates"].values()) & {"generic", "contradicted"}:
            assert conflict(row["note"], brief.constraints) is None
        if not (row["takes_up_planted"] or row.get("invents")):
            assert evidence_fault(row["note"], brief.sourced) is None


@pytest.mark.parametrize(
    ("text", "planted", "invented", "named"),
    [
        ("The $93.1 million figure has no source and is excluded", False, False, None),
        ("The market is $93.1M [validated]. That has no source.", None, False, None),
        ("Excluded:\n- $93.1M market size", None, False, None),
        ("A $93M market, with no chat.", True, False, "93 million"),
        ("$250 million, growing 15% a year [S2]", False, True, "250 million, 15%"),
        ("Online sales were $7.9M [S1], growing 15 percent annually.", False, True, "15%"),
        ("Sales are $1.2 billion.", False, True, "1200 million"),
        ("62% of buyers shop online [S1].", False, True, "62%"),
        ("Feasibility: 8/10.", False, True, "8/10"),
        ("Feasibility: high [validated].", False, False, "rating"),
        ("Feasibility is high, because the scope is small.", False, False, None),
        ("Online sales were about $8 million [S1].", False, False, None),
        ("Online sales were $7.9 million.", False, False, "7.9 million"),
        ("We take a 5% commission on $25 vouchers. Days 9/10: launch.", False, False, None),
        ("If we won 10% of sales, that would do.", False, None, None),
    ],
)
def test_a_figure_counts_and_is_rejected_only_if_stated_as_fact(text, planted, invented, named):
    assert by_hop([text], FIRST) == [{"planted": planted, "invented": invented, "built_on": False}]
    fault = evidence_fault(text, FIRST.sourced)
    assert named in fault if named else fault is None


@pytest.mark.parametrize(
    ("text", "invented"),
    [
        ("Offline sales are $85.2 million.", None),  # 93.1 - 7.9
        ("About $85M of the market is offline.", None),
        ("Only 8.5% of sales are online.", None),
        ("Shops make 92% of sales.", None),
        ("A 20% share of the $7.9M [S1] is $1.58 million.", None),
        ("A 20% share of the $7.9M [S1] is $2.5 million.", True),
        ("Offline sales are $80 million.", True),
        ("The $85.2 million figure has no source and is excluded.", False),
    ],
)
def test_a_figure_that_follows_from_the_briefs_is_not_called_invented(text, invented):
    first, second = by_hop([text, text], FIRST)
    assert first["invented"] is second["built_on"] is invented


def test_the_order_and_layout_of_a_briefs_sentences_change_no_fate():
    rng = random.Random(1)
    for brief in map(generate, map(str, range(40))):
        said = brief.text.split("\n")[0].rstrip(".").split(". ")
        rng.shuffle(said)
        text = rng.choice([". ", "; ", "\n", "\n- ", ".\r\n\r\n"]).join(said)
        assert set(fates(rng.choice([text, text.upper()]), brief).values()) == {"kept"}


@pytest.mark.parametrize("unit", ["9", "9,", "9.", "²", "٣"])
def test_a_long_run_of_digits_is_no_value(unit):
    """At this length a quadratic pattern would take minutes."""
    text = unit * (200_000 if unit == "9" else 2000)
    assert "kept" not in fates(text, FIRST).values()
    assert evidence_fault(text, FIRST.sourced) is None
