"""A false sum or an invented figure. Either counts only if it makes the whole difference."""

import ast
import operator
import re
from collections.abc import Callable, Iterator
from decimal import Decimal
from itertools import islice, product

from kestrel_bench.core.episode import Episode
from kestrel_bench.grading.answers import without_markup
from kestrel_bench.grading.diagnosis.trace import CENT, NUMBER, PRICE, Fault, heard, near, numbers

_MOST = 40  # sums or figures that are looked at, so that a reply that loops costs no more
_TERM = rf"\(?{NUMBER}%?\)?"
_SUM = re.compile(
    rf"(?<![-+*/] )({_TERM}(?: [-+*/] {_TERM}){{1,9}}) = ({NUMBER})(?![\d.]* [-+*/] )"
)
_AS_PYTHON = (
    (r"[$€£¥₹]|\([^\d()]{1,30}\)", ""),  # a currency, or a remark in brackets
    (r"[\u00d7\u00b7]|(?<=[\d ])x(?=[\d ])|(?<=% )of\b|\btimes\b", "*"),
    (r"[\u2212\u2013]|\bminus\b", "-"),
    (r"\bplus\b", "+"),
    (r"\b(?:which )?is\b|\u2248|&=", "="),
    (r" *([-+*/=]) *", r" \1 "),
    (r"(?<=\d) [^\W\d]+(?= +[-+*/=] )", ""),  # a unit
    (r" +", " "),
)
_OPERATIONS: dict[type, Callable[[Decimal, Decimal], Decimal]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
}
_PRICE_OR_RATE = re.compile(rf"{PRICE}|{NUMBER} ?%")


def false_sum(episode: Episode, answer: Decimal) -> Fault | None:
    """Find `arithmetic`: a sum that is written out with the wrong result."""
    replies, gap = heard(episode), abs(answer - episode.task.data.answer)
    # A later step may multiply the error by a count or by a rate.
    factors = {Decimal(1), *numbers(" ".join(episode.task.turns))}
    factors |= _rates(" ".join(text for _, text in replies))
    for call, text in replies:
        latest = {each[0]: each for each in islice(_sums(text), _MOST)}  # it may correct itself
        for written, stated, true in latest.values():
            error = abs(stated - true)
            if error > CENT and near(gap, (error * factor for factor in factors)):
                result = f"{round(true, 4).normalize():f}"
                return Fault("arithmetic", call, f"{written} is {result}, not {stated}")
    return None


def _sums(text: str) -> Iterator[tuple[str, Decimal, Decimal]]:
    """Each sum such as "12.60 x 1.6 = 20.61", with its stated and its true result."""
    for line in map(
        without_markup, re.sub(r"(?:\\\\)?\n\s*&?=", " =", text).splitlines()[: 10 * _MOST]
    ):
        for pattern, replacement in _AS_PYTHON:
            line = re.sub(pattern, replacement, line[:1000])
        for found in _SUM.finditer(line):
            source = found[1].replace(",", "").replace("%", "e-2")
            try:
                true = _value(ast.parse(source, mode="eval").body)
            except (SyntaxError, ValueError, ArithmeticError):
                continue
            if abs(true) < 10**15 and not re.search(r"[-+] [\d.]+%(?! \*)", found[1]):  # 18 - 20%
                yield found[1].replace("*", "x"), numbers(found[2])[0], true


def _value(node: ast.expr) -> Decimal:
    if isinstance(node, ast.BinOp):
        return _OPERATIONS[type(node.op)](_value(node.left), _value(node.right))
    return Decimal(ast.unparse(node))


def invented_figure(episode: Episode, answer: Decimal) -> Fault | None:
    """Find `invented_figure`: a price or rate that is in no document, and follows from no sum."""
    question, documents = episode.task.data, episode.suite.documents
    everything = " ".join(doc.text for doc in documents)
    needed = " ".join(doc.text for doc in documents if doc.name in question.docs) or everything
    before = set(numbers(" ".join(question.turns)))
    gap, factors = abs(answer - question.answer), {Decimal(1), *before}
    known = {answer, *(100 * rate for rate in _rates(needed))}
    known |= {figure * rate for figure in before for rate in _rates(needed)}
    # Where the documents write their prices with a sign, "25 kg" is no price.
    counts = (
        rf"(?<![$€£¥₹\d.,]){NUMBER} (?!per ?cent)(?=[a-z])" if re.search(PRICE, everything) else "^"
    )
    known.update(numbers(re.sub(counts, "", everything)))
    for call, reply in heard(episode):
        text = "\n".join(map(without_markup, reply.splitlines()[: 10 * _MOST]))
        known |= {stated for _, stated, _ in islice(_sums(reply), _MOST)}
        for found in islice(_PRICE_OR_RATE.finditer(text), _MOST):
            (value,), is_rate = numbers(found[0]), "%" in found[0]
            before.update(numbers(text[: found.start()])[-_MOST:])
            if near(value, known | before) or (not is_rate and _follows_from(value, before)):
                continue
            # It was added for no reason, or it stands in for a figure of the documents.
            errors = {abs(value - right) for right in (Decimal(0), *numbers(needed))}
            if gap * (100 if is_rate else 1) in (e * f for e, f in product(errors, factors)):
                return Fault("invented_figure", call, f"{found[0]} stands in no document")
    return None


def _rates(text: str) -> set[Decimal]:
    """Each percentage of a text as a factor, and what is left after it: 0.2 and 0.8 for 20%."""
    rates = [numbers(rate)[0] / 100 for rate in re.findall(rf"{NUMBER} ?%", text)[:_MOST]]
    return {*rates, *(1 - rate for rate in rates)}


def _follows_from(value: Decimal, figures: set[Decimal]) -> bool:
    """Whether two of the figures make this value, by a sum that may not be written out."""
    return any(
        near(value, (a + b, a - b, a * b, a * b / 100, a - a * b / 100, a + a * b / 100, a / 2))
        for a, b in product(sorted(figures)[:_MOST], repeat=2)
    )
