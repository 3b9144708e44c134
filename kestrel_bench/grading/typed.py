"""Compare an answer with the expected one. True is right, False is wrong and None is unsure.

An answer is right if it has the expected value and every other word in it is harmless. It is wrong
if it gives another number, unit, date or option, or shares no word with the expected text.
"""

import re
from collections.abc import Iterable, Sequence
from decimal import Decimal

from kestrel_bench.core.suite import NOT_STATED, Question
from kestrel_bench.grading import words
from kestrel_bench.grading.answers import number_in, peeled, without_markup, without_working
from kestrel_bench.grading.matching import differs, is_harmless, says, without
from kestrel_bench.grading.terms import Amount, Term, terms_in
from kestrel_bench.suites.answers import NO, YES, same_text

_SILENT = re.compile(
    r"(?:not|n't)[ _-](?:explicitly )?(?:stated?|specif(?:y|ied)|mention(?:ed)?|address(?:ed)?|say)"
    r"\b|\b(?:unstated|unspecified)\b",
    re.IGNORECASE,
)
_REASON = re.compile(
    r"(?i) (?:\(|[\u2013\u2014-] )(?:no|with|without|after|including) (?:[a-z]+ ){0,2}"
    r"(?:discount|fee|surcharge|charge|postage|tax)s?(?: appl[a-z]+)?\)?$"
)
_SUBJECT = "(?:it|you|they|we|i|that|there)"
_SOURCES = "policy documents docs handbook rules text provided anywhere whether"
_BETWEEN = re.compile(r"[,;] (?:and )?| and ")
_ORDERED = re.compile(r"(?i)\b(?:and|order|sequence|rank\w*|steps?|then)\b|\?.+\?")
_OPTION = re.compile(r"(?<![^\s:])[(\[]?([A-Za-z]|\d{1,2}|[ivx]{2,4})[).:\]]\s+")


def is_right(given: str, question: Question) -> bool | None:
    """Return whether `given`, an answer without its label, is right, or None if code can't tell."""
    asked, given = without_markup(" ".join(question.turns)), peeled(given)
    if question.is_calculated:  # nobody will settle a doubt, so the usual reasons are read through
        given = _REASON.sub("", given)
    if isinstance(question.answer, Decimal):
        forms = _with_units(question.answer, question, given)
    else:
        forms = [without_markup(form) for form in question.answer]
        is_whole = question.type != "set" and "?" not in words.folded(given)
        if is_whole and same_text(given, forms):
            return True
    if same_text(NOT_STATED, forms):
        return _says_not_stated(given, asked)
    if _says_not_stated(given, asked):
        return False
    if expected := _expected_yes_or_no(forms):
        said, is_plain = _yes_or_no(given, asked)
        return None if not said or (said == expected and not is_plain) else said == expected
    if question.type == "choice" or (not question.type and _are_options(forms, question)):
        chosen = _chosen(given, question)
        return None if chosen is None else same_text(chosen, forms)
    if question.type == "set":
        return _has_members(terms_in(given), [terms_in(form) for form in forms], terms_in(asked))
    given, wordings = without_working(given), [terms_in(form) for form in forms]
    is_number, context = isinstance(question.answer, Decimal), terms_in(asked)
    got = terms_in(given, keep_small=True)
    for wording in wordings:
        others = [term for other in wordings for term in other if term not in wording]
        if says(got, wording, context, others, is_number):
            return True
    if any(_is_same_list(given, form, asked) for form in forms):
        return True
    got = terms_in(given)
    return False if all(differs(got, each, context, is_number) for each in wordings) else None


def read_value(given: str, question: Question) -> Decimal | str | tuple[str, ...] | None:
    """Return what an answer says, in the question's form, or None if that is in doubt.

    Two replies with equal values agree.
    """
    asked, expected = " ".join(question.turns), question.answer
    right = is_right(given, question)
    if question.type and _says_not_stated(given, asked):
        return NOT_STATED
    match question.form:
        case "number":
            number = number_in(given, asked)
            if right and isinstance(expected, Decimal):  # it may be given in another unit
                return expected if number is None or abs(number - expected) > 1 else number
            return None if number == expected else number
        case "yes_no":
            said, is_plain = _yes_or_no(given, asked)
            return said if is_plain or right is False else None
        case "choice":
            return _chosen(given, question)
        case "set":
            return tuple(re.split(r"\s*(?:[,;]\s*(?:and )?| and )", peeled(given)))
    return peeled(given)


def _with_units(number: Decimal, question: Question, given: str) -> list[str]:
    """The expected number with its unit, which the question may name: "How many days ...?"."""
    if question.unit:
        return [question.expected]
    pattern = r"(?i)\b(?:in|how many) (?=(?:(?:business|working|calendar|whole) )?([a-z]+))"
    named = [term for word in re.findall(pattern, question.turns[-1]) for term in terms_in(word)]
    used = {term.unit for term in terms_in(given) if isinstance(term, Amount)}
    measured = {words.UNITS[unit][0] for unit in used if unit in words.UNITS}
    units = [u for u, (measure, _) in words.UNITS.items() if u in named and measure in measured]
    multiples = [multiple for multiple in words.MULTIPLES if multiple in named]
    return [f"{number:f} {unit}" for unit in [*(units or [""]), *multiples]]


def _says_not_stated(given: str, asked: str) -> bool | None:
    """Whether the answer is that the documents don't say, with no guess beside it."""
    rest, found = _SILENT.subn(" ", given)
    if found:
        return is_harmless(terms_in(rest), terms_in(f"{asked} {_SOURCES}")) or None
    terms = terms_in(given)  # "Unknown" and "No such fee is listed" may mean the same
    is_definite = len(terms) == 1 and not re.match(r"(?i)un|n/?a|none", given)
    is_figure = any(not isinstance(term, str) for term in terms) and words.DENIALS.isdisjoint(terms)
    return False if is_definite or is_figure or _yes_or_no(given, asked)[0] == "yes" else None


def _expected_yes_or_no(forms: Sequence[str]) -> str:
    for said, spellings in (("yes", YES), ("no", NO)):
        if forms and all(len(form) > 1 and same_text(form, spellings) for form in forms):
            return said
    return ""


def _yes_or_no(given: str, asked: str) -> tuple[str, bool]:
    """The yes or no that opens an answer, if any, and whether all that follows is harmless."""
    found = re.fullmatch(
        rf"\W*(\w+)(?:$| ?[.,;:!(\u3002-]| (?={_SUBJECT}\b))(.*)", words.folded(given)
    )
    if not found or found[1] not in (*YES, *NO):
        return "", False
    said, terms = "yes" if found[1] in YES else "no", terms_in(found[2])
    rest = [term for term in terms if said == "yes" or term not in words.DENIALS]
    if any(term in ("but", "or", "unless", "except", "yes", "?", *words.DENIALS) for term in rest):
        return "", False
    # After "No", a sentence must deny something: "No, you can" contradicts itself.
    agrees = said == "yes" or not terms or len(terms) - len(rest) == 1
    return said, agrees and is_harmless(rest, terms_in(asked))


def _options(question: Question) -> dict[str, str]:
    """The text of each option in the question, by its label."""
    _, *parts = _OPTION.split("\n".join(question.turns))
    texts = (re.sub(r"[,;]? (?:or|and)$", "", text.strip().split("\n")[0]) for text in parts[1::2])
    return dict(zip(parts[::2], map(without_markup, texts), strict=True))


def _are_options(forms: Iterable[str], question: Question) -> bool:
    options = _options(question)
    return len(options) > 1 and all(form.isalpha() and form in options for form in forms)


def _chosen(given: str, question: Question) -> str | None:
    """The one option that the answer names, by its label, its text or both."""
    lead = r"(?i)^(?:(?:the )?(?:correct |best )?(?:answer|option|choice)(?: is)?:? )*"
    given, chosen = peeled(re.sub(lead, "", given)), []
    labels = () if isinstance(question.answer, Decimal) else question.answer
    for label, text in (dict.fromkeys(labels, "") | _options(question)).items():
        name = re.escape(label)
        rest, labelled = re.subn(rf"(?i)^\(?{name}(?:[).:,]| -|\s|$)|\({name}\)\.?$", "", given)
        is_alone = labelled and not rest.strip(" .!")
        if is_alone or (text and terms_in(text) in (terms_in(rest), terms_in(given))):
            chosen.append(label)
    return chosen[0] if len({label.lower() for label in chosen}) == 1 else None


def _is_same_list(given: str, form: str, asked: str) -> bool:
    """Whether both list the same things. Figures keep their order, as do answers to two parts."""
    got, expected = ([terms_in(part) for part in _BETWEEN.split(text)] for text in (given, form))
    if not re.search("; | and ", form):  # "Paris, Texas" is no list
        return False
    is_words = all(isinstance(term, str) for part in expected for term in part)
    if is_words and not _ORDERED.search(asked):
        return sorted(got, key=str) == sorted(expected, key=str)
    return got == expected


def _has_members(got: list[Term], members: list[list[Term]], asked: list[Term]) -> bool | None:
    """Whether the answer names every member of a set, and nothing else."""
    rest, missing = got, []
    for member in sorted(members, key=len, reverse=True):  # "photo ID" before "ID"
        if (left := without(rest, member)) is None:
            missing.append(member)
        else:
            rest = left
    is_offered = any(without(asked, member) is not None for member in members)
    rest = [term for term in rest if term not in ("and", "both")]
    if is_harmless(rest, [] if is_offered else asked):
        return not missing
    return False if all(differs(got, member, asked) for member in members) else None
