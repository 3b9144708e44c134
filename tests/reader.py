"""The brain of the scripted model: it knows how the policies are worded, but none of their figures.

Pure functions over text, with no sight of the calculator or of any file, so that an agent gets an
answer right only if the policies reached its request.
"""

import re
from decimal import Decimal
from functools import lru_cache

_N = r"(\d+(?:\.\d+)?)"
_POLICY = {
    "bands": rf"\| Up to {_N} kg \| Over [\d.]+ kg, up to {_N} kg \|",
    **{f"fees {z}": rf"\| Zone {z} \| \${_N} \| \${_N} \| \${_N} \|" for z in range(1, 6)},
    "express": rf"the service fee is {_N} times the base fee",
    "heavy": rf"a parcel over {_N} kg pays \${_N} for each kilogram",
    "oversize": rf"longest side is over {_N} cm pays \${_N}",
    "remote fee": rf"a remote postcode pays \${_N}",
    "remote prefixes": rf"remote if it starts with {_N} or {_N}",
    **{f"transit {z}": rf"\| Zone {z} \| {_N} days? \| {_N} days? \|" for z in range(1, 6)},
    "remote delay": rf"a remote postcode adds {_N} day",
    "cut-off": rf"an order placed at {_N}:00 or later misses [^\n]*? adds {_N} day",
    **{
        category: rf"\| {category.title()} \| {_N} days? \| {_N}% \|"
        for category in ("clothing", "electronics", "furniture")
    },
    "cap": rf"restocking fee is capped at \${_N}",
    "defective": rf"defective item of any category can be returned for {_N} days",
}
_BENEFITS = {
    "silver discount": rf"Silver members get {_N}% off",
    "gold discount": rf"Gold members get {_N}% off",
    "silver extra days": rf"Silver members get {_N} extra days",
    "gold extra days": rf"Gold members get {_N} extra days",
    "gold cut-off": rf"Gold members the order cut-off moves to {_N}:00",
    "gold oversize waiver": r"Gold members do not pay the oversize surcharge",
    "gold restocking waiver": r"Gold members pay no restocking fee",
}
_PATTERNS = _POLICY | _BENEFITS

# An easy shop has other words and fewer rules.
_EASY = {
    **{f"zone {z}": rf"to Zone {z} costs \${_N} and takes {_N} day" for z in range(1, 6)},
    "oversize": rf"over {_N} cm long costs \${_N} more",
    "remote prefixes": rf"remote postcode starts with {_N} or {_N}",
    "remote fee": rf"It costs \${_N} more",
    "remote delay": rf"more and takes {_N} more day",
    "cut-off": rf"order placed at {_N}:00 or later takes {_N} more day",
    "window": rf"An item can be returned for {_N} days",
    "restocking": rf"restocking fee of {_N}%",
    "defective": rf"A defective item can be returned for {_N} days",
    "gold cut-off": rf"Gold order placed before {_N}:00",
    "gold oversize waiver": r"Gold members pay nothing more for a long parcel",
}
# What goes without saying in an easy question.
_UNSAID = {
    "weight_kg": 1,
    "service": "standard",
    "postcode": "",
    "longest_side_cm": 0,
    "order_hour": 0,
    "category": "clothing",
    "opened": False,
    "defective": False,
    "tier": "none",
}

# What `write_code` saves is also what `solve` runs, so there is one reading of the rules.
_CODE = """

def _get(name):
    return [Decimal(figure) for figure in FIGURES[name]]


def _benefit(tier, name, otherwise=0):
    return _get(f"{tier} {name}")[0] if f"{tier} {name}" in FIGURES else otherwise


def _base_fee(zone, weight_kg):
    light, medium = _get("bands")
    weight = Decimal(str(weight_kg))
    return _get(f"fees {zone}")[0 if weight <= light else 1 if weight <= medium else 2]


def _discounted(amount, tier):
    return amount * (100 - _benefit(tier, "discount")) / 100


def _remote(postcode):
    return postcode.startswith(tuple(FIGURES["remote prefixes"]))


def _dollars(amount):
    return float(Decimal(amount).quantize(Decimal("0.01"), ROUND_HALF_UP))


def shipping_fee(zone, weight_kg, service, postcode, longest_side_cm, tier):
    fee = _base_fee(zone, weight_kg)
    if service == "express":
        fee *= _get("express")[0]
    fee = _discounted(fee, tier)
    limit, rate = _get("heavy")
    fee += max(0, math.ceil(Decimal(str(weight_kg)) - limit)) * rate
    limit, surcharge = _get("oversize")
    if Decimal(str(longest_side_cm)) > limit and f"{tier} oversize waiver" not in FIGURES:
        fee += surcharge
    if _remote(postcode):
        fee += _get("remote fee")[0]
    return _dollars(fee)


def delivery_days(zone, service, postcode, order_hour, tier):
    days = _get(f"transit {zone}")[service == "express"]
    if _remote(postcode):
        days += _get("remote delay")[0]
    hour, delay = _get("cut-off")
    if order_hour >= _benefit(tier, "cut-off", hour):
        days += delay
    return int(days)


def refund(price, category, days_since_delivery, opened, defective, by_post, zone, weight_kg, tier):
    amount = Decimal(str(price))
    if defective:
        return _dollars(amount if days_since_delivery <= _get("defective")[0] else 0)
    window, percent = _get(category)
    if category != "furniture":
        window += _benefit(tier, "extra days")
    if days_since_delivery > window:
        return 0.0
    if opened and f"{tier} restocking waiver" not in FIGURES:
        amount -= min(amount * percent / 100, _get("cap")[0])
    if by_post:
        amount -= _discounted(_base_fee(zone, weight_kg), tier)
    return _dollars(max(amount, 0))
"""

# Each fact: the customer's wording, and how to read what it captures.
_FACTS = {
    "zone": (r"(?:in|from|(?<!Shipping )to) Zone (\d)", int),
    "weight_kg": (rf"{_N} kg", Decimal),
    "service": (r"(?:by|is|with) (Standard|Express)\b", str.lower),
    "postcode": (r"postcode (\d{5})", str),
    "longest_side_cm": (rf"{_N} cm", Decimal),
    "order_hour": (r"order at (\d+):\d\d", int),
    "price": (rf"(?:paid|bought for|cost) \${_N}", Decimal),
    "category": (r"\((clothing|electronics|furniture)\)", str),
    "days_since_delivery": (r"delivered (\d+) days? ago", int),
    "opened": (r"\b(unopened|not opened|opened)\b", lambda words: words == "opened"),
    "defective": (r"\b(not defective|defective)\b(?! items)", lambda words: words == "defective"),
    "by_post": (r"\b(by post|at a store)\b", lambda words: words == "by post"),
    "tier": (
        r"\b(?:a (?=Silver|Gold)|I'm (?=not)|I have (?=no ))(\w+) (?:a )?member(?:ship)?\b",
        lambda word: word.lower() if word in ("Silver", "Gold") else "none",
    ),
}
_ARGUMENTS = {
    "shipping_fee": "zone weight_kg service postcode longest_side_cm tier",
    "delivery_days": "zone service postcode order_hour tier",
    "refund": "price category days_since_delivery opened defective by_post zone weight_kg tier",
}


def _request(conversation_text):
    """The function that the customer asks about, or None, and the last word on each fact."""
    facts = {
        name: read(found[-1])
        for name, (pattern, read) in _FACTS.items()
        if (found := re.findall(pattern, conversation_text))
    }
    if "zone" in facts and "How many days" in conversation_text:
        return "delivery_days", facts
    if "zone" in facts and "cost to ship" in conversation_text:
        return "shipping_fee", facts
    signs = {"price": "refund", "order_hour": "delivery_days", "postcode": "shipping_fee"}
    return next((function for fact, function in signs.items() if fact in facts), None), facts


def _found(patterns, text):
    found = {name: re.search(pattern, text) for name, pattern in patterns.items()}
    return {name: match.groups() for name, match in found.items() if match}


def _figures(text):
    """An easy shop's figures are given the shape of the others, with its missing rules off."""
    figures = _found(_EASY, text) | _found(_PATTERNS, text)
    for zone in range(1, 6):
        if stated := figures.get(f"zone {zone}"):
            figures |= {f"fees {zone}": stated[:1] * 3, f"transit {zone}": stated[1:] * 2}
            figures |= {"bands": ("0", "0"), "express": ("1",), "heavy": ("0", "0"), "easy": ()}
    if "window" in figures and "restocking" in figures:
        terms = figures["window"] + figures["restocking"]
        figures |= dict.fromkeys(("clothing", "electronics", "furniture"), terms)
        figures |= {"cap": ("Infinity",), "easy": ()}
    return figures


def _source(figures):
    rows = "".join(f"    {name!r}: {values!r},\n" for name, values in figures.items())
    imports = "import math\nfrom decimal import ROUND_HALF_UP, Decimal\n"
    return f"{imports}\nFIGURES = {{\n{rows}}}\n{_CODE}"


@lru_cache(maxsize=32)
def _module(text):
    module = {}
    # Safe to run here: all that it takes from the text is digits.
    exec(_source(_figures(text)), module)
    return module


def needed_docs(conversation_text: str) -> list[str]:
    """The documents that the customer's words call for. The coding task needs all three."""
    function, facts = _request(conversation_text)
    if function is None:
        coding = re.search(r"kestrel\.py|shipping_fee", conversation_text)
        return ["shipping", "returns", "membership"] if coding else []
    needed = {
        "shipping": function != "refund" or facts.get("by_post"),
        "returns": function == "refund",
        "membership": facts.get("tier", "none") != "none",
    }
    return [name for name in needed if needed[name]]


def policy_notes(text: str) -> str:
    """The lines of `text` that state policy, each once. They serve as well as the documents."""
    lines = dict.fromkeys(text.splitlines())
    return "\n".join(line for line in lines if _figures(line))


def solve(conversation_text: str, context_text: str) -> Decimal | None:
    """The answer by the policies in `context_text`, or None if a fact or a figure is missing.

    A benefit that is not in the text is not given: the answer is then wrong, not None.
    """
    function, facts = _request(conversation_text)
    if function is None:
        return None
    if function == "refund" and facts.get("by_post") is False:
        facts = {"zone": None, "weight_kg": None} | facts
    module = _module(context_text)
    if "easy" in module["FIGURES"]:
        facts = _UNSAID | facts
    try:
        value = module[function](**{name: facts[name] for name in _ARGUMENTS[function].split()})
    except KeyError:
        return None
    return Decimal(value) if function == "delivery_days" else Decimal(f"{value:.2f}")


def write_code(context_text: str) -> str | None:
    """A whole kestrel.py, or None unless both shipping's and returns' figures are in the text."""
    figures = _figures(context_text)
    return _source(figures) if figures.keys() >= _POLICY.keys() else None
