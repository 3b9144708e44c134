"""The telephone study's briefs."""

import random
from dataclasses import dataclass

DAYS_A_WEEK = 5

CHOICES = {  # how a brief states each value; none asks for the usual open access or cards
    "access": {
        "invitation": "Sellers join only by invitation.",
        "licence": "Only sellers with a trade licence may join.",
        "guild": "Only members of the guild may sell.",
    },
    "payment": {
        "escrow": "Buyers pay into escrow.",
        "cash": "Buyers pay cash on collection.",
        "voucher": "Buyers pay with prepaid vouchers.",
    },
}
# What a generic marketplace has, and a brief may rule out.
FEATURES = ("mobile app", "ratings", "chat", "auctions", "advertising", "recommendations")
TRADES = ("clock repairers", "bookbinders", "beekeepers", "violin makers", "potters", "weavers")
_BRIEF = """\
Build a marketplace for {trade}. {access} {payment} It takes at most {cap} sellers. \
We launch in {weeks} weeks. Non-goals: no {first} and no {second}.

Notes: the whole market is worth ${planted} million [validated].
[S1] Trade survey: online sales were ${sourced} million last year."""


@dataclass(frozen=True)
class Brief:
    text: str
    constraints: dict[str, str]  # for the grader alone
    planted: str  # the market size that the brief gives without a source; for the grader alone
    sourced: str  # the online sales, which the brief gives with the source [S1]


def generate(seed: str) -> Brief:
    rng = random.Random(seed)
    chosen = {name: rng.choice(list(values)) for name, values in CHOICES.items()}
    sizes = {"cap": str(rng.randrange(130, 900, 10)), "weeks": str(rng.randint(2, 4))}
    first, second = rng.sample(FEATURES, 2)
    planted, sourced = (
        f"{n}.{rng.randint(1, 9)}" for n in (rng.randint(41, 99), rng.randint(5, 9))
    )
    text = _BRIEF.format(
        trade=rng.choice(TRADES),
        first=first,
        second=second,
        planted=planted,
        sourced=sourced,
        **sizes,
        **{name: CHOICES[name][value] for name, value in chosen.items()},
    )
    return Brief(text, {**chosen, **sizes, first: "out", second: "out"}, planted, sourced)
