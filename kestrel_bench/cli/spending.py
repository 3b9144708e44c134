"""The flags about cost, and the ways in which people write an amount."""

from __future__ import annotations

import re
from argparse import ArgumentError, ArgumentParser, Namespace
from contextlib import suppress
from typing import Any

from kestrel_bench.core.errors import UsageError
from kestrel_bench.core.prices import Price, Prices

# Not ".50", which is what a shell leaves of $2.50.
_NUMBER = r"(?:[1-9]\d{0,2}(?:[,_]\d{3}){1,4}|\d{1,15})(?:\.\d{1,15})?"


def add_spending(parser: ArgumentParser, second_model: bool) -> None:
    group = parser.add_argument_group("the cost")

    def add(flag: str, **how: Any) -> None:
        with suppress(ArgumentError):  # an experiment that has a flag of this name keeps it
            group.add_argument(flag, dest=flag, **how)

    price = "IN OUT [CACHED]: dollars a million tokens, which add money to the tables"
    add("--price", nargs="*", metavar="N", help=price)
    if second_model:
        add("--second-price", nargs="*", metavar="N", help="the same for the second model")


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


def _price(flag: str, words: list[str]) -> Price:
    found = [re.fullmatch(rf"\$?({_NUMBER}),?", word) for word in " ".join(words).split()]
    values = [_value(each[1]) for each in found if each]
    if len(values) != len(found) or len(values) not in (2, 3):
        raise UsageError(
            f"{flag} takes IN OUT [CACHED] in dollars a million tokens, such as 0.15 0.60, not "
            f"{' '.join(words)!r}. Leave out any $, which a shell takes for a variable"
        )
    sent, written, *cached = values
    return Price(sent, written, cached[0] if cached else sent)


def _value(number: str) -> float:
    return float(number.replace(",", ""))
