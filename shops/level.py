"""A level of shop, and its questions and coding cases, each worked out by the calculator."""

import itertools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any

from calculator import work
from kestrel_bench.core.suite import Case, Document, Question
from shops.recipes import Facts, Figures, case_of, draw

_DOCS = ("shipping", "returns", "membership")
_TRIES = 2_000


@dataclass(frozen=True)
class Level:
    """One level of difficulty. Its templates and test cases are recipes: see recipes.py."""

    figures: Callable[[Random], dict[str, Any]]
    forms: Callable[[], Sequence[Document]]  # the documents, with a field for each figure
    doc_tokens: int  # about the mean size of a document before any padding
    price_step: int  # in cents
    templates: Sequence[Sequence[str]]  # for one, two and three documents, then for two turns
    question: Callable[[Sequence[str], Facts, Random], str]  # words a question, given its recipe
    follow_up: Callable[[Sequence[str], str, Facts], str]  # words a turn that changes one fact
    public: Sequence[str]  # the coding task's test cases
    hidden: Sequence[str]


def fill(text: str, values: Mapping[str, Any]) -> str:
    """Put the values into the text's fields, and turn "1 days" into "1 day"."""
    return re.sub(r"(?<![\d.])1 (more )?days", r"1 \1day", text.format_map(values))


def draw_questions(level: Level, shop: Figures, rng: Random) -> Iterator[Question]:
    """Generate questions without end. Kinds and templates rotate, so any first few are balanced."""
    kinds = itertools.cycle([itertools.cycle(templates) for templates in level.templates])
    seen: set[tuple[str, ...]] = set()
    for number, templates in enumerate(kinds, 1):
        template = next(templates)
        for _ in range(_TRIES):
            question = _question(f"q{number:02}", template, level, shop, rng)
            if question and question.turns not in seen:
                break
        else:
            raise RuntimeError(f'the template "{template}" gives no new question')
        seen.add(question.turns)
        yield question


def _question(
    name: str, template: str, level: Level, shop: Figures, rng: Random
) -> Question | None:
    """Draw a question, or None if its answer is 0 or a document or turn makes no difference.

    In "fee gold then weight_kg heavy", a second turn draws weight_kg again, as for "fee heavy".
    """
    words, _, then = (part.split() for part in template.partition(" then "))
    facts = draw(words, shop, level.price_step, rng)
    turns = [level.question(words, facts, rng)]
    first = worked = work(case_of(words, facts), shop)
    if then:
        changed, *hints = then
        facts[changed] = draw([words[0], *hints], shop, level.price_step, rng)[changed]
        turns.append(level.follow_up(words, changed, facts))
        worked = work(case_of(words, facts), shop)
    if not first.value or not worked.value or (then and first.value == worked.value):
        return None
    case = case_of(words, facts)
    docs = tuple(doc for doc in _DOCS if any(rule.doc == doc for rule in worked.rules))
    for doc in docs:
        rules = (rule.name for rule in worked.rules if rule.doc == doc)
        if all(work(case, shop, rule).value == worked.value for rule in rules):
            return None
    return Question(name, tuple(turns), worked.value, docs, template_name(template), case)


def template_name(recipe: str) -> str:
    return recipe.replace(" ", "-")


def draw_cases(level: Level, shop: Figures, rng: Random) -> Iterator[Case]:
    """The coding task's public cases, and then its hidden ones. No two are alike."""
    seen: list[Facts] = []
    for number, recipe in enumerate([*level.public, *level.hidden], 1):
        words = recipe.split()
        while (case := case_of(words, draw(words, shop, level.price_step, rng))) in seen:
            pass
        seen.append(case)
        worked = work(case, shop)
        # A public case's name reaches the model, so no name may hint at a rule.
        name = f"{case['function']}_{number}"
        expected = int(worked.value) if words[0] == "days" else float(worked.value)
        rules = tuple(rule.name for rule in worked.rules)
        yield Case(name, case["function"], case["arguments"], expected, rules)
