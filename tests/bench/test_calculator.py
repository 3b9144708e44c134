import json
import random
from decimal import Decimal

import pytest

from calculator import KESTREL, Figure, Shop, work


def fee(**changes):
    parcel = {"zone": 5, "weight_kg": 8, "service": "standard", "postcode": "30415"}
    arguments = parcel | {"longest_side_cm": 50, "tier": "none"}
    return {"function": "shipping_fee", "arguments": arguments | changes}


def days(**changes):
    order = {"zone": 3, "service": "standard", "postcode": "30415", "order_hour": 9, "tier": "none"}
    return {"function": "delivery_days", "arguments": order | changes}


def refund(**changes):
    item = {"price": 200, "category": "electronics", "days_since_delivery": 3, "opened": True}
    way = {"defective": False, "by_post": False, "zone": 5, "weight_kg": 8, "tier": "none"}
    return {"function": "refund", "arguments": item | way | changes}


def random_cases(count=600):
    rng = random.Random(0)
    for _ in range(count // 3):
        both = {"zone": rng.randint(1, 5), "tier": rng.choice(["none", "silver", "gold"])}
        route = {"service": rng.choice(["standard", "express"])}
        route["postcode"] = rng.choice(["87001", "98001", "10987"])
        weight = rng.randint(1, 400) / 10
        yield fee(**both, **route, weight_kg=weight, longest_side_cm=rng.randint(10, 200))
        yield days(**both, **route, order_hour=rng.randrange(24))
        yield refund(
            **both,
            **{flag: rng.random() < 0.5 for flag in ("opened", "defective", "by_post")},
            weight_kg=weight,
            price=rng.randint(1, 10 ** rng.randint(3, 5)) / 100,
            category=rng.choice(["clothing", "electronics", "furniture"]),
            days_since_delivery=rng.randint(0, rng.choice([10, 100])),
        )


def changed(case, **changes):
    return case | {"arguments": case["arguments"] | changes}


SILVER_PARCEL = fee(postcode="98412", tier="silver")


@pytest.mark.parametrize(
    ("case", "value"),
    [
        (SILVER_PARCEL, "28.40"),  # 18 * 0.8 + 14
        (fee(zone=1, weight_kg=2), "4.00"),
        (fee(zone=1, weight_kg=2, longest_side_cm=121), "13.00"),
        (fee(service="express", postcode="87000"), "42.80"),  # 18 * 1.6 + 14
        (fee(weight_kg=26.1), "34.50"),  # 31.60 + 2 * 1.45
        (fee(tier="gold", longest_side_cm=121), "11.70"),  # 18 * 0.65
        (fee(zone=1, tier="gold"), "4.88"),  # 4.875
        (days(), "6"),
        (days(postcode="98000", order_hour=13), "12"),
        (days(order_hour=16, tier="gold"), "6"),
        (days(order_hour=17, tier="gold"), "7"),
        (refund(), "176.00"),
        (refund(price=1000), "915.00"),
        (refund(by_post=True, tier="silver"), "161.60"),  # 200 - 24 - 18 * 0.8
        (refund(by_post=True, tier="gold", zone=1), "195.13"),  # 195.125, rounded once and upwards
        (refund(days_since_delivery=51, tier="gold"), "200.00"),
        (refund(days_since_delivery=52, tier="gold"), "0.00"),
        (refund(category="furniture", days_since_delivery=7), "156.00"),
        (refund(category="furniture", days_since_delivery=8, tier="gold"), "0.00"),
        (refund(defective=True, by_post=True, days_since_delivery=90), "200.00"),
        (refund(price=10, by_post=True), "0.00"),
    ],
)
def test_worked_examples(case, value):
    assert str(work(case).value) == value


def test_the_working_names_its_rules_and_figures():
    worked = work(SILVER_PARCEL)
    assert worked.noun == "fee"
    assert [(rule.doc, rule.label) for rule in worked.rules] == [
        ("shipping", "the base fee"),
        ("membership", "the Silver discount"),
        ("shipping", "the remote surcharge"),
    ]
    assert [each.text for each in worked.figures if each.threshold] == ["10 kg", "98"]
    assert [each for each in worked.figures if not each.threshold] == [
        Figure("base_fee", "shipping", Decimal(18), "$18.00", False),
        Figure("silver_discount", "membership", Decimal(20), "20%", False),
        Figure("remote_fee", "shipping", Decimal(14), "$14.00", False),
    ]


def test_the_silver_parcel_costs_32_dollars_without_the_discount():
    assert work(SILVER_PARCEL, without="silver_discount").value == 32


def test_another_shops_figures_are_used():
    figures = KESTREL.to_json() | {"remote_fee": 3.1, "silver_discount_percent": "50"}
    assert work(SILVER_PARCEL, figures).value == Decimal("12.10")


def test_a_shop_survives_json():
    assert Shop.from_json(json.loads(json.dumps(KESTREL.to_json()))) == KESTREL


def test_a_higher_tier_is_never_worse_off():
    for case in random_cases():
        values = [work(changed(case, tier=tier)).value for tier in ("none", "silver", "gold")]
        assert values == sorted(values, reverse=case["function"] != "refund")


def test_a_refund_is_between_zero_and_the_price_and_never_grows_with_time():
    for case in random_cases():
        if case["function"] == "refund":
            arguments = case["arguments"]
            later = changed(case, days_since_delivery=arguments["days_since_delivery"] + 9)
            assert 0 <= work(later).value <= work(case).value <= Decimal(str(arguments["price"]))


def test_only_a_rule_that_applied_matters_when_left_out():
    cases = list(random_cases())
    rules = {rule.name for case in cases for rule in work(case).rules}
    assert len(rules) > 20
    for case in cases:
        worked = work(case)
        for rule in rules:
            other = work(case, without=rule)
            assert rule not in [each.name for each in other.rules]
            assert other == worked or rule in [each.name for each in worked.rules]


@pytest.mark.parametrize(
    "case",
    [
        None,
        {},
        {"function": ["refund"]},
        {"function": "refund"},
        {"function": "refund", "arguments": {}},
        fee(colour="red"),
        *(fee(zone=zone) for zone in (0, 6, True, 1.0, "1", None)),
        *(fee(weight_kg=kg) for kg in (0, -1, "8", True, float("nan"), float("inf"), 1e300)),
        *(fee(postcode=code) for code in (98412, "984", "9841x")),
        fee(tier="Gold"),
        fee(service=["express"]),
        days(order_hour=24),
        refund(opened="no"),
        refund(days_since_delivery=-1),
        refund(category="toys"),
    ],
)
def test_a_bad_case_raises_value_error(case):
    with pytest.raises(ValueError):
        work(case)


@pytest.mark.parametrize(
    "changes",
    [{"remote_fee": "free"}, {"remote_fee": None}, {"base_fees": [[1, 2, 3]]}, {"tax": 1}],
)
def test_bad_figures_are_named(changes):
    with pytest.raises(ValueError, match=next(iter(changes))):
        work(fee(), KESTREL.to_json() | changes)


def test_an_unknown_rule_is_refused():
    with pytest.raises(ValueError, match="unknown rule 'tax'"):
        work(fee(), without="tax")
