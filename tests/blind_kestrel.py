"""A model wrote this from the policy documents and the starter alone."""

from decimal import ROUND_HALF_UP, Decimal
from math import ceil

BASE_FEES = {
    1: ("4.00", "7.50", "13.20"),
    2: ("5.20", "9.80", "16.40"),
    3: ("6.60", "12.60", "21.80"),
    4: ("8.40", "15.40", "26.20"),
    5: ("10.80", "18.00", "31.60"),
}
TRANSIT_DAYS = {
    "standard": {1: 3, 2: 4, 3: 6, 4: 8, 5: 11},
    "express": {1: 1, 2: 2, 3: 2, 4: 3, 5: 4},
}
WINDOW_DAYS = {"clothing": 45, "electronics": 21, "furniture": 7}
RESTOCKING = {"clothing": "0.06", "electronics": "0.12", "furniture": "0.22"}
DISCOUNT = {"none": "0", "silver": "0.20", "gold": "0.35"}
EXTRA_DAYS = {"none": 0, "silver": 15, "gold": 30}


def _discounted_base_fee(zone, weight_kg, tier):
    band = (weight_kg > 2) + (weight_kg > 10)
    return Decimal(BASE_FEES[zone][band]) * (1 - Decimal(DISCOUNT[tier]))


def _is_remote(postcode):
    return postcode.startswith(("87", "98"))


def _to_cents(amount):
    return float(amount.quantize(Decimal("0.01"), ROUND_HALF_UP))


def shipping_fee(zone, weight_kg, service, postcode, longest_side_cm, tier):
    fee = _discounted_base_fee(zone, weight_kg, tier)
    if service == "express":
        fee *= Decimal("1.6")
    fee += Decimal("1.45") * max(0, ceil(weight_kg) - 25)
    if longest_side_cm > 120 and tier != "gold":
        fee += 9
    if _is_remote(postcode):
        fee += 14
    return _to_cents(fee)


def delivery_days(zone, service, postcode, order_hour, tier):
    days = TRANSIT_DAYS[service][zone]
    if _is_remote(postcode):
        days += 5
    if order_hour >= (17 if tier == "gold" else 13):
        days += 1
    return days


def refund(price, category, days_since_delivery, opened, defective, by_post, zone, weight_kg, tier):
    window = WINDOW_DAYS[category]
    if defective:
        window = 90
    elif category != "furniture":
        window += EXTRA_DAYS[tier]
    if days_since_delivery > window:
        return 0.0
    amount = Decimal(str(price))
    if not defective:
        if opened and tier != "gold":
            amount -= min(amount * Decimal(RESTOCKING[category]), 85)
        if by_post:
            amount -= _discounted_base_fee(zone, weight_kg, tier)
    return _to_cents(max(amount, Decimal(0)))
