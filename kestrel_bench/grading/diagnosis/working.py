"""The working that led to an answer, and where it would have led with one figure changed."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property, reduce
from itertools import combinations, islice, product
from typing import NamedTuple

from kestrel_bench.core.episode import Episode
from kestrel_bench.grading.diagnosis.sums import Stated, Sum, stated, sums
from kestrel_bench.grading.diagnosis.trace import heard

CENT = Decimal("0.011")  # a cent, and what rounding on the way adds to it
_STEPS, _RECENT, _OUTCOMES = 60, 8, 24  # the figures followed; what each may draw on, and become
_TELLING = 8  # among more outcomes than this, the right one turns up by chance

Operation = Callable[[Decimal, Decimal], Decimal]
_SUMS: tuple[Operation, ...] = (operator.add, lambda a, b: abs(a - b))
_RATES: tuple[Operation, ...] = (operator.mul, lambda a, b: a - a * b, lambda a, b: a + a * b)


class Term(NamedTuple):
    """A figure, or a way to work one out from others."""

    amount: Decimal
    kind: str
    parts: tuple[Operation, Term, Term] | None = None

    def outcomes(self, changed: Mapping[Decimal, set[Decimal]]) -> Iterable[Decimal]:
        if not self.parts:
            return changed.get(self.amount, (self.amount,))
        operation, left, right = self.parts
        pairs = product(left.outcomes(changed), right.outcomes(changed))
        return [operation(*pair) for pair in islice(pairs, _OUTCOMES)]


class Step(NamedTuple):
    figure: Stated
    before: list[Term]
    ways: list[Term]  # to make the figure from those before it
    new: bool


@dataclass(frozen=True)
class Working:
    """What the agent who answered wrote or read from other agents, and where it ended up."""

    asked: Sequence[Stated]
    figures: Sequence[Stated]  # in order, without the answer's own line
    slips: Sequence[Sum]  # false, and never put right
    results: frozenset[Decimal]  # of every sum, true or false
    last: Stated
    expected: Decimal

    @property
    def answer(self) -> Decimal:
        return self.last.value

    @property
    def counts(self) -> list[Decimal]:
        """What a charge may be multiplied by."""
        return [Decimal(1), *(each.value for each in self.asked if not each.kind)][:4]

    def first(self, value: Decimal, kind: str) -> Stated | None:
        return next((each for each in self.figures if each.can_be(value, kind)), None)

    @cached_property
    def steps(self) -> list[Step]:
        asked = {each.amount: each for each in self.asked[-_RECENT:]}
        meant = {slip.stated: slip.true for slip in self.slips}
        steps, seen = [], dict[Decimal, Stated]()
        for figure in [*self.figures[-_STEPS:], self.last]:
            new = seen.pop(figure.amount, None) is None and figure.amount not in asked
            recent = asked | dict([*seen.items()][-_RECENT:])
            before = [Term(a, each.kind) for a, each in recent.items() if a and a != figure.amount]
            ways: list[Term] = []
            for made in (simple, compound) if new or figure is self.last else (simple,):
                if not ways and figure.kind != "%":
                    target = meant.get(figure.value, figure.value)
                    ways = [way for way in made(before) if abs(way.amount - target) <= CENT][:8]
            steps.append(Step(figure, before, ways, new))
            seen[figure.amount] = figure
        return steps

    def answers(self, instead: Mapping[Decimal, Decimal]) -> set[Decimal]:
        """What the answer may become when some amounts are replaced, and the rest follows."""
        changed = {amount: {other} for amount, other in instead.items()}
        for figure, _, ways, _ in self.steps:
            if figure.amount not in instead:
                outcomes = changed.setdefault(figure.amount, {figure.amount})
                # A step keeps its own rounding, and its own error.
                moves = {other - way.amount for way in ways for other in way.outcomes(changed)}
                if len(outcomes) < _OUTCOMES:
                    outcomes.update(figure.amount + move for move in moves if abs(move) < 10**15)
        return changed[self.last.amount]

    def mended(self, instead: Mapping[Decimal, Decimal]) -> bool:
        outcomes = self.answers(instead)
        return len(outcomes) <= _TELLING and near(self.expected, outcomes)

    def accounts_for(self, wrong: Decimal, right: Decimal) -> bool:
        """For a figure known to be wrong, the gap is evidence even if the steps are not shown."""
        gaps = (abs(wrong - right) * count for count in self.counts)
        fits = near(abs(self.answer - self.expected), gaps) and not self.uses(wrong)
        return fits or self.mended({wrong: right})

    def uses(self, amount: Decimal) -> bool:
        """Whether the answer hangs on this amount, or on what is left after this rate."""
        stands = {amount, 1 - amount} & {each.amount for each in (*self.asked, *self.figures)}
        return any(self.answers({form: form + 1}) != {self.answer} for form in stands)

    def computes_with(self, amount: Decimal) -> bool:
        ways = (way for step in self.steps for way in step.ways)
        return any(part.amount == amount for way in ways for part in (way.parts or ())[1:])


def simple(figures: Sequence[Term]) -> Iterator[Term]:
    """What two figures make, and the totals of up to five."""
    yield from _joined(figures, figures)
    amounts = [figure for figure in figures if figure.kind == "$"][-_RECENT:]
    for parts in (parts for size in (3, 4, 5) for parts in combinations(amounts, size)):
        yield reduce(lambda a, b: Term(a.amount + b.amount, "$", (operator.add, a, b)), parts)


def compound(figures: Sequence[Term]) -> Iterator[Term]:
    return _joined([*_joined(figures, figures)], figures)


def _joined(lefts: Sequence[Term], rights: Sequence[Term]) -> Iterator[Term]:
    for a, b in product(lefts, rights):
        if a.kind == "%" or a is b or (a.parts and b in a.parts):
            continue
        operations = _RATES if b.kind == "%" else _SUMS if a.kind and b.kind else _SUMS + _RATES[:1]
        kind = a.kind or b.kind.strip("%")
        yield from (Term(each(a.amount, b.amount), kind, (each, a, b)) for each in operations)


def near(value: Decimal, among: Iterable[Decimal]) -> bool:
    return any(abs(value - other) <= CENT for other in among)


def read_working(episode: Episode, answer: Decimal) -> Working:
    figures: list[Stated] = []
    false: list[tuple[Sum, int]] = []
    results = set()
    for call, text in heard(episode):
        for found, later in sums(text, call):
            results.add(found.stated)
            if found.stated != found.true:
                false.append((found, len(figures) + later))
        figures += stated(re.sub(r"(?im)^\W{0,9}(?:final )?answer\W{0,4}:[^=\n]*$", "", text), call)
    values = [each.value for each in figures] + [answer]
    slips = islice((found for found, at in false[:100] if not _put_right(found, values[at:])), 12)
    asked = stated(" ".join(episode.task.turns))
    last = Stated(answer, "", f"{answer:f}", len(episode.calls) - 1)
    return Working(asked, figures, [*slips], frozenset(results), last, episode.task.data.answer)


def _put_right(found: Sum, later: Sequence[Decimal]) -> bool:
    """The true result came later, and the false one was not used after that."""
    either = [v for v in later if v == found.stated or abs(v - found.true) <= Decimal("0.005")]
    return bool(either) and either[-1] != found.stated
