"""The shop's policies as code: the ground truth for every answer and every test case."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import asdict, dataclass, field, fields
from decimal import ROUND_HALF_UP, Decimal
from typing import Any

__all__ = ["KESTREL", "Figure", "Rule", "Shop", "Worked", "work"]

_CATEGORIES = ("clothing", "electronics", "furniture")
_SERVICES = ("standard", "express")
_TIERS = ("none", "silver", "gold")
_ZONES = (1, 2, 3, 4, 5)


def _row(figures: str) -> tuple[Decimal, ...]:
    return tuple(map(Decimal, figures.split()))


@dataclass(frozen=True)
class Shop:
    """Every figure in the policies, as they write it: 20 for 20%. The defaults are Kestrel's."""

    band_limits_kg: tuple[Decimal, ...] = _row("2 10")  # the last band has no limit
    base_fees: tuple[tuple[Decimal, ...], ...] = (  # by zone, then weight band
        _row("4.00 7.50 13.20"),
        _row("5.20 9.80 16.40"),
        _row("6.60 12.60 21.80"),
        _row("8.40 15.40 26.20"),
        _row("10.80 18.00 31.60"),
    )
    express_multiplier: Decimal = Decimal("1.6")
    heavy_over_kg: Decimal = Decimal(25)
    heavy_fee_per_kg: Decimal = Decimal("1.45")
    oversize_over_cm: Decimal = Decimal(120)
    oversize_fee: Decimal = Decimal("9.00")
    remote_prefixes: tuple[Decimal, ...] = _row("87 98")  # numbers, so none can start with 0
    remote_fee: Decimal = Decimal("14.00")
    transit_days: tuple[tuple[Decimal, ...], ...] = (  # by zone, then Standard and Express
        (_row("3 1"), _row("4 2"), _row("6 2"), _row("8 3"), _row("11 4"))
    )
    remote_days: Decimal = Decimal(5)
    cutoff_hour: Decimal = Decimal(13)
    cutoff_days: Decimal = Decimal(1)
    window_days: tuple[Decimal, ...] = _row("45 21 7")  # clothing, electronics, furniture
    restocking_percent: tuple[Decimal, ...] = _row("6 12 22")  # likewise
    restocking_cap: Decimal = Decimal("85.00")
    defective_window_days: Decimal = Decimal(90)
    silver_discount_percent: Decimal = Decimal(20)
    gold_discount_percent: Decimal = Decimal(35)
    gold_cutoff_hour: Decimal = Decimal(17)
    silver_extra_days: Decimal = Decimal(15)
    gold_extra_days: Decimal = Decimal(30)

    def to_json(self) -> dict[str, Any]:
        """The figures as plain lists and strings, since a JSON number may not stay exact."""
        figures: dict[str, Any] = json.loads(json.dumps(asdict(self), default=str))
        return figures

    @classmethod
    def from_json(cls, figures: Mapping[str, Any]) -> Shop:
        """Read what `to_json` wrote. Numbers may stand in for its strings."""
        _check_names("the shop's figures", figures, [each.name for each in fields(cls)])
        return cls(**{name: _table(name, figures[name], getattr(cls, name)) for name in figures})


KESTREL = Shop()


def _check_names(what: str, given: object, names: list[str]) -> None:
    if not isinstance(given, Mapping):
        raise ValueError(f"{what} must be an object with {', '.join(names)}")
    if missing := [name for name in names if name not in given]:
        raise ValueError(f"{what} lack {', '.join(missing)}")
    if unknown := [name for name in given if name not in names]:
        raise ValueError(f"{what} have an unknown name, {unknown[0]!r}")


def _number(name: str, value: object) -> Decimal:
    try:
        number = Decimal(str(value))
        # The upper limit keeps every product within Decimal's 28 digits.
        if 0 <= number < 10**9:
            return number
    except ArithmeticError:
        pass
    raise ValueError(f"{name} must be a number from 0 to under a billion, not {value!r}")


def _table(name: str, value: object, like: object) -> Any:
    """The value as Decimals. It must have the shape of `like`, which is Kestrel's own."""
    if not isinstance(like, tuple):
        return _number(name, value)
    if not isinstance(value, list | tuple) or len(value) != len(like):
        raise ValueError(f"{name} must have {len(like)} entries, not {value!r}")
    return tuple(_table(name, entry, like[0]) for entry in value)


@dataclass(frozen=True)
class Rule:
    name: str
    doc: str
    label: str  # completes "the fee without ..."


@dataclass(frozen=True)
class Figure:
    name: str
    doc: str
    value: Decimal  # as the document writes it: 20 for 20%
    text: str
    threshold: bool  # a limit that is only compared against, not computed with


@dataclass(frozen=True)
class Worked:
    value: Decimal
    rules: tuple[Rule, ...]  # those that applied, in order
    figures: tuple[Figure, ...]
    noun: str


_RULES = {
    rule.name: rule
    for rule in (
        Rule("base_fee", "shipping", "the base fee"),
        Rule("express", "shipping", "the Express multiplier"),
        Rule("heavy_surcharge", "shipping", "the heavy surcharge"),
        Rule("oversize_surcharge", "shipping", "the oversize surcharge"),
        Rule("remote_surcharge", "shipping", "the remote surcharge"),
        Rule("transit_time", "shipping", "the transit time"),
        Rule("remote_delay", "shipping", "the remote delay"),
        Rule("cutoff_delay", "shipping", "the cut-off delay"),
        Rule("return_window", "returns", "the return window"),
        Rule("defective_item", "returns", "the terms for defective items"),
        Rule("restocking_fee", "returns", "the restocking fee"),
        Rule("restocking_cap", "returns", "the cap on the restocking fee"),
        Rule("return_postage", "returns", "the return postage"),
        Rule("refund_floor", "returns", "the floor of zero"),
        Rule("silver_discount", "membership", "the Silver discount"),
        Rule("gold_discount", "membership", "the Gold discount"),
        Rule("gold_oversize_waiver", "membership", "the Gold waiver of the oversize surcharge"),
        Rule("gold_cutoff", "membership", "the later Gold cut-off"),
        Rule("silver_extra_days", "membership", "the extra days for Silver"),
        Rule("gold_extra_days", "membership", "the extra days for Gold"),
        Rule("furniture_not_extended", "membership", "the ban on extra days for furniture"),
        Rule("gold_restocking_waiver", "membership", "the Gold waiver of the restocking fee"),
    )
}
_DOLLARS, _PERCENT, _DAYS, _HOUR, _KG = "${:.2f}", "{}%", "{} days", "{}:00", "{} kg"


@dataclass
class _Sheet:
    """The working for one case: notes each rule and figure as it is used."""

    shop: Shop
    without: Collection[str]
    rules: list[Rule] = field(default_factory=list)
    figures: list[Figure] = field(default_factory=list)

    def applies(self, rule: str) -> bool:
        """Ask last in a condition, so that a rule is noted only when it takes effect."""
        if rule not in self.without:
            self.rules.append(_RULES[rule])
        return rule not in self.without

    def use(self, name: str, value: Decimal, form: str, threshold: bool = False) -> Decimal:
        """Note a figure of the rule that was last applied, and return it."""
        text = "1 day" if value == 1 and form == _DAYS else form.format(value)
        self.figures.append(Figure(name, self.rules[-1].doc, value, text, threshold))
        return value

    def limit(self, name: str, value: Decimal, form: str) -> Decimal:
        """Note a figure that is only compared against, and return it."""
        return self.use(name, value, form, threshold=True)


def _base_fee(sheet: _Sheet, zone: int, weight_kg: Decimal) -> Decimal:
    if not sheet.applies("base_fee"):
        return Decimal(0)
    limits, table = sheet.shop.band_limits_kg, sheet.shop.base_fees
    band = sum(weight_kg > limit for limit in limits)
    sheet.limit("band_limit", limits[min(band, len(limits) - 1)], _KG)
    return sheet.use("base_fee", table[zone - 1][band], _DOLLARS)


def _share(sheet: _Sheet, tier: str) -> Decimal:
    """The share of an amount that this tier pays."""
    if tier == "none" or not sheet.applies(f"{tier}_discount"):
        return Decimal(1)
    percents = (sheet.shop.silver_discount_percent, sheet.shop.gold_discount_percent)
    return 1 - sheet.use(f"{tier}_discount", percents[tier == "gold"], _PERCENT) / 100


def _remote(sheet: _Sheet, postcode: str, rule: str) -> bool:
    for prefix in sheet.shop.remote_prefixes:
        if postcode.startswith(str(prefix)) and sheet.applies(rule):
            sheet.limit("remote_prefix", prefix, "{}")
            return True
    return False


def _cents(amount: Decimal) -> Decimal:
    return amount.quantize(Decimal("0.01"), ROUND_HALF_UP)


def _shipping_fee(
    sheet: _Sheet,
    *,
    zone: int,
    weight_kg: Decimal,
    service: str,
    postcode: str,
    longest_side_cm: Decimal,
    tier: str,
) -> Decimal:
    shop = sheet.shop
    fee, times, extra = _base_fee(sheet, zone, weight_kg), Decimal(1), Decimal(0)
    if service == "express" and sheet.applies("express"):
        times = sheet.use("express_multiplier", shop.express_multiplier, "{} times")
    share = _share(sheet, tier)
    if weight_kg > shop.heavy_over_kg and sheet.applies("heavy_surcharge"):
        over = math.ceil(weight_kg - sheet.use("heavy_limit", shop.heavy_over_kg, _KG))
        extra += over * sheet.use("heavy_fee", shop.heavy_fee_per_kg, _DOLLARS)
    if longest_side_cm > shop.oversize_over_cm:
        waived = tier == "gold" and sheet.applies("gold_oversize_waiver")
        if not waived and sheet.applies("oversize_surcharge"):
            sheet.limit("oversize_limit", shop.oversize_over_cm, "{} cm")
            extra += sheet.use("oversize_fee", shop.oversize_fee, _DOLLARS)
    if _remote(sheet, postcode, "remote_surcharge"):
        extra += sheet.use("remote_fee", shop.remote_fee, _DOLLARS)
    return _cents(fee * times * share + extra)


def _delivery_days(
    sheet: _Sheet, *, zone: int, service: str, postcode: str, order_hour: int, tier: str
) -> Decimal:
    shop = sheet.shop
    days = Decimal(0)
    if sheet.applies("transit_time"):
        transit = shop.transit_days[zone - 1][_SERVICES.index(service)]
        days += sheet.use("transit_time", transit, _DAYS)
    if _remote(sheet, postcode, "remote_delay"):
        days += sheet.use("remote_delay", shop.remote_days, _DAYS)
    if order_hour >= shop.cutoff_hour:
        if tier == "gold" and order_hour < shop.gold_cutoff_hour and sheet.applies("gold_cutoff"):
            sheet.limit("gold_cutoff", shop.gold_cutoff_hour, _HOUR)
        elif sheet.applies("cutoff_delay"):
            sheet.limit("cutoff", shop.cutoff_hour, _HOUR)
            days += sheet.use("cutoff_delay", shop.cutoff_days, _DAYS)
    return days


def _in_time(sheet: _Sheet, category: str, days: int, tier: str) -> bool:
    shop = sheet.shop
    if not sheet.applies("return_window"):
        return True
    window = shop.window_days[_CATEGORIES.index(category)]
    window = sheet.limit("return_window", window, _DAYS)
    if days <= window or tier == "none":
        return days <= window
    if category == "furniture" and sheet.applies("furniture_not_extended"):
        return False
    if sheet.applies(f"{tier}_extra_days"):
        extras = (shop.silver_extra_days, shop.gold_extra_days)
        window += sheet.limit(f"{tier}_extra_days", extras[tier == "gold"], "{} extra days")
    return days <= window


def _restocking_fee(sheet: _Sheet, price: Decimal, category: str, tier: str) -> Decimal:
    shop = sheet.shop
    waived = tier == "gold" and sheet.applies("gold_restocking_waiver")
    if waived or not sheet.applies("restocking_fee"):
        return Decimal(0)
    percent = shop.restocking_percent[_CATEGORIES.index(category)]
    fee = price * sheet.use("restocking_fee", percent, _PERCENT) / 100
    if fee > shop.restocking_cap and sheet.applies("restocking_cap"):
        return sheet.use("restocking_cap", shop.restocking_cap, _DOLLARS)
    return fee


def _refund(
    sheet: _Sheet,
    *,
    price: Decimal,
    category: str,
    days_since_delivery: int,
    opened: bool,
    defective: bool,
    by_post: bool,
    zone: int,
    weight_kg: Decimal,
    tier: str,
) -> Decimal:
    if defective and sheet.applies("defective_item"):
        window = sheet.limit("defective_window", sheet.shop.defective_window_days, _DAYS)
        return _cents(price if days_since_delivery <= window else Decimal(0))
    if not _in_time(sheet, category, days_since_delivery, tier):
        return _cents(Decimal(0))
    fee = _restocking_fee(sheet, price, category, tier) if opened else Decimal(0)
    amount = price - fee
    if by_post and sheet.applies("return_postage"):
        amount -= _base_fee(sheet, zone, weight_kg) * _share(sheet, tier)
    if amount < 0 and sheet.applies("refund_floor"):
        amount = Decimal(0)
    return _cents(amount)


_FUNCTIONS: dict[str, tuple[Callable[..., Decimal], str]] = {
    "shipping_fee": (_shipping_fee, "fee"),
    "delivery_days": (_delivery_days, "delivery time"),
    "refund": (_refund, "refund"),
}
_AMOUNTS = ("price", "weight_kg", "longest_side_cm")


def _argument(name: str, value: Any) -> Any:
    # Types are compared exactly, since True would pass for the integer 1.
    if name in _AMOUNTS:
        valid = type(value) in (int, float, Decimal) and _number(name, value) > 0
    elif name == "postcode":
        valid = type(value) is str and len(value) == 5 and value.isascii() and value.isdigit()
    elif name in ("opened", "defective", "by_post"):
        valid = type(value) is bool
    elif name in ("zone", "order_hour", "days_since_delivery"):
        allowed = {"zone": _ZONES, "order_hour": range(24)}.get(name, range(10**9))
        valid = type(value) is int and value in allowed
    else:
        valid = value in {"category": _CATEGORIES, "service": _SERVICES, "tier": _TIERS}[name]
    if not valid:
        raise ValueError(f"{value!r} is not a valid {name}; coding_task/kestrel.py has the values")
    return _number(name, value) if name in _AMOUNTS else value


def work(
    case: Mapping[str, Any],
    figures: Mapping[str, Any] | None = None,
    without: str | Collection[str] = (),
) -> Worked:
    """Work out `{"function": ..., "arguments": {...}}`, with the starter's names and values.

    `figures` is a shop's JSON, by default Kestrel's. `without` names rules to leave out.
    Raises ValueError if any of the three is bad.
    """
    function = case.get("function") if isinstance(case, Mapping) else None
    if not isinstance(function, str) or function not in _FUNCTIONS:
        raise ValueError(f"a case's function must be one of {', '.join(_FUNCTIONS)}")
    without = [without] if isinstance(without, str) else without
    if unknown := [rule for rule in without if rule not in _RULES]:
        raise ValueError(f"unknown rule {unknown[0]!r}; the rules are {', '.join(_RULES)}")
    compute, noun = _FUNCTIONS[function]
    names = [name for name in compute.__annotations__ if name not in ("sheet", "return")]
    _check_names(f"the arguments of {function}", case.get("arguments"), names)
    sheet = _Sheet(KESTREL if figures is None else Shop.from_json(figures), without)
    value = compute(sheet, **{name: _argument(name, case["arguments"][name]) for name in names})
    return Worked(value, tuple(sheet.rules), tuple(sheet.figures), noun)
