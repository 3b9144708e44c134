"""Cut a text into terms that can be compared: words, amounts with their units, and dates."""

import re
import unicodedata
from dataclasses import dataclass, replace
from decimal import Decimal

from kestrel_bench.grading import words
from kestrel_bench.suites.answers import DATE, TYPOGRAPHY, Day, days_in, readings


@dataclass(frozen=True)
class Amount:
    """A number, or a time of day."""

    value: Decimal
    unit: str = ""
    other_values: frozenset[Decimal] = frozenset()  # what else it could mean: 2.500 may be 2500


Dates = frozenset[Day]  # two for 03/04/2025
Term = str | Amount | Dates

_TERM = re.compile(
    rf"(?P<date>{DATE.pattern})(?:T?00:00(?::00)?Z?)?"
    r"|(?P<hour>[012]?\d)(?=:\d\d|(?:\.\d\d)? ?[ap]\.?m\b)(?:[:.](?P<minute>[0-5]\d))?(?!\d)"
    r"(?: ?(?P<half>[ap])\.?m\b)?"
    r"|(?P<number>(?:(?<![\w%)-])-)?(?:\d+(?:[.,]\d+)*|(?<![\w.])\.\d+))(?:(?:st|nd|rd|th)\b)?"
    r"|(?P<range>(?<=[\d%m]) ?- ?(?=[$€£]?\d))"
    r"|(?<=\w)-(?=\w)|\.(?!\.\.)|[\s,;:!'\"()\[\]。、]"  # punctuation, which says nothing
    r"|(?P<word>(?:[^\W\d_]|[\u0900-\u0dff])+|.)",
    re.IGNORECASE,
)
_NUMBER_WORD = re.compile(
    rf"\b(?:({'|'.join(words.TENS)})(?:[ -]({'|'.join(words.COUNTING[1:10])}))?"
    rf"|({'|'.join(words.COUNTING)})|(?<!\d )(?<!per )({'|'.join(words.ORDINALS)}))\b",
    re.IGNORECASE,
)


def terms_in(text: str, keep_small: bool = False) -> list[Term]:
    """Return the terms of a text that has no markup, by default without small words like "the"."""
    terms: list[Term] = []
    since_number = 9  # a unit may stand one word away from its number: "5 business days"
    for term in _cut(_respelled(text)):
        since_number = 0 if isinstance(term, Amount) else since_number + 1
        amount = terms[-since_number] if 0 < since_number <= min(2, len(terms)) else None
        if isinstance(term, Amount) and terms and _is_currency(terms[-1]):
            terms[-1] = replace(term, unit=str(terms[-1]))
        elif isinstance(amount, Amount) and term in words.MULTIPLES and since_number == 1:
            scaled = amount.value * words.MULTIPLES[str(term)]
            terms[-1], since_number = Amount(scaled, amount.unit, frozenset([amount.value])), 0
        elif isinstance(amount, Amount) and term in words.UNITS and amount.unit in ("", term):
            terms[-since_number], since_number = replace(amount, unit=str(term)), 9
        elif term in words.SMALL:
            terms, since_number = terms + [term] * keep_small, 9
        else:
            terms.append(term)
    return terms


def _is_currency(term: Term) -> bool:
    return isinstance(term, str) and term in words.UNITS and unicodedata.category(term[0]) == "Sc"


def _respelled(text: str) -> str:
    """Write each thing in one way: numbers in ASCII digits, "can't" as "can not", and so on."""
    text = re.sub(r"\bm(?:²|\^2)", "sqm", text)
    text = re.sub(r"[²³¹¼-¾\u2070-\u209f\u2150-\u215f]", " ^ ", text)  # or 10² would become 102
    text = unicodedata.normalize("NFKC", text).translate(str.maketrans("٫٬", ".,"))  # noqa: RUF001
    text = re.sub(r"\d", lambda digit: str(int(digit[0])), text.translate(TYPOGRAPHY))
    text = _NUMBER_WORD.sub(_in_digits, text)
    for phrase, meaning in words.PHRASES.items():
        text = re.sub(rf"(?i)(?<![^\W\d])(?:{phrase})\b", meaning, text)
    text = re.sub(r"(?<=\d)[.,/]-+(?!\S)", "", text)  # 28.- is a round price
    text = re.sub(r"(?<= )- (?=(?:that|this|it) is\b|the total\b)", "", text)  # a dash, not a minus
    text = re.sub(r"(?<=\d)[kK]\b", " thousand", text)
    text = re.sub(r"(?<![\w%-])-([$€£¥₹])(?=\d)", r"\1-", text)
    text = re.sub(r"\b(\d+) \(\1\)", r"\1", text)  # six (6)
    text = re.sub(r"(?<![\d.,])(\d{1,3}) (?=\d{3}\b)", r"\1,", text)  # 1 500
    return re.sub(r"(?i)(?<=\d) ?/ ?(?=[a-z]{2}|h\b)|/(?=(?:day|week|month|year)\b)", " per ", text)


def _in_digits(found: re.Match[str]) -> str:
    tens, ones, count, ordinal = (group and group.lower() for group in found.groups())
    if tens:
        return str(20 + 10 * words.TENS.index(tens) + words.COUNTING.index(ones or "zero"))
    return str(words.COUNTING.index(count) if count else words.ORDINALS.index(ordinal) + 1)


def _cut(text: str) -> list[Term]:
    terms: list[Term] = []
    for found in _TERM.finditer(text):
        if found["date"]:
            terms.append(frozenset(days_in(found["date"])) or found["date"])
        elif found["hour"]:
            terms.append(_time_of_day(int(found["hour"]), found["minute"], found["half"]))
        elif found["number"]:
            terms.append(_number(found["number"]))
        elif found["range"]:
            terms.append("to")
        elif word := found["word"]:
            # "IT" and the A of "Grade A" are names, although "it" and "a" are small words.
            is_article = re.match(r"A [^\W\d]{3}|I [^\W\d]", text[found.start() :])
            is_name = word.isupper() and not is_article and (len(text) < 4 or not text.isupper())
            terms.append(word if is_name and word.lower() in words.SMALL else _word(word))
    return terms


def _word(written: str) -> str:
    word = words.folded(written)
    if word not in words.SPELLINGS and word not in words.SMALL | words.HARMLESS | words.TURNING:
        word = re.sub(r"(?<=\w[^su\W])s$", "", re.sub(r"(?<=\w\w)ies$", "y", word))
    return words.SPELLINGS.get(word, word)


def _number(digits: str) -> Amount | str:
    """Digits that are no amount, such as 007 or 1.2.3, are compared as a word."""
    values = readings(digits)
    mark = "," if "." not in values and re.search(r",\d\d?$", digits) else "."
    return Amount(values[mark], "", frozenset(values.values())) if mark in values else digits


def _time_of_day(hour: int, minute: str | None, half: str | None) -> Amount:
    """17:30 and 5.30 pm are both 17.30. Without am or pm, 5:30 could be either."""
    if half:
        hour = hour % 12 + 12 * (half.lower() == "p")
    value = Decimal(f"{hour}.{minute or 0}")
    return Amount(value, "o'clock", frozenset([value % 12] if half else [value % 12, value + 12]))
