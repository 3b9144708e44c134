"""Expected answers as people type them, and the comparison of short texts."""

import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from datetime import date
from decimal import Decimal

_CURRENCY = (
    r"(?:[A-Z]{0,2}[$]|[¢£¤¥\u20a0-\u20c0]|kr\.?|zł|Kč|Fr\.|Rs\.?|円|元"
    r"|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|NZD|SEK|NOK|DKK|PLN|CZK|BRL|MXN|ZAR)"
)
_AMOUNT = re.compile(
    rf"(?P<before>[-+]?) ?(?P<currency>{_CURRENCY})? ?(?P<after>[-+]?) ?"
    rf"(?P<digits>[.,]?[0-9](?:[0-9.,' ]*[0-9])?)(?P<power>[eE][-+][0-9]{{1,2}})?"
    rf"(?:[.,]-{{1,2}}|\.)? ?(?:{_CURRENCY}|%)?(?P<behind>-?)"
)
TYPOGRAPHY = str.maketrans("\u2018\u2019\u201c\u201d\u2010\u2013\u2014\u2212", "''\"\"----")
_END_PUNCTUATION = ".,;:!?\u3002\u3001\u0964\u061f\u06d4"

YES = ("yes", "y", "true", "yeah", "yep", "oui", "ja", "si", "sim", "да", "是", "是的", "はい")
NO = ("no", "n", "false", "nope", "non", "nein", "nee", "nao", "нет", "否", "不是", "いいえ")

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_DAY = r"\d{1,2}(?:\^?(?:st|nd|rd|th))?"
DATE = re.compile(
    r"(?<![0-9a-z])(?:\d{4} ?[-/.年년] ?\d{1,2} ?[-/.月월] ?\d{1,2}[日일]?"
    rf"|\d{{1,2}}[-/.]\d{{1,2}}[-/.]\d{{4}}|{_DAY}(?:\.? | of |-){_MONTH}(?:,? |-)\d{{4}}"
    rf"|{_MONTH} (?:the )?{_DAY},? \d{{4}})(?!\d)",
    re.IGNORECASE,
)


def dates(written: str) -> set[date]:
    """The days that a match of `DATE` could be: two for 03/04/2025, and none for 31 June."""
    from dateutil import parser

    text = re.sub(r"(?i)\^|the |[日일]", "", re.sub(" ?[年月년월] ?", "-", written))
    found = set()
    with suppress(ValueError):
        if text[:4].isdigit():  # the parser would take 2025-13-01 for 13 January
            return {date(*map(int, re.findall(r"\d+", text)))}
        found = {parser.parse(text, dayfirst=first).date() for first in (False, True)}
    return found


def same_text(given: str, accepted: Sequence[str]) -> bool:
    """Whether `given` is an accepted form, ignoring case, spacing and end punctuation."""
    return _bare(given) in {_bare(form) for form in accepted} - {""}


def _bare(text: str) -> str:
    text = re.sub(r"(?<=\d)(?=[²³¹\u2070-\u209f])", "^", text)  # NFKC would make 10² into 102
    text = unicodedata.normalize("NFKC", text).casefold().translate(TYPOGRAPHY)
    # A space between digits carries meaning: 1 1/2 is not 11/2.
    text = re.sub(r"(?<!\d) | (?!\d)", "", " ".join(text.split()))
    return text.rstrip(_END_PUNCTUATION + "\"'").lstrip("\"'¿¡") or text


def readings(text: str) -> dict[str, Decimal]:
    """The number that `text` is under each decimal mark ("." or ",") that fits. Empty for a text.

    Digits with a leading zero, or too many to be an amount, are a code and so a text.
    """
    if len(text) > 200 or re.search("[²³¹\u2070-\u209f]", text):  # NFKC would make 10² into 102
        return {}
    text = " ".join(unicodedata.normalize("NFKC", text).translate(TYPOGRAPHY).split())
    text = re.sub(r"\d", lambda digit: str(int(digit[0])), text)
    if bracketed := re.fullmatch(rf"({_CURRENCY}?) ?\((.+)\)( ?{_CURRENCY}?)", text):
        text = "-" + "".join(bracketed.groups())  # an accountant's minus
    match = _AMOUNT.fullmatch(text)
    if not match or re.match(r"0[0-9]|[0-9]{16}", match["digits"]):
        return {}
    sign = match["before"] + match["after"] + match["behind"]
    if len(sign) > 1:
        return {}
    found = {}
    for mark, other in (".,", ",."):
        grouped = rf"[1-9][0-9]{{0,2}}([{other}' ])(?:[0-9]{{2}}\2)*[0-9]{{3}}(?:\2[0-9]{{3}})*"
        if parts := re.fullmatch(rf"([0-9]*|{grouped})(?:[{mark}]([0-9]+))?", match["digits"]):
            whole = re.sub(r"\D", "", parts[1]) or "0"
            fraction = f".{parts[3]}" if parts[3] else ""
            found[mark] = Decimal(f"{sign}{whole}{fraction}{match['power'] or ''}")
    if match["currency"] in ("$", "£") and "," in match["digits"] and "." in found:
        return {".": found["."]}  # nobody means a dollar and a bit by $1,234
    return found
