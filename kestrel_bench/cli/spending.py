"""The flags about cost, and the ways in which people write an amount."""

import re
from argparse import ArgumentError, ArgumentParser, Namespace
from contextlib import suppress
from typing import Any

from kestrel_bench.core.errors import UsageError
from kestrel_bench.core.prices import Price, Prices
from kestrel_bench.runs.settings import Budget, Unit

# Not ".50", which is what a shell leaves of $2.50.
_NUMBER = r"(?:[1-9]\d{0,2}(?:[,_]\d{3}){1,4}|\d{1,15})(?:\.\d{1,15})?"
_SECONDS = {"d|days?": 86400, "h|hrs?|hours?": 3600, "m|mins?|minutes?": 60, "s|secs?|seconds?": 1}
_SCALES = {"": 1, "k": 1e3, "thousand": 1e3, "m": 1e6, "million": 1e6, "b": 1e9, "billion": 1e9}
_SCALED = rf"({_NUMBER}) ?({'|'.join(_SCALES)})"


def add_spending(parser: ArgumentParser, second_model: bool = False, estimate: bool = True) -> None:
    """Add --budget and --price, and where they apply --estimate and --second-price."""
    group = parser.add_argument_group("the cost")

    def add(flag: str, **how: Any) -> None:
        with suppress(ArgumentError):  # an experiment that has a flag of this name keeps it
            group.add_argument(flag, dest=flag, **how)

    if estimate:
        add("--estimate", action="store_true", help="say what the run will cost, and play nothing")
    budget = "the most that this command may spend: 30m, 2h, 500k (tokens), 2M (tokens) or '$5'"
    add("--budget", nargs="*", metavar="X", help=budget)
    price = "IN OUT [CACHED [CACHE_WRITE]]: dollars a million tokens, which add money to the tables"
    add("--price", nargs="*", metavar="N", help=price)
    if second_model:
        add("--second-price", nargs="*", metavar="N", help="the same for the second model")


def budget_in(args: Namespace) -> Budget | None:
    if (words := vars(args).get("--budget")) is None:
        return None
    text = " ".join(" ".join(words).split())
    limit, unit = _amount(text)
    if not limit:
        raise UsageError(
            "--budget takes a time (30m, 2h), tokens (500k, 2M, 900 tokens) or money ('$5', 5usd), "
            f"not {text!r}. Put $5 in single quotes, or a shell takes it for a variable"
        )
    return Budget(limit, unit)


def _amount(text: str) -> tuple[float, Unit]:
    """Zero if it is none. A bare number is none: it may be what a shell has left of $15."""
    millions, text = text.endswith("M"), text.lower()  # 30m is minutes
    found = re.fullmatch(rf"(?:us ?)?(\$|usd)? ?{_SCALED} ?(\$|usd|dollars?)?", text)
    if found and (found[1] or found[4]):
        return _value(found[2]) * _SCALES[found[3]], "dollars"
    found = re.fullmatch(rf"{_SCALED} ?(tok|tokens?)?", text)
    if found and (found[3] or millions or found[2] not in ("", "m")):
        return _value(found[1]) * _SCALES[found[2]], "tokens"
    parts = "".join(rf"(?:({_NUMBER}) ?(?:{names}) ?)?" for names in _SECONDS)
    numbers = found.groups("0") if (found := re.fullmatch(parts, text)) else ()
    return sum(_value(n) * s for n, s in zip(numbers, _SECONDS.values(), strict=False)), "seconds"


def prices_in(args: Namespace, has_second: bool) -> Prices:
    flags = {"main": "--price", "second": "--second-price"}
    prices = {
        role: _price(flag, words)
        for role, flag in flags.items()
        if (words := vars(args).get(flag)) is not None
    }
    if "second" in prices and not has_second:
        raise UsageError("--second-price needs --second-model")
    if has_second and len(prices) == 1:
        raise UsageError("with two models, give both --price and --second-price; 0 0 is free")
    return prices


def judge_price_in(args: Namespace) -> Prices:
    """The price of --judge. A budget in money can't hold without it."""
    words, budget = vars(args).get("--judge-price"), budget_in(args)
    if words is None and vars(args).get("--judge") and budget and budget.unit == "dollars":
        raise UsageError("a budget in money needs --judge-price IN OUT too; 0 0 is free")
    return {} if words is None else {"judge": _price("--judge-price", words)}


def _price(flag: str, words: list[str]) -> Price:
    found = [re.fullmatch(rf"\$?({_NUMBER}),?", word) for word in " ".join(words).split()]
    values = [_value(each[1]) for each in found if each]
    if len(values) != len(found) or len(values) not in (2, 3, 4):
        raise UsageError(
            f"{flag} takes IN OUT [CACHED] in dollars a million tokens, such as 0.15 0.60, not "
            f"{' '.join(words)!r}. Leave out any $, which a shell takes for a variable"
        )
    sent, written, *cache = values
    return Price(sent, written, *(cache or [sent]))


def _value(number: str) -> float:
    return float(number.replace(",", ""))
