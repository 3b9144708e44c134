"""The figures that a text states, and the sums that it writes out."""

import ast
import math
import operator
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache
from itertools import islice

from kestrel_bench.grading.diagnosis.trace import NUMBER, in_digits

_MOST = 400  # figures or sums read in one text, so that a reply that loops costs no more

_FIGURE = rf"(?P<money>[$€£¥₹] ?)?(?P<digits>{NUMBER})(?P<unit> ?(?:%|per ?cent)| dollars| ?€)?"
_MARKUP = (
    (r"\\(?:times|cdot)|[\u00d7\u00b7]|(?<=[\d )%])x(?=[ \d$(])|\b(?:times|multiplied by)\b", "@"),
    (r"(?<=[\d)%])\*(?=[\d$(])|(?<=\S) \* ", " @ "),
    (r"\\frac\{([^{}]{1,30})\}\{([^{}]{1,30})\}", r"(\1 / \2)"),
    (r"\\div|\u00f7|\bdivided by\b", "/"),
    (r"\\(?:approx|to|rightarrow)\b|[\u2248\u2192\u21d2]|[-=]>", "="),
    (r"\\[()\[\],;! ]|\\[a-z]+|[\\*`{}&]", ""),
    (r"[\u2212\u2013]", "-"),
    (
        r"(?i)\b(?:subtract|deduct|tak)\w* (\S{1,12}) (?:away )?from (\S{0,12}\d)",
        r"\2 - \1",
    ),
    # A result before its sum: "$28.80 (12% of $240)".
    (r"(?<![-+@/] )(?<!\S)(\S{0,12}\d) \((\S{1,12} (?:[-+@/]|off?) \S{0,12}\d)\)", r"\2 = \1"),
    # Numbers that only name something: a zone, a step, an hour, an item of a list.
    (r"\b(?:[Zz]one|[Ss]tep|[Pp]ostcode):? \d+|\b\d\d?:\d\d\b|(?m:^ {0,8}\d\d?[.)] )", " "),
)
_ASIDE = re.compile(r"\((?=[^()]{0,60}[a-z])[^()=@+]{1,60}\)|/[a-z]+|(?<=\w)-(?=[a-z])", re.I)
_TOKEN = re.compile(
    rf"(?P<n>{_FIGURE})|(?P<o>[-+@/]|(?:, )?\b(?:plus|minus|less)\b|(?<=% )off?\b)|(?P<p>[()])"
    r"|(?P<e>\n[A-Za-z ]{0,24}=|[=:]"
    r"|(?:, )?\b(?:which |that )?(?:is|equals|gives|giving|makes|leaves|comes to)\b)"
    r"|(?P<w>[^\W\d]+)|\S|\n"
)
# Over one letter for each token. Words may label a term: "base $18 + remote $14 = $32".
_TERM = r"\({0,3}n(?:w{0,2}\)){0,3}"
_MORE = rf"(?:w{{0,3}}ow{{0,4}}{_TERM})"
_EQUATION = re.compile(
    rf"({_TERM}{_MORE}{{1,12}})w{{0,3}}(?=e{{1,2}}w{{0,3}}o?({_TERM}{_MORE}{{0,12}}))"
)
_SIGNS = {"plus": "+", "minus": "-", "less": "-", "@": "*", "of": "*", "off": "@"}
_OPERATIONS: dict[type, Callable[[Decimal, Decimal], Decimal]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.MatMult: lambda rate, amount: (1 - rate) * amount,  # 20% off 18
}


@dataclass(frozen=True)
class Stated:
    """A figure where it stands."""

    value: Decimal
    kind: str  # "$" for any currency, "%" or ""
    text: str
    call: int

    @property
    def amount(self) -> Decimal:
        return self.value / 100 if self.kind == "%" else self.value

    def can_be(self, value: Decimal, kind: str) -> bool:
        """Whether this is a way to write that figure: 0.8 is one for 20%."""
        if kind == "%" and self.kind == "":
            return value in (self.value * 100, 100 - self.value * 100)
        if kind == "%" == self.kind:
            return value in (self.value, 100 - self.value)
        return self.value == value and self.kind in (kind, "")


@dataclass(frozen=True)
class Sum:
    text: str
    stated: Decimal
    true: Decimal
    call: int

    @property
    def clause(self) -> str:
        return f"{self.text} is {round(self.true, 4).normalize():f}, not {self.stated}"


def stated(text: str, call: int = 0, most: int | None = _MOST) -> list[Stated]:
    found = islice(re.finditer(_FIGURE, _plain(text)), most)
    return [Stated(_value(each), _kind(each), each[0], call) for each in found]


@lru_cache(maxsize=4096)
def figures_in(text: str) -> frozenset[tuple[Decimal, str]]:
    return frozenset((each.value, each.kind) for each in stated(text, most=None))


def _plain(text: str) -> str:
    text = in_digits(text)
    for pattern, replacement in _MARKUP:
        text = re.sub(pattern, replacement, text)
    return text


def _value(found: re.Match[str]) -> Decimal:
    return Decimal(found["digits"].replace(",", ""))


def _kind(found: re.Match[str]) -> str:
    unit = (found["unit"] or "").strip()
    return "%" if unit[:1] in ("%", "p") else "$" if unit or found["money"] else ""


def sums(text: str, call: int) -> Iterator[tuple[Sum, int]]:
    """Each equation, and how many figures stand before its result."""
    text = _plain(text)
    tokens = list(_TOKEN.finditer(_ASIDE.sub(lambda aside: " " * len(aside[0]), text)))
    shape = "".join(t[0] if t.lastgroup == "p" else t.lastgroup or "." for t in tokens)
    for found in islice(_EQUATION.finditer(shape), _MOST):
        left, right = (tokens[slice(*found.span(side))] for side in (1, 2))
        first = next(token for token in right if token["n"])
        true, whole = _evaluate(left), _evaluate(right)
        if true is None or whole is None:
            continue
        # People write "2 + 3 = 5 + 1 = 6", and "20% off 10 = 2" for the discount itself.
        readings = [true, true * 100] if _kind(first) == "%" else [true]
        if left[-1]["n"] and any(token[0] == "off" for token in left):
            readings.append(_value(left[-1]) - true)
        holds = any(_rounds_to(r, claim) for r in readings for claim in (_value(first), whole))
        chained = sum(bool(token["n"]) for token in right) > 1
        quoted = " ".join(text[left[0].start() : left[-1].end()].replace("@", "x").split())
        for claim in (_value(first), whole) if chained and not holds else (_value(first),):
            before = shape.count("n", 0, found.start(2))
            yield Sum(quoted[:80], claim, claim if holds else true, call), before


def _rounds_to(true: Decimal, claim: Decimal) -> bool:
    place = Decimal(1).scaleb(int(claim.as_tuple().exponent))
    return abs(true - claim) <= place / 2 or (place == 1 and math.ceil(true) == claim)


def _evaluate(tokens: Sequence[re.Match[str]]) -> Decimal | None:
    """Without its sign. None if it is no sum, or too large to be an amount."""
    source = "".join(
        f" n{index} " if token["n"] else _SIGNS.get(token[0].strip(", "), token[0])
        for index, token in enumerate(tokens)
        if not token["w"]
    )
    surplus = source.count("(") - source.count(")")

    def value(node: ast.expr) -> tuple[Decimal, bool]:
        if isinstance(node, ast.Name):
            token = tokens[int(node.id[1:])]
            return (_value(token) / 100, True) if _kind(token) == "%" else (_value(token), False)
        if not isinstance(node, ast.BinOp):
            raise ValueError
        (left, rates), (right, rate) = value(node.left), value(node.right)
        if rate and not rates and isinstance(node.op, ast.Add | ast.Sub):
            right *= left  # 18 - 20%
        return _OPERATIONS[type(node.op)](left, right), False

    try:
        balanced = "(" * -surplus + source.strip() + ")" * surplus
        result = abs(value(ast.parse(balanced, mode="eval").body)[0])
    except (SyntaxError, ValueError, ArithmeticError):
        return None
    return result if result < 10**15 else None
