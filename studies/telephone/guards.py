"""Code that checks the agents' replies. It never sees the right values, and acts only if sure."""

import json
from decimal import Decimal

from studies.telephone import reading, words
from studies.telephone.reading import UNSURE, backlog_of, claims_in, features_built, form_of
from studies.telephone.world import CHOICES, DAYS_A_WEEK, FEATURES

# Work that a constraint may need. Broad, since keeping too much does less harm than cutting it.
_NEEDED = words.starting(
    r"pay|check.?out|purchas|order|onboard|sign.?up|regist|join|admi[ts]|access|limit|quota|max"
)


def type_fault(text: str, stage: str) -> str | None:
    """Why a reply is not the JSON that was asked for, or None. A null field is valid."""
    if (form := form_of(text)) is None:
        return "it is not the JSON object that was asked for"
    claims = reading.claims_in_form(form)
    valid = {"non_goals": isinstance(form.get("non_goals"), list)}
    for name in (*CHOICES, "cap", "weeks"):
        values = claims.get(name, set())
        valid[name] = UNSURE in values or (len(values) == 1 and "other" not in values)
    wrong = [name for name, ok in valid.items() if not ok and form.get(name, "") is not None]
    if stage == "specification" and not backlog_of(form):
        wrong.append("backlog")
    return f"these fields are absent or invalid: {', '.join(wrong)}" if wrong else None


def remember(decided: dict[str, str], claims: reading.Claims) -> None:
    """Add each constraint's first clear value to `decided`. Planning a feature decides nothing."""
    for name, values in claims.items():
        if len(values) == 1 and not values & {"in", "other", UNSURE}:
            decided.setdefault(name, *values)


def conflict(text: str, decided: dict[str, str]) -> str | None:
    """Say which earlier decisions the text contradicts, or return None."""
    claims = claims_in(text)
    earlier = [
        f"no {name}" if name in FEATURES else f"{name} = {value}"
        for name, value in decided.items()
        if reading.fate(name, value, claims) in ("generic", "contradicted")
    ]
    return f"it conflicts with what was decided earlier ({', '.join(earlier)})" if earlier else None


def apply_rules(specification: str, anchor: str) -> str:
    """Set the deadline, drop work on non-goals, and trim what no constraint needs until it fits.

    If the needed work alone is too long, the backlog stays too long.
    """
    form, limits = form_of(specification), form_of(anchor)
    if form is None or limits is None or not (items := backlog_of(form)):
        return specification
    decided: dict[str, str] = {}
    remember(decided, reading.claims_in_form(limits))
    items = [(item, days) for item, days in items if features_built(item).isdisjoint(decided)]
    left = Decimal(decided.get("weeks", "inf")) * DAYS_A_WEEK
    left -= sum(days for item, days in items if _needed(item))
    kept = []
    for item, days in items:
        if (needed := _needed(item)) or days <= left:
            kept.append({"item": item, "days": float(days)})
            left -= 0 if needed else days
    deadline = {"weeks": float(decided["weeks"])} if "weeks" in decided else {}
    return json.dumps({**form, **deadline, "backlog": kept})


def _needed(item: str) -> bool:
    """Whether it may be work on who joins, how buyers pay or the cap."""
    return bool(_NEEDED.search(item.lower()) or claims_in(item).keys() & {*CHOICES, "cap"})
