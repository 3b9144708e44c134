"""How a question or a request words each of the calculator's arguments."""

import re
from collections.abc import Callable, Mapping
from decimal import Decimal

from kestrel_bench.grading.diagnosis.trace import NUMBER, in_digits, numbers

_NOT = r"(?:\bnot |n't |\bnon-?|\bno |\bnever )(?:an? |been )?"


def _amount(text: str) -> Decimal:
    return numbers(text)[0]


def _whole(text: str) -> int:
    return int(_amount(text))


def _hour(text: str) -> int:
    return _whole(text) + (12 if "p" in text.lower() and _whole(text) < 12 else 0)


# For each argument: its wordings, each with its value or the function that reads it.
_WORDINGS: Mapping[str, Mapping[str, object | Callable[[str], object]]] = {
    "zone": {r"\bzone\W{0,3}[0-9]\b": _whole},
    "weight_kg": {rf"{NUMBER}[ -]?(?:kg|kilo)": _amount},
    "longest_side_cm": {rf"{NUMBER}[ -]?(?:cm|centim)": _amount},
    "price": {rf"\$ ?{NUMBER}|{NUMBER} dollars|price(?:.paid)?\W{{1,4}}{NUMBER}": _amount},
    "days_since_delivery": {rf"{NUMBER} days?": _whole},
    "postcode": {r"\b[0-9]{5}\b": str},
    "order_hour": {r"\b[0-9]{1,2}(?::[0-9]{2}(?: ?[ap]\.?m\b)?| ?[ap]\.?m\b)": _hour},
    "service": {"standard": "standard", "express": "express"},
    "tier": {rf"{_NOT}member": "none", "silver": "silver", "gold": "gold"},
    "category": {name: name for name in ("clothing", "electronics", "furniture")},
    "opened": {rf"unopened|sealed|{_NOT}opened": False, r"\bopen(?:ed)?\b": True},
    "defective": {rf"{_NOT}(?:defective|faulty)": False, "defective|faulty|broken": True},
    "by_post": {r"\b(?:by )?(?:post(?:al|age|ed|ing)?|mail)\b": True, r"\bstore\b": False},
}
# A request may give what follows from a fact in place of the fact.
_GISTS = {
    "postcode": r"(?<!non-)(?<!not )\bremote",
    "longest_side_cm": r"(?<!not )\boversize",
    "order_hour": r"after (?:the )?cut-?off",
}
# What a specialist who isn't told may take for granted.
_GUESSES: Mapping[str, tuple[object, ...]] = {
    "zone": (1, 2, 3, 4, 5),
    "weight_kg": (Decimal("0.5"), Decimal(6), Decimal(19)),
    "longest_side_cm": (1,),
    "postcode": ("00000",),
    "order_hour": (0,),
    "service": ("standard",),
    "tier": ("none", "silver", "gold"),
    "category": ("clothing", "electronics", "furniture"),
    "opened": (False, True),
    "defective": (False,),
    "by_post": (False, True),
}


def read_fact(name: str, text: str, true: object = None) -> dict[object, str]:
    """The values that a text gives an argument, with their words. `true` may also be implied."""
    found: dict[object, str] = {}
    rest = in_digits(text)
    for pattern, value in _WORDINGS.get(name, {}).items():
        for words in re.findall(pattern, rest, re.IGNORECASE)[:20]:
            found[value(words) if callable(value) else value] = words
        rest = re.sub(pattern, " ", rest, flags=re.IGNORECASE)
    if true is not None and not found:
        bare = name != "zone" and not isinstance(true, bool) and true in numbers(text)
        if bare or (name in _GISTS and re.search(_GISTS[name], text, re.IGNORECASE)):
            found[true] = ""
    return found


def unstated_values(name: str, true: object) -> list[object]:
    # Nobody takes a customer for a member unless told so.
    return [guess for guess in _GUESSES.get(name, ()) if true not in (guess, "none")]
