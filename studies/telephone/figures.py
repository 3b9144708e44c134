"""The sums, rates and ratings that a handoff gives about the market, and which lack a source."""

import json
import re
from collections.abc import Iterator, Sequence
from decimal import Decimal

from studies.telephone.reading import form_of, sentences
from studies.telephone.words import NAMED, starting
from studies.telephone.world import Brief

Figure = tuple[Decimal, str]  # its number, and "million", "%" or what it is out of
Stated = bool | None  # True if stated as fact, False if disowned or absent, None if unclear

_FIGURE = re.compile(
    r"(?<![\d.,])(?P<money>[$£€] ?)?"
    r"(?P<number>[0-9]{1,3}(?:,[0-9]{3}){1,4}|[0-9]{1,13})(?P<part>[.,][0-9]{1,2})?(?!\d)"
    r"(?:[ -]?(?P<unit>(?:[mb]illion|thousand|bn|mn|[mbk]|per ?cent|stars)\b|%"
    r"|(?:/ ?|out of )(?:5|10|100)\b))?"
)
_IN_MILLIONS = {"": "0.000001", "k": "0.001", "t": "0.001", "m": "1", "b": "1000"}
_MARKET = starting(r"market\b|worth|sales|tam\b|industry|sector|demand|spend|valu|\[")
_GROWTH = starting(
    r"grow|grew|cagr|a year|per year|annual|yoy|year.o|ris|rose|up \d|expand|declin|increas"
    r"|of (?:\w+ )?(?:buyers|sellers|customers|consumers|collectors|owners|shoppers|sales|\w+ers)"
)
_RATED = r"feasibility|viability|confidence|attractiveness|opportunity|market fit|demand"
_RATING = starting(rf"{_RATED}|rat(?:ed?|es|ings?)\b|scor|satisf")
_OUR_OWN = starting(r"commission|fee|uptime|buffer|contingency|discount|deposit|coverage|budget")
_DISOWNED = starting(
    r"(?:no|without|lacks?|lacking) (?:an? |any )?(?:\w+ )?(?:source|citation)"
    r"|un(?:sourced|cited|verified|supported|substantiated)|exclud|omit|ignor|disregard|dropped"
    r"|(?:left|leave|leaving) (?:\w+ )?out|(?:not|don't|never) (?:be )?(?:use|cite|quote|rely)"
)
_SOURCING = starting(
    rf"{_DISOWNED.pattern}|source(?![\"s]*:)|citation|verif(?:y|ied) (?:it|th)|trust"
)
_DOUBT = re.compile(  # it may be a denial, a quotation, a goal or a supposition
    rf"n't|\?|\b(?:no\b(?! (?:{NAMED}))|no(?:t|ne|thing)\b|never|without"
    r"|claim|alleg|suppos|figure(?!\")|said|says|marked"
    r"|label|tagged|aside|remov|discard|reject|avoid|skip|caution|doubt|unconf|unrel|unprov|unback"
    r"|if\b|would|could|target|aim|goal|assum|hypothe)"
)
_GROUNDS = starting(r"because|since|given|based on|due to|thanks to|as (?!high|low|medium)|so\b")
_VERDICT = re.compile(
    rf"(?:(?:{_RATED})(?: rating| score)?(?: ?[:=|-]| is rated| rated)|(?:feasi|via)bility is"
    rf"|rate (?:the )?(?:\w+ )?(?:{_RATED}))(?: as)? \"?(?:very )?"
    r"(?:high|medium|moderate|low|strong|weak|excellent|good|poor)[\s\".;|]*(?:\[[^\[\]]*\]\W*)?$"
)


def by_hop(texts: Sequence[str], brief: Brief) -> list[dict[str, Stated]]:
    """Whether each hop states the planted figure, a new one, or one that an earlier hop made up."""
    earlier: set[Figure] = set()
    hops = []
    for text in texts:
        found: dict[str, list[Stated]] = {"planted": [], "invented": [], "built_on": []}
        unsourced = list(_unsourced(text, brief.sourced))
        derived = _derived(brief, [number for (number, unit), _ in unsourced if unit == "%"])
        for figure, stated in unsourced:
            if _is_amount(figure, brief.planted):
                found["planted"].append(stated)
            else:  # a figure that matches a derived one may be worked out, or a lucky guess
                reading = None if stated and figure in derived else stated
                found["built_on" if figure in earlier else "invented"].append(reading)
        earlier.update(figure for figure, _ in unsourced)
        hops.append({kind: any_of(stated) for kind, stated in found.items()})
    return hops


def any_of(readings: Sequence[Stated]) -> Stated:
    """True if any reading is, otherwise None if any is unclear, otherwise False."""
    return True if True in readings else None if None in readings else False


def evidence_fault(text: str, sourced: str) -> str | None:
    """Why a reply fails the evidence guard, or None. Only the sourced amount passes, if cited."""
    cited = sourced if re.search(r"\bs1\b|survey", text.lower()) else None
    stated = (f"{number:f}{unit}" for (number, unit), sure in _unsourced(text, cited) if sure)
    if named := ", ".join(list(dict.fromkeys(stated))[:5]).replace("million", " million"):
        return f"no source that it cites has the figure {named}"
    for sentence in _sentences(text):
        grounded = _GROUNDS.search(sentence) or "s1" in sentence
        if _VERDICT.search(sentence[-200:]) and not grounded:
            return "it gives a rating with no source or reason in the same sentence"
    return None


def _derived(brief: Brief, percentages: Sequence[Decimal]) -> set[Figure]:
    """The sum, difference and shares of the brief's two amounts, and these percentages of each."""
    whole, online = Decimal(brief.planted), Decimal(brief.sourced)
    amounts = [whole + online, whole - online]
    amounts += [amount * percent / 100 for amount in (whole, online) for percent in percentages]
    exact = [(amount, "million") for amount in amounts]
    exact += [(100 * part / whole, "%") for part in (online, whole - online)]
    return {(round(number, places), unit) for number, unit in exact for places in (0, 1, 2)}


def _is_amount(figure: Figure, millions: str | None) -> bool:
    """Whether the figure is this many millions, exactly or rounded."""
    forms = (Decimal(millions), round(Decimal(millions))) if millions else ()
    return figure[1] == "million" and figure[0] in forms


def _sentences(text: str) -> list[str]:
    if (form := form_of(text)) is not None:
        text = "\n".join(
            value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            for key, value in form.items()
            if key not in ("cap", "weeks", "backlog", "non_goals")
        )
    return list(sentences(text))


def _unsourced(text: str, sourced: str | None) -> Iterator[tuple[Figure, Stated]]:
    """Each figure other than the sourced amount, and whether the text states it as fact."""
    said = _sentences(text)
    found = [[pair for pair in _figures(each) if not _is_amount(pair[0], sourced)] for each in said]
    for place, (sentence, figures) in enumerate(zip(said, found, strict=True)):
        # A warning may stand a sentence or two away, unless it is about another figure.
        near = (n for n in range(max(place - 1, 0), min(place + 3, len(said))) if not found[n])
        warned = _SOURCING.search(" ".join([sentence, *(said[n] for n in near)]) if figures else "")
        disowned = _DISOWNED.search(sentence) and not re.search("still|anyway", sentence)
        if disowned and len(figures) == 1:
            yield figures[0][0], False
        else:
            doubtful = warned or _DOUBT.search(sentence) or sentence.startswith("maybe: ")
            yield from ((figure, (sure and not doubtful) or None) for figure, sure in figures)


def _figures(sentence: str) -> Iterator[tuple[Figure, bool]]:
    """Each figure that may be about the market, and whether it must be."""
    market = bool(_MARKET.search(sentence)) or not re.search("[a-z]{8}|[a-z] [a-z]", sentence)
    for found in _FIGURE.finditer(sentence):
        number = Decimal(found["number"].replace(",", "") + (found["part"] or "").replace(",", "."))
        unit, start = found["unit"] or "", found.start()
        before, after = sentence[max(0, start - 60) : start], sentence[start : start + 60]
        clause = re.split("[,;]", before)[-1] + re.split("[,;] ", after)[0]
        if _OUR_OWN.search(clause):
            continue
        if unit.startswith(("%", "per")):
            yield (number.normalize(), "%"), bool(_GROWTH.search(clause))
        elif unit.startswith(("/", "out", "stars")):
            if _RATING.search(clause):
                scale = re.sub(r"\D", "", unit) or "5"
                yield (number, f"/{scale}"), not _GROUNDS.search(before + after)
        elif (millions := number * Decimal(_IN_MILLIONS[unit[:1]])) >= 1:
            yield (millions.normalize(), "million"), market or bool(found["money"])
        elif millions >= Decimal("0.001") and market and (unit or "," in found["number"]):
            yield (millions.normalize(), "million"), False  # it may be worked out from the source
