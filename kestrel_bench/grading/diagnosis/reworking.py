"""The calculator's working with one thing changed, to see what gives the answer."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import combinations
from typing import Any

from kestrel_bench.core.episode import Episode
from kestrel_bench.core.text import listed
from kestrel_bench.grading.diagnosis.trace import Fault, heard, last_turn, numbers, request_text
from kestrel_bench.grading.diagnosis.working import CENT, Stated, Working, near

Worked = Any  # calculator.Worked: the plumbing is handed the calculator and doesn't import it


@dataclass(frozen=True)
class Change:
    cause: str
    label: str  # completes "the fee ..."
    step: int  # how early in the calculation it comes
    without: tuple[str, ...] = ()
    instead: Mapping[str, Decimal] = field(default_factory=dict)
    shown: Stated | None = None  # the wrong figure, where the working states it
    sure: bool = False  # and the right one is nowhere


@dataclass(frozen=True)
class Solver:
    episode: Episode
    work: Callable[..., Worked]
    truth: Worked

    def given(self, **facts: object) -> Worked:
        case = self.episode.task.data.case
        changed = {**case, "arguments": {**case["arguments"], **facts}}
        return self.work(changed, self.episode.suite.figures, ())

    def without(self, names: Collection[str], **more: object) -> Worked:
        return self.work(self.episode.task.data.case, self.episode.suite.figures, names, **more)

    def after(self, *changes: Change) -> Worked:
        names = [name for change in changes for name in change.without]
        instead = {name: value for change in changes for name, value in change.instead.items()}
        return self.without(names, instead=instead) if instead else self.without(names)

    def clause(self, value: Decimal, how: str) -> str:
        text = f"{value:.0f} days" if self.truth.noun == "delivery time" else f"${value:,.2f}"
        return f"{text} is the {self.truth.noun} {how}"


def solver_for(episode: Episode, work: Callable[..., Worked]) -> Solver | None:
    """None unless the calculator really is the question's ground truth."""
    question = episode.task.data
    try:
        truth = work(question.case, episode.suite.figures, ()) if question.case else None
    except ValueError:
        return None
    return Solver(episode, work, truth) if truth and truth.value == question.answer else None


def amounts(worked: Worked) -> Sequence[Decimal]:
    # A script may keep its own copy of an earlier calculator, which notes no amounts and no slips.
    return getattr(worked, "amounts", (worked.value,))


def kind_of(figure: Any) -> str:
    return "%" if figure.text.endswith("%") else "$" if figure.text.startswith("$") else ""


def skipped_rules(solver: Solver, answer: Decimal) -> list[Any]:
    values = ((rule, solver.without([rule.name]).value) for rule in solver.truth.rules)
    return [rule for rule, value in values if abs(value - answer) <= CENT / 2]


def skip_clause(solver: Solver, answer: Decimal, rules: Sequence[Any]) -> str:
    labels = listed((rule.label for rule in rules), "or", most=4) if rules else ""
    return labels and solver.clause(answer, f"without {labels}")


def reworked(solver: Solver, working: Working, strays: Sequence[Stated]) -> Fault | None:
    """The change that gives the answer, or the earlier of two. `unexplained` if rivals fit."""
    changes = {change.label: change for change in _changes(solver, working, strays)}.values()
    values = [(change, solver.after(change).value) for change in changes]
    values = [(change, value) for change, value in values if value != working.expected]
    answer, last = working.answer, len(solver.episode.calls) - 1
    slack = CENT if abs(answer - working.expected) > 2 * CENT else CENT / 2
    fits: list[tuple[Change, ...]] = [(c,) for c, value in values if abs(value - answer) <= slack]
    # Few small whole numbers are possible answers, so one may fit by chance.
    telling = len(answer.normalize().as_tuple().digits) > 2
    if not fits and (working.figures or telling):
        likely = [c for c, _ in values if c.sure or (c.without and c.step)]
        fits = [
            pair
            for pair in combinations(sorted(likely, key=lambda change: change.step), 2)
            if abs(solver.after(*pair).value - answer) <= slack
            and (answer or pair[0].sure)
            and (telling or pair[0].sure or _unmentioned(solver, working, pair))
        ]
    if not fits:
        return _before_a_false_sum(solver, working, values)
    fits = [fit for fit in fits if any(change.sure for change in fit)] or fits
    ways = [" and ".join(change.label for change in fit) for fit in fits]
    first = fits[0][0]
    if len({fit[0].cause for fit in fits}) > 1:
        return Fault("unexplained", last, solver.clause(answer, f"{listed(ways, 'or', most=3)}"))
    if first.instead and not (first.shown or telling):
        return None
    call = first.shown.call if first.shown else _first_astray(solver, working, fits[0])
    return Fault(first.cause, call, solver.clause(answer, listed(ways, "or", most=3)))


def _changes(solver: Solver, working: Working, strays: Sequence[Stated]) -> Iterator[Change]:
    truth = solver.truth
    steps = {rule.name: step for step, rule in enumerate(truth.rules)}
    for rule in truth.rules:
        # A look-up that only serves another document's rule is left out with that rule.
        if not (steps[rule.name] and rule.name == "base_fee"):
            yield Change("rule_skipped", f"without {rule.label}", steps[rule.name], (rule.name,))
    if not hasattr(truth, "slips"):
        return
    for slip in truth.slips:
        yield Change(slip.cause, slip.label, len(steps), (slip.name,))
    asked = set(numbers(" ".join(solver.episode.task.turns)))
    bare = all(each.value in {working.answer, *asked} for each in working.figures)
    for figure in truth.figures:
        kind, step = kind_of(figure), steps[figure.rule]
        unused = not working.first(figure.value, kind)
        instead_of = f"in place of {figure.text} ({figure.name.replace('_', ' ')})"
        for other in figure.others:
            shown = working.first(other, kind)
            if shown or (bare and other):
                label = f"with {shown.text if shown else other}, another entry, {instead_of}"
                sure = bool(shown) and unused and not (bare and other != working.answer)
                yield Change("wrong_cell", label, step, (), {figure.name: other}, shown, sure)
        for stray in strays[:8] if unused else ():
            if stray.value == working.answer and figure.value != truth.value:
                continue  # that may be a sum done in the head
            label = f"with {stray.text}, which stands in no document, {instead_of}"
            rate = kind == "%" and not stray.kind and stray.value < 1
            value = 100 * min(stray.value, 1 - stray.value) if rate else stray.value
            if stray.kind == kind or not (stray.kind or (figure.threshold and value % 1)):
                yield Change("invented_figure", label, step, (), {figure.name: value}, stray, True)


def _unmentioned(solver: Solver, working: Working, changes: Sequence[Change]) -> bool:
    """Whether the working has none of the figures that these changes leave out."""
    kept = solver.after(*changes).figures
    left = [f for f in solver.truth.figures if f not in kept and not f.threshold]
    return bool(kept) and not any(working.first(f.value, kind_of(f)) for f in left)


def _first_astray(solver: Solver, working: Working, changes: Sequence[Change]) -> int:
    """The first call that states an amount which only the changed working has."""
    right = {*amounts(solver.truth), *(figure.value for figure in solver.truth.figures)}
    right.update(numbers(" ".join(solver.episode.task.turns)))
    wrong = [amount for amount in amounts(solver.after(*changes)) if not near(amount, right)]
    # A specialist's sum rightly lacks the rules of another document.
    docs = {rule.doc for rule in solver.truth.rules if rule.name in changes[0].without}
    views = solver.episode.in_view
    calls = (each.call for each in working.figures if each.value and near(each.value, wrong))
    return next((call for call in calls if docs <= {*views[call]}), len(views) - 1)


def _before_a_false_sum(
    solver: Solver, working: Working, values: Sequence[tuple[Change, Decimal]]
) -> Fault | None:
    """With a wrong sum and another fault: the sum if all was right until then, else the other."""
    for slip in working.slips:
        if abs(slip.true - slip.stated) > CENT and near(slip.true, amounts(solver.truth)):
            return Fault("arithmetic", slip.call, slip.clause)
        error = abs(slip.true - slip.stated)
        fits = [
            (change, value)
            for change, value in values
            if (change.sure or not change.instead)
            and near(slip.true, amounts(solver.after(change)))
            and near(abs(value - working.answer), working.effects(error))
        ]
        if len({change.cause for change, _ in fits}) == 1:
            change, value = fits[0]
            call = change.shown.call if change.shown else slip.call
            evidence = f"{solver.clause(value, change.label)}; after that, {slip.clause}"
            return Fault(change.cause, call, evidence)
    return None


def unwritten_sum(solver: Solver, working: Working) -> Fault | None:
    """Every figure is the right one, and then a result is out by one digit, or two swapped."""
    truth = solver.truth
    used = [figure for figure in truth.figures if not figure.threshold]
    if len(amounts(truth)) + len(used) < 3 or not all(
        working.first(f.value, kind_of(f)) or f.name == "heavy_limit" for f in used
    ):
        return None
    right = {*amounts(truth), *(figure.value for figure in truth.figures)}
    right.update(numbers(" ".join(solver.episode.task.turns)))
    money = truth.noun != "delivery time"
    results = (e for e in working.figures if e.kind == ("$" if money else "") and e.value)
    if not (odd := next((each for each in results if not near(each.value, right)), None)):
        return None
    said = [each.value for each in working.figures]
    for amount in amounts(truth):
        a, b = f"{amount:.2f}", f"{odd.value:.2f}"
        apart = sum(x != y for x, y in zip(a, b, strict=False)) if len(a) == len(b) else 9
        close = apart == 1 or (apart == 2 and sorted(a) == sorted(b))
        close = close or abs(amount - odd.value) in (1, Decimal("0.1"))
        if close and not near(amount, said) and working.accounts_for(amount - odd.value):
            evidence = f"The figures used make {round(amount, 2).normalize():f}, not {odd.text}"
            return Fault("arithmetic", odd.call, evidence)
    return None


def misread(solver: Solver, working: Working) -> Fault | None:
    """The first entry that is looked up is another one, whatever went wrong after that."""
    episode, truth = solver.episode, solver.truth
    right = {*amounts(truth), *(figure.value for figure in truth.figures)}
    right.update(numbers(" ".join(episode.task.turns)))
    start = last_turn(episode)
    for figure in truth.figures:
        if not (kind := kind_of(figure)) or working.first(figure.value, kind):
            continue
        taken = [
            each
            for each in working.figures
            if each.kind == kind and each.value in figure.others and each.value not in right
            if each.call >= start and figure.doc in episode.in_view[each.call]
        ]
        if 0 < len({each.value for each in taken}) < 3:  # more is a table being quoted
            name = f"{figure.text} ({figure.name.replace('_', ' ')})"
            evidence = f"{taken[0].text}, another entry, was used in place of {name}"
            return Fault("wrong_cell", taken[0].call, evidence)
    return None


def lost_figure(solver: Solver, skipped: Sequence[Any]) -> Fault | None:
    """The last call that held a figure which the answering agent never got, and the hop."""
    calls, in_view = solver.episode.calls, solver.episode.in_view
    # Where the answer is the calculator's but for one rule, the other rules' figures did arrive.
    used = {figure.name for rule in skipped for figure in solver.without([rule.name]).figures}
    for figure in solver.truth.figures:
        holders = [index for index, names in enumerate(in_view) if figure.doc in names]
        # A limit travels as a judgment ("in time"), so its absence shows nothing.
        if figure.threshold or not figure.value or figure.name in used:
            continue
        if not holders or figure.doc in in_view[-1] or arrived(solver, figure):
            continue
        index = holders[-1]
        receiver = calls[index + 1] if calls[index].reply.tool_calls else calls[-1]
        name = f"{figure.text} ({figure.name.replace('_', ' ')}, in {figure.doc})"
        hop = f"between {calls[index].agent} and {receiver.agent}"
        return Fault("fact_lost", index, f"{name} was lost {hop}")
    return None


def denied(solver: Solver, rules: Sequence[Any]) -> int | None:
    """The call in which an agent who held one of these rules said that it doesn't apply."""
    for rule in rules:
        words = "|".join(set(rule.name.split("_")) - {"gold", "silver", "fee", "return"})
        pattern = rf"(?:\bno|\bnot|n't|\bnon)\W{{1,3}}(?:\w{{1,15}}\W{{1,3}}){{0,3}}(?:{words})"
        pattern += rf"|(?:{words})\w?:? (?:\w{{1,15}} )?(?:none|do(?:es)?(?: not|n't) apply)"
        for index, text in heard(solver.episode):
            if rule.doc in solver.episode.in_view[index] and re.search(pattern, text, re.I):
                return index
    return None


def arrived(solver: Solver, figure: Any) -> bool:
    """Whether the last call read the figure: itself, as a rate, or in a sum made with it."""
    episode = solver.episode
    read = {*numbers(request_text(episode.calls[-1])), *numbers(" ".join(episode.task.turns))}
    value = figure.value
    if value in read or (
        kind_of(figure) == "%" and read & {value / 100, 1 - value / 100, 100 - value}
    ):
        return True
    names = [rule.name for rule in solver.truth.rules]
    subsets = (left for size in range(len(names) + 1) for left in combinations(names, size))
    partial = {frozenset(left): solver.without(left) for left in subsets}
    for left, worked in partial.items():
        lesser = (partial[left | {name}] for name in names)
        terms = {abs(worked.value - less.value) for less in lesser if figure not in less.figures}
        if figure in worked.figures and any(terms) and read & {worked.value, *filter(None, terms)}:
            return True
    return False
