"""From a model's reply to a question, or to the reason why it is not kept."""

import re
from collections.abc import Iterable, Sequence
from decimal import Decimal
from functools import lru_cache
from itertools import combinations

from kestrel_bench.authoring.drafting.facts import RANGE, Fact, Figure, figures_in
from kestrel_bench.core.suite import Question
from kestrel_bench.grading.words import NEGATION, folded
from kestrel_bench.suites.answers import DATE, NO, TYPOGRAPHY, YES, dates, same_text

REASONS = {
    "no_reply": "the reply was empty or refused, or the context is too small",
    "cut_off": "the reply was cut off (raise --max-tokens, or turn the server's thinking off)",
    "unreadable": "the reply held no question and answer",
    "not_alone": "the question doesn't stand alone",
    "not_short": "there is no one short answer that code can check",
    "not_in_quote": "the answer neither stands in the quote nor is a sum of its figures",
    "given_away": "the question gives the answer away",
    "unclear": "the question fits another line as well as its quote",
    "repeat": "the question repeats another",
}

_LABEL = re.compile(r"(?i)(?<![\w'])\"?(q|question|a|answer)(?: ?\d)?\"? ?[:\uff1a]")
_SOURCE = r"(?:passage|text|excerpt|sentence|fact|document|section|table|quote|statement|line)s?"
_CITING = re.compile(rf"(?i),? ?\b(?:according to|based on) (?:the|this) {_SOURCE}(?:, |(?=\?))")
_POINTING = re.compile(
    rf"(?i)\b(?:the|this|these|that|both) (?:two |given )?({_SOURCE})\b|\b(fact) \d"
    r"|\b(mentioned|(?:listed|given|stated|described) above|(?:two|both|these) amounts)\b"
)
_TOTAL = re.compile(r"(?i)\b(?:total|together|altogether|combined|sum|both|in all)\b")
_COMMON = re.compile(
    r"an?|the|of|for|to|in|on|at|by|with|from|and|or|if|is|are|was|be|been|do|does|can|will|would"
    r"|must|should|may|ha(?:s|ve)|get|i|my|me|we|our|you|your|it|its|they|their|there|that|this"
    r"|what|which|who|when|where|how|many|much|each|per|as|s"
)
_MOST_WORDS = 5  # of an answer in words


class Rejected(Exception):
    """Its argument is a key of REASONS."""


def judged(
    reply: str,
    subject: Sequence[Fact],
    neighbours: Sequence[Fact],
    others: Iterable[Question],
    writer: str,
) -> Question:
    """The reply as a question on `subject`. `neighbours` are the facts that it must not fit."""
    asked, given = read_draft(reply)
    for found in _POINTING.finditer(asked):
        # In a phone company's policy, "the line" is no pointer.
        word = next(filter(None, found.groups()))
        if not any(_stands(word, fact.passage) for fact in subject):
            raise Rejected("not_alone")
    if re.search(r"(?i)(?:^|[,.] )(?:is|are|do|does|can|may|will|should) [^,.]*$", asked) and (
        not re.search(r"(?i)\b(?:what|which|who|when|where|how)\b", asked)
    ):
        raise Rejected("not_short")  # a yes or a no stands in no quote
    kind, answer = _sum(asked, given, subject) if subject[1:] else _answer(asked, given, subject[0])
    quote = "\n\n".join(fact.quote for fact in subject)
    docs = tuple(fact.doc for fact in subject)
    draft = Question("", (asked,), answer, docs, type=kind, quote=quote, drafted_by=writer)
    if not _is_about(draft, subject, neighbours):
        raise Rejected("unclear")
    if any(_repeats(draft, other) for other in others):
        raise Rejected("repeat")
    return draft


def read_draft(reply: str) -> tuple[str, str]:
    """The first question and its answer, with or without labels, Markdown or JSON around them."""
    text = re.sub(r"```\w*|\*+|`|__", "", reply[-4000:])
    text = re.sub(r"(?im)^[#\s]*(question|answer) *$", r"\1:", text)
    if first := _LABEL.search(text):
        text = text[first.start() :] if first[1][0] in "qQ" else text
    text = _LABEL.sub("\n", text)
    lines = (re.sub(r"^(?:[\s#>•{]|- |\d[.)] )+", "", line) for line in text.splitlines())
    parts = [part for line in lines if (part := " ".join(line.split()).strip('"“”,{} '))]
    for index, part in enumerate(parts):
        asked, mark, rest = part.replace("\uff1f", "?").rpartition("?")
        given = rest.strip('"“” ') or "".join(parts[index + 1 : index + 2])
        asked = _CITING.sub("", asked + mark).strip()
        if mark and given and 8 < len(asked) <= 400 and (asked + given).isprintable():
            if asked.count("?") > 1:
                raise Rejected("not_short")
            if asked[0].isalnum() or asked[0] in "¿$€£'(":
                return asked[0].upper() + asked[1:], given.rstrip(".。").strip("\"'“”")
    raise Rejected("unreadable")


def _answer(asked: str, given: str, fact: Fact) -> tuple[str, Decimal | tuple[str, ...]]:
    if same_text(re.split(r"[,.;!]", given)[0], [*YES, *NO]):
        raise Rejected("not_short")
    if figure := _one_figure(asked, given):
        parts = (part for size in (2, 3) for part in combinations(fact.figures[:12], size))
        is_sum = _TOTAL.search(asked) and any(_adds_up(figure, part) for part in parts)
        if not is_sum and not any(_adds_up(figure, [own]) for own in fact.figures):
            raise Rejected("not_in_quote")
        _keep_secret(asked, [figure])
        return "number", figure.value
    kind, forms = "contains", [re.sub(r"(?i)^(?:the|an?) ", "", given)]
    if (day := DATE.search(given)) and len(days := dates(day[0])) == 1:
        kind, forms = "date", [day[0]]
    elif span := RANGE.search(given):
        ends = span.groups()
        own = [found[0] for found in RANGE.finditer(fact.text) if found.groups() == ends]
        forms = own[:1] or [span[0]]
    elif re.search(r", | and ", given):
        members = re.split(r",? and |, ", given)
        kind, forms = "set", [re.sub(r"(?i)^(?:the|an?) ", "", member) for member in members]
    if any(len(form.split()) > _MOST_WORDS or len(form) > 60 or not _words(form) for form in forms):
        raise Rejected("not_short")
    if _stands("or", given):
        raise Rejected("not_short")
    if not all(_stands(form, fact.text) for form in forms):
        raise Rejected("not_in_quote")
    if any(_words(form) <= _words(asked) for form in forms):
        raise Rejected("given_away")
    if kind == "date":
        return kind, (days.pop().isoformat(),)
    if kind == "contains" and (span := RANGE.fullmatch(forms[0])):
        forms += [between.join(span.groups()) for between in (" to ", "-", "\u2013", " and ")]
    return kind, tuple(dict.fromkeys(forms))


def _sum(asked: str, given: str, subject: Sequence[Fact]) -> tuple[str, Decimal]:
    if not (figure := _one_figure(asked, given)):
        raise Rejected("not_short")
    first, second = (fact.figures for fact in subject)
    parts = [(a, b) for a in first for b in second if a.value and b.value]
    if not (part := next((part for part in parts if _adds_up(figure, part)), None)):
        raise Rejected("not_in_quote")
    _keep_secret(asked, [figure, *part])  # with one part given, it would need one document
    return "number", figure.value


def _one_figure(asked: str, given: str) -> Figure | None:
    """The answer as an amount, unless it is a range, a formula, a denial or several amounts."""
    given = re.sub(r"\([^()]*\)", "", given).rpartition("=")[2]
    figures = figures_in(given)
    if figures[1:]:  # a whole sentence repeats the question's own figures
        known = {figure.value for figure in figures_in(asked)}
        figures = tuple(figure for figure in figures if figure.value not in known)
    rest = re.sub(r"\bno (?:more|later|less|fewer) than", "", folded(given))
    changed = NEGATION.search(rest) or re.search(r"\b(?:times \w|multiplied)", rest)
    is_one = len(figures) == 1 and not (changed or RANGE.search(given) or DATE.search(given))
    return figures[0] if is_one else None


def _adds_up(total: Figure, parts: Sequence[Figure]) -> bool:
    units = {figure.unit.removeprefix("business ") for figure in (total, *parts)} - {""}
    return len(units) < 2 and total.value == sum(part.value for part in parts)


def _keep_secret(asked: str, figures: Iterable[Figure]) -> None:
    if {figure.value for figure in figures} & {figure.value for figure in figures_in(asked)}:
        raise Rejected("given_away")


def _is_about(draft: Question, subject: Sequence[Fact], neighbours: Sequence[Fact]) -> bool:
    """A small model drops conditions: it asks for "the" fee where the tiers have one each."""
    asked = _words(draft.turns[0])
    for fact in subject:
        own = _topic(fact)
        shared = [_topic(other) for other in subject if other != fact]
        if not asked & (own.difference(*shared) or own):
            return False
        meant = {figure.value for figure in fact.figures} if shared else {draft.answer}
        for other in neighbours if isinstance(draft.answer, Decimal) else ():
            values = {figure.value for figure in other.figures}
            if other.doc == fact.doc and other != fact and values and not values & meant:
                theirs = _topic(other)
                lead = len(asked & own) - len(asked & theirs)
                if lead < 0 or (lead == 0 and not own < theirs):  # "economy", "basic economy"
                    return False
    return True


def _topic(fact: Fact) -> frozenset[str]:
    words = _words(" ".join([*fact.headings[-1:], fact.in_full]))
    return words - {str(abs(figure.value)) for figure in fact.figures if len(fact.figures) == 1}


def _repeats(draft: Question, other: Question) -> bool:
    ours, theirs = _words(draft.turns[0]), _words(other.turns[-1])
    if ours == theirs:
        return True
    if isinstance(draft.answer, Decimal) or isinstance(other.answer, Decimal):
        same = draft.answer == other.answer
    else:
        same = any(same_text(form, other.answer) for form in draft.answer)
    alike = 3 * len(ours & theirs) >= 2 * min(len(ours), len(theirs))
    # Gold and silver members may have the same limit, each on a line of its own.
    if other.quote and (ours & _words(draft.quote)) - theirs - _words(other.quote):
        return False
    return same and (alike or draft.quote == other.quote)


@lru_cache(maxsize=4096)
def _words(text: str) -> frozenset[str]:
    """The words that carry meaning, cut so that "bags" is "bag" and "cancelled" is "cancel"."""
    words = re.findall(r"[\u3040-\u9fff]|[^\W_\u3040-\u9fff]+", folded(text))
    meant = (word for word in words if not _COMMON.fullmatch(word))
    return frozenset(
        re.sub(r"(?<=\w{3})(?:ing|ed|es|e|s)$", "", word)[:6] if word.isalpha() else word
        for word in meant
    )


def _stands(part: str, text: str) -> bool:
    """As whole words, whatever the case, emphasis and line breaks."""
    part, text = (
        " ".join(re.sub("[*`]", "", each).casefold().translate(TYPOGRAPHY).split())
        for each in (part, text)
    )
    edge = r"[^\W\u3040-\u9fff]"
    return bool(re.search(rf"(?<!{edge})(?<!\d[.,]){re.escape(part)}(?!{edge}|[.,]\d)", text))
