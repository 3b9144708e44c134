"""Each type of answer, read from ordinary wording. A reading that is in doubt is None."""

import re
from collections.abc import Sequence
from decimal import Decimal

from kestrel_bench.core.suite import NOT_STATED, Question
from kestrel_bench.grading.answers import changes, number_in, peeled, plain, text_in
from kestrel_bench.grading.words import HEDGE, NEGATION, folded
from kestrel_bench.suites.answers import DATE, NO, YES, dates, same_text

_SOURCE = r"(?:the |these |our )?(?:\w+ )?(?:polic(?:y|ies)|documents?|docs|text|rules|handbook)"
_SILENT = re.compile(
    r"(?:(?:(?:it|this|that|the [\w ]+?)(?: is| are|'s)? )?(?:not|isn't|aren't)[ _-]"
    r"(?:explicitly )?(?:stated|specified|mentioned|addressed|documented"
    rf"|(?:given|provided|listed|covered|defined)(?= in {_SOURCE}))"
    rf"|{_SOURCE} (?:do|does)(?: not|n't) (?:explicitly )?"
    r"(?:say|state|specify|mention|address|settle)"
    rf"|{_SOURCE} (?:is|are) silent|unstated|unspecified|(?:it )?(?:cannot|can't) be determined"
    r"|(?:no|not enough|insufficient) information)\b(?P<rest>.*)"
)
_GUESS = re.compile(
    r"\b(?:but|though|although|however|so|thus|therefore|yes|assum\w*|presum\w*|typical\w*"
    r"|usual\w*|default\w*|estimat\w*|think|believe|suspect)\b|\bno\W*$"
)
_LEAD_IN = r"(?:(?:the )?(?:correct |right |best )?(?:answer|option|choice) is:? )?"
_ALLOWED = r"(?:allowed|permitted|eligible|covered|possible)"
_SPACELESS = "\u0e00-\u0eff\u3040-\u9fff\uac00-\ud7af"  # scripts in which words run together
_LETTER = rf"[^\W_{_SPACELESS}]"
_OPTION = re.compile(r"(?<![^\s:])[(\[]?([A-Za-z]|\d{1,2}|[ivx]{2,4})[).:\]]\s+")


def read_value(given: str, question: Question) -> Decimal | str | tuple[str, ...] | None:
    """What an unwrapped answer says, in the question's terms. None unless it is one such answer."""
    accepted = () if isinstance(question.answer, Decimal) else question.answer
    asked, bare = question.turns[-1], text_in(given, ())
    if question.type and _is_silent(bare) and (question.unsettled or not same_text(bare, accepted)):
        return NOT_STATED
    match question.type:
        case "yes_no":
            return _yes_or_no(folded(bare), folded(asked))
        case "date":
            return _date(bare)
        case "choice":
            return _choice(bare, "\n".join(question.turns), accepted)
        case "set" if not question.unsettled:
            return _members(bare, accepted)
        case "contains" if not question.unsettled:
            return next((form for form in accepted if _asserts(bare, form)), bare)
    return number_in(given, asked) if question.form == "number" else text_in(given, accepted)


def _is_silent(given: str) -> bool:
    """Whether it says that the documents don't settle the question, and offers no guess."""
    if not (found := _SILENT.fullmatch(folded(given))):
        return False
    rest = re.sub(r"(?<=\w )(?:or|either way)\b(?! \d)", "", found["rest"])
    figure = re.search(r"\d", rest) and not re.search(r"\b(?:whether|for|about|only)\b", rest)
    return not (figure or _GUESS.search(rest) or HEDGE.search(rest))


def _yes_or_no(given: str, asked: str) -> str | None:
    given = re.sub(rf"^{_LEAD_IN}(?:(?:unfortunately|sadly|sorry|in short),? )?", "", given)
    if sure := re.match(r"(?:absolutely|definitely|certainly|of course)( not?\b)?( yes)?", given):
        given = ("no" if sure[1] else "yes") + given[sure.end() :]
    first = re.match(
        r"(\w+)(?=\W*$| ?[^\w\s/'-]| -|-(?:it|you|the)\b"
        r"| (?:it|you|they|we|i|he|she|that|this|the|there|because|as|if|provided|with|for)\b)",
        given,
    )
    if first and first[1] in (*YES, *NO):
        said, rest = "yes" if first[1] in YES else "no", given[first.end() :]
    else:
        # "You cannot" is a no only to a question that asks whether one can.
        stated = re.match(
            r"(?:(?:it|you|they|that|this|the \w+)(?:'s|'re| is| are)? ?)?"
            rf"(?:(?P<no>(?:not|n't) {_ALLOWED}|cannot|can't|may not)|{_ALLOWED}|can(?! not))\b",
            given,
        )
        can = re.search(rf"\b(?:can|may|{_ALLOWED})\b", asked) and not NEGATION.search(asked)
        if not stated or not can:
            return None
        said, rest = "no" if stated["no"] else "yes", given[stated.end() :]
    other = r"\byes\b" if said == "no" else r"\bno(?=\W*$| ?[^\w\s-]| (?:if|for|when|unless)\b)"
    doubt = r"\b(?:not sure|(?:don't|do not) know)\b|^,? ?(?:but )?not\W*$"
    # In the reason, "or" and "unless" belong to the rule: "No, not by post or in a shop".
    reason = re.sub(r"(?<=\w )(?:or|either|unless|o|ou)\b", "", rest)
    return None if re.search(f"{other}|{doubt}", rest) or HEDGE.search(reason) else said


def _date(given: str) -> str | None:
    written = [dates(found[0]) for found in DATE.finditer(given)]
    # "2025-03-04 (03/04/2025)" is one date, but 03/04/2025 alone is two.
    days = set.intersection(*written) if written else set()
    rest = re.sub(r"\d{1,2}:\d\d(?::\d\d)?", "", DATE.sub(" ", given))
    lead = DATE.split(given)[0]
    shifted = re.search(
        r"(?i)\b(?:before|after|prior|following|from|around|about)\W*$|[<>≤≥]", lead
    )
    # A figure may stand in a remark: "(30 days after delivery)".
    figure = re.search(r"[\d+]", re.sub(r"\([^()+]*\)", "", rest))
    remark = re.sub(r"\b(?:no|not) later than\b", "", folded(rest))
    if len(days) != 1 or shifted or figure or changes(remark) or re.search("earlier|later", remark):
        return None
    return days.pop().isoformat()


def _choice(given: str, asked: str, accepted: Sequence[str]) -> str | None:
    _, *parts = _OPTION.split(asked)
    texts = (re.sub(r"[,;]? (?:or|and)$|[,;]$", "", t.strip().split("\n")[0]) for t in parts[1::2])
    options = dict(zip(parts[::2], map(plain, texts), strict=True))
    options |= {label: "" for label in accepted if not same_text(label, [*options, NOT_STATED])}
    given = peeled(re.sub(rf"(?i)^{_LEAD_IN}(?:(?:option|choice|letter) )?", "", given))
    for label, text in options.items():
        if same_text(given, [label]) or same_text(given, [f"{text} ({label})"]):
            return label
    if len(named := [label for label, text in options.items() if same_text(given, [text])]) == 1:
        return named[0]
    found = re.fullmatch(r"[(\[]?(\w+)(?:[)\]]|[.:,](?!\d)| ?-| (?=\()| (?=because))(.*)", given)
    if not found:
        pairs = options.items()
        return next((label for label, text in pairs if same_text(given, [f"{label} {text}"])), None)
    chosen = next((label for label in options if same_text(found[1], [label])), None)
    if chosen is None:
        return None
    rest = (
        _phrase(options[chosen]).sub("", folded(found[2])) if options[chosen] else folded(found[2])
    )
    for label, text in options.items():
        if same_text(label, [chosen]):
            continue
        # Before a word, "a" is an article.
        is_named = _phrase(label).search(rest) and (
            label not in "aAiI" or re.search(rf"(?i)\b{label}(?! [a-z])\b", rest)
        )
        if is_named or (text and _phrase(text).search(rest)):
            return None
    withdrawn = re.search(r"\b(?:wrong|incorrect|not (?:correct|right|it))\b|❌", rest)
    return None if withdrawn or HEDGE.search(rest) else chosen


def _members(given: str, required: Sequence[str]) -> tuple[str, ...]:
    """The required members that are named, and then whatever else is."""
    rest, named = folded(given), set()
    for member in sorted(required, key=len, reverse=True):  # "photo ID" before "ID"
        rest, times = _phrase(member).subn("\0", rest)
        if times:
            named.add(member)
    lead = re.match(r"[^\0,]*(?::|\b(?:are|is|needs?|bring|includes?|requires?|provide)\b)", rest)
    if lead and not changes(re.sub(r"\b(?:two|three|four|five)\b", "", lead[0])):
        rest = rest[lead.end() :]
    filler = (
        r"\b(?:and|plus|as well as|both|only|the|an?|your|their|und|et|y)\b|[和与及と]"
        r"|\b(?:are|is) (?:all |both )?(?:required|needed)\b|(?<!\S)\(?\d[.)](?= )"
    )
    pieces = re.split(r"[\0,;、|&+•]", re.sub(filler, "", rest))
    others = (piece.strip(" .。!:-*\"'()[]{}") for piece in pieces)
    return (*(member for member in required if member in named), *filter(None, others))


def _asserts(given: str, form: str) -> bool:
    """Whether `form` is said: not denied, and not one candidate of several."""
    text = _phrase(form).sub("\0", folded(given))
    if "\0" not in text or re.search(r"\0 ?/ ?\w|/ ?\0|\bnon-? ?\0", text):
        return False
    # An "or" further off is no second candidate: "store credit, by post or in a shop".
    near = re.search(r"\0(?: \w+)?\W*\bor\b|\bor (?:\w+ ){0,2}\0|[,;(] ?or\b", text)
    if near or HEDGE.search(re.sub(r"\bor\b", "", text)):
        return False
    for clause in re.split(r"[,;.():]| - |\b(?:but|because|since|so)\b", text):
        before, is_here, after = clause.partition("\0")
        denied = r"\b(?:rather than|instead of|other than|without|unlike)\b"
        ends_denied = re.match(r"(?: \w+){0,2}? (?:is|are|was|will|would|does|do|can|wo)", after)
        if is_here and (NEGATION.search(before) or re.search(denied, before)):
            return False
        if is_here and ends_denied and NEGATION.search(after):
            return False
        if is_here and NEGATION.match(after.strip()) and len(after.split()) < 3:
            return False
    return not re.search(r"\0\W+(?:no|not (?:\w+ed|available|possible)|wrong)\W*$", text)


def _phrase(form: str) -> re.Pattern[str]:
    """`form` as whole words in folded text, so that 15 is in neither 150 nor 15.5."""
    words = re.split(r"(?<=\w)[ -](?=\w)| ", folded(plain(form)).rstrip(".") or form)
    body = "[ -]?".join(map(re.escape, words))
    plural = "s?" if len(words[-1]) > 2 and words[-1].isalpha() else ""
    return re.compile(rf"(?<!{_LETTER})(?!(?<=\d[.,])\d){body}{plural}(?!{_LETTER}|(?<=\d)[.,]\d)")
