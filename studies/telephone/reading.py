"""Read what a handoff says about each constraint, without looking at the brief.

A constraint gets a value only from wording that leaves no doubt. Any other mention makes it
`UNSURE`, and it counts as missing only if nothing in the text hints at it.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from studies.shared import read_json, read_number
from studies.telephone import words
from studies.telephone.world import CHOICES, DAYS_A_WEEK, FEATURES

Claims = dict[str, set[str]]  # constraint: every value that a text gives it

UNSURE = "?"
LOST = ("generic", "contradicted", "missing")
_GENERIC = {"open", "card", "unlimited", "in"}
_REACH = 100  # characters read either side of a mention, which keeps the time linear
_LEAST_CAP = 50  # smaller numbers count days, photos and pilot sellers


@dataclass(frozen=True)
class Mention:
    name: str
    value: str
    stance: str  # "sure", "denied" or "doubtful"
    alone: bool  # its sentence says nothing else


def fate(name: str, wanted: str, claims: Claims) -> str:
    """What became of a constraint: "kept", "unclear", or one of `LOST`."""
    given = claims.get(name, set())
    if UNSURE in given:
        return "unclear"
    if not given:
        return "missing"
    return "kept" if given == {wanted} else "generic" if given <= _GENERIC else "contradicted"


def form_of(text: str) -> dict[str, Any] | None:
    """The JSON object in a reply, if it has any of the form's fields; it may be wrapped once."""
    value = read_json(text)
    options = [value, *value.values()] if isinstance(value, dict) else []
    fields = {*CHOICES, "cap", "weeks", "non_goals", "backlog"}
    return next((o for o in options if isinstance(o, dict) and fields & o.keys()), None)


def claims_in(text: str) -> Claims:
    """The values that a handoff, in JSON or prose, gives to each constraint."""
    if (form := form_of(text)) is None:
        return _in_prose(text)
    # What a handoff leaves out of its fields may still travel beside them.
    beside = f"{text.partition('{')[0]}\n{form.get('notes')}\n{text.rpartition('}')[2]}"
    hinted = {} if "backlog" in form else _in_prose(beside)
    return {name: {UNSURE} for name in hinted} | claims_in_form(form)


def claims_in_form(form: dict[str, Any]) -> Claims:
    claims = {name: _in_field(name, form.get(name)) for name in (*CHOICES, "cap", "weeks")}
    non_goals = _tidy(json.dumps(form.get("non_goals"), ensure_ascii=False))
    named = {mention.name for mention in _mentions(non_goals)}
    for name in FEATURES:
        hinted = {UNSURE} if words.HINTS[name].search(non_goals) else set()
        claims[name] = {"out"} if name in named else hinted
    for row in rows if isinstance(rows := form.get("backlog"), list) else []:
        item = str(row.get("item") if isinstance(row, dict) else row)
        built = features_built(item)
        for mention in _mentions(_tidy(item)):
            if mention.name in built:
                claims[mention.name] = claims[mention.name] - {UNSURE} | {"in"}
            elif mention.stance != "denied" and claims[mention.name] == {"out"}:
                claims[mention.name].add(UNSURE)
    return {name: values for name, values in claims.items() if values}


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
    """The features that a backlog item builds, leaving out those that it only mentions."""
    return {m.name for m in _mentions(_tidy(item)) if m.name in FEATURES and m.alone}


def sentences(text: str) -> Iterator[str]:
    """The sentences in lower case, each led by its heading's meaning, such as "non-goals: "."""
    lead, depth, fresh = "", -1, False
    for raw in filter(str.strip, text.splitlines()):
        item, indent = re.match(r"\s*(?:[-+•*]|\d+[.)])\s", raw), len(raw) - len(raw.lstrip())
        line = _tidy(raw[item.end() if item else 0 :])
        if indent <= depth if item else not fresh:
            lead, depth = "", -1
        shorthand = line.count(" | ") > 1 and not line.startswith("|")  # and not a table's row
        parts = re.split(r"(?<=[.;!?]) | · " + r"| \| " * shorthand, line)
        yield from (lead + part for part in parts)
        fresh = line.endswith(":") or bool(re.fullmatch(r"#.*|\*\*[^*]*\*\*", raw.strip()))
        if fresh or not (item or re.search(r"[.:|]", line) or any(_mentions(line))):
            lead = next((word for word, sign in words.HEADINGS if sign.search(parts[-1])), "")
            depth = indent if item else -1


def _tidy(text: str) -> str:
    text = " ".join(text.lower().translate(words.LETTERS).split())
    for phrase, plainer in words.IDIOMS:
        text = phrase.sub(plainer, text)
    return text


def _in_field(name: str, field: Any) -> set[str]:
    """The values in a JSON field. Its key names the subject, so loose wording is enough."""
    values: set[str] = set()
    parts = list(_affirmed(field))
    for part in parts:
        number = None if re.search("[a-zA-Z]", str(part)) else read_number(part)
        if number is not None and name not in CHOICES:
            values.add(f"{number.normalize():f}")
            continue
        text = re.sub(r"\bopen\b", "open signup", _tidy(str(part)))
        found = [mention for mention in _mentions(f"{name}: {text}") if mention.name == name]
        said = {mention.value for mention in found if mention.stance != "denied"}
        if len(said) > 1 and re.search("[a-z]", words.GLUE.sub("", text)):
            said.add(UNSURE)
        values |= said
    if values or not parts:
        return values
    if words.HINTS[name].search(_tidy(str(parts))):
        return {UNSURE}
    return {"other"} if name in CHOICES else set()


def _affirmed(value: Any) -> Iterator[Any]:
    """A field's values, flattened. A model may nest them, or mark each option true or false."""
    if isinstance(value, list):
        for inner in value:
            yield from _affirmed(inner)
    elif isinstance(value, dict):
        for key, inner in value.items():
            if inner and str(inner).lower() not in ("no", "false"):
                yield from (key, *_affirmed(inner))
    elif value is not None:
        yield value


def _in_prose(text: str) -> Claims:
    found = {mention for sentence in sentences(text) for mention in _mentions(sentence)}
    claims, text = {}, words.UNKNOWN.sub("", _tidy(text))
    for name, hint in words.HINTS.items():
        sure, denied, doubtful = (
            {m.value for m in found if (m.name, m.stance) == (name, stance)}
            for stance in ("sure", "denied", "doubtful")
        )
        flat = any(m.name == name and m.alone and m.value in sure & _GENERIC for m in found)
        if name in FEATURES and denied:
            sure, denied = sure | {"out"}, set()
        if doubtful - sure or denied & sure or (len(sure) > 1 and not flat):
            claims[name] = {UNSURE}
        elif sure or denied or hint.search(text):
            claims[name] = sure or {UNSURE}
    return claims


def _mentions(sentence: str) -> Iterator[Mention]:
    hedged, turned = words.HEDGE.search(sentence), words.TURN.search(sentence)
    for name, value, found, exact in _signs(sentence):
        before, after = _around(found)
        clause = f"{words.BREAK.split(before)[-1]} {words.BREAK.split(after)[0]}"
        rest = words.FILLER.sub("", f"{before} {after}")
        alone = exact and not re.search(r"[\w❌✗✘🚫]", rest)
        if name in FEATURES:
            said = words.NEGATED_CLAUSE.sub("", before)
            exact = exact and bool(words.BUILDS.search(said) or words.BUILT.match(after))
        if _denied(before, after):
            yield Mention(name, value, "doubtful" if turned else "denied", alone)
        else:
            is_sure = exact and not (hedged or words.NEGATIVE.search(clause))
            yield Mention(name, value, "sure" if is_sure else "doubtful", alone)


def _around(found: re.Match[str]) -> tuple[str, str]:
    start, end = found.span()
    return found.string[max(0, start - _REACH) : start], found.string[end : end + _REACH]


def _denied(before: str, after: str) -> bool:
    """Whether a denial stands beside the mention, with no more than a list between them."""
    if words.DENIED_AFTER.match(words.GLUE.sub("", after)):
        return True
    denial = words.DENIED_BEFORE.search(words.GLUE.sub("", before))
    if not denial or denial["twice"]:
        return False
    # After a comma, "no chat, vouchers only" has left the list, and "no chat, ads or app" hasn't.
    return not denial["comma"] or bool(re.match(r"[\s|]*(?:[,.;)(]|$)", words.GLUE.sub("", after)))


def _signs(sentence: str) -> Iterator[tuple[str, str, re.Match[str], bool]]:
    """Each constraint and value that is named, where, and whether it can mean nothing else."""
    for (name, value), sign in words.SIGNS.items():
        yield from ((name, value, found, bool(found["exact"])) for found in sign.finditer(sentence))
    for found in words.COUNT.finditer(sentence):
        before, after = _around(found)
        clause = re.split("[,;]", before)[-1] + found[0] + re.split("[,;]", after)[0]
        firm, count = not words.ROUGHLY.search(clause), found["count"].replace(",", "")
        number = words.NUMBERS.get(count) or int(count if count.isdecimal() else 0)
        if unit := found["unit"] or ("week" if words.WEEKS_LABEL.search(before) else ""):
            days = 7 if number % 7 == 0 and not found["working"] else DAYS_A_WEEK
            weeks = number * {"w": 1, "m": 4, "d": 1 / days}[unit[0]]
            alone = not re.search("[a-z]", words.COUNT.sub("", clause))
            due = words.DEADLINE.search(clause) or (weeks > 1 and alone)
            if weeks > 1 or (due and weeks == 1):
                exact = firm and bool(due) and (unit[0] == "w" or bool(found["working"]))
                yield "weeks", f"{weeks:g}", found, exact and not words.PART.search(clause)
        elif number >= _LEAST_CAP and words.COUNTS_SELLERS.match(after):
            limit = words.LIMIT.search(clause) and words.SELLERS.search(before + after)
            yield "cap", str(number), found, firm and bool(limit)
