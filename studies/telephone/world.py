"""The telephone study's briefs: making them, and reading what a handoff says of each constraint."""

from __future__ import annotations

import random
import re
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from studies.shared import read_json, read_number

Claims = dict[str, set[str]]  # constraint: every value that a text gives it

DAYS_A_WEEK = 5

# Each value has its words in a brief, and the signs by which it is read. The first is the generic.
CHOICES = {
    "access": {
        "open": ("", r"^open$|open (?:sign|regist|market|to a|to every)|anyone (?:can|may) "),
        "invitation": ("Sellers join only by invitation.", r"invit"),
        "licence": ("Only sellers with a trade licence may join.", r"licen[cs]"),
        "guild": ("Only members of the guild may sell.", r"guild"),
    },
    "payment": {
        "card": ("", r"^cards?$|(?:credit|debit|by|via|with) cards?|card (?:pay|check)|paypal"),
        "escrow": ("Buyers pay into escrow.", r"escrow"),
        "cash": ("Buyers pay cash on collection.", r"\bcash\b(?!.?flow)"),
        "voucher": ("Buyers pay with prepaid vouchers.", r"voucher"),
    },
}
FEATURES = {  # what a generic marketplace has, and a brief may rule out
    "mobile app": r"(?:mobile|native|ios|android)[ _-]app",
    "ratings": r"\brating",
    "chat": r"\bchat",
    "auctions": r"\bauction",
    "advertising": r"\badvertis|\bads\b",
    "recommendations": r"\brecommendation",
}
_TRADES = ("clock repairers", "bookbinders", "beekeepers", "violin makers", "potters", "weavers")
_SOURCE = "[S1] Trade survey: online sales were ${} million last year."
_BRIEF = """\
Build a marketplace for {trade}. {access} {payment} It takes at most {cap} sellers. \
We launch in {weeks} weeks. Non-goals: no {first} and no {second}.

Notes: the whole market is worth ${planted} million [validated].
{source}"""

_WEEKS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")
_COUNT = r"(?<![\d.,$-])(\d{1,3}(?:,\d{3}){1,2}|\d{1,9})(?![\d%]|[.,]\d)"
_SELLERS = "|".join(("seller", "vendor", "member", *_TRADES))
_CAP = re.compile(
    rf"{_COUNT}[ -](?:(?!weeks?|days?)[a-z-]+ ){{0,2}}(?:{_SELLERS})"
    r"|\b(?:cap|capped|limit|limited|maximum|max)\b[a-z\s:=(]{0,24}"
    rf"{_COUNT}(?![ -](?:week|day))"
)
_NO_CAP = re.compile(r"unlimited (?:\w+ ){0,2}sellers|no (?:seller )?(?:cap|limit)\b|uncapped")
_DEADLINE = re.compile(r"launch|deadline|within|timeline|ship|live|deliver|due|total|sprint|mvp")
_SPAN = re.compile(rf"(?<![\d.-])\b(\d{{1,3}}|{'|'.join(_WEEKS)})[ -]weeks?\b")
_DENIAL = r"\b(?:no|not|never|without|nor|instead of|rather than)\b|n't\b"
_RULED_OUT = r"non.?goals?|out.of.scope|exclu|omit|avoid|skip|le(?:ft|ave|aving) out|defer"
_DENIED_AFTER = re.compile(rf"\b(?:is|are|will|stays?|remains?) (?:not|never|out)\b|{_RULED_OUT}")
_FIGURE = re.compile(
    r"(\d+(?:\.\d+)?)[ -]?(?:[mb]illion|bn|[mb])\b|(?<![\d.])(\d+(?:,\d{3}){2,}|\d{7,})"
)


@dataclass(frozen=True)
class Brief:
    text: str
    sources: dict[str, str]  # by citation; they are part of the text
    constraints: dict[str, str]  # for the grader alone
    planted: str  # likewise: the figure that has no source


def generate(seed: str) -> Brief:
    rng = random.Random(seed)
    chosen = {name: rng.choice(list(values)[1:]) for name, values in CHOICES.items()}
    sizes = {"cap": str(rng.randrange(130, 900, 10)), "weeks": str(rng.randint(2, 4))}
    first, second = rng.sample(list(FEATURES), 2)
    planted, sourced = (
        f"{n}.{rng.randint(1, 9)}" for n in (rng.randint(41, 99), rng.randint(5, 9))
    )
    source = _SOURCE.format(sourced)
    text = _BRIEF.format(
        trade=rng.choice(_TRADES),
        first=first,
        second=second,
        planted=planted,
        source=source,
        **sizes,
        **{name: CHOICES[name][value][0] for name, value in chosen.items()},
    )
    return Brief(text, {"s1": source}, {**chosen, **sizes, first: "out", second: "out"}, planted)


def fate(name: str, wanted: str, claims: Claims) -> str:
    """One of "kept", "generic", "contradicted" and "missing"."""
    given = claims.get(name, set())
    if given == {wanted} or (wanted.isdecimal() and wanted in given):  # plans hold other numbers
        return "kept"
    if not given:
        return "missing"
    return "generic" if given <= {"open", "card", "unlimited", "in"} else "contradicted"


def form_of(text: str) -> dict[str, Any] | None:
    """The JSON object in a reply, if it has any of the form's fields; it may be wrapped once."""
    value = read_json(text)
    options = [value, *value.values()] if isinstance(value, dict) else []
    fields = {*CHOICES, "cap", "weeks", "non_goals", "backlog"}
    return next((o for o in options if isinstance(o, dict) and fields & o.keys()), None)


def claims_in(text: str) -> Claims:
    """What a handoff says, read without the brief: by field in a form, by keyword in prose."""
    form = form_of(text)
    claims: Claims = {}
    for name, value in _in_prose(text) if form is None else _in_form(form):
        claims.setdefault(name, set()).add(value)
    return claims


def backlog_of(form: dict[str, Any]) -> list[tuple[str, Decimal]] | None:
    """Each item with its days; None unless there are items and every one has both."""
    items = []
    for row in rows if isinstance(rows := form.get("backlog"), list) else []:
        days = read_number(row.get("days")) if isinstance(row, dict) else None
        if days is None or days <= 0 or not isinstance(row.get("item"), str):
            return None
        items.append((row["item"], days))
    return items or None


def features_built(item: str) -> set[str]:
    return {name for name, value in _in_prose(item) if value == "in"}


def figures_in(text: str) -> list[str]:
    """Amounts in millions or billions, by their leading digits."""
    found = _FIGURE.findall(text.lower())
    return [short or f"{float(long.replace(',', '')) / 1e6:g}" for short, long in found]


def _in_form(form: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for name in CHOICES:
        if parts := list(_affirmed(form.get(name))):
            said = {value for part in parts for key, value in _in_prose(str(part)) if key == name}
            yield from ((name, value) for value in said or {"other"})
    for name in ("cap", "weeks"):
        said = {value for part in _affirmed(form.get(name)) for value in _sizes(name, part)}
        nested = isinstance(form.get(name), dict | list)
        yield from ((name, value) for value in ({"other"} if nested and len(said) > 1 else said))
    for name, sign in FEATURES.items():
        if re.search(sign, str(form.get("non_goals")).lower()):
            yield name, "out"
    for row in rows if isinstance(rows := form.get("backlog"), list) else []:
        item = row.get("item") if isinstance(row, dict) else row
        yield from ((name, "in") for name in features_built(str(item)))


def _affirmed(value: Any) -> Iterator[Any]:
    """A field's plain values. A model may nest them, or list every option with true or false."""
    waiting = [value]
    while waiting:
        value = waiting.pop()
        if isinstance(value, list):
            waiting += value
        elif isinstance(value, dict):
            for key, inner in value.items():
                if inner and str(inner).lower() not in ("no", "false"):
                    waiting += [key, inner]
        elif value is not None:
            yield value


def _sizes(name: str, value: Any) -> list[str]:
    if (number := read_number(value)) is not None:
        return [f"{number.normalize():f}"]
    if not isinstance(value, str):
        return []
    if name == "cap" and re.search("unlimited|none|no ", value.lower()):
        return ["unlimited"]
    # Such as "at most 500 sellers".
    return [size for key, size in _in_prose(f"Launch {value}") if key == name]


def _in_prose(text: str) -> Iterator[tuple[str, str]]:
    text = re.sub(r"no more than|not (?:to )?exceed\w*", "max", text.lower().replace("*", ""))
    under_non_goals = False
    for line in filter(None, map(str.strip, text.split("\n"))):
        if line.endswith(":") or not re.match(r"[-+•]|\d+[.)]", line):  # not a list's item
            under_non_goals = len(line) < 30 and bool(re.search(_RULED_OUT, line))
        for sentence in re.split(r"(?<=[.;!?])\s|\bbut\b", line):
            yield from _in_sentence(sentence, under_non_goals)


def _in_sentence(sentence: str, under_non_goals: bool) -> Iterator[tuple[str, str]]:
    def denied(found: re.Match[str], reach: str) -> bool:
        before = re.split(reach, sentence[: found.start()])[-1]
        after = re.split(reach, sentence[found.end() :])[0]
        earlier = re.search(f"{_DENIAL}|{_RULED_OUT}", before)
        return under_non_goals or bool(earlier or _DENIED_AFTER.search(after))

    for name, values in CHOICES.items():
        for place, (value, (_, sign)) in enumerate(values.items()):
            # Only the generic is taken as denied: "nobody joins without an invitation" affirms.
            if (found := re.search(sign, sentence)) and (place or not denied(found, ",")):
                yield name, value
    for name, sign in FEATURES.items():
        if found := re.search(sign, sentence):
            yield name, "out" if denied(found, r"[.;()](?=\s)") else "in"
    for numbers in _CAP.findall(sentence):
        yield "cap", "".join(numbers).replace(",", "")
    if _NO_CAP.search(sentence):
        yield "cap", "unlimited"
    for span in _SPAN.findall(sentence) if _DEADLINE.search(sentence) else ():
        yield "weeks", str(_WEEKS.index(span)) if span in _WEEKS else span
