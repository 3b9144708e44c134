"""Expected answers as people type them, and the comparison of short texts."""

import re
import unicodedata
from calendar import monthrange
from collections.abc import Sequence
from decimal import Decimal
from typing import NamedTuple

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

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = rf"(?:{'|'.join(_MONTHS)})(?:r?uary|ch|il|e|y|ust|t|(?:t?em|o)?ber)?\b\.?"
_DAY = r"\d{1,2}(?:\^?(?:st|nd|rd|th))?"
_YEAR = r"(?:(?:,? |-)\d{4})"
DATE = re.compile(
    r"(?<![0-9a-z])(?:\d{4} ?[-/.年년] ?\d{1,2} ?[-/.月월] ?\d{1,2}[日일]?"
    rf"|\d{{1,2}}[-/.]\d{{1,2}}[-/.]\d{{4}}|{_DAY}(?:\.? | of |-){_MONTH}{_YEAR}?"
    rf"|{_MONTH} (?:the )?{_DAY}(?!\d){_YEAR}?|{_MONTH}{_YEAR})(?!\d)",
    re.IGNORECASE,
)


class Day(NamedTuple):
    """A date. Its year or its day is 0 if it was written without one, as in "April 2"."""

    year: int
    month: int
    day: int

    def is_within(self, other: "Day") -> bool:
        """Whether this has every part that `other` has."""
        return all(theirs in (0, ours) for ours, theirs in zip(self, other, strict=True))

    def may_be(self, other: "Day") -> bool:
        """Whether the two agree in the parts that both have."""
        return all(a == b or not a * b for a, b in zip(self, other, strict=True))


def days_in(written: str) -> set[Day]:
    """Return the days that a match of `DATE` could be: two for 03/04/2025, none for 31 June."""
    numbers = re.findall(r"\d+", written)
    year = next((int(number) for number in numbers if len(number) == 4), 0)
    small = [int(number) for number in numbers if len(number) < 4]
    if month := re.search("|".join(_MONTHS), written.lower()):
        found = {Day(year, _MONTHS.index(month[0]) + 1, small[0] if small else 0)}
    else:
        found = {Day(year, *small), Day(year, *(small if len(numbers[0]) == 4 else small[::-1]))}
    return {
        day
        for day in found
        if 1 <= day.month <= 12 and day.day <= monthrange(day.year or 2000, day.month)[1]
    }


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
    """Return the number that `text` is for each decimal mark, "." or ",", with which it is one.

    Digits with a leading zero, or too many to be an amount, are a code and not a number.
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


def number_and_unit(text: str) -> tuple[str, str]:
    """Split "$14/month" into "$14" and "$/month", or "20 days" into "20" and "days".

    Both are empty unless the text starts with a number, and has no other.
    """
    if readings(text):
        number, words = text, ""
    elif found := re.fullmatch(r"([^\d\s]{0,4} ?\d(?:[\d.,' ]*\d)?)(\D+)", text):
        number, words = found[1], found[2].strip()
    else:
        return "", ""
    sign = re.search(f"{_CURRENCY}|%", unicodedata.normalize("NFKC", number))
    unit = f"{sign[0] if sign else ''}{'' if words.startswith('/') else ' '}{words}".strip()
    return (number, unit) if readings(number) else ("", "")
