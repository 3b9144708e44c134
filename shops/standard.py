"""The standard and hard levels: the built-in policies, with new figures in place of Kestrel's."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from random import Random
from typing import Any

from calculator import KESTREL
from kestrel_bench.core.errors import UsageError
from kestrel_bench.core.suite import Document
from kestrel_bench.suites.documents import read_documents
from shops.level import Level, fill
from shops.recipes import CATEGORIES, ITEMS, Facts

ROOT = Path(__file__).resolve().parent.parent

# Where docs/policies states each figure, with enough of its words to be found exactly once.
_PLACES = {
    "shipping": (
        "Up to {band_limits_kg[0]} kg",
        "Over {band_limits_kg[0]} kg, up to {band_limits_kg[1]} kg | Over {band_limits_kg[1]} kg",
        *(" | ".join(f"${{base_fees[{z}][{band}]}}" for band in range(3)) for z in range(5)),
        "{express_multiplier} times",
        "over {heavy_over_kg} kg pays ${heavy_fee_per_kg}",
        "over {oversize_over_cm} cm pays ${oversize_fee}",
        "postcode pays ${remote_fee}",
        "{remote_prefixes[0]} or {remote_prefixes[1]}",
        *(f"| {{transit_days[{z}][0]}} days | {{transit_days[{z}][1]}} days" for z in range(5)),
        "postcode adds {remote_days} days",
        "at {cutoff_hour}:00",
        "which adds {cutoff_days} days",
    ),
    "returns": (
        *(f"| {{window_days[{n}]}} days | {{restocking_percent[{n}]}}%" for n in range(3)),
        "capped at ${restocking_cap}",
        "returned for {defective_window_days} days",
    ),
    "membership": (
        "Silver members get {silver_discount_percent}%",
        "Gold members get {gold_discount_percent}%",
        "moves to {gold_cutoff_hour}:00",
        "Silver members get {silver_extra_days} extra",
        "Gold members get {gold_extra_days} extra",
    ),
}

_QUESTIONS = {
    "fee": (
        "{member} How much is it to send a {weight_kg} kg parcel, {longest_side_cm} cm on its "
        "longest side, by {service} to postcode {postcode} in Zone {zone}?",
        "I need to send a parcel by {service} to postcode {postcode}, which is in Zone {zone}. It "
        "weighs {weight_kg} kg, and its longest side is {longest_side_cm} cm. {member} What is the "
        "total shipping fee?",
        "{member} My {weight_kg} kg parcel is going to postcode {postcode} in Zone {zone}, and the "
        "service is {service}. Its longest side is {longest_side_cm} cm. What is the shipping fee?",
    ),
    "days": (
        "I placed an order at {order_hour}:00 warehouse time with {service} shipping to postcode "
        "{postcode} in Zone {zone}. {member} How many business days will delivery take?",
        "{member} If I order at {order_hour}:00 warehouse time, how many business days does "
        "delivery by {service} to postcode {postcode} in Zone {zone} take?",
    ),
    "refund": (
        "{member} I paid ${price} for a {item} ({category}) that was delivered "
        "{days_since_delivery} days ago. It is {state}. What is my refund if I return it today "
        "{way}?",
        "A {item} ({category}) that I bought for ${price} was delivered {days_since_delivery} days "
        "ago, and I'm returning it today {way}. It is {state}. {member} How much will you refund?",
        "I'd like to return a {item} ({category}) today {way}. It cost ${price}, was delivered "
        "{days_since_delivery} days ago, and is {state}. {member} What refund should I expect?",
    ),
}
_FOLLOW_UPS = {
    "zone": "I gave you the wrong zone: the address is in Zone {zone}.",
    "weight_kg": "Sorry, I weighed the wrong box: it is {weight_kg} kg.",
    "service": "Suppose that it goes by {service} instead.",
    "postcode": "It should go to postcode {postcode} instead, in the same zone.",
    "order_hour": "Suppose that I order at {order_hour}:00 instead.",
    "opened": "It turns out that my partner has already opened it.",
    "tier": "I had my tier wrong. {member}",
}
_ASK_AGAIN = {
    "fee": "What is the fee now?",
    "days": "How many business days is it then?",
    "refund": "What does the refund come to?",
}

_STANDARD = (
    (
        "fee express",
        "refund opened",
        "days remote late",
        "fee heavy oversize",
        "refund capped",
        "fee express remote",
    ),
    (
        "fee silver remote",
        "refund opened post",
        "fee gold express oversize",
        "refund silver extra opened",
        "days gold grace remote",
        "fee silver heavy",
    ),
    (
        "refund gold extra opened post",
        "refund silver extra opened post",
        "refund silver opened post furniture",
        "refund gold extra post",
        "refund silver post",
        "refund gold opened post furniture",
    ),
    (
        "fee remote then service express",
        "fee gold then weight_kg",
        "refund then opened opened",
        "refund silver opened post then zone",
        "days remote then order_hour late",
        "fee silver then postcode remote",
    ),
)
_HARD = (
    (
        "fee express heavy oversize remote",
        "refund capped last_day",
        "days express remote at_cutoff",
        "fee express over_heavy at_size remote",
        "fee express at_medium oversize remote",
        "fee express heavy over_size remote_inside",
    ),
    (
        "fee silver express heavy oversize remote",
        "refund capped post heavy furniture",
        "fee gold express heavy oversize remote",
        "refund opened post last_day at_light electronics",
        "fee gold express at_heavy oversize remote",
        "refund silver last_extra capped",
    ),
    (
        "refund silver extra capped post",
        "refund gold last_extra opened post",
        "refund silver capped post heavy furniture",
        "refund silver last_extra opened post",
        "refund gold opened post heavy last_day furniture",
        "refund silver extra opened post at_medium electronics",
    ),
    (
        "fee silver heavy oversize remote then service express",
        "refund silver extra capped post then tier gold",
        "fee gold express oversize remote then weight_kg heavy",
        "refund silver last_extra opened post then zone",
        "fee gold express heavy oversize remote then tier silver",
        "refund silver extra post then opened opened",
    ),
)

_PUBLIC = (
    "fee",
    "fee silver express",
    "days remote",
    "refund opened electronics",
    "refund gold opened post",
)
# These test every cell of both tables, both sides of each limit, and the rules that interact.
_HIDDEN = (
    *("fee zone1 at_light", "fee zone1 over_light", "fee zone1 over_medium"),
    *("fee zone2 light", "fee zone2 at_medium", "fee zone2 at_heavy"),
    *("fee zone3 light at_size", "fee zone3 medium over_size", "fee zone3 over_heavy"),
    *("fee zone4 light remote_a", "fee zone4 medium remote_inside", "fee zone4 whole_heavy"),
    *("fee zone5 light express", "fee zone5 medium remote_b", "fee zone5 large"),
    "fee express heavy oversize remote",
    *("fee silver", "fee silver express", "fee silver heavy oversize remote"),
    *("fee gold", "fee gold express", "fee gold oversize", "fee gold express heavy remote"),
    *("days zone1 before_cutoff", "days zone1 express at_cutoff", "days zone2 remote_inside"),
    *("days zone2 express remote_b", "days zone3 remote_a", "days zone3 express silver at_cutoff"),
    *("days zone4 gold before_gold_cutoff", "days zone4 express gold at_gold_cutoff"),
    *("days zone5 remote late", "days zone5 express gold remote at_cutoff", "days silver"),
    *(f"refund {category} last_day opened" for category in CATEGORIES),
    *(f"refund {category} past_window" for category in CATEGORIES),
    *("refund", "refund capped electronics", "refund capped furniture"),
    *("refund capped post heavy furniture", "refund post at_light", "refund cheap post zone5"),
    *("refund defective last_defective opened post", "refund defective silver opened post"),
    *("refund defective gold past_defective", "refund defective silver past_defective"),
    *("refund silver last_extra opened", "refund silver past_extra", "refund silver extra post"),
    *("refund gold last_extra opened", "refund gold past_extra", "refund gold extra opened post"),
    *("refund silver furniture past_window", "refund gold furniture past_window"),
    *("refund gold furniture last_day opened", "refund silver capped post"),
)


def _figures(rng: Random) -> dict[str, Any]:
    """Draw a shop's figures so that no amount ends in half a cent, which could round either way.

    Fees and prices go in steps of 20 cents, the multiplier in steps of 0.2 and discounts in steps
    of 5%, which makes every product an even number of tenths of a cent.
    """
    while True:
        row = [rng.randrange(300, 600, 20), rng.randrange(700, 1000, 20)]
        rows = [[*row, rng.randrange(1200, 1700, 20)]]
        for _ in range(4):
            rises = [rng.randrange(low, low + 120, 20) for low in (80, 200, 340)]
            rows.append([fee + rise for fee, rise in zip(rows[-1], rises, strict=True)])
        oversize, remote = 100 * rng.randint(6, 13), 100 * rng.randint(10, 19)
        if len({oversize, remote, *(fee for row in rows for fee in row)}) == 17:
            break
    standard = sorted(rng.sample(range(3, 13), 5))
    express = [days // 3 + (days > 4) for days in standard]
    cutoff, silver = rng.randint(11, 15), rng.choice((10, 15, 20, 25))
    return {
        "band_limits_kg": [rng.randint(1, 4), rng.randint(7, 14)],
        "base_fees": [[_dollars(fee) for fee in row] for row in rows],
        "express_multiplier": rng.choice(("1.2", "1.4", "1.6", "1.8", "2.2")),
        "heavy_over_kg": rng.randint(20, 32),
        "heavy_fee_per_kg": _dollars(rng.randrange(85, 250, 10)),
        "oversize_over_cm": rng.randrange(100, 155, 5),
        "oversize_fee": _dollars(oversize),
        "remote_prefixes": sorted(rng.sample(range(71, 100), 2)),
        "remote_fee": _dollars(remote),
        "transit_days": list(zip(standard, express, strict=True)),
        "remote_days": rng.randint(3, 7),
        "cutoff_hour": cutoff,
        "cutoff_days": rng.randint(1, 2),
        "window_days": [
            rng.choice((35, 40, 45, 50)),
            rng.choice((16, 18, 21, 24, 28)),
            rng.choice((5, 7, 8, 9)),
        ],
        "restocking_percent": [rng.randint(4, 9), rng.randint(11, 14), rng.randint(21, 24)],
        "restocking_cap": _dollars(rng.randrange(6000, 12500, 500)),
        "defective_window_days": rng.choice((75, 90, 100, 120, 180)),
        "silver_discount_percent": silver,
        "gold_discount_percent": rng.choice((30, 35, 40, 45)),
        "gold_cutoff_hour": cutoff + rng.randint(3, 5),
        "silver_extra_days": rng.choice((10, 12, 14, 15)),
        "gold_extra_days": rng.choice((20, 25, 30)),
    }


def _dollars(cents: int) -> str:
    return f"{cents // 100}.{cents % 100:02}"


@cache
def _forms() -> list[Document]:
    """The built-in policies, with a field for `fill` in place of each figure."""
    folder, kestrel = ROOT / "docs" / "policies", KESTREL.to_json()
    found = {doc.name: doc for doc in read_documents(folder, [])}
    forms = []
    for name, places in _PLACES.items():
        text = re.sub(r"[{}]", r"\g<0>\g<0>", found[name].text) if name in found else ""
        for place in places:
            if text.count(stated := fill(place, kestrel)) != 1:
                raise UsageError(
                    f'shops are worded from {folder}, where {name}.md must say "{stated}" exactly '
                    "once; restore it, and keep your own documents in a --suite folder"
                )
            text = text.replace(stated, place)
        forms.append(replace(found[name], text=text))
    return forms


def _in_words(facts: Facts) -> Facts:
    tier, price = facts["tier"], facts["price"]
    posted = f"by post from Zone {facts['zone']}, in a parcel of {facts['weight_kg']} kg"
    return facts | {
        "member": "I'm not a member." if tier == "none" else f"I'm a {tier.title()} member.",
        "service": facts["service"].title(),
        "price": price if isinstance(price, int) else f"{price:.2f}",
        "state": ("opened" if facts["opened"] else "unopened")
        + (" and defective" if facts["defective"] else " and not defective"),
        "way": posted if facts["by_post"] else "at a store",
    }


def _question(words: Sequence[str], facts: Facts, rng: Random) -> str:
    item = rng.choice(ITEMS[facts["category"]])
    text = fill(rng.choice(_QUESTIONS[words[0]]), _in_words(facts) | {"item": item})
    return re.sub(r"\ba (?=(?:8|11|18)\b)", "an ", text)


def _follow_up(words: Sequence[str], changed: str, facts: Facts) -> str:
    return fill(f"{_FOLLOW_UPS[changed]} {_ASK_AGAIN[words[0]]}", _in_words(facts))


STANDARD = Level(
    figures=_figures,
    forms=_forms,
    doc_tokens=1000,
    price_step=100,
    templates=_STANDARD,
    question=_question,
    follow_up=_follow_up,
    public=_PUBLIC,
    hidden=_HIDDEN,
)
HARD = replace(STANDARD, price_step=20, templates=_HARD)
