"""What the replies' working shows: the right conclusion, a false sum, or an invented figure.

A sum or figure is the cause only if it accounts for the whole error in the answer.
"""

import ast
import operator
import re
from collections.abc import Callable, Iterable, Iterator
from decimal import Decimal
from itertools import islice, product

from kestrel_bench.core.episode import Episode
from kestrel_bench.core.suite import Question
from kestrel_bench.grading.answers import LONGEST_LINE, changes, number_in, without_markup
from kestrel_bench.grading.diagnosis import trace
from kestrel_bench.grading.diagnosis.trace import CENT, NUMBER, PRICE, Fault, heard, numbers
from kestrel_bench.grading.typed import is_right

_TAIL = 4_000  # characters; a conclusion comes at the end
_LABEL = re.compile(r"answer(?: is)?[\s*:]{1,9}([^\n]+)", re.IGNORECASE)
# A result may be followed by its parts: "$211.20, after a fee of $28.80".
_PARTS = re.compile(r"[\w *]{0,16}(?:: |\(|(?:, |(?<!and) )(?:after|includ))[^\n=]{0,120}\D*")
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


def concludes_rightly(text: str, question: Question) -> bool:
    """Whether a reply arrives at the expected answer, on its answer line or in prose."""
    text = text[-_TAIL:]
    if isinstance(question.answer, Decimal):
        return _concluded_number(text, question) == question.answer
    lines = _LABEL.findall(text)[-1:] or _sentences(text)
    # A reply may open with its answer, or close with it and then add a courtesy.
    pieces = (without_markup(line[:LONGEST_LINE]) for line in [*lines[-2:], *lines[:1]])
    return any(is_right(piece, question) for piece in pieces)


def _sentences(text: str) -> list[str]:
    return [part for part in re.split(r"(?<=[.!?]) |\n", text) if part.strip()]


def _concluded_number(text: str, question: Question) -> Decimal | None:
    """The number that a reply arrives at, as against those that it mentions on the way."""
    if (labelled := _LABEL.findall(text)) and numbers(labelled[-1]):
        return number_in(without_markup(labelled[-1][:LONGEST_LINE]), question.turns[-1])
    asked = {*numbers(" ".join(question.turns))} - {question.answer}
    found = [each for each in re.finditer(rf"[$€£¥₹]?{NUMBER}", text) if _amount(each) not in asked]
    right = [each for each in found if _amount(each) == question.answer]
    # After a price, "within 5 days" or "20% off" is a remark.
    if right and not right[-1][0][0].isdigit():
        found = [each for each in found if not each[0][0].isdigit()]
    found = [each for each in right if _PARTS.fullmatch(text[each.end() :])] or found
    if not found:
        return None
    before, after = text[: found[-1].start()], text[found[-1].end() :]
    beside = [*before.split()[-1:], *after.partition("\n")[0].split(". ")[0].split()[:1]]
    is_negative = re.search(r"[^\d\s] ?[-\u2212]$", before[-4:])
    if is_negative or changes(" ".join(beside)) or re.match(r"[^\W\d]|/\d", after):
        return None  # "not 2", "2 dozen", "2k"
    return _amount(found[-1])


def _amount(found: re.Match[str]) -> Decimal:
    return numbers(found[0])[0]


def overridden(episode: Episode, answer: object) -> Fault | None:
    """Find `overridden`: another agent, who held a needed document, reported the right answer."""
    question, calls, start = episode.task.data, episode.calls, trace.last_turn(episode)
    for index, text in reversed(heard(episode)):
        is_report = index >= start and calls[index].agent != calls[-1].agent
        knows = trace.holds_a_needed_document(episode, index)
        if is_report and knows and _reports_rightly(episode, text[-_TAIL:], answer):
            evidence = f"{calls[index].agent} reported the right answer, {question.expected}"
            evidence += f", and {calls[-1].agent} didn't give it"
            return Fault("overridden", len(calls) - 1, evidence)
    return None


def _reports_rightly(episode: Episode, text: str, answer: object) -> bool:
    question = episode.task.data
    if not isinstance(expected := question.answer, Decimal):
        # A report may quote the whole rule before it settles on one side of it.
        lines = _sentences(text)
        wrong = [n for n, line in enumerate(lines) if str(answer).casefold() in line.casefold()]
        return concludes_rightly("\n".join(lines[max(wrong, default=-1) + 1 :]), question)
    concluded, said = _concluded_number(text, question), numbers(text)
    if expected not in said or answer in (concluded, said[-1]):
        return False
    needed = (doc.text for doc in episode.suite.documents if doc.name in question.docs)
    if question.docs and expected not in numbers(" ".join([*question.turns, *needed])):
        return True  # it can only have been worked out
    # Else it may be a figure that was only quoted, or one document's share of the answer.
    is_whole = len(question.docs) < 2 or expected in numbers(" ".join(question.turns))
    return concluded == expected and answer not in said and is_whole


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
            if error > CENT and _near(gap, (error * factor for factor in factors)):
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
            if _near(value, known | before) or (not is_rate and _follows_from(value, before)):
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
        _near(value, (a + b, a - b, a * b, a * b / 100, a - a * b / 100, a + a * b / 100, a / 2))
        for a, b in product(sorted(figures)[:_MOST], repeat=2)
    )


def _near(value: Decimal, among: Iterable[Decimal]) -> bool:
    """Whether one of these numbers is within a cent of the value."""
    return any(abs(value - other) <= CENT for other in among)
