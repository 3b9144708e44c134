"""Whether one list of terms surely says the same as another, or surely something else."""

import itertools
from collections.abc import Collection, Sequence
from decimal import Decimal
from fractions import Fraction

from kestrel_bench.grading import words
from kestrel_bench.grading.terms import Amount, Dates, Term
from kestrel_bench.suites.passages import stem

HALF_A_CENT = Decimal("0.005")
_ARITHMETIC = ("+", "×", "*", "/", "^", "plus", "minus", "half", "quarter")  # noqa: RUF001
_FILLERS = words.HARMLESS - {"to"}  # "3 to 5" is a range
_NOTHING = (*words.DENIALS, "free", "nil", "nobody")
_JOINING = words.PREPOSITIONS | {"and", "or"}


def says(
    got: list[Term], expected: list[Term], asked: list[Term], others: list[Term], is_number: bool
) -> bool:
    """Whether `got` has the expected terms in their order, and only harmless words besides.

    `asked` is the question, and `others` are the words of the answer's other accepted forms.
    `is_number` says that the suite expects a number, and not a text.
    """
    values = [term for term in expected if not isinstance(term, str)]
    rest: list[Term] = []
    omitted, start = [], 0
    # Where the answer stands in one piece, earlier uses of its words are not part of it.
    whole = next((at for at in range(len(got)) if got[at : at + len(expected)] == expected), 0)
    for index, term in enumerate(expected):
        later = range(max(start, whole), len(got))
        places = (at for at in later if _is_same(got[at], term, is_number))
        if (at := next(places, None)) is None:
            if not _may_omit(index, expected, got, asked, is_number):
                return False
            omitted.append(term)
            continue
        before = got[start:at]
        if before and not values and before[-1] not in (*words.HARMLESS, *words.SMALL, *others):
            return False  # "deputy director" is not "director", whatever the question mentions
        rest, start = [*rest, *before], at + 1
    rest = [term for term in rest + got[start:] if term not in words.SMALL]
    if len(omitted) == len(expected):
        return False
    for kind in (words.UNITS, words.LIMITS, words.KINDS_OF_DAY, () if values else words.HARMLESS):
        if any(term in kind for term in omitted) and any(term in kind for term in rest):
            return False  # one was swapped for another: "$14 a year" for "$14 a month"
    if without(asked, expected) is not None:
        # The question offers the answer, so its other words or numbers may be rival answers.
        asked = [term for term in asked if values and isinstance(term, str)]
    rates = [word for per, word in itertools.pairwise(got) if per == "per"]
    if expected[-1] in omitted and any(word in rest for word in rates):
        return False  # "$90 per trip" for "$90 per night"
    return is_harmless(rest, asked + others, _beside(values, asked, is_number))


def _may_omit(
    index: int, expected: list[Term], got: list[Term], asked: list[Term], is_number: bool
) -> bool:
    """Whether an answer can do without this term, as "Harbour" can for "Harbour depot"."""
    term = expected[index]
    if not isinstance(term, str) or term in words.TURNING:
        return False
    if all(isinstance(each, str) for each in expected):
        is_implied = term in asked or term in ("team", "department")
        is_last_noun = index == len(expected) - 1 and is_implied and expected[0] not in asked
        return is_last_noun or (index == 0 and term in words.PREPOSITIONS)
    if term in words.KINDS_OF_DAY and term not in asked:
        return not any(isinstance(each, Amount) and each.unit for each in got)
    kinds = (asked, words.UNITS, words.OTHER_UNITS, words.LIMITS, _FILLERS)
    return is_number or any(term in kind for kind in kinds)


def _beside(values: Sequence[Term], asked: list[Term], is_number: bool) -> set[Term]:
    """The further terms that are harmless beside these values."""
    units = {value.unit for value in values if isinstance(value, Amount)}
    limits = [limit for limit, cues in words.LIMITS.items() if not cues.isdisjoint(asked)]
    safe: set[Term] = {*units, *limits}
    if not values:  # beside a text, the question's figures can't be taken for the answer
        safe |= {term for term in asked if not isinstance(term, str)}
    elif not units:
        safe |= words.WEEKDAYS
    if is_number and units == {""}:
        safe |= words.OTHER_UNITS
    if (is_number or units == {""}) and words.KINDS_OF_DAY.isdisjoint(asked):
        safe |= words.KINDS_OF_DAY
    return safe


def is_harmless(rest: list[Term], asked: list[Term], also: Collection[Term] = ()) -> bool:
    """Whether each term is a harmless word, is in `also`, or repeats the question."""
    units = [term.unit for term in asked if isinstance(term, Amount)]
    stems = {
        _stem(t) for t in (*asked, *units, *words.HARMLESS) if isinstance(t, str) and t.isalpha()
    }
    pairs = set(itertools.pairwise(asked))
    for index, term in enumerate(rest):
        before, after = tuple(rest[index - 1 : index + 1]), tuple(rest[index : index + 2])
        if not isinstance(term, str) or term == "and":  # a figure needs its neighbour: "2 chairs"
            safe = term in also or before in pairs or after in pairs
        elif term in words.TURNING:
            needs_both = term in (*words.DENIALS, "or")  # "if you do not return it"
            safe = after in pairs and (before in pairs or not needs_both)
        else:
            safe = term in also or _stem(term) in stems
        if not safe:
            return False
    return True


def without(terms: list[Term], part: list[Term]) -> list[Term] | None:
    """Return `terms` with `part` taken out, or None if it is not there."""
    for at in range(len(terms) - len(part) + 1 if part else 0):
        if all(_is_same(one, other, True) for one, other in zip(terms[at:], part, strict=False)):
            return terms[:at] + terms[at + len(part) :]
    return None


def _is_same(got: Term, expected: Term, is_number: bool) -> bool:
    if isinstance(got, frozenset) and isinstance(expected, frozenset):
        return len(got) == 1 and all(one.is_within(other) for one in got for other in expected)
    if isinstance(got, frozenset) and isinstance(expected, Amount):  # a year, and a day in it
        return not expected.unit and all(day.year == expected.value > 0 for day in got)
    if not (isinstance(got, Amount) and isinstance(expected, Amount)):
        return got == expected
    if got.unit and expected.unit and got.unit != expected.unit:
        return got.value != expected.value and _ratio(got, expected) == 1  # 2 weeks are 14 days
    if got.unit == "cent" and not expected.unit:
        return False
    if not (is_number or expected.unit):
        return str(got.value) == str(expected.value)  # section 4.1 is not section 4.10
    return abs(got.value - expected.value) <= _tolerance(expected.value)


def _tolerance(expected: Decimal) -> Decimal:
    """Half a cent, or half of the last decimal place if that is less."""
    last_place = int(Decimal(f"{expected:.12g}").normalize().as_tuple().exponent)
    return min(HALF_A_CENT, Decimal(5).scaleb(last_place - 1))


def _ratio(got: Amount, expected: Amount) -> Fraction | None:
    """How many times the expected amount `got` is, if their units measure the same thing."""
    (one, size), (other, other_size) = (words.UNITS.get(a.unit, ("", 1)) for a in (got, expected))
    if not one or one != other or not expected.value:
        return None
    return Fraction(got.value) * size / (Fraction(expected.value) * other_size)


def differs(
    got: list[Term], expected: list[Term], asked: list[Term], is_number: bool = False
) -> bool:
    """Whether `got` gives another number, unit or date, or shares no word with `expected`."""
    wanted = [term for term in expected if not isinstance(term, str)]
    given = [term for term in got if not isinstance(term, str)]
    if not wanted:
        is_period = given and any(term in words.UNITS for term in expected)  # "twice a year"
        return bool(got and expected) and not is_period and not _share_a_word(got, expected)
    if any(term in _ARITHMETIC or str(term)[0].isdigit() for term in got):
        return False  # a sum, or digits that could not be read
    if all(term in asked for term in given) and len(got) > len(given):
        # It has no figure of its own. Words can stand for a quantity: "full pay" for 100%.
        is_name = not is_number and all(isinstance(v, Amount) and not v.unit for v in wanted)
        is_shared = any(term in wanted for term in given) or _share_a_word(got, expected)
        return is_name and not is_shared
    is_scaled = any(
        isinstance(one, Amount) and not one.unit and isinstance(word, str)
        and not is_harmless([word], asked + expected)
        for one, word in itertools.pairwise(got)
    )  # fmt: skip
    found = [any(_may_be(one, other, is_scaled) for one in given) for other in wanted]
    # "3 to 6 days" is not "3 to 5 days", but "3 days" may be a part of it.
    return bool(given) and (not any(found) or (len(given) == len(wanted) and not all(found)))


def _may_be(got: Amount | Dates, expected: Amount | Dates, is_scaled: bool) -> bool:
    """Whether two values could be equal. `is_scaled`: an unknown word may be "lakh" or "Mio"."""
    if isinstance(got, frozenset):
        if isinstance(expected, frozenset):
            return any(one.may_be(other) for one in got for other in expected)
        return _may_be(expected, got, is_scaled)
    if isinstance(expected, frozenset):  # a number may be a part of the date, or a period up to it
        return bool(got.unit) or any(got.value in day for day in expected)
    if got.unit and expected.unit and got.unit != expected.unit:
        ratio = _ratio(got, expected)  # 4 weeks may pass for a month, or 5 days for a week
        return got.value != expected.value and ratio is not None and 0.7 < ratio < 1.45
    may_shift = is_scaled or (
        got.unit != expected.unit and {"%", "cent"} & {got.unit, expected.unit}
    )
    if may_shift and len({a.value.normalize().as_tuple().digits for a in (got, expected)}) == 1:
        return True  # 0.75 and 75%
    values = ({amount.value, *amount.other_values} for amount in (got, expected))
    return any(
        abs(one - other) <= (HALF_A_CENT if abs(other) > Decimal("0.1") else _tolerance(other))
        for one, other in itertools.product(*values)
    )


def _share_a_word(got: list[Term], expected: list[Term]) -> bool:
    """Generously: a word's beginning counts, and so do initials, as in HR."""
    if any(term in _NOTHING for term in expected) and any(
        term in _NOTHING or (isinstance(term, Amount) and not term.value) for term in got
    ):
        return True
    ours, theirs = (
        [term.lower() for term in terms if isinstance(term, str) and term not in _JOINING]
        for terms in (got, expected)
    )
    for one, other in ((ours, theirs), (theirs, ours)):
        initials = "".join(word[0] for word in other)
        for word in one:
            is_long = len(word) > 3 or not word.isascii()
            is_part = is_long and any(each.startswith(word[:4]) or word in each for each in other)
            if is_part or word in other or (len(word) > 1 and word in initials):
                return True
    return False


def _stem(word: str) -> str:
    return stem(words.PAST_TENSES.get(word, word))
