"""Find a ledger's accounts in a handoff, whether it is JSON or prose.

A clause of prose is reduced to its shape: the order of its ids (I), amounts (A) and statuses (S).
If that shape has only one meaning, the clause is read. Otherwise its accounts count as unclear.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any

from studies.ledger.world import STATUSES, Account
from studies.shared import read_json, read_number

Row = tuple[str | None, Decimal | None, str | None]  # as an Account, with None for what is invalid

_TOKEN = re.compile(
    rf"<(?P<I>\d+)>|(?<![a-z])(?P<S>{'|'.join(STATUSES)})(?![a-z])"
    r"|(?P<A>(?<![^\s:(\"$])-)?(?:\$ ?|(?<![\d.])(?=[\d,]{1,15}\.\d))"
    r"(?P<amount>(?:\d{1,3}(?:,\d{3}){1,4}(?!\d)|\d{1,15})(?:\.\d{1,9})?)",
    re.ASCII,
)
_DOUBT = re.compile(
    r"\b(?:not?|non|none|nor|neither|never|or|if|unless|except|than|instead|was|were|formerly"
    r"|previously|used to|will|should|may|maybe|might|possibly|probably|think|believe|unknown"
    r"|unconfirmed|inactive|unfrozen|reopened|reverse|false|owes|overdrawn)\b|n['\u2019]t|[?€£]"
)
_TOTAL = re.compile(r"(?:total|sum\b|combined|together)[a-z :=(]{0,30}\$[\d,.]*\d")
_SPELT = re.compile(r"cents?\b|hundred|thousand|point\b|/100")
_LAYOUTS = (  # a status after each group, before each group, or one for each account
    re.compile("(?:IA)+S|(?:AI)+S|I+SA+|I+A+S|A+I+S|I+S"),
    re.compile("S(?:IA)+|S(?:AI)+|SI+A+|SA+I+|A+SI+|SI+"),
    re.compile("IAS|ISA|AIS|ASI|SIA|SAI"),
)


def rows_of(text: str) -> list[dict[str, Any]]:
    """The records in a reply's JSON: an array, perhaps wrapped, or an object keyed by id."""

    def records(value: object, key: str = "") -> Iterator[dict[str, Any]]:
        if isinstance(value, list):
            yield from (row for item in value for row in records(item))
        elif isinstance(value, dict):
            row = {name.strip().lower(): field for name, field in value.items()}
            if "id" in row or "balance" in row:
                yield {"id": key, **row} if key else row
            else:
                yield from (row for name in value for row in records(value[name], name))

    return list(records(read_json(text)))


def read_row(row: dict[str, Any]) -> Row:
    number = re.fullmatch(r"(?i)(?:ac\W?)?(\d{4})", str(row.get("id")).strip())
    status = str(row.get("status")).strip().lower()
    name = f"AC-{number[1]}" if number else None
    return name, read_number(row.get("balance")), status if status in STATUSES else None


def given_back(text: str, accounts: Sequence[Account]) -> set[str]:
    """The ids of the accounts that a reply's JSON has exactly right, in one version only."""
    given = defaultdict(set)
    for name, balance, status in map(read_row, rows_of(text)):
        given[name].add((balance, status))
    return {a.id for a in accounts if given[a.id] == {(a.balance, a.status)}}


def fates(text: str, accounts: Sequence[Account]) -> dict[str, str]:
    """For each account, whether the text has it "intact", "changed", "dropped" or "unclear"."""
    rows = {read_row(row)[0]: row for row in rows_of(text)}
    known = "|".join(account.id[3:] for account in accounts)
    ids = rf"(?<![a-z])ac\W?(\d+)|(?<![\d$.])({known})(?!\d|\.\d)"
    text = re.sub(ids, lambda m: f"<{m[1] or m[2]}>", re.sub("[<>*`\r]", "", text.lower()))
    balances, statuses, doubted = _claims(text)
    spelt = _SPELT.search(text)

    def fate(account: Account) -> str:
        number, row = account.id[3:], rows.get(account.id, {})
        if f"<{number}>" not in text:
            return "dropped"
        if text.count(f"<{number}>") == 1 and "balance" in row:
            _, balance, status = read_row(row)
            if (balance, status) == (account.balance, account.status):
                return "intact"
            if row.keys() <= {"id", "balance", "status"} and not row.get("status"):
                return "changed"
        dollars, cents = f"{account.balance:,}".split(".")
        written = rf"(?<!\d){dollars.replace(',', '[^0-9]?')}\D{{0,16}}{cents}"
        if not spelt and not re.search(written, text):
            return "changed"  # its balance is nowhere, whatever the layout
        amounts, states = balances[number], statuses[number]
        if number in doubted or len(amounts) > 1 or len(states) > 1:
            return "unclear"
        anothers = any(other.balance in amounts for other in accounts if other != account)
        if anothers or states - {account.status}:
            return "changed"
        return "intact" if states and account.balance in amounts else "unclear"

    return {account.id: fate(account) for account in accounts}


def _claims(text: str) -> tuple[dict[str, set[Decimal]], dict[str, set[str]], set[str]]:
    """The balances and statuses that each id is given, and the ids in clauses that are not read."""
    balances: dict[str, set[Decimal]] = defaultdict(set)
    statuses: dict[str, set[str]] = defaultdict(set)
    doubted: set[str] = set()
    heading, loose = None, []
    for clause in _clauses(text):
        _, ids, amounts, states = _tokens(clause)
        if not ids:
            sure = len(set(states)) == 1 and not _DOUBT.search(clause)
            if states:
                rest = re.search(r"\b(?:rest|others?|remaining|else)\b", clause)
                loose.append(states[0] if sure and rest else None)
            if re.search("[a-z]", clause) and not clause.lstrip().startswith("|"):
                heading = states[0] if sure and _is_heading(clause) else None
            continue
        for part in [clause] if _read(clause) else re.split(r";|\bwhile\b|\bwhereas\b", clause):
            _, ids, amounts, states = _tokens(part)
            heading = heading if set(states) <= {heading} else None
            if not (read := _read(part)):
                doubted.update(ids if amounts or states else ())
            for number, amount, status in read:
                balances[number].update([] if amount is None else [amount])
                statuses[number].update(filter(None, [status or heading]))
    if len(loose) == 1 and loose[0]:  # "the rest are active"
        statuses.update({number: {loose[0]} for number in balances if not statuses[number]})
    return balances, statuses, doubted


def _clauses(text: str) -> list[str]:
    """Split into sentences and lines. One like "It is frozen" is joined to the one before."""
    text = re.sub(r"\{([^{}]*)\}", _on_one_line, _TOTAL.sub("total", text))
    clauses: list[list[str]] = [[]]
    named = 0  # the accounts that the last clause names
    for line in text.split("\n"):
        for place, part in enumerate(re.split(r"(?<=[.!])\s", line)):
            goes_on = "<" not in part and (
                (named == 1 and re.match(r"\W*(?:balance|status)\W{0,3}[:=] *[^ ]", part))
                or (named == 1 and place and re.match(r" *(?:its?|that one|this one)\b", part))
                or (named and place and re.match(r" *(?:they|their|both|these)\b[^:]*$", part))
            )
            if goes_on:
                clauses[-1].append(part)
            else:
                clauses.append([part])
                named = part.count("<")
    return [" ".join(parts) for parts in clauses]


def _on_one_line(found: re.Match[str]) -> str:
    return "\n" * ("<" in found[1]) + " ".join(found[1].split()) + "\n"


def _is_heading(clause: str) -> bool:
    """Whether a clause with one status in it introduces the accounts that have that status."""
    bare = re.sub(r"\([^()]*\)|\b(?:accounts?|status|total)\b|[^a-z]", "", clause)
    return bare in STATUSES or (
        clause.rstrip(" [{").endswith(":") and not re.search(r"\b(?:most|first|includ)", clause)
    )


def _tokens(clause: str) -> tuple[str, list[str], list[Decimal], list[str]]:
    found = list(_TOKEN.finditer(clause))
    return (
        "".join("I" if token["I"] else "S" if token["S"] else "A" for token in found),
        [token["I"] for token in found if token["I"]],
        [Decimal((t["A"] or "") + t["amount"].replace(",", "")) for t in found if t["amount"]],
        [token["S"] for token in found if token["S"]],
    )


def _read(clause: str) -> list[tuple[str, Decimal | None, str | None]]:
    """What a clause says of each id in it. Empty if the clause is ambiguous."""
    shape, ids, amounts, states = _tokens(clause)
    if _DOUBT.search(clause) or len(amounts) not in (0, len(ids)):
        return []
    each: Sequence[str | None] = [None] * len(ids)
    if re.fullmatch("I+A*S+|I+S+A+", shape) and len(states) == len(ids):
        each = states
    elif states:
        groups = _groups(shape)
        # In "A $1.11, B $2.22 (frozen)", the status may be B's alone.
        shared = any(group[0] != "S" and group.count("I") > 1 for group in groups)
        if not groups or (shared and not re.search(r"\b(?:are|both|all|each|remain)\b", clause)):
            return []
        each = [s for s, group in zip(states, groups, strict=True) for _ in range(group.count("I"))]
    balances: Sequence[Decimal | None] = amounts or [None] * len(ids)
    return list(zip(ids, balances, each, strict=True))


def _groups(shape: str) -> list[str]:
    """The whole shape as groups of one layout, each with an amount for every id or for none."""
    for groups in (layout.findall(shape) for layout in _LAYOUTS):
        if "".join(groups) == shape and all(g.count("A") in (0, g.count("I")) for g in groups):
            return groups
    return []
