"""Faults in the figures of a working that show without a calculator, and so on any suite."""

from collections.abc import Collection
from decimal import Decimal
from itertools import pairwise, product

from kestrel_bench.core.episode import Episode
from kestrel_bench.grading.diagnosis.sums import Stated, figures_in
from kestrel_bench.grading.diagnosis.trace import Fault, needed_documents
from kestrel_bench.grading.diagnosis.working import Working, compound, near, simple


def false_sum(working: Working) -> Fault | None:
    """The first wrong sum, if it or the wrong sums together make the whole of the difference."""
    for slip in working.slips:
        if working.accounts_for(slip.stated, slip.true):
            return Fault("arithmetic", slip.call, slip.clause)
    for first, second in pairwise(working.slips):
        error = second.true - second.stated
        ends = working.answers({first.stated: first.true})
        if any(near(working.expected + sign * error, ends) for sign in (1, -1)):
            return Fault("arithmetic", first.call, first.clause)
    return None


def unwritten_sum(episode: Episode, working: Working) -> Fault | None:
    """A result that is a little off what the figures before it make, with nothing else wrong."""
    written = {each for doc in episode.suite.documents for each in figures_in(doc.text)}
    sound = working.results - {slip.stated for slip in working.slips}
    for figure, before, ways, new in working.steps:
        if not (new or figure is working.last) or figure.kind == "%" or figure.value in sound:
            continue
        quoted = (figure.value, figure.kind) in written
        made = [way.amount for way in simple(before)]
        if near(figure.value, made) or (quoted and figure.value != working.answer):
            continue
        if not (ways or quoted):
            made += [way.amount for way in compound(before)]
        for true in dict.fromkeys(made):
            unsaid = _mistaken_for(true, figure.value) and not working.first(true, "$")
            if unsaid and working.mended({figure.value: true}):
                evidence = f"The figures make {round(true, 2).normalize():f}, not {figure.text}"
                return Fault("arithmetic", figure.call, evidence)
    return None


def _mistaken_for(true: Decimal, given: Decimal) -> bool:
    """Out by one digit, by two that are swapped, or by a carry."""
    a, b = f"{true:.2f}", f"{given:.2f}"
    apart = sum(x != y for x, y in zip(a, b, strict=False)) if len(a) == len(b) else 9
    swapped = apart == 2 and sorted(a) == sorted(b)
    return apart == 1 or swapped or abs(true - given) * 10 in (1, 10, 100)


def unfounded(episode: Episode, working: Working, amounts: Collection[Decimal]) -> list[Stated]:
    """Figures that stand in no document or question, and follow from none that came before."""
    written = [figures_in(doc.text) for doc in episode.suite.documents]
    needed = {each for doc in needed_documents(episode) for each in figures_in(doc.text)}
    rates = sorted(value / 100 for value, kind in needed if kind == "%")[:12]
    # A table may give its unit in the heading alone.
    percents = any("%" in doc.text for doc in needed_documents(episode))
    unmarked = {"$", "%" if percents else "$"} - {kind for _, kind in needed}
    found = []
    for each, before, ways, new in working.steps[:-1]:
        value = each.value
        forms = {(value, each.kind), (value, "" if each.kind in unmarked else each.kind)}
        if each.kind == "%":
            forms |= {(100 - value, "%"), (value - 100, "%")}
        elif not each.kind:
            forms |= {(value, "$"), (value, "%"), (abs(100 - 100 * value), "%"), (100 * value, "%")}
        if new and 0 < value < 10**6 and all(map(forms.isdisjoint, written)):
            # Three figures make too many amounts by chance, and a rate may be applied unsaid.
            made = [way.amount for way in simple(before)] if ways else []
            made += [term.amount * x for term in before for r in rates for x in (r, 1 - r, 1 + r)]
            if each.kind == "%" or not near(value, [*made, *working.results, *amounts]):
                found.append(each)
    return found


def invented(
    working: Working, strays: Collection[Stated], rights: Collection[Decimal]
) -> Fault | None:
    """An unfounded figure that was added, or that stood in for one of the `rights`."""
    for stray, right in product([*strays][:8], [Decimal(0), *dict.fromkeys(rights)][:200]):
        # The answer itself may be a sum done in the head, and done wrongly.
        if stray.value == working.answer and right != working.expected:
            continue
        forms = (right, 1 - right) if stray.amount < 1 else (right,)
        if any(working.accounts_for(stray.amount, form) for form in forms):
            return Fault("invented_figure", stray.call, f"{stray.text} stands in no document")
    return None


def misplaced_rate(working: Working) -> Fault | None:
    """The difference is a rate's share of one charge, so the two came in the wrong order."""
    used = [step.figure for step in working.steps if step.new and not step.ways]
    used = [figure for figure in used if working.uses(figure.amount)]
    gap = abs(working.answer - working.expected)
    for rate, charge in product(used, used):
        shares = (rate.amount * charge.value * count for count in working.counts)
        if (rate.kind, charge.kind) == ("%", "$") and near(gap, shares):
            evidence = f"{rate.text} was applied on the wrong side of adding {charge.text}"
            return Fault("wrong_order", max(rate.call, charge.call), evidence)
    return None
