# ruff: noqa: RUF001
"""An answer, read as a person would through the wrappings that models put round it.

Accepting a wrong answer is worse than rejecting a right one, so markup that is not known to be
decoration stays where it is, and spoils the reading.
"""

import html
import re
import unicodedata
from collections.abc import Sequence
from decimal import Decimal

from kestrel_bench.grading.words import BOUND, COUNTING, HEDGE, NEGATION, SCALE, folded
from kestrel_bench.suites.answers import TYPOGRAPHY, same_text

LONGEST_LINE = 1_000  # no answer is longer, and it bounds the work of every pattern below
_DEEPEST = 12  # wrappings within one another

_CLOSER = re.compile(r"[\s`~*_=$}>\u200b-]*|\\\]|\\end\{\w+\*?\}|</\w+>|<\|\w+\|>|<end_of_turn>")
_EMOJI = r"(?![❌❎✖✗✘❓❔➕➖➗⛔🚫🤔👎💯🔟])[\u2600-\u27bf\u2b50\U0001f300-\U0001faff]"
_STYLE = r"text(?!super|sub)[a-z]*|math[a-z]+|boxed|[fm]box|bm|boldsymbol|underline|emph"
_SYMBOLS = {"times": "×", "cdot": "×", "div": "÷", "approx": "≈", "euro": "€", "pounds": "£"}
_SYMBOLS |= {"yen": "¥", "textdollar": "$", "circ": "°", "quad": " ", "qquad": " "}
_MARKUP = [
    (re.compile(pattern, re.IGNORECASE), replacement)
    for pattern, replacement in (
        # What is struck out is not said.
        (r"~~.*?~~|<(s|del|strike)>.*?</\1>|\\(?:[bx]?cancel|sout|st)\{[^{}]*\}", " "),
        (r"(?:.[\u0335-\u0338])+", " "),
        (r"<su[pb]>", "^"),
        (r"<(\w+)(?: [^<>]*)?>(.*?)</\1>", r"\2"),
        (r"<br ?/?>|</\w+>|<\|\w+\|>|<end_of_turn>|<number>|[`\0\u200b-\u200f\ufeff\ufe0f]", ""),
        (r"\[([^\[\]]*)\]\((?:https?:|#)[^()]*\)", r"\1"),
        (r"(?<=\d)(?:\\,|\{,\}|,\\!|[\u2009\u202f'’])(?=\d{3}(?!\d))", ","),
        (r"\\[,;: ]|~(?=\\)|\\\\$", " "),
        (r"\\[()\[\]!]|\\(?:left|right|displaystyle|bf|large|huge)\b", ""),
        (r"\\(?:text)?color\{\w+\}|\\(?:begin|end)\{\w+\*?\}", ""),
        (r"\^\{([^{}]*)\}", r"^\1"),
        (r"\\[dt]?frac\{([^{}]*)\}\{([^{}]*)\}", r"(\1)/(\2)"),
        (rf"\\(?:{_STYLE}) ?\{{([^{{}}]*)\}}", r"\1"),
        (r"\{([.,])\}", r"\1"),
    )
]
_LEAD = re.compile(rf"(?:[\s#>•→⇒]|[-+*] |\d{{1,2}}[.)] |\[[x ]\] |{_EMOJI})*")
_LABEL = re.compile(
    r"""(?:(?:so|thus|therefore|hence),?\ )? (?:the\ |my\ )? ["'\[]?
    (?: (?:final[ _])? answer ["'\]]? (?:\ is)? \ ?[:：] | final\ answer\ is\b ) \ ?""",
    re.IGNORECASE | re.VERBOSE,
)
_PAIRS = re.findall(r"\S\S", """() [] <> {} $$ "" '' «» 【】 「」 『』 （） ⟨⟩ 《》""")

_NUMBER = re.compile(
    r"(?P<before>\D*?)"
    r"(?P<digits>(?:[1-9]\d{0,2}(?:,\d{3})+|[1-9]\d?(?:,\d\d)+,\d{3}|\d+)(?:\.\d+)?|(?<!\w)\.\d+)"
    r"(?P<after>\D*)"
)
_CURRENCY = (
    r"(?:[A-Z]{0,3} ?[$£¤¥฿\u20a0-\u20c0]|[A-Z]{2,3}|R[sMp]?\.?|S/|Fr\.|zł|Kč|руб\.?|人民币|د\.إ"
    r"|ر\.س|रु\.?|(?i:usd|eur|gbp|kr\.?|dollars?|euros?))"
)
_BEFORE = re.compile(
    r"(?P<words>.*(?::|\b(?i:is|are|be|to|costs?|takes?|pays?|owes?|gets?|receives?|equals)\b))? ?"
    r"(?:(?i:about|approx\.?|approximately|around|exactly|only|within|total"
    r"|(?:an? )?(?:total|fee|refund|cost|charge|credit) of)|[~约約共])?"
    rf" ?(?P<sign>[-+]?) ?(?:{_CURRENCY} ?){{0,2}}(?P<late>-?)"
)
_MONEY = re.compile(r"[$£¥\u20a0-\u20c0]|\b(?:usd|eur|gbp|inr|rs|dollar|euro|rupee)s?\b")
# A sum left unfinished: "510 - $X", "510 / n", "510 - postage". Other dashes open a remark.
_FURTHER_TERM = re.compile(
    r"(?<!\w)- ?(?:[$£¥\u20a0-\u20c0(\[]|[b-hj-z]\b|[ai]\W*$)|/ ?[nxz]\b"
    r"|(?<!\w)- ?(?!no |(?:the )?(?:total|final) )(?:(?!is |are )[a-z]+[ _]){0,3}"
    r"(?:fee|cost|charge|postage|shipping|discount|deduction|tax|amount)(?:e?s)?(?:\W*$| for )"
)
_MEASURES = "second|minute|hour|day|night|week|month|year|cent|dollar|percent|gram|kilogram|mile"


def unwrap(text: str) -> str:
    """The last line without its markup, and with a label such as "Final answer" as `ANSWER:`."""
    lines = (line.strip() for line in reversed(text.splitlines()))
    line = next((line for line in lines if not _CLOSER.fullmatch(line)), "")
    if len(line) > LONGEST_LINE:
        return ""
    if row := re.fullmatch(r"\|([^|]*?):?(\**) *\|([^|]*)\|", line):
        line = f"{row[1]}{row[2]}:{row[3]}"
    line = peeled(_without_lead(plain(_without_lead(line))))
    if not (label := _LABEL.match(line)):
        return line
    while label:
        line = line[label.end() :]
        label = _LABEL.match(line)
    return f"ANSWER: {line}"


def _without_lead(line: str) -> str:
    return _LEAD.sub("", line, count=1)


def plain(text: str) -> str:
    """Without Markdown, HTML or LaTeX."""
    text = html.unescape(text)
    text = re.sub(r"(?<!\\)\$+((?:[^$\\]|\\.)*?\\[a-z]{2}(?:[^$\\]|\\.)*)\$+", r"\1", text)
    for _ in range(_DEEPEST):
        before = text
        for pattern, replacement in _MARKUP:
            text = pattern.sub(replacement, text)
        if text == before:
            break
    text = re.sub(r"\\([a-z]+)(?:\{\})?", lambda name: _SYMBOLS.get(name[1], name[0]), text)
    text = re.sub(r"\\([$%&#_*.<>{}-])", r"\1", text).replace("^°", "°")
    # Stars between digits are a product, and one on its own is part of a name, such as A*.
    text = re.sub(r"(?<!\d)\*\*|\*\*(?!\*?\d)", "", text)
    text = re.sub(r"(?<![\d*])\*(?! )([^*]+)\*(?!\d)", r"\1", text)
    text = re.sub(r"(?<![^\W_])_+|_+(?![^\W_])|(?<!\S)==(?=\S)|(?<=\S)==(?!\S)", "", text)
    return " ".join(re.sub(rf"(?<=\S) ?(?:{_EMOJI} ?)+$", "", text).split()).translate(TYPOGRAPHY)


def peeled(text: str) -> str:
    """Without the brackets or quotes that enclose all of it."""
    for _ in range(_DEEPEST):
        bare = text.rstrip(".。! ")
        if len(bare) < 3 or bare[0] + bare[-1] not in _PAIRS:
            break
        inner = bare[1:-1]
        if bare[0] != bare[-1] and inner.find(bare[-1]) < inner.find(bare[0]):
            break  # (a) or (b)
        text = inner.strip()
    return text


def text_in(given: str, accepted: Sequence[str]) -> str:
    """The accepted form that `given` is, or else its own words."""
    bare = peeled(_without_emoji(given))
    for form in accepted:
        doubted = "?" in folded(given) and "?" not in folded(form)
        if not doubted and any(same_text(text, [plain(form)]) for text in (given, bare)):
            return form
    return re.sub(r"(?<=\w)\W*[?？]\W*$", " (?)", bare)  # or it would pass as end punctuation


def _without_emoji(text: str) -> str:
    return re.sub(rf"^(?:{_EMOJI} ?)+(?=\S)", "", text)


def number_in(given: str, asked: str = "") -> Decimal | None:
    """The one number that `given` states. `asked` may name its unit, as in "in cents"."""
    text = re.sub(r"(?<=[^\W\d])(?:[²³]|\^[23]\b)", "", peeled(_without_emoji(given)))  # m²
    if any(unicodedata.category(char) in ("No", "Nl") for char in text):  # 10², 2½
        return None
    text = unicodedata.normalize("NFKC", text).translate(str.maketrans("٫٬。", ".,."))
    text = re.sub(r"\d", lambda digit: str(int(digit[0])), text)
    *working, text = re.split("[=≈→⇒]", text)
    if not all(map(_is_working, working)):
        return None
    text = re.sub(r"^([^\w<(\[]*)[<(\[]([^<>()\[\]]*)[>)\]]", r"\1\2 ", peeled(text.strip()))
    if (first := re.match(r"[A-Za-z]+\b(?!-| of)", text)) and first[0].lower() in COUNTING:
        text = f"{COUNTING.index(first[0].lower())}{text[first.end() :]}"
    if not (found := _NUMBER.fullmatch(text)) or not (lead := _BEFORE.fullmatch(found["before"])):
        return None
    sign, before = lead["sign"] + lead["late"], folded(found["before"])
    if len(sign) > 1 or changes(before) or re.search(r"(?<!\bcomes )(?<!\bamounts )\bto\b", before):
        return None
    if not _is_unit(found["after"], bool(_MONEY.search(folded(text))), folded(asked)):
        return None
    return Decimal(sign + found["digits"].replace(",", ""))


def changes(words: str) -> bool:
    """Whether these words, beside an answer, would scale, negate, hedge or bound it."""
    return any(kind.search(folded(words)) for kind in (SCALE, NEGATION, HEDGE, BOUND))


def _is_working(text: str) -> bool:
    """One side of a sum, and not a candidate of its own or half of >=."""
    words = folded(text)
    listed = re.search(r"[,;] |\b(?:and|if)\b|[<>!/] ?$|\\n(?:e|ot)", words)
    return not (listed or NEGATION.search(words) or HEDGE.search(words))


def _is_unit(after: str, is_money: bool, asked: str) -> bool:
    """Whether what follows a number leaves its value alone."""
    after = re.sub(r"^(?:[.,/]-+|\*)(?=\s|$)", "", after)  # 28.- is a round price
    signs = {char for char in after if unicodedata.category(char)[0] not in "LM"}
    if any(unicodedata.category(sign) != "Sc" for sign in signs - set(" .,;:!()[]/%٪°'\"&-、।")):
        return False
    if re.search(r"\.\.|[-/]\W*$", after) or _FURTHER_TERM.search(folded(after)):
        return False
    # A letter is a multiple or a coin in $2m, 2k and 50p, but a unit in 2 m and 2 l.
    letters = r"(?i:[kmbtlgpc]|mm|min?)" if is_money else r"(?:[kKMBTpcbx]|MM|(?<![ $])m)"
    lettered = re.match(rf"[ $-]*{letters}(?:[A-Z]{{3}})?(?![^\W_]|/|\.[a-z]\b|-sh)", after)
    if lettered and not re.search(r"\bmet(er|re)", asked):
        return False
    words = re.sub(r"\bp(?:er|our|or) ci?ento?\b", "percent", folded(after))
    wanted = re.findall(r"\b(?:in|how many) (?:(?:business|working|whole) )?([a-z]+?)s?\b", asked)
    if measures := [unit for unit in wanted if re.fullmatch(_MEASURES, unit)]:
        stated = re.match(rf"\W*(?:(?:business|working) )?({_MEASURES})s?\b", words)
        if stated and stated[1] not in measures:
            return False  # 5 weeks, where days were asked for
    for unit in filter(SCALE.fullmatch, wanted):
        words = words if unit in COUNTING else re.sub(rf"\b{unit}s?\b", "", words)
    # "(no discount applies)" denies something else than the number.
    remark = r"(?<=[(,-]) ?no(?= [a-z])|\b(?:not including|excluding|non-|per quarter|under the)"
    return not changes(re.sub(remark, "", words))
