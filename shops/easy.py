"""The easy level, for a very small model: all its figures, wording and templates.

To save tokens, a question states only the facts that its recipe names. The figures are chosen so
that express, the weight bands, the heavy surcharge and the restocking cap never matter. No recipe
gives a member a late return of furniture or of a defective item, or takes a refund below 0.
"""

from collections.abc import Sequence
from random import Random
from typing import Any

from kestrel_bench.core.suite import Document
from shops.level import Level, fill
from shops.recipes import ITEMS, Facts

SHIPPING = """\
# Shipping

Shipping to Zone 1 costs ${base_fees[0][0]} and takes {transit_days[0][0]} days.
Shipping to Zone 2 costs ${base_fees[1][0]} and takes {transit_days[1][0]} days.
Shipping to Zone 3 costs ${base_fees[2][0]} and takes {transit_days[2][0]} days.
Shipping to Zone 4 costs ${base_fees[3][0]} and takes {transit_days[3][0]} days.
Shipping to Zone 5 costs ${base_fees[4][0]} and takes {transit_days[4][0]} days.

A parcel over {oversize_over_cm} cm long costs ${oversize_fee} more.
A remote postcode starts with {remote_prefixes[0]} or {remote_prefixes[1]}. \
It costs ${remote_fee} more and takes {remote_days} more days.
An order placed at {cutoff_hour}:00 or later takes {cutoff_days} more days.
Service and weight change nothing, up to {heavy_over_kg} kg.
Add an extra cost or day only if the customer mentions its reason."""

RETURNS = """\
# Returns

An item can be returned for {window_days[0]} days after delivery, the last day included. \
After that, there is no refund.
At a store, the refund is the price paid.
By post, the refund is the price paid minus the shipping cost for the customer's zone, \
with no extra costs.
An opened item has a restocking fee of {restocking_percent[0]}% of its price. \
The fee comes off the refund, at a store or by post.
A defective item can be returned for {defective_window_days} days. \
Its refund is the full price paid, with nothing taken off."""

MEMBERSHIP = """\
# Membership

Silver members get {silver_extra_days} extra days to return an item.
Silver members pay the full shipping cost, with {silver_discount_percent}% off.

Gold members get {gold_extra_days} extra days to return an item.
Gold members get {gold_discount_percent}% off the shipping cost for a zone, \
also on a return by post.
Gold members pay nothing more for a long parcel. A remote postcode's extra cost is not reduced.
Gold members pay no restocking fee.
A Gold order placed before {gold_cutoff_hour}:00 gets no extra day for a late order.

A defective item gets no extra days."""

DOCUMENTS = (
    Document("shipping", "Shipping costs and delivery days.", SHIPPING),
    Document("returns", "Returns and refunds.", RETURNS),
    Document("membership", "Benefits of Silver and Gold members.", MEMBERSHIP),
)

QUESTIONS = {
    "fee": (
        "How much does it cost to ship a {item} to {place}?",
        "What does it cost to ship a {item} to {place}?",
    ),
    "days": (
        "How many days does it take to ship a {item} to {place}?",
        "How many days will a {item} take to ship to {place}?",
    ),
    "refund": (
        "I paid ${price} for a {item}, delivered {days_since_delivery} days ago. It is {state}. "
        "What is my refund {way}?",
    ),
}
# If a recipe has one of these words, its question opens with that sentence.
OPENINGS = {
    "silver": "I'm a Silver member.",
    "gold": "I'm a Gold member.",
    "oversize": "My parcel is {longest_side_cm} cm long.",
    **dict.fromkeys(("early", "late", "grace"), "I order at {order_hour}:00."),
}
FOLLOW_UPS = {
    "zone": "And to Zone {zone}?",
    "longest_side_cm": "And if it is only {longest_side_cm} cm long?",
    "order_hour": "And if I order at {order_hour}:00?",
}
ASK_AGAIN = {"fee": "How much does it cost?", "days": "How many days does it take?"}

TEMPLATES = (
    (
        "fee",
        "days",
        "fee oversize",
        "days late",
        "refund defective overdue",
        "fee remote",
        "days early",
        "days remote",
    ),
    (
        "refund post",
        "fee gold",
        "days gold grace",
        "refund silver extra opened",
        "fee gold oversize",
        "days gold grace remote",
    ),
    (
        "refund silver extra post",
        "refund gold post",
        "refund silver last_extra post",
        "refund gold opened post",
    ),
    (
        "fee then zone",
        "days then zone",
        "fee oversize then longest_side_cm",
        "days late then order_hour",
        "days gold grace then zone",
    ),
)

PUBLIC = ("fee", "fee gold", "days remote", "refund opened", "refund gold post")
HIDDEN = (
    *(f"{function} zone{zone}" for function in ("fee", "days") for zone in range(1, 6)),
    *("fee at_size", "fee over_size", "fee remote_a", "fee remote_b oversize", "fee remote_inside"),
    *("fee silver oversize", "fee gold oversize", "fee gold remote"),
    *("days remote_a", "days remote_b late", "days before_cutoff", "days at_cutoff"),
    *("days silver at_cutoff", "days gold before_gold_cutoff", "days gold at_gold_cutoff"),
    *("refund last_day", "refund past_window", "refund post", "refund opened post"),
    *("refund defective last_defective opened post", "refund defective past_defective"),
    *("refund silver last_extra opened", "refund silver past_extra", "refund silver extra post"),
    *("refund gold last_extra opened", "refund gold past_extra", "refund gold extra post"),
)


def _figures(rng: Random) -> dict[str, Any]:
    # Fees are even, so that half a fee is whole dollars. No fee equals a number of days.
    fees = sorted(rng.sample(range(4, 22, 2), 5))
    days = sorted(rng.sample([n for n in range(2, 13) if n not in fees], 5))
    oversize_fee, remote_fee = rng.sample((3, 5, 7, 9), 2)
    return {
        "band_limits_kg": [30, 30],
        "base_fees": [[fee] * 3 for fee in fees],
        "express_multiplier": 1,
        "heavy_over_kg": 30,
        "heavy_fee_per_kg": 0,
        "oversize_over_cm": rng.choice((100, 120, 150)),
        "oversize_fee": oversize_fee,
        "remote_prefixes": sorted(rng.sample(range(71, 100), 2)),
        "remote_fee": remote_fee,
        "transit_days": [[count] * 2 for count in days],
        "remote_days": rng.randint(2, 4),
        "cutoff_hour": rng.randint(12, 15),
        "cutoff_days": 1,
        "window_days": [rng.choice((14, 21, 25, 28))] * 3,
        "restocking_percent": [rng.choice((10, 20))] * 3,
        "restocking_cap": 1000,
        "defective_window_days": rng.choice((60, 70, 90)),
        "silver_discount_percent": 0,
        "gold_discount_percent": 50,
        "gold_cutoff_hour": rng.randint(18, 20),
        "silver_extra_days": rng.choice((7, 10, 15)),
        "gold_extra_days": rng.choice((20, 30)),
    }


def _question(words: Sequence[str], facts: Facts, rng: Random) -> str:
    # A refund's item is of its category; any item can be shipped.
    categories = [facts["category"]] if words[0] == "refund" else list(ITEMS)
    zone = f"Zone {facts['zone']}"
    parts = {
        "item": rng.choice(ITEMS[rng.choice(categories)]),
        "place": f"remote postcode {facts['postcode']} in {zone}" if "remote" in words else zone,
        "state": next((word for word in words if word in ("defective", "opened")), "unopened"),
        "way": f"by post from {zone}" if facts["by_post"] else "at a store",
    }
    openings = [OPENINGS[word] for word in words if word in OPENINGS]
    return fill(" ".join([*openings, rng.choice(QUESTIONS[words[0]])]), facts | parts)


def _follow_up(words: Sequence[str], changed: str, facts: Facts) -> str:
    return fill(f"{FOLLOW_UPS[changed]} {ASK_AGAIN[words[0]]}", facts)


EASY = Level(
    figures=_figures,
    forms=lambda: DOCUMENTS,
    doc_tokens=150,
    price_step=1000,
    templates=TEMPLATES,
    question=_question,
    follow_up=_follow_up,
    public=PUBLIC,
    hidden=HIDDEN,
)
