"""Kestrel Supply's shipping, returns and membership policies as code.

Arguments are always valid. Use the standard library only.

zone       1, 2, 3, 4 or 5
weight_kg  the packed parcel's weight in kilograms, above 0
service    "standard" or "express"
postcode   a string of five digits
tier       "none" (not a member), "silver" or "gold"
"""


def shipping_fee(
    zone: int, weight_kg: float, service: str, postcode: str, longest_side_cm: float, tier: str
) -> float:
    """Return the total shipping fee for one parcel, in dollars."""
    raise NotImplementedError


def delivery_days(zone: int, service: str, postcode: str, order_hour: int, tier: str) -> int:
    """Return the delivery time in business days.

    order_hour is the hour in which the order was placed, 0 to 23, in warehouse time.
    """
    raise NotImplementedError


def refund(
    price: float,
    category: str,
    days_since_delivery: int,
    opened: bool,
    defective: bool,
    by_post: bool,
    zone: int,
    weight_kg: float,
    tier: str,
) -> float:
    """Return the refund for one item, in dollars.

    price is the price paid, in dollars. category is "clothing", "electronics" or "furniture".
    by_post is True if the item is sent back by post, and False if it is handed in at a store.
    zone and weight_kg describe the return parcel.
    """
    raise NotImplementedError
