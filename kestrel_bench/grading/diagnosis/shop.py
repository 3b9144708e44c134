"""For a question about the shop: what its calculator gives with one rule or fact left out."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from kestrel_bench.core.episode import Episode
from kestrel_bench.core.text import listed
from kestrel_bench.grading.diagnosis.trace import CENT, Fault, heard, numbers

Calculator = Callable[..., Any]  # calculator.work, which the package is handed and doesn't import

# What a specialist takes for granted if it isn't told: a small parcel, no membership and so on.
_ASSUMED = (1, "00000", "none", "standard", False)


@dataclass(frozen=True)
class Shop:
    """An episode whose ground truth is the calculator's. `truth` is a calculator.Worked."""

    episode: Episode
    work: Calculator
    truth: Any

    def without(self, rule: Any) -> Any:
        """Work out the question as if this rule did not exist."""
        return self.work(self.episode.task.data.case, self.episode.suite.figures, rule.name)

    def skipped(self, answer: object) -> list[Any]:
        """Return each rule without which the calculator gives this answer."""
        if not isinstance(answer, Decimal) or not answer:  # any slip can make a return late
            return []
        rules = self.truth.rules
        return [rule for rule in rules if abs(self.without(rule).value - answer) <= CENT / 2]

    def skipped_clause(self, answer: object) -> str:
        """Such as "$32.00 is the fee without the Silver discount". Empty if no rule fits."""
        if not (rules := self.skipped(answer)):
            return ""
        noun, labels = self.truth.noun, listed((rule.label for rule in rules), "or", most=4)
        amount = f"{answer:.0f} days" if noun == "delivery time" else f"${answer:,.2f}"
        return f"{amount} is the {noun} without {labels}"

    def skipped_rule(self, answer: Decimal) -> Fault | None:
        """Find `rule_skipped`, and blame the first holder of the rule who gave this answer."""
        if not (docs := {rule.doc for rule in self.skipped(answer)}):
            return None
        views = self.episode.in_view
        gave_it = (call for call, text in heard(self.episode) if answer in numbers(text)[-1:])
        call = next((call for call in gave_it if docs.intersection(views[call])), len(views) - 1)
        return Fault("rule_skipped", call, self.skipped_clause(answer))

    def facts_left_out(self, answer: Decimal) -> Iterator[str]:
        """Yield each of the user's facts without which the calculator gives this answer."""
        case = self.episode.task.data.case
        for name, value in case["arguments"].items():
            for assumed in _ASSUMED:
                other = {**case, "arguments": {**case["arguments"], name: assumed}}
                with suppress(ValueError):  # it is no value for this argument
                    if abs(self.work(other, self.episode.suite.figures).value - answer) <= CENT / 2:
                        yield name.removeprefix("by_") if value is True else str(value)


def shop_for(episode: Episode, work: Calculator) -> Shop | None:
    """Return None unless the calculator really gives the question's expected answer."""
    question = episode.task.data
    try:
        truth = work(question.case, episode.suite.figures)
    except ValueError:
        return None
    return Shop(episode, work, truth) if truth.value == question.answer else None
