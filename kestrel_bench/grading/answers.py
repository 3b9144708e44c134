# ruff: noqa: RUF001
"""Find the answer line of a reply, and take off the markup that models put round it.

Accepting a wrong answer is worse than rejecting a right one, so markup that is not known to be
decoration stays where it is, and spoils the reading.
"""

import html
import re
from decimal import Decimal

from kestrel_bench.grading.matching import is_harmless
from kestrel_bench.grading.terms import Amount, terms_in
from kestrel_bench.grading.words import KINDS_OF_DAY, MULTIPLES, OTHER_UNITS, TURNING
from kestrel_bench.suites.answers import TYPOGRAPHY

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
        (r"<(\W?\d[^<>]*)>", r"\1"),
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
_LEAD = re.compile(rf"^(?:[\s#>•→⇒]|[-+*] |\d{{1,2}}[.)] |\[[x ]\] |{_EMOJI})*")
_LABEL = re.compile(
    r"""(?:(?:so|thus|therefore|hence),?\ )? (?:the\ |my\ )? ["'\[]?
    (?: (?:final[ _])? answer ["'\]]? (?:\ is)? \ ?[:：] | final\ answer\ is\b ) \ ?""",
    re.IGNORECASE | re.VERBOSE,
)
_PLACEHOLDER = re.compile(r"(?i) ?(?:<(?:short answer|yes or no)>|\W*(?:see|as) above)\W*")
_PAIRS = re.findall(r"\S\S", """() [] <> {} $$ "" '' «» 【】 「」 『』 （） ⟨⟩ 《》""")


def unwrap(text: str) -> str:
    """Return the last line without its markup, and with a label such as "Final answer" as ANSWER.

    The label may also stand alone on the line before, or follow a sentence of working.
    """
    lines = (line.strip() for line in reversed(text.splitlines()))
    filled = (line for line in lines if not _CLOSER.fullmatch(line) and line != "\\[")
    line, previous = (_bare_line(next(filled, "")) for _ in range(2))
    if not _LABEL.match(line):
        *_, sentence = re.split(r"(?i)(?<=[.!。]) (?=(?:final )?answer ?[:：])", line)
        if _LABEL.match(sentence):
            line = sentence
        elif not (line and _LABEL.fullmatch(previous.removesuffix(":") + ":")):
            return line
    while label := _LABEL.match(line):
        line = line[label.end() :]
    return "" if _PLACEHOLDER.fullmatch(line) else f"ANSWER: {line}"


def _bare_line(line: str) -> str:
    if len(line) > LONGEST_LINE:
        return ""
    if row := re.fullmatch(r"\|([^|]*?):?(\**) *\|([^|]*)\|", line):
        line = f"{row[1]}{row[2]}:{row[3]}"
    return peeled(_LEAD.sub("", without_markup(_LEAD.sub("", line))))


def without_markup(text: str) -> str:
    """Return the text without Markdown, HTML or LaTeX."""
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
    """Return the text without an opening emoji, or brackets or quotes that enclose all of it."""
    text = re.sub(rf"^(?:{_EMOJI} ?)+(?=\S)", "", text)
    for _ in range(_DEEPEST):
        bare = text.rstrip(".。! ")
        if len(bare) < 3 or bare[0] + bare[-1] not in _PAIRS:
            break
        inner = bare[1:-1]
        if bare[0] != bare[-1] and inner.find(bare[-1]) < inner.find(bare[0]):
            break  # (a) or (b)
        text = inner.strip()
    return text


def without_working(given: str) -> str:
    """Return the result of a sum such as "3 * 15 = 45". Any other answer is returned whole."""
    found = re.fullmatch(r"(.*[^<>!/ ]) ?[=≈→⇒]([^=]+)|[~≈](.+)", given)
    if found and found[3]:
        return found[3]
    if not found or re.search(r"(?i)[,;] |\\n|\b(?:not?|or|if|maybe)\b", found[1]):
        return given
    is_one_number = sum(isinstance(term, Amount) for term in terms_in(found[2])) == 1
    return peeled(found[2].strip()) if is_one_number else given


def number_in(given: str, asked: str = "") -> Decimal | None:
    """Return the one number that an answer gives, if all else in it is harmless."""
    terms = terms_in(without_working(peeled(given)))
    for index, term in enumerate(terms):
        rest = terms[:index] + terms[index + 1 :]
        if isinstance(term, Amount) and is_harmless(
            rest, terms_in(asked), OTHER_UNITS | KINDS_OF_DAY
        ):
            return term.value
    return None


def changes(text: str) -> bool:
    """Whether these words, beside an answer, are known to negate, bound or multiply it."""
    return any(term in TURNING or term in MULTIPLES for term in terms_in(text))
