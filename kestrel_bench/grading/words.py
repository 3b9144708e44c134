# ruff: noqa: RUF001
"""The grader's vocabulary: words that are harmless beside an answer, and the units that it knows.

A word that is not listed here, and is not in the question or the expected answer, leaves the mark
open. So a gap in these lists costs a review, and never a wrong mark.
"""

import re
import unicodedata
from fractions import Fraction


def folded(text: str) -> str:
    """Return the text without case or accents."""
    marked = unicodedata.normalize("NFKD", text.casefold())
    return unicodedata.normalize("NFC", re.sub("[\u0300-\u036f]", "", marked))


def _words(text: str) -> frozenset[str]:
    return frozenset(folded(text).split())


# Left out of both answers before they are compared.
SMALL = _words(
    """a an the is are was were be been am it its this that there they their them you your i my we
    our he his she her per each within der die das le la les el"""
)
# Harmless beside an answer.
PREPOSITIONS = _words("of to for in on at by with as from")
HARMLESS = PREPOSITIONS | _words(
    """can may must should will would do does did has have had get receive take last cost pay owe
    need require give go come use entitled allowed permitted eligible called named known who which
    answer correct total only exactly about approximately approx around fee amount price charge
    refund also team department so when where what due held located found happen occur place
    according policy handbook say"""
)
WEEKDAYS = _words("monday tuesday wednesday thursday friday saturday sunday")
# A limit is harmless only if the question asks for one: "up to 9 days" for "How long may I ...?".
LIMITS = {
    "maximum": _words("may can allowed limit cap most longest largest highest entitled"),
    "minimum": _words("must need required notice least shortest smallest lowest"),
}

# These can reverse an answer, so it is not enough that the question has them too.
DENIALS = _words("no not non never none nothing neither nor without")
TURNING = DENIALS | _words(
    """or and but if unless except instead than before after over under above below more less
    plus minus half double twice"""
)

COUNTING = re.findall(
    r"\w+",
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen "
    "sixteen seventeen eighteen nineteen twenty",
)
TENS = ("twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety")
ORDINALS = ("first", "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth", "ninth")
MULTIPLES = {"dozen": 12, "hundred": 100, "thousand": 1000, "million": 10**6, "billion": 10**9}

# Units that are compared: what each measures, and its size.
UNITS: dict[str, tuple[str, int | Fraction]] = {
    "second": ("time", Fraction(1, 60)),
    "minute": ("time", 1),
    "hour": ("time", 60),
    "day": ("time", 1440),
    "week": ("time", 10_080),
    "month": ("time", 43_830),
    "year": ("time", 525_960),
    "gram": ("weight", 1),
    "kg": ("weight", 1000),
    "cm": ("length", 1),
    "metre": ("length", 100),
    "km": ("length", 100_000),
    "mile": ("length", 160_934),
    "cent": ("money", 1),
    **dict.fromkeys("$€£¥₹₽₩", ("money", 100)),
    "%": ("share", 1),
}
KINDS_OF_DAY = _words("business calendar")
# Harmless beside a number for which the suite names no unit.
OTHER_UNITS = _words(
    """night point item unit lb litre sqm us canadian australian cad aud nzd chf cny sek nok dkk pln
    brl mxn kr zł tl 元 円 税込 درهم ريال"""
)

# Other spellings of the words above. Plurals in -s need no entry.
_SPELLINGS = {
    "minute": "min minuten minuto",
    "hour": "h heure hora stunde stunden 小时",
    "day": "día jour tag tage giorni дней дня 天 दिन",
    "week": "wk semaine semana woche wochen",
    "month": "mo mois meses monat monate monaten",
    "year": "yr annum jahr jahre jahren año",
    "kg": "kilo kilogram 千克",
    "metre": "meter",
    "km": "kilometre kilometer",
    "cent": "¢ pence",
    "$": "dollar usd",
    "€": "euro eur",
    "£": "gbp pound",
    "¥": "yen jpy",
    "₹": "rupee inr rs",
    "₽": "руб рублей",
    "₩": "원",
    "%": "percent prozent",
    "business": "working hábiles ouvrés",
    "maximum": "max",
    "by": "via",
    "and": "& und et",
}
SPELLINGS = {other: word for word, others in _SPELLINGS.items() for other in _words(others)}
# The stemmer misses these, so "paid" would not count as the question's "pay".
_IRREGULAR = """paid:pay took:take taken:take gave:give given:give made:make sent:send wrote:write
    written:write got:get kept:keep told:tell bought:buy sold:sell spent:spend built:build won:win
    began:begin begun:begin lost:lose came:come became:become went:go gone:go sang:sing sung:sing
    spoke:speak spoken:speak"""
PAST_TENSES = dict(pair.split(":") for pair in _IRREGULAR.split())
PHRASES = {
    r"up to|at most|no more than": "maximum",
    r"at least|no (?:less|fewer) than": "minimum",
    r"per cent": "%",
    r"can't|cannot": "can not",
    r"won't": "will not",
    r"(\w+)n't": r"\1 not",
    r"(\w+)'(?:s|re|ll|ve)": r"\1",
    r"between (\S*\d\S*) and": r"\1 to",
    r"(hour|week|month|year)ly": r"\1",
    r"(?:(?<=\d)|(?<=\d )|(?<=/)|(?<=per ))hrs?": "hour",
    r"^an? (?=hour|day|week|month|year)": "1 ",
    r"daily": "day",
    r"annual(?:ly)?": "year",
    r"(?:work|business)days?|个工作日": " business day",
    r"noon|midday": "12 pm",
}
