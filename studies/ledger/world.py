"""The ledger study's accounts: making them, and finding them again in any handoff."""

from __future__ import annotations

import random
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal

STATUSES = ("active", "frozen", "closed")

_SENTENCES = (
    "Account {id} is {status} and holds ${balance:,}.",
    "The balance of {id} is ${balance:,}, and it is {status}.",
    "{id}, now {status}, stands at ${balance:,}.",
)
_STATUS = re.compile(rf"(?<!not )(?<![a-z])(?:{'|'.join(STATUSES)})(?![a-z])")
_AMOUNT = re.compile(r"((?<=[\s:(\"$])-)?\$?((?:\d{1,3}(?:,\d{3})+|\d+)\.\d+)", re.ASCII)
_ID = re.compile(r"<(\d+)>")  # as `fates` rewrites them
_EVERY_OTHER = re.compile(r"\b(?:all|rest|others?|remaining|otherwise)\b")


@dataclass(frozen=True)
class Account:
    id: str
    balance: Decimal
    status: str


def generate(seed: str, count: int) -> tuple[Account, ...]:
    """Ids and balances are distinct, every status occurs, and no balance survives rounding."""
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


def fates(text: str, accounts: Sequence[Account]) -> dict[str, str]:
    """Each account as "intact", "changed" or "dropped", whether in JSON, a table or prose."""
    known = "|".join(account.id[3:] for account in accounts)
    ids = rf"(?<![a-z])ac\W?(\d+)|(?<![\d$.,])({known})(?!\d|\.\d)"
    text = re.sub(ids, lambda found: f"<{found[1] or found[2]}>", re.sub("[<>*]", "", text.lower()))
    # An object's keys come in any order and on any lines, so each object becomes one clause.
    text = re.sub(r"\{([^{}]*)\}", _as_clause, text)
    mentions = list(_mentions(text))
    result = {}
    for account in accounts:
        own = [rest for number, *rest in mentions if number == account.id[3:]]
        right = [account.balance, account.status] in own
        result[account.id] = "intact" if right else "changed" if own else "dropped"
    return result


def _as_clause(found: re.Match[str]) -> str:
    if len(ids := _ID.findall(found[1])) != 1:
        return found[0]
    return f"\n<{ids[0]}> {' '.join(_ID.sub('', found[1]).split())}\n"


def _mentions(text: str) -> Iterator[tuple[str, Decimal | None, str | None]]:
    clauses: list[tuple[str, str | None]] = []  # those that name an account, with their headings
    heading = default = None
    for clause in re.split(r"\n|;|(?<=[.!])\s", text):
        statuses = _STATUS.findall(clause)
        if _ID.search(clause):
            clauses.append((clause, heading))
        elif len(statuses) == 1 and _EVERY_OTHER.search(clause):
            default = statuses[0]
        elif len(statuses) == 1 and _is_heading(clause):
            heading = statuses[0]
        elif clauses and (not heading or "balance" in clause):  # a record may take several lines
            clauses[-1] = (f"{clauses[-1][0]} \n{clause}", clauses[-1][1])
    for clause, heading in clauses:
        parts = _ID.split(clause)
        gaps = parts[::2]  # the text before the first account, then the text after each
        amounts = [
            [Decimal(sign + digits.replace(",", "")) for sign, digits in _AMOUNT.findall(gap)]
            for gap in gaps
        ]
        amounts_lead = bool(amounts[0]) and not _AMOUNT.search(gaps[-1].split("\n")[0])
        for place, number in enumerate(parts[1::2], 1):
            amount = amounts[place - 1][-1:] if amounts_lead else amounts[place][:1]
            yield number, next(iter(amount), None), _status(gaps, place) or heading or default


def _is_heading(clause: str) -> bool:
    return "status" not in clause and bool(
        re.match(rf"\W*(?:\w+ ){{0,2}}{_STATUS.pattern}(?: accounts?)?\W*(?:\(.*\)\W*)?$", clause)
        and not re.match(r"\s*(?:it|this|that) ", clause)
    )


def _status(gaps: list[str], place: int) -> str | None:
    """A status stands after its account, after a group of them, or before a group."""
    found = [_STATUS.findall(gap) for gap in gaps]
    before = [status for gap in found[:place] for status in gap][-1:]
    after = [status for gap in found[place:] for status in gap][:1]
    each_has_one = all(_STATUS.search(gap.split("\n")[0]) for gap in gaps[1:])
    return next(iter(before if found[0] and not each_has_one else after or before), None)
