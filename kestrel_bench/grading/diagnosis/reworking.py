"""The calculator's working with one thing changed, to see what gives the answer."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import combinations
from typing import Any

from kestrel_bench.core.episode import Episode
from kestrel_bench.core.text import listed
from kestrel_bench.grading.diagnosis.sums import Stated, figures_in
from kestrel_bench.grading.diagnosis.trace import Fault, heard, last_turn, numbers, request_text
from kestrel_bench.grading.diagnosis.working import CENT, Working, near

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

    def given(self, **facts: object) -> Worked | None:
        """The question with other facts, if they are valid and change the answer."""
        case = self.episode.task.data.case
        changed = {**case, "arguments": {**case["arguments"], **facts}}
        try:
            other = self.work(changed, self.episode.suite.figures, ())
        except ValueError:
            return None
        return other if other.value != self.truth.value else None

    def without(self, names: Collection[str], **more: object) -> Worked:
        return self.work(self.episode.task.data.case, self.episode.suite.figures, names, **more)

    def after(self, *changes: Change) -> Worked:
        names = [name for change in changes for name in change.without]
        instead = {name: value for change in changes for name, value in change.instead.items()}
        return self.without(names, instead=instead) if instead else self.without(names)

    def is_right(self, value: Decimal) -> bool:
        """Whether the question or the true working has this figure."""
        figures = [figure.value for figure in self.truth.figures]
        asked = numbers(" ".join(self.episode.task.turns))
        return near(value, [*amounts(self.truth), *figures, *asked])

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
    # Any slip in a limit makes a return late, so 0 says little.
    if not (fits and answer) and (fault := _before_a_false_sum(solver, working, values)):
        return fault
    if not fits:
        return None
    fits = [fit for fit in fits if any(change.sure for change in fit)] or fits
    if {fit[0].cause for fit in fits} == {"rule_skipped", "wrong_order"} and working.figures:
        skip = next(fit for fit in fits if fit[0].cause == "rule_skipped")
        if _unmentioned(solver, working, skip):
            fits = [skip]
        elif any(working.computes_with(figure.value) for figure in _left_out(solver, skip)):
            fits = [fit for fit in fits if fit[0].cause == "wrong_order"]
    ways = [" and ".join(change.label for change in fit) for fit in fits]
    first, evidence = fits[0][0], solver.clause(answer, listed(ways, "or", most=3))
    if len({fit[0].cause for fit in fits}) > 1:
        return Fault("unexplained", last, evidence)
    if first.instead and not (first.shown or telling):
        return None
    call = first.shown.call if first.shown else _first_astray(solver, working, fits[0])
    if first.cause == "rule_skipped" and call == last:
        call = next(_denials(solver, skipped_rules(solver, answer)), last)
    return Fault(first.cause, call, evidence)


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
        instead_of = f"in place of {_named(figure)}"
        for other in figure.others:
            if other in working.results and not unused:
                continue  # the right entry was read, and a sum came to this one by chance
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


def _left_out(solver: Solver, changes: Sequence[Change]) -> list[Any]:
    kept = solver.after(*changes).figures
    return [f for f in solver.truth.figures if f not in kept and not f.threshold]


def _unmentioned(solver: Solver, working: Working, changes: Sequence[Change]) -> bool:
    mentioned = (working.first(f.value, kind_of(f)) for f in _left_out(solver, changes))
    return bool(solver.after(*changes).figures) and not any(mentioned)


def _first_astray(solver: Solver, working: Working, changes: Sequence[Change]) -> int:
    """The first call that states an amount which only the changed working has."""
    wrong = [amount for amount in amounts(solver.after(*changes)) if not solver.is_right(amount)]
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
        fits = [
            (change, value)
            for change, value in values
            if (change.sure or not change.instead)
            and near(slip.true, amounts(solver.after(change)))
            and near(value, working.answers({slip.stated: slip.true}))
        ]
        if len({change.cause for change, _ in fits}) == 1:
            change, value = fits[0]
            call = change.shown.call if change.shown else slip.call
            evidence = f"{solver.clause(value, change.label)}; after that, {slip.clause}"
            return Fault(change.cause, call, evidence)
    return None


def has_every_figure(solver: Solver, working: Working) -> bool:
    used = (f for f in solver.truth.figures if not f.threshold and f.name != "heavy_limit")
    return all(not figure.value or working.first(figure.value, kind_of(figure)) for figure in used)


def misread(solver: Solver, working: Working) -> Fault | None:
    """An agent's first wrong amount is another entry of the table, whatever went wrong after it."""
    episode, start = solver.episode, last_turn(solver.episode)
    written = {value for doc in episode.suite.documents for value, _ in figures_in(doc.text)}
    for figure in solver.truth.figures:
        if kind_of(figure) != "$" or working.first(figure.value, "$"):
            continue
        wrong = [
            each
            for each in working.figures
            if each.call >= start and figure.doc in episode.in_view[each.call]
            if each.kind == "$" and not solver.is_right(each.value)
            if each.value in figure.others or each.value not in written
        ]
        taken = {each.value for each in wrong}.intersection(figure.others)
        if 0 < len(taken) < 3 and wrong[0].value in taken:  # more is a table being quoted
            evidence = f"{wrong[0].text}, another entry, was used in place of {_named(figure)}"
            return Fault("wrong_cell", wrong[0].call, evidence)
    return None


def _named(figure: Any) -> str:
    return f"{figure.text} ({figure.name.replace('_', ' ')})"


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


def _denials(solver: Solver, rules: Sequence[Any]) -> Iterator[int]:
    """The calls in which an agent who held one of these rules said that it doesn't apply."""
    for rule in rules:
        words = "|".join(set(rule.name.split("_")) - {"gold", "silver", "fee", "return"})
        pattern = rf"(?:\bno|\bnot|n't|\bnon)\W{{1,3}}(?:\w{{1,15}}\W{{1,3}}){{0,3}}(?:{words})"
        pattern += rf"|(?:{words})\w?:? (?:\w{{1,15}} )?(?:none|do(?:es)?(?: not|n't) apply)"
        for index, text in heard(solver.episode):
            if rule.doc in solver.episode.in_view[index] and re.search(pattern, text, re.I):
                yield index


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
