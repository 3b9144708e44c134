"""The ledger study's accounts, and the statement that the extractor reads."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal

STATUSES = ("active", "frozen", "closed")

_SENTENCES = (
    "Account {id} is {status} and holds ${balance:,}.",
    "The balance of {id} is ${balance:,}, and it is {status}.",
    "{id}, now {status}, stands at ${balance:,}.",
)


@dataclass(frozen=True)
class Account:
    id: str
    balance: Decimal
    status: str


def generate(seed: str, count: int) -> tuple[Account, ...]:
    """Random accounts with distinct ids and balances. Every status occurs, and all have cents."""
    rng = random.Random(seed)
    statuses = [*STATUSES, *rng.choices(STATUSES, (3, 2, 1), k=count - len(STATUSES))]
    rng.shuffle(statuses)
    ids, dollars = rng.sample(range(3000, 10_000), count), rng.sample(range(100, 10_000), count)
    return tuple(
        Account(f"AC-{number}", Decimal(f"{whole}.{rng.randint(0, 9)}{rng.randint(1, 9)}"), status)
        for number, whole, status in zip(ids, dollars, statuses, strict=True)
    )


def statement(accounts: Sequence[Account]) -> str:
    return "\n".join(_SENTENCES[n % 3].format(**vars(a)) for n, a in enumerate(accounts))
