"""Turn a recipe, such as "fee express silver", into a case for the calculator.

The first word names the function, and each other word fixes one fact. The remaining facts are
drawn at random, from ranges in which no further rule applies.
"""

from collections.abc import Mapping, Sequence
from random import Random
from typing import Any

Figures = Mapping[str, Any]  # a shop's JSON, as calculator.Shop writes it
Facts = dict[str, Any]  # the arguments of one of the calculator's functions
_Span = int | tuple[int, int]  # a fact's value, or the range that it is drawn from

FUNCTIONS = {
    "fee": ("shipping_fee", "zone weight_kg service postcode longest_side_cm tier"),
    "days": ("delivery_days", "zone service postcode order_hour tier"),
    "refund": (
        "refund",
        "price category days_since_delivery opened defective by_post zone weight_kg tier",
    ),
}
CATEGORIES = ("clothing", "electronics", "furniture")
ITEMS = {
    "clothing": ["jacket", "coat", "dress", "suit", "sweater", "raincoat", "blazer", "cardigan"],
    "electronics": [
        "monitor",
        "tablet",
        "speaker",
        "camera",
        "printer",
        "phone",
        "projector",
        "radio",
    ],
    "furniture": ["desk", "bookcase", "chair", "table", "bench", "cabinet", "stool", "dresser"],
}
_PRICES = {"clothing": (40, 220), "electronics": (80, 600), "furniture": (120, 700)}
_TENTHS_OF_KG = {"clothing": (3, 45), "electronics": (5, 140), "furniture": (60, 190)}


def case_of(words: Sequence[str], facts: Facts) -> Facts:
    """The calculator function that a recipe names, with its arguments taken from the facts."""
    function, names = FUNCTIONS[words[0]]
    return {"function": function, "arguments": {name: facts[name] for name in names.split()}}


def draw(words: Sequence[str], shop: Figures, price_step: int, rng: Random) -> Facts:
    """Draw random facts that fit the recipe: a value for every argument of every function."""
    unread = set(words[1:])

    def named(*options: str) -> str | None:
        unread.difference_update(options)
        return next((option for option in options if option in words), None)

    def pick(otherwise: _Span, **spans: _Span) -> int:
        span = spans.get(named(*spans) or "", otherwise)
        return span if isinstance(span, int) else rng.randint(*span)

    tier = named("silver", "gold") or "none"
    # Furniture gets no extra days, and no plausible price of clothing reaches the cap.
    first = 1 if named("capped") else 0
    last = 2 if named("extra", "last_extra", "past_extra") else 3
    category = named(*CATEGORIES) or rng.choice(CATEGORIES[first:last])
    place = CATEGORIES.index(category)

    light, medium, heavy = (10 * int(kg) for kg in (*shop["band_limits_kg"], shop["heavy_over_kg"]))
    bands = {"light": (3, light), "medium": (light + 1, medium), "large": (medium + 1, heavy)}
    any_band = rng.choice([(low, high) for low, high in bands.values() if low <= high])
    tenths = pick(
        _TENTHS_OF_KG[category] if words[0] == "refund" else any_band,
        **bands,
        heavy=(heavy + 1, heavy + 120),
        at_light=light,
        over_light=light + 1,
        at_medium=medium,
        over_medium=medium + 1,
        at_heavy=heavy,
        over_heavy=heavy + 1,
        whole_heavy=heavy + 40,
    )

    size = int(shop["oversize_over_cm"])
    side = pick((30, size - 10), oversize=(size + 5, size + 60), at_size=size, over_size=size + 1)

    remote = [int(prefix) for prefix in shop["remote_prefixes"]]
    ordinary = rng.choice([prefix for prefix in range(10, 70) if prefix not in remote])
    prefix = pick(ordinary, remote=rng.choice(remote), remote_a=remote[0], remote_b=remote[1])
    rest = pick((0, 999), remote_inside=100 * rng.randint(0, 9) + rng.choice(remote))

    cutoff, gold_cutoff = int(shop["cutoff_hour"]), int(shop["gold_cutoff_hour"])
    hour = pick(
        (7, cutoff - 1),
        early=(7, cutoff - 1),
        late=(cutoff + 1, 22),
        before_cutoff=cutoff - 1,
        at_cutoff=cutoff,
        grace=(cutoff + 1, gold_cutoff - 1),
        before_gold_cutoff=gold_cutoff - 1,
        at_gold_cutoff=gold_cutoff,
    )

    window, defect = int(shop["window_days"][place]), int(shop["defective_window_days"])
    longer = window + int(shop.get(f"{tier}_extra_days", 0))
    days = pick(
        (2, window - 1),
        last_day=window,
        past_window=window + 1,
        extra=(window + 1, longer - 1),
        last_extra=longer,
        past_extra=longer + 1,
        overdue=(window + 1, defect - 1),
        last_defective=defect,
        past_defective=defect + 1,
    )

    low, high = _PRICES[category]
    at_cap = int(float(shop["restocking_cap"])) * 100 // int(shop["restocking_percent"][place])
    dollars = pick((low, min(high, at_cap - 1)), capped=(at_cap + 20, at_cap + 400), cheap=2)
    cents = (100 * dollars + rng.randrange(100)) // price_step * price_step

    facts = {
        "zone": pick((1, 5), **{f"zone{zone}": zone for zone in range(1, 6)}),
        "weight_kg": _divided(tenths, 10),
        "service": named("express") or "standard",
        "postcode": f"{prefix}{rest:03}",
        "longest_side_cm": side,
        "order_hour": hour,
        "tier": tier,
        "price": _divided(cents, 100),
        "category": category,
        "days_since_delivery": days,
        "opened": bool(named("opened", "capped")),
        "defective": bool(named("defective")),
        "by_post": bool(named("post")),
    }
    if unread:
        raise ValueError(f"a recipe has the unknown word {min(unread)!r}")
    return facts


def _divided(count: int, parts: int) -> int | float:
    return count / parts if count % parts else count // parts
